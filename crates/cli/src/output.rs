//! Printing. A reader that has gone away is no reason to panic.

use std::fmt::Display;
use std::io::{self, Write};

use difc_policy::{Diagnostics, Source};

/// Prints a line of a command's result, and says whether all went well.
#[must_use]
pub fn print(text: impl Display) -> bool {
    match writeln!(anstream::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let _ = writeln!(
                io::stderr(),
                "error: cannot write to standard output: {error}"
            );
            false
        }
        _ => true,
    }
}

/// Prints diagnostics on standard error, in colour if that is a terminal.
pub fn report(diagnostics: &Diagnostics, text: &Source) {
    let rendered = diagnostics.render(&text.clone().color(true)) + "\n";
    // In one write, since domains may be writing there too.
    let mut adapted = anstream::AutoStream::new(Vec::new(), anstream::stderr().current_choice());
    let _ = adapted.write_all(rendered.as_bytes());
    let _ = io::stderr().write_all(&adapted.into_inner());
}
