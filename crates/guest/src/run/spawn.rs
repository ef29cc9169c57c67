//! Starting an on-demand domain, and joining its result.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output};
use std::time::Duration;

use difc_guest_sys::run::{MAX_MESSAGE, Reply, Request, SpawnOption};
use difc_guest_sys::wire::Label;
use nix::sys::epoll::Epoll;

use super::{Instance, Runtime, bytes, only};
use crate::control::unexpected;
use crate::{Error, Result, lock};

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
    input: Vec<u8>,
}

impl Spawn {
    pub(super) fn new(runtime: Runtime, domain: &str) -> Self {
        Self {
            runtime,
            domain: domain.to_owned(),
            options: Vec::new(),
            input: Vec::new(),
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
        let input = input.into();
        Self { input, ..self }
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
        self.start_with(Some(Duration::from_secs(60)))?.join()
    }

    fn start_with(&self, timeout: Option<Duration>) -> Result<Child> {
        let runtime = &self.runtime;
        let _turn = lock(&runtime.0.staging);
        for (offset, bytes) in (0..)
            .step_by(MAX_MESSAGE)
            .zip(self.input.chunks(MAX_MESSAGE))
        {
            let bytes = bytes.to_owned();
            runtime.order(Request::Stage { offset, bytes })?;
        }
        let input = (!self.input.is_empty()).then_some(SpawnOption::Input);
        let defaults = timeout.map(SpawnOption::Timeout).into_iter().chain(input);
        let request = Request::Spawn {
            domain: self.domain.clone(),
            options: defaults.chain(self.options.iter().cloned()).collect(),
        };
        match runtime.ask(request)? {
            (Reply::Spawned { instance }, fds) => Ok(Child {
                instance: runtime.instance(instance),
                bell: Epoll(only(fds)?),
            }),
            (Reply::NotStarted(why), _) => Err(io::Error::other(why).into()),
            _ => Err(unexpected()),
        }
    }
}

/// An [`Instance`] that this one has spawned. It is killed when this is dropped, and when its parent
/// ends.
#[derive(Debug)]
#[must_use = "dropping a child kills it"]
pub struct Child {
    instance: Instance,
    bell: Epoll,
}

impl Child {
    /// Has its [`serve`](crate::serve) return, waits for its end, and gives its status and what it
    /// printed. A failing status is not an error.
    ///
    /// # Errors
    /// [`Error::Limit`] if it was ended for its time, output or `limits`, and [`Error::Denied`] if
    /// its label does not let it send to this instance. It is killed then.
    pub fn join(self) -> Result<Output> {
        let request = Request::Join {
            instance: self.id(),
        };
        match self.runtime.wait(&self.bell, Duration::MAX, &request)? {
            (
                Reply::Joined {
                    status,
                    stdout: len,
                },
                fds,
            ) => {
                let mut stdout = Vec::new();
                File::from(only(fds)?).read_to_end(&mut stdout)?;
                Ok(Output {
                    status: ExitStatus::from_raw(status),
                    stderr: stdout.split_off(len.min(stdout.len())),
                    stdout,
                })
            }
            (Reply::Exceeded(what), _) => Err(Error::Limit(what)),
            _ => Err(unexpected()),
        }
    }
}

impl Deref for Child {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // It fails only once the run has ended.
        let _ = self.runtime.order(Request::Abandon {
            instance: self.id(),
        });
    }
}
