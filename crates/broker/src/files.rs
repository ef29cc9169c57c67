//! Opening a file for a guest, beneath a grant that is `on_request`.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_core::run::files::{self, FilePermit};
use difc_core::run::{InstanceId, Run};
use difc_guest_sys::run::Reply;
use difc_guest_sys::wire;
use difc_sandbox::Bindings;
use difc_sandbox::files::{PathFd, open_without_links, own_link, walk};
use difc_sandbox::sys::process;
use nix::errno::Errno;
use nix::fcntl::OFlag;

use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use crate::answer::{Granted, Refusal, legal};
use crate::convert::labels_reply;

/// A path as a guest named it, and where that led.
#[derive(Debug)]
pub(crate) struct Located {
    named: PathBuf,
    real: PathBuf,
}

/// A file that was allowed when it was opened.
#[derive(Debug)]
pub(crate) struct Opened {
    path: Located,
    write: bool,
    file: io::Result<File>,
}

/// The task that follows a path. Symlinks can make that take seconds.
pub(crate) fn locate(path: &[u8]) -> Result<impl FnOnce() -> Located + use<>, Refusal> {
    let named = PathBuf::from(OsStr::from_bytes(path));
    within_limit(&named)?;
    legal(named.is_absolute())?;
    Ok(move || Located {
        real: walk(&named).0,
        named,
    })
}

impl Located {
    pub(crate) fn labels(&self, run: &Run, id: InstanceId) -> Granted {
        within_limit(&self.real)?;
        let labels = files::file_labels(&run.rules, run.instances.context(id)?, &self.real);
        labels_reply(&labels.map_err(cannot("inspect", &self.named))?, Vec::new())
    }

    fn permit(&self, run: &Run, id: InstanceId, write: bool) -> Result<FilePermit, Refusal> {
        within_limit(&self.real)?;
        files::may_open(&run.rules, run.instances.context(id)?, &self.real, write)
            .map_err(cannot("open", &self.named))
    }

    /// The task that opens the file, if that is allowed now.
    pub(crate) fn open(
        self,
        run: &Run,
        bindings: &Bindings,
        id: InstanceId,
        write: bool,
    ) -> Result<impl FnOnce() -> Opened + use<>, Refusal> {
        let permit = self.permit(run, id, write)?;
        // An optional grant may be missing.
        let grant = Arc::clone(
            bindings
                .file(&permit.grant)
                .ok_or(io::Error::from(Errno::ENOENT))?,
        );
        Ok(move || {
            // So that a guest of root's borrows no capability. The thread has no other work.
            let unprivileged = process::drop_capabilities().map_err(io::Error::from);
            let file = unprivileged
                .and_then(|()| open_beneath(&grant, &self.real, write, permit.may_create));
            Opened {
                path: self,
                write,
                file,
            }
        })
    }
}

impl Opened {
    /// Labels may have changed meanwhile, so it is judged again.
    pub(crate) fn hand_over(self, run: &mut Run, id: InstanceId) -> Granted {
        let permit = self.path.permit(run, id, self.write)?;
        let fds = vec![self.file?.into()];
        run.instances.hold_file(id, &permit);
        Ok((wire::Reply::Run(Reply::Done), fds))
    }
}

fn within_limit(path: &Path) -> io::Result<()> {
    if path.as_os_str().len() < libc::PATH_MAX as usize {
        Ok(())
    } else {
        Err(Errno::ENAMETOOLONG.into())
    }
}

fn cannot(verb: &str, named: &Path) -> impl FnOnce(difc_core::run::Refusal) -> Refusal {
    move |why| Refusal::Denied(format!("cannot {verb} `{}`: {why}", named.display()))
}

/// `real` is the path that was judged, so a symlink in it has been planted since.
fn open_beneath(grant: &PathFd, real: &Path, write: bool, create: bool) -> io::Result<File> {
    let rest = real.strip_prefix(&grant.real).map_err(io::Error::other)?;
    let open = |flags: OFlag| open_without_links(grant.as_fd(), rest, flags).map(File::from);
    // Only a handle at first, since to open a device or a FIFO has effects.
    let handle = match open(OFlag::O_PATH) {
        _ if rest.as_os_str().is_empty() => grant.as_fd().try_clone_to_owned()?.into(),
        Err(Errno::ENOENT) if create => {
            return Ok(open(OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL)?);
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
