//! Authentication, reports, the public section, and what an instance gives up.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;

use difc_guest::Client;

use crate::status::{Failure, Outcome, pointer, status};
use crate::{c_string, required, slice_from, str_from};

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_client_set_credentials(
    client: Option<&mut Client>,
    user: *const c_char,
    secret: *const u8,
    size: usize,
) -> c_int {
    status(|| {
        // SAFETY: difc.h asks for a string and an array.
        let (user, secret) = unsafe { (str_from(user)?, slice_from(secret, size)?) };
        required(client).map(|client| *client = client.clone().with_credentials(user, secret))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_caller_user() -> *const c_char {
    crate::lend!(
        difc_guest::caller()
            .and_then(|caller| caller.user())
            .as_deref()
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_expect_level(entry: *const c_char, level: *const c_char) -> c_int {
    status(|| {
        // SAFETY: difc.h asks for strings.
        let (entry, level) = unsafe { (str_from(entry)?, str_from(level)?) };
        Ok(difc_guest::__private::expect_level(entry, level)?)
    })
}

/// `difc_identity`.
struct Identity {
    known: difc_guest::Identity,
    /// By `difc_identity_part`.
    parts: [Vec<CString>; 5],
}

fn boxed(ask: impl FnOnce() -> Outcome<difc_guest::Identity>) -> *mut Identity {
    pointer(|| {
        let known = ask()?;
        let report = known.report();
        let one = |text: Option<&str>| Vec::from_iter(text.map(c_string));
        let entries = report.iter().flat_map(|report| &report.entries);
        let parts = [
            one(known.sha256()),
            one(known.issuer()),
            one(report.map(|report| report.issuer.as_str())),
            one(report.map(|report| report.name.as_str())),
            entries.map(|entry| c_string(entry)).collect(),
        ];
        Ok(Box::into_raw(Box::new(Identity { known, parts })))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_own_identity() -> *mut Identity {
    boxed(|| Ok(difc_guest::identity()?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_caller_identity() -> *mut Identity {
    boxed(|| {
        Ok(difc_guest::caller()
            .ok_or(Failure::Invalid("no call is being answered"))?
            .identity()?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_client_identity(client: Option<&Client>) -> *mut Identity {
    boxed(|| Ok(required(client)?.identity()?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_identity_free(_: Option<Box<Identity>>) {}

#[unsafe(no_mangle)]
extern "C" fn difc_identity_instance(identity: Option<&Identity>) -> u64 {
    identity.map_or(0, |identity| identity.known.instance())
}

#[unsafe(no_mangle)]
extern "C" fn difc_identity_text(
    identity: Option<&Identity>,
    part: c_int,
    index: usize,
) -> *const c_char {
    let text = || identity?.parts.get(usize::try_from(part).ok()?)?.get(index);
    text().map_or(ptr::null(), |text| text.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_identity_limit(identity: Option<&Identity>, name: *const c_char) -> u64 {
    // SAFETY: difc.h asks for a string.
    let name = unsafe { str_from(name) }.ok();
    let limit = || identity?.known.report()?.limits.get(name?).copied();
    limit().unwrap_or(u64::MAX)
}

#[unsafe(no_mangle)]
extern "C" fn difc_identity_public(
    identity: Option<&Identity>,
    size: Option<&mut MaybeUninit<usize>>,
) -> *const u8 {
    let bytes = identity.and_then(|identity| identity.known.public_section());
    if let Some(size) = size {
        size.write(bytes.map_or(0, <[u8]>::len));
    }
    bytes.map_or(ptr::null(), <[u8]>::as_ptr)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_publish(bytes: *const u8, size: usize) -> c_int {
    // SAFETY: difc.h asks for an array.
    status(|| Ok(difc_guest::publish(unsafe { slice_from(bytes, size) }?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_give_up(calls: *const *const c_char, count: usize) -> c_int {
    status(|| {
        // SAFETY: difc.h asks for an array of strings.
        let names = unsafe { slice_from(calls, count)?.iter().map(|&name| str_from(name)) };
        Ok(difc_guest::give_up(&names.collect::<Outcome<Vec<_>>>()?)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_stop_serving() {
    difc_guest::stop_serving();
}
