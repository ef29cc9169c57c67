//! Low descriptor numbers, lent to each launch.
//!
//! A process that leaves the host's table copies, and then closes, all that lies below the last
//! descriptor that it keeps. With high numbers, each launch would cost more than the one before.

use std::cell::Cell;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::sys::eventfd::{EfdFlags, EventFd};

/// The keeper's link, three streams and a control socket, and one to spare.
const SLOTS: usize = 6;

#[derive(Debug)]
pub struct ReservedFds {
    /// What the slots refer to between launches.
    blank: OwnedFd,
    slots: Vec<OwnedFd>,
}

/// Descriptors under low numbers, as far as the slots go, until this is dropped.
pub(super) struct Held<'a> {
    reserved: &'a ReservedFds,
    count: usize,
}

impl ReservedFds {
    pub const DESCRIPTORS: usize = SLOTS + 1;

    pub fn new() -> std::io::Result<Self> {
        let blank = OwnedFd::from(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let slots = (0..SLOTS)
            .map(|_| blank.try_clone())
            .collect::<Result<_, _>>()?;
        Ok(Self { blank, slots })
    }

    /// Replaces each number by that of a slot.
    pub(super) fn hold<'a>(&mut self, fds: impl Iterator<Item = &'a Cell<RawFd>>) -> Held<'_> {
        let held = fds
            .zip(&self.slots)
            .map(|(fd, slot)| fd.set(point(slot, fd.get()).unwrap_or(fd.get())));
        Held {
            count: held.count(),
            reserved: self,
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        for slot in self.reserved.slots.iter().take(self.count) {
            point(slot, self.reserved.blank.as_raw_fd());
        }
    }
}

fn point(slot: &OwnedFd, to: RawFd) -> Option<RawFd> {
    // SAFETY: the slot stays open, and nothing but its number is ever used.
    unsafe { call!(dup3, to, slot.as_raw_fd(), libc::O_CLOEXEC) }.ok()
}
