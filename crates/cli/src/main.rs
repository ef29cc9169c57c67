//! The `difc` command. It parses and prints, and for `shell` writes a policy. The monitor decides.

#![forbid(unsafe_code)]

mod ask;
mod check;
mod doctor;
mod gateway;
mod grants;
mod init;
mod json;
mod learn;
mod load;
mod operate;
mod output;
mod review;
mod run;
mod shell;
mod signing;
mod state;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use difc_monitor::control::Order;
use difc_policy::{Diagnostic, Source};

/// Splits an application into confined processes, and proves where its data can go.
#[derive(Debug, Parser)]
#[command(name = "difc", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Work in the current project with no network, no home folder and no secret files
    Shell(Box<shell::Args>),
    /// Show, apply or discard what `shell --review` has kept
    Review(review::Args),
    #[command(hide = true)]
    EnterReview(review::session::Enter),
    #[command(hide = true)]
    Gateway(gateway::Args),
    /// Check a policy and launch it, or confine one command by flags
    Run(Box<run::Args>),
    /// Show the domains of runs that have a --name
    Ps(operate::Ps),
    /// Replace a domain's instances, one at a time
    Restart(operate::Target),
    /// Send a signal to each instance of a domain
    Signal {
        #[command(flatten)]
        target: operate::Target,
        /// Its name or number
        #[arg(value_parser = operate::signal)]
        signal: i32,
    },
    /// Stop a run's domains in order, and wait until it has ended
    Stop {
        /// The name given to `difc run --name`
        run: String,
    },
    /// Prove a policy sound, or show every error in it
    Check(check::Args),
    /// Show who may touch what
    Matrix(ask::matrix::Args),
    /// Say whether a domain may do something, why, and what would allow it
    Explain(ask::explain::Args),
    /// Show the paths by which data can travel from one place to another
    Flows(ask::flows::Args),
    /// Draw the flow graph
    Graph(ask::graph::Args),
    /// Show the rights and flows that a change of policy gains and loses
    Diff(ask::diff::Args),
    /// Make an issuer's key, and print its public half
    Keygen(signing::Keygen),
    /// Sign a report on a domain's program, entries and limits
    Sign(signing::Sign),
    /// Check a report's signature, and show what it says
    Verify(signing::Verify),
    /// Run a command that you trust, unconfined, and write the policy that it needs
    Learn(learn::Args),
    /// Write a starter policy
    Init(init::Args),
    /// Show what this kernel can enforce
    Doctor(doctor::Args),
    /// Print the JSON Schema of the policy format
    Schema,
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a folder
    Man {
        /// The folder, such as ~/.local/share/man/man1
        #[arg(value_hint = clap::ValueHint::DirPath)]
        folder: PathBuf,
    },
}

/// `difc run` alone, so that a launch does not pay for describing every other command.
#[derive(Debug, Parser)]
enum Launch {
    Run(Box<run::Args>),
}

fn completions(shell: clap_complete::Shell) -> String {
    // The generator panics if its writer fails, so it never gets standard output.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "difc", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

fn man(folder: &Path) -> ExitCode {
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    let Err(error) = written else {
        return ExitCode::SUCCESS;
    };
    let problem = Diagnostic::error(format!("cannot write in `{}`: {error}", folder.display()));
    output::report(&problem.into(), &Source::none());
    ExitCode::FAILURE
}

fn print(text: &str) -> ExitCode {
    ExitCode::from(u8::from(!output::print(text.trim_end())))
}

fn main() -> ExitCode {
    let is_run = std::env::args_os().nth(1).is_some_and(|word| word == "run");
    if is_run && let Ok(Launch::Run(args)) = Launch::try_parse() {
        return run::run(*args);
    }
    match Cli::try_parse() {
        Ok(Cli { command }) => match command {
            Command::Run(args) => run::run(*args),
            Command::Shell(args) => match shell::project::Project::here() {
                Ok(project) if args.review => review::shell(&args, &project),
                Ok(project) => shell::run(*args, &project),
                Err(problem) => shell::failure(problem),
            },
            Command::Review(args) => review::run(&args),
            Command::EnterReview(args) => {
                shell::failure(Diagnostic::error(review::session::enter(&args).to_string()))
            }
            Command::Gateway(args) => gateway::run(args),
            Command::Ps(args) => operate::ps(args),
            Command::Restart(target) => operate::order(&target.run, &Order::Restart(target.domain)),
            Command::Signal { target, signal } => {
                operate::order(&target.run, &Order::Signal(target.domain, signal))
            }
            Command::Stop { run } => operate::order(&run, &Order::Stop),
            Command::Check(args) => check::run(&args),
            Command::Matrix(args) => ask::status(ask::matrix::run(&args)),
            Command::Explain(args) => ask::status(ask::explain::run(&args)),
            Command::Flows(args) => ask::status(ask::flows::run(&args)),
            Command::Graph(args) => ask::status(ask::graph::run(&args)),
            Command::Diff(args) => ask::status(ask::diff::run(&args)),
            Command::Keygen(args) => signing::status(signing::keygen(&args)),
            Command::Sign(args) => signing::status(signing::sign(&args)),
            Command::Verify(args) => signing::status(signing::verify(&args)),
            Command::Learn(args) => learn::run(args),
            Command::Init(args) => init::run(&args),
            Command::Doctor(args) => doctor::run(&args),
            Command::Schema => print(difc_policy::SCHEMA),
            Command::Completions { shell } => print(&completions(shell)),
            Command::Man { folder } => man(&folder),
        },
        // The usual 2 could be taken for the program's own status.
        Err(error) if error.use_stderr() && is_run => {
            let _ = error.print();
            if !std::env::args_os().any(|word| word == "--") {
                let tip = "To confine a command, put `--` before it: difc run [GRANTS] -- COMMAND";
                let _ = writeln!(std::io::stderr(), "{tip}");
            }
            ExitCode::from(run::DIFC_FAILED)
        }
        Err(error)
            if error.use_stderr()
                && std::env::args_os()
                    .nth(1)
                    .is_some_and(|word| word == "shell") =>
        {
            let _ = error.print();
            ExitCode::from(run::DIFC_FAILED)
        }
        Err(error) => error.exit(),
    }
}
