//! The requests that set up a view's loopback interface, as rtnetlink(7) has them.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

const LOOPBACK_INDEX: [u8; 4] = 1_u32.to_ne_bytes();

/// `resolves` is for a view in which the monitor answers name look-ups.
pub(super) fn requests(resolves: bool) -> Vec<u8> {
    let up = libc::IFF_UP.to_ne_bytes();
    let mut all = message(
        libc::RTM_NEWLINK,
        &[[0; 4], LOOPBACK_INDEX, up, up].concat(),
    );
    if !resolves {
        return all;
    }
    // Every IPv4 address is local, so that a question reaches the monitor whichever server it is for.
    let route = [
        family(libc::AF_INET),
        0,
        0,
        0,
        libc::RT_TABLE_LOCAL,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_HOST,
        libc::RTN_LOCAL,
    ];
    all.extend(message(
        libc::RTM_NEWROUTE,
        &[
            &route[..],
            &[0; 4],
            &attribute(libc::RTA_OIF, &LOOPBACK_INDEX),
        ]
        .concat(),
    ));
    // glibc looks up no address of a family in which it has none but the usual loopback one.
    all.extend(address(
        libc::AF_INET,
        32,
        &Ipv4Addr::new(127, 0, 0, 2).octets(),
    ));
    if Path::new("/proc/sys/net/ipv6").exists() {
        all.extend(address(
            libc::AF_INET6,
            128,
            &Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2).octets(),
        ));
    }
    all
}

fn family(number: i32) -> u8 {
    number.to_le_bytes()[0]
}

fn address(number: i32, prefix: u8, octets: &[u8]) -> Vec<u8> {
    let header = [family(number), prefix, 0, libc::RT_SCOPE_HOST];
    message(
        libc::RTM_NEWADDR,
        &[
            &header[..],
            &LOOPBACK_INDEX,
            &attribute(libc::IFA_LOCAL, octets),
        ]
        .concat(),
    )
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    [
        &(4 + value.len()).to_le_bytes()[..2],
        &kind.to_le_bytes(),
        value,
    ]
    .concat()
}

fn message(kind: u16, body: &[u8]) -> Vec<u8> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_CREATE).to_le_bytes();
    [
        &(16 + body.len()).to_le_bytes()[..4],
        &kind.to_le_bytes(),
        &flags[..2],
        &[0; 8],
        body,
    ]
    .concat()
}
