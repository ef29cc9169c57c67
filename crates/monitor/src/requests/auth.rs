//! Calls above the caller's level.
//!
//! The caller asks for a permit, a thread of the monitor's consults the entry's `auth`, and the
//! callee redeems the permit before it runs the entry. A permit is good for one call.

use std::fmt;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use difc_guest_sys::wire::{MAX_SECRET, MAX_USER, Reply};
use nix::sys::socket::{
    AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, send, shutdown, socketpair,
};

use super::table::{Granted, Refusal, legal, plain};
use super::{Broker, Finding, Party};
use crate::auth::{AuthRequest, Authenticators};
use difc_sandbox::background;

/// For each domain, so that starting more instances brings no more threads or guesses.
const MAX_UNDECIDED: usize = 8;
/// For each instance. A further one takes the place of the oldest.
const MAX_PERMITS: usize = 64;
const PERMIT_LIFE: Duration = Duration::from_secs(60);

/// What an entry's `auth` said to a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Authentication {
    /// The entry, as `domain.entry`.
    pub entry: String,
    /// The name that the caller gave.
    pub user: String,
    /// Why it was refused, if it was. The caller is not told.
    pub refusal: Option<String>,
}

impl fmt::Display for Authentication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { entry, user, .. } = self;
        match &self.refusal {
            None => write!(f, "was let into `{entry}` as {user:?}"),
            Some(why) => write!(f, "was refused `{entry}` as {user:?}: {why}"),
        }
    }
}

#[derive(Debug)]
pub(super) struct Gate {
    authenticators: Arc<Authenticators>,
    undecided: Vec<Attempt>,
    permits: Vec<Permit>,
}

#[derive(Debug)]
struct Attempt {
    caller: (u64, Party),
    entry: (usize, usize),
    record: Authentication,
    verdict: Arc<OnceLock<Result<String, String>>>,
    /// Gets a byte if the caller is let in, and is closed either way.
    answer: OwnedFd,
}

#[derive(Debug)]
struct Permit {
    caller: u64,
    entry: (usize, usize),
    user: String,
    given: Instant,
}

impl Gate {
    pub(super) fn new(authenticators: Arc<Authenticators>) -> Self {
        Self {
            authenticators,
            undecided: Vec::new(),
            permits: Vec::new(),
        }
    }

    fn permit(&mut self, permit: Permit) {
        let (permits, caller) = (&mut self.permits, permit.caller);
        permits.retain(|permit| permit.given.elapsed() < PERMIT_LIFE);
        let held = Vec::from_iter((0..permits.len()).filter(|at| permits[*at].caller == caller));
        if held.len() == MAX_PERMITS {
            permits.remove(held[0]);
        }
        permits.push(permit);
    }
}

impl Broker {
    pub(super) fn authenticate(
        &mut self,
        caller: (u64, Party),
        (domain, entry): (String, String),
        (user, secret): (String, Vec<u8>),
    ) -> Granted {
        legal(user.len() <= MAX_USER && secret.len() <= MAX_SECRET)?;
        legal(!user.contains(char::is_control))?;
        let (callee, entries) = self
            .rights
            .entries(caller.1, &domain)
            .map_err(Refusal::Denied)?;
        legal(entries.iter().any(|it| it.name == entry && it.needs_auth))?;
        let place = (callee, self.entry_index(callee, &entry)?);
        let authenticator = self.gate.authenticators.get(&place).cloned();
        let authenticator = authenticator.ok_or(Refusal::Illegal)?;
        let undecided = self
            .gate
            .undecided
            .iter()
            .filter(|it| it.caller.1 == caller.1);
        if undecided.count() >= MAX_UNDECIDED {
            return plain(Reply::NotYet);
        }

        let record = Authentication {
            entry: format!("{domain}.{entry}"),
            user: user.clone(),
            refusal: None,
        };
        let request = AuthRequest {
            caller: self.rights.name(caller.1).unwrap_or_default().into(),
            instance: caller.0,
            level: self.rights.level(place).unwrap_or_default().into(),
            domain,
            entry,
            user,
            secret,
        };
        let (unix, flags) = (AddressFamily::Unix, SockFlag::SOCK_CLOEXEC);
        let (answer, theirs) =
            socketpair(unix, SockType::Stream, None, flags).map_err(io::Error::from)?;
        // Or the guest could queue descriptors there that are slow to close.
        shutdown(answer.as_raw_fd(), Shutdown::Read).map_err(io::Error::from)?;
        let verdict = Arc::<OnceLock<_>>::default();
        let (decided, bell) = (Arc::clone(&verdict), Arc::clone(&self.bell));
        background::spawn("difc-auth", None, move || {
            decided.get_or_init(|| authenticator.decide(&request));
            let _ = bell.write(1);
        })?;
        self.gate.undecided.push(Attempt {
            caller,
            entry: place,
            record,
            verdict,
            answer,
        });
        Ok((Reply::Noted, vec![theirs]))
    }

    /// Records each new verdict, and only then lets its caller know.
    pub(super) fn conclude_attempts(&mut self) {
        for mut attempt in std::mem::take(&mut self.gate.undecided) {
            let caller = attempt.caller.0;
            match attempt.verdict.get().cloned() {
                None => {
                    self.gate.undecided.push(attempt);
                    continue;
                }
                Some(Ok(user)) => {
                    let (entry, given) = (attempt.entry, Instant::now());
                    self.gate.permit(Permit {
                        caller,
                        entry,
                        user,
                        given,
                    });
                    let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
                    let _ = send(attempt.answer.as_raw_fd(), &[1], flags);
                }
                Some(Err(why)) => attempt.record.refusal = Some(why),
            }
            self.findings
                .push((caller, Finding::Authentication(attempt.record)));
        }
    }

    /// Uses up a caller's permit for an entry of `callee`. Only an instance that it has a channel
    /// to may, since the name is the caller's data, and another could be of another label or tenant.
    pub(super) fn redeem(
        &mut self,
        (id, callee): (u64, usize),
        caller: u64,
        entry: &str,
    ) -> Granted {
        let entry = (callee, self.entry_index(callee, entry)?);
        if !self.server(id).is_some_and(|it| it.has_caller(caller)) {
            return plain(Reply::Permit(None));
        }
        let permits = &mut self.gate.permits;
        let fits = |permit: &Permit| {
            (permit.caller, permit.entry) == (caller, entry) && permit.given.elapsed() < PERMIT_LIFE
        };
        let permit = permits.iter().position(fits).map(|at| permits.remove(at));
        plain(Reply::Permit(permit.map(|permit| permit.user)))
    }

    /// Checks a level that a program states for one of its entries against the policy.
    pub(super) fn expect_level(&self, domain: usize, entry: &str, level: &str) -> Granted {
        // The policy may leave an entry out, and then nobody can call it.
        let Ok(index) = self.entry_index(domain, entry) else {
            return plain(Reply::Noted);
        };
        let decided = self.rights.level((domain, index));
        if decided == Some(level) {
            return plain(Reply::Noted);
        }
        let name = &self.rights.domain(domain).name.value;
        let decided = decided.map_or("none".into(), |level| format!("`{level}`"));
        Err(Refusal::Denied(format!(
            "the program gives `{name}.{entry}` the level `{level}`, and the policy gives it \
             {decided}; if the program is right, state `level = \"{level}\"` on that entry"
        )))
    }

    fn entry_index(&self, domain: usize, name: &str) -> Result<usize, Refusal> {
        let mut entries = self.rights.domain(domain).entries.iter();
        entries
            .position(|entry| entry.name.value == name)
            .ok_or(Refusal::Illegal)
    }
}
