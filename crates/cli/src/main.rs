//! The `difc` command. It parses and prints, and decides nothing.

#![forbid(unsafe_code)]

mod doctor;
mod load;
mod output;
mod run;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Splits an application into confined processes, and proves where its data can go.
#[derive(Debug, Parser)]
#[command(name = "difc", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Check a policy and launch it, or confine one command by flags
    Run(Box<run::Args>),
    /// Show what this kernel can enforce
    Doctor(doctor::Args),
}

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(Cli { command }) => match command {
            Command::Run(args) => run::run(*args),
            Command::Doctor(args) => doctor::run(&args),
        },
        // The usual 2 could be taken for the program's own status.
        Err(error)
            if error.use_stderr()
                && std::env::args_os().nth(1).is_some_and(|word| word == "run") =>
        {
            let _ = error.print();
            if !std::env::args_os().any(|word| word == "--") {
                let tip = "To confine a command, put `--` before it: difc run [GRANTS] -- COMMAND";
                let _ = writeln!(std::io::stderr(), "{tip}");
            }
            ExitCode::from(run::DIFC_FAILED)
        }
        Err(error) => error.exit(),
    }
}
