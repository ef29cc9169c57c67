//! A service that leaves traces of its use, and looks for those of earlier uses.

use std::collections::BTreeMap;
use std::fs::{self, File, FileTimes, Permissions};
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, ptr, thread};

use difc_guest::{Client, Error, Tile};
use difc_monitor::Monitor;

use crate::support::launch;

#[difc_guest::service]
pub trait Tenant {
    fn run(&mut self, step: &str) -> Result<String, String>;
}

struct State {
    /// The process that initialised this.
    origin: u32,
    count: u64,
    program: File,
    sessions: Vec<Client>,
}

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn text(value: impl std::fmt::Debug) -> Outcome<String> {
    Ok(format!("{value:?}"))
}

fn is_open(fd: RawFd) -> bool {
    // SAFETY: only asks about a number.
    unsafe { libc::fcntl(fd, libc::F_GETFD) >= 0 }
}

impl Tenant for State {
    fn run(&mut self, step: &str) -> Result<String, String> {
        let (verb, rest) = step.split_once(' ').unwrap_or((step, ""));
        self.perform(verb, rest).map_err(|error| error.to_string())
    }
}

impl State {
    fn perform(&mut self, verb: &str, rest: &str) -> Outcome<String> {
        match verb {
            "count" => {
                self.count += 1;
                text(self.count)
            }
            "id" => text(difc_guest::instance()?),
            "pid" => text(std::process::id()),
            "origin" => text(self.origin),
            "namespace" => Ok(fs::read_link("/proc/self/ns/pid")?.display().to_string()),
            // SAFETY: takes no arguments.
            "random" => text(unsafe { (libc::rand(), libc::lrand48()) }),
            "soil" => self.soil(),
            "traces" => text(self.traces()?),
            "daemon" => {
                let start = "setsid sleep 1000 >/dev/null 2>&1 & echo $!";
                let output = Command::new("sh").args(["-c", start]).output()?;
                Ok(String::from_utf8(output.stdout)?.trim().to_owned())
            }
            "seal" => {
                fs::create_dir_all(env::temp_dir().join("a/b"))?;
                text(fs::set_permissions(
                    env::temp_dir().join("a"),
                    Permissions::from_mode(0o0),
                )?)
            }
            "scratch" => text(fs::read_dir(env::temp_dir())?.count()),
            "reach" => text(reach(rest.parse()?)),
            "fork" => {
                thread::spawn(|| ()).join().unwrap();
                // SAFETY: the child only exits.
                match unsafe { libc::fork() } {
                    0 => difc_guest_sys::sys::template::exit(0),
                    pid => text(pid > 0),
                }
            }
            "print" => text(write!(io::stdout(), "{rest}")?),
            "abort" => std::process::abort(),
            "stall" => loop {
                thread::park()
            },
            "restore" => Err(difc_guest::restore().into()),
            "later" => {
                difc_guest::restore_after_reply();
                text(())
            }
            "greet" => {
                let mut connection = difc_guest::caller().unwrap().take_connection()?;
                text(connection.write_all(rest.as_bytes())?)
            }
            "hold" => {
                let tenant = difc_guest::client::<Client>("tenant")?;
                self.sessions.push(
                    tenant
                        .with_patience(rest.parse().map(Duration::from_millis)?)
                        .session()?,
                );
                text(self.sessions.len())
            }
            "relay" => Ok(difc_guest::client::<TenantClient>("tenant")?.run(rest)??),
            "tile" => {
                let tile = Tile::new("keys", 1)?;
                let per_thread = tile.unlock()?.is_per_thread();
                if rest == "stray" {
                    // SAFETY: it only faults.
                    unsafe { tile.as_ptr().add(9).read_volatile() };
                }
                text((per_thread, Tile::per_thread("keys", 1).is_ok()))
            }
            _ => Err("unknown step".into()),
        }
    }

