//! Copies a stream from one descriptor to another, so that the domains at its ends share nothing.
//!
//! A pipe can be opened again through /proc/self/fd in the other direction, a socket goes both
//! ways, and a file's offset can be set by all who hold it. A relay carries data one way only.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::{Arc, Mutex};

use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

#[derive(Debug)]
pub struct Relay {
    pub from: File,
    /// Shared by every relay into the same place, which closes when the last of them ends.
    pub to: Arc<File>,
    /// Held while it writes, by every relay to one socket or terminal, which take a write in parts.
    pub turn: Option<Arc<Mutex<()>>>,
    pub bound: Option<SizeBound>,
}

/// The size that a relay may bring a regular file to. It ends there.
pub struct SizeBound {
    pub bytes: u64,
    /// Called if there was more, before the writer can notice.
    pub on_cut: Box<dyn Fn() + Send>,
}

impl std::fmt::Debug for SizeBound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.bytes.fmt(f)
    }
}

/// A Unix socket queues a write of this size in one piece, whoever else is writing to it.
const SOCKET_PIECE: usize = 16 << 10;

impl Relay {
    /// Copies until the source ends or the reader goes away. SIGPIPE has to be blocked.
    pub fn run(self) -> io::Result<()> {
        let kind = self.to.metadata()?.file_type();
        let between_pipes = self.from.metadata()?.file_type().is_fifo() && kind.is_fifo();
        let piece = if kind.is_socket() {
            SOCKET_PIECE
        } else {
            usize::MAX
        };
        let mut buffer = Vec::new();
        while self.wait_for_input()? {
            let moved = if between_pipes {
                // Moves whole pages, so small writes from several domains are never interleaved.
                splice(
                    &self.from,
                    None,
                    &*self.to,
                    None,
                    1 << 30,
                    SpliceFFlags::empty(),
                )
                .map_err(Into::into)
            } else {
                self.copy(&mut buffer, piece)
            };
            match moved.map_err(|error| (error.kind(), error)) {
                Ok(0) | Err((io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset, _)) => {
                    break;
                }
                Ok(_) | Err((io::ErrorKind::Interrupted, _)) => {}
                Err((io::ErrorKind::WouldBlock, _)) => self.wait_for_room()?,
                Err((_, error)) => return Err(error),
            }
        }
        Ok(())
    }

    /// The launcher's descriptors may be non-blocking, which is not ours to change.
    fn copy(&self, buffer: &mut Vec<u8>, piece: usize) -> io::Result<usize> {
        // A read that empties the pipe ends where a write did.
        let capacity = fcntl(&self.from, FcntlArg::F_GETPIPE_SZ).unwrap_or(64 << 10);
        buffer.resize(capacity.unsigned_abs() as usize, 0);
        let length = (&self.from).read(buffer)?;
        let _turn = self.turn.as_deref().map(Mutex::lock);
        let room = self.room()?;
        let mut rest = &buffer[..length.min(room)];
        while !rest.is_empty() {
            match (&*self.to).write(whole_lines(rest, piece)) {
                Ok(written) => rest = &rest[written..],
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) =>
                {
                    self.wait_for_room()?;
                }
                Err(error) => return Err(error),
            }
        }
        match &self.bound {
            Some(bound) if length > room => {
                (bound.on_cut)();
                Ok(0)
            }
            _ => Ok(length),
        }
    }

    fn room(&self) -> io::Result<usize> {
        let Some(bound) = &self.bound else {
            return Ok(usize::MAX);
        };
        let file = self.to.metadata()?;
        let room = usize::try_from(bound.bytes.saturating_sub(file.len())).ok();
        Ok(room.filter(|_| file.is_file()).unwrap_or(usize::MAX))
    }

    fn wait_for_room(&self) -> io::Result<()> {
        wait(&mut [PollFd::new(self.to.as_fd(), PollFlags::POLLOUT)])
    }

    /// Waits for input, and says whether there still is a reader. Noticing at once that there is
    /// none lets the writer get its SIGPIPE as it would from a plain pipe.
    fn wait_for_input(&self) -> io::Result<bool> {
        let mut fds = [
            PollFd::new(self.from.as_fd(), PollFlags::POLLIN),
            PollFd::new(self.to.as_fd(), PollFlags::empty()),
        ];
        wait(&mut fds)?;
        Ok(fds[1].any() == Some(false))
    }
}

/// The start of `bytes`: at most `most` of them, and if possible up to the end of a line.
fn whole_lines(bytes: &[u8], most: usize) -> &[u8] {
    let Some(start) = bytes.get(..most) else {
        return bytes;
    };
    start
        .iter()
        .rposition(|byte| *byte == b'\n')
        .map_or(start, |end| &start[..=end])
}

fn wait(fds: &mut [PollFd<'_>]) -> io::Result<()> {
    match poll(fds, PollTimeout::NONE) {
        Ok(_) | Err(nix::Error::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
