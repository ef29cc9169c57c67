//! Makes the launcher stand in for its programs: what it is sent goes to them, and when they stop
//! it stops, so that a shell sees one job.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::routing::{ENDING, Effect, Route};
use crate::children::reap_orphans;
use crate::decision::Who;
use crate::error::Error;
use crate::plan::{Blueprint, Plan};
use crate::supervise::{Instance, Supervisor};
use difc_sandbox::procfs;
use difc_sandbox::sys::sentinel::PgrpSentinel;
use difc_sandbox::sys::signals::{self, SignalState};

/// Signals that are about the launcher itself.
const OWN: [Signal; 9] = [
    Signal::SIGCHLD,
    Signal::SIGPIPE,
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
    Signal::SIGTRAP,
    Signal::SIGSYS,
    Signal::SIGXFSZ,
];

const STOPS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

#[derive(Debug)]
pub(super) struct Forwarder {
    pub inherited: SignalState,
    fd: SignalFd,
    sentinel: Option<PgrpSentinel>,
    /// Whether Ctrl-C was typed.
    interrupted: bool,
    /// The last signal that asked for the end.
    pub ended_by: Option<i32>,
    /// The domains that such signals are to stop.
    pub to_stop: Vec<usize>,
    /// What TERM is to do to these instances, once the domains that came after theirs have ended.
    held: Vec<(Who, Effect)>,
    /// Whether the launcher itself was told to stop, and not yet to go on.
    suspended: bool,
}

impl Forwarder {
    /// Blocks the signals for good. Those that arrive during the launch are passed on after it.
    pub(super) fn new() -> Result<Self, Error> {
        let inherited = difc_sandbox::sys::signals::inherited();
        let mut set = signals::all_of_programs();
        OWN.into_iter().for_each(|signal| set.remove(signal));
        if is_init() {
            set.add(Signal::SIGCHLD);
        }
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        // With SIGXFSZ blocked, a write past the limit on file sizes fails, as on a full disk.
        let fd = (set | Signal::SIGXFSZ)
            .thread_block()
            .and_then(|()| SignalFd::with_flags(&set, flags));
        let fd = fd.map_err(|errno| Error::cannot("take over signals", errno))?;
        Ok(Self {
            inherited,
            fd,
            sentinel: None,
            interrupted: false,
            ended_by: None,
            to_stop: Vec::new(),
            held: Vec::new(),
            suspended: false,
        })
    }

    /// From now on, what is sent to our process group reaches the domains in it by itself.
    pub(super) fn launched(&mut self) -> Result<(), Error> {
        self.sentinel =
            Some(PgrpSentinel::start().map_err(|errno| Error::cannot("start a process", errno))?);
        if is_init() {
            reap_orphans();
        }
        Ok(())
    }

    /// Passes on each pending signal to the domains that it is for. True if one asks for the end.
    pub(super) fn forward(&mut self, supervisor: &Supervisor, blueprint: &Blueprint) -> bool {
        let mut is_asked = false;
        let (instances, plans, main) = (supervisor.instances(), &blueprint.plans, blueprint.main);
        let main_waits = main.is_some_and(|main| supervisor.is_waiting(main));
        let is_main = |instance: &Instance| Some(instance.who().domain) == main;
        let main_runs = instances
            .iter()
            .any(|instance| is_main(instance) && instance.is_running());
        while let Ok(Some(info)) = self.fd.read_signal() {
            let (signal, sender) = (
                info.ssi_signo.cast_signed(),
                Pid::from_raw(info.ssi_pid.cast_signed()),
            );
            if signal == libc::SIGCHLD {
                reap_orphans();
                continue;
            }
            self.interrupted |= signal == libc::SIGINT && info.ssi_code == libc::SI_KERNEL;
            let route = Route::new(signal, plans);
            self.ended_by = route.asks_for_the_end().then_some(signal).or(self.ended_by);
            is_asked |= route.asks_for_the_end();
            self.suspended = STOPS.contains(&signal) || self.suspended && signal != libc::SIGCONT;
            // Keepers are outside the group, so what reached one too was sent to difc by name.
            let to_group = self.group_was_sent(signal)
                && !instances
                    .iter()
                    .take(1)
                    .any(|instance| instance.keeper_was_sent(signal));
            // A keeper wakes us because its domain is running again.
            if signal == libc::SIGCONT
                && instances.iter().any(|instance| instance.is_kept_by(sender))
            {
                continue;
            }
            let stands_in = !main_runs && (!main_waits || route.asks_for_the_end());
            // A second TERM waits for nothing.
            let is_ordered = signal == libc::SIGTERM && stands_in && self.held.is_empty();
            for instance in instances {
                let domain = instance.who().domain;
                let effect = match signal {
                    libc::SIGCONT | libc::SIGTSTP if instance.is_foreground() => Effect::PassedOn,
                    libc::SIGCONT | libc::SIGTSTP => Effect::Nothing,
                    _ => route.effect(&plans[domain], is_main(instance), stands_in),
                };
                match effect {
                    Effect::PassedOn if to_group && instance.is_in_our_group() => {}
                    Effect::PassedOn | Effect::Stopped
                        if is_ordered && is_followed(domain, instances, plans) =>
                    {
                        self.held.push((instance.who(), effect))
                    }
                    Effect::PassedOn if to_group && instance.is_foreground() => {
                        instance.signal_group(signal)
                    }
                    Effect::PassedOn => instance.signal(signal),
                    Effect::Stopped => self.to_stop.push(domain),
                    Effect::Nothing => {}
                }
            }
        }
        is_asked
    }

