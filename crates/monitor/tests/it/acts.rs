//! What a test can have a domain do, including what the guest library never would.

use std::error::Error;
use std::fs::{File, OpenOptions, Permissions};
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use difc_guest::{Access, Condvar, Locked, Mutex, MutexGuard, region};
use difc_guest_sys::channel::{self, CallerEnd};
use difc_guest_sys::sys::memory::Mapping;
use difc_guest_sys::sys::socket;
use difc_guest_sys::wire::{self, Reply, Request};
use nix::fcntl::{SpliceFFlags, splice};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use serde::{Deserialize, Serialize};

use crate::support::{LONG, WorkerClient};

/// A region is given by its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Act {
    Pid,
    Abort,
    Panic,
    Sleep(Duration),
    Environment,
    Descriptors,
    /// Who the callee of that name says is calling.
    Introduce(String),
    /// Passes a buffer at this address to a callee's `upcase`.
    PassPointer(String, usize),
    CallerRight(usize, usize),
    /// Spawns an instance of that domain, and keeps it.
    Spawn(String),

    Describe(String),
    Address(String),
    Read(String, usize),
    Write(String, String),
    Load(String),
    Store(String),
    /// Exits with 42 on a violation that is a write.
    HandleViolations,
    Allocate(String, usize),
    /// Gives the routes by which this domain managed to write to its first region.
    Escalate,
    /// Moves the offset of a descriptor of its first region, and gives the offset before.
    Seek(u64),

    Lock(String),
    PanicWithLock(String),
    Count(String, u64),
    AwaitFlag(String),

    Ask(Request),
    /// Asks without waiting for the answer.
    Tell(Request),
    IsAnswered,
    Hear,
    SendBytes(Vec<u8>),
    SendDescriptor,
    AskWithoutReading,
    /// Enters the entry with this index on a channel of its own, and gives the outcome.
    Enter(String, u16, Vec<u8>),
    /// Tells the monitor, again and again, that a callee has missed a deadline.
    Accuse(String),
    /// Keeps filling a channel to a callee with noise, from a thread.
    Jam(String),
    /// Overwrites the reply's mailbox with this byte, but for the sequence number, and waits.
    Scribble(u8),
    /// Uses up the kernel's allowance of epoll sets for a new channel's bell.
    Entangle(String),
    /// Holds the lock of the pipe that is its standard input, from a thread.
    HoldPipe,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

