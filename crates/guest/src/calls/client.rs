use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use difc_guest_sys::channel::{Receipt, outcome};
use difc_guest_sys::wait::Waiter;
use difc_guest_sys::wire::Entry;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::auth::Credentials;
use super::codec;
use super::lane::{Lane, State};
use super::pool::{Lease, Pool};
use crate::memory::Loan;
use crate::{Error, Identity, Result};

/// Calls a domain's entries by name. The clients that [`service`](crate::service) makes wrap one,
/// and are made [`From`] it.
///
/// Clones are cheap, and any number of threads and tasks may call at once. Each instance of the
/// callee answers one call at a time, and the rest queue in the caller.
#[derive(Clone, Debug)]
pub struct Client {
    pub(super) pool: Arc<Pool>,
    pub(super) patience: Duration,
    pub(super) credentials: Option<Arc<Credentials>>,
}

impl Client {
    pub(crate) fn new(pool: Arc<Pool>) -> Self {
        Self {
            pool,
            patience: Duration::from_secs(30),
            credentials: None,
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
        let mut call = Call::encode(&self.pool, entry, arguments)?;
        self.exchange(&mut call).and_then(|lane| call.decode(&lane))
    }

    /// Calls `entry` with a message that is sent as it is, as a C program's are.
    ///
    /// Such a message can point anywhere. So if the call goes unanswered, every block that this
    /// instance has then stays reserved, until the call has ended or its callee is dead.
    pub fn call_bytes(&self, entry: &str, request: impl Into<Vec<u8>>) -> Result<Vec<u8>> {
        let mut call = Call::new(&self.pool, entry, request.into())?;
        self.exchange(&mut call)?;
        Ok(std::mem::take(&mut call.message))
    }

    /// What the monitor knows of an instance that would answer a call now. All the instances of a
    /// pool run the same program.
    pub fn identity(&self) -> Result<Identity> {
        let lane = self.pool.try_lease().map_or_else(|| self.queue(), Ok)?;
        Identity::of(&self.pool.regions.control, lane.peer.instance)
    }

    /// Replaces the call's message with the reply, and gives the lane on which it came.
    #[inline]
    fn exchange(&self, call: &mut Call<'_>) -> Result<Lease<'_>> {
        if call.entry.needs_auth {
            self.authenticate(&call.entry.name)?;
        }
        loop {
            let mut lane = self.pool.try_lease().map_or_else(|| self.queue(), Ok)?;
            call.send(&mut lane, Waiter::BLOCKING)?;
            while let Some(remaining) = lane.remaining() {
                lane.update(remaining)?;
            }
            if call.conclude(&mut lane)?.is_break() {
                return Ok(lane);
            }
        }
    }

    pub(super) fn queue(&self) -> Result<Lease<'_>> {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let place = self.pool.enqueue(self.patience, waker);
        loop {
            match place.advance()? {
                ControlFlow::Break(lease) => return Ok(lease),
                ControlFlow::Continue(pause) => thread::park_timeout(pause),
            }
        }
    }
}

/// The steps of a call that do not depend on how its caller waits.
pub(super) struct Call<'a> {
    pool: &'a Pool,
    pub(super) entry: &'a Entry,
    code: u16,
    /// The request, and in the end the reply.
    message: Vec<u8>,
    retries: u32,
    /// `None` for a message of plain bytes, whose pointers are not known.
    loan: Option<Loan>,
    /// The callee and its receipt, while the request is unanswered.
    unanswered: Option<(u64, Receipt)>,
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((callee, receipt)) = self.unanswered.take() {
            self.abandon(callee, receipt);
        }
    }
}

