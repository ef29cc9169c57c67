//! Answers that are put off, so that a slow request does not hold up the others of its process.

use std::collections::HashMap;

use difc_core::run::InstanceId;
use difc_guest_sys::channel::Lifeline;
use difc_guest_sys::wire::Reply;

use crate::answer::{Answer, Granted, Refusal};
use crate::rights::HOST;

/// A process that has a control socket. An instance's first has the instance's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProcessId(pub u64);

impl ProcessId {
    pub(crate) fn first(id: InstanceId) -> Self {
        Self(id.0)
    }

    /// Far above any instance's id, and within the 63 bits in which a mutex names its holder.
    pub(crate) fn of_fork(random: u64) -> Self {
        Self(1 << 62 | random >> 3)
    }
}

/// One request of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Asker {
    pub id: InstanceId,
    pub process: ProcessId,
    /// Present if the answer may be put off.
    pub ticket: Option<u64>,
}

impl Asker {
    pub(crate) fn is_fork(self) -> bool {
        self.process != ProcessId::first(self.id)
    }
}

/// How many answers to an instance can be put off at once, each of which may cost a thread. It has to wait for a further one.
pub(crate) fn most(id: InstanceId) -> usize {
    if id == HOST { 64 } else { 8 }
}

#[derive(Debug)]
enum State {
    /// Dropping this tells the guest to collect.
    Awaited {
        _lifeline: Lifeline,
    },
    Ready(Answer),
}

#[derive(Debug, Default)]
pub(crate) struct Later(HashMap<u64, (ProcessId, State)>);

impl Later {
    /// What to tell the guest for now, if this answer can be put off and has not been yet.
    pub(crate) fn put_off(&mut self, asker: Asker) -> Option<Answer> {
        let ticket = asker
            .ticket
            .filter(|ticket| !self.0.contains_key(ticket) && self.0.len() < most(asker.id))?;
        let (_lifeline, watched) = Lifeline::new().ok()?;
        self.0
            .insert(ticket, (asker.process, State::Awaited { _lifeline }));
        Some((Reply::Later { ticket }, vec![watched]))
    }

    /// Keeps an answer that was put off, and gives back any other.
    pub(crate) fn keep(&mut self, asker: Asker, answer: Answer) -> Option<Answer> {
        let Some((_, state)) = asker.ticket.and_then(|ticket| self.0.get_mut(&ticket)) else {
            return Some(answer);
        };
        *state = State::Ready(answer);
        None
    }

    pub(crate) fn collect(&mut self, ticket: u64) -> Granted {
        match self.0.remove(&ticket) {
            Some((_, State::Ready(answer))) => Ok(answer),
            _ => Err(Refusal::Illegal),
        }
    }

    pub(crate) fn forget(&mut self, process: ProcessId) {
        self.0.retain(|_, (asker, _)| *asker != process);
    }
}
