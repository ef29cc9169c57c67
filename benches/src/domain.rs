//! The domain that is called.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use difc_guest::Buffer;
use difc_monitor::{Application, Monitor};

#[difc_guest::service]
pub trait Callee {
    fn next(&mut self, number: u64) -> u64;
    /// Reads the last word, to show that the buffer has arrived.
    fn last(&mut self, buffer: Buffer) -> Option<u64>;
    fn open(&mut self, path: PathBuf, count: u64) -> Option<Duration>;
}

impl Callee for () {
    fn next(&mut self, number: u64) -> u64 {
        number + 1
    }

    fn last(&mut self, buffer: Buffer) -> Option<u64> {
        buffer.load(buffer.len() - 8).ok()
    }

    fn open(&mut self, path: PathBuf, count: u64) -> Option<Duration> {
        crate::time(count, || Ok(File::open(&path).map(drop)?)).ok()
    }
}

pub fn serve() -> difc_guest::Result<()> {
    difc_guest::serve(CalleeServer(()))
}

/// Starts a policy with the tables in `top`, and the callee with `keys` beyond the defaults.
pub fn launch(top: &str, keys: &str) -> Result<Monitor> {
    launch_program("'self'", top, keys)
}

pub fn launch_program(exec: &str, top: &str, keys: &str) -> Result<Monitor> {
    let policy = format!(
        "version = 1\nhost.calls = ['callee']\n{top}\n[domains.callee]\nexec = {exec}
        entries = {{ next = {{}}, last = {{}}, open = {{}} }}\n{keys}"
    );
    Ok(Monitor::start(&Application::parse(
        &policy,
        "/",
        &Default::default(),
    )?)?)
}
