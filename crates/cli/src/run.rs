//! `difc run`.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use clap::value_parser;
use difc_monitor::{Application, Error, ErrorKind, RunOptions};
use difc_policy::{Address, Diagnostic, Domain, Exec, PathGrant, Policy, Private, Spanned};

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
    #[arg(conflicts_with = "Grants", required_unless_present = "words")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// Report each file, address and system call that is denied, with the line that would allow it
    #[arg(long)]
    trace: bool,
    /// Append launches, exits, decisions and resource use to a file, as JSON Lines
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    audit: Option<PathBuf>,
    /// Start nothing if there is any warning about the policy
    #[arg(long)]
    deny_warnings: bool,
    /// Arguments for the policy's `main` domain; without a policy, the command to confine
    #[arg(last = true, value_name = "ARGS")]
    words: Vec<OsString>,
    #[command(flatten)]
    grants: Grants,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Grants, for a command with no policy")]
struct Grants {
    /// Allow reading and running a file, or all beneath a folder
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Allow reading, creating, changing, renaming and removing there
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Allow connecting to HOST:PORT, to unix:PATH, or to a TCP port on any host
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    connect: Vec<Address>,
    /// Allow listening on HOST:PORT, on unix:PATH, or on a TCP port
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    listen: Vec<Address>,
    /// Show it only its grants, with a /tmp, a /proc, a home folder and a loopback of its own
    #[arg(long)]
    private: bool,
    /// Pass on an environment variable
    #[arg(long, value_name = "NAME")]
    pass_env: Vec<OsString>,
    /// Pass on an open descriptor
    #[arg(long, value_name = "NUMBER", value_parser = value_parser!(RawFd).range(0..))]
    keep_fd: Vec<RawFd>,
}

fn address(text: &str) -> Result<Address, String> {
    text.parse()
        .map_err(|error: Diagnostic| error.help.unwrap_or(error.message))
}

impl Grants {
    fn into_policy(self, command: Vec<OsString>) -> Policy {
        let paths = |paths: Vec<PathBuf>| paths.into_iter().map(PathGrant::new).collect();
        let mut domain = Domain::new("main", Exec::command(command));
        domain.read = paths(self.read);
        if self.private {
            domain.private = Private::Always.into();
        }
        domain.write = paths(self.write);
        domain.connect = self.connect.into_iter().map(Spanned::new).collect();
        domain.listen = self.listen.into_iter().map(Spanned::new).collect();
        domain.pass_env = self.pass_env.into_iter().map(Spanned::new).collect();
        Policy::single(domain)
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

fn launch(mut args: Args) -> Result<ExitStatus, Error> {
    let mut options = RunOptions::default();
    options.trace = args.trace;
    options.deny_warnings = args.deny_warnings;
    options.audit = args.audit.take();
    options.keep_fds = std::mem::take(&mut args.grants.keep_fd);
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
            Application::new(args.grants.into_policy(args.words), ".")?
        }
    };
    // The exit frees it, and its hundred descriptors, much faster.
    let application = std::mem::ManuallyDrop::new(application);
    application.run(&options, |failure| {
        output::report(&failure.into(), application.text())
    })
}
