//! Appends whole lines to the log, on a thread of its own, since a disk can stall.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::spool::Spool;
use difc_sandbox::background;
use difc_sandbox::files::own_link;

const STACK_BYTES: usize = 64 << 10;

/// Its descriptor is readable when there is a failure to take.
#[derive(Debug)]
pub(super) struct Writer(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    lines: Spool<String>,
    failure: Mutex<Option<io::Error>>,
    bell: EventFd,
}

impl Shared {
    fn fail(&self, error: io::Error) {
        self.failure
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert(error);
        let _ = self.bell.write(1);
    }
}

impl Writer {
    pub(super) fn start(file: File) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            lines: Spool::default(),
            failure: Mutex::default(),
            bell: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        });
        let this = Self(Arc::clone(&shared));
        background::spawn("difc-audit", Some(STACK_BYTES), move || {
            let mut may_be_torn = true;
            shared.lines.drain(|line| {
                let Ok(mut line) = line else { return };
                if may_be_torn && ends_in_mid_line(&file) {
                    line.insert(0, '\n');
                }
                may_be_torn = append(&file, &line)
                    .map_err(|error| shared.fail(error))
                    .is_err();
            });
        })?;
        Ok(this)
    }

    pub(super) fn append(&self, line: String) {
        if !self.0.lines.push(line) {
            self.0
                .fail(io::Error::other("it has fallen too far behind"));
        }
    }

    /// Waits until every line has been tried, at most for `timeout`, and says whether it has.
    pub(super) fn flush(&self, timeout: Duration) -> bool {
        self.0.lines.flush(timeout)
    }

    pub(super) fn take_failure(&self) -> Option<io::Error> {
        let _ = self.0.bell.read();
        self.0
            .failure
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
    }
}

impl AsFd for Writer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.bell.as_fd()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.lines.close();
    }
}

/// As a run leaves it that was killed while it wrote.
fn ends_in_mid_line(log: &File) -> bool {
    let mut last = [b'\n'];
    let _ = File::open(own_link(log.as_fd()))
        .and_then(|log| log.read_at(&mut last, log.metadata()?.len().saturating_sub(1)));
    last != [b'\n']
}

/// In one write, so that runs can share a log. A part of a line is taken back.
fn append(mut log: &File, line: &str) -> io::Result<()> {
    let written = log.write(line.as_bytes())?;
    if written == line.len() {
        return Ok(());
    }
    let end = log.stream_position()?;
    // Only the next write says why this one was short.
    let rest = log.write_all(&line.as_bytes()[written..]);
    if rest.is_err() && end == log.metadata()?.len() {
        log.set_len(end - written as u64)?;
    }
    rest
}
