//! The ruleset and the filter that a sandbox comes to, with its descriptors, on this kernel.

use std::cell::LazyCell;
use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;

use difc_core::labels::Direction;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::{fstat, makedev};

use super::holdings::Holdings;
use super::launch::Launch;
use crate::confine::filter::{Filter, InView, StandIns};
use crate::confine::ruleset::{Access, Ruleset};
use crate::files::{FileTree, Piece};
use crate::kernel::{self, Kernel};
use crate::observe::Watch;
use crate::procfs::{self, Mount};
use crate::sandbox::Sandbox;
use crate::sys::keeper::Placement;
use crate::sys::process::find_terminal;
use crate::view::Draft;

pub(super) fn ruleset(
    sandbox: &Sandbox,
    kernel: Kernel,
    descriptors: &[(RawFd, BorrowedFd<'_>)],
    filter: &Filter,
    view: Option<(&Holdings, &Draft)>,
) -> nix::Result<Ruleset> {
    let is_all_loopback = filter.view.is_some_and(|view| view.own_loopback) && !filter.by_address;
    let limits = [
        !is_all_loopback,
        view.is_none_or(|(holdings, _)| holdings.datagrams),
    ];
    let ruleset = Ruleset::new(kernel, sandbox.watch >= Watch::Denials, limits)?;
    // The view's covers keep it from the holes, unless it can hold a folder that leads round them.
    let covered = view
        .filter(|(holdings, _)| !holdings.folders)
        .map(|(_, draft)| draft);
    let allow = |tree: &FileTree, access: Access| {
        match covered {
            // A single file keeps its rule, since `exec = "self"` runs one by its old mount.
            Some(draft) if draft.reads_all && access == Access::Read && tree.root.is_folder() => {
                return Ok(());
            }
            Some(_) => return ruleset.allow(tree.root.as_fd(), tree.root.is_folder(), access),
            None => {}
        }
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
        allow(
            tree,
            if sandbox.bindings().forbids_fifos {
                Access::WriteButFifos
            } else {
                Access::Write
            },
        )?;
    }
    for device in &sandbox.devices {
        // Mapped from a descriptor that can write, it would be shared memory that the meter never hears of.
        let write = !(filter.meters_memory && device.real.as_os_str() == "/dev/zero");
        ruleset.allow(device.as_fd(), false, Access::Stream { read: true, write })?;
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

pub(super) fn filter(
    sandbox: &Sandbox,
    launch: &Launch<'_>,
    holdings: Option<&Holdings>,
) -> Filter {
    let mut filter = with_holdings(sandbox, launch, holdings);
    filter.stand_ins = stand_ins(sandbox, launch, &filter, holdings);
    filter
}

fn stand_ins(
    sandbox: &Sandbox,
    launch: &Launch<'_>,
    filter: &Filter,
    holdings: Option<&Holdings>,
) -> StandIns {
    let (kernel, is_confined) = (launch.kernel, sandbox.watch != Watch::Learning);
    let own_terminals = || {
        let (_, descriptors) = launch.program_and_descriptors();
        let held = descriptors.into_iter().filter(|(_, fd)| fd.is_terminal());
        let controlling = sandbox.filter.terminal_control.then(|| makedev(5, 0));
        Vec::from_iter(
            held.flat_map(|(_, fd)| fstat(fd))
                .map(|file| file.st_rdev)
                .chain(controlling),
        )
    };
    let may_hold_terminals = |trees: &[FileTree]| {
        let mounts = LazyCell::new(procfs::mounts);
        let overlaps = |root: &Path, mount: &Mount| {
            ["devpts", "devtmpfs"].contains(&&*mount.kind) && mount.point.starts_with(root)
        };
        trees.iter().any(|tree| {
            tree.may_hold_devices() || mounts.iter().any(|mount| overlaps(&tree.root.real, mount))
        })
    };
    let sets_terminals = !kernel.limits_device_ioctls
        && is_confined
        && filter.terminal_control
        && may_hold_terminals(&sandbox.readable);
    StandIns {
        truncation: !kernel.limits_truncation && is_confined,
        ports: lacks_port_rules(sandbox, launch)
            && holdings.is_none_or(|holdings| holdings.sockets || sandbox.network.has_tcp()),
        terminals: sets_terminals.then(own_terminals),
        foreground: sets_terminals && filter.shares_terminal && !sandbox.filter.terminal_control,
        signals: !kernel.has_scopes,
        terminal_signals: !kernel.has_scopes
            && (sandbox.network.has_unix()
                || may_hold_terminals(&sandbox.readable)
                || may_hold_terminals(&sandbox.writable)
                || own_terminals().len() > usize::from(sandbox.filter.terminal_control)),
    }
}

fn lacks_port_rules(sandbox: &Sandbox, launch: &Launch<'_>) -> bool {
    !launch.kernel.limits_tcp && sandbox.watch != Watch::Learning
}

fn with_holdings(sandbox: &Sandbox, launch: &Launch<'_>, holdings: Option<&Holdings>) -> Filter {
    let plain = without_view(sandbox, launch);
    let (Some(view), Some(holdings), network) = (plain.view, holdings, &sandbox.network) else {
        return plain;
    };
    // Where Landlock does not see Unix sockets, the monitor keeps it to its own.
    let checks_own_sockets = view.own_ipc && !plain.unix;
    Filter {
        view: Some(InView {
            holds_outside_files: holdings.files || plain.traced,
            real_tcp: network.has_tcp(),
            resolves: !plain.compute && (network.hosts || network.name_servers || plain.traced),
            ..view
        }),
        tcp: plain.tcp || view.own_loopback,
        unix_grants: plain.unix_grants || checks_own_sockets,
        by_address: plain.by_address || plain.tcp || holdings.sockets || checks_own_sockets,
        serves_tmpfile: plain.serves_tmpfile
            && sandbox
                .domain()
                .own_folders()
                .all(|folder| folder != "/tmp"),
        hosts: false,
        name_files: false,
        monitor_makes_sockets: false,
        connects_by_port: false,
        ..plain
    }
}

fn without_view(sandbox: &Sandbox, launch: &Launch<'_>) -> Filter {
    let network = &sandbox.network;
    let traced = sandbox.watch >= Watch::Denials;
    // A socket that can neither connect nor listen is harmless, and shows where it was meant to go.
    let tcp = network.has_tcp() || traced && !sandbox.filter.compute;
    let by_address = network.is_by_address()
        || tcp && (sandbox.watch >= Watch::Network || lacks_port_rules(sandbox, launch));
    let monitor_makes_sockets =
        (by_address || network.listen.has_tcp()) && !kernel::can_borrow_descriptors();
    let connect = &network.connect;
    Filter {
        tcp,
        unix_grants: network.has_unix(),
        by_address,
        hosts: network.hosts || network.interfaces,
        // Only a domain that can look hosts up pays for having its `open` calls routed.
        name_files: sandbox.system.is_some() && (network.name_servers || network.hosts),
        serves_tmpfile: sandbox.scratch,
        meters_memory: launch.hooks.shared_memory.is_some(),
        limits_file_size: launch
            .rlimits
            .iter()
            .any(|(resource, _)| *resource == nix::sys::resource::Resource::RLIMIT_FSIZE as i32),
        traced,
        monitor_makes_sockets,
        connects_by_port: !connect.ports.is_empty()
            && connect.endpoints.is_empty()
            && network.by_gateway.is_empty()
            && connect.sockets.is_empty()
            && (launch.kernel.limits_unix_sockets() || !network.has_unix())
            && !monitor_makes_sockets
            && launch.kernel.limits_tcp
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