impl<'a> Call<'a> {
    #[inline]
    fn new(pool: &'a Pool, name: &str, message: Vec<u8>) -> Result<Self> {
        pool.regions.control.check_owner()?;
        let (entry, code) = pool
            .entries
            .iter()
            .zip(0..=u16::MAX)
            .find(|(entry, _)| entry.name == name)
            .ok_or_else(|| Error::Denied(format!("no grant to call `{}.{name}`", pool.domain)))?;
        Self {
            pool,
            entry,
            code,
            message,
            retries: pool.slots,
            loan: None,
            unanswered: None,
        }
        .within_limit()
    }

    #[inline]
    pub(super) fn encode(pool: &'a Pool, name: &str, arguments: &impl Serialize) -> Result<Self> {
        let mut call = Self::new(pool, name, Vec::with_capacity(64))?;
        let (encoded, loan) = Loan::collect(|| codec::encode(arguments, &mut call.message));
        call.loan = Some(loan);
        match encoded {
            Some(()) => call.within_limit(),
            None => Err(call.malformed("the arguments cannot be encoded")),
        }
    }

    #[inline]
    fn within_limit(self) -> Result<Self> {
        let (size, limit) = (self.message.len(), self.entry.max_message);
        if size <= limit {
            Ok(self)
        } else {
            Err(Error::TooLarge { size, limit })
        }
    }

    #[inline]
    pub(super) fn send(&mut self, lane: &mut Lane, linger: Duration) -> Result<()> {
        let sent = lane.end.send(self.code, &self.message);
        sent.ok_or_else(|| self.malformed("the request does not fit the channel"))?;
        lane.linger(linger, self.entry.deadline);
        self.unanswered =
            (lane.state != State::Answered).then(|| (lane.peer.instance, lane.end.receipt()));
        Ok(())
    }

    #[cold]
    fn abandon(&mut self, callee: u64, receipt: Receipt) {
        let regions = &self.pool.regions;
        let loan = self.loan.take().unwrap_or_else(|| regions.lend_all());
        if !loan.is_empty() {
            let control = &regions.control;
            control
                .abandoned
                .add(loan, callee, receipt, &|it| control.is_at_work(it));
        }
    }

    /// Takes in the reply once the waiting is over, or says to try another lane.
    #[inline]
    pub(super) fn conclude(&mut self, lane: &mut Lane) -> Result<ControlFlow<()>> {
        let domain = || self.pool.domain.clone();
        match lane.state {
            State::Answered => self.unanswered = None,
            // The instance had ended before this call, which therefore had no effect.
            State::Cut if !lane.end.begun() && self.retries > 0 => {
                self.retries -= 1;
                return Ok(ControlFlow::Continue(()));
            }
            State::Cut => return Err(Error::Crashed { domain: domain() }),
            State::Due(_) | State::Overdue => {
                let (entry, deadline) = (self.entry.name.clone(), self.entry.deadline);
                return Err(Error::Deadline {
                    domain: domain(),
                    entry,
                    deadline,
                });
            }
        }
        let outcome = lane.end.receive(self.entry.max_message, &mut self.message);
        Err(self.malformed(match outcome {
            Some(outcome::DONE) => return Ok(ControlFlow::Break(())),
            Some(outcome::DENIED) if self.entry.needs_auth => {
                return Err(self.pool.refused(&self.entry.name));
            }
            Some(outcome::BAD_REQUEST) => {
                "the callee rejected the request, for its types or a buffer out of reach"
            }
            Some(outcome::BAD_RESULT) => "the result exceeds `max_message` or cannot be encoded",
            _ => "the reply breaks the protocol",
        }))
    }

    #[inline]
    pub(super) fn decode<R: DeserializeOwned>(&self, lane: &Lane) -> Result<R> {
        let result = lane.peer.enter(|| codec::decode(&self.message));
        result.ok_or_else(|| {
            self.malformed("the reply has the wrong type, or holds a buffer out of reach")
        })
    }

    #[cold]
    fn malformed(&self, problem: &'static str) -> Error {
        let (domain, entry) = (self.pool.domain.clone(), self.entry.name.clone());
        Error::Malformed {
            domain,
            entry,
            problem,
        }
    }
}
