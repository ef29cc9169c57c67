//! Finds out what the kernel denies an instance, which it does not tell anyone but root.
//!
//! The filter sends the monitor what it would have refused, and the monitor refuses it with the same
//! error. It also sends the calls that name a file. The monitor works out what Landlock will say, and
//! lets the call go on for Landlock to say it. So a wrong guess misreports, and allows nothing.

mod files;
mod lookups;

use nix::errno::Errno;
use nix::unistd::Pid;
use syscalls::Sysno;

use self::lookups::Decoys;
use crate::confine::bpf::Action;
use crate::confine::calls;
use crate::confine::filter::{Filter, Rules};
use crate::confine::shadow::ShadowRuleset;
use crate::net::Names;
use crate::observe::{Attempt, Denial, NETLINK, SyscallRemedy, UDP};
use crate::sys::notify::Answer;
use crate::unotify::{Caller, hosts};

/// What an instance is confined by, in a form that can be asked.
#[derive(Debug)]
pub(crate) struct Tracer {
    filter: Filter,
    rules: Rules,
    shadow: ShadowRuleset,
    /// The process that may read its own entries in /proc.
    first: Option<Pid>,
    decoys: Decoys,
}

impl Tracer {
    pub(crate) fn new(filter: Filter, shadow: ShadowRuleset, first: Option<Pid>) -> Self {
        Self {
            rules: filter.rules(true),
            filter,
            shadow,
            first,
            decoys: Decoys::default(),
        }
    }

    /// Answers a call as the filter would have, or gives `None` if that routes it anyway.
    pub(crate) fn observe(
        &self,
        caller: &Caller<'_>,
        names: &Names,
    ) -> Option<nix::Result<Answer>> {
        let action = self.rules.decide(caller.call, caller.args());
        if let Action::Fail(errno) = action {
            return Some(self.refuse(caller, errno));
        }
        if let Some(answer) = self.decoys.intercept(caller, names) {
            return Some(answer);
        }
        // The monitor may serve such a file itself, and asks us if it does not.
        if !(action == Action::Route && hosts::path_index(caller).is_some()) {
            self.observe_files(caller);
        }
        (action == Action::Allow).then_some(Ok(Answer::Continue))
    }

    pub(super) fn observe_files(&self, caller: &Caller<'_>) {
        files::observe(caller, &self.shadow, self.first);
    }

    fn refuse(&self, caller: &Caller<'_>, errno: Errno) -> nix::Result<Answer> {
        let (call, name) = (caller.call, caller.call.name());
        let is_udp = call == Sysno::socket && lookups::is_udp(caller);
        let is_internet = matches!(caller.int(0), libc::AF_INET | libc::AF_INET6);
        let is_denied = self.filter.deny.contains(&call);
        let mut denial = Denial::from(Attempt::Syscall(match call {
            _ if is_denied => name.to_owned(),
            Sysno::socket if is_udp => UDP.to_owned(),
            Sysno::socket if caller.int(0) == libc::AF_NETLINK => NETLINK.to_owned(),
            Sysno::socket | Sysno::socketpair => {
                let (family, kind, protocol) = (caller.int(0), caller.int(1) & 0xf, caller.int(2));
                format!("{name}, of family {family}, type {kind} and protocol {protocol}")
            }
            Sysno::ioctl | Sysno::fcntl => format!("{name} {:#x}", caller.int(1)),
            _ => name.to_owned(),
        }));
        denial.is_probe = !is_denied
            && match errno {
                Errno::EPERM => false,
                Errno::EACCES => is_udp || call == Sysno::socket && !is_internet,
                _ => true,
            };
        let mut laxer = self.filter.clone();
        laxer.allow.push(call);
        let would_help = !is_denied
            && Filter::can_allow(call)
            && laxer.rules(true).decide(call, caller.args()) != Action::Fail(errno);
        denial.remedy = match would_help {
            true => Some(SyscallRemedy::Allow(name)),
            false => is_denied.then_some(SyscallRemedy::StopDenying(name)),
        };
        let is_routing = call == Sysno::socket
            && caller.int(0) == libc::AF_NETLINK
            && caller.int(2) == libc::NETLINK_ROUTE;
        let view_would_help = !is_denied
            && !self.filter.compute
            && self.filter.view.is_none()
            && (is_routing || calls::OWN_IPC.contains(&call));
        caller.observer.denied(denial);
        match caller.is_learning() {
            true if would_help || view_would_help => Ok(Answer::Continue),
            _ if is_udp && !is_denied && !self.filter.compute => self.decoys.give(caller),
            _ => Err(errno),
        }
    }
}
