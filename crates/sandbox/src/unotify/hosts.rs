//! The files by which a domain looks up names.
//!
//! One with named endpoints gets an /etc/hosts of its own. Every resolver looks there first, and none can
//! reach a name server, so this is how the listed names resolve and no others do.
//!
//! DHCP and `useradd` replace the real files by rename, and a Landlock rule stays with the old file.
//! So the monitor opens those too.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::stat;
use syscalls::Sysno;

use super::Grants;
use super::caller::Caller;
use crate::confine::filter::LARGE_FILE;
use crate::files::{FileTree, own_link, walk};
use crate::net::{Names, Table};
use crate::sys::notify::Answer;

/// Java does without IPv6 unless it finds a line here, and no rule of Landlock's holds on the file.
const INTERFACES: &str = "/proc/net/if_inet6";
const LOOPBACK_INTERFACE: &str = "00000000000000000000000000000001 01 80 10 80       lo\n";

/// Each is in the system set.
const NAME_FILES: [&str; 7] = [
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
    "/etc/host.conf",
    "/etc/gai.conf",
];

pub(super) fn table(caller: &Caller<'_>, names: &Names) -> nix::Result<Arc<Table>> {
    match names.fresh() {
        Some(table) => Ok(table),
        None => caller.before_waiting().map(|()| names.refresh()),
    }
}

/// Which argument is the path, if the call is an `open` as resolvers make it.
pub(super) fn path_index(caller: &Caller<'_>) -> Option<usize> {
    let index = match caller.call {
        Sysno::openat => 1,
        #[cfg(target_arch = "x86_64")]
        Sysno::open => 0,
        _ => return None,
    };
    (caller.int(index + 1) & !(libc::O_CLOEXEC | LARGE_FILE) == 0).then_some(index)
}

/// Serves an `open` for reading whose path is the argument at `index`. Any other file is for
/// Landlock to judge.
pub(super) fn open(caller: &Caller<'_>, grants: &Grants, index: usize) -> nix::Result<Answer> {
    let path = caller.path(caller.pointer(index)).unwrap_or_default();
    let names = |file: &str| path.as_os_str() == file;
    let file = if grants.network.hosts && names("/etc/hosts") {
        in_memory(&hosts(caller, grants)?)?
    } else if grants.network.interfaces && names(INTERFACES) && path.exists() {
        in_memory(LOOPBACK_INTERFACE.as_bytes())?
    } else if NAME_FILES.into_iter().any(names)
        && let Some(file) = of_the_system_set(grants, &path)
    {
        file
    } else {
        grants
            .tracer
            .iter()
            .for_each(|tracer| tracer.observe_files(caller));
        return Ok(Answer::Continue);
    };
    let cloexec = caller.int(index + 1) & libc::O_CLOEXEC != 0;
    caller.give(file.as_fd(), cloexec).map(|_| Answer::Sent)
}

/// What a new instance could read at `path`. That is always a file that a verified `Spec` was bound to.
fn of_the_system_set(grants: &Grants, path: &Path) -> Option<File> {
    let (system, now) = (grants.system.as_deref()?, stat(path).ok()?);
    let open = |tree: &FileTree| {
        File::open(own_link(tree.root.is_file().then_some(tree.root.as_fd())?)).ok()
    };
    match system
        .iter()
        .find(|tree| tree.root.identity() == (now.st_dev, now.st_ino))
    {
        Some(unchanged) => open(unchanged),
        None => {
            let (latest, real) = (grants.latest.bindings(), walk(path).0);
            open(latest.system.iter().find(|tree| tree.root.real == real)?)
        }
    }
}

fn in_memory(text: &[u8]) -> nix::Result<File> {
    // Linux 6.1 lacks the second flag, and later kernels may be set to insist on it.
    let create = |flag: u32| {
        memfd_create(
            c"hosts",
            MFdFlags::MFD_CLOEXEC | MFdFlags::from_bits_retain(flag),
        )
    };
    let mut file = File::from(create(libc::MFD_NOEXEC_SEAL).or_else(|_| create(0))?);
    let written = file.write_all(text).and_then(|()| file.rewind());
    written.map(|()| file).map_err(|_| Errno::ENOMEM)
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
