//! Calls above the caller's level.
//!
//! The caller asks for a permit, a thread of the monitor's consults the entry's `auth`, and the
//! callee redeems the permit before it runs the entry. A permit is good for one call.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io};

use difc_core::run::InstanceId;
use difc_guest_sys::wire::{MAX_SECRET, MAX_USER, Reply};
use difc_sandbox::background;
use nix::sys::eventfd::EventFd;
use nix::sys::socket::{
    AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, send, shutdown, socketpair,
};

use crate::answer::{Granted, Refusal, denied, legal, plain};
use crate::findings::{Authentication, Finding};
use crate::instances::Instances;
use crate::later::ProcessId;
use crate::rights::{Requester, Rights};

/// For each domain, so that starting more instances brings no more threads or guesses.
const MAX_UNDECIDED: usize = 8;

/// For each instance. A further one takes the place of the oldest.
const MAX_PERMITS: usize = 64;

const PERMIT_LIFE: Duration = Duration::from_secs(60);

/// A domain's attempt to call an entry above its level.
#[derive(Clone)]
#[non_exhaustive]
pub struct AuthRequest {
    /// The calling domain.
    pub caller: String,
    /// The calling instance.
    pub instance: u64,
    /// The domain that it calls.
    pub domain: String,
    /// The entry that it calls.
    pub entry: String,
    /// The level of that entry.
    pub level: String,
    /// Who the caller says is asking. It has no control characters, and may be empty.
    pub user: String,
    /// What the caller offers as proof. It may be empty.
    pub secret: Vec<u8>,
}

impl fmt::Debug for AuthRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuthRequest")
            .field("caller", &self.caller)
            .field("domain", &self.domain)
            .field("entry", &self.entry)
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

/// An entry's `auth`.
pub trait Authenticator: fmt::Debug + Send + Sync {
    /// The name of the user, or the reason for refusing. It may take long.
    fn decide(&self, request: &AuthRequest) -> Result<String, String>;
}

/// By the positions of domain and entry.
pub type Authenticators = HashMap<(usize, usize), Arc<dyn Authenticator>>;

#[derive(Debug)]
pub(crate) struct Permits {
    rights: Arc<Rights>,
    authenticators: Authenticators,
    bell: Arc<EventFd>,
    undecided: Vec<Attempt>,
    permits: Vec<Permit>,
}

#[derive(Debug)]
struct Attempt {
    caller: (InstanceId, Requester),
    process: ProcessId,
    entry: (usize, usize),
    record: Authentication,
    verdict: Arc<OnceLock<Result<String, String>>>,
    /// Gets a byte if the caller is let in, and is closed either way.
    answer: OwnedFd,
}

#[derive(Debug)]
struct Permit {
    caller: InstanceId,
    /// Two workers of one instance may act for different users.
    process: ProcessId,
    entry: (usize, usize),
    user: String,
    given: Instant,
}

impl Permits {
    pub(crate) fn new(
        rights: &Arc<Rights>,
        authenticators: Authenticators,
        bell: &Arc<EventFd>,
    ) -> Self {
        Self {
            rights: Arc::clone(rights),
            authenticators,
            bell: Arc::clone(bell),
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

    pub(crate) fn authenticate(
        &mut self,
        caller: (InstanceId, Requester),
        process: ProcessId,
        (domain, entry): (String, String),
        (user, secret): (String, Vec<u8>),
    ) -> Granted {
        legal(user.len() <= MAX_USER && secret.len() <= MAX_SECRET)?;
        legal(!user.contains(char::is_control))?;
        let callee = self.rights.named(&domain)?;
        let entries = self.rights.entries(caller.1, callee)?;
        legal(
            entries
                .iter()
                .any(|allowed| allowed.name == entry && allowed.needs_auth),
        )?;
        let place = self.rights.entry(callee, &entry)?;
        let authenticator = self.authenticators.get(&place).cloned();
        let authenticator = authenticator.ok_or(Refusal::Illegal)?;
        let undecided = self
            .undecided
            .iter()
            .filter(|attempt| attempt.caller.1 == caller.1);
        if undecided.count() >= MAX_UNDECIDED {
            return plain(Reply::NotYet);
        }

        let record = Authentication::new(format!("{domain}.{entry}"), user.clone());
        let request = AuthRequest {
            caller: self.rights.name(caller.1).unwrap_or_default().into(),
            instance: caller.0.0,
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
        self.undecided.push(Attempt {
            caller,
            process,
            entry: place,
            record,
            verdict,
            answer,
        });
        Ok((Reply::Noted, vec![theirs]))
    }

    /// Records each new verdict, and only then lets its caller know.
    pub(crate) fn conclude_attempts(&mut self, instances: &mut Instances) {
        for mut attempt in std::mem::take(&mut self.undecided) {
            let caller = attempt.caller.0;
            match attempt.verdict.get().cloned() {
                None => {
                    self.undecided.push(attempt);
                    continue;
                }
                Some(Ok(user)) => {
                    let (entry, given) = (attempt.entry, Instant::now());
                    self.permit(Permit {
                        caller,
                        process: attempt.process,
                        entry,
                        user,
                        given,
                    });
                    let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
                    let _ = send(attempt.answer.as_raw_fd(), &[1], flags);
                }
                Some(Err(why)) => attempt.record.refusal = Some(why),
            }
            instances.report(caller, Finding::Authentication(attempt.record));
        }
    }

    /// Uses up a caller's permit for an entry of `callee`. Only an instance that it has a channel
    /// to may, since the name is the caller's data, and another could be of another label or tenant.
    pub(crate) fn redeem(
        &mut self,
        instances: &Instances,
        (id, callee): (InstanceId, usize),
        (caller, channel): (InstanceId, u16),
        entry: &str,
    ) -> Granted {
        let entry = self.rights.entry(callee, entry)?;
        let Some(process) = instances
            .server(id)
            .and_then(|server| server.process_on(caller, channel.into()))
        else {
            return plain(Reply::Permit(None));
        };
        let permits = &mut self.permits;
        let fits = |permit: &Permit| {
            (permit.process, permit.entry) == (process, entry)
                && permit.given.elapsed() < PERMIT_LIFE
        };
        let permit = permits.iter().position(fits).map(|at| permits.remove(at));
        plain(Reply::Permit(permit.map(|permit| permit.user)))
    }
}

/// Checks a level that a program states for one of its entries against the policy.
pub(crate) fn expect_level(rights: &Rights, domain: usize, entry: &str, level: &str) -> Granted {
    // The policy may leave an entry out, and then nobody can call it.
    let Ok(place) = rights.entry(domain, entry) else {
        return plain(Reply::Noted);
    };
    let decided = rights.level(place);
    if decided == Some(level) {
        return plain(Reply::Noted);
    }
    let name = &rights.domain(domain).name.value;
    let decided = decided.map_or("none".into(), |level| format!("`{level}`"));
    denied(format!(
        "the program gives `{name}.{entry}` the level `{level}`, and the policy gives it \
             {decided}; if the program is right, state `level = \"{level}\"` on that entry"
    ))
}
