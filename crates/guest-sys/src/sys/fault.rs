//! Noticing the access that a guest is about to die of.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::OnceLock;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use crate::wire::Access;

type Observer = fn(usize, Access);

static OBSERVER: OnceLock<(Observer, SigAction)> = OnceLock::new();

/// Shows `observer` the address and kind of every faulting access, after which the SIGSEGV goes
/// where it went before.
///
/// # Safety
/// `observer` must be async-signal-safe. Call this at most once.
pub unsafe fn observe(observer: Observer) -> io::Result<()> {
    let flags = SaFlags::SA_ONSTACK | SaFlags::SA_SIGINFO;
    let action = SigAction::new(SigHandler::SigAction(handle), flags, SigSet::empty());
    // SAFETY: `handle` is async-signal-safe if `observer` is.
    let previous = unsafe { sigaction(Signal::SIGSEGV, &action) }?;
    let _ = OBSERVER.set((observer, previous));
    Ok(())
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // Until `observe` has finished, returning repeats the fault.
    let Some((observer, previous)) = OBSERVER.get() else {
        return;
    };
    // SAFETY: the kernel passes valid pointers, and only it can set a positive code.
    let fault = unsafe {
        ((*info).si_code > 0).then(|| ((*info).si_addr().addr(), access(&*context.cast())))
    };
    if let Some((address, access)) = fault {
        observer(address, access);
    }
    match previous.handler() {
        SigHandler::SigAction(handler) => handler(signal, info, context),
        SigHandler::Handler(handler) => handler(signal),
        SigHandler::SigDfl | SigHandler::SigIgn => {
            // SAFETY: installs no code.
            let _ = unsafe { sigaction(Signal::SIGSEGV, previous) };
            // A real fault happens again on return; a signal that was sent does not.
            if fault.is_none() {
                let _ = raise(Signal::SIGSEGV);
            }
        }
    }
}

/// Reads the page fault's error code.
#[cfg(target_arch = "x86_64")]
fn access(context: &libc::ucontext_t) -> Access {
    match context.uc_mcontext.gregs[libc::REG_ERR as usize] {
        code if code & 0x10 != 0 => Access::Execute,
        code if code & 0x02 != 0 => Access::Write,
        _ => Access::Read,
    }
}

/// Reads the syndrome register, which is among the tagged records after the general registers.
#[cfg(target_arch = "aarch64")]
fn access(context: &libc::ucontext_t) -> Access {
    const ESR_MAGIC: u64 = 0x4553_5201;
    const WORDS: usize = 512;
    let machine = std::ptr::from_ref(&context.uc_mcontext);
    // SAFETY: the records are the last 4,096 bytes of the machine context.
    let records = unsafe { &*machine.add(1).cast::<[u64; WORDS]>().sub(1) };
    let mut rest = &records[..];
    while let [head, syndrome, ..] = *rest {
        if head & 0xffff_ffff == ESR_MAGIC {
            return match (syndrome >> 26) & 0x3f {
                0x20 => Access::Execute,
                _ if syndrome & 0x40 != 0 => Access::Write,
                _ => Access::Read,
            };
        }
        match usize::try_from(head >> 35) {
            Ok(words @ 1..) => rest = rest.get(words..).unwrap_or_default(),
            _ => break,
        }
    }
    Access::Read
}
