//! Running an unmodified program once, for its output.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::process::Output;
use std::sync::mpsc;
use std::time::Duration;

use difc_guest_sys::sys::memory;
use difc_policy::Diagnostic;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::thread::{Order, Remote};
use crate::error::{Error, ErrorKind};
use crate::requests::Offence;
use crate::resolve::own_link;
use crate::supervise::Demand;

/// One run of an on-demand domain, from [`Monitor::command`](crate::Monitor::command).
///
/// The standard streams that the domain's policy does not state lead to the host. A command does
/// not borrow its monitor, so async code can pass it to `spawn_blocking`.
///
/// ```
/// # use difc_monitor::{Application, Monitor};
/// let policy = r#"
///     version = 1
///     host.spawns = ["grep"]
///     domains.grep = { exec = ["grep", "-e"], start = "on-demand" }
/// "#;
/// let monitor = Monitor::start(&Application::parse(policy, ".", &Default::default())?)?;
/// let output = monitor.command("grep").arg("TODO").input("done\nTODO: this\n").output()?;
/// assert_eq!(output.stdout, b"TODO: this\n");
/// # Ok::<(), difc_monitor::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    remote: Remote,
    domain: String,
    args: Vec<OsString>,
    input: Vec<u8>,
    timeout: Duration,
    max_output: usize,
}

impl Command {
    pub(super) fn new(remote: Remote, domain: &str) -> Self {
        let (timeout, max_output) = (Duration::from_secs(60), 64 << 20);
        Self {
            remote,
            domain: domain.into(),
            args: Vec::new(),
            input: Vec::new(),
            timeout,
            max_output,
        }
    }

    /// Adds an argument after those in the domain's `exec`.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds several.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets its standard input, which is empty otherwise.
    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self {
            input: input.into(),
            ..self
        }
    }

    /// Sets how long it may run. The default is 60 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how many bytes it may print, on both outputs together. The default is 64 MiB.
    pub fn max_output(self, max_output: usize) -> Self {
        Self { max_output, ..self }
    }

    /// Runs it to its end. As with the standard library, a failing status is not an error.
    ///
    /// # Errors
    /// [`Denied`](ErrorKind::Denied) if the policy does not allow the run, [`Limit`](ErrorKind::Limit)
    /// if it was ended for its time, output or `limits`, and otherwise if it could not be started.
    pub fn output(&self) -> Result<Output, Error> {
        let name = &self.domain;
        let failed = |error: io::Error| Error::cannot(format!("run domain `{name}`"), error);
        let domain = self.permitted()?;
        let ((stdout, to_stdout), (stderr, to_stderr)) =
            (io::pipe().map_err(failed)?, io::pipe().map_err(failed)?);
        let outputs = [to_stdout, to_stderr].map(|writer| File::from(OwnedFd::from(writer)));
        let [to_stdout, to_stderr] = outputs;
        let demand = Demand {
            args: self.args.clone(),
            stdio: [self.stdin().map_err(failed)?, to_stdout, to_stderr],
        };

        let ((started, id), (exited, exit)) = (mpsc::channel(), mpsc::channel());
        self.remote.send(Order::Run {
            domain,
            demand,
            timeout: self.timeout,
            started,
            exited,
        });
        let id = id.recv().map_err(|_| Error::ended())??;
        let pipes = [stdout, stderr];
        let printed = collect(&pipes, self.max_output);
        if !matches!(printed, Ok(Some(_))) {
            self.remote.send(Order::Kill(id));
        }
        let exit = exit.recv().map_err(|_| Error::ended())?;

        let exceeded = |what: String| {
            Error::new(
                ErrorKind::Limit,
                Diagnostic::error(format!("domain `{name}` {what}")),
            )
        };
        match printed.map_err(failed)? {
            None => Err(exceeded(format!(
                "printed more than {} bytes",
                self.max_output
            ))),
            Some(_) if exit.offence == Some(Offence::MissedDeadline) => {
                Err(exceeded(format!("ran for more than {:?}", self.timeout)))
            }
            Some([stdout, stderr]) => match exit.offence {
                Some(offence @ Offence::Exceeded(_)) => Err(exceeded(offence.to_string())),
                _ => Ok(Output {
                    status: exit.status,
                    stdout,
                    stderr,
                }),
            },
        }
    }

    /// The domain's position, if the host may run it so.
    fn permitted(&self) -> Result<usize, Error> {
        let (name, blueprint) = (&self.domain, &self.remote.blueprint);
        let denied = |why: String| Err(Error::new(ErrorKind::Denied, Diagnostic::error(why)));
        match blueprint
            .rights
            .position(name)
            .filter(|_| blueprint.rights.host_spawns(name))
        {
            None => denied(format!("`[host]` does not list `{name}` in `spawns`")),
            Some(domain) if !self.input.is_empty() && !blueprint.plans[domain].captured[0] => {
                denied(format!("the policy gives `{name}` another standard input"))
            }
            Some(domain) => Ok(domain),
        }
    }

    /// A file and not a pipe, so that the host can neither block on it nor get SIGPIPE.
    fn stdin(&self) -> io::Result<File> {
        let file = memory::create("difc-input", self.input.len())?;
        file.write_all_at(&self.input, 0)?;
        File::open(own_link(file.as_fd()))
    }
}

/// Reads both pipes to their ends, unless they hold more than `limit` bytes.
fn collect(pipes: &[PipeReader; 2], limit: usize) -> io::Result<Option<[Vec<u8>; 2]>> {
    let (mut printed, mut open) = ([Vec::new(), Vec::new()], vec![0, 1]);
    let mut buffer = vec![0; 64 << 10];
    while !open.is_empty() {
        let mut fds = Vec::from_iter(
            open.iter()
                .map(|index| PollFd::new(pipes[*index].as_fd(), PollFlags::POLLIN)),
        );
        match poll(&mut fds, PollTimeout::NONE) {
            Err(nix::Error::EINTR) => continue,
            result => result?,
        };
        for (index, _) in open
            .clone()
            .into_iter()
            .zip(&fds)
            .filter(|(_, fd)| fd.any() != Some(false))
        {
            match (&pipes[index]).read(&mut buffer) {
                Ok(0) => open.retain(|other| *other != index),
                Ok(len) => printed[index].extend_from_slice(&buffer[..len]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        if printed[0].len() + printed[1].len() > limit {
            return Ok(None);
        }
    }
    Ok(Some(printed))
}
