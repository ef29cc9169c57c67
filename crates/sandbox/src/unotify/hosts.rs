//! /etc/hosts, as a domain with named endpoints reads it.
//!
//! Every resolver looks there first, and none can reach a name server, so this is how the listed
//! names resolve and no others do.

use std::ffi::CStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::Grants;
use super::caller::Caller;
use crate::net::{Names, Table};
use crate::sys::notify::Answer;

/// Java does without IPv6 unless it finds a line here, and no rule of Landlock's holds on the file.
const INTERFACES: &CStr = c"/proc/net/if_inet6";
const LOOPBACK_INTERFACE: &str = "00000000000000000000000000000001 01 80 10 80       lo\n";

pub(super) fn table(caller: &Caller<'_>, names: &Names) -> nix::Result<Arc<Table>> {
    match names.fresh() {
        Some(table) => Ok(table),
        None => caller.before_waiting().map(|()| names.refresh()),
    }
}

/// Serves an `open` for reading whose path is the argument at `index`. Any other file is for
/// Landlock to judge.
pub(super) fn open(caller: &Caller<'_>, grants: &Grants, index: usize) -> nix::Result<Answer> {
    let names = |file: &CStr| {
        let wanted = file.to_bytes_with_nul();
        let path = caller.bytes(caller.pointer(index), wanted.len());
        path.is_ok_and(|path| path == wanted)
    };
    let text = if grants.network.hosts && names(c"/etc/hosts") {
        hosts(caller, grants)?
    } else if grants.network.interfaces
        && names(INTERFACES)
        && Path::new("/proc/net/if_inet6").exists()
    {
        LOOPBACK_INTERFACE.into()
    } else {
        return Ok(Answer::Continue);
    };
    // Linux 6.1 lacks the second flag, and later kernels may be set to insist on it.
    let create = |flag: u32| {
        memfd_create(
            c"hosts",
            MFdFlags::MFD_CLOEXEC | MFdFlags::from_bits_retain(flag),
        )
    };
    let mut file = File::from(create(libc::MFD_NOEXEC_SEAL).or_else(|_| create(0))?);
    let written = file.write_all(&text).and_then(|()| file.rewind());
    written.map_err(|_| Errno::ENOMEM)?;
    let cloexec = caller.int(index + 1) & libc::O_CLOEXEC != 0;
    caller.give(file.as_fd(), cloexec).map(|_| Answer::Sent)
}

fn hosts(caller: &Caller<'_>, grants: &Grants) -> nix::Result<Vec<u8>> {
    let names = &grants.network.names;
    let stand_ins = grants
        .gateway
        .as_ref()
        .map(|gateway| gateway.hosts())
        .unwrap_or_default();
    // Resolvers gather every line of a name, so one that has a stand-in gets no other.
    let is_replaced = |line: &str| {
        line.split_whitespace()
            .skip(1)
            .any(|name| stand_ins.contains(&format!(" {name}\n")))
    };
    let others = |text: &str| {
        String::from_iter(text.split_inclusive('\n').filter(|line| !is_replaced(line)))
    };
    let listed = others(&names.hosts(&*table(caller, names)?));
    // The analysis knows that a domain may read the real file only if a grant says so.
    let real = Path::new("/etc/hosts").canonicalize().ok();
    let is_readable =
        |real: &_| grants.with_all(|mut all| (&mut all).any(|tree| tree.root.real == *real));
    let system = real
        .filter(is_readable)
        .and_then(|path| std::fs::read(path).ok());
    let system = system.unwrap_or_else(|| b"127.0.0.1 localhost\n::1 localhost\n".into());
    Ok([
        &*stand_ins,
        &listed,
        &others(&String::from_utf8_lossy(&system)),
    ]
    .concat()
    .into())
}