    /// Delivers the TERMs whose turn has come.
    pub(super) fn release_held(&mut self, instances: &[Instance], plans: &[Plan]) {
        for (who, effect) in self
            .held
            .extract_if(.., |(who, _)| !is_followed(who.domain, instances, plans))
        {
            match instances
                .iter()
                .find(|instance| instance.who().instance == who.instance)
            {
                Some(instance) if effect == Effect::PassedOn => instance.signal(libc::SIGTERM),
                Some(_) => self.to_stop.push(who.domain),
                None => {}
            }
        }
    }

    /// The same, once no domain is left.
    pub(super) fn poll_for_end(&mut self) -> bool {
        let pending = std::iter::from_fn(|| self.fd.read_signal().ok()?);
        let signals = pending.map(|info| info.ssi_signo.cast_signed());
        let last = signals.filter(|signal| ENDING.contains(signal)).last();
        self.ended_by = last.or(self.ended_by);
        last.is_some()
    }

    /// Ends this process for the signal that asked for it.
    pub(super) fn exit(&self) -> ! {
        self.follow_interrupt();
        std::process::exit(128 + self.ended_by.unwrap_or(libc::SIGTERM))
    }

    /// Lets the signals that ask for the end have their usual effect again.
    pub(super) fn release(&self) {
        let ending = ENDING.into_iter().flat_map(Signal::try_from);
        let _ = SigSet::from_iter(ending).thread_unblock();
    }

    fn group_was_sent(&self, signal: i32) -> bool {
        let Some(sentinel) = &self.sentinel else {
            return false;
        };
        // A later stop wipes out the sentinel's SIGCONT, and passing ours on would undo that stop.
        let both_have = |stop| {
            [sentinel.pid(), Pid::this()].map(|pid| procfs::is_pending(pid, stop)) == [true; 2]
        };
        sentinel.saw(signal) || signal == libc::SIGCONT && STOPS.into_iter().any(both_have)
    }

    /// Stops the launcher with `signal` if every domain in the foreground is stopped, and returns
    /// when it is continued. The other domains pause with it.
    pub(super) fn follow_stop(&self, signal: i32, instances: &[Instance], plans: &[Plan]) {
        // Else a domain could stop one process, and its others would outrun their limits.
        if !self.suspended && plans.iter().any(|plan| plan.service.needs_watching()) {
            return;
        }
        let (foreground, others): (Vec<&Instance>, Vec<&Instance>) = instances
            .iter()
            .filter(|instance| instance.is_running())
            .partition(|instance| instance.is_foreground());
        let all_stopped =
            || !foreground.is_empty() && foreground.iter().all(|instance| instance.is_stopped());
        // With no terminal, nobody is there to go on, and `main` could hang the others by stopping.
        let may_pause = others.is_empty() || std::fs::File::open("/dev/tty").is_ok();
        let (Ok(stop), true) = (Signal::try_from(signal), may_pause && all_stopped()) else {
            return;
        };
        others
            .iter()
            .for_each(|instance| instance.signal(libc::SIGSTOP));
        // A stop signal may have cancelled our copy of an earlier SIGCONT, but not the sentinel's.
        let _ = self
            .sentinel
            .as_ref()
            .map(|sentinel| sentinel.saw(libc::SIGCONT));
        if all_stopped() {
            suffer(stop);
        }
        others
            .iter()
            .for_each(|instance| instance.signal(libc::SIGCONT));
    }

    /// A shell ends a script at Ctrl-C only if the command dies of it, so do as the program did.
    pub(super) fn follow_interrupt(&self) {
        if self.interrupted {
            suffer(Signal::SIGINT);
        }
    }
}

/// Whether orphans become our children, as those of `kubectl exec` do.
fn is_init() -> bool {
    std::process::id() == 1
}

/// Whether a domain that came after this one still runs.
fn is_followed(domain: usize, instances: &[Instance], plans: &[Plan]) -> bool {
    instances.iter().any(|other| {
        other.is_running() && plans[other.who().domain].service.after.contains(&domain)
    })
}

/// Lets a signal have its default effect on this process.
fn suffer(signal: Signal) {
    signals::reset(signal as i32);
    let _ = raise(signal);
    let set = SigSet::from(signal);
    let _ = set.thread_unblock().and_then(|()| set.thread_block());
}

impl AsFd for Forwarder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
