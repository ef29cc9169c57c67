//! Instances that have ended while a call of theirs may still be at work on memory that they lent.

use std::collections::HashMap;

/// By instance id.
#[derive(Debug, Default)]
pub(super) struct Departed(HashMap<u64, Caller>);

#[derive(Debug)]
struct Caller {
    /// The instances that may be in a call from it, or have left a call of their own at work.
    callees: Vec<u64>,
    /// Whether its arenas would have been freed by now.
    arenas_are_due: bool,
}

impl Departed {
    pub(super) fn contains(&self, id: u64) -> bool {
        self.0.contains_key(&id)
    }

    /// Notes the end of an instance. Gives those whose arenas can now be freed.
    pub(super) fn add(&mut self, id: u64, callees: Vec<u64>) -> Vec<u64> {
        if callees.is_empty() {
            return self.release(id, None);
        }
        self.0.insert(
            id,
            Caller {
                callees,
                arenas_are_due: false,
            },
        );
        Vec::new()
    }

    /// Says whether the arenas of `id` have to wait. If so, a later method gives `id`.
    pub(super) fn defer_arenas(&mut self, id: u64) -> bool {
        self.0
            .get_mut(&id)
            .map(|caller| caller.arenas_are_due = true)
            .is_some()
    }

    /// Notes that `callee` no longer works for the caller `only`, or for any. Gives the instances
    /// whose arenas can now be freed.
    pub(super) fn release(&mut self, callee: u64, only: Option<u64>) -> Vec<u64> {
        let (mut pending, mut due) = (vec![(callee, only)], Vec::new());
        while let Some((callee, only)) = pending.pop() {
            let finished = self.0.extract_if(|id, caller| {
                if only.is_none_or(|only| only == *id) {
                    caller.callees.retain(|other| *other != callee);
                }
                caller.callees.is_empty()
            });
            for (id, caller) in finished {
                pending.push((id, None));
                due.extend(caller.arenas_are_due.then_some(id));
            }
        }
        due
    }
}
