//! Whether a callee has missed a deadline.
//!
//! If a caller's word were enough, any domain could end another that it may call. So a report only
//! makes the monitor look. It asks the callee to answer what is waiting, and watches the callee's
//! status page, which no caller can touch. The callee is ended if by its own account it is in a
//! call that is past its deadline, or if it is in none and does not respond.

use std::time::Duration;

use difc_guest_sys::wait::now;
use difc_guest_sys::wire::Notice;

use super::calls::Server;
use super::{Broker, HOST, Offence};

/// How often a suspect is looked at, which is also as often as reports can make it work.
const REVIEW_EVERY: Duration = Duration::from_millis(10);
/// How long a callee that is in no call has to respond.
const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(2);

/// Times are on the monotonic clock.
#[derive(Debug, Default)]
pub(super) struct Trial {
    /// The last probe that was sent.
    probe: u64,
    /// Whether a report has come since then.
    reported: bool,
    /// When the probe was sent, or the callee was last seen in a call that still had time.
    excused: Duration,
    next_review: Duration,
}

impl Trial {
    pub(super) fn report(&mut self) {
        self.reported = true;
    }
}

enum Verdict {
    Cleared,
    Pending,
    Guilty,
}

impl Server {
    fn review(&mut self, now: Duration) -> Verdict {
        let trial = &mut self.trial;
        if now < trial.next_review {
            return Verdict::Pending;
        }
        trial.next_review = now + REVIEW_EVERY;
        // Read after the clock, so a call that is due was still running at a later time.
        match self.status.due() {
            Some(due) if due < now => return Verdict::Guilty,
            Some(_) => trial.excused = now,
            None => {}
        }
        if trial.probe != 0 && self.status.probed() != trial.probe {
            let silent = now > trial.excused + UNRESPONSIVE_AFTER;
            return if silent {
                Verdict::Guilty
            } else {
                Verdict::Pending
            };
        }
        if !std::mem::take(&mut trial.reported) {
            return Verdict::Cleared;
        }
        trial.probe += 1;
        trial.excused = now;
        let probe = Notice::Probe(trial.probe);
        self.notify(probe, Vec::new());
        Verdict::Pending
    }
}

impl Broker {
    /// Acts on a caller's report that its call has missed the deadline.
    pub(super) fn hear_overdue(&mut self, caller: u64, callee: u64) {
        // The host is trusted, and if it is the only caller, nobody else's call was in the way.
        let domain = self.guests.get(&callee).and_then(|guest| guest.party);
        let is_alone = |domain| self.rights.callers(domain).len() == 1 || self.is_spent(callee);
        let conclusive = caller == HOST && domain.is_some_and(is_alone);
        match self.server(callee) {
            Some(server) if conclusive && server.has_caller(caller) => {
                // So that a late answer does not win a condemned instance another call.
                server.cut(caller);
                self.condemn(callee, Offence::MissedDeadline);
            }
            _ => self.suspect(caller, callee),
        }
    }

    /// Looks into a callee, if the one who reports it is its caller.
    pub(super) fn suspect(&mut self, caller: u64, callee: u64) {
        if let Some(server) = self
            .server(callee)
            .filter(|server| server.has_caller(caller))
        {
            server.trial.report();
            self.suspects.insert(callee);
        }
    }

    /// Says how long it is until the next review.
    pub(super) fn review_suspects(&mut self) -> Option<Duration> {
        for id in std::mem::take(&mut self.suspects) {
            match self.server(id).map(|server| server.review(now())) {
                Some(Verdict::Pending) => drop(self.suspects.insert(id)),
                Some(Verdict::Guilty) => self.condemn(id, Offence::MissedDeadline),
                Some(Verdict::Cleared) | None => {}
            }
        }
        (!self.suspects.is_empty()).then_some(REVIEW_EVERY)
    }
}
