//! Domains that fork workers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use difc_guest::{Client, Error, Locked, Mutex};
use difc_guest_sys::wire::Request;

use crate::acts;
use crate::support::*;

difc_guest::dispatch![("forker", forker), ("usher", usher), ("old", old)];

struct Fork(libc::pid_t);

/// Runs `work` in a fork, which fails if that panics or hangs.
fn fork(work: impl FnOnce()) -> Fork {
    // SAFETY: the fork ends in `_exit`, and glibc's allocator works in it.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(60);
                libc::_exit(
                    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
                        .is_err()
                        .into(),
                )
            }
            -1 => panic!("cannot fork"),
            pid => Fork(pid),
        }
    }
}

impl Fork {
    #[track_caller]
    fn succeeds(self) {
        let mut status = -1;
        // SAFETY: writes one int.
        unsafe { libc::waitpid(self.0, &raw mut status, 0) };
        assert_eq!(status, 0);
    }
}

/// Forks, and returns once the fork has done `first`. It does `then` when the socket is dropped or written to.
fn paused<T>(first: impl FnOnce() -> T, then: impl FnOnce(T)) -> (Fork, UnixStream) {
    let (mut ours, mut theirs) = UnixStream::pair().unwrap();
    let fork = fork(move || {
        let kept = first();
        theirs.write_all(b"1").unwrap();
        theirs.read_exact(&mut [0]).unwrap();
        then(kept);
    });
    ours.read_exact(&mut [0]).unwrap();
    (fork, ours)
}

fn resume((fork, mut socket): (Fork, UnixStream)) {
    socket.write_all(b"2").unwrap();
    fork.succeeds();
}

fn eventually(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < LONG);
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn client(domain: &str) -> WorkerClient {
    difc_guest::client(domain).unwrap()
}

fn echoes(client: &WorkerClient, count: u32) {
    for round in 0..count {
        let message = format!("{} {round}", std::process::id())
            .repeat(20)
            .into_bytes();
        assert_eq!(client.echo(message.clone()).unwrap(), message);
    }
}

fn forker() {
    match std::env::args().next_back().unwrap().as_str() {
        "workers" => workers(),
        "threads" => threads(),
        "memory" => memory(),
        "handles" => handles(),
        "connections" => connections(),
        "users" => users(),
        "room" => room(),
        "quota" => quota(),
        other => panic!("{other}"),
    }
    println!("done");
}

fn play(scene: &str, keys: &str, others: &str) {
    let monitor = launch(&format!(
        "host.spawns = ['forker']\n[domains.forker]\nexec = 'self'\nstart = 'on-demand'\n{keys}\n{others}"
    ));
    let output = monitor.command("forker").arg(scene).output().unwrap();
    assert_eq!(
        output.stdout,
        b"done\n",
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn workers() {
    // The first are forked before the library's first use, and the others with a client that has a channel.
    let early = [(); 2].map(|()| fork(|| echoes(&client("a"), 200)));
    let (a, instance) = (client("a"), difc_guest::instance().unwrap());
    echoes(&a, 1);
    let late = [(); 3].map(|()| {
        fork(|| {
            assert_eq!(a.who().unwrap().caller_instance, instance);
            let grandchild = fork(|| echoes(&a, 200));
            echoes(&a, 200);
            grandchild.succeeds();
        })
    });
    echoes(&a, 200);
    early.into_iter().chain(late).for_each(Fork::succeeds);
    echoes(&a, 1);

    fork(|| {
        // SAFETY: nothing that owned these is used or dropped afterwards, which is what the test is about.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
        assert!(a.add(1).unwrap_err().to_string().contains("DIFC_CONTROL"));
    })
    .succeeds();
}

#[test]
fn each_worker_gets_a_channel_of_its_own() {
    play("workers", "calls = ['a']", &worker("a", "", ""));
}

fn threads() {
    let is_done = AtomicBool::new(false);
    let use_all = || {
        let block = difc_guest::region("shared")
            .unwrap()
            .alloc_copy(b"abc")
            .unwrap();
        client("a").upcase(block.clone()).unwrap().unwrap();
        assert_eq!(block.to_vec().unwrap(), b"ABC");
    };
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    use_all()
                }
            });
        }
        let forks = Vec::from_iter((0..30).map(|_| fork(use_all)));
        is_done.store(true, Ordering::Relaxed);
        forks.into_iter().for_each(Fork::succeeds);
    });
}

