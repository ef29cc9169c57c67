//! Cuts what a domain prints for the host into lines, of bounded length and at a bounded rate.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use difc_core::paths::Params;
use difc_policy::printable;

use crate::decision::Who;

/// A longer line is passed on in parts.
const LINE_BYTES: usize = 4096;
/// A stream may have this many lines at once, and earns another in each `LINE_EVERY`.
const BURST: u32 = 4000;
const LINE_EVERY: Duration = Duration::from_millis(1);

/// A line from a domain's `stdout` or `stderr` that is `"host"`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// `"stdout"` or `"stderr"`.
    pub stream: &'static str,
    /// The instance's parameters, by name.
    pub params: Vec<(String, String)>,
    /// Up to 4,096 bytes of it, without the line's end, and with control characters escaped.
    pub text: String,
    /// How many lines before this one were dropped, for coming faster than 1,000 in a second.
    pub dropped: u64,
}

#[derive(Debug)]
pub(super) struct LineReader {
    pub who: Who,
    /// Not blocking.
    pipe: File,
    /// With no text.
    next: Line,
    partial: Vec<u8>,
    /// From when a further line is within the rate.
    earliest: Instant,
    pub lines: Vec<Line>,
    pub has_ended: bool,
}

impl LineReader {
    pub(super) fn new(who: Who, (number, pipe): (RawFd, File), params: &Params) -> Self {
        let params = params
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let next = Line {
            stream: if number == 1 { "stdout" } else { "stderr" },
            params,
            text: String::new(),
            dropped: 0,
        };
        Self {
            who,
            pipe,
            next,
            partial: Vec::new(),
            earliest: Instant::now(),
            lines: Vec::new(),
            has_ended: false,
        }
    }

    /// Reads once. The domain can make that block.
    pub(super) fn read(&mut self) {
        let mut bytes = std::mem::take(&mut self.partial);
        let limit = 16 * LINE_BYTES as u64;
        self.has_ended = match (&self.pipe).take(limit).read_to_end(&mut bytes) {
            Ok(len) => (len as u64) < limit,
            Err(error) => error.kind() != io::ErrorKind::WouldBlock,
        };
        let mut rest = &bytes[..];
        while let Some(len) = rest
            .iter()
            .take(LINE_BYTES + 1)
            .position(|byte| *byte == b'\n')
            .map(|end| end + 1)
            .or((rest.len() > LINE_BYTES).then_some(LINE_BYTES))
        {
            self.add(&rest[..len], false);
            rest = &rest[len..];
        }
        match self.has_ended {
            true if !rest.is_empty() || self.next.dropped > 0 => self.add(rest, true),
            _ => self.partial = rest.to_vec(),
        }
    }

    fn add(&mut self, line: &[u8], is_last: bool) {
        let now = Instant::now();
        if self.earliest > now + LINE_EVERY * BURST && !is_last {
            self.next.dropped += 1;
            return;
        }
        self.earliest = self.earliest.max(now) + LINE_EVERY;
        let text =
            printable(String::from_utf8_lossy(line).trim_end_matches(['\n', '\r'])).into_owned();
        self.lines.push(Line {
            text,
            ..self.next.clone()
        });
        self.next.dropped = 0;
    }
}

impl AsFd for LineReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}