    fn soil(&mut self) -> Outcome<String> {
        self.count = 7;
        self.program.read_exact(&mut [0; 10])?;
        difc_guest::region("own")?.buffer().set(0, 7_u8)?;
        let scratch = env::temp_dir();
        fs::create_dir_all(scratch.join("a/b"))?;
        fs::write(scratch.join("a/file"), "secret")?;
        fs::rename(scratch.join("a/file"), scratch.join("a/b/file"))?;
        File::open(&scratch)?.set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH))?;
        fs::set_permissions(&scratch, Permissions::from_mode(0o777))?;
        // SAFETY: these take only numbers, and descriptor 100 is nobody's.
        unsafe {
            libc::dup2(self.program.as_raw_fd(), 100);
            (0..3).for_each(|fd| assert_eq!(libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK), 0));
        }
        text(())
    }

    fn traces(&mut self) -> Outcome<Vec<&str>> {
        let scratch = fs::metadata(env::temp_dir())?;
        // SAFETY: takes only numbers.
        let is_changed = |fd| unsafe { libc::fcntl(fd, libc::F_GETFL) } & libc::O_NONBLOCK != 0;
        // The /tmp of a view has the way to the program, if that lies there.
        let program = env::current_exe()?;
        let traces = BTreeMap::from([
            ("memory", self.count != 0),
            ("offset", io::Seek::stream_position(&mut self.program)? != 4),
            (
                "region",
                difc_guest::region("own")?.buffer().get::<u8>(0)? != 0,
            ),
            (
                "files",
                fs::read_dir(env::temp_dir())?
                    .flatten()
                    .any(|entry| !program.starts_with(entry.path())),
            ),
            ("time", scratch.atime() == 0),
            ("mode", scratch.mode() & 0o777 != 0o700),
            ("descriptor", is_open(100)),
            ("streams", (0..3).any(is_changed)),
        ]);
        Ok(traces
            .into_iter()
            .filter_map(|(name, found)| found.then_some(name))
            .collect())
    }
}

/// The ways in which this process can act on another.
fn reach(pid: i32) -> Vec<&'static str> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: signal 0 is not sent, and the one pointer is to a limit.
    let ways = unsafe {
        [
            ("signal", libc::kill(pid, 0) == 0),
            (
                "descriptors",
                fs::read_link(format!("/proc/{pid}/fd/0")).is_ok(),
            ),
            (
                "limits",
                libc::prlimit(pid, libc::RLIMIT_CORE, ptr::null(), &raw mut limit) == 0,
            ),
        ]
    };
    ways.into_iter()
        .filter_map(|(way, works)| works.then_some(way))
        .collect()
}

/// Holds what `HOLD` names, and prints why that keeps it from its checkpoint.
fn try_checkpoint_with(held: &str) -> Outcome<()> {
    let refused = || println!("{}", difc_guest::checkpoint().unwrap_err());
    match held {
        "thread" => thread::scope(|scope| {
            let (_keep, wait) = std::sync::mpsc::channel::<()>();
            scope.spawn(move || wait.recv());
            refused();
        }),
        "pipe" => io::pipe().map(|_pipe| refused())?,
        "output" => File::create(env::temp_dir().join("log")).map(|_file| refused())?,
        "mapping" => {
            let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
            // SAFETY: new memory, which nothing uses.
            unsafe {
                let mapping = libc::mmap(ptr::null_mut(), 8, libc::PROT_READ, flags, -1, 0);
                refused();
                libc::munmap(mapping, 8);
            }
        }
        "child" => {
            let mut child = Command::new("true").spawn()?;
            refused();
            child.wait()?;
        }
        _ => {}
    }
    Ok(())
}

fn work() -> Result<(), Error> {
    try_checkpoint_with(&env::var("HOLD").unwrap_or_default()).unwrap();
    let mut program = File::open(env::current_exe()?)?;
    program.read_exact(&mut [0; 4])?;
    let (origin, count, sessions) = (std::process::id(), 0, Vec::new());
    difc_guest::serve(TenantServer(State {
        origin,
        count,
        program,
        sessions,
    }))
}

difc_guest::dispatch![("tenant", work), ("front", work)];

/// A monitor with the domain `tenant`, which has these keys, and the domain `front` if they add it.
pub fn tenant(checkpoint: bool, keys: &str) -> (Monitor, TenantClient) {
    let front = if keys.contains(FRONT) {
        ", 'front'"
    } else {
        ""
    };
    let entry = if keys.contains("entries.run =") && front.is_empty() {
        ""
    } else {
        "entries.run = {}"
    };
    let monitor = launch(&format!(
        "host.calls = ['tenant'{front}]
        regions.own = {{ size = 64, per_instance = true }}
        [domains.tenant]
        exec = 'self'
        checkpoint = {checkpoint}
        {entry}
        {keys}"
    ));
    let client = monitor.client("tenant").unwrap();
    (monitor, client)
}

/// Goes last in the keys for [`tenant`].
pub const FRONT: &str = "\n[domains.front]\nexec = 'self'\ncalls = ['tenant']\nentries.run = {}";

impl TenantClient {
    pub fn says(&self, step: &str) -> String {
        self.run(step).unwrap().unwrap()
    }
}

/// A listener on a free loopback port, and that port.
pub fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}
