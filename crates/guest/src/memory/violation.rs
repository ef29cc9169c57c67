//! Telling the monitor, and the program, about an access that the kernel refused.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::{mem, ptr};

use difc_guest_sys::sys::fault;
use difc_guest_sys::wire::{Access, Request};

use super::tile::tile_at;
use crate::Result;
use crate::session::Session;

/// An access to a region beyond this domain's right to it, or to a locked tile, which did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The address.
    pub address: usize,
    /// What was tried there.
    pub access: Access,
}

type Handler = fn(Violation);

static HANDLER: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// Has `handler` run on each violation, after the monitor has been told. If it returns, the
/// process dies of SIGSEGV, as it does with no handler.
///
/// # Safety
/// `handler` runs in a signal handler, on a small stack, so it must be async-signal-safe.
pub unsafe fn on_violation(handler: fn(Violation)) -> Result<()> {
    Session::of_guest()?;
    HANDLER.store(handler as *mut (), Ordering::Release);
    Ok(())
}

pub(crate) fn report_violations() -> io::Result<()> {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if INSTALLED.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    // SAFETY: `observe` is async-signal-safe, and this is reached only once.
    unsafe { fault::observe(observe) }
}

fn observe(address: usize, access: Access) {
    let regions = Session::attached().map(|session| &session.regions);
    match (tile_at(address), regions) {
        (Some((tile, offset)), Some(regions)) => {
            regions.control.tell_now(
                &Request::TileViolation {
                    tile,
                    offset,
                    access,
                },
                &mut [0; 64],
            );
        }
        (Some((tile, offset)), None) => print(&tile, offset, access),
        (None, Some(regions)) if regions.watches(address) => {
            regions
                .control
                .tell_now(&Request::Violation { address, access }, &mut [0; 64]);
        }
        (None, _) => return,
    }
    // SAFETY: it is null or a `Handler`, as an `Option<Handler>` is.
    let handler: Option<Handler> = unsafe { mem::transmute(HANDLER.load(Ordering::Acquire)) };
    if let Some(handler) = handler {
        handler(Violation { address, access });
    }
}

/// For a process that has no monitor to tell. It takes no lock and allocates nothing.
fn print(tile: &[u8], offset: usize, access: Access) {
    let name = str::from_utf8(tile)
        .unwrap_or_default()
        .trim_end_matches('\0');
    let mut line = io::Cursor::new([0; 128]);
    let _ = writeln!(
        line,
        "difc: tried to {access} tile `{name}` at offset {offset}"
    );
    let len = usize::try_from(line.position()).unwrap_or(0);
    let _ = nix::unistd::write(io::stderr(), &line.get_ref()[..len]);
}
