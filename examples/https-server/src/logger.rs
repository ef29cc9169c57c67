//! The declassifier: the one way from a worker to the terminal.

use std::io::{self, Write};
use std::time::SystemTime;

const LINE_BYTES: usize = 256;

/// The logger's entries.
#[difc_guest::service]
pub trait Logger {
    /// Prints each line after the time, as printable ASCII and cut to 256 bytes in all.
    fn record(&mut self, lines: &str);
}

/// A logger that prints to standard output.
#[derive(Debug)]
pub struct Log;

impl Logger for Log {
    fn record(&mut self, lines: &str) {
        let time = format!("{} ", humantime::format_rfc3339_seconds(SystemTime::now()));
        let printable = |byte| match byte {
            b' '..=b'~' => byte,
            _ => b'?',
        };
        let mut text = Vec::new();
        for line in lines.lines() {
            let line = time.bytes().chain(line.bytes().map(printable));
            text.extend(line.take(LINE_BYTES));
            text.push(b'\n');
        }
        // The server outlives the reader of its log.
        let _ = io::stdout().write_all(&text);
    }
}

/// The domain's `main`.
pub fn main() -> anyhow::Result<()> {
    Ok(difc_guest::serve(LoggerServer(Log))?)
}
