//! The commands that put a question to a policy. They answer for an unsound policy too.

pub mod diff;
pub mod explain;
pub mod flows;
pub mod graph;
pub mod matrix;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use difc_monitor::Application;
use difc_policy::{Diagnostic, Diagnostics, Source, Span};

use crate::load::Settings;
use crate::output;

/// The status for a question that has no answer, since 1 is an answer to some.
const TROUBLE: u8 = 2;

/// That there is no answer. The reason has been printed.
#[derive(Debug)]
pub struct Trouble;

impl<T: Into<Diagnostics>> From<T> for Trouble {
    fn from(problem: T) -> Self {
        output::report(&problem.into(), &Source::none());
        Self
    }
}

/// Whether the status is 0 rather than 1.
pub type Answer = Result<bool, Trouble>;

pub fn status(answer: Answer) -> ExitCode {
    ExitCode::from(answer.map_or(TROUBLE, |good| u8::from(!good)))
}

/// The answer `good`, if it could be `printed`.
fn answer(printed: bool, good: bool) -> Answer {
    if printed { Ok(good) } else { Err(Trouble) }
}

fn reported(error: difc_monitor::Error) -> Trouble {
    output::report(error.diagnostics(), error.text());
    Trouble
}

/// Loads a policy, with a warning if what is said of it will never take effect.
fn load(settings: &Settings, path: &Path) -> Result<Application, Trouble> {
    let application = settings.load(path).map_err(reported)?;
    let errors = application
        .diagnostics()
        .iter()
        .filter(|found| found.is_error())
        .count();
    if errors > 0 {
        let message = format!(
            "`{}` has {} and will not run",
            path.display(),
            output::count(errors, "error")
        );
        let warning = Diagnostic::warning(message).help("`difc check` shows what is wrong");
        output::report(&warning.into(), &Source::none());
    }
    Ok(application)
}

/// The real path behind an argument of the form `file:PATH`.
fn file(application: &Application, word: &OsStr) -> Option<PathBuf> {
    let path = word.as_bytes().strip_prefix(b"file:")?;
    Some(application.real_path(Path::new(OsStr::from_bytes(path))))
}

/// `text`, and the line of the policy that it is about.
fn located(application: &Application, span: Span, text: impl std::fmt::Display) -> String {
    match application.text().position(span) {
        Some((line, _)) => format!("{text} (line {line})"),
        None => text.to_string(),
    }
}
