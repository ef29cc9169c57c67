//! Answering calls, from all callers in turn, on one thread.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use difc_guest_sys::channel::{self, CalleeEnd, Envelope, outcome};
use difc_guest_sys::run::Attached;
use difc_guest_sys::status::Status;
use difc_guest_sys::sys::forks::Owner;
use difc_guest_sys::sys::template::{exit, flush_streams};
use difc_guest_sys::wait::{Waiter, now, soon};
use difc_guest_sys::wire::{Entry, Notice, Recycle, Reply, Request};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{Resource, getrlimit};

use super::{Peer, attachments};
use crate::Result;
use crate::control::{check_not_forked, unexpected};
use crate::memory::Regions;
use crate::restore;
use crate::session::Session;

/// How long callers that keep the server awake can keep it from hearing the others.
const GLANCE: Duration = Duration::from_micros(100);
/// The epoll key of the monitor's bell. A channel's is its [`key`].
const MONITOR: u64 = u64::MAX;
/// Buffers that have grown past this are freed before the server sleeps.
const KEPT_BYTES: usize = 4 << 20;

/// A domain's entries. [`service`](crate::service) implements this; do it yourself only to work
/// with raw messages.
pub trait Service {
    /// The names of the entries. The policy decides which of them can be called, and by whom.
    fn entries(&self) -> Vec<&str>;

    /// The names of entries, each with the level that the policy has to give it.
    fn levels(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    /// Runs the entry with that index on a private copy of the request, and fills in `reply`.
    fn call(&mut self, entry: usize, request: &[u8], reply: &mut Vec<u8>) -> Result<(), Rejection>;
}

/// Why a [`Service`] has no reply. The caller gets [`Error::Malformed`](crate::Error::Malformed).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// The request is not what the entry takes.
    BadRequest,
    /// The result cannot be encoded.
    BadResult,
}

/// Answers calls to this domain on this thread, until every domain that may call it has ended.
///
/// It fails at once if the policy declares an entry that `service` lacks, or gives one another
/// level. A panic in an entry passes through, and so ends the instance.
pub fn serve(service: impl Service) -> Result<()> {
    crate::panics::report_panics();
    for (entry, level) in service.levels() {
        expect_level(entry, level)?;
    }
    Server::new(Session::of_guest()?.regions.clone(), service)?.run()
}

/// Fails unless the policy gives an entry of this domain that level, or leaves the entry out.
pub fn expect_level(entry: &str, level: &str) -> Result<()> {
    let (entry, level) = (entry.to_owned(), level.to_owned());
    let control = &Session::of_guest()?.regions.control;
    control
        .ask(&Request::ExpectLevel { entry, level })
        .map(drop)
}

static STOPPING: AtomicBool = AtomicBool::new(false);

/// Has [`serve`] return once it has answered the calls that it has begun, so that an instance can
/// end itself with no call left half done. Call it from an entry.
pub fn stop_serving() {
    STOPPING.store(true, Ordering::Relaxed);
}

/// One caller's channel.
struct Link {
    end: CalleeEnd,
    peer: Arc<Peer>,
    /// What the monitor lets this channel enter, each with its index in the service.
    entries: Vec<(Entry, Option<usize>)>,
    called_since_glance: bool,
    /// The keys of the streams in its last reply.
    attached: Vec<u64>,
}

