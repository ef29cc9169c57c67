//! The work that can block: relaying a stream, and serving routed calls.
//!
//! Each job gets a thread of its own, but only when it first has something to do. Most never have.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use nix::sys::epoll::EpollFlags;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::poller::{Poller, Token};
use crate::decision::{Decision, Reporter, Who};
use crate::error::Error;
use difc_sandbox::background;
use difc_sandbox::deferred_close;
use difc_sandbox::observe::Watch;
use difc_sandbox::streams::Relay;
use difc_sandbox::sys::notify::Listener;
use difc_sandbox::unotify::{self, Grants};
use difc_sandbox::view::NameServer;

const STACK_BYTES: usize = 256 << 10;
/// How often, and for how long, a job tries to get a thread while none can be had.
const RETRY_EVERY: Duration = Duration::from_millis(10);
const RETRY_FOR: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) enum Job {
    /// The run is not over until this has delivered everything.
    Output(Relay),
    Input(Relay),
    Calls(Listener, Weak<Grants>, Arc<Reporter>),
    Names(NameServer, Arc<Reporter>),
}

impl Job {
    pub(super) fn calls(
        listener: Listener,
        grants: &Arc<Grants>,
        reporter: &Arc<Reporter>,
    ) -> Self {
        Self::Calls(listener, Arc::downgrade(grants), Arc::clone(reporter))
    }

    fn source(&self) -> BorrowedFd<'_> {
        match self {
            Self::Output(relay) | Self::Input(relay) => relay.from.as_fd(),
            Self::Calls(listener, ..) => listener.as_fd(),
            Self::Names(server, _) => server.as_fd(),
        }
    }

    fn is_output(&self) -> bool {
        matches!(self, Self::Output(_))
    }

    fn run(self, domain: &str) -> Result<(), Error> {
        let (what, result) = match self {
            Self::Output(relay) => ("deliver the output", relay.run()),
            Self::Input(relay) => ("read the input", relay.run()),
            Self::Names(server, reporter) => ("answer the look-ups", server.run(&*reporter)),
            Self::Calls(listener, grants, reporter) => (
                "serve the calls",
                unotify::serve(&listener, &grants, &*reporter).map_err(Into::into),
            ),
        };
        result.map_err(|error| Error::cannot(format!("{what} of domain `{domain}`"), error))
    }
}

/// Whether the job was an output, and how it went.
type Done = (bool, Result<(), Error>);
type Decided = (Who, Decision);

#[derive(Debug)]
pub(super) struct Workers {
    /// Each with its domain's name.
    waiting: HashMap<u64, (String, Job)>,
    /// Those that have work but no thread, each with when it gives up.
    postponed: Vec<(String, Job, Instant)>,
    last_key: u64,
    /// Outputs that have not ended, be they waiting or running.
    outputs: usize,
    done: (mpsc::Sender<Done>, mpsc::Receiver<Done>),
    decisions: (mpsc::Sender<Decided>, mpsc::Receiver<Decided>),
    doorbell: Arc<EventFd>,
}

impl Workers {
    pub(super) fn new(poller: &mut Poller) -> Result<Self, Error> {
        let doorbell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let doorbell =
            Arc::new(doorbell.map_err(|errno| Error::cannot("create an eventfd", errno))?);
        poller.add(doorbell.as_fd(), Token::WorkerDone)?;
        Ok(Self {
            waiting: HashMap::new(),
            postponed: Vec::new(),
            last_key: 0,
            outputs: 0,
            done: mpsc::channel(),
            decisions: mpsc::channel(),
            doorbell,
        })
    }

    pub(super) fn add(&mut self, domain: &str, job: Job, poller: &mut Poller) -> Result<(), Error> {
        self.outputs += usize::from(job.is_output());
        if let Job::Input(_) = job {
            // Its source may be a regular file, which epoll refuses.
            let started = self.start(domain, job);
            return started.map_err(|(_, error)| error);
        }
        self.last_key += 1;
        poller.add(job.source(), Token::Job(self.last_key))?;
        self.waiting.insert(self.last_key, (domain.to_owned(), job));
        Ok(())
    }

    /// Starts a waiting job, or drops it if its source has ended without a word.
    pub(super) fn wake(&mut self, key: u64, flags: EpollFlags, poller: &Poller) {
        let Some((domain, job)) = self.waiting.remove(&key) else {
            return;
        };
        poller.remove(job.source());
        // A listener reports an error, and nothing else, if a signal interrupts the look at it.
        if flags.contains(EpollFlags::EPOLLIN) || !flags.contains(EpollFlags::EPOLLHUP) {
            self.start_by(domain, job, Instant::now() + RETRY_FOR);
        } else if job.is_output() {
            self.outputs = self.outputs.saturating_sub(1);
            deferred_close::close(job);
        }
    }

    /// Drops the name servers of instances that have ended without a look-up. Their sockets never hang up.
    pub(super) fn drop_unused(&mut self, poller: &Poller) {
        let unused = self
            .waiting
            .extract_if(|_, (_, job)| matches!(job, Job::Names(server, _) if server.is_deserted()));
        unused.for_each(|(_, (_, job))| poller.remove(job.source()));
    }

    /// Tries the postponed jobs again, and says how long it is until the next time.
    pub(super) fn tick(&mut self) -> Option<Duration> {
        for (domain, job, last) in std::mem::take(&mut self.postponed) {
            self.start_by(domain, job, last);
        }
        (!self.postponed.is_empty()).then_some(RETRY_EVERY)
    }

    /// A shortage of threads or memory may pass, and should not end the run if it does.
    fn start_by(&mut self, domain: String, job: Job, last: Instant) {
        match self.start(&domain, job) {
            Ok(()) => {}
            Err((job, _)) if Instant::now() < last => self.postponed.push((domain, job, last)),
            Err((job, error)) => {
                let _ = self.done.0.send((job.is_output(), Err(error)));
                let _ = self.doorbell.write(1);
                deferred_close::close(job);
            }
        }
    }

    /// A failure gives the job back.
    fn start(&self, domain: &str, job: Job) -> Result<(), (Job, Error)> {
        let (done, doorbell) = (self.done.0.clone(), Arc::downgrade(&self.doorbell));
        let ((give, take), domain) = (mpsc::sync_channel::<Job>(1), domain.to_owned());
        let work = move || {
            let _ = take
                .recv()
                .map(|job| done.send((job.is_output(), job.run(&domain))));
            let _ = doorbell.upgrade().map(|doorbell| doorbell.write(1));
        };
        match background::spawn("difc-worker", Some(STACK_BYTES), work) {
            Ok(_) => give.send(job).map_err(|lost| (lost.0, Error::ended())),
            Err(error) => Err((job, Error::cannot("start a thread", error))),
        }
    }

    /// The errors of the jobs that have ended since the last call.
    pub(super) fn collect(&mut self) -> impl Iterator<Item = Error> {
        let _ = self.doorbell.read();
        self.done.1.try_iter().filter_map(|(was_output, result)| {
            self.outputs = self.outputs.saturating_sub(was_output.into());
            result.err()
        })
    }

    pub(super) fn reporter(&self, who: Who, watch: Watch) -> Reporter {
        Reporter::new(who, watch, self.decisions.0.clone(), &self.doorbell)
    }

    /// What has been decided since the last call. Each decision rings as a job that ends does.
    pub(super) fn decisions(&self) -> Vec<Decided> {
        self.decisions.1.try_iter().collect()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.outputs == 0
    }

    pub(super) fn abandon(&mut self) -> bool {
        std::mem::take(&mut self.outputs) > 0
    }
}
