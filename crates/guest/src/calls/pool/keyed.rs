//! A warm instance for each key.
//!
//! Each key has a [`Pool`] of one slot. Only the head of its queue looks for a lane, so one instance is started however
//! many calls wait. The monitor starts none while another with that key still runs.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use difc_guest_sys::bell::Lookout;
use difc_guest_sys::run::{self, SpawnOption};
use difc_guest_sys::sys::forks::{Owner, PerProcess};
use difc_guest_sys::wait::now;
use difc_guest_sys::wire::{Ending, Entry, Reply, Request};

use super::Pool;
use crate::calls::lane::Lane;
use crate::control::unexpected;
use crate::{Client, Error, Result, Runtime, background, lock};

/// Keeps an instance of an on-demand domain warm for each value of its parameter, such as for each tenant.
///
/// An instance starts with the first call for its key. It is stopped after the policy's `pool.idle`, or to make way at
/// `pool.max_instances` if it is the least recently used. After that, or a crash, the next call gets a fresh one, which
/// starts only once the old one is gone. Clones are cheap.
#[derive(Debug)]
pub struct KeyedPool<C = Client>(Arc<Keyed>, PhantomData<fn() -> C>);

impl<C> Clone for KeyedPool<C> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), PhantomData)
    }
}

impl<C: From<Client>> KeyedPool<C> {
    pub(crate) fn new(keyed: Arc<Keyed>) -> Self {
        Self(keyed, PhantomData)
    }

    /// A client for this key, which stays valid as instances come and go. It never waits.
    ///
    /// A key may come straight from a request: unless it is a plain name, of letters, digits and `_-.@+`, calls fail with
    /// [`Error::Denied`].
    pub fn get(&self, key: &str) -> C {
        let (keyed, mut keys) = (&self.0, lock(self.0.keys.get()));
        let pool = keys
            .all
            .get(key)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let mut pool = Pool::with_slots(
                    Arc::clone(keyed.runtime.regions()),
                    keyed.domain.clone(),
                    keyed.entries.clone(),
                    1,
                );
                pool.owner = Some(keyed.owner);
                pool.keyed = Some(Member {
                    keyed: Arc::downgrade(keyed),
                    key: key.into(),
                    last_used: AtomicU64::new(0),
                    worker: Mutex::default(),
                });
                let pool = Arc::new(pool);
                keys.all.insert(key.into(), Arc::downgrade(&pool));
                pool
            });
        drop(keys);
        Client::new(pool).into()
    }
}

#[derive(Debug)]
pub(crate) struct Keyed {
    runtime: Runtime,
    domain: String,
    param: String,
    entries: Vec<Entry>,
    idle: Duration,
    max_instances: usize,
    owner: Owner,
    keys: PerProcess<Mutex<Keys>>,
    /// Dropping it ends the thread that stops idle instances.
    _reaper: mpsc::Sender<()>,
}

#[derive(Debug, Default)]
struct Keys {
    all: HashMap<String, Weak<Pool>>,
    /// Those that have an instance, or are about to.
    warm: HashMap<String, Arc<Pool>>,
}

/// What makes a pool that of one key.
#[derive(Debug)]
pub(super) struct Member {
    keyed: Weak<Keyed>,
    key: String,
    /// In nanoseconds on the monotonic clock.
    last_used: AtomicU64,
    worker: Mutex<Worker>,
}

#[derive(Debug, Default)]
struct Worker {
    instance: Option<u64>,
    /// Present once it has been linked.
    lookout: Option<Weak<Lookout>>,
    has_ended: bool,
    /// Whether its predecessor ended before it was linked.
    is_second_try: bool,
}

