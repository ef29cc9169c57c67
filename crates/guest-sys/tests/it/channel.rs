use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use difc_guest_sys::channel::{CalleeEnd, CallerEnd, Lifeline, Parts, outcome};
use difc_guest_sys::sys::socket;
use difc_guest_sys::wait::Waiter;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, send};
use proptest::prelude::*;

const CAPACITY: usize = 100_000;
const LONG: Duration = Duration::from_secs(60);

/// Both ends in this process, and the channel's memory as a hostile peer could write it.
fn channel() -> (CallerEnd, CalleeEnd, Lifeline, File) {
    let parts = Parts::new(CAPACITY).unwrap();
    let memory = File::from(parts.callee[0].try_clone().unwrap());
    let caller = CallerEnd::open(parts.caller, CAPACITY).unwrap();
    (
        caller,
        CalleeEnd::open(parts.callee, CAPACITY).unwrap(),
        parts.lifeline,
        memory,
    )
}

/// Reverses each message, until one comes for entry 1.
fn reverse(mut end: CalleeEnd) {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
    epoll
        .add(
            &end,
            EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0),
        )
        .unwrap();
    let (mut waiter, mut message) = (Waiter::default(), Vec::new());
    loop {
        while !waiter.linger(end.peer_cpu(), Waiter::BLOCKING, || end.called()) {
            end.doze();
            if !end.called() {
                let timeout = EpollTimeout::try_from(LONG).unwrap();
                assert_eq!(epoll.wait(&mut [EpollEvent::empty()], timeout), Ok(1));
            }
            end.rise();
        }
        let envelope = end.begin().unwrap();
        if envelope.code == 1 {
            return;
        }
        end.read(&envelope, CAPACITY, &mut message).unwrap();
        message.reverse();
        end.answer(outcome::DONE, &message).unwrap();
    }
}

#[test]
fn calls_cross_between_processes_awake_or_asleep() {
    const CHILD: &str = "DIFC_TEST_CALLEE";
    if std::env::var_os(CHILD).is_some() {
        let fds = socket::receive(std::io::stdin().as_fd(), &mut Vec::with_capacity(1)).unwrap();
        return reverse(CalleeEnd::open(fds, CAPACITY).unwrap());
    }
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "channel::calls_cross_between_processes_awake_or_asleep",
        ])
        .env(CHILD, "1")
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let parts = Parts::new(CAPACITY).unwrap();
    socket::send(ours.as_fd(), b"x", &parts.callee).unwrap();
    let mut end = CallerEnd::open(parts.caller, CAPACITY).unwrap();

    let mut reply = Vec::new();
    for len in (0..3000)
        .map(|call| call % 100)
        .chain([CAPACITY - 1, CAPACITY])
    {
        if len == 50 {
            std::thread::sleep(Duration::from_millis(1));
        }
        let message: Vec<u8> = (0..=250).cycle().take(len).collect();
        end.send(0, &message).unwrap();
        end.doze();
        while !end.answered() {
            assert!(!end.sleep(LONG).unwrap());
        }
        end.rise();
        assert_eq!(end.receive(CAPACITY, &mut reply), Some(outcome::DONE));
        assert!(reply.iter().rev().eq(&message));
    }
    assert_eq!(end.send(0, &vec![0; CAPACITY + 1]), None);
    end.send(1, &[]).unwrap();
    assert!(child.wait().unwrap().success());
}

/// Programs that were linked at different times share a channel, so these bytes never change.
#[test]
fn the_layout_of_version_1_is_frozen() {
    let (mut caller, mut callee, _lifeline, memory) = channel();
    let at = |offset: u64, len: usize| {
        let mut bytes = vec![0; len];
        memory.read_exact_at(&mut bytes, offset).unwrap();
        bytes
    };
    let one = 1_u64.to_le_bytes();
    callee.doze();
    caller.send(0x0102, &[7; 48]).unwrap();
    // The sequence, the entry, then past the sender's CPU the length and the message.
    assert_eq!(at(0, 10), [&one[..], &[2, 1]].concat());
    assert_eq!(at(12, 52), [&[48, 0, 0, 0][..], &[7; 48]].concat());
    assert_eq!(at(128, 8), one);

    caller.doze();
    callee.begin().unwrap();
    callee.answer(outcome::BAD_RESULT, &[9; 49]).unwrap();
    assert_eq!(at(256, 10), [&one[..], &[3, 0]].concat());
    assert_eq!(at(268, 4), [49, 0, 0, 0]);
    assert_eq!([at(384, 8), at(512, 8)], [one; 2]);
    assert_eq!(at(640, 49), [9; 49]);
}

#[test]
fn a_cut_lifeline_stays_cut() {
    let (caller, _callee, lifeline, _) = channel();
    assert!(!caller.sleep(Duration::ZERO).unwrap());
    drop(lifeline);
    assert!(caller.sleep(LONG).unwrap());
    assert!(caller.sleep(LONG).unwrap());
}

#[test]
fn nothing_can_be_sent_up_a_lifeline() {
    let parts = Parts::new(0).unwrap();
    let sent = send(parts.caller[3].as_raw_fd(), b"x", MsgFlags::MSG_NOSIGNAL);
    assert_eq!(sent, Err(Errno::EPIPE));
}

#[test]
fn a_caller_can_tell_whether_its_request_was_begun() {
    let (mut caller, mut callee, ..) = channel();
    caller.send(3, b"x").unwrap();
    assert!(!caller.begun());
    assert_eq!(callee.begin().unwrap().code, 3);
    assert!(caller.begun() && !caller.answered() && callee.begin().is_none());
}

#[test]
fn ringing_a_peer_that_has_gone_is_harmless() {
    let (mut caller, callee, ..) = channel();
    callee.doze();
    drop(callee);
    assert_eq!(caller.send(0, b"x"), Some(()));
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn noise_never_yields_more_than_the_limit(
        mut noise in prop::collection::vec(any::<u8>(), 640),
        len in prop_oneof![0..200u32, 99_990..100_010u32, any::<u32>()],
        limit in prop_oneof![0..200usize, Just(usize::MAX)],
    ) {
        let (mut caller, mut callee, _lifeline, memory) = channel();
        for mailbox in [0, 256] {
            noise[mailbox] = 1;
            noise[mailbox + 12..mailbox + 16].copy_from_slice(&len.to_le_bytes());
        }
        memory.write_all_at(&noise, 0).unwrap();
        let expected = Some(len as usize).filter(|len| *len <= limit.min(CAPACITY));

        let mut out = Vec::new();
        prop_assert_eq!(caller.receive(limit, &mut out).map(|_| out.len()), expected);
        let envelope = callee.begin().unwrap();
        prop_assert_eq!(callee.read(&envelope, limit, &mut out).map(|()| out.len()), expected);
        prop_assert!(out.capacity() <= CAPACITY);
    }
}