pub fn perform(act: Act) -> Outcome<String> {
    let mutex = |name: &str| Mutex::at(&region(name)?.buffer(), 0);
    Ok(match act {
        Act::Pid => format!(
            "{} {}",
            std::process::id(),
            std::fs::read_link("/proc/self/ns/pid").unwrap().display()
        ),
        Act::Abort => std::process::abort(),
        Act::Panic => panic!("on purpose"),
        Act::Sleep(time) => done(|| std::thread::sleep(time)),
        Act::Environment => Vec::from_iter(std::env::vars().map(|(name, _)| name)).join(" "),
        // SAFETY: only asks about a number.
        Act::Descriptors => (0..1024)
            .filter(|fd| unsafe { libc::fcntl(*fd, libc::F_GETFD) } >= 0)
            .count()
            .to_string(),
        Act::Introduce(callee) => format!(
            "{:?}",
            difc_guest::client::<WorkerClient>(&callee)?.who()?.caller
        ),
        Act::PassPointer(callee, address) => {
            let buffer = (address.to_le_bytes(), 5_usize.to_le_bytes(), true);
            difc_guest::client::<difc_guest::Client>(&callee)?
                .call::<Result<(), String>>("upcase", &(buffer,))??;
            String::new()
        }
        Act::CallerRight(address, len) => format!(
            "{:?}",
            difc_guest::caller()
                .unwrap()
                .right_to(address as *const u8, len)?
        ),

        Act::Spawn(domain) => {
            let child = difc_guest::runtime()?.spawn(&domain).start()?;
            done(|| std::mem::forget(child))
        }

        Act::Describe(name) => {
            let region = difc_guest::region_at(region(&name)?.as_ptr().wrapping_add(1))?;
            format!(
                "{} {:?} {:?}",
                region.name(),
                region.right(),
                region.label()?.categories
            )
        }
        Act::Address(name) => region(&name)?.as_ptr().addr().to_string(),
        Act::Read(name, len) => String::from_utf8(region(&name)?.buffer().slice(..len)?.to_vec()?)?,
        Act::Write(name, text) => region(&name)?
            .buffer()
            .write(0, text.as_bytes())
            .map(|()| text)?,
        // SAFETY: it is in a region, or else faults.
        Act::Load(name) => unsafe { region(&name)?.as_ptr().add(8).read_volatile() }.to_string(),
        Act::Store(name) => {
            // SAFETY: as above.
            unsafe { region(&name)?.as_ptr().add(8).write_volatile(1) };
            String::new()
        }
        // SAFETY: `_exit` is async-signal-safe.
        Act::HandleViolations => unsafe {
            difc_guest::on_violation(|violation| {
                libc::_exit(if violation.access == Access::Write {
                    42
                } else {
                    43
                })
            })?;
            String::new()
        },
        Act::Allocate(name, len) => region(&name)?.alloc(len)?.leak().offset().to_string(),
        Act::Escalate => {
            let (Reply::Regions(regions), mut fds) = ask(&Request::Regions { from: 0 })? else {
                panic!()
            };
            match regions.first() {
                Some(first) => escalate(&fds.remove(0).into(), first.address).join(" "),
                None => format!("{} descriptors", fds.len()),
            }
        }
        Act::Seek(offset) => {
            let mut file = File::from(ask(&Request::Regions { from: 0 })?.1.remove(0));
            let before = file.stream_position()?;
            file.seek(SeekFrom::Start(offset))?;
            std::mem::forget(file);
            before.to_string()
        }

        Act::Lock(name) => mutex(&name)?
            .lock()
            .map(|locked| done(|| std::mem::forget(locked)))?,
        Act::PanicWithLock(name) => {
            let mutex = mutex(&name)?;
            let _locked = mutex.lock()?;
            panic!("on purpose")
        }
        Act::Count(name, times) => done(|| count(&region(&name).unwrap().buffer(), times)),
        Act::AwaitFlag(name) => {
            let (buffer, mutex) = (region(&name)?.buffer(), mutex(&name)?);
            let mut guard = clean(mutex.lock()?);
            buffer.set(24, true)?;
            while buffer.get::<u64>(16)? == 0 {
                guard = clean(Condvar::at(&buffer, 8)?.wait(guard, None)?);
            }
            buffer.get::<u64>(16)?.to_string()
        }

        Act::Ask(request) => format!(
            "{:?}",
            ask(&request).map_or_else(|_| wait_for_the_end(), |answer| answer.0)
        ),
        Act::Tell(request) => tell(&request).map(|()| String::new())?,
        Act::IsAnswered => {
            let mut fds = [PollFd::new(control(), PollFlags::POLLIN)];
            (poll(&mut fds, PollTimeout::ZERO)? > 0).to_string()
        }
        Act::Hear => format!("{:?}", hear()?.0),
        Act::SendBytes(bytes) => {
            socket::send(control(), &bytes, &[]).map(|()| wait_for_the_end())?
        }
        Act::SendDescriptor => {
            let hello = wire::encode(&Request::Hello { version: 1 }).unwrap();
            socket::send(control(), &hello, &[std::io::pipe()?.0.into()])
                .map(|()| wait_for_the_end())?
        }
        Act::AskWithoutReading => loop {
            let _ = socket::send(
                control(),
                &wire::encode(&Request::Regions { from: 0 }).unwrap(),
                &[],
            );
        },
        Act::Enter(callee, entry, message) => {
            let (_, _, mut end) = connect(&callee)?;
            end.send(entry, &message).unwrap();
            end.doze();
            while !end.answered() {
                assert!(!end.sleep(LONG)?);
            }
            end.receive(usize::MAX, &mut Vec::new())
                .unwrap()
                .to_string()
        }
        Act::Accuse(callee) => {
            let (instance, _, _end) = connect(&callee)?;
            for _ in 0..250 {
                ask(&Request::Overdue { instance })?;
                std::thread::sleep(Duration::from_millis(10));
            }
            String::new()
        }
        Act::Jam(callee) => {
            let (_, memory, mut end) = connect(&callee)?;
            std::thread::spawn(move || {
                for round in 0_u64.. {
                    let noise = round
                        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                        .to_le_bytes()
                        .repeat(100);
                    memory.write_all_at(&noise, 0).unwrap();
                    let _ = end.send(u16::MAX, &[]);
                    std::thread::yield_now();
                }
            });
            String::new()
        }
        Act::Entangle(callee) => {
            let (_, fds) = link(&callee)?;
            let new = || Epoll::new(EpollCreateFlags::empty());
            let (inner, event) = (new()?, EpollEvent::new(EpollFlags::EPOLLIN, 0));
            inner.add(&fds[1], event)?;
            let outer = std::iter::from_fn(|| {
                new()
                    .ok()
                    .filter(|outer| outer.add(&inner.0, event).is_ok())
            });
            let outer = Vec::from_iter(outer.take(600));
            done(|| std::mem::forget((outer, inner, fds)))
        }
        Act::HoldPipe => {
            // It takes one byte of its input, and tries to move the next to a socket that is full.
            nix::unistd::read(std::io::stdin(), &mut [0])?;
            let sockets = UnixStream::pair()?;
            sockets.0.set_nonblocking(true)?;
            while nix::unistd::write(&sockets.0, &[0; 4096]).is_ok() {}
            sockets.0.set_nonblocking(false)?;
            std::thread::spawn(move || {
                let (full, _peer) = sockets;
                splice(std::io::stdin(), None, full, None, 1, SpliceFFlags::empty())
            });
            done(|| std::thread::sleep(Duration::from_millis(100)))
        }
        Act::Scribble(byte) => {
            let maps = std::fs::read_to_string("/proc/self/maps")?;
            let line = maps
                .lines()
                .find(|line| line.contains("difc-channel"))
                .unwrap();
            let channel = usize::from_str_radix(line.split('-').next().unwrap(), 16)? as *mut u64;
            // SAFETY: all within the channel's header.
            unsafe {
                channel.add(33).write_bytes(byte, 7);
                channel.add(32).write_volatile(channel.read_volatile());
            }
            wait_for_the_end()
        }
    })
}

