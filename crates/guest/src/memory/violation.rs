//! Telling the monitor, and the program, about an access that the kernel refused.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::{mem, ptr};

use difc_guest_sys::sys::fault;
use difc_guest_sys::wire::{Access, Request};

use crate::Result;
use crate::session::Session;

/// An access to a region beyond this domain's right to it, which did not happen.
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
    let Some(session) = Session::attached() else {
        return;
    };
    let control = &session.regions.control;
    if session.regions.watches(address) {
        control.tell(&Request::Violation { address, access });
        // SAFETY: it is null or a `Handler`, as an `Option<Handler>` is.
        let handler: Option<Handler> = unsafe { mem::transmute(HANDLER.load(Ordering::Acquire)) };
        if let Some(handler) = handler {
            handler(Violation { address, access });
        }
    }
}