impl Keyed {
    pub(crate) fn new(runtime: Runtime, domain: &str) -> Result<Arc<Self>> {
        let (
            Reply::Keyed {
                param,
                idle,
                max_instances,
                entries,
            },
            _,
        ) = runtime.regions().control.ask(&Request::Keyed {
            domain: domain.into(),
        })?
        else {
            return Err(unexpected());
        };
        let (_reaper, dropped) = mpsc::channel();
        let this = Arc::new(Self {
            runtime,
            domain: domain.into(),
            param,
            entries,
            idle,
            max_instances,
            owner: Owner::this(),
            keys: PerProcess::default(),
            _reaper,
        });
        let (weak, mut pause) = (Arc::downgrade(&this), idle);
        background::spawn("difc-pool", move || {
            while let (Err(mpsc::RecvTimeoutError::Timeout), Some(this)) =
                (dropped.recv_timeout(pause), weak.upgrade())
            {
                pause = this.stop_idle();
            }
        })?;
        Ok(this)
    }

    /// The warm pools, each with how long it has been unused, the longest first.
    fn by_age(&self) -> Vec<(Duration, Arc<Pool>)> {
        let age = |pool: &Arc<Pool>| {
            Some((
                now().saturating_sub(Duration::from_nanos(
                    pool.keyed.as_ref()?.last_used.load(Ordering::Relaxed),
                )),
                Arc::clone(pool),
            ))
        };
        let mut pools = Vec::from_iter(lock(self.keys.get()).warm.values().filter_map(age));
        pools.sort_unstable_by_key(|(age, _)| std::cmp::Reverse(*age));
        pools
    }

    /// Says when to look again.
    fn stop_idle(&self) -> Duration {
        let pools = self.by_age();
        let (idle, fresh) = pools.split_at(pools.partition_point(|(age, _)| *age >= self.idle));
        idle.iter().for_each(|(_, pool)| _ = self.evict(pool));
        // Not at once, so that those which are due at about the same time go together.
        fresh
            .first()
            .map_or(self.idle, |(age, _)| self.idle - *age)
            .max(self.idle / 16)
    }

    /// False if it has calls.
    fn evict(&self, pool: &Pool) -> bool {
        let has_ended = pool
            .keyed
            .as_ref()
            .is_some_and(|member| lock(&member.worker).has_ended);
        let mut lanes = pool.lanes();
        let is_idle = lanes.queue.is_empty()
            && !lanes.is_looking
            && lanes.free.len() + lanes.owed.len() + lanes.vacant.len() == 1
            && (has_ended
                || !lanes
                    .free
                    .iter()
                    .chain(&lanes.owed)
                    .any(|lane| lane.is_at_work()));
        let Some(member) = pool.keyed.as_ref().filter(|_| is_idle) else {
            return false;
        };
        (lanes.free, lanes.owed, lanes.vacant) = (Vec::new(), Vec::new(), vec![0]);
        lanes.look_again();
        self.retire(member, false);
        true
    }

    /// Its caller holds the member's pool, so that is not dropped here.
    fn retire(&self, member: &Member, is_second_try: bool) {
        let worker = std::mem::replace(
            &mut *lock(&member.worker),
            Worker {
                is_second_try,
                ..Worker::default()
            },
        );
        if let Some(instance) = worker.instance {
            self.runtime
                .regions()
                .control
                .tell(&Request::Retire { instance });
            self.runtime.forget_pool(instance);
        }
        lock(self.keys.get()).warm.remove(&member.key);
    }

    /// Counts a key among the warm ones. False if all that are have calls.
    fn reserve(&self, key: &str, pool: &Arc<Pool>) -> bool {
        let take_room = || {
            let warm = &mut lock(self.keys.get()).warm;
            let has_room = warm.len() < self.max_instances || warm.contains_key(key);
            warm.extend(has_room.then(|| (key.to_owned(), Arc::clone(pool))));
            has_room
        };
        take_room()
            || self
                .by_age()
                .iter()
                .any(|(_, oldest)| self.evict(oldest) && take_room())
    }

