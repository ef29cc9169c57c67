//! Starts an application's domains and watches them, in one epoll loop that never blocks on one.

mod instance;
mod workers;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

pub(crate) use self::instance::Instance;
use self::workers::{Job, Workers};
use crate::error::Error;
use crate::kernel::Kernel;
use crate::limits;
use crate::plan::{Inlet, Plan};
use crate::spawn::{self, Launch};
use crate::streams::Wiring;
use crate::sys::signals::SignalState;

/// What the launcher adds to the plans.
#[derive(Debug, Default)]
pub(crate) struct Start<'a> {
    /// The position of the domain that gets `args` and `descriptors`.
    pub main: Option<usize>,
    pub args: &'a [OsString],
    pub descriptors: &'a [(RawFd, BorrowedFd<'a>)],
    /// Present if the run stands in for its programs as a shell's job. They then inherit this
    /// state, and the terminal's signals reach `main`, or every domain if there is none.
    pub job: Option<SignalState>,
}

/// Something that the supervisor's owner may want to act on.
#[derive(Debug)]
pub(crate) enum Event {
    /// A domain's first process was stopped by this signal.
    Stopped(i32),
    /// The first process of the domain at this position has ended.
    Exited(usize, ExitStatus),
    /// Part of difc's own work failed, so the run cannot be trusted to have done its job.
    Failed(Error),
    /// The descriptor given to [`Supervisor::watch`] can be read.
    Readable,
}

/// What an epoll event is about.
#[derive(Clone, Copy, Debug)]
enum Token {
    Keeper(usize),
    /// A job that waits for its first input.
    Job(usize),
    WorkerDone,
    Owner,
}

#[derive(Debug)]
struct Poller {
    epoll: Epoll,
    tokens: Vec<Token>,
}

impl Poller {
    fn add(&mut self, fd: BorrowedFd<'_>, token: Token) -> Result<(), Error> {
        let event = EpollEvent::new(EpollFlags::EPOLLIN, self.tokens.len() as u64);
        self.tokens.push(token);
        self.epoll
            .add(fd, event)
            .map_err(|errno| Error::cannot("watch a descriptor", errno))
    }

    /// Closing is not enough: a process that is being spawned holds copies of our descriptors.
    fn remove(&self, fd: BorrowedFd<'_>) {
        let _ = self.epoll.delete(fd);
    }

    fn wait(&self, timeout: Option<Duration>) -> Result<Vec<(Token, EpollFlags)>, Error> {
        // Rounded up, or the last millisecond would be spent spinning.
        let rounded = timeout.and_then(|left| (left + Duration::from_millis(1)).try_into().ok());
        let mut events = [EpollEvent::empty(); 64];
        let count = match self
            .epoll
            .wait(&mut events, rounded.unwrap_or(EpollTimeout::NONE))
        {
            Err(Errno::EINTR) => 0,
            result => result.map_err(|errno| Error::cannot("wait for the domains", errno))?,
        };
        let token = |event: &EpollEvent| {
            self.tokens
                .get(usize::try_from(event.data()).ok()?)
                .copied()
        };
        Ok(events[..count]
            .iter()
            .filter_map(|event| Some((token(event)?, event.events())))
            .collect())
    }
}

/// The running domains of one application. Dropping it ends them, and waits until they are gone.
#[derive(Debug)]
pub(crate) struct Supervisor {
    /// By the domain's position.
    instances: Vec<Instance>,
    workers: Workers,
    poller: Poller,
}

impl Supervisor {
    /// Starts every domain, or else none stays.
    pub(crate) fn start(plans: &[Plan], start: &Start<'_>) -> Result<Self, Error> {
        let kernel = Kernel::probe()?;
        let descriptor_limit = limits::make_room(plans.len() * limits::PER_DOMAIN)?;
        // Dropped after the supervisor, so that no domain takes a failed launch for the end of its input.
        let mut wiring = Wiring::new(plans)?;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC);
        let epoll = epoll.map_err(|errno| Error::cannot("create an epoll instance", errno))?;
        let mut poller = Poller {
            epoll,
            tokens: Vec::new(),
        };
        let mut this = Self {
            instances: Vec::new(),
            workers: Workers::new(&mut poller)?,
            poller,
        };

        for (position, plan) in plans.iter().enumerate() {
            let streams = wiring.connect(position, plan).map_err(|error| {
                Error::cannot(
                    format!("make the streams of domain `{}`", plan.name.value),
                    error,
                )
            })?;
            let is_main = start.main == Some(position);
            let in_job = start.job.is_some() && (is_main || start.main.is_none());
            let launch = Launch {
                kernel,
                args: if is_main { start.args } else { &[] },
                stdio: &streams.stdio,
                descriptors: if is_main { start.descriptors } else { &[] },
                foreground: in_job || plan.input == Inlet::Terminal,
                signals: start.job.unwrap_or_default(),
                descriptor_limit,
            };
            let mut spawned = spawn::spawn(plan, &launch)?;
            this.poller
                .add(spawned.keeper.as_fd(), Token::Keeper(position))?;
            let calls = spawned
                .listener
                .take()
                .map(|listener| Job::calls(listener, &spawned.grants));
            this.instances
                .push(Instance::new(&plan.name, spawned, launch.foreground));
            let relays = streams
                .outputs
                .into_iter()
                .map(Job::Output)
                .chain(streams.input.map(Job::Input));
            for job in relays.chain(calls) {
                this.workers.add(&plan.name, job, &mut this.poller)?;
            }
        }
        Ok(this)
    }

    /// Has [`Self::wait`] report when `fd` can be read.
    pub(crate) fn watch(&mut self, fd: BorrowedFd<'_>) -> Result<(), Error> {
        self.poller.add(fd, Token::Owner)
    }

    pub(crate) fn instances(&mut self) -> &mut [Instance] {
        &mut self.instances
    }

    /// Whether every process is gone, and all that they wrote has been delivered.
    pub(crate) fn is_finished(&self) -> bool {
        self.workers.is_idle() && self.instances.iter().all(Instance::is_gone)
    }

    /// Stops waiting for output that is still on its way.
    pub(crate) fn abandon_output(&mut self) {
        self.workers.abandon();
    }

    /// Waits until something happens, deals with it, and returns what the owner should know.
    pub(crate) fn wait(&mut self) -> Result<Vec<Event>, Error> {
        let now = Instant::now();
        let deadline = self
            .instances
            .iter_mut()
            .filter_map(|instance| instance.tick(now))
            .min();
        let mut events = Vec::new();
        for (token, flags) in self.poller.wait(deadline.map(|deadline| deadline - now))? {
            match token {
                Token::Keeper(position) => {
                    self.instances[position].read_reports(position, &self.poller, &mut events)
                }
                Token::Job(index) => self.workers.wake(index, flags, &self.poller)?,
                Token::WorkerDone => events.extend(self.workers.collect().map(Event::Failed)),
                Token::Owner => events.push(Event::Readable),
            }
        }
        Ok(events)
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // All at once, before the instances wait for their keepers one by one.
        self.instances
            .iter()
            .for_each(|instance| instance.signal(libc::SIGKILL));
    }
}
