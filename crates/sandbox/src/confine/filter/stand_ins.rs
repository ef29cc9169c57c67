//! The rules that take the place of what an older Landlock lacks. `unotify::stand_ins` answers the calls
//! that they route.

use nix::errno::Errno::{self, EACCES, EPERM};
use syscalls::Sysno;

use super::super::bpf::Action::{self, Allow, Fail};
use super::super::bpf::{Rule, Test};
use super::super::calls;
use super::{Filter, Rules};

/// What an instance needs, and Landlock cannot do for it on this kernel.
#[derive(Clone, Debug, Default)]
pub struct StandIns {
    pub truncation: bool,
    /// It can hold a TCP socket of the real network, so no `bind` or `connect` is ever let through.
    pub ports: bool,
    /// It may set terminals, and can open others through a read grant. These are the device numbers of its own.
    pub terminals: Option<Vec<u64>>,
    /// One of those may be its controlling terminal, whose foreground it was not granted.
    pub foreground: bool,
    pub signals: bool,
    /// It can also hold a terminal, which would signal its foreground group for it.
    pub terminal_signals: bool,
}

impl Filter {
    pub(super) fn stand_in(&self, rules: &mut Rules, route: impl Fn(Errno) -> Action) {
        let is_allowed = |rules: &mut Rules, call: Sysno| *rules.of(call) == Rule::always(Allow);
        if self.stand_ins.truncation {
            if is_allowed(rules, Sysno::truncate) {
                rules.set([Sysno::truncate], route(EACCES));
            }
            // Landlock would ask only for the right to read.
            for &(call, flags, _) in calls::OPENING {
                let Some(flags) = flags else { continue };
                let emptying = Test::masked(flags, libc::O_TRUNC | 3, &[libc::O_TRUNC]);
                rules.except(call, [emptying], Fail(EACCES));
            }
        }
        // A domain with a network grant has these routed already.
        for call in [Sysno::bind, Sysno::connect] {
            if self.stand_ins.ports && is_allowed(rules, call) {
                rules.set([call], Fail(EACCES));
            }
        }
        if self.stand_ins.terminals.is_some() {
            let setting = Test::one_of(1, calls::IOCTL_TERMINAL_MODES);
            rules.except(Sysno::ioctl, [setting], route(EACCES));
        }
        if self.stand_ins.foreground {
            rules.except(
                Sysno::ioctl,
                [Test::one_of(1, &[calls::TIOCSPGRP])],
                Fail(EACCES),
            );
        }
        if !self.stand_ins.signals {
            return;
        }
        // A PID namespace leaves only its process 1 to guard, and the caller's group, which may reach outside.
        let is_alone_in_namespace = self.view.is_some() && !self.checkpoint;
        for &call in calls::SIGNALLING {
            if !is_allowed(rules, call) {
                continue;
            }
            if is_alone_in_namespace && call != Sysno::pidfd_send_signal {
                rules.except(call, [Test::one_of(0, &[0, 1])], route(EPERM));
            } else {
                rules.set([call], route(EPERM));
            }
        }
        let owner = |test: Test| [Test::one_of(1, &[libc::F_SETOWN]), test];
        if is_alone_in_namespace {
            rules.except(Sysno::fcntl, owner(Test::one_of(2, &[1])), Fail(EPERM));
        } else {
            rules.except(Sysno::fcntl, owner(Test::lacks(2, i32::MIN)), route(EPERM));
        }
    }
}
