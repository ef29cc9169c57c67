//! Running an unmodified program once, for its output.

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::Output;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use difc_broker::{Demand, capture};
use difc_core::paths::{ParamError, Params};
use difc_guest::{Runtime, Spawn};
use difc_policy::Diagnostic;

use super::thread::{HostRequest, Remote};

use crate::error::{Error, ErrorKind};
use crate::supervise::Offence;

const VALUE_HELP: &str = "a value has up to 128 bytes of letters, digits and `_-.@+`, and starts with a letter, a digit or `_`";

/// One run of an on-demand domain, from [`Monitor::command`](crate::Monitor::command).
///
/// The standard streams that the domain's policy does not state lead to the host. A command does
/// not borrow its monitor.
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
    runtime: Runtime,
    domain: String,
    args: Vec<OsString>,
    params: Vec<(String, String)>,
    input: Arc<Vec<u8>>,
    timeout: Duration,
    max_output: usize,
}

impl Command {
    pub(super) fn new(remote: Remote, runtime: Runtime, domain: &str) -> Self {
        let (timeout, max_output) = (Duration::from_secs(60), 64 << 20);
        Self {
            remote,
            runtime,
            domain: domain.into(),
            args: Vec::new(),
            params: Vec::new(),
            input: Arc::default(),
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

    /// Gives a value to one of the domain's `params`. It has to be a plain name: letters, digits and
    /// `_-.@+`. Any other makes [`output`](Self::output) fail, so it may come straight from a request.
    pub fn param(mut self, name: &str, value: &str) -> Self {
        self.params.push((name.into(), value.into()));
        self
    }

    /// Sets its standard input, which is empty otherwise.
    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self {
            input: Arc::new(input.into()),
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
        self.remote.check_owner()?;
        let domain = self.permitted()?;
        let given = self.params.iter().map(|(name, value)| (&**name, &**value));
        let names = &self.remote.blueprint.plans[domain].domain().params;
        let params = Params::bind(names, given, &Params::default()).map_err(|error| {
            let problem = Diagnostic::error(error.describe(name));
            let problem = match error {
                ParamError::Unknown(unknown) => {
                    problem.suggest(&unknown, names.iter().map(String::as_str))
                }
                ParamError::Invalid { .. } => problem.help(VALUE_HELP),
                _ => problem,
            };
            Error::new(ErrorKind::Denied, problem)
        })?;
        let bound = self.remote.blueprint.for_params(domain, &params, None)?;
        let streams = capture::file_of(&[&self.input]).and_then(capture::streams);
        let (stdio, pipes) = streams.map_err(failed)?;
        let demand = Demand {
            domain,
            timeout: Some(self.timeout),
            args: self.args.clone(),
            params,
            bound,
            stdio,
            linked: false,
            renounced: Vec::new(),
        };

        let ((started, id), (exited, exit)) = (mpsc::channel(), mpsc::channel());
        self.remote.send(HostRequest::Run {
            demand: Box::new(demand),
            started,
            exited,
        });
        let id = id.recv().map_err(|_| Error::ended())??;
        let printed = capture::collect(&pipes, self.max_output);
        if !matches!(printed, Ok(Some(_))) {
            self.remote.send(HostRequest::Kill(id));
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

    /// [`output`](Self::output) for a tokio runtime. Dropping the future kills the program.
    ///
    /// # Errors
    /// The same.
    #[cfg(feature = "tokio")]
    pub async fn output_async(&self) -> Result<Output, Error> {
        self.to_spawn().output_async().await.map_err(|error| {
            let kind = match error {
                difc_guest::Error::Denied(_) => ErrorKind::Denied,
                difc_guest::Error::Limit(_) => ErrorKind::Limit,
                difc_guest::Error::Ended | difc_guest::Error::Forked => ErrorKind::Ended,
                _ => ErrorKind::System,
            };
            Error::new(kind, Diagnostic::error(error.to_string()))
        })
    }

    /// The same run as a [`Spawn`], which can [pipe](Spawn::pipe_stdin) its streams while it runs.
    pub fn to_spawn(&self) -> Spawn {
        let spawn = self
            .runtime
            .spawn(&self.domain)
            .args(&self.args)
            .timeout(self.timeout)
            .max_output(self.max_output);
        let spawn = self
            .params
            .iter()
            .fold(spawn, |spawn, (name, value)| spawn.param(name, value));
        difc_guest::__private::as_command(spawn, Arc::clone(&self.input))
    }

    /// The domain's position, if the host may run it so.
    fn permitted(&self) -> Result<usize, Error> {
        let (name, blueprint) = (&self.domain, &self.remote.blueprint);
        let denied = |why: String| Err(Error::new(ErrorKind::Denied, Diagnostic::error(why)));
        match blueprint.rights.position(name).filter(|domain| {
            blueprint
                .rights
                .spawns(None)
                .any(|listed| listed == *domain)
        }) {
            None => denied(format!("`[host]` does not list `{name}` in `spawns`")),
            Some(domain) if !self.input.is_empty() && !blueprint.plans[domain].takes_input() => {
                denied(format!("the policy gives `{name}` another standard input"))
            }
            Some(domain) => Ok(domain),
        }
    }
}
