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
use crate::kernel::{self, Kernel};
use crate::plan::Plan;
use crate::resolve::{Piece, Place};

pub(super) fn ruleset(
    plan: &Plan,
    kernel: Kernel,
    scratch: Option<&Place>,
    descriptors: &[(RawFd, BorrowedFd<'_>)],
) -> nix::Result<Ruleset> {
    const BOTH_WAYS: Access = Access::Stream {
        read: true,
        write: true,
    };
    let ruleset = Ruleset::new(kernel)?;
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
    scratch.map_or(Ok(()), |scratch| allow(scratch, Access::Write))?;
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
    ruleset.allow_connecting(&plan.connect)?;
    ruleset.allow_binding(&plan.listen)?;
    Ok(ruleset)
}

pub(super) fn filter(plan: &Plan, launch: &Launch<'_>) -> Filter {
    Filter {
        tcp: !plan.connect.is_empty() || !plan.listen.is_empty(),
        udp: !plan.connect.is_empty() && launch.kernel.limits_udp(),
        unix: launch.kernel.limits_unix_sockets(),
        monitor_makes_sockets: !plan.listen.is_empty() && !kernel::can_borrow_descriptors(),
        // A terminal's modes can be read by all who hold it, and so carry data.
        terminal_control: plan.has_terminal() || !launch.stdio.iter().any(IsTerminal::is_terminal),
        foreground: launch.foreground,
        root: nix::unistd::geteuid().is_root(),
        ..plan.syscalls.clone()
    }
}
