//! What a server that runs for months needs. The service here is a clerk, which does as it is told.

mod endings;
mod executor;
mod files;
mod isolate;
mod keyed;
mod logs;
mod shutdown;
mod streams;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use difc_guest::{Buffer, ReadOnlyFile, StreamReader, StreamWriter, WriteOnlyFile};
use difc_monitor::Monitor;

use crate::support::launch;

#[difc_guest::service]
pub trait Clerk {
    /// The first word says what to do with the rest.
    fn obey(&mut self, order: &str) -> String;
    /// The count of bytes, or the error, and the clerk's peak memory in KiB.
    fn swallow(&mut self, input: StreamReader) -> (Result<u64, String>, i64);
    fn copy(&mut self, input: StreamReader, output: StreamWriter) -> bool;
    fn zeros(&mut self, count: u64) -> StreamReader;
    /// What it holds, and all else that the clerk can do to it.
    fn peruse(&mut self, file: ReadOnlyFile) -> (String, Vec<String>);
    fn scribble(&mut self, file: WriteOnlyFile) -> Vec<String>;
    fn mirror(&mut self, buffer: Buffer) -> Buffer;
    fn make(&mut self) -> Buffer;
}

const ENTRIES: &str = "entries = { obey = {}, swallow = {}, copy = {}, zeros = {}, peruse = {}, scribble = {}, mirror = {}, make = {} }";

pub struct Obedient;

pub fn peak_memory() -> i64 {
    // Not `getrusage`, which starts from that of whoever made this process.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .trim()
            .strip_suffix(" kB")?
            .parse()
            .ok()
    });
    peak.unwrap_or(0)
}

fn powers(mut file: &File) -> Vec<String> {
    let link = format!("/proc/self/fd/{}", file.as_raw_fd());
    let attempts = [
        ("read", file.read(&mut [0]).is_ok()),
        ("write", file.write(b"!").is_ok()),
        (
            "chmod",
            file.set_permissions(fs::Permissions::from_mode(0o644))
                .is_ok(),
        ),
        (
            "reopen",
            File::open(&link).is_ok() || File::options().write(true).open(&link).is_ok(),
        ),
    ];
    Vec::from_iter(
        attempts
            .into_iter()
            .filter(|(_, works)| *works)
            .map(|(name, _)| name.into()),
    )
}

impl Clerk for Obedient {
    fn obey(&mut self, order: &str) -> String {
        let (verb, rest) = order.split_once(' ').unwrap_or((order, ""));
        match verb {
            "who" => {
                return format!(
                    "{} {}",
                    difc_guest::instance().unwrap(),
                    std::env::var("TENANT").unwrap_or_default()
                );
            }
            "nap" => {
                eprintln!("napping");
                std::thread::sleep(Duration::from_millis(rest.parse().unwrap()));
            }
            "say" => io::stderr().write_all(rest.as_bytes()).unwrap(),
            "print" => println!("{rest}"),
            "panic" => panic!("{rest}"),
            "exit" => std::process::exit(3),
            // SAFETY: it only faults.
            "segfault" => unsafe { std::ptr::without_provenance_mut::<u8>(16).write_volatile(1) },
            // SAFETY: the same.
            "trespass" => unsafe {
                difc_guest::region("closed")
                    .unwrap()
                    .as_ptr()
                    .write_volatile(1)
            },
            "hog" => loop {
                std::hint::black_box(vec![1_u8; 1 << 20]).leak();
                std::thread::sleep(Duration::from_millis(1));
            },
            "lock" => {
                let file = File::create(rest).unwrap();
                // SAFETY: takes only numbers.
                let is_alone =
                    unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } == 0;
                std::mem::forget(file);
                return is_alone.to_string();
            }
            "chmod" => {
                return fs::set_permissions(rest, fs::Permissions::from_mode(0o755))
                    .is_ok()
                    .to_string();
            }
            "open" => return File::open(rest).is_ok().to_string(),
            "ask" => {
                return format!(
                    "{:?}",
                    difc_guest::client::<ClerkClient>("clerk")
                        .unwrap()
                        .obey(rest)
                );
            }
            "tenant" => {
                let (key, order) = rest.split_once(' ').unwrap();
                return format!(
                    "{:?}",
                    difc_guest::pool::<ClerkClient>("clerk")
                        .unwrap()
                        .get(key)
                        .obey(order)
                );
            }
            _ => unreachable!(),
        }
        "done".into()
    }

    fn swallow(&mut self, mut input: StreamReader) -> (Result<u64, String>, i64) {
        (
            io::copy(&mut input, &mut io::sink()).map_err(|error| format!("{:?}", error.kind())),
            peak_memory(),
        )
    }

    fn copy(&mut self, mut input: StreamReader, mut output: StreamWriter) -> bool {
        io::copy(&mut input, &mut output)
            .and_then(|_| output.finish())
            .is_ok()
    }

    fn zeros(&mut self, count: u64) -> StreamReader {
        let (mut writer, reader) = difc_guest::stream().unwrap();
        let filling = std::thread::spawn(move || {
            io::copy(&mut io::repeat(0).take(count), &mut writer).and_then(|_| writer.finish())
        });
        if count < 100 {
            filling.join().unwrap().unwrap();
        }
        reader
    }

    fn peruse(&mut self, file: ReadOnlyFile) -> (String, Vec<String>) {
        (io::read_to_string(&file.0).unwrap(), powers(&file.0))
    }

    fn scribble(&mut self, file: WriteOnlyFile) -> Vec<String> {
        powers(&file.0)
    }

    fn mirror(&mut self, buffer: Buffer) -> Buffer {
        buffer
    }

    fn make(&mut self) -> Buffer {
        let name = difc_guest::runtime()
            .unwrap()
            .create_region(4096, &Default::default())
            .unwrap();
        difc_guest::region(&name)
            .unwrap()
            .alloc_copy(b"made")
            .unwrap()
            .leak()
    }
}

fn clerk() -> difc_guest::Result<()> {
    assert!(std::env::var_os("BROKEN").is_none(), "no database");
    difc_guest::serve(ClerkServer(Obedient))?;
    eprintln!("served");
    Ok(())
}

// The module is compiled twice, and the first to run serves.
difc_guest::dispatch![("clerk", clerk), ("deputy", clerk)];

fn table(name: &str, keys: &str) -> String {
    format!("[domains.{name}]\nexec = 'self'\nstderr = 'host'\n{ENTRIES}\n{keys}\n")
}

fn with_clerk(keys: &str) -> (Monitor, ClerkClient) {
    let monitor = launch(&format!("host.calls = ['clerk']\n{}", table("clerk", keys)));
    let client = monitor.client("clerk").unwrap();
    (monitor, client)
}

/// Waits for a line that the clerk prints.
fn await_line(monitor: &Monitor, text: &str) -> difc_monitor::Line {
    let mut events = monitor.events();
    loop {
        if let difc_monitor::EventKind::Printed(line) =
            events.recv_timeout(crate::support::LONG).expect(text).kind
            && line.text == text
        {
            return line;
        }
    }
}

/// The name of the running test, as the harness knows it.
fn this_test() -> String {
    std::thread::current().name().unwrap().into()
}
