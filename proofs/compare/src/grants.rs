//! Generated paths, addresses and grants. They come from small pools, so that they often meet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use difc_core::labels::{Mode, Site};
use difc_core::net::{Address, DNS_PORT, Endpoint, LOCALHOST};
use difc_core::origin::Span;
use difc_core::paths::Subtree;
use difc_core::spec::{Files, Grant, Opened, Own, Resource, Stream, Via};

use crate::random::Random;

const PLAIN: &str = "/a /a /a/x /a/x /a/x/y /a/y /ab /b /b/x /tmp /tmp/x";
const SPECIAL: &str = "/ / / /dev /dev/null /dev/tty /dev/pts/0 /dev/sda /dev/video0 /proc /proc/self \
                       /proc/1/x /proc/thread-self /proc/cpuinfo";
const DEVICES: &str = "full random urandom zero console pts block disk/x dm-0 hda loop0 mapper md0 \
                       mmcblk0 nvme0n1 vda xvda shm";
const HOLES: &str = "x x y x/y a a/x dev proc tmp";
const PORTS: [u16; 3] = [DNS_PORT, 80, 80];

fn one_of(random: &mut Random, pool: &str) -> PathBuf {
    random.pick(&Vec::from_iter(pool.split(' '))).into()
}

pub fn path(random: &mut Random) -> PathBuf {
    match random.below(100) {
        0..86 => one_of(random, PLAIN),
        86..98 => one_of(random, SPECIAL),
        _ => PathBuf::from("/dev").join(one_of(random, DEVICES)),
    }
}

pub fn subtree(random: &mut Random) -> Subtree {
    let mut tree = Subtree::whole(path(random));
    if random.percent(50) {
        tree.holes = random.up_to(3, |it| tree.root.join(one_of(it, HOLES)));
    }
    tree
}

pub fn endpoint(random: &mut Random) -> Endpoint {
    let port = random.pick(&PORTS);
    let addresses: [IpAddr; 4] = [
        Ipv4Addr::LOCALHOST.into(),
        Ipv6Addr::LOCALHOST.into(),
        Ipv4Addr::UNSPECIFIED.into(),
        Ipv4Addr::new(192, 0, 2, 1).into(),
    ];
    if random.percent(60) {
        Endpoint::named(
            random.pick(&["a.example", "a.example", LOCALHOST]).into(),
            port,
        )
    } else {
        SocketAddr::new(random.pick(&addresses), port).into()
    }
}

fn address(random: &mut Random, sites: &[Site]) -> Address {
    match random.below(9) {
        0 => Address::Port(random.pick(&PORTS)),
        1..4 if !sites.is_empty() => Address::Endpoint(random.pick(sites).endpoint),
        1..5 => Address::Endpoint(endpoint(random)),
        5 => Address::Unix(path(random)),
        _ => Address::Unix("/a/x".into()),
    }
}

fn stream(random: &mut Random, domains: usize) -> Stream {
    match random.below(12) {
        0 => random.pick(&[Stream::Null, Stream::Spawner, Stream::FromPipe]),
        1 | 2 => Stream::Terminal,
        3 => Stream::Inherited,
        4 => Stream::Systemd(String::new()),
        5 | 6 => Stream::ToFile {
            path: path(random),
            append: false,
        },
        _ => Stream::ToPipe(random.below(domains)),
    }
}

fn internal(random: &mut Random) -> Resource {
    random.pick(&[
        Resource::OwnProc,
        Resource::Own(Own::Proc),
        Resource::EphemeralPort,
        Resource::Hosts,
        Resource::Interfaces,
        Resource::OwnSockets,
        Resource::NotifySocket,
        Resource::ControlSocket { always: true },
    ])
}

pub fn grant(random: &mut Random, domains: usize, sites: &[Site]) -> Grant {
    let resource = match random.below(32) {
        0..13 => Resource::Files(Files {
            tree: subtree(random),
            mode: random.pick(&[Mode::Read, Mode::Read, Mode::Load, Mode::Both, Mode::Both]),
            opened: random.pick(&[Opened::AtLaunch, Opened::AtLaunch, Opened::OnRequest]),
            optional: false,
            passed_to: Vec::new(),
            exposed: Vec::new(),
        }),
        13..18 => Resource::Descriptor(random.pick(&[0, 1, 1, 2, 3]), stream(random, domains)),
        18..21 => match address(random, sites) {
            Address::Endpoint(endpoint)
                if endpoint.name().is_some() && domains.is_multiple_of(2) =>
            {
                Resource::Http(difc_core::spec::HttpRule {
                    tls: true,
                    endpoint,
                    path: "/".into(),
                    methods: Vec::new(),
                    headers: Vec::new(),
                    ca: None,
                })
            }
            address => Resource::Connect(address),
        },
        21 | 22 => Resource::Listen(address(random, sites)),
        23 => Resource::System,
        24 | 25 => Resource::Scratch,
        26 => Resource::Device(path(random)),
        27 => Resource::Report(path(random)),
        28 => Resource::Accept(random.pick(&PORTS)),
        29 | 30 => random.pick(&[
            Resource::Terminal,
            Resource::Device("/dev/tty".into()),
            Resource::NameServers { udp: true },
        ]),
        _ => internal(random),
    };
    Grant {
        resource,
        // The verdicts are the same for each key that makes a grant.
        via: Via::Read,
        origin: Span::NONE,
    }
}