#[test]
fn a_fork_waits_for_no_lock_of_another_thread() {
    play(
        "threads",
        "calls = ['a']",
        &format!("{}[regions]\nshared.size = '64MiB'", worker("a", "", "")),
    );
}

fn memory() {
    let region = difc_guest::region("shared").unwrap();
    let mut kept = Some(region.alloc_copy(b"parent").unwrap());
    let first = paused(
        || {
            drop(kept.take());
            [(); 20].map(|()| region.alloc_copy(b"worker").unwrap())
        },
        |blocks| {
            assert!(
                blocks
                    .iter()
                    .all(|block| block.to_vec().unwrap() == b"worker")
            )
        },
    );
    let _ours = [(); 20].map(|()| region.alloc_copy(b"master").unwrap());
    resume(first);
    assert_eq!(kept.unwrap().to_vec().unwrap(), b"parent");

    let word = region.alloc_zeroed(8).unwrap();
    let mutex = Mutex::at(&word, 0).unwrap();
    let is_locked = || {
        mutex
            .lock_timeout(Duration::from_millis(5))
            .unwrap()
            .is_none()
    };
    let mut guard = Some(mutex.lock().unwrap());
    fork(|| {
        drop(guard.take());
        assert!(is_locked());
    })
    .succeeds();
    drop(guard);

    // The holder ends with the mutex locked, and leaves a fork of its own running.
    let (_ours, mut theirs) = UnixStream::pair().unwrap();
    let holder = paused(
        || std::mem::forget(mutex.lock()),
        |()| _ = fork(|| _ = theirs.read(&mut [0])),
    );
    assert!(is_locked());
    resume(holder);
    assert!(matches!(
        mutex.lock_timeout(LONG),
        Ok(Some(Locked::HolderDied(_)))
    ));
}

#[test]
fn a_worker_has_its_own_arena_and_holds_mutexes_in_its_own_name() {
    play("memory", "", "[regions]\nshared.size = '1MiB'");
}

fn handles() {
    let pool: Client = difc_guest::client("a").unwrap();
    let open = || WorkerClient::from(pool.session().unwrap());
    let runtime = difc_guest::runtime().unwrap();
    let mut inherited = Some((open(), runtime.spawn("b").start().unwrap()));
    assert_eq!(inherited.as_ref().unwrap().0.add(1).unwrap(), 1);
    // Each ends with the pool's other instance in its hands, and the next gets a clean one.
    for _ in 0..2 {
        fork(|| {
            let (session, child) = inherited.take().unwrap();
            assert!(matches!(session.add(1), Err(Error::Forked)));
            assert_eq!(
                child
                    .client::<WorkerClient>()
                    .unwrap()
                    .echo(vec![1])
                    .unwrap(),
                [1]
            );
            assert!(matches!(child.join(), Err(Error::Forked)));
            let own = open();
            assert_eq!(own.add(5).unwrap(), 5);
            std::mem::forget((own, runtime.spawn("b").start().unwrap()));
        })
        .succeeds();
    }
    eventually(|| runtime.instances("b").unwrap().len() == 1);
    let (session, child) = inherited.unwrap();
    assert_eq!(session.add(1).unwrap(), 2);
    assert!(child.join().unwrap().status.success());
}

#[test]
fn sessions_and_children_stay_with_their_process_and_end_with_it() {
    let callees = worker("a", "recycle = 'session'\ninstances = 2", "")
        + &worker("b", "start = 'on-demand'", "");
    play(
        "handles",
        "calls = ['a', 'b']\nspawns = ['b']\ncontrols = ['b']",
        &callees,
    );
}

#[difc_guest::service]
trait Usher {
    /// The port at the other end of the connection that was passed.
    fn port(&mut self) -> u16 {
        difc_guest::caller()
            .unwrap()
            .take_connection()
            .unwrap()
            .peer_addr()
            .unwrap()
            .port()
    }

    fn user(&mut self) -> Option<String> {
        difc_guest::caller().unwrap().user()
    }

    /// Returns in a fork too.
    fn split(&mut self) -> bool {
        // SAFETY: the domain has one thread.
        let pid = unsafe { libc::fork() };
        if pid != 0 {
            Fork(pid).succeeds();
        }
        pid != 0
    }
}

impl Usher for () {}

fn usher() -> Result<(), Error> {
    match difc_guest::serve(UsherServer(())) {
        Err(Error::Forked) => Ok(()),
        result => result,
    }
}

