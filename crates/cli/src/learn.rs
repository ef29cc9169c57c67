//! `difc learn`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use difc_monitor::LearnOptions;
use difc_policy::Source;

use crate::{output, run};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The command runs UNCONFINED, with your files and the network. Use this only on a \
                  program and an input that you trust. The exit status is as for `difc run`."
)]
pub struct Args {
    /// The policy file to create
    #[arg(short, long, value_name = "FILE", default_value = "app.toml", value_hint = clap::ValueHint::FilePath)]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Pass on an environment variable, now and in the policy
    #[arg(long, value_name = "NAME")]
    pass_env: Vec<String>,
    /// The command to learn from
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> ExitCode {
    let mut options = LearnOptions::default();
    options.command = args.command;
    options.pass_env = args.pass_env;
    options.output = args.output;
    options.overwrite = args.force;
    run::exit_code(difc_monitor::learn(&options, |said| {
        output::report(&said.into(), &Source::none())
    }))
}
