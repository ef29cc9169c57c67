//! `difc gateway`, which only the monitor runs.

use std::process::ExitCode;

use difc_monitor::{Application, RunOptions, Vars};

use crate::run;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The text of the policy under which to start the gateway. Without it, this is the gateway.
    #[arg(long)]
    policy: Option<String>,
}

pub fn run(args: Args) -> ExitCode {
    let Some(policy) = args.policy else {
        return ExitCode::from(u8::from(difc_gateway::serve().is_err()));
    };
    // Out of reach of the terminal and its signals. It ends when the monitor closes its input.
    let _ = nix::unistd::setsid();
    let application = Application::parse(&policy, "/", &Vars::new());
    run::exit_code(application.and_then(|it| run::to_its_end(it, &RunOptions::default())))
}
