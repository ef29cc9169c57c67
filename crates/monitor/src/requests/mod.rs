//! Answers what guests, and the host, ask on their control sockets.
//!
//! The monitor decides, hands over descriptors, and is then off the path. It only ever answers, so
//! it never waits for a guest, and has at most one answer outstanding to each.

mod auth;
mod calls;
mod children;
mod connections;
mod control;
mod departed;
mod errands;
mod files;
mod findings;
mod identity;
mod labels;
mod mirror;
mod on_demand;
mod record;
mod regions;
mod restore;
mod rights;
mod table;
mod trial;
mod wishes;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use difc_core::run::{End, Run};
use difc_guest_sys::bell::Ringer;
use difc_guest_sys::wire::{Access, Request};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

pub use self::auth::Authentication;
use self::auth::Gate;
use self::calls::{Server, Slot};
use self::children::Child;
use self::control::Answer;
pub(crate) use self::control::{Control, Incoming};
use self::departed::Departed;
use self::errands::Errands;
pub(crate) use self::findings::Finding;
pub use self::findings::{Offence, Violation};
use self::identity::Profile;
pub(crate) use self::regions::RegionPlan;
use self::regions::Regions;
pub(crate) use self::rights::Rights;
use self::wishes::Wish;
use crate::auth::Authenticators;
use crate::error::Error;
use crate::signing::Room;
use difc_sandbox::aside::{self, Aside};

/// The host's instance id. Those of guests count up from it.
pub(crate) const HOST: u64 = 1;
/// The epoll key of the broker's own bell. A control socket's is its instance id.
const BELL: u64 = 0;

/// How many of an instance's violations are passed on, so that it cannot drown out other news.
const MAX_VIOLATIONS: u32 = 100;

/// Who is at the other end of a control socket: the position of a domain, or `None` for the host.
type Party = Option<usize>;

#[derive(Debug)]
struct Guest {
    party: Party,
    slot: usize,
    control: Control,
    server: Option<Server>,
    violations: u32,
    /// The input of its next spawn.
    staged: Vec<u8>,
    profile: Profile,
}

#[derive(Debug)]
pub(crate) struct Broker {
    rights: Arc<Rights>,
    run: Run,
    regions: Regions,
    wishes: VecDeque<Wish>,
    /// By instance id, those that a guest has spawned and not yet let go of.
    children: BTreeMap<u64, Child>,
    /// By the end of a communicator, its holder and what wakes that.
    bells: HashMap<(String, End), (u64, Ringer)>,
    /// By instance id.
    guests: HashMap<u64, Guest>,
    /// By the domain's position, the places in its pool.
    pools: Vec<Vec<Slot>>,
    /// The instances that have been reported for not answering.
    suspects: HashSet<u64>,
    departed: Departed,
    host_has_retired: bool,
    /// Rung by the threads of attempts and errands.
    bell: Arc<EventFd>,
    gate: Gate,
    errands: Errands,
    /// By the position of the domain that spawned them, what the copies of plug-ins take.
    rooms: HashMap<usize, Arc<Room>>,
    sockets: Epoll,
    packet: Vec<u8>,
    /// The connection that comes with the request at hand, or goes with its answer.
    in_transit: Option<Aside<OwnedFd>>,
    findings: Vec<(u64, Finding)>,
}

impl Broker {
    pub(crate) fn new(
        rights: Arc<Rights>,
        regions: &Arc<[RegionPlan]>,
        authenticators: &Arc<Authenticators>,
    ) -> Result<Self, Error> {
        let watch = || -> io::Result<(Epoll, Arc<EventFd>)> {
            let sockets = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
            sockets.add(&bell, EpollEvent::new(EpollFlags::EPOLLIN, BELL))?;
            Ok((sockets, Arc::new(bell)))
        };
        let (sockets, bell) = watch().map_err(|error| Error::cannot("wait for requests", error))?;
        let pool = |position| vec![Slot::Awaited; rights.instances(position)];
        Ok(Self {
            regions: Regions::new(regions)?,
            run: rights.start_run(),
            wishes: VecDeque::new(),
            children: BTreeMap::new(),
            bells: HashMap::new(),
            guests: HashMap::new(),
            pools: (0..rights.domains()).map(pool).collect(),
            suspects: HashSet::new(),
            departed: Departed::default(),
            host_has_retired: false,
            gate: Gate::new(Arc::clone(authenticators)),
            errands: Errands::new(),
            rooms: HashMap::new(),
            bell,
            sockets,
            packet: Vec::new(),
            in_transit: None,
            findings: Vec::new(),
            rights,
        })
    }

    /// Gives a new instance its declared labels, whether or not it gets a control socket.
    pub(crate) fn enter(&mut self, id: u64, party: Party) {
        self.run.enter(id, party);
    }

