//! All that one process has of one run.

use std::collections::HashMap;
use std::env;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock};

use difc_guest_sys::sys::forks::Owner;
use difc_guest_sys::sys::socket;
use difc_guest_sys::template::TEMPLATE_VAR;
use difc_guest_sys::wire::CONTROL_VAR;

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
    keyed: Mutex<HashMap<String, Arc<Keyed>>>,
}

static GUEST: OnceLock<Session> = OnceLock::new();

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
        /// Holds the socket of a process whose checkpoint was refused, for it to try again.
        static ATTACHING: Mutex<Option<OwnedFd>> = Mutex::new(None);
        let mut kept = lock(&ATTACHING);
        if let Some(session) = GUEST.get() {
            return Ok(session);
        }
        let inherited = || socket::adopt_inherited(&env::var(CONTROL_VAR).ok()?);
        let socket = kept.take().or_else(inherited).ok_or(Error::NotADomain)?;
        let control = if env::var_os(TEMPLATE_VAR).is_some() {
            let own = take_checkpoint(kept.insert(socket).as_fd())?;
            *kept = None;
            Control::open(own, None)?
        } else {
            Control::greet(socket)?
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
            keyed: Mutex::default(),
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
        let mut all = lock(&self.keyed);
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
