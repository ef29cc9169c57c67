//! Calls that the monitor performs in place of an older Landlock.

use std::net::TcpListener;

use anyhow::Result;

use crate::Subject;
use crate::starts::{command, nanoseconds, run};

/// Repeats a call of `stand_ins.c` in a domain, with Landlock's ABI capped at 2 or as it is.
pub fn repeat(call: &'static str, is_capped: bool) -> Result<Subject> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("calls.c"), include_str!("stand_ins.c"))?;
    run(command("cc -O2 calls.c -o calls").current_dir(&folder))?;
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let cap = is_capped.then_some(("DIFC_MAX_LANDLOCK_ABI", "2"));
    Ok(Box::new(move |count| {
        let words = format!("difc run --write . --listen {port} -- ./calls {call} {count} {port}");
        nanoseconds(command(&words).envs(cap).current_dir(&folder))
    }))
}
