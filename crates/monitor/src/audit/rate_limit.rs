//! How fast a domain can make the log grow.
//!
//! The allowance is the domain's, so that a restart does not renew it. It comes back each hour, so that
//! a service which runs for months is still recorded.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::decision::Act;
use crate::decision::Who;
use crate::supervise::Event;
use difc_core::run::InstanceId;

const PERIOD: Duration = Duration::from_secs(3600);
const DOMAIN_BYTES: usize = 16 << 20;
/// What an instance gets whatever the others of its domain have done.
const INSTANCE_BYTES: usize = 4 << 10;

/// Each has an allowance for either verdict, so that a flood of the one hides none of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Matter {
    Call,
    Request,
    Authentication,
    Violation,
}

type Kind = (Matter, bool);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Allowance {
    Record,
    /// It is the instance's first of its kind to be left out in this period.
    Overflow {
        allowed: bool,
    },
    Omit,
}

#[derive(Debug)]
pub(super) struct RateLimit {
    since: Instant,
    domains: HashMap<(usize, Kind), usize>,
    instances: HashMap<InstanceId, HashMap<Kind, Spent>>,
}

#[derive(Debug, Default)]
struct Spent {
    bytes: usize,
    has_overflowed: bool,
}

impl RateLimit {
    pub(super) fn new(since: Instant) -> Self {
        Self {
            since,
            domains: HashMap::new(),
            instances: HashMap::new(),
        }
    }

    /// What becomes of an event whose record has this many bytes.
    pub(super) fn spend(&mut self, event: &Event, bytes: usize, now: Instant) -> Allowance {
        let Some((who, kind)) = classify(event) else {
            return Allowance::Record;
        };
        if now >= self.since + PERIOD {
            *self = Self::new(now);
        }
        let shared = self.domains.entry((who.domain, kind)).or_default();
        let own = self.instances.entry(who.instance).or_default();
        let own = own.entry(kind).or_default();
        if own.bytes + bytes <= INSTANCE_BYTES {
            own.bytes += bytes;
        } else if *shared < DOMAIN_BYTES {
            *shared += bytes;
        } else if std::mem::replace(&mut own.has_overflowed, true) {
            return Allowance::Omit;
        } else {
            return Allowance::Overflow { allowed: kind.1 };
        }
        Allowance::Record
    }

    pub(super) fn forget(&mut self, who: Who) {
        self.instances.remove(&who.instance);
    }
}

/// `None` for the events of which an instance has only a few.
fn classify(event: &Event) -> Option<(&Who, Kind)> {
    Some(match event {
        Event::Decided(who, decision) => {
            let matter = match decision.act {
                Act::Overflow => return None,
                Act::Read(_) | Act::Write(_) | Act::CreateOrRemove(_) | Act::Syscall(_) => {
                    Matter::Call
                }
                Act::Connect(_) | Act::Listen(_) | Act::LookUp(_) | Act::Request(_) => Matter::Call,
                _ => Matter::Request,
            };
            (who, (matter, decision.allowed))
        }
        Event::Authentication(who, attempt) => {
            (who, (Matter::Authentication, attempt.refusal.is_none()))
        }
        Event::Violation(who, _) => (who, (Matter::Violation, false)),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authentication;

    #[test]
    fn guesses_use_up_an_allowance_that_only_time_renews() {
        let attempt = |domain, instance, allowed: bool| {
            let mut record = Authentication::new("a.b".into(), "ada".into());
            record.refusal = (!allowed).then(String::new);
            Event::Authentication(
                Who {
                    instance: InstanceId(instance),
                    domain,
                },
                record,
            )
        };
        let start = Instant::now();
        let mut rate_limit = RateLimit::new(start);
        let mut recorded = |event: Event, now| {
            let mut allowances = std::iter::repeat_with(|| rate_limit.spend(&event, 1024, now));
            let mut allowances = Vec::from_iter(allowances.by_ref().take(20_000));
            allowances.retain(|allowance| *allowance != Allowance::Omit);
            assert!(matches!(allowances.pop(), Some(Allowance::Overflow { .. })));
            assert!(
                allowances
                    .iter()
                    .all(|allowance| *allowance == Allowance::Record)
            );
            allowances.len()
        };
        let whole = 4 + (16 << 10);
        assert_eq!(recorded(attempt(0, 2, false), start), whole);
        assert_eq!(recorded(attempt(0, 3, false), start + PERIOD / 2), 4);
        assert_eq!(recorded(attempt(0, 3, true), start), whole);
        assert_eq!(recorded(attempt(1, 4, false), start), whole);
        assert_eq!(recorded(attempt(0, 3, false), start + PERIOD), whole);
    }
}