fn done(act: impl FnOnce()) -> String {
    act();
    String::new()
}

fn wait_for_the_end<T>() -> T {
    std::thread::sleep(LONG);
    panic!("the monitor let this instance live")
}

pub fn clean(locked: Locked<'_>) -> MutexGuard<'_> {
    let Locked::Clean(guard) = locked else {
        panic!("the holder died")
    };
    guard
}

/// Adds to the word at 8 under the mutex at 0, in a way that loses counts without it.
pub fn count(buffer: &difc_guest::Buffer, times: u64) {
    let mutex = Mutex::at(buffer, 0).unwrap();
    for _ in 0..times {
        let _guard = clean(mutex.lock().unwrap());
        let count: u64 = buffer.get(8).unwrap();
        std::thread::yield_now();
        buffer.set(8, count + 1).unwrap();
    }
}

fn control() -> BorrowedFd<'static> {
    let number = std::env::var(wire::CONTROL_VAR).unwrap();
    // SAFETY: the guest library keeps it open.
    unsafe { BorrowedFd::borrow_raw(number.split(':').next().unwrap().parse().unwrap()) }
}

pub fn ask(request: &Request) -> Outcome<(Reply, Vec<OwnedFd>)> {
    tell(request)?;
    hear()
}

pub fn tell(request: &Request) -> std::io::Result<()> {
    socket::send(control(), &wire::encode(request).unwrap(), &[])
}

fn hear() -> Outcome<(Reply, Vec<OwnedFd>)> {
    let mut packet = Vec::with_capacity(wire::MAX_FRAME);
    let fds = socket::receive(control(), &mut packet)?;
    Ok((wire::decode(&packet).ok_or("no answer")?, fds))
}

/// A channel to the first instance of a domain, with that instance's id and the channel's memory.
fn connect(domain: &str) -> Outcome<(u64, File, CallerEnd)> {
    let Reply::Callee { entries, .. } = ask(&Request::Callee {
        domain: domain.into(),
    })?
    .0
    else {
        panic!()
    };
    let (instance, fds) = link(domain)?;
    let memory = fds[0].try_clone()?.into();
    Ok((
        instance,
        memory,
        CallerEnd::open(fds, channel::capacity(&entries))?,
    ))
}

pub fn link(domain: &str) -> Outcome<(u64, Vec<OwnedFd>)> {
    let request = Request::Connect {
        domain: domain.into(),
        slots: vec![0],
    };
    loop {
        if let (Reply::Linked { instance, .. }, fds) = ask(&request)? {
            return Ok((instance, fds));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The routes that give write access to `memory`, which is mapped at `address`.
pub fn escalate(memory: &File, address: usize) -> Vec<&'static str> {
    let link = format!("/proc/self/fd/{}", memory.as_raw_fd());
    let reopen = || OpenOptions::new().write(true).open(&link).is_ok();
    // SAFETY: at most, makes a region writable.
    let mprotect =
        || unsafe { libc::mprotect(address as _, 4096, libc::PROT_READ | libc::PROT_WRITE) } == 0;
    // SAFETY: the child makes only system calls.
    let in_a_child = || unsafe {
        let mut status = 1;
        match libc::fork() {
            0 => libc::_exit((!mprotect()).into()),
            child => child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0,
        }
    };
    // SAFETY: with an old size of 0 this only adds a mapping, which nothing else uses.
    let mremap = || unsafe {
        let copy = libc::mremap(address as _, 0, 4096, libc::MREMAP_MAYMOVE);
        libc::mprotect(copy, 4096, libc::PROT_READ | libc::PROT_WRITE) == 0
    };
    let hole = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: takes only numbers.
    let punch = || unsafe { libc::fallocate(memory.as_raw_fd(), hole, 0, 4096) } == 0;
    // SAFETY: at most, zeroes a region.
    let madvise = || unsafe { libc::madvise(address as _, 4096, libc::MADV_REMOVE) } == 0;
    let through_proc = || {
        OpenOptions::new()
            .write(true)
            .open("/proc/self/mem")?
            .write_at(b"x", address as u64)
    };
    let routes = [
        ("fork", in_a_child()),
        ("mprotect", mprotect()),
        ("mremap", mremap()),
        ("mmap", Mapping::new(memory.as_fd(), 4096, true).is_ok()),
        ("write", memory.write_at(b"x", 0).is_ok()),
        ("punch", punch()),
        ("madvise", madvise()),
        ("mem", through_proc().is_ok()),
        ("truncate", memory.set_len(0).is_ok()),
        (
            "chmod",
            memory
                .set_permissions(Permissions::from_mode(0o600))
                .is_ok(),
        ),
        ("reopen", reopen()),
    ];
    routes
        .into_iter()
        .filter_map(|(route, worked)| worked.then_some(route))
        .collect()
}
