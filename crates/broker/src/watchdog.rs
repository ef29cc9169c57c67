//! Whether a callee has missed a deadline.
//!
//! If a caller's word were enough, any domain could end another that it may call. So a report only
//! makes the broker look. It asks the callee to answer what is waiting, and watches the callee's
//! status page, which no caller can touch. The callee is ended if by its own account it is in a
//! call that is past its deadline, or if it is in none and does not respond.

use std::collections::HashSet;
use std::time::Duration;

use difc_core::run::InstanceId;
use difc_guest_sys::wait::now;
use difc_guest_sys::wire::Notice;

use crate::instances::Instances;
use crate::server::Server;

/// How often a suspect is looked at, which is also as often as reports can make it work.
const REVIEW_EVERY: Duration = Duration::from_millis(10);

/// How long a callee that is in no call has to respond.
const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct Watchdog {
    /// The instances that have been reported for not answering.
    suspects: HashSet<InstanceId>,
}

enum Health {
    Responsive,
    Unknown,
    Overdue,
}

impl Watchdog {
    pub(crate) fn suspect(&mut self, id: InstanceId, server: &mut Server) {
        server.probe.reported = true;
        self.suspects.insert(id);
    }

    /// Gives the suspects that have to be killed.
    pub(crate) fn review(&mut self, instances: &mut Instances) -> Vec<InstanceId> {
        let mut overdue = Vec::new();
        self.suspects.retain(|id| {
            let health = instances
                .server_mut(*id)
                .map(|server| examine(server, now()));
            overdue.extend(matches!(health, Some(Health::Overdue)).then_some(*id));
            matches!(health, Some(Health::Unknown))
        });
        overdue
    }

    pub(crate) fn next_review(&self) -> Option<Duration> {
        (!self.suspects.is_empty()).then_some(REVIEW_EVERY)
    }
}

fn examine(server: &mut Server, now: Duration) -> Health {
    let probe = &mut server.probe;
    if now < probe.next_review {
        return Health::Unknown;
    }
    probe.next_review = now + REVIEW_EVERY;
    // Read after the clock, so a call that is due was still running at a later time.
    match server.status.due() {
        Some(due) if due < now => return Health::Overdue,
        Some(_) => probe.silent_since = now,
        None => {}
    }
    if probe.last != 0 && server.status.probed() != probe.last {
        let silent = now > probe.silent_since + UNRESPONSIVE_AFTER;
        return if silent {
            Health::Overdue
        } else {
            Health::Unknown
        };
    }
    if !std::mem::take(&mut probe.reported) {
        return Health::Responsive;
    }
    probe.last += 1;
    probe.silent_since = now;
    let notice = Notice::Probe(probe.last);
    server.notify(notice, Vec::new());
    Health::Unknown
}
