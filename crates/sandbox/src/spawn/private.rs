//! Prepares the view of one instance.

use std::os::fd::{AsFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_core::spec::{Own, Resource};

use super::holdings::Holdings;
use super::launch::Launch;
use crate::confine::filter::Filter;
use crate::confine::ruleset::Access;
use crate::error::{Error, ErrorKind};
use crate::files::{PathFd, current_path};
use crate::kernel;
use crate::sandbox::Sandbox;
use crate::sys::script::{Op, Slot};
use crate::view::{Contents, Draft};

#[derive(Debug)]
pub(super) struct Private {
    pub draft: Draft,
    /// By the number of a descriptor.
    pub reopened: Vec<(RawFd, Slot)>,
}

pub(super) fn prepare(
    sandbox: &Sandbox,
    launch: &Launch<'_>,
    filter: &Filter,
    holdings: &mut Holdings,
    scratch: Option<&Path>,
) -> Result<Private, Error> {
    let (domain, network) = (sandbox.domain(), &sandbox.network);
    let refuse = |why: &str| {
        Error::new(
            ErrorKind::Unsupported,
            format!(
                "domain `{}` cannot have a private view: {why}",
                domain.name.value
            ),
        )
    };
    if filter.by_address && !kernel::can_borrow_descriptors() {
        return Err(refuse(
            "with its sockets checked that takes `pidfd_getfd`, which is refused here",
        )
        .help("allow `pidfd_getfd` in the container's seccomp profile, or do without the view"));
    }
    // With no terminal but its own, /dev/tty can lead to no other.
    let has_own_tty = domain.has(&Resource::Own(Own::Terminals)) && !filter.shares_terminal;
    let needs_null = holdings
        .reopened
        .iter()
        .any(|(_, path, _)| *path == "/dev/null");
    let more = [("/dev/tty", has_own_tty), ("/dev/null", needs_null)]
        .into_iter()
        .filter(|(_, is_wanted)| *is_wanted);
    let more = more
        .flat_map(|(path, _)| PathFd::open(path.as_ref()))
        .map(Arc::new);
    let cwd = sandbox
        .cwd
        .as_ref()
        .and_then(|cwd| current_path(cwd.as_fd()).ok());
    let contents = Contents {
        spec: sandbox.bindings().spec(),
        domain,
        system: sandbox.system.as_deref().unwrap_or_default(),
        readable: &sandbox.readable,
        writable: &sandbox.writable,
        devices: sandbox.devices.iter().cloned().chain(more).collect(),
        terminal: holdings.terminal.take(),
        sockets: network
            .connect
            .sockets
            .iter()
            .chain(&network.listen.sockets)
            .map(PathBuf::as_path)
            .collect(),
        scratch,
        cwd: cwd.as_ref().unwrap_or(&domain.command.cwd),
        bytes: launch.own_folder_bytes,
        meters_memory: filter.meters_memory,
        resolves: filter.view.is_some_and(|view| view.resolves),
        routes_sockets: filter.by_address,
        forbids_fifos: sandbox.bindings().forbids_fifos,
    };
    let mut draft = contents.draft().map_err(refuse)?;
    let script = &mut draft.script;
    if has_own_tty && Path::new("/dev/tty").exists() {
        let path = script.text("/dev/tty");
        script.push(Op::Allow {
            path,
            rights: Access::Stream {
                read: true,
                write: true,
            }
            .rights(),
        });
    }
    script.limit_rights(launch.kernel.file_rights());
    let reopened = holdings.reopened.iter().map(|&(number, path, flags)| {
        let path = script.text(path);
        (
            number,
            script.push_opening(|slot| Op::Open { path, flags, slot }),
        )
    });
    Ok(Private {
        reopened: reopened.collect(),
        draft,
    })
}
