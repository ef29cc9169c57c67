//! `difc run`.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use clap::value_parser;
use difc_monitor::{Application, Error, ErrorKind, RunOptions};
use difc_policy::Private;

use crate::grants::{Grants, Requests};
use crate::load::Settings;
use crate::output;

/// The statuses that `env` and shells use for the same failures.
pub const DIFC_FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Debug, clap::Args)]
#[command(
    override_usage = "difc run <POLICY> [OPTIONS] [-- ARGS...]\n       difc run [OPTIONS] [GRANTS] -- <COMMAND>...",
    after_help = "The exit status is the program's own, or 128 plus the signal that ended it; 125 if \
                  difc fails, 126 if the program cannot be run, and 127 if it is not found.",
    mut_arg("set", |set| set.requires("policy"))
)]
pub struct Args {
    /// The policy file
    #[arg(conflicts_with_all = ["Grants", "RequestFlags", "private", "keep_fd"], required_unless_present = "words")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    watching: Watching,
    /// Arguments for the policy's `main` domain; without a policy, the command to confine
    #[arg(last = true, value_name = "ARGS")]
    words: Vec<OsString>,
    #[command(flatten, next_help_heading = "Grants, for a command with no policy")]
    grants: Grants,
    #[command(flatten)]
    requests: Requests,
    /// Show it only its grants, with a /tmp, a /proc, a home folder and a loopback of its own
    #[arg(long)]
    private: bool,
    /// Pass on an open descriptor
    #[arg(long, value_name = "NUMBER", value_parser = value_parser!(RawFd).range(0..))]
    keep_fd: Vec<RawFd>,
}

/// The flags that say how a run is watched.
#[derive(Debug, clap::Args)]
pub struct Watching {
    /// Report each file, address, request and system call that is denied, with the line that would allow it
    #[arg(long)]
    trace: bool,
    /// Append launches, exits, decisions and resource use to a file, as JSON Lines
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    audit: Option<PathBuf>,
    /// Write each instance's status, times, peak memory and the limit that ended it to a file, as JSON
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    usage: Option<PathBuf>,
    /// Start nothing if there is any warning about the policy
    #[arg(long)]
    deny_warnings: bool,
    /// Name the run, for `difc ps`, `restart`, `signal` and `stop`
    #[arg(long, value_name = "RUN")]
    name: Option<String>,
}

impl Watching {
    pub fn into_options(self) -> RunOptions {
        let mut options = RunOptions::default();
        (options.name, options.usage) = (self.name, self.usage);
        (options.trace, options.audit, options.deny_warnings) =
            (self.trace, self.audit, self.deny_warnings);
        options
    }
}

pub fn run(args: Args) -> ExitCode {
    exit_code(launch(args))
}

/// Reports an error, and gives the status of a run as a shell would.
pub fn exit_code(outcome: Result<ExitStatus, Error>) -> ExitCode {
    let code = match outcome {
        Ok(status) => {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            code.and_then(|code| code.try_into().ok())
                .unwrap_or(DIFC_FAILED)
        }
        Err(error) => {
            output::report(error.diagnostics(), error.text());
            match error.kind() {
                ErrorKind::NotFound => NOT_FOUND,
                ErrorKind::NotExecutable => NOT_EXECUTABLE,
                _ => DIFC_FAILED,
            }
        }
    };
    ExitCode::from(code)
}

/// The open descriptor that an argument names, as one from a shell's `<(…)` does.
fn named_descriptor(word: &OsString) -> Option<RawFd> {
    let path = word.to_str()?.rsplit(['=', '@']).next()?;
    let number = ["/dev/fd/", "/proc/self/fd/"]
        .iter()
        .find_map(|it| path.strip_prefix(it))?;
    number
        .parse()
        .ok()
        .filter(|_| std::path::Path::new(path).is_symlink())
}

fn launch(args: Args) -> Result<ExitStatus, Error> {
    let mut options = args.watching.into_options();
    options.keep_fds = args.keep_fd;
    let application = match args.policy {
        Some(policy) => {
            options.args = args.words;
            args.settings.load(&policy)?
        }
        None => {
            options
                .keep_fds
                .extend(args.words.iter().filter_map(named_descriptor));
            options.keep_fds.sort_unstable();
            options.keep_fds.dedup();
            let mut policy = args.grants.into_policy(args.requests, "main", args.words);
            if args.private {
                policy.domains[0].private = Private::Always.into();
            }
            Application::new(policy, ".")?
        }
    };
    to_its_end(application, &options)
}

pub fn to_its_end(mut application: Application, options: &RunOptions) -> Result<ExitStatus, Error> {
    let has_gateway = application
        .analysis()
        .spec()
        .domains
        .iter()
        .any(|domain| domain.has_gateway());
    if let Some(Ok(this)) = has_gateway.then(std::env::current_exe) {
        application = application.with_gateway(this);
    }
    // The exit frees it, and its hundred descriptors, much faster.
    let application = std::mem::ManuallyDrop::new(application);
    application.run(options, |failure| {
        output::report(&failure.into(), application.text())
    })
}