    /// `None` while an instance that has been retired is in the way.
    fn spawn(&self, key: &str) -> Result<Option<u64>> {
        let options = vec![
            SpawnOption::Keyed,
            SpawnOption::Param(self.param.clone(), key.chars().take(200).collect()),
        ];
        match self
            .runtime
            .regions()
            .control
            .ask_run(
                run::Request::Spawn {
                    domain: self.domain.clone(),
                    options,
                },
                &[],
            )?
            .0
        {
            run::Reply::Spawned { instance } => Ok(Some(instance)),
            run::Reply::Pending => Ok(None),
            run::Reply::NotStarted(why) => {
                let mut ending = Ending::default();
                ending.reason = Some(format!("could not be started: {why}"));
                Err(Error::cannot_start(&self.domain, ending))
            }
            _ => Err(unexpected()),
        }
    }
}

fn is_plain(key: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    key.len() <= 128
        && key.starts_with(is_word)
        && key.chars().all(|c| is_word(c) || "-.@+".contains(c))
}

impl Member {
    #[inline]
    pub(super) fn touch(&self) {
        self.last_used.store(
            now().as_nanos().try_into().unwrap_or(u64::MAX),
            Ordering::Relaxed,
        );
    }

    /// For a pool with no lane.
    pub(super) fn look(&self, pool: &Arc<Pool>) -> Result<Option<Box<Lane>>> {
        let (keyed, control) = (
            self.keyed.upgrade().ok_or(Error::Ended)?,
            &pool.regions.control,
        );
        self.touch();
        if lock(&self.worker).lookout.is_some() {
            keyed.retire(self, false);
        }
        let started = lock(&self.worker).instance;
        let instance = match started {
            Some(instance) => instance,
            // The monitor refuses such a key, so no warm one should make way for it.
            None if is_plain(&self.key) && !keyed.reserve(&self.key, pool) => return Ok(None),
            None => {
                let Some(instance) = keyed
                    .spawn(&self.key)
                    .inspect_err(|_| keyed.retire(self, false))?
                else {
                    return Ok(None);
                };
                lock(&self.worker).instance = Some(instance);
                keyed.runtime.keep_pool(instance, pool);
                instance
            }
        };
        match control.ask(&Request::ConnectKeyed { instance })? {
            (Reply::Linked { slot, .. }, fds) => {
                let mut lane = pool
                    .link(slot, instance, fds)
                    .inspect_err(|_| keyed.retire(self, false))?;
                let mut worker = lock(&self.worker);
                (lane.is_keyed, worker.lookout) = (true, Some(Arc::downgrade(lane.end.lookout())));
                worker.has_ended.then(|| lane.end.lookout().cut());
                Ok(Some(lane))
            }
            // The first may have served, and been killed while nobody waited for it.
            (Reply::Gone, _) => {
                let is_hopeless = lock(&self.worker).is_second_try;
                keyed.retire(self, !is_hopeless);
                let ending = || {
                    control
                        .ending(&Request::Ending { instance })
                        .unwrap_or_default()
                };
                if is_hopeless {
                    Err(Error::cannot_start(&keyed.domain, *ending()))
                } else {
                    Ok(None)
                }
            }
            (Reply::NotYet, _) => Ok(None),
            _ => Err(unexpected()),
        }
    }
}

impl Pool {
    /// In a host, whose lanes to a keyed pool have no lifeline, says that an instance is gone.
    pub(crate) fn on_gone(&self, instance: u64) {
        if let Some(mut worker) = self
            .keyed
            .as_ref()
            .map(|member| lock(&member.worker))
            .filter(|worker| worker.instance == Some(instance))
        {
            worker.has_ended = true;
            let _ = worker
                .lookout
                .as_ref()
                .and_then(Weak::upgrade)
                .map(|lookout| lookout.cut());
        }
        self.nudge();
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if let Some(keyed) = self.keyed.upgrade() {
            let all = &mut lock(keyed.keys.get()).all;
            if all
                .get(&self.key)
                .is_some_and(|pool| pool.strong_count() == 0)
            {
                all.remove(&self.key);
            }
        }
    }
}
