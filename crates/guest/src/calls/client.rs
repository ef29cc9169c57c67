use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use difc_guest_sys::wait::Waiter;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attachments::Attachment;
use super::auth::Credentials;
use super::call::Call;
use super::lane::State;
use super::local::Local;
use super::pool::{Lease, Pool, Step};
use crate::{Error, Identity, Result, Service};

/// Calls a domain's entries by name. The clients that [`service`](crate::service) makes wrap one,
/// and are made [`From`] it.
///
/// Clones are cheap, and any number of threads and tasks may call at once. Each instance of the
/// callee answers one call at a time, and the rest queue in the caller.
#[derive(Clone, Debug)]
pub struct Client {
    pub(super) callee: Callee,
    pub(super) patience: Duration,
    pub(super) credentials: Option<Arc<Credentials>>,
}

#[derive(Clone, Debug)]
pub(super) enum Callee {
    Remote(Arc<Pool>),
    Local(Arc<Local>),
}

impl Client {
    pub(crate) fn new(pool: Arc<Pool>) -> Self {
        Self::of(Callee::Remote(pool))
    }

    fn of(callee: Callee) -> Self {
        Self {
            callee,
            patience: Duration::from_secs(30),
            credentials: None,
        }
    }

    /// A client that calls `service` in this process, **unconfined**, for a test that needs no monitor.
    ///
    /// Messages are encoded as usual, and may hold streams and files but no [`Buffer`](crate::Buffer). A panic gives
    /// [`Error::Crashed`]. There are no deadlines, and [`caller`](crate::caller) gives `None`.
    ///
    /// ```
    /// #[difc_guest::service]
    /// trait Double {
    ///     fn double(&mut self, number: u32) -> u32 { number * 2 }
    /// }
    /// impl Double for () {}
    ///
    /// let client = DoubleClient::from(difc_guest::Client::in_process(DoubleServer(())));
    /// assert_eq!(client.double(21)?, 42);
    /// # Ok::<(), difc_guest::Error>(())
    /// ```
    pub fn in_process(service: impl Service + Send + 'static) -> Self {
        Self::of(Callee::Local(Arc::new(Local(Mutex::new(Box::new(
            service,
        ))))))
    }

    pub(super) fn pool(&self) -> Result<&Arc<Pool>> {
        match &self.callee {
            Callee::Remote(pool) => Ok(pool),
            Callee::Local(_) => Err(Error::NotADomain),
        }
    }

    /// Sets how long a call waits for an instance to be free, or to start, before it fails with
    /// [`Error::Busy`]. The default is 30 seconds. An entry's deadline starts after that wait.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Calls `entry` with a tuple of arguments, and waits for its result.
    pub fn call<R: DeserializeOwned>(&self, entry: &str, arguments: &impl Serialize) -> Result<R> {
        match &self.callee {
            Callee::Remote(pool) => {
                let mut call = Call::new(pool, pool.entry(entry)?);
                call.encode(arguments)?;
                let lane = self.exchange(pool, &mut call)?;
                call.decode(&lane)
            }
            Callee::Local(local) => {
                Local::decode(entry, local.call(entry, Local::encode(entry, arguments)?)?)
            }
        }
    }

    /// Calls `entry` with a message that is sent as it is, as a C program's are.
    ///
    /// Such a message can point anywhere. So if the call goes unanswered, every block that this
    /// instance has then stays reserved, until the call has ended or its callee is dead.
    pub fn call_bytes(&self, entry: &str, request: impl Into<Vec<u8>>) -> Result<Vec<u8>> {
        self.call_attached(entry, request.into(), Vec::new())
    }

    /// The same with attachments, for the C library.
    #[doc(hidden)]
    pub fn call_attached(
        &self,
        entry: &str,
        request: Vec<u8>,
        attached: Vec<Attachment>,
    ) -> Result<Vec<u8>> {
        let pool = match &self.callee {
            Callee::Remote(pool) => pool,
            Callee::Local(local) => return Ok(local.call(entry, (request, attached))?.0),
        };
        let mut call = Call::new(pool, pool.entry(entry)?);
        call.fill(request, attached)?;
        self.exchange(pool, &mut call)?;
        Ok(std::mem::take(&mut call.message))
    }

    /// What the monitor knows of an instance that would answer a call now. All the instances of a
    /// pool run the same program.
    pub fn identity(&self) -> Result<Identity> {
        let pool = self.pool()?;
        pool.check_open()?;
        Identity::of(&pool.regions.control, self.lease(pool)?.peer.instance)
    }

    /// Replaces the call's message with the reply, and gives the lane on which it came.
    #[inline]
    fn exchange<'a>(&self, pool: &'a Arc<Pool>, call: &mut Call<'_>) -> Result<Lease<'a>> {
        if call.entry.needs_auth {
            self.authenticate(&call.entry.name)?;
        }
        loop {
            let mut lane = self.lease(pool)?;
            if call.attachments.is_some()
                && call
                    .attach(&lane)
                    .map_or(Ok(true), |attach| attach())
                    .map(|runs| !runs)?
            {
                lane.state = State::Cut;
                continue;
            }
            call.send(&mut lane, Waiter::BLOCKING)?;
            while let Some(remaining) = lane.remaining() {
                lane.update(remaining)?;
            }
            if call
                .conclude(&mut lane)
                .map_err(|error| pool.explain(error))?
                .is_break()
            {
                return Ok(lane);
            }
        }
    }

    #[inline]
    pub(super) fn lease<'a>(&self, pool: &'a Arc<Pool>) -> Result<Lease<'a>> {
        pool.try_lease().map_or_else(|| self.queue(pool), Ok)
    }

    fn queue<'a>(&self, pool: &'a Arc<Pool>) -> Result<Lease<'a>> {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let mut place = pool.enqueue(
            self.patience,
            Waker::from(Arc::new(Unpark(thread::current()))),
        );
        loop {
            match place.advance()? {
                Step::Lease(lease) => return Ok(lease),
                Step::Wait(pause) => thread::park_timeout(pause),
                Step::Look(look) => {
                    if let Some(lease) = look.run()?.lease(pool) {
                        return Ok(lease);
                    }
                }
            }
        }
    }
}
