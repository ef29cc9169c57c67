//! The shipped seccomp filter, rule by rule, as the kernel runs it in a domain.

use std::collections::HashMap;

use libc::{
    AF_INET, AF_INET6, AF_TIPC, AF_UNIX, CLONE_FILES, CLONE_FS, CLONE_NEWCGROUP, CLONE_NEWIPC,
    CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWUTS, CLONE_SYSVSEM,
    CLONE_THREAD, EACCES, EAFNOSUPPORT, EBUSY, EINVAL, ENOSYS, ENOTTY, EOPNOTSUPP, EPERM,
    EPROTONOSUPPORT, IP_OPTIONS, IPPROTO_ICMP, IPPROTO_IP, IPPROTO_IPV6, IPPROTO_MPTCP,
    IPPROTO_SCTP, IPPROTO_TCP, IPPROTO_UDPLITE, IPV6_2292PKTOPTIONS, IPV6_2292RTHDR, IPV6_RTHDR,
    MSG_FASTOPEN, O_CREAT, O_EXCL, O_RDWR, O_TMPFILE, SIGCHLD, SIGSYS, SO_BINDTODEVICE,
    SO_BINDTOIFINDEX, SO_REUSEADDR, SOCK_CLOEXEC, SOCK_DGRAM, SOCK_NONBLOCK, SOCK_RAW,
    SOCK_SEQPACKET, SOCK_STREAM, SOL_SOCKET,
};
use nix::errno::Errno;

use super::probe::Verdict::{self, Fails, Kernel, Monitor, Passes};
use super::probe::{Case, NUMBERS, build, case, check};
use crate::not_run::not_run;
use crate::support::{Bench, as_each_user, landlock_abi};

/// The last call that difc knows of.
const NEWEST: i64 = 469;

fn every_number(compute: bool) -> Vec<Case> {
    let errno = |name: &str| (1..200).find(|it| format!("{:?}", Errno::from_raw(*it)) == name);
    let mut listed = HashMap::new();
    for line in include_str!("calls.txt").lines() {
        let mut words = line.split_whitespace();
        let verdict = match words.next() {
            None | Some("#") => continue,
            Some("attribute") if compute => Fails(EOPNOTSUPP),
            Some("general" | "monitor") if compute => continue,
            Some("kernel" | "general") => Kernel,
            Some("monitor" | "attribute") => Monitor,
            Some(name) => Fails(errno(name).unwrap()),
        };
        let number = |word: &str| match word.split_once('=') {
            Some((_, number)) => number.parse().ok(),
            None => NUMBERS.get(word).copied(),
        };
        listed.extend(words.filter_map(number).map(|number| (number, verdict)));
    }
    let stand_ins = [
        (3, "truncate", Monitor),
        (4, "bind connect", Fails(EACCES)),
        (6, "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal", Monitor),
    ];
    let abi = landlock_abi();
    for (_, calls, verdict) in stand_ins.into_iter().filter(|(since, ..)| abi < *since) {
        for call in calls.split(' ') {
            listed.entry(NUMBERS[call]).and_modify(|old| *old = verdict);
        }
    }
    let is_known = |number| match number {
        ..424 => NUMBERS.values().any(|it| *it == number),
        _ => number <= NEWEST,
    };
    // The kernel shows these to no filter, and they work only from its own trampolines.
    let is_probe = |number: &i64| cfg!(target_arch = "x86_64") && matches!(number, 335 | 336);
    let numbers = (0..1024).filter(|number| !is_probe(number)).map(|number| {
        let otherwise = Fails(if is_known(number) { EPERM } else { ENOSYS });
        (
            number,
            Vec::new(),
            *listed.get(&number).unwrap_or(&otherwise),
        )
    });
    numbers.collect()
}

#[test]
fn every_call_number() {
    as_each_user(|bench| {
        build(bench);
        check(bench, "", &every_number(false));
        check(bench, "syscalls = 'compute'", &every_number(true));
    });
}

