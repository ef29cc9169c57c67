//! Opening a file for a guest, beneath a grant that is `on_request`.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread;

use difc_guest_sys::run::{FileMode, Reply};
use difc_guest_sys::wire;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::Mode;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use super::Broker;
use super::labels::standing;
use super::table::{Granted, Refusal};
use crate::resolve::{Place, own_link, walk};
use crate::sys::process;

impl Broker {
    pub(super) fn file_label(&self, id: u64, path: &[u8]) -> Granted {
        let (named, real) = locate(path)?;
        let labels = self.run.file_labels(id, &real);
        standing(&labels.map_err(cannot("inspect", named))?, Vec::new())
    }

    pub(super) fn open_file(&mut self, id: u64, path: &[u8], mode: FileMode) -> Granted {
        if !self.may_use(id, syscalls::Sysno::openat) {
            return Err(Refusal::Denied(
                "this instance has given up `openat`".into(),
            ));
        }
        let ((named, real), write) = (locate(path)?, mode != FileMode::Read);
        let permit = self.run.may_open(id, &real, write);
        let permit = permit.map_err(cannot("open", named))?;
        let mut grants = self.rights.requestable.iter();
        // An optional grant may be missing.
        let grant = grants.find(|it| it.real == permit.grant);
        let grant = grant.ok_or(io::Error::from(Errno::ENOENT))?;
        // On a thread of its own, so that a guest of root's borrows no capability.
        let open = || {
            process::drop_capabilities()?;
            open_beneath(grant, &real, write, permit.may_create)
        };
        let file = thread::scope(|scope| {
            let opened = thread::Builder::new().spawn_scoped(scope, open)?.join();
            opened.unwrap_or(Err(Errno::EIO.into()))
        })?;
        self.run.hold_file(id, &permit);
        Ok((wire::Reply::Run(Reply::Done), vec![file.into()]))
    }
}

/// A path as the guest named it, and where that leads now.
fn locate(path: &[u8]) -> Result<(&Path, PathBuf), Refusal> {
    let named = Path::new(OsStr::from_bytes(path));
    match path {
        _ if path.len() >= libc::PATH_MAX as usize => Err(Refusal::Os(Errno::ENAMETOOLONG.into())),
        [b'/', ..] => Ok((named, walk(named).real)),
        _ => Err(Refusal::Illegal),
    }
}

fn cannot(verb: &str, named: &Path) -> impl FnOnce(difc_policy::run::Refusal) -> Refusal {
    move |why| Refusal::Denied(format!("cannot {verb} `{}`: {why}", named.display()))
}

/// `real` is the path that was judged, so a symlink in it has been planted since.
fn open_beneath(grant: &Place, real: &Path, write: bool, create: bool) -> io::Result<File> {
    let rest = real.strip_prefix(&grant.real).map_err(io::Error::other)?;
    let open = |how: OpenHow| {
        let plain = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS;
        openat2(grant, rest, how.resolve(plain)).map(File::from)
    };
    // Only a handle at first, since to open a device or a FIFO has effects.
    let handle = match open(OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC)) {
        _ if rest.as_os_str().is_empty() => grant.as_fd().try_clone_to_owned()?.into(),
        Err(Errno::ENOENT) if create => {
            let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mode = Mode::from_bits_truncate(0o666);
            return Ok(open(OpenHow::new().flags(flags).mode(mode))?);
        }
        handle => handle?,
    };
    // /proc would show the monitor's own memory.
    if !handle.metadata()?.is_file() || fstatfs(&handle)?.filesystem_type() == PROC_SUPER_MAGIC {
        return Err(Errno::EINVAL.into());
    }
    // Not blocking, or whoever holds a lease on the file could stall the monitor.
    let mut options = OpenOptions::new();
    options
        .read(true)
        .write(write)
        .custom_flags(libc::O_NONBLOCK);
    options.open(own_link(handle.as_fd()))
}
