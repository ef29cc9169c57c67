//! Printing. A reader that has gone away is no reason to panic.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use difc_monitor::Application;
use difc_policy::{Claim, Diagnostics, Source, Span, printable};
use serde_json::{Value, json};

use crate::json::Json;

/// A [`Text`] is printed whenever this much of it has gathered.
const CHUNK_BYTES: usize = 64 << 10;

/// Whether all went well with a command's result. If not, this says why.
fn is_printed(result: &io::Result<()>) -> bool {
    match result {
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

/// Prints a line of a command's result, and says whether all went well.
#[must_use]
pub fn print(text: impl Display) -> bool {
    is_printed(&writeln!(anstream::stdout(), "{text}"))
}

/// The same for a result that is written as it is made. `write` has to keep it safe for a terminal.
#[must_use]
pub fn stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> bool {
    let mut out = BufWriter::with_capacity(CHUNK_BYTES, io::stdout().lock());
    is_printed(&write(&mut out).and_then(|()| out.flush()))
}

/// Prints diagnostics on standard error, in colour if that is a terminal.
pub fn report(diagnostics: &Diagnostics, text: &Source) {
    let rendered = diagnostics.render(&text.clone().color(true)) + "\n";
    // In one write, since domains may be writing there too.
    let mut adapted = anstream::AutoStream::new(Vec::new(), anstream::stderr().current_choice());
    let _ = adapted.write_all(rendered.as_bytes());
    let _ = io::stderr().write_all(&adapted.into_inner());
}

/// Prints a JSON object, with the version of its format added.
#[must_use]
pub fn json(document: Value) -> bool {
    json_with(document, [])
}

/// The same with `more` keys, whose values can be large.
#[must_use]
pub fn json_with<'a>(document: Value, more: impl IntoIterator<Item = (&'a str, Json<'a>)>) -> bool {
    stream(|out| crate::json::write_document(out, document, more))
}

/// Some text about a place in a policy, for JSON. Lines and columns count from 1.
pub fn place(source: &Source, span: Span, text: &str) -> Value {
    let (line, column) = source.position(span).unzip();
    json!({ "text": text, "line": line, "column": column })
}

pub fn strings(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

pub fn settings(application: &Application) -> impl Iterator<Item = String> {
    application
        .settings()
        .iter()
        .map(|(name, value)| format!("{name} = {value}"))
}

/// "1 domain", "2 domains".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Lines for people. Whatever goes in is made safe for a terminal. A long text is printed as it grows.
#[derive(Debug, Default)]
pub struct Text {
    /// What has not been printed, without the last line break.
    pending: String,
    has_lines: bool,
    failure: Option<io::Error>,
}

impl Text {
    pub fn line(&mut self, line: impl Display) {
        if std::mem::replace(&mut self.has_lines, true) {
            self.pending.push('\n');
        }
        if self.pending.len() > CHUNK_BYTES {
            let chunk = std::mem::take(&mut self.pending);
            let write = || io::stdout().write_all(chunk.as_bytes()).err();
            self.failure = self.failure.take().or_else(write);
        }
        self.pending += &printable(&line.to_string());
    }

    /// Whether no more of it can be printed, as when its reader has gone.
    pub fn is_cut_off(&self) -> bool {
        self.failure.is_some()
    }

    pub fn items(&mut self, items: impl IntoIterator<Item = impl Display>) {
        for item in items {
            if self.is_cut_off() {
                break;
            }
            self.line(format_args!("  {item}"));
        }
    }

    /// A title with its items, or nothing if there are none.
    pub fn section(&mut self, title: &str, items: impl IntoIterator<Item = impl Display>) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() {
            if self.has_lines {
                self.line("");
            }
            self.line(title);
            self.items(items);
        }
    }

    /// Each claim with what it rests on, and the values of `--set`.
    pub fn claims(&mut self, application: &Application) {
        self.section(
            "Claims:",
            application.claims().iter().flat_map(Claim::notes),
        );
        self.section("Set:", settings(application));
    }

    #[must_use]
    pub fn print(self) -> bool {
        match self.failure {
            Some(error) => is_printed(&Err(error)),
            None => print(self.pending),
        }
    }
}
