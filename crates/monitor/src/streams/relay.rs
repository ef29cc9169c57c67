//! Copies a stream from one descriptor to another, so that the domains at its ends share nothing.
//!
//! A pipe can be opened again through /proc/self/fd in the other direction, a socket goes both
//! ways, and a file's offset can be set by all who hold it. A relay carries data one way only.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use nix::fcntl::{SpliceFFlags, splice};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

#[derive(Debug)]
pub(crate) struct Relay {
    pub from: File,
    /// Shared by every relay into the same place, which closes when the last of them ends.
    pub to: Arc<File>,
}

impl Relay {
    /// Copies until the source ends or the reader goes away. SIGPIPE has to be blocked.
    pub(crate) fn run(self) -> io::Result<()> {
        let is_pipe = |file: &File| file.metadata().map(|file| file.file_type().is_fifo());
        let between_pipes = is_pipe(&self.from)? && is_pipe(&self.to)?;
        let mut buffer = vec![0; if between_pipes { 0 } else { 64 << 10 }];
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
                self.copy(&mut buffer)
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
    fn copy(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (&self.from).read(buffer)?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            match (&*self.to).write(rest) {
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
        Ok(length)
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

fn wait(fds: &mut [PollFd<'_>]) -> io::Result<()> {
    match poll(fds, PollTimeout::NONE) {
        Ok(_) | Err(nix::Error::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
