//! Starting an on-demand domain.

use std::ffi::OsStr;
use std::io;
use std::process::Output;
use std::sync::Arc;
use std::time::Duration;

use difc_guest_sys::run::{MAX_MESSAGE, Reply, Request, SpawnOption};
use difc_guest_sys::wire::Label;

use super::{Child, Runtime, bytes};
use crate::Result;
use crate::control::{new_key, unexpected};

const OUTPUT_TIMEOUT: Duration = Duration::from_secs(60);

/// How to start an instance of an on-demand domain, from [`Runtime::spawn`].
///
/// The child has the labels and privileges that its domain declares and those added here, and
/// nothing of its parent's unless it [inherits](Self::inherit). The standard streams that its policy
/// leaves unstated are its [input](Self::input) and its [result](Child::join), so it can be any
/// program.
#[derive(Clone, Debug)]
#[must_use]
pub struct Spawn {
    runtime: Runtime,
    domain: String,
    options: Vec<SpawnOption>,
    input: Arc<Vec<u8>>,
}

impl Spawn {
    pub(super) fn new(runtime: Runtime, domain: &str) -> Self {
        Self {
            runtime,
            domain: domain.to_owned(),
            options: Vec::new(),
            input: Arc::default(),
        }
    }

    pub(crate) fn with(mut self, option: SpawnOption) -> Self {
        self.options.push(option);
        self
    }

    /// Adds an argument after those in the domain's `exec`.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.with(SpawnOption::Arg(bytes(arg)))
    }

    /// Adds several.
    pub fn args(self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Gives a value to one of the domain's `params`. It has to be a plain name: letters, digits and
    /// `_-.@+`. A parameter that this instance has too is inherited, and cannot be changed.
    pub fn param(self, name: &str, value: &str) -> Self {
        self.with(SpawnOption::Param(name.into(), value.into()))
    }

    /// Sets its standard input, which is empty otherwise.
    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        let input = Arc::new(input.into());
        Self { input, ..self }
    }

    /// Makes its standard input a stream, in place of [`input`](Self::input), which [`Child::take_stdin`] gives.
    ///
    /// Like a call, a piped stream needs labels that let data move both ways, and keeps them so.
    pub fn pipe_stdin(self) -> Self {
        self.with(SpawnOption::Piped(0))
    }

    /// Makes its standard output a stream, which [`Child::take_stdout`] gives, and `max_output` does not count.
    pub fn pipe_stdout(self) -> Self {
        self.with(SpawnOption::Piped(1))
    }

    /// The same for its standard error.
    pub fn pipe_stderr(self) -> Self {
        self.with(SpawnOption::Piped(2))
    }

    /// Adds these categories and tags to its label.
    pub fn label(self, label: &Label) -> Self {
        self.with(SpawnOption::Label(label.clone()))
    }

    /// Gives it one of this instance's privileges: a category to own, `t+` or `t-`.
    pub fn privilege(self, privilege: impl Into<String>) -> Self {
        self.with(SpawnOption::Privilege(privilege.into()))
    }

    /// Gives it all of this instance's categories, tags and privileges.
    pub fn inherit(self) -> Self {
        self.with(SpawnOption::Inherit)
    }

    /// Sets how long it may run. The default is 60 seconds for [`output`](Self::output), and no
    /// limit for [`start`](Self::start).
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(SpawnOption::Timeout(timeout))
    }

    /// Sets how many bytes it may print, on both outputs together. The default is 1 MiB.
    pub fn max_output(self, max_output: usize) -> Self {
        self.with(SpawnOption::MaxOutput(max_output))
    }

    /// Starts it, and returns once it has executed its program.
    pub fn start(&self) -> Result<Child> {
        self.start_with(None)
    }

    /// Starts it and [joins](Child::join) it.
    pub fn output(&self) -> Result<Output> {
        self.start_with(Some(OUTPUT_TIMEOUT))?.join()
    }

    /// [`start`](Self::start) for a tokio runtime. If the future is dropped, the child is killed.
    #[cfg(feature = "tokio")]
    pub async fn start_async(&self) -> Result<Child> {
        let this = self.clone();
        crate::background::unblock(move || this.start()).await
    }

    /// [`output`](Self::output) for a tokio runtime. If the future is dropped, the child is killed.
    #[cfg(feature = "tokio")]
    pub async fn output_async(&self) -> Result<Output> {
        let this = self.clone();
        crate::background::unblock(move || this.start_with(Some(OUTPUT_TIMEOUT)))
            .await?
            .join_async()
            .await
    }

    fn start_with(&self, timeout: Option<Duration>) -> Result<Child> {
        let (runtime, key) = (&self.runtime, new_key());
        let input = (!self.input.is_empty()).then_some(SpawnOption::InputOf(key));
        let defaults = timeout.map(SpawnOption::Timeout).into_iter().chain(input);
        let request = Request::Spawn {
            domain: self.domain.clone(),
            options: defaults.chain(self.options.iter().cloned()).collect(),
        };
        // Input that no spawn follows would stay with the monitor.
        difc_guest_sys::wire::encode(&difc_guest_sys::wire::Request::Run(request.clone()))
            .ok_or(io::Error::from(io::ErrorKind::ArgumentListTooLong))?;
        for (offset, bytes) in (0..)
            .step_by(MAX_MESSAGE)
            .zip(self.input.chunks(MAX_MESSAGE))
        {
            runtime.order(Request::StageAs {
                key,
                offset,
                bytes: bytes.into(),
            })?;
        }
        match runtime.ask(request)? {
            (Reply::Spawned { instance }, fds) => {
                Child::new(runtime.instance(instance), fds, |number| {
                    self.options.contains(&SpawnOption::Piped(number))
                })
            }
            (Reply::NotStarted(why), _) => Err(io::Error::other(why).into()),
            _ => Err(unexpected()),
        }
    }
}

/// For a host's `Command`, which gets no link to the monitor that its policy does not call for.
pub fn as_command(spawn: Spawn, input: Arc<Vec<u8>>) -> Spawn {
    Spawn {
        input,
        ..spawn.with(SpawnOption::Unlinked)
    }
}
