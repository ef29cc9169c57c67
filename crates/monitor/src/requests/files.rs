//! Opening a file for a guest, beneath a grant that is `on_request`.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_core::run::FilePermit;
use difc_guest_sys::run::{FileMode, Reply};
use difc_guest_sys::wire;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::Mode;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use super::Broker;
use super::labels::standing;
use super::table::{Granted, Refusal, legal};
use crate::decision::Act;
use crate::resolve::{Place, own_link, walk};
use difc_sandbox::sys::process;

impl Broker {
    /// Answers later.
    pub(super) fn file_label(&mut self, id: u64, path: &[u8]) -> Result<(), Refusal> {
        self.locate_file(id, path, move |broker, named, real| {
            let labels = real.and_then(|real| {
                let labels = broker.run.file_labels(id, &real);
                labels.map_err(cannot("inspect", &named))
            });
            broker.answer_late(id, labels.and_then(|it| standing(&it, Vec::new())));
        })
    }

    /// Answers, and records `act`, later.
    pub(super) fn open_file(
        &mut self,
        id: u64,
        (path, mode): (&[u8], FileMode),
        act: Option<Act>,
    ) -> Result<(), Refusal> {
        if !self.may_use(id, syscalls::Sysno::openat) {
            return Err(Refusal::Denied(
                "this instance has given up `openat`".into(),
            ));
        }
        self.locate_file(id, path, move |broker, named, real| {
            let wanted = |real| Wanted {
                id,
                named,
                real,
                write: mode != FileMode::Read,
            };
            if let Err(refusal) = real.and_then(|real| broker.fetch(wanted(real), act.clone())) {
                broker.answer_for_file(id, act, Err(refusal));
            }
        })
    }

    /// Goes on with a path as the guest named it, and where that leads now. Symlinks can make the
    /// way there take seconds.
    fn locate_file(
        &mut self,
        id: u64,
        path: &[u8],
        then: impl FnOnce(&mut Self, PathBuf, Result<PathBuf, Refusal>) + Send + 'static,
    ) -> Result<(), Refusal> {
        let named = within_limit(OsStr::from_bytes(path).into())?;
        legal(named.is_absolute())?;
        let locate = move || (within_limit(walk(&named).real), named);
        self.run_errand((id, 0), locate, |broker, (real, named)| {
            then(broker, named, real)
        })
    }

    fn permit(&self, wanted: &Wanted) -> Result<FilePermit, Refusal> {
        let permit = self.run.may_open(wanted.id, &wanted.real, wanted.write);
        permit.map_err(cannot("open", &wanted.named))
    }

    fn fetch(&mut self, wanted: Wanted, act: Option<Act>) -> Result<(), Refusal> {
        let (id, permit) = (wanted.id, self.permit(&wanted)?);
        let mut grants = self.rights.requestable.iter();
        // An optional grant may be missing.
        let grant = grants.find(|it| it.real == permit.grant);
        let grant = Arc::clone(grant.ok_or(io::Error::from(Errno::ENOENT))?);
        let real = wanted.real.clone();
        let open = move || {
            // So that a guest of root's borrows no capability. The thread has no other work.
            process::drop_capabilities()?;
            open_beneath(&grant, &real, wanted.write, permit.may_create)
        };
        self.run_errand((id, 0), open, move |broker, file| {
            let granted = broker.permit(&wanted).and_then(|permit| {
                let fds = vec![file?.into()];
                broker.run.hold_file(id, &permit);
                Ok((wire::Reply::Run(Reply::Done), fds))
            });
            broker.answer_for_file(id, act, granted);
        })
    }

    fn answer_for_file(&mut self, id: u64, act: Option<Act>, granted: Granted) {
        if let Some(act) = act {
            self.record(id, act, granted.as_ref().err());
        }
        self.answer_late(id, granted);
    }
}

struct Wanted {
    id: u64,
    named: PathBuf,
    real: PathBuf,
    write: bool,
}

fn within_limit(path: PathBuf) -> Result<PathBuf, Refusal> {
    match path.as_os_str().len() < libc::PATH_MAX as usize {
        true => Ok(path),
        false => Err(Refusal::Os(Errno::ENAMETOOLONG.into())),
    }
}

fn cannot(verb: &str, named: &Path) -> impl FnOnce(difc_core::run::Refusal) -> Refusal {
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
