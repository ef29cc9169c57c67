//! The part of a request that a guest can make slow, such as following a path or hashing a program.
//!
//! It runs on a thread of its own, while the loop answers others. It decides nothing: labels may
//! change meanwhile, so whatever rests on them is judged again when it is back.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};

use difc_core::run::{Rules, quota};
use difc_sandbox::{background, deferred_close};
use nix::sys::eventfd::EventFd;

use crate::answer::{Refusal, legal};
use crate::instances::Instances;
use crate::later::{self, Asker};
use crate::rights::Requester;

/// How many tasks the ended instances of one domain may leave behind, as a file system that hangs
/// would have them do.
const MAX_LEFT_BEHIND: usize = 64;

/// Each task comes back with a `C`.
#[derive(Debug)]
pub(crate) struct BlockingTasks<C> {
    rules: Arc<Rules>,
    /// By the request that waits for it: whose each is, and how many bytes of input it holds.
    running: HashMap<Asker, (Requester, usize)>,
    sender: mpsc::Sender<(Asker, C)>,
    completed: mpsc::Receiver<(Asker, C)>,
    bell: Arc<EventFd>,
}

impl<C: Send + 'static> BlockingTasks<C> {
    pub(crate) fn new(rules: &Arc<Rules>, bell: &Arc<EventFd>) -> Self {
        let (sender, completed) = mpsc::channel();
        Self {
            rules: Arc::clone(rules),
            running: HashMap::new(),
            sender,
            completed,
            bell: Arc::clone(bell),
        }
    }

    pub(crate) fn bytes_of(&self, party: Requester) -> usize {
        self.running
            .values()
            .filter(|(owner, _)| *owner == party)
            .map(|(_, bytes)| bytes)
            .sum()
    }

    pub(crate) fn is_running(&self, asker: Asker) -> bool {
        self.running.contains_key(&asker)
    }

    /// Whose task it would be. A request that cannot be undone asks this before it acts.
    pub(crate) fn may_start(
        &self,
        instances: &Instances,
        asker: Asker,
    ) -> Result<Requester, Refusal> {
        let party = instances.get(asker.id)?.party;
        let of_instance = self.running.keys().filter(|other| other.id == asker.id);
        let own = of_instance
            .clone()
            .filter(|other| other.process == asker.process)
            .count();
        legal(!self.running.contains_key(&asker) && own <= later::most(asker.id))?;
        self.rules.within(
            party,
            of_instance.count(),
            later::most(asker.id) + quota::FORKS,
            "slow requests of one instance",
        )?;
        let left_behind = self.running.iter().filter(|(asker, (owner, _))| {
            *owner == party
                && (instances.connected(asker.id).is_none()
                    || instances.control(asker.process).is_none())
        });
        self.rules.within(
            party,
            left_behind.count(),
            MAX_LEFT_BEHIND,
            "unfinished requests of instances that have ended",
        )?;
        Ok(party)
    }

    /// `work` holds `bytes` of input.
    pub(crate) fn start(
        &mut self,
        instances: &Instances,
        asker: Asker,
        bytes: usize,
        work: impl FnOnce() -> C + Send + 'static,
    ) -> Result<(), Refusal> {
        let party = self.may_start(instances, asker)?;
        let (sender, bell) = (self.sender.clone(), Arc::clone(&self.bell));
        background::spawn("difc-task", None, move || {
            let _ = sender.send((asker, work()));
            let _ = bell.write(1);
        })?;
        self.running.insert(asker, (party, bytes));
        Ok(())
    }

    /// Those that have come back so far, unless their instances have ended.
    pub(crate) fn take_completed(&mut self, instances: &Instances) -> Vec<(Asker, C)> {
        let mut wanted = Vec::new();
        for (asker, completion) in self.completed.try_iter() {
            self.running.remove(&asker);
            match instances.connected(asker.id) {
                Some(_) => wanted.push((asker, completion)),
                None => deferred_close::close(completion),
            }
        }
        wanted
    }
}
