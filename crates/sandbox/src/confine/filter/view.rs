//! The calls that a private view makes harmless, so that they need neither a refusal nor the monitor.

use syscalls::Sysno::{
    self, flistxattr, fremovexattr, listxattr, llistxattr, lremovexattr, removexattr,
};

use super::super::bpf::Action::{self, Allow, Route};
use super::super::bpf::Test;
use super::super::calls;
use super::sockets::{of_type, plain};
use super::{Filter, Rules};

/// What a filter depends on in a view.
#[derive(Clone, Copy, Debug, Default)]
pub struct InView {
    pub own_ipc: bool,
    pub own_loopback: bool,
    /// It can hold a file that is on none of the view's mounts, which could not keep it from changing that file's mode.
    pub holds_outside_files: bool,
    /// Its TCP sockets start out on the real network, where only the monitor can make them.
    pub real_tcp: bool,
    /// The monitor answers its name look-ups, over UDP.
    pub resolves: bool,
}

impl Filter {
    pub(super) fn view(&self, view: InView, rules: &mut Rules, refusal: Action) {
        // A checkpoint's copies share their namespace with the template, which they must not reach.
        if !self.checkpoint {
            self.own_processes(rules);
        }
        if view.real_tcp {
            rules.except(
                Sysno::socket,
                plain(libc::SOCK_STREAM, libc::IPPROTO_TCP),
                Route,
            );
        }
        if self.compute {
            return;
        }
        if !view.holds_outside_files {
            self.own_files(rules, refusal);
        }
        if view.own_ipc {
            rules.set(calls::OWN_IPC.iter().copied(), Allow);
        }
        if view.own_loopback || view.resolves {
            rules.except(
                Sysno::socket,
                plain(libc::SOCK_DGRAM, libc::IPPROTO_UDP),
                Allow,
            );
        }
        if view.own_loopback {
            let routing = [
                Test::one_of(0, &[libc::AF_NETLINK]),
                of_type(&[libc::SOCK_RAW, libc::SOCK_DGRAM]),
                Test::one_of(2, &[libc::NETLINK_ROUTE]),
            ];
            rules.except(Sysno::socket, routing, Allow);
            rules.except(
                Sysno::ioctl,
                [Test::one_of(1, calls::IOCTL_INTERFACES)],
                Allow,
            );
            if !self.by_address {
                rules.set([Sysno::listen], Allow);
            }
        }
    }

    /// Every id in the namespace is the instance's, but for process 1.
    fn own_processes(&self, rules: &mut Rules) {
        let refusal = Action::Fail(nix::Error::EPERM);
        for &call in calls::ON_A_THREAD {
            rules.set([call], Allow);
            rules.except(call, [Test::one_of(0, &[1])], refusal);
        }
        for &(call, thread) in calls::ON_A_TARGET {
            rules.except(call, [Test::one_of(0, &[thread])], Allow);
            rules.except(call, [Test::one_of(1, &[1])], refusal);
        }
        if !self.compute {
            rules.set([Sysno::setpgid], Allow);
        }
    }

    /// All but its write grants is mounted read-only, so the kernel decides. An ACL still goes through the
    /// monitor: in the view other users have no ids, and a copy would lose their entries.
    fn own_files(&self, rules: &mut Rules, refusal: Action) {
        let nameless = [
            listxattr,
            llistxattr,
            flistxattr,
            removexattr,
            lremovexattr,
            fremovexattr,
        ];
        rules.set(calls::METADATA.iter().copied().chain(nameless), Allow);
        for &(call, mode) in calls::SETTING_A_MODE.iter().filter(|_| self.root) {
            rules.set([call], refusal);
            rules.except(call, [Test::lacks(mode, 0o6000)], Allow);
        }
    }
}
