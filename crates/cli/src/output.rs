//! Printing. A reader that has gone away is no reason to panic.

use std::fmt::Display;
use std::io::{self, Write};

use difc_monitor::Application;
use difc_policy::{Claim, Diagnostics, Source, Span, ascii_json, printable};
use serde_json::{Value, json};

/// Keys may be added to the JSON of a command without a change of this version.
const JSON_VERSION: u32 = 1;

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

/// Prints a JSON object, with the version of its format added.
#[must_use]
pub fn json(mut document: Value) -> bool {
    document["version"] = JSON_VERSION.into();
    print(ascii_json(&format!("{document:#}")))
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

/// Lines for people. Whatever goes in is made safe for a terminal.
#[derive(Debug, Default)]
pub struct Text(Vec<String>);

impl Text {
    pub fn line(&mut self, line: impl Display) {
        self.0.push(printable(&line.to_string()).into_owned());
    }

    pub fn items(&mut self, items: impl IntoIterator<Item = impl Display>) {
        items
            .into_iter()
            .for_each(|item| self.line(format_args!("  {item}")));
    }

    /// A title with its items, or nothing if there are none.
    pub fn section(&mut self, title: &str, items: impl IntoIterator<Item = impl Display>) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() {
            if !self.0.is_empty() {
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
    pub fn print(&self) -> bool {
        print(self.0.join("\n"))
    }
}
