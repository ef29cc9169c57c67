//! What is compared with what. `docs/performance.md` has the results.

mod calls;
mod domain;
mod floors;
mod keyless;
pub mod latency;
mod memory;
mod peers;
pub mod processes;
mod programs;
mod rpc;
pub mod scale;
mod servers;
mod stand_ins;
mod starts;
mod zlib;

use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::domain::serve;

/// Something that is set up, and gives the time of so many operations. Between its turns it has to
/// be idle, or it would slow down the other side.
pub type Subject = Box<dyn FnMut(u64) -> Result<Duration>>;

pub struct Row {
    pub name: &'static str,
    pub against: &'static str,
    /// The ratio that is aimed at.
    pub goal: Option<f64>,
    pub ours: fn() -> Result<Subject>,
    pub baseline: fn() -> Result<Subject>,
}

const fn row(
    name: &'static str,
    goal: Option<f64>,
    ours: fn() -> Result<Subject>,
    against: &'static str,
    baseline: fn() -> Result<Subject>,
) -> Row {
    Row {
        name,
        against,
        goal,
        ours,
        baseline,
    }
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row("call-hot", Some(0.25), calls::hot, "iceoryx2, polling", peers::iceoryx2),
    row("call-floor", Some(2.0), calls::hot, "one cache line", peers::cache_line),
    row("call-one-core", Some(0.75), || calls::on_one_core(calls::hot), "futex", || calls::on_one_core(peers::futex)),
    row("call-busy", Some(0.8), calls::busy, "futex", peers::busy_futex),
    row("call-async", Some(0.5), calls::from_tokio, "tarpc", rpc::tarpc),
    row("call-bulk", Some(2.0), calls::bulk, "call-hot", calls::hot),
    row("start", Some(0.5), || starts::of_true("difc run --"), "bubblewrap", starts::bubblewrap),
    row("start-private", Some(0.8), || starts::of_true("difc run --private --"), "bubblewrap", starts::bubblewrap),
    row("spawn", Some(1.0), starts::spawn, "procspawn", starts::procspawn),
    row("restore", Some(2.0), || starts::restore("checkpoint = true"), "fork and wait", starts::fork),
    row("alloc", Some(1.0), memory::labelled, "glibc malloc", memory::malloc),
    row("open", Some(1.35), || programs::open(true), "unconfined", || programs::open(false)),
    row("tar", Some(2.5), || programs::tar("difc run --write . --"), "unconfined", || programs::tar("")),
    row("tar-private", Some(1.3), || programs::tar("difc run --private --write . --"), "unconfined", || programs::tar("")),
    row("build-private", Some(1.03), || programs::build("difc run --private --write . --"), "unconfined", || programs::build("")),
    row("gunzip", Some(1.03), || programs::gunzip(64 << 20, "gunzip"), "zlib in process", || programs::gunzip(64 << 20, "./inflate")),
    row("zlib-git", Some(1.1), || zlib::git(1, 128 << 20, true), "the system's zlib", || zlib::git(1, 128 << 20, false)),
    row("zlib-curl", Some(1.1), || zlib::curl(128 << 20, true), "the system's zlib", || zlib::curl(128 << 20, false)),
    row("kv-cache", Some(1.02), || servers::cache("kv-cache"), "unpartitioned", || servers::cache("kv-cache --unpartitioned")),
    row("https", Some(1.05), || servers::https("https-server", true), "unpartitioned", || servers::https("https-server --unpartitioned", true)),
    row("nginx-keyless", Some(1.1), || keyless::handshakes("rsa", true), "the key in process", || keyless::handshakes("rsa", false)),
    row("nginx-keyless-ecdsa", Some(1.1), || keyless::handshakes("ecdsa", true), "the key in process", || keyless::handshakes("ecdsa", false)),
    row("gateway", Some(1.0), || servers::gateway(true), "nginx", || servers::gateway(false)),

    row("start-sandlock", None, || starts::of_true("difc run --"), "sandlock", || starts::of_true("sandlock run -r /usr -r /etc --")),
    row("gunzip-16k", None, || programs::gunzip(16 << 10, "gunzip"), "zlib in process", || programs::gunzip(16 << 10, "./inflate")),
    row("zlib-git-small", None, || zlib::git(10_000, 500, true), "the system's zlib", || zlib::git(10_000, 500, false)),
    row("zlib-curl-small", None, || zlib::curl(16 << 10, true), "the system's zlib", || zlib::curl(16 << 10, false)),
    row("kv-cache-memcached", None, || servers::cache("kv-cache"), "memcached", || servers::cache("memcached -u nobody -l 127.0.0.1 -p")),
    row("https-close", None, || servers::https("https-server", false), "unpartitioned", || servers::https("https-server --unpartitioned", false)),
    row("restore-compute", None, || starts::restore("checkpoint = true\nsyscalls = 'compute'"), "fork and wait", starts::fork),
    row("restore-pool", None, || starts::restore(""), "fork and wait", starts::fork),

    row("call-idle", None, || calls::after_idling(calls::hot), "futex", || calls::after_idling(peers::futex)),
    row("request", None, calls::request, "Unix socket", peers::socket),
    row("stand-in-truncate", None, || stand_ins::repeat("truncate", true), "Landlock", || stand_ins::repeat("truncate", false)),
    row("stand-in-bind", None, || stand_ins::repeat("bind", true), "Landlock", || stand_ins::repeat("bind", false)),
    row("stand-in-kill", None, || stand_ins::repeat("kill", true), "Landlock", || stand_ins::repeat("kill", false)),
    row("tile", None, memory::tile, "raw protection key", memory::raw_key),
    row("tile-mprotect", None, memory::tile, "mprotect", memory::mprotect),

    row("c-call", None, || floors::looping("call"), "one cache line", peers::cache_line),
    row("c-alloc", None, || floors::looping("alloc"), "glibc malloc", || floors::looping("malloc")),
    row("c-gunzip", None, || floors::launching("run", |launcher| programs::gunzip(64 << 20, &format!("{launcher} ./inflate"))), "zlib in process", || programs::gunzip(64 << 20, "./inflate")),
    row("c-kv-cache", None, || floors::serving("kv-cache", servers::cache), "unpartitioned", || servers::cache("kv-cache --unpartitioned")),
    row("c-https", None, || floors::serving("https-server", |server| servers::https(server, true)), "unpartitioned", || servers::https("https-server --unpartitioned", true)),
    row("c-start", None, || floors::launching("run", starts::of_true), "bubblewrap", starts::bubblewrap),
    row("c-start-private", None, || floors::launching("view", starts::of_true), "bubblewrap", starts::bubblewrap),
    row("c-spawn", None, floors::spawn, "procspawn", starts::procspawn),
    row("c-restore", None, floors::restore, "fork and wait", starts::fork),
    row("c-open", None, || floors::open(true), "unconfined", || floors::open(false)),
    row("c-tar", None, || floors::launching("run", programs::tar), "unconfined", || programs::tar("")),
    row("c-tar-private", None, || floors::launching("view", programs::tar), "unconfined", || programs::tar("")),
    row("c-build-private", None, || floors::launching("view /etc/alternatives", programs::build), "unconfined", || programs::build("")),
];

/// Comes first in `main`, since this binary is also the domains and the peers' processes.
pub fn dispatch() {
    if std::env::args().nth(1).as_deref() == Some(floors::ONE_BYTE) {
        println!();
        std::process::exit(0);
    }
    difc_guest::dispatch([("callee", domain::serve)]);
    // SAFETY: no shared library is loaded at run time. This spares procspawn a search for them.
    unsafe { procspawn::assert_spawn_is_safe() };
    procspawn::init();
}

fn time(count: u64, mut step: impl FnMut() -> Result<()>) -> Result<Duration> {
    if latency::is_recording() {
        let once = |_| {
            let start = Instant::now();
            step().map(|()| start.elapsed())
        };
        let times = (0..count).map(once).collect::<Result<Vec<_>>>()?;
        latency::record(&times);
        return Ok(times.iter().sum());
    }
    let start = Instant::now();
    (0..count).try_for_each(|_| step())?;
    Ok(start.elapsed())
}

fn repeat(mut step: impl FnMut() -> Result<()> + 'static) -> Result<Subject> {
    Ok(Box::new(move |count| time(count, &mut step)))
}
