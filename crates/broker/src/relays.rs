//! Streams between two instances. Each has an end of its own, since a socket that they shared would carry descriptors,
//! and whoever shares a pipe can hold its lock.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};

use difc_core::run::{InstanceId, Run, quota};
use difc_guest_sys::stream::{self, DATA, END, PIECE};
use difc_sandbox::deferred_close::{self, DeferredClose};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{Shutdown, shutdown};

use crate::answer::Refusal;
use crate::rights::Requester;

#[derive(Debug)]
pub(crate) enum End {
    Packets(DeferredClose<OwnedFd>),
    /// A child's standard stream.
    Pipe(DeferredClose<File>),
}

/// Data goes from the first end to the second.
#[derive(Debug)]
pub(crate) struct Relay(pub End, pub End);

/// Those that run, each with its writer, its reader and whose quota it counts against.
#[derive(Debug, Default)]
pub(crate) struct Relays(Vec<(Weak<Relay>, [InstanceId; 2], Requester)>);

impl End {
    /// With the end for a guest.
    pub(crate) fn packets() -> io::Result<(Self, OwnedFd)> {
        stream::pair().map(|(ours, theirs)| (Self::Packets(DeferredClose::new(ours)), theirs))
    }

    fn fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Packets(socket) => socket.as_fd(),
            Self::Pipe(pipe) => pipe.as_fd(),
        }
    }

    /// Unlike closing, this also reaches a socket of which its guest has kept a copy.
    fn shut(&self, how: Shutdown) {
        let _ = shutdown(self.fd().as_raw_fd(), how);
    }
}

impl Relay {
    /// For the standard stream of this number, with the child's end and the parent's.
    pub(crate) fn of_child(number: u8) -> io::Result<(Self, File, OwnedFd)> {
        let ((reader, writer), (packets, parents)) = (io::pipe()?, End::packets()?);
        let [reader, writer] = [OwnedFd::from(reader), writer.into()].map(File::from);
        Ok(match number {
            0 => (
                Self(packets, End::Pipe(DeferredClose::new(writer))),
                reader,
                parents,
            ),
            _ => (
                Self(End::Pipe(DeferredClose::new(reader)), packets),
                writer,
                parents,
            ),
        })
    }

    /// Ends at the first error, which the other side sees as a stream that broke off.
    fn copy(&self) -> io::Result<()> {
        let (Self(from, to), mut room) = (self, vec![0; PIECE]);
        loop {
            let mut fds = [
                PollFd::new(from.fd(), PollFlags::POLLIN),
                PollFd::new(to.fd(), PollFlags::empty()),
            ];
            match poll(&mut fds, PollTimeout::NONE) {
                Err(nix::Error::EINTR) => continue,
                polled if polled.is_err() || fds[1].any() != Some(false) => return Ok(()),
                _ => {}
            }
            let piece = match from {
                End::Packets(socket) => stream::receive(socket.as_fd(), &mut room),
                End::Pipe(pipe) => (&**pipe)
                    .read(&mut room)
                    .map(|len| (len > 0).then(|| &room[..len])),
            };
            let piece = match piece {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                piece => piece?,
            };
            let (kind, data) = piece.map_or((END, &[][..]), |data| (DATA, data));
            match to {
                End::Packets(socket) => {
                    stream::blocking(socket.as_fd(), PollFlags::POLLOUT, None, || {
                        stream::send(socket.as_fd(), kind, data)
                    })?
                }
                End::Pipe(pipe) => (&**pipe).write_all(data)?,
            }
            if kind == END {
                return Ok(());
            }
        }
    }
}

impl Relays {
    pub(crate) fn may_start(
        &mut self,
        run: &Run,
        party: Requester,
        more: usize,
    ) -> Result<(), Refusal> {
        self.0.retain(|(relay, ..)| relay.strong_count() > 0);
        let own = self
            .0
            .iter()
            .filter(|(.., charged)| *charged == party)
            .count();
        Ok(run
            .rules
            .within(party, own + more, quota::STREAMS, "streams")?)
    }

    pub(crate) fn start(&mut self, relay: Relay, ends: [InstanceId; 2], party: Requester) {
        let relay = Arc::new(relay);
        self.0.push((Arc::downgrade(&relay), ends, party));
        deferred_close::run(move || {
            let _ = relay.copy();
            [&relay.0, &relay.1]
                .iter()
                .for_each(|end| end.shut(Shutdown::Both));
        });
    }

    /// The labels of two instances are held together only while both run. So nothing more can be written once either is
    /// gone, though a reader still gets what had been.
    pub(crate) fn on_gone(&self, id: InstanceId) {
        for (relay, [_, reader], _) in self.0.iter().filter(|(_, ends, _)| ends.contains(&id)) {
            if let Some(relay) = relay.upgrade() {
                relay.0.shut(Shutdown::Read);
                (*reader == id).then(|| relay.1.shut(Shutdown::Both));
            }
        }
    }
}