fn processes() -> Vec<Case> {
    let mut cases = vec![
        case("clone", &[SIGCHLD], Kernel),
        case("unshare", &[CLONE_FILES | CLONE_FS | CLONE_SYSVSEM], Kernel),
        case("unshare", &[0x80], Fails(EPERM)),
        case("seccomp", &[1, 1], Kernel),
        case("seccomp", &[1, 8], Fails(EBUSY)),
        case("seccomp", &[1, 8 | 1], Fails(EBUSY)),
        case("setpgid", &[0, 7], Monitor),
    ];
    let namespaces = [CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC];
    for flag in [CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET]
        .iter()
        .chain(&namespaces)
    {
        cases.push(case("clone", &[flag | CLONE_THREAD], Fails(EPERM)));
        cases.extend(["clone", "unshare"].map(|call| case(call, &[*flag], Fails(EPERM))));
    }
    let on_a_thread = "prlimit64 sched_getaffinity sched_setaffinity sched_getattr sched_setattr \
        sched_getparam sched_setparam sched_getscheduler sched_setscheduler sched_rr_get_interval";
    let on_a_thread = on_a_thread.split(' ');
    cases.extend(on_a_thread.map(|call| case(call, &[7], Monitor)));
    for (call, thread) in [
        ("getpriority", 0),
        ("setpriority", 0),
        ("ioprio_get", 1),
        ("ioprio_set", 1),
    ] {
        cases.extend([
            case(call, &[thread, 0], Kernel),
            case(call, &[thread, 7], Monitor),
            // A group, and a user.
            case(call, &[thread + 1, 0], Fails(EPERM)),
            case(call, &[thread + 2, 0], Fails(EPERM)),
        ]);
    }
    cases
}

fn files(is_root: bool) -> Vec<Case> {
    let set_id = if is_root { Fails(EPERM) } else { Kernel };
    let owner = if landlock_abi() >= 6 { Kernel } else { Monitor };
let mut cases = vec![
        case("openat", &[0, 0, 3], Fails(EACCES)), case("openat", &[0, 0, libc::O_TRUNC], from_abi(3)), case("openat", &[0, 0, libc::O_TRUNC | O_RDWR], Kernel),
        case("openat", &[0, 0, O_RDWR, 0o4755], Kernel),
        case("openat", &[0, 0, O_CREAT, 0o1777], Kernel),
        // This goes to the monitor only where there is one, and so looks like the kernel's.
        case("openat", &[0, 0, O_TMPFILE | O_RDWR | O_EXCL], Kernel),
        #[cfg(target_arch = "x86_64")]
        case("open", &[0, 3], Fails(EACCES)),
    ];
    for mode in [0o4755, 0o2755] {
        cases.extend([
            case("openat", &[0, 0, O_CREAT, mode], set_id),
            case("openat", &[0, 0, O_TMPFILE | O_RDWR, mode], set_id),
            case("mknodat", &[0, 0, mode], set_id),
        ]);
        #[cfg(target_arch = "x86_64")]
        cases.extend([
            case("open", &[0, O_CREAT, mode], set_id),
            case("creat", &[0, mode], set_id),
            case("mknod", &[0, mode], set_id),
        ]);
    }
    for command in (0..64).chain(1024..1088).filter(|it| *it != libc::F_SETOWN) {
        let is_listed = matches!(command, 0..=11 | 16 | 36..=38 | 1025 | 1027 | 1028 | 1030..=1034);
        let verdict = if is_listed { Kernel } else { Fails(EINVAL) };
        cases.push(case("fcntl", &[0, command], verdict));
    }
    cases.push(case("fcntl", &[0, libc::F_SETOWN, 7], owner));
    cases.push(case("fcntl", &[0, libc::F_SETOWN, -7], Fails(EPERM)));
    // All of the terminal's, among them TIOCSTI (0x12), TIOCLINUX (0x1c) and TIOCSETD (0x23).
    for request in 0..0x100 {
        let is_listed = matches!(request, 0x01..=0x0b | 0x0e..=0x11 | 0x13..=0x18 | 0x1b)
            || matches!(request, 0x20..=0x22 | 0x24 | 0x25 | 0x29 | 0x41 | 0x50..=0x52);
        let verdict = if is_listed { Kernel } else { Fails(ENOTTY) };
        cases.push(case("ioctl", &[0, 0x5400 + request], verdict));
    }
    let requests: [(&[i64], Verdict); 2] = [
        // Cloning and mapping files, their flags, disks, entropy, urgent data, and more for terminals.
        (
            &[
                0x4004_9409,
                0x4020_940d,
                0xc020_660b,
                0x8008_6601,
                0x8008_1272,
                0x1268,
                0x8004_5200,
                0x8905,
                0x802c_542a,
                0x402c_542b,
                0x402c_542c,
                0x402c_542d,
                0x8004_5430,
                0x4004_5431,
            ],
            Kernel,
        ),
        // Setting flags, deduplicating, verity, interfaces, a pidfd's facts, and TIOCSTI in disguise.
        (
            &[
                0x4008_6602,
                0xc018_9436,
                0x4080_6685,
                0x8912,
                0xc040_ff0b,
                1 << 32 | 0x5412,
            ],
            Fails(ENOTTY),
        ),
    ];
    for (requests, verdict) in requests {
        cases.extend(
            requests
                .iter()
                .map(|it| (NUMBERS["ioctl"], vec![0, *it], verdict)),
        );
    }
    cases
}