fn connections() {
    let address = format!("127.0.0.1:{}", std::env::var("PORT").unwrap());
    let listener = TcpListener::bind(&address).unwrap();
    let usher: Client = difc_guest::client("usher").unwrap();
    let pass = || {
        let (visitor, session) = (
            TcpStream::connect(&address).unwrap(),
            usher.session().unwrap(),
        );
        session.pass(listener.accept().unwrap().0).unwrap();
        (visitor, UsherClient::from(session))
    };
    let check = |(visitor, session): (TcpStream, UsherClient)| {
        assert_eq!(
            session.port().unwrap(),
            visitor.local_addr().unwrap().port()
        )
    };
    [(); 3]
        .map(|()| paused(pass, check))
        .into_iter()
        .for_each(resume);
    assert!(UsherClient::from(usher).split().unwrap());
}

#[test]
fn a_passed_connection_and_a_reply_stay_with_their_channel() {
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let keys = format!(
        "calls = ['usher']\nlisten = ['127.0.0.1:{port}']\nconnect = ['127.0.0.1:{port}']\nenv.PORT = '{port}'"
    );
    play(
        "connections",
        &keys,
        &format!(
            "[domains.usher]\nexec = 'self'\naccept = [{port}]\nentries = {{ port = {{}}, split = {{}} }}"
        ),
    );
}

fn users() {
    let usher: Client = difc_guest::client("usher").unwrap();
    let _channel = usher.session().unwrap();
    // The master leaves a permit unused, as if its call were still on its way.
    let request = Request::Authenticate {
        domain: "usher".into(),
        entry: "user".into(),
        user: "ada".into(),
        secret: Vec::new(),
    };
    UnixStream::from(acts::ask(&request).unwrap().1.remove(0))
        .read_exact(&mut [0])
        .unwrap();
    fork(|| {
        assert_eq!(
            UsherClient::from(usher.clone().with_credentials("bob", ""))
                .user()
                .unwrap()
                .unwrap(),
            "bob"
        )
    })
    .succeeds();
}

#[test]
fn a_permit_is_for_the_worker_that_asked() {
    let usher = "[levels]\norder = ['low', 'high']\n[domains.usher]\nexec = 'self'\nlevel = 'high'\nentries.user.auth.exec = ['true']";
    play("users", "calls = ['usher']\nlevel = 'low'", usher);
}

/// Begins to serve as a library of version 3 does.
fn old() {
    acts::ask(&Request::Serve {
        entries: vec!["add".into()],
    })
    .unwrap();
    std::thread::sleep(LONG * 4);
}

fn room() {
    let a = client("a");
    echoes(&a, 1);
    let workers = [(); 8].map(|()| paused(|| echoes(&a, 1), drop));
    fork(|| assert!(matches!(a.add(1), Err(Error::Quota(why)) if why.contains("room for 8 further channels")))).succeeds();
    workers.into_iter().for_each(resume);
    // More than the callee would have descriptors for, if it kept the channels of those that have ended.
    (0..20).for_each(|_| fork(|| eventually(|| a.add(1).is_ok())).succeeds());
    assert_eq!(a.add(0).unwrap(), 20);

    let old: Client = difc_guest::client("old").unwrap();
    let _first = old.session().unwrap();
    fork(|| {
        assert!(
            matches!(old.session(), Err(Error::Denied(why)) if why.contains("later guest library"))
        )
    })
    .succeeds();
}

#[test]
fn a_caller_that_forks_cannot_use_up_the_descriptors_of_its_callee() {
    let callees = worker("a", "limits.files = 32", "")
        + "[domains.old]\nexec = 'self'\nentries.add = {}\nstop.grace = '1ms'";
    play("room", "calls = ['a', 'old']", &callees);
}

fn quota() {
    let runtime = difc_guest::runtime().unwrap();
    let mut workers = Vec::from_iter((0..257).map(|_| paused(|| runtime.label().unwrap(), drop)));
    let last = paused(
        || {
            assert!(
                matches!(runtime.label(), Err(Error::Quota(why)) if why.contains("256 forked processes"))
            )
        },
        |()| eventually(|| runtime.label().is_ok()),
    );
    resume(workers.pop().unwrap());
    resume(last);
    workers.into_iter().for_each(resume);
}

#[test]
fn the_processes_that_use_the_monitor_have_a_quota() {
    play("quota", "calls = ['a']", &worker("a", "", ""));
}
