//! One call, in the steps that do not depend on how its caller waits.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use difc_guest_sys::channel::{Receipt, outcome};
use difc_guest_sys::run::MAX_ATTACHMENTS;
use difc_guest_sys::wire::{Ending, Entry, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attachments::{self, Attachment};
use super::lane::{Lane, State};
use super::pool::Pool;
use super::{Peer, codec};
use crate::memory::Loan;
use crate::{Error, Result, background};

pub(super) struct Call<'a> {
    pool: &'a Pool,
    pub(super) entry: &'a Entry,
    code: u16,
    /// The request, and in the end the reply.
    pub(super) message: Vec<u8>,
    pub(super) attachments: Option<Arc<[Attachment]>>,
    attached: Option<Arc<Attached>>,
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

/// Attachments that wait in the monitor for a callee. Those that it has not taken are withdrawn when this is dropped,
/// which is after they were given, even if the call's future is dropped meanwhile.
struct Attached(Arc<[Attachment]>, Arc<Peer>);

impl Drop for Attached {
    fn drop(&mut self) {
        let Self(attachments, peer) = self;
        for attachment in attachments.iter() {
            peer.regions.control.tell(&Request::Detach {
                peer: peer.instance,
                key: attachment.key,
            });
        }
    }
}

impl<'a> Call<'a> {
    /// It is filled in where it stands, because each move of it shows in a short call's time.
    #[inline]
    pub(super) fn new(pool: &'a Pool, (entry, code): (&'a Entry, u16)) -> Self {
        Self {
            pool,
            entry,
            code,
            message: Vec::new(),
            attachments: None,
            attached: None,
            retries: pool.slots,
            loan: None,
            unanswered: None,
        }
    }

    #[inline]
    pub(super) fn encode(&mut self, arguments: &impl Serialize) -> Result<()> {
        let mut message = Vec::with_capacity(64);
        let ((encoded, attached), loan) =
            Loan::collect(|| attachments::collect(|| codec::encode(arguments, &mut message)));
        self.loan = Some(loan);
        encoded.ok_or_else(|| self.malformed("the arguments cannot be encoded"))?;
        self.fill(message, attached)
    }

    #[inline]
    pub(super) fn fill(&mut self, message: Vec<u8>, attached: Vec<Attachment>) -> Result<()> {
        let (size, limit) = (message.len(), self.entry.max_message);
        if size > limit {
            return Err(Error::TooLarge { size, limit });
        }
        self.message = message;
        if !attached.is_empty() {
            self.attachments = Some(attached.into());
        }
        Ok(())
    }

    /// What gives the monitor its attachments for the instance on `lane`, and says whether that still runs.
    pub(super) fn attach(
        &mut self,
        lane: &Lane,
    ) -> Option<impl FnOnce() -> Result<bool> + Send + use<>> {
        let attached = Arc::new(Attached(self.attachments.clone()?, Arc::clone(&lane.peer)));
        self.attached = Some(Arc::clone(&attached));
        let entry = self.entry.name.clone();
        Some(move || {
            let Attached(attachments, peer) = &*attached;
            if attachments.len() > MAX_ATTACHMENTS {
                return Err(Error::Quota(format!(
                    "a call can have at most {MAX_ATTACHMENTS} streams and files"
                )));
            }
            attachments.iter().try_fold(true, |runs, attachment| {
                Ok(runs && attachment.send(&peer.regions.control, peer.instance, &entry)?)
            })
        })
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
        if !loan.is_empty() && regions.control.abandoned().add(loan, callee, receipt) {
            let control = Arc::clone(&regions.control);
            let _ = background::spawn("difc-loans", move || {
                control
                    .abandoned()
                    .review(&|callee| control.is_at_work(callee))
            });
        }
    }

    /// Takes in the reply once the waiting is over, or says to try another lane.
    #[inline]
    pub(super) fn conclude(&mut self, lane: &mut Lane) -> Result<ControlFlow<()>> {
        let (domain, instance) = (&self.pool.domain, lane.peer.instance);
        match lane.state {
            State::Answered => self.unanswered = None,
            // The instance had ended before this call, which therefore had no effect.
            State::Cut if !lane.end.begun() && self.retries > 0 => {
                self.retries -= 1;
                return Ok(ControlFlow::Continue(()));
            }
            State::Cut => {
                let mut ending = Ending::default();
                ending.instance = instance;
                return Err(Error::crashed(domain, ending));
            }
            State::Due(_) | State::Overdue => {
                return Err(Error::deadline(
                    domain,
                    &self.entry.name,
                    self.entry.deadline,
                    instance,
                ));
            }
        }
        let outcome = lane.end.receive(self.entry.max_message, &mut self.message);
        Err(self.malformed(match outcome {
            Some(outcome::DONE) => return Ok(ControlFlow::Break(())),
            Some(outcome::DENIED) if self.entry.needs_auth => {
                return Err(Error::refused(domain, &self.entry.name));
            }
            Some(outcome::BAD_REQUEST) => {
                "the callee rejected the request, for its types, a buffer out of reach or its quota of streams"
            }
            Some(outcome::BAD_RESULT) => "the result exceeds `max_message` or cannot be encoded",
            _ => "the reply breaks the protocol",
        }))
    }

    #[inline]
    pub(super) fn decode<R: DeserializeOwned>(&self, lane: &Lane) -> Result<R> {
        let result = lane.peer.enter(|| codec::decode(&self.message));
        result.ok_or_else(|| self.undecodable())
    }

    #[cold]
    pub(super) fn undecodable(&self) -> Error {
        self.malformed("the reply has the wrong type, or holds a buffer out of reach")
    }

    #[cold]
    fn malformed(&self, problem: &'static str) -> Error {
        Error::malformed(&self.pool.domain, &self.entry.name, problem)
    }
}
