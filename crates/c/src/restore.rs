//! Checkpoints, restores, sessions and passed connections.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, IntoRawFd};

use difc_guest::Client;

use crate::required;
use crate::status::{Failure, pointer, status};

#[unsafe(no_mangle)]
extern "C" fn difc_checkpoint() -> c_int {
    status(|| Ok(difc_guest::checkpoint()?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_restore() -> c_int {
    Failure::from(difc_guest::restore()).record()
}

#[unsafe(no_mangle)]
extern "C" fn difc_restore_after_reply() {
    difc_guest::restore_after_reply();
}

#[unsafe(no_mangle)]
extern "C" fn difc_session_open(client: Option<&Client>) -> *mut Client {
    pointer(|| Ok(Box::into_raw(Box::new(required(client)?.session()?))))
}

#[unsafe(no_mangle)]
extern "C" fn difc_session_instance(session: Option<&Client>) -> u64 {
    session.and_then(Client::instance).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_session_pass(session: Option<&Client>, connection: c_int) -> c_int {
    status(|| {
        if connection < 0 {
            return Err(Failure::Invalid("a descriptor is negative"));
        }
        // SAFETY: difc.h asks for a descriptor that stays open during the call.
        Ok(required(session)?.pass(unsafe { BorrowedFd::borrow_raw(connection) })?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_caller_take_connection() -> c_int {
    let caller = difc_guest::caller().ok_or(Failure::Invalid("this thread is in no handler"));
    let taken = caller.and_then(|caller| Ok(caller.take_connection()?));
    taken
        .map_err(Failure::record)
        .map_or(-1, IntoRawFd::into_raw_fd)
}
