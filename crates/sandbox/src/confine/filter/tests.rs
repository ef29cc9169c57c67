//! The compiled program, run on an interpreter, for the cases that one kernel cannot show.

use super::super::bpf::evaluate;
use super::*;

const KEY: LaunchKey = [0x1111_2222_3333_4444, 0x5555_6666_7777_8888];

fn number(call: Sysno) -> u32 {
    call.id().cast_unsigned()
}

fn verdict(filter: &Filter, call: Sysno, args: &[i32]) -> Action {
    let args =
        std::array::from_fn(|index| args.get(index).map_or(0, |arg| arg.cast_unsigned().into()));
    evaluate(&filter.compile(KEY, true), number(call), args)
}

#[test]
fn only_listed_calls_are_allowed_whatever_their_arguments() {
    for compute in [false, true] {
        let code = Filter {
            compute,
            ..Filter::default()
        }
        .compile(KEY, true);
        let general = if compute { &[] } else { calls::GENERAL };
        let mut listed: Vec<u32> = calls::COMPUTE
            .iter()
            .chain(general)
            .copied()
            .map(number)
            .collect();
        listed.retain(|call| {
            !calls::OPENING
                .iter()
                .any(|(opens, flags, _)| number(*opens) == *call && flags.is_some())
        });

        for call in 0..1024 {
            assert_eq!(
                evaluate(&code, call, [u64::MAX; 6]) == Allow,
                listed.contains(&call),
                "call {call}"
            );
        }
        // The x32 ABI, and numbers from the future.
        for call in [0x4000_0000, 0x4000_0002, 900, u32::MAX] {
            assert_eq!(evaluate(&code, call, [0; 6]), Fail(ENOSYS));
        }
    }
}

#[test]
fn what_landlock_cannot_limit_is_denied() {
    let (old, new) = (
        Filter {
            tcp: true,
            ..Filter::default()
        },
        Filter {
            udp: true,
            unix: true,
            ..Filter::default()
        },
    );
    for (call, args) in [
        (
            Sysno::socket,
            [libc::AF_INET6, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC],
        ),
        (Sysno::socket, [libc::AF_UNIX, libc::SOCK_STREAM]),
        (Sysno::socketpair, [libc::AF_UNIX, libc::SOCK_DGRAM]),
    ] {
        assert_eq!(
            (verdict(&old, call, &args), verdict(&new, call, &args)),
            (Fail(EACCES), Allow)
        );
    }
    // For a Unix socket, the kernel takes this to mean datagrams.
    assert_eq!(
        verdict(&old, Sysno::socketpair, &[libc::AF_UNIX, libc::SOCK_RAW]),
        Fail(EACCES)
    );
    assert_eq!(
        verdict(&old, Sysno::socketpair, &[libc::AF_UNIX, libc::SOCK_STREAM]),
        Allow
    );
    assert_eq!(
        verdict(
            &new,
            Sysno::socket,
            &[libc::AF_INET, libc::SOCK_DGRAM, libc::IPPROTO_ICMP]
        ),
        Fail(EACCES)
    );
}

#[test]
fn the_upper_half_of_an_argument_hides_nothing() {
    let code = Filter {
        terminal_control: true,
        ..Filter::default()
    }
    .compile(KEY, true);
    let ioctl = |request: u64| {
        evaluate(
            &code,
            number(Sysno::ioctl),
            [0, request | 1 << 40, 0, 0, 0, 0],
        )
    };
    assert_eq!(
        (ioctl(0x5412), ioctl(0x5402)),
        (Fail(ENOTTY), Allow),
        "TIOCSTI and TCSETS"
    );
}

#[test]
fn a_denied_launch_call_needs_every_bit_of_the_key() {
    let code = Filter {
        deny: vec![Sysno::execve],
        ..Filter::default()
    }
    .compile(KEY, true);
    let execve = |[a, b]: LaunchKey| {
        evaluate(
            &code,
            number(Sysno::execve),
            [0, 0, 0, 0, a as u64, b as u64],
        )
    };
    assert_eq!(execve(KEY), Allow);
    for bit in 0..64 {
        assert_eq!(execve([KEY[0] ^ 1 << bit, KEY[1]]), Fail(EPERM));
        assert_eq!(execve([KEY[0], KEY[1] ^ 1 << bit]), Fail(EPERM));
    }
}

#[test]
fn allow_cannot_lift_a_rule() {
    let everything = Sysno::iter()
        .filter(|&call| Filter::can_allow(call))
        .collect();
    let filter = Filter {
        allow: everything,
        compute: true,
        root: true,
        ..Filter::default()
    };
    assert_eq!(verdict(&filter, Sysno::clone, &[libc::SIGCHLD]), Allow);
    assert_eq!(
        verdict(&filter, Sysno::clone, &[libc::CLONE_NEWUSER]),
        Fail(EPERM)
    );
    assert_eq!(
        verdict(
            &filter,
            Sysno::socketpair,
            &[libc::AF_UNIX, libc::SOCK_DGRAM]
        ),
        Fail(EACCES)
    );
    assert_eq!(
        verdict(&filter, Sysno::mknodat, &[0, 0, 0o4755]),
        Fail(EPERM)
    );
    for call in [
        Sysno::socket,
        Sysno::fchmod,
        Sysno::listen,
        Sysno::io_uring_setup,
        Sysno::shmget,
        Sysno::keyctl,
    ] {
        assert!(matches!(verdict(&filter, call, &[]), Fail(_)), "{call}");
    }
}

#[test]
fn without_a_listener_nothing_is_routed() {
    let code = Filter::default().compile(KEY, false);
    assert!(
        code.iter()
            .all(|instruction| instruction.k != libc::SECCOMP_RET_USER_NOTIF)
    );
    assert_eq!(evaluate(&code, number(Sysno::fchmod), [0; 6]), Fail(EPERM));
}

#[test]
fn tracing_changes_no_verdict() {
    for compute in [false, true] {
        let plain = Filter {
            compute,
            tcp: !compute,
            by_address: !compute,
            hosts: !compute,
            root: true,
            deny: vec![Sysno::mlock, Sysno::execve],
            ..Filter::default()
        };
        let traced = Filter {
            traced: true,
            ..plain.clone()
        };
        let (before, after) = (plain.compile(KEY, true), traced.compile(KEY, true));
        let rules = traced.rules(true);
        let values = [0, 1, 2, 4, 41, 0o4755, 0x5412, u64::MAX];
        for call in Sysno::iter() {
            for at in 0..values.len().pow(3) {
                let args = std::array::from_fn(|arg| values[(at >> (arg % 3 * 3)) % values.len()]);
                let answered = match evaluate(&after, number(call), args) {
                    Route => rules.decide(call, &args),
                    action => action,
                };
                assert_eq!(
                    answered,
                    evaluate(&before, number(call), args),
                    "{call} {args:?}"
                );
            }
        }
    }
}

#[test]
fn a_unix_grant_brings_no_socket_that_can_send_without_connecting() {
    let filter = Filter {
        unix_grants: true,
        by_address: true,
        ..Filter::default()
    };
    let socket = |kind: i32| verdict(&filter, Sysno::socket, &[libc::AF_UNIX, kind]);
    assert_eq!(socket(libc::SOCK_STREAM), Allow);
    assert_eq!(
        [libc::SOCK_DGRAM, libc::SOCK_RAW].map(socket),
        [Fail(EACCES); 2]
    );
    assert_eq!(verdict(&filter, Sysno::connect, &[]), Route);
}
