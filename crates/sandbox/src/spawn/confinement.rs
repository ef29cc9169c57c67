//! The ruleset and the filter that a sandbox comes to, with its descriptors, on this kernel.

use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use difc_core::labels::Direction;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::fstat;

use super::Launch;
use crate::confine::filter::Filter;
use crate::confine::ruleset::{Access, Ruleset};
use crate::files::{FileTree, Piece};
use crate::kernel::{self, Kernel};
use crate::observe::Watch;
use crate::sandbox::Sandbox;
use crate::sys::keeper::Placement;
use crate::sys::process::find_terminal;

pub(super) fn ruleset(
    sandbox: &Sandbox,
    kernel: Kernel,
    descriptors: &[(RawFd, BorrowedFd<'_>)],
) -> nix::Result<Ruleset> {
    const BOTH_WAYS: Access = Access::Stream {
        read: true,
        write: true,
    };
    let ruleset = Ruleset::new(kernel, sandbox.watch >= Watch::Denials)?;
    let allow = |tree: &FileTree, access: Access| {
        tree.pieces(&mut |piece| match piece {
            Piece::Whole(place) => ruleset.allow(place.as_fd(), place.is_folder(), access),
            Piece::Names(folder) => ruleset.allow(folder.as_fd(), true, Access::List),
        })
    };
    for tree in sandbox
        .readable
        .iter()
        .chain(sandbox.system.as_deref().unwrap_or_default())
    {
        allow(tree, Access::Read)?;
    }
    for tree in &sandbox.writable {
        allow(tree, Access::Write)?;
    }
    for device in &sandbox.devices {
        ruleset.allow(device.as_fd(), false, BOTH_WAYS)?;
    }
    for (number, fd) in descriptors {
        let stream = sandbox.domain().stream(*number).mode(*number);
        let may = |way| stream.moves(way) || sandbox.filter.terminal_control;
        let flags = OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?);
        if !flags.contains(OFlag::O_PATH) && fstat(fd)?.st_mode & libc::S_IFMT != libc::S_IFDIR {
            let mode = flags & OFlag::O_ACCMODE;
            let access = Access::Stream {
                read: mode != OFlag::O_WRONLY && may(Direction::In),
                write: mode != OFlag::O_RDONLY && may(Direction::Out),
            };
            ruleset.allow(*fd, false, access)?;
        }
    }
    ruleset.allow_ports(
        &sandbox.network,
        sandbox.filter.udp,
        sandbox.watch >= Watch::Network,
    )?;
    if sandbox.watch == Watch::Learning {
        ruleset.lifted()
    } else {
        Ok(ruleset)
    }
}

pub(super) fn filter(sandbox: &Sandbox, launch: &Launch<'_>) -> Filter {
    let network = &sandbox.network;
    let traced = sandbox.watch >= Watch::Denials;
    // A socket that can neither connect nor listen is harmless, and shows where it was meant to go.
    let tcp = network.has_tcp() || traced && !sandbox.filter.compute;
    let by_address = network.is_by_address() || tcp && sandbox.watch >= Watch::Network;
    let monitor_makes_sockets =
        (by_address || network.listen.has_tcp()) && !kernel::can_borrow_descriptors();
    let connect = &network.connect;
    Filter {
        tcp,
        unix_grants: network.has_unix(),
        by_address,
        hosts: network.hosts || network.interfaces,
        traced,
        monitor_makes_sockets,
        connects_by_port: !connect.ports.is_empty()
            && connect.endpoints.is_empty()
            && connect.sockets.is_empty()
            && (launch.kernel.limits_unix_sockets() || !network.has_unix())
            && !monitor_makes_sockets
            && sandbox.watch == Watch::Needed,
        shares_terminal: launch.placement == Placement::Shared
            && find_terminal() != Err(nix::Error::ENXIO),
        // A terminal's modes carry data to all who hold it, so a one-way stream must not set them. With no
        // such stream, any terminal that it holds is its own, or was granted both ways.
        terminal_control: sandbox.filter.terminal_control
            || !launch.stdio.iter().any(IsTerminal::is_terminal),
        root: nix::unistd::geteuid().is_root(),
        deny: [&sandbox.filter.deny, launch.renounced].concat(),
        ..sandbox.filter.clone()
    }
}
