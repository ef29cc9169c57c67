//! The further calls that go to the monitor when a domain is traced. It answers each by the
//! ordinary rules, so nothing here changes what a domain can do.

use syscalls::Sysno;

use super::super::bpf::Action::{Allow, Fail, Route};
use super::super::bpf::{Rule, Test};
use super::super::calls;
use super::{Filter, Rules};

impl Filter {
    pub(super) fn trace(&self, rules: &mut Rules) {
        // Every program that starts a thread tries clone3 first, which is not worth a word.
        for call in Sysno::iter().filter(|call| *call != Sysno::clone3) {
            rules.of(call).route(|action| matches!(action, Fail(_)));
        }
        let opening = calls::OPENING.iter().map(|(call, ..)| call);
        let asking = calls::ASKING.iter().filter(|_| self.view.is_some());
        for &call in opening.chain(calls::ON_A_PATH).chain(asking) {
            rules.of(call).route(|_| true);
        }
        if self.compute || self.view.is_some() {
            return;
        }
        // What resolvers do with their sockets.
        for call in [Sysno::sendto, Sysno::sendmsg, Sysno::sendmmsg] {
            rules.of(call).route(|_| true);
        }
        let internet = Test::one_of(1, &[libc::IPPROTO_IP, libc::IPPROTO_IPV6]);
        rules.except(Sysno::setsockopt, [internet], Route);
        // Go asks with `write`. A question has from 16 to 511 bytes, and goes to no standard stream.
        if *rules.of(Sysno::write) == Rule::always(Allow) {
            rules.except(Sysno::write, [Test::lacks(2, !511)], Route);
            rules.except(Sysno::write, [Test::lacks(2, !15)], Allow);
            rules.except(Sysno::write, [Test::one_of(0, &[0, 1, 2])], Allow);
        }
    }
}
