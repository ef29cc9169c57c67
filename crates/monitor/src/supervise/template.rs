//! Instances that are copies of a checkpoint.
//!
//! Each slot has a template of its own, which is the first process under the keeper and has one copy
//! at a time. The `Instance` lasts as long as the template, and takes a new id
//! with each copy. Whenever that will not do, the template is killed, and the slot is dealt with as
//! if the copy had been the first process.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use difc_broker::control::{Control, Incoming};
use difc_guest_sys::sys::socket;
use difc_guest_sys::template::{FromTemplate, ToTemplate};
use difc_guest_sys::wire;
use difc_sandbox::Spawned;
use difc_sandbox::files::own_link;
use difc_sandbox::procfs;

use super::inspect;
use crate::error::reason;

#[derive(Debug)]
pub(super) struct Template {
    line: Control,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Initialising,
    Accepted,
    /// Its next copy waits until what the last one has spawned is gone.
    Waiting,
    Copied,
    /// It has been told to kill its copy.
    Killing,
    /// Its last copy ended in this way.
    Over(ExitStatus),
}

/// What a template's report calls for.
pub(super) enum News {
    Nothing,
    /// It will say no more.
    Closed,
    /// It is ready to make its first copy.
    Ready,
    /// Its copy has ended, and it can make another if `clean`.
    Ended {
        status: ExitStatus,
        clean: bool,
    },
    /// It cannot be told anything, and has to be killed.
    SendFailed,
    Malformed,
}

impl Template {
    /// With the socket for the process.
    pub(super) fn new() -> io::Result<(Self, OwnedFd)> {
        let stage = Stage::Initialising;
        Control::pair().map(|(line, theirs)| (Self { line, stage }, theirs))
    }

    fn send(&self, order: &ToTemplate, fds: &[OwnedFd]) -> io::Result<()> {
        let frame = wire::encode(order).ok_or(io::ErrorKind::ArgumentListTooLong)?;
        socket::send(self.line.as_fd(), &frame, fds)
    }

    /// False if there is no copy, or the template cannot be told.
    pub(super) fn kill_copy(&mut self) -> bool {
        if self.stage == Stage::Copied && self.send(&ToTemplate::Kill, &[]).is_ok() {
            self.stage = Stage::Killing;
        }
        self.stage == Stage::Killing
    }

    /// What stands for the template's own exit status.
    pub(super) fn last_status(&self) -> Option<ExitStatus> {
        match self.stage {
            Stage::Over(status) => Some(status),
            _ => None,
        }
    }

    pub(super) fn wait(&mut self) {
        self.stage = Stage::Waiting;
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.stage == Stage::Waiting
    }

    /// Orders a copy with these descriptors.
    pub(super) fn copy(&mut self, fds: &[OwnedFd]) -> io::Result<()> {
        self.stage = Stage::Copied;
        self.send(&ToTemplate::Copy, fds)
    }

    /// Reads one report. `process` is the template's own, unless that has exited.
    pub(super) fn receive(&mut self, packet: &mut Vec<u8>, process: Option<&Spawned>) -> News {
        match (self.stage, self.line.receive(packet), process) {
            (_, Incoming::Nothing, _) => News::Nothing,
            (_, Incoming::Closed, _) | (.., None) => News::Closed,
            (
                Stage::Initialising,
                Incoming::Frame(FromTemplate::Checkpoint {
                    version,
                    pid,
                    socket,
                }),
                Some(process),
            ) => {
                let sent = match accept(process, version, pid, socket) {
                    Ok((files, scratch)) => {
                        let _ = process.grants.template.set(process.keeper.first());
                        self.stage = Stage::Accepted;
                        self.send(&ToTemplate::Accepted { files }, scratch.as_slice())
                    }
                    Err(why) => self.send(&ToTemplate::Refused(why), &[]),
                };
                sent.map_or(News::SendFailed, |()| News::Nothing)
            }
            (Stage::Accepted, Incoming::Frame(FromTemplate::Ready), _) => News::Ready,
            (
                Stage::Copied | Stage::Killing,
                Incoming::Frame(FromTemplate::Ended { status, clean }),
                _,
            ) => {
                let status = ExitStatus::from_raw(status);
                self.stage = Stage::Over(status);
                News::Ended { status, clean }
            }
            _ => News::Malformed,
        }
    }
}

/// The descriptors that each copy has to open afresh and the scratch folder, or why a process can be no template.
fn accept(
    process: &Spawned,
    version: u32,
    pid: i32,
    socket: RawFd,
) -> Result<(Vec<RawFd>, Option<OwnedFd>), String> {
    let (first, scratch) = (process.keeper.first(), process.grants.scratch.as_ref());
    wire::check_version(version)?;
    if procfs::innermost(first, "NSpid").map(|own| own.as_raw()) != Some(pid) {
        return Err("it is not the domain's first process; have its parent `exec` it".into());
    }
    let files = inspect::template(first, socket, scratch.map(|folder| folder.real.as_path()))?;
    let open = |folder: OwnedFd| {
        OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NOATIME)
            .open(own_link(folder.as_fd()))
    };
    Ok((
        files,
        process
            .grants
            .scratch_to_lend()
            .map(|folder| open(folder?).map(OwnedFd::from))
            .transpose()
            .map_err(reason)?,
    ))
}

/// Readable when the template has a report.
impl AsFd for Template {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.line.as_fd()
    }
}
