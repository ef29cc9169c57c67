//! All that one process has of one run.

use std::cell::Cell;
use std::collections::HashMap;
use std::env;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock};

use difc_guest_sys::sys::forks::{HeldAcrossForks, Owner, PerProcess};
use difc_guest_sys::sys::socket;
use difc_guest_sys::template::TEMPLATE_VAR;
use difc_guest_sys::wire::{CONTROL_VAR, PID_VAR};

use crate::calls::{Keyed, KeyedPool, Pool};
use crate::control::Control;
use crate::memory::{Regions, report_violations};
use crate::restore::take_checkpoint;
use crate::{Client, Error, Region, Result, Runtime, lock};

/// A guest has one session. A host has one for each monitor, and is served like any guest.
#[derive(Debug)]
pub struct Session {
    pub(crate) regions: Arc<Regions>,
    runtime: Runtime,
    pools: Mutex<HashMap<String, Arc<Pool>>>,
    keyed: PerProcess<Mutex<HashMap<String, Arc<Keyed>>>>,
}

static GUEST: OnceLock<Session> = OnceLock::new();
/// Held while the session is begun. It keeps the socket of a process whose checkpoint was refused, for it to try again.
static ATTACHING: Mutex<Option<OwnedFd>> = Mutex::new(None);

thread_local! {
    /// Whether this thread holds `ATTACHING`. A template does, for as long as it forks.
    static IS_ATTACHING: Cell<bool> = const { Cell::new(false) };
}

/// A fork goes on with its parent's session: the same clients and regions, but its own channels and arenas.
static LOCKS: HeldAcrossForks = HeldAcrossForks::new(|| {
    let attaching = (!IS_ATTACHING.get()).then(|| lock(&ATTACHING));
    let tables = GUEST.get().map(|session| {
        (
            lock(&session.pools),
            session.runtime.hold_pools(),
            session.regions.hold_table(),
        )
    });
    Box::new((attaching, tables))
});

impl Session {
    /// The session of a host, which maps regions wherever there is room, once it needs them.
    pub fn of_host(socket: OwnedFd) -> Result<Self> {
        let mut control = Control::greet(socket)?;
        control.host = Some(Owner::this());
        Ok(Self::new(Regions::anywhere(control)))
    }

    /// This domain's session, begun on first use.
    #[inline]
    pub(crate) fn of_guest() -> Result<&'static Self> {
        GUEST.get().map_or_else(Self::attach, Ok)
    }

    /// This domain's session if it has begun. Async-signal-safe.
    pub(crate) fn attached() -> Option<&'static Self> {
        GUEST.get()
    }

    #[cold]
    fn attach() -> Result<&'static Self> {
        LOCKS.register();
        let mut kept = lock(&ATTACHING);
        IS_ATTACHING.set(true);
        let session = Self::begin(&mut kept);
        IS_ATTACHING.set(false);
        session
    }

    fn begin(kept: &mut Option<OwnedFd>) -> Result<&'static Self> {
        if let Some(session) = GUEST.get() {
            return Ok(session);
        }
        let inherited = || socket::adopt_inherited(&env::var(CONTROL_VAR).ok()?);
        let socket = kept.take().or_else(inherited).ok_or(Error::NotADomain)?;
        let is_first = env::var(PID_VAR)
            .ok()
            .is_none_or(|first| first == std::process::id().to_string());
        let control = match (is_first, env::var_os(TEMPLATE_VAR)) {
            (true, None) => Control::greet(socket)?,
            (true, Some(_)) => {
                let own = take_checkpoint(kept.insert(socket).as_fd())?;
                *kept = None;
                Control::open(own, None)?
            }
            (false, None) => {
                *kept = Some(socket);
                Control::of_descendant(kept)?
            }
            (false, Some(_)) => {
                *kept = Some(socket);
                return Err(Error::Denied("cannot take the checkpoint: it is not the domain's first process; have its parent `exec` it".into()));
            }
        };
        let regions = Regions::in_window(control)?;
        if !regions.control.window.is_empty() {
            report_violations()?;
        }
        Ok(GUEST.get_or_init(|| Self::new(regions)))
    }

    fn new(regions: Regions) -> Self {
        let regions = Arc::new(regions);
        Self {
            runtime: Runtime::new(regions.clone()),
            regions,
            pools: Mutex::default(),
            keyed: PerProcess::default(),
        }
    }

    /// A client for `domain`.
    pub fn client(&self, domain: &str) -> Result<Client> {
        self.regions.control.check_owner()?;
        if let Some(pool) = lock(&self.pools).get(domain) {
            return Ok(Client::new(pool.clone()));
        }
        // Asked with the lock released, since the monitor's thread takes it in `nudge`.
        let pool = Arc::new(Pool::new(self.regions.clone(), domain)?);
        Ok(Client::new(
            lock(&self.pools)
                .entry(domain.to_owned())
                .or_insert(pool)
                .clone(),
        ))
    }

    /// The keyed pool of `domain`.
    pub fn pool<C: From<Client>>(&self, domain: &str) -> Result<KeyedPool<C>> {
        self.regions.control.check_owner()?;
        let mut all = lock(self.keyed.get());
        let keyed = match all.get(domain) {
            Some(keyed) => Arc::clone(keyed),
            None => Keyed::new(self.runtime(), domain)?,
        };
        all.insert(domain.into(), Arc::clone(&keyed));
        Ok(KeyedPool::new(keyed))
    }

    /// Has new calls fail, and those that wait in a queue.
    pub fn close(&self) {
        self.regions
            .control
            .is_closed
            .store(true, std::sync::atomic::Ordering::Relaxed);
        let pools = Vec::from_iter(lock(&self.pools).values().cloned());
        pools
            .into_iter()
            .chain(self.runtime.pools().into_values())
            .for_each(|pool| pool.nudge());
    }

    /// Tells a host that one instance is gone, or that all are.
    pub fn on_gone(&self, instance: Option<u64>) {
        for instance in instance.map_or_else(
            || self.runtime.pools().into_keys().collect(),
            |instance| vec![instance],
        ) {
            self.runtime
                .forget_pool(instance)
                .inspect(|pool| pool.on_gone(instance));
        }
    }

    /// Labels at run time.
    pub fn runtime(&self) -> Runtime {
        self.runtime.clone()
    }

    /// The region of that name.
    pub fn region(&self, name: &str) -> Result<Region> {
        self.regions.named(name)
    }

    /// Has the calls that wait for `instance`, or for any of its `domain`, look again now.
    pub fn nudge(&self, domain: &str, instance: u64) {
        let pool = self.runtime.pool_of(instance);
        let pool = pool.or_else(|| lock(&self.pools).get(domain).cloned());
        if let Some(pool) = pool {
            pool.nudge();
        }
    }
}
