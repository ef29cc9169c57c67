//! The ruleset and the filter that an instance's plan comes to, with its descriptors, on this kernel.

use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::fstat;

use super::Launch;
use crate::confine::filter::Filter;
use crate::confine::ruleset::{Access, Ruleset};
use crate::decision::Watch;
use crate::kernel::{self, Kernel};
use crate::plan::Plan;
use crate::resolve::{Piece, Place};
use crate::sys::placement::Placement;

pub(super) fn ruleset(
    plan: &Plan,
    kernel: Kernel,
    descriptors: &[(RawFd, BorrowedFd<'_>)],
) -> nix::Result<Ruleset> {
    const BOTH_WAYS: Access = Access::Stream {
        read: true,
        write: true,
    };
    let ruleset = Ruleset::new(kernel, plan.watch >= Watch::Denials)?;
    let allow = |place: &Place, access: Access| {
        place.pieces(&mut |piece| match piece {
            Piece::Whole(place) => ruleset.allow(place.as_fd(), place.is_folder(), access),
            Piece::Names(folder) => ruleset.allow(folder.as_fd(), true, Access::List),
        })
    };
    let allow_all = |places: &[Arc<Place>], access: Access| {
        places.iter().try_for_each(|place| allow(place, access))
    };
    allow_all(&plan.program.files, Access::Read)?;
    allow_all(&plan.read, Access::Read)?;
    allow_all(&plan.write, Access::Write)?;
    if let Some(system) = &plan.system {
        allow_all(&system.readable, Access::Read)?;
        allow_all(&system.sinks, BOTH_WAYS)?;
        if let (true, Ok(terminal)) = (plan.has_terminal(), Place::open(Path::new("/dev/tty"))) {
            allow(&terminal, BOTH_WAYS)?;
        }
    }
    for (_, fd) in descriptors {
        let flags = OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?);
        if !flags.contains(OFlag::O_PATH) && fstat(fd)?.st_mode & libc::S_IFMT != libc::S_IFDIR {
            let mode = flags & OFlag::O_ACCMODE;
            let access = Access::Stream {
                read: mode != OFlag::O_WRONLY,
                write: mode != OFlag::O_RDONLY,
            };
            ruleset.allow(*fd, false, access)?;
        }
    }
    ruleset.allow_connecting(&plan.network.connect.ports, plan.watch >= Watch::Network)?;
    ruleset.allow_binding(&plan.network.listen.ports)?;
    if plan.watch == Watch::Learning {
        ruleset.lifted()
    } else {
        Ok(ruleset)
    }
}

pub(super) fn filter(plan: &Plan, launch: &Launch<'_>) -> Filter {
    let (network, learning) = (&plan.network, plan.watch == Watch::Learning);
    let traced = plan.watch >= Watch::Denials;
    // A socket that can neither connect nor listen is harmless, and shows where it was meant to go.
    let tcp = network.has_tcp() || traced && !plan.syscalls.compute;
    let by_address = network.is_by_address() || tcp && plan.watch >= Watch::Network;
    let monitor_makes_sockets =
        (by_address || network.listen.has_tcp()) && !kernel::can_borrow_descriptors();
    let connect = &network.connect;
    Filter {
        tcp,
        udp: learning || !network.connect.ports.is_empty() && launch.kernel.limits_udp(),
        unix: learning || launch.kernel.limits_unix_sockets(),
        unix_grants: network.has_unix(),
        by_address,
        hosts: !network.names.is_empty() || network.is_by_address() && plan.program.is_java(),
        traced,
        monitor_makes_sockets,
        connects_by_port: !connect.ports.is_empty()
            && connect.endpoints.is_empty()
            && connect.sockets.is_empty()
            && (launch.kernel.limits_unix_sockets() || !network.has_unix())
            && !monitor_makes_sockets
            && plan.watch == Watch::Needed,
        shares_terminal: launch.placement == Placement::Shared
            && crate::sys::placement::find_terminal() != Err(nix::Error::ENXIO),
        // A terminal's modes can be read by all who hold it, and so carry data.
        terminal_control: plan.has_terminal() || !launch.stdio.iter().any(IsTerminal::is_terminal),
        root: nix::unistd::geteuid().is_root(),
        deny: [&plan.syscalls.deny, launch.renounced].concat(),
        ..plan.syscalls.clone()
    }
}