    /// Makes the control socket of a new instance, and gives its end.
    pub(crate) fn admit(&mut self, id: u64, party: Party, slot: usize) -> io::Result<OwnedFd> {
        let (control, theirs) = Control::pair()?;
        // A template has been entered since its launch, and may have been relabelled.
        if self.run.standing(id).is_err() {
            self.enter(id, party);
        }
        let on_demand = party.filter(|domain| self.is_on_demand(*domain));
        let slot = on_demand.map_or(slot, |domain| self.vacant_slot(domain));
        self.sockets
            .add(&control, EpollEvent::new(EpollFlags::EPOLLIN, id))?;
        self.guests.insert(
            id,
            Guest {
                party,
                slot,
                control,
                server: None,
                violations: 0,
                staged: Vec::new(),
                profile: Profile::default(),
            },
        );
        Ok(theirs)
    }

    /// Hears what an instance that has exited still had to say, and gives it no new callers.
    pub(crate) fn drain(&mut self, id: u64) {
        (0..control::LAST_WORDS)
            .take_while(|_| self.hear(id))
            .for_each(drop);
        self.withdraw(id);
    }

    /// Forgets an instance, all of whose processes have ended. True if it had had a caller.
    pub(crate) fn dismiss(&mut self, id: u64) -> bool {
        self.withdraw(id);
        self.suspects.remove(&id);
        let last = self.run.leave(id);
        self.bereave(id, last);
        self.bells.retain(|_, (holder, _)| *holder != id);
        self.ring_bells();
        self.release_regions();
        let Some(guest) = self.guests.remove(&id) else {
            return false;
        };
        self.regions.forget_private(id);
        let _ = self.sockets.delete(&guest.control);
        let callees = self.hang_up(id, guest.party);
        for id in self.departed.add(id, callees) {
            self.regions.free_arenas(id);
        }
        if !guest.staged.is_empty() {
            aside::close(guest.staged);
        }
        guest.server.is_some_and(|server| server.had_callers)
    }

    /// Lets others allocate what a dismissed instance had, once no call of its is at work.
    pub(crate) fn free_arenas(&mut self, id: u64) {
        if !self.departed.defer_arenas(id) {
            self.regions.free_arenas(id);
        }
    }

    /// Hears one request from each guest that has one, so that none can crowd out another.
    pub(crate) fn serve(&mut self) {
        let mut events = [EpollEvent::empty(); 64];
        let count = self
            .sockets
            .wait(&mut events, EpollTimeout::ZERO)
            .unwrap_or(0);
        for event in &events[..count] {
            match event.data() {
                BELL => {
                    let _ = self.bell.read();
                    self.conclude_attempts();
                    self.conclude_errands();
                }
                id => drop(self.hear(id)),
            }
        }
    }

    /// Deals with one request. False if there was none.
    fn hear(&mut self, id: u64) -> bool {
        let Some(guest) = self.guests.get_mut(&id) else {
            return false;
        };
        let outcome = match guest.control.receive(&mut self.packet) {
            Incoming::Nothing => return false,
            Incoming::Closed => {
                let _ = self.sockets.delete(&guest.control);
                return false;
            }
            Incoming::Laden(request @ Request::Pass { .. }) => self.hear_laden(id, request),
            Incoming::Malformed | Incoming::Laden(_) => None,
            Incoming::Frame(request) => {
                let party = guest.party;
                self.answer(id, party, request)
            }
        };
        self.conclude(id, outcome);
        self.ring_bells();
        true
    }

    /// Sends an answer, or with `None` condemns the one who asked.
    fn conclude(&mut self, id: u64, outcome: Option<Answer>) {
        let control = self.guests.get(&id).map(|guest| &guest.control);
        if outcome
            .zip(control)
            .is_none_or(|(answer, control)| !control.send(answer))
        {
            self.condemn(id, Offence::MalformedRequest);
        }
        self.in_transit = None;
    }

    fn hear_violation(&mut self, id: u64, address: usize, access: Access) {
        if let Some((region, offset)) = self.regions.at(address) {
            self.pass_on(
                id,
                Violation {
                    region,
                    is_tile: false,
                    offset,
                    access,
                },
            );
        }
    }

    fn pass_on(&mut self, id: u64, violation: Violation) {
        let guest = self
            .guests
            .get_mut(&id)
            .filter(|guest| guest.violations < MAX_VIOLATIONS);
        if let Some(guest) = guest {
            guest.violations += 1;
            self.findings.push((id, Finding::Violation(violation)));
        }
    }

    /// Stops listening to an instance, and asks for it to be ended.
    fn condemn(&mut self, id: u64, offence: Offence) {
        self.withdraw(id);
        if let Some(guest) = self.guests.get_mut(&id) {
            let _ = self.sockets.delete(&guest.control);
            guest.control.ignore();
            self.findings.push((id, Finding::Condemned(offence)));
        }
    }

    /// Does what is due, and says how long it is until the next thing.
    pub(crate) fn tick(&mut self) -> Option<Duration> {
        self.review_suspects()
    }

    pub(crate) fn take_findings(&mut self) -> Vec<(u64, Finding)> {
        std::mem::take(&mut self.findings)
    }

    /// Writes what has changed in regions back to their files.
    pub(crate) fn save(&mut self) -> Result<(), Error> {
        self.regions.save()
    }
}

/// Readable when [`Broker::serve`] has something to do.
impl AsFd for Broker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sockets.0.as_fd()
    }
}
