//! The work that can block: relaying a stream, and serving routed calls.
//!
//! Each job gets a thread of its own, but only when it first has something to do. Most never have.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use nix::sys::epoll::EpollFlags;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::event::Event;
use super::lines::LineReader;
use super::poller::{Poller, Token};
use crate::decision::{Decision, Reporter, Who};
use crate::error::Error;
use crate::gateway::Reports;
use difc_sandbox::background;
use difc_sandbox::deferred_close;
use difc_sandbox::observe::Watch;
use difc_sandbox::streams::Relay;
use difc_sandbox::sys::notify::Listener;
use difc_sandbox::unotify::{self, Grants, State};
use difc_sandbox::view::NameServer;

const STACK_BYTES: usize = 256 << 10;
const IDLE: Duration = Duration::from_millis(100);
/// How often, and for how long, a job tries to get a thread while none can be had.
const RETRY_EVERY: Duration = Duration::from_millis(10);
const RETRY_FOR: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) enum Job {
    /// The run is not over until this has delivered everything.
    Output(Relay),
    Input(Relay),
    Calls(Box<Calls>),
    Lines(Box<LineReader>),
    Names(NameServer, Arc<Reporter>),
    Refusals(Reports),
}

#[derive(Debug)]
pub(super) struct Calls {
    listener: Listener,
    grants: Weak<Grants>,
    reporter: Arc<Reporter>,
    /// Present once it has run. It may hold sockets that are slow to close.
    state: Option<State>,
    /// After how long with no call it gives up its thread.
    idle: Option<Duration>,
}

impl Job {
    /// The instances of a keyed pool are too many to keep a thread each.
    pub(super) fn calls(
        listener: Listener,
        grants: &Arc<Grants>,
        reporter: &Arc<Reporter>,
        is_keyed: bool,
    ) -> Self {
        let (grants, reporter) = (Arc::downgrade(grants), Arc::clone(reporter));
        Self::Calls(Box::new(Calls {
            listener,
            grants,
            reporter,
            state: None,
            idle: is_keyed.then_some(IDLE),
        }))
    }

    fn source(&self) -> BorrowedFd<'_> {
        match self {
            Self::Output(relay) | Self::Input(relay) => relay.from.as_fd(),
            Self::Calls(calls) => calls.listener.as_fd(),
            Self::Lines(reader) => reader.as_fd(),
            Self::Names(server, _) => server.as_fd(),
            Self::Refusals(reports) => reports.as_fd(),
        }
    }

    fn is_output(&self) -> bool {
        matches!(self, Self::Output(_) | Self::Lines(_) | Self::Refusals(_))
    }

    /// Gives itself back if it is to wait for more.
    fn run(self, domain: &str) -> Result<Option<(String, Self)>, Error> {
        let (what, result) = match self {
            Self::Output(relay) => ("deliver the output", relay.run()),
            Self::Input(relay) => ("read the input", relay.run()),
            Self::Names(server, reporter) => ("answer the look-ups", server.run(&*reporter)),
            Self::Refusals(reports) => ("hear the gateway", reports.run()),
            Self::Lines(mut reader) => {
                reader.read();
                return Ok(Some((domain.into(), Self::Lines(reader))));
            }
            Self::Calls(mut calls) => match unotify::serve(
                &calls.listener,
                &calls.grants,
                calls.state.get_or_insert_default(),
                &*calls.reporter,
                calls.idle,
            ) {
                Ok(true) => return Ok(Some((domain.into(), Self::Calls(calls)))),
                served => ("serve the calls", served.map(drop).map_err(Into::into)),
            },
        };
        result
            .map(|()| None)
            .map_err(|error| Error::cannot(format!("{what} of domain `{domain}`"), error))
    }
}

/// Whether the job was an output, and how it went.
type Done = (bool, Result<Option<(String, Job)>, Error>);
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
    /// The instances whose output a relay has cut off, which then ends.
    cuts: (mpsc::Sender<Who>, mpsc::Receiver<Who>),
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
            cuts: mpsc::channel(),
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
        self.put_to_wait(domain, job, poller)
    }

    fn put_to_wait(&mut self, domain: &str, job: Job, poller: &mut Poller) -> Result<(), Error> {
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
        if matches!(job, Job::Lines(_))
            || flags.contains(EpollFlags::EPOLLIN)
            || !flags.contains(EpollFlags::EPOLLHUP)
        {
            self.start_by(domain, job, Instant::now() + RETRY_FOR);
        } else if job.is_output() || matches!(&job, Job::Calls(calls) if calls.state.is_some()) {
            self.outputs = self.outputs.saturating_sub(job.is_output().into());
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
        // A burst of lines is too short for a thread of its own.
        let is_brief = matches!(job, Job::Lines(_));
        let work = move || {
            let _ = take
                .recv()
                .map(|job| done.send((job.is_output(), job.run(&domain))));
            let _ = doorbell.upgrade().map(|doorbell| doorbell.write(1));
        };
        let started = if is_brief {
            deferred_close::run(work);
            Ok(())
        } else {
            background::spawn("difc-worker", Some(STACK_BYTES), work).map(drop)
        };
        match started {
            Ok(()) => give.send(job).map_err(|lost| (lost.0, Error::ended())),
            Err(error) => Err((job, Error::cannot("start a thread", error))),
        }
    }

    /// What the jobs that have come back since the last call have to tell.
    pub(super) fn collect(&mut self, poller: &mut Poller) -> Vec<Event> {
        let _ = self.doorbell.read();
        let mut events = Vec::new();
        while let Ok((was_output, mut result)) = self.done.1.try_recv() {
            if let Ok(Some((_, Job::Lines(reader)))) = &mut result {
                events.extend(
                    std::mem::take(&mut reader.lines)
                        .into_iter()
                        .map(|line| Event::Printed(reader.who, line)),
                );
            }
            let waits = match result {
                Ok(Some((_, Job::Lines(reader)))) if reader.has_ended => {
                    deferred_close::close(reader);
                    Ok(false)
                }
                Ok(Some((domain, job))) => self.put_to_wait(&domain, job, poller).map(|()| true),
                ended => ended.map(|_| false),
            };
            self.outputs = self
                .outputs
                .saturating_sub((was_output && !matches!(waits, Ok(true))).into());
            events.extend(waits.err().map(Event::Failed));
        }
        events.extend(self.cuts.1.try_iter().map(Event::OutputCut));
        events
    }

    pub(super) fn on_cut(&self, who: Who) -> impl Fn() + Send + use<> {
        let cuts = self.cuts.0.clone();
        move || _ = cuts.send(who)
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
