//! The part of a request that a guest can make slow, such as following a path or hashing a program.
//!
//! It runs on a thread of its own, while the loop answers others. It decides nothing: labels may
//! change meanwhile, so whatever rests on them is judged again when it is back.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};

use super::table::{Refusal, legal};
use super::{Broker, Party};
use difc_sandbox::{aside, background};

/// How many errands the ended instances of one domain may leave behind, as a file system that hangs
/// would have them do.
const MAX_LEFT_BEHIND: usize = 64;

type Sequel = Box<dyn FnOnce(&mut Broker) + Send>;

#[derive(Debug)]
pub(super) struct Errands {
    /// By the instance that waits for it: whose each is, and how many bytes of input it holds.
    running: HashMap<u64, (Party, usize)>,
    sender: mpsc::Sender<(u64, Sequel)>,
    back: mpsc::Receiver<(u64, Sequel)>,
}

impl Errands {
    pub(super) fn new() -> Self {
        let (sender, back) = mpsc::channel();
        Self {
            running: HashMap::new(),
            sender,
            back,
        }
    }

    pub(super) fn bytes_of(&self, party: Party) -> impl Iterator<Item = usize> {
        let theirs = self.running.values().filter(move |it| it.0 == party);
        theirs.map(|(_, bytes)| *bytes)
    }
}

impl Broker {
    /// Whose errand it would be. A request that cannot be undone asks this before it acts.
    pub(super) fn may_run_errand(&mut self, id: u64) -> Result<Party, Refusal> {
        let party = self.guests.get(&id).ok_or(Refusal::Illegal)?.party;
        let Errands { running, .. } = &self.errands;
        legal(!running.contains_key(&id))?;
        let left_behind = running
            .iter()
            .filter(|(asker, it)| it.0 == party && !self.guests.contains_key(asker));
        let what = "unfinished requests of instances that have ended";
        (self.run).within(party, left_behind.count(), MAX_LEFT_BEHIND, what)?;
        Ok(party)
    }

    /// Does `work`, which holds `bytes` of input, aside. `then` goes on with the request, unless the
    /// instance has ended by then.
    pub(super) fn run_errand<T: Send + 'static>(
        &mut self,
        (id, bytes): (u64, usize),
        work: impl FnOnce() -> T + Send + 'static,
        then: impl FnOnce(&mut Self, T) + Send + 'static,
    ) -> Result<(), Refusal> {
        let party = self.may_run_errand(id)?;
        let (sender, bell) = (self.errands.sender.clone(), Arc::clone(&self.bell));
        let errand = move || {
            let result = work();
            let _ = sender.send((id, Box::new(move |broker| then(broker, result))));
            let _ = bell.write(1);
        };
        background::spawn("difc-errand", None, errand)?;
        self.errands.running.insert(id, (party, bytes));
        Ok(())
    }

    pub(super) fn conclude_errands(&mut self) {
        // Not those that these start, which could keep the loop here.
        for (id, sequel) in Vec::from_iter(self.errands.back.try_iter()) {
            self.errands.running.remove(&id);
            if self.guests.contains_key(&id) {
                sequel(self);
            } else {
                aside::close(sequel);
            }
        }
    }
}
