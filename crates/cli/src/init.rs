//! `difc init`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use difc_policy::{Diagnostic, Source};

use crate::output::{self, Text};

const STARTER: &str = include_str!("starter.toml");

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to create
    #[arg(default_value = "app.toml", value_hint = clap::ValueHint::FilePath)]
    path: PathBuf,
}

pub fn run(args: &Args) -> ExitCode {
    let shown = args.path.display();
    let has_views = difc_monitor::examine_kernel()
        .iter()
        .any(|feature| feature.name == "namespaces" && feature.available);
    // Or every run would warn that it has none.
    let starter = if has_views {
        STARTER.into()
    } else {
        STARTER.replace("\nprivate = ", "\n# private = ")
    };
    let written = File::create_new(&args.path).and_then(|mut file| {
        // Half a policy would be in the way of the next attempt.
        file.write_all(starter.as_bytes())
            .inspect_err(|_| drop(std::fs::remove_file(&args.path)))
    });
    let problem = match written {
        Ok(()) => {
            let mut text = Text::default();
            text.line(format_args!(
                "Wrote {shown}. Try `difc check` and `difc run` on it."
            ));
            return ExitCode::from(u8::from(!text.print()));
        }
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Diagnostic::error(format!("`{shown}` already exists"))
                .help("name another file: `difc init other.toml`")
        }
        Err(error) => Diagnostic::error(format!("cannot write `{shown}`: {error}")),
    };
    output::report(&problem.into(), &Source::none());
    ExitCode::FAILURE
}