/// What depends on the kernel: before that ABI, Landlock cannot limit it.
fn from_abi(abi: u32) -> Verdict {
    if landlock_abi() >= abi {
        Kernel
    } else {
        Fails(EACCES)
    }
}

fn sockets() -> Vec<Case> {
    let unix = from_abi(9);
    let family = |family| match family {
        AF_UNIX => unix,
        AF_INET | AF_INET6 => Fails(EACCES),
        _ => Fails(EAFNOSUPPORT),
    };
    let mut cases =
        Vec::from_iter((0..64).map(|it| case("socket", &[it, SOCK_STREAM], family(it))));
    cases.extend([
        case("socket", &[AF_INET, SOCK_DGRAM], Fails(EACCES)),
        case("socketpair", &[AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC], Kernel),
        case("socketpair", &[AF_UNIX, SOCK_SEQPACKET], Kernel),
        case("socketpair", &[AF_UNIX, SOCK_DGRAM], unix),
        case("socketpair", &[AF_UNIX, SOCK_RAW], Fails(EACCES)),
        case("socketpair", &[AF_TIPC, SOCK_STREAM], Fails(EACCES)),
        case("setsockopt", &[0, IPPROTO_TCP, libc::TCP_NODELAY], Kernel),
        case("setsockopt", &[0, IPPROTO_TCP, libc::TCP_ULP], Fails(EPERM)),
        case("sendto", &[0, 0, 0, MSG_FASTOPEN | 1], Fails(EOPNOTSUPP)),
        case("sendmsg", &[0, 0, MSG_FASTOPEN], Fails(EOPNOTSUPP)),
        case("sendmmsg", &[0, 0, 0, MSG_FASTOPEN], Fails(EOPNOTSUPP)),
    ]);
    cases
}

#[test]
fn every_rule_on_arguments() {
    as_each_user(|bench| {
        build(bench);
        check(
            bench,
            "",
            &[processes(), files(bench.is_root()), sockets()].concat(),
        );
    });
}

