//! Which domains get a signal that is sent to the launcher.

use crate::plan::Plan;

/// Signals by which a user asks for the end.
pub(super) const ENDING: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// Those that `main` gets even if another domain lists them.
const FOR_MAIN: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGWINCH];

/// What a signal does to a domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Nothing,
    PassedOn,
    /// It is ended as its `stop` says.
    Stopped,
}

/// One signal, as a policy takes it.
#[derive(Debug)]
pub(super) struct Route {
    signal: i32,
    /// Whether some domain has given it a meaning of its own, as a server does that reloads on HUP.
    is_claimed: bool,
}

impl Route {
    pub(super) fn new(signal: i32, plans: &[Plan]) -> Self {
        let always_ends = matches!(signal, libc::SIGINT | libc::SIGTERM);
        Self {
            signal,
            is_claimed: !always_ends && plans.iter().any(|plan| plan.service.lists(signal)),
        }
    }

    pub(super) fn asks_for_the_end(&self) -> bool {
        ENDING.contains(&self.signal) && !self.is_claimed
    }

    /// A domain `stands_in` if there is no running `main` to take the signal.
    pub(super) fn effect(&self, plan: &Plan, is_main: bool, stands_in: bool) -> Effect {
        let (signal, service) = (self.signal, &plan.service);
        let by_default = match self.is_claimed {
            true => is_main && FOR_MAIN.contains(&signal),
            false => is_main || stands_in,
        };
        let stops = match service.signals {
            Some(_) => self.asks_for_the_end(),
            None => service.is_managed && matches!(signal, libc::SIGINT | libc::SIGTERM),
        };
        if service.lists(signal) || by_default && !stops && service.signals.is_none() {
            Effect::PassedOn
        } else if by_default && stops {
            Effect::Stopped
        } else {
            Effect::Nothing
        }
    }
}
