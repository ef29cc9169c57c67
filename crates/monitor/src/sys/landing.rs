//! Low descriptor numbers, lent to each launch.
//!
//! A process that leaves the host's table copies, and then closes, all that lies below the last
//! descriptor that it keeps. With high numbers, each launch would cost more than the one before.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::raw::call;

/// The keeper's link, three streams and a control socket, and one to spare.
const SLOTS: usize = 6;

#[derive(Debug)]
pub(crate) struct Landing {
    /// What the slots refer to between launches.
    blank: OwnedFd,
    slots: Vec<OwnedFd>,
}

/// Descriptors under low numbers, as far as the slots go, until this is dropped.
pub(super) struct Landed<'a> {
    landing: &'a Landing,
    pub numbers: Vec<RawFd>,
}

impl Landing {
    pub(crate) const DESCRIPTORS: usize = SLOTS + 1;

    pub(crate) fn new() -> std::io::Result<Self> {
        let blank = OwnedFd::from(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let slots = (0..SLOTS)
            .map(|_| blank.try_clone())
            .collect::<Result<_, _>>()?;
        Ok(Self { blank, slots })
    }

    pub(super) fn hold<'a>(&'a mut self, fds: impl Iterator<Item = BorrowedFd<'a>>) -> Landed<'a> {
        let mut slots = self.slots.iter();
        let land = |fd: RawFd| slots.next().and_then(|slot| point(slot, fd)).unwrap_or(fd);
        Landed {
            numbers: fds.map(|fd| fd.as_raw_fd()).map(land).collect(),
            landing: self,
        }
    }
}

impl Drop for Landed<'_> {
    fn drop(&mut self) {
        for slot in self.landing.slots.iter().take(self.numbers.len()) {
            point(slot, self.landing.blank.as_raw_fd());
        }
    }
}

fn point(slot: &OwnedFd, to: RawFd) -> Option<RawFd> {
    // SAFETY: the slot stays open, and nothing but its number is ever used.
    unsafe { call!(dup3, to, slot.as_raw_fd(), libc::O_CLOEXEC) }.ok()
}