struct Server<S> {
    service: S,
    regions: Arc<Regions>,
    owner: Owner,
    status: Status,
    bells: Epoll,
    _monitor_bell: OwnedFd,
    /// Links that are polled, because they were used a moment ago.
    hot: Vec<Link>,
    /// Links whose callers will ring.
    cold: HashMap<u64, Link>,
    has_news: bool,
    recycle: Recycle,
    last_cpu: u16,
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl<S: Service> Server<S> {
    fn new(regions: Arc<Regions>, service: S) -> Result<Self> {
        let entries = service.entries().into_iter().map(str::to_owned).collect();
        // A channel takes two descriptors, so those of callers that fork get half of all.
        let room = getrlimit(Resource::RLIMIT_NOFILE)
            .map_or(0, |(soft, _)| u32::try_from(soft / 4).unwrap_or(u32::MAX));
        let (Reply::Serving(recycle), fds) = regions
            .control
            .ask(&Request::ServeForks { entries, room })?
        else {
            return Err(unexpected());
        };
        let [status, bell] = fds.try_into().map_err(|_| unexpected())?;
        let bells = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(io::Error::from)?;
        bells.add(&bell, edge(MONITOR)).map_err(io::Error::from)?;
        Ok(Self {
            service,
            regions,
            owner: Owner::this(),
            status: Status::open(status)?,
            bells,
            _monitor_bell: bell,
            hot: Vec::new(),
            cold: HashMap::new(),
            has_news: false,
            recycle,
            last_cpu: 0,
            request: Vec::new(),
            reply: Vec::new(),
        })
    }

    fn run(mut self) -> Result<()> {
        let (mut waiter, mut next_glance) = (Waiter::default(), Duration::ZERO);
        loop {
            // One notice to a round, so that a stream of them cannot hold up the calls.
            if self.has_news && self.take_notice()? {
                return Ok(());
            }
            self.answer_round()?;
            if STOPPING.load(Ordering::Relaxed) {
                return Ok(());
            }
            if now() >= next_glance {
                self.cool(|link| !std::mem::take(&mut link.called_since_glance));
                self.listen(EpollTimeout::ZERO)?;
                next_glance = now() + GLANCE;
            }
            let called = || self.hot.iter().any(|link| link.end.called());
            let mut is_called = || waiter.linger(self.last_cpu, Waiter::BLOCKING, called);
            if self.has_news || (!self.hot.is_empty() && is_called()) {
                continue;
            }
            self.cool(|_| true);
            if self.hot.is_empty() {
                for buffer in [&mut self.request, &mut self.reply] {
                    buffer.clear();
                    buffer.shrink_to(KEPT_BYTES);
                }
                self.listen(EpollTimeout::NONE)?;
                next_glance = now() + GLANCE;
            }
        }
    }

    /// Answers at most one call from each hot link.
    #[inline]
    fn answer_round(&mut self) -> Result<()> {
        for index in 0..self.hot.len() {
            let Some(envelope) = self.hot[index].end.begin() else {
                continue;
            };
            let outcome = self.enter(index, &envelope);
            // An entry that forks returns twice, and the call is the parent's to answer.
            check_not_forked(self.owner)?;
            let control = &self.regions.control;
            if control.abandoned().exist() {
                let lender = self.hot[index].peer.instance;
                control
                    .abandoned()
                    .await_return(lender, &|it| control.is_at_work(it));
            }
            if self.recycle != Recycle::Never {
                // The caller may have this instance killed as soon as it has the answer.
                flush_streams();
            }
            let link = &mut self.hot[index];
            let reply: &[u8] = if outcome == outcome::DONE {
                &self.reply
            } else {
                &[]
            };
            // The reply is within its entry's limit, and so within the channel's capacity.
            let _ = link.end.answer(outcome, reply);
            if self.recycle == Recycle::Call {
                exit(0);
            } else if restore::is_wanted() {
                return Err(restore::restore());
            }
            link.called_since_glance = true;
            self.last_cpu = link.end.peer_cpu();
        }
        self.status.set_due(None);
        Ok(())
    }

    #[inline]
    fn enter(&mut self, link: usize, envelope: &Envelope) -> u16 {
        let (link, control) = (&mut self.hot[link], &self.regions.control);
        // A caller that gave up has left them waiting, and their writers with them.
        while let Some(key) = link.attached.pop() {
            control.tell(&Request::Detach {
                peer: link.peer.instance,
                key,
            });
        }
        let Some((entry, Some(method))) = link.entries.get(usize::from(envelope.code)) else {
            return outcome::DENIED;
        };
        self.status
            .set_due(Some(soon().saturating_add(entry.deadline)));
        if link
            .end
            .read(envelope, entry.max_message, &mut self.request)
            .is_none()
        {
            return outcome::BAD_REQUEST;
        }
        if entry.needs_auth && !link.peer.redeem(&entry.name) {
            return outcome::DENIED;
        }
        self.reply.clear();
        let (mut result, attached) = attachments::collect(|| {
            link.peer
                .enter(|| self.service.call(*method, &self.request, &mut self.reply))
        });
        if self.owner.has_forked() {
            return outcome::BAD_RESULT;
        }
        if attached.len() > difc_guest_sys::run::MAX_ATTACHMENTS {
            result = Err(Rejection::BadResult);
        }
        for attachment in attached {
            link.attached.push(attachment.key);
            let is_stream = matches!(attachment.kind, Attached::Reader | Attached::Writer);
            if !is_stream || attachment.send(control, link.peer.instance, "").is_err() {
                result = Err(Rejection::BadResult);
            }
        }
        if entry.needs_auth {
            link.peer.forget_user();
        }
        match result {
            Ok(()) if self.reply.len() <= entry.max_message => outcome::DONE,
            Ok(()) | Err(Rejection::BadResult) => outcome::BAD_RESULT,
            Err(Rejection::BadRequest) => outcome::BAD_REQUEST,
        }
    }

    /// Stops polling the links that are `idle` and have no call waiting.
    fn cool(&mut self, idle: impl Fn(&mut Link) -> bool) {
        let dozed = |link: &mut Link| {
            if !idle(link) {
                return false;
            }
            link.end.doze();
            let called = link.end.called();
            if called {
                link.end.rise();
            }
            !called
        };
        self.cold.extend(
            self.hot
                .extract_if(.., dozed)
                .map(|link| (key(link.peer.instance, link.peer.channel), link)),
        );
    }

    /// Makes hot the links whose bells have rung.
    fn listen(&mut self, timeout: EpollTimeout) -> io::Result<()> {
        let mut events = [EpollEvent::empty(); 64];
        let count = match self.bells.wait(&mut events, timeout) {
            Err(nix::Error::EINTR) => 0,
            count => count?,
        };
        for key in events[..count].iter().map(EpollEvent::data) {
            self.has_news |= key == MONITOR;
            if let Some(link) = self.cold.remove(&key) {
                link.end.rise();
                self.hot.push(link);
            }
        }
        Ok(())
    }

    /// Acts on the monitor's oldest notice. True if it is time to stop.
    fn take_notice(&mut self) -> Result<bool> {
        let (Reply::Notice(notice), fds) = self.regions.control.ask(&Request::Next)? else {
            return Err(unexpected());
        };
        match notice {
            None => self.has_news = false,
            Some(Notice::Accept {
                instance,
                domain,
                entries,
            }) => self.accept((instance, 0), domain, &entries, fds)?,
            Some(Notice::AcceptFurther {
                instance,
                channel,
                domain,
                entries,
            }) => self.accept((instance, channel), domain, &entries, fds)?,
            Some(Notice::Close { instance, channel }) => self.close(instance, channel),
            Some(Notice::Hangup { instance }) => {
                self.cold.retain(|_, link| link.peer.instance != instance);
                self.hot.retain(|link| link.peer.instance != instance);
            }
            Some(Notice::Probe(probe)) => {
                self.listen(EpollTimeout::ZERO)?;
                self.answer_round()?;
                self.status.set_probed(probe);
            }
            Some(Notice::Done) => {
                self.listen(EpollTimeout::ZERO)?;
                return self.answer_round().map(|()| true);
            }
        }
        Ok(false)
    }

    fn accept(
        &mut self,
        (instance, channel): (u64, u16),
        domain: Option<String>,
        entries: &[Entry],
        fds: Vec<OwnedFd>,
    ) -> Result<()> {
        self.close(instance, channel);
        let end = CalleeEnd::open(fds, channel::capacity(entries))?;
        match self.bells.add(&end, edge(key(instance, channel))) {
            // The caller has put its bell in more epoll sets than the kernel allows.
            Err(nix::Error::EINVAL) => return Ok(()),
            added => added.map_err(io::Error::from)?,
        }
        let methods = self.service.entries();
        let method = |entry: &Entry| methods.iter().position(|name| *name == entry.name);
        self.hot.push(Link {
            end,
            peer: Peer::new(self.regions.clone(), (instance, channel), domain),
            entries: entries
                .iter()
                .map(|entry| (entry.clone(), method(entry)))
                .collect(),
            called_since_glance: true,
            attached: Vec::new(),
        });
        // A recycled instance gets no other caller, and later news rings the bell again.
        self.has_news = self.recycle == Recycle::Never;
        Ok(())
    }

    fn close(&mut self, instance: u64, channel: u16) {
        self.cold.remove(&key(instance, channel));
        self.hot
            .retain(|link| (link.peer.instance, link.peer.channel) != (instance, channel));
    }
}

fn key(instance: u64, channel: u16) -> u64 {
    instance << 16 | u64::from(channel)
}

fn edge(key: u64) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, key)
}