#[test]
fn the_rules_that_grants_and_keys_bring() {
    let bench = Bench::new(None);
    build(&bench);
    let internet = |tcp: Verdict, udp: Verdict| {
        let cases = [AF_INET, AF_INET6].map(|family| {
            [
                case("socket", &[family, SOCK_STREAM | SOCK_NONBLOCK], tcp),
                case("socket", &[family, SOCK_STREAM, IPPROTO_TCP], tcp),
                case(
                    "socket",
                    &[family, SOCK_STREAM, IPPROTO_MPTCP],
                    Fails(EPROTONOSUPPORT),
                ),
                case(
                    "socket",
                    &[family, SOCK_STREAM, IPPROTO_SCTP],
                    Fails(EPROTONOSUPPORT),
                ),
                case("socket", &[family, SOCK_DGRAM], udp),
                case("socket", &[family, SOCK_DGRAM, IPPROTO_ICMP], Fails(EACCES)),
                case(
                    "socket",
                    &[family, SOCK_DGRAM, IPPROTO_UDPLITE],
                    Fails(EACCES),
                ),
                case("socket", &[family, SOCK_SEQPACKET], Fails(EACCES)),
                case("socket", &[family, SOCK_RAW], Fails(EACCES)),
            ]
        });
        cases.concat()
    };
    let tcp = if landlock_abi() >= 4 { Kernel } else { Passes };
 check(&bench, "connect = [443]", &internet(tcp, from_abi(10)));

    let mut by_address = internet(Passes, Fails(EACCES));
    by_address.push(case("setsockopt", &[0, SOL_SOCKET, SO_REUSEADDR], Passes));
    for (level, options) in [
        (SOL_SOCKET, &[SO_BINDTODEVICE, SO_BINDTOIFINDEX][..]),
        (IPPROTO_IP, &[IP_OPTIONS]),
        (
            IPPROTO_IPV6,
            &[IPV6_RTHDR, IPV6_2292RTHDR, IPV6_2292PKTOPTIONS],
        ),
    ] {
        let refused = |option: &i32| case("setsockopt", &[0, level, *option], Fails(EPERM));
        by_address.extend(options.iter().map(refused));
    }
    check(&bench, "connect = ['127.0.0.1:1']", &by_address);

    let thread = case("clone", &[CLONE_THREAD], Kernel);
    let process = |verdict| case("clone", &[SIGCHLD], verdict);
    let alone = [
        thread.clone(),
        process(Monitor),
        case("clone", &[CLONE_NEWUSER], Fails(EPERM)),
        #[cfg(target_arch = "x86_64")]
        case("fork", &[], Monitor),
        #[cfg(target_arch = "x86_64")]
        case("vfork", &[], Monitor),
    ];
    check(&bench, "limits.processes = 1", &alone);
    let compute = [
        thread,
        process(Fails(EPERM)),
        case("socket", &[AF_UNIX, SOCK_STREAM], Fails(EACCES)),
        case("socketpair", &[AF_UNIX, SOCK_STREAM], Fails(EACCES)),
    ];
    check(&bench, "syscalls = 'compute'", &compute);
    let stated = [
        case("ptrace", &[], Kernel),
        case("process_vm_readv", &[], Fails(EPERM)),
        case("execve", &[], Fails(EPERM)),
        case("fchmod", &[], Fails(EPERM)),
        case("clone3", &[], Fails(ENOSYS)),
    ];
    let keys = "syscalls = { allow = ['ptrace'], deny = ['execve', 'fchmod', 'clone3'] }";
    check(&bench, keys, &stated);
}

#[test]
fn the_other_abis() {
    if !cfg!(target_arch = "x86_64") {
        return not_run("only a 32-bit program can try the other ABI");
    }
    as_each_user(|bench| {
        build(bench);
        let x32 = (0..1024).map(|number| (0x4000_0000 | number, Vec::new(), Fails(ENOSYS)));
        check(bench, "", &Vec::from_iter(x32));

        if bench.sh("probe i386").stdout != "performed\n" {
            return not_run("this kernel has no i386 calls");
        }
        for flags in ["", "--trace"] {
            let out = bench.sh(&format!("ulimit -c 0; difc run {flags} -- probe i386"));
            assert_eq!((out.code, &*out.stdout), (Some(128 + SIGSYS), ""));
        }
    });
}
