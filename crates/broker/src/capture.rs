//! The input and the output of an on-demand instance, which lead to whoever started it.

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use difc_guest_sys::sys::memory;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use difc_sandbox::files::own_link;

/// The instance's three standard streams, and the far ends of its two outputs. The input is a
/// [file](file_of) and not a pipe, so that its writer can neither block on it nor get SIGPIPE.
pub fn streams(input: File) -> io::Result<([File; 3], [PipeReader; 2])> {
    let ((stdout, to_stdout), (stderr, to_stderr)) = (io::pipe()?, io::pipe()?);
    let [to_stdout, to_stderr] = [to_stdout, to_stderr].map(|end| File::from(OwnedFd::from(end)));
    Ok(([input, to_stdout, to_stderr], [stdout, stderr]))
}

/// A read-only file of these bytes, one part after another.
pub fn file_of(parts: &[&[u8]]) -> io::Result<File> {
    let file = memory::create("difc-bytes", parts.iter().map(|part| part.len()).sum())?;
    let mut offset = 0;
    for part in parts {
        file.write_all_at(part, offset)?;
        offset += part.len() as u64;
    }
    File::open(own_link(file.as_fd()))
}

/// Reads both pipes to their ends, unless they hold more than `limit` bytes.
pub fn collect(pipes: &[PipeReader; 2], limit: usize) -> io::Result<Option<[Vec<u8>; 2]>> {
    let (mut printed, mut open) = ([Vec::new(), Vec::new()], vec![0, 1]);
    let mut buffer = vec![0; 64 << 10];
    while !open.is_empty() {
        let mut fds = Vec::from_iter(
            open.iter()
                .map(|index| PollFd::new(pipes[*index].as_fd(), PollFlags::POLLIN)),
        );
        match poll(&mut fds, PollTimeout::NONE) {
            Err(nix::Error::EINTR) => continue,
            result => result?,
        };
        for (index, _) in open
            .clone()
            .into_iter()
            .zip(&fds)
            .filter(|(_, fd)| fd.any() != Some(false))
        {
            match (&pipes[index]).read(&mut buffer) {
                Ok(0) => open.retain(|other| *other != index),
                Ok(len) => printed[index].extend_from_slice(&buffer[..len]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        if printed[0].len() + printed[1].len() > limit {
            return Ok(None);
        }
    }
    Ok(Some(printed))
}
