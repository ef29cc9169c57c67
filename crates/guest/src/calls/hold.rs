//! Keeping one instance of a pool for several calls.
//!
//! A session is a pool of one lane, which it has taken from its parent and gives back in the end.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use difc_guest_sys::wire::{Reply, Request};

use super::client::Callee;
use super::lane::State;
use super::pool::{Lease, Pool};
use crate::{Client, Error, Result};

/// What makes a pool a session.
#[derive(Debug)]
pub(super) struct Hold {
    pub(super) parent: Arc<Pool>,
    pub(super) slot: u32,
    pub(super) instance: u64,
    pub(super) has_passed: AtomicBool,
}

impl Client {
    /// Waits for a free instance, and gives a client whose calls all go to it.
    ///
    /// No other call from this process reaches that instance until the session and its clones are
    /// dropped. If the domain has `recycle`, no other caller's does either, and the instance is
    /// then replaced by a clean one. Once the instance has ended, calls fail with [`Error::Gone`].
    pub fn session(&self) -> Result<Self> {
        let Ok(pool) = self.pool() else {
            return Ok(self.clone());
        };
        pool.check_open()?;
        loop {
            if let Some(session) = self.hold(self.lease(pool)?)? {
                return Ok(session);
            }
        }
    }

    /// A session on `lane`, unless its instance has ended since the last call.
    pub(super) fn hold(&self, mut lane: Lease<'_>) -> Result<Option<Self>> {
        if lane.end.sleep(Duration::ZERO)? {
            lane.state = State::Cut;
            return Ok(None);
        }
        let hold = Hold {
            parent: Arc::clone(self.pool()?),
            slot: lane.slot,
            instance: lane.peer.instance,
            has_passed: AtomicBool::new(false),
        };
        let callee = Callee::Remote(Arc::new(Pool::of_session(hold, lane)));
        Ok(Some(Self {
            callee,
            ..self.clone()
        }))
    }

    /// The id of the instance that a [session](Self::session) holds. `None` for other clients.
    pub fn instance(&self) -> Option<u64> {
        self.pool().ok()?.hold.as_ref().map(|hold| hold.instance)
    }

    /// Passes a copy of an accepted TCP connection to the instance that this session holds, for a
    /// later call to [take](crate::Caller::take_connection). It replaces one that was not taken.
    ///
    /// # Errors
    /// [`Error::Denied`] unless this is a [session](Self::session), and the callee has the
    /// connection's local port in its `accept`. [`Error::Gone`] if the instance has ended.
    pub fn pass(&self, connection: impl AsFd) -> Result<()> {
        let not_held = || Error::Denied("only a session can pass a connection".into());
        let pool = self.pool()?;
        let hold = pool.hold.as_ref().ok_or_else(not_held)?;
        pool.check_open()?;
        let request = Request::Pass {
            instance: hold.instance,
        };
        let fds = [connection.as_fd().try_clone_to_owned()?];
        hold.has_passed.store(true, Ordering::Relaxed);
        match pool.regions.control.exchange(Some(&request), &fds)?.0 {
            Reply::Gone => Err(Error::gone(&pool.domain, None)),
            _ => Ok(()),
        }
    }
}
