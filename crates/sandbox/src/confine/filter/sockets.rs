//! Which sockets a domain can have, and which of their calls the monitor has to see.

use nix::errno::Errno::{self, EACCES, EAFNOSUPPORT, EOPNOTSUPP, EPERM};
use syscalls::Sysno;

use super::super::bpf::Action::{Allow, Fail, Route};
use super::super::bpf::{Rule, Test};
use super::{Filter, Rules};

/// The part of a socket's type that is not flags.
const SOCKET_TYPE: i32 = 0xf;

/// The options that send a connection by way of a host or an interface of the sender's choice,
/// by level.
const SOURCE_ROUTES: [(i32, &[i32]); 3] = [
    (
        libc::SOL_SOCKET,
        &[libc::SO_BINDTODEVICE, libc::SO_BINDTOIFINDEX],
    ),
    (libc::IPPROTO_IP, &[libc::IP_OPTIONS]),
    (
        libc::IPPROTO_IPV6,
        &[
            libc::IPV6_RTHDR,
            libc::IPV6_2292RTHDR,
            libc::IPV6_2292PKTOPTIONS,
        ],
    ),
];

fn internet() -> Test {
    Test::one_of(0, &[libc::AF_INET, libc::AF_INET6])
}

pub(super) fn of_type(types: &[i32]) -> Test {
    Test::masked(1, SOCKET_TYPE, types)
}

/// Landlock's port rules do not see MPTCP, SCTP and the like.
pub(super) fn plain(kind: i32, protocol: i32) -> [Test; 3] {
    [
        internet(),
        of_type(&[kind]),
        Test::one_of(2, &[0, protocol]),
    ]
}

impl Filter {
    pub(super) fn sockets(&self, rules: &mut Rules) {
        let unix = || Test::one_of(0, &[libc::AF_UNIX]);

        rules.set([Sysno::socket], Fail(EAFNOSUPPORT));
        rules.except(Sysno::socket, [internet()], Fail(EACCES));
        let allow_unix = self.unix && !self.compute;
        rules.except(
            Sysno::socket,
            [unix()],
            if allow_unix { Allow } else { Fail(EACCES) },
        );
        let make = if self.monitor_makes_sockets {
            Route
        } else {
            Allow
        };
        if self.unix_grants {
            // These kinds go nowhere without `connect`, which the monitor then never lets through.
            let connected = of_type(&[libc::SOCK_STREAM, libc::SOCK_SEQPACKET]);
            rules.except(Sysno::socket, [unix(), connected], make);
        }
        if self.notifies {
            rules.except(Sysno::socket, [unix(), of_type(&[libc::SOCK_DGRAM])], Route);
            rules.set([Sysno::connect], Route);
        }
        if self.tcp {
            // Programs that prefer MPTCP fall back on this error.
            let stream = [internet(), of_type(&[libc::SOCK_STREAM])];
            rules.except(Sysno::socket, stream, Fail(Errno::EPROTONOSUPPORT));
            rules.except(
                Sysno::socket,
                plain(libc::SOCK_STREAM, libc::IPPROTO_TCP),
                make,
            );
        }
        if self.udp {
            rules.except(
                Sysno::socket,
                plain(libc::SOCK_DGRAM, libc::IPPROTO_UDP),
                Allow,
            );
        }
        if self.monitor_makes_sockets || self.by_address {
            rules.set([Sysno::bind, Sysno::connect], Route);
        }
        if self.connects_by_port && *rules.of(Sysno::connect) == Rule::always(Route) {
            // A signal can interrupt a routed call. These are the lengths of IPv4 and IPv6 addresses.
            rules.except(Sysno::connect, [Test::one_of(2, &[16, 28])], Allow);
        }
        for (level, options) in SOURCE_ROUTES.into_iter().filter(|_| self.by_address) {
            let tests = [Test::one_of(1, &[level]), Test::one_of(2, options)];
            rules.except(Sysno::setsockopt, tests, Fail(EPERM));
        }
        // Where its module is loaded, the "smc" layer turns a TCP socket into one that Landlock's
        // port rules do not see. A filter cannot read which layer is meant.
        let layer = [
            Test::one_of(1, &[libc::IPPROTO_TCP]),
            Test::one_of(2, &[libc::TCP_ULP]),
        ];
        rules.except(Sysno::setsockopt, layer, Fail(EPERM));

        rules.set([Sysno::socketpair], Fail(EACCES));
        if self.has(Sysno::socketpair) {
            // A datagram socket can send to any address, even when it is half of a pair.
            let any = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET, libc::SOCK_DGRAM];
            let types = if self.unix { &any[..] } else { &any[..2] };
            rules.except(Sysno::socketpair, [unix(), of_type(types)], Allow);
        }

        // Fast Open connects without `connect`, which is where Landlock looks.
        for (call, flags) in [
            (Sysno::sendto, 3),
            (Sysno::sendmsg, 2),
            (Sysno::sendmmsg, 3),
        ] {
            rules.set([call], Fail(EOPNOTSUPP));
            rules.except(call, [Test::lacks(flags, libc::MSG_FASTOPEN)], Allow);
        }
    }
}
