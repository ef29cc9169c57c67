//! Calling and serving, with messages as raw bytes.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::{io, ptr};

use difc_guest::{Client, Error, Rejection, Right, Service};

use crate::status::{Outcome, pointer, status};
use crate::{c_right, required, slice_from, str_from, timeout};

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_client_open(domain: *const c_char) -> *mut Client {
    pointer(|| {
        // SAFETY: difc.h asks for a string.
        let domain = unsafe { str_from(domain) }?;
        Ok(Box::into_raw(Box::new(difc_guest::client(domain)?)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_pool_get(domain: *const c_char, key: *const c_char) -> *mut Client {
    pointer(|| {
        // SAFETY: difc.h asks for two strings.
        let (domain, key) = unsafe { (str_from(domain)?, str_from(key)?) };
        Ok(Box::into_raw(Box::new(difc_guest::pool(domain)?.get(key))))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_client_close(_: Option<Box<Client>>) {}

#[unsafe(no_mangle)]
extern "C" fn difc_client_set_patience(client: Option<&mut Client>, millis: i64) -> c_int {
    status(|| {
        required(client).map(|client| *client = client.clone().with_patience(timeout(millis)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_call(
    client: Option<&Client>,
    entry: *const c_char,
    request: *const u8,
    request_size: usize,
    reply: Option<&mut MaybeUninit<*mut u8>>,
    reply_size: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    let reply = reply.map(|reply| reply.write(ptr::null_mut()));
    let reply_size = reply_size.map(|size| size.write(0));
    // An `atexit` handler runs after its thread's variables are gone.
    let attached = (crate::streams::ATTACHED.try_with(RefCell::take)).unwrap_or_default();
    status(|| {
        // SAFETY: difc.h asks for a string and an array.
        let (entry, request) = unsafe { (str_from(entry)?, slice_from(request, request_size)?) };
        let message = required(client)?.call_attached(entry, request.into(), attached)?;
        if let Some(reply) = reply {
            *reply = malloc_copy(&message)?;
        }
        if let Some(size) = reply_size {
            *size = message.len();
        }
        Ok(())
    })
}

/// `bytes` and a NUL, for C to free.
pub(crate) fn malloc_copy(bytes: &[u8]) -> Outcome<*mut u8> {
    // SAFETY: writes within the allocation, once that has succeeded.
    unsafe {
        let copy = libc::malloc(bytes.len() + 1).cast::<u8>();
        if copy.is_null() {
            return Err(Error::Os(io::ErrorKind::OutOfMemory.into()).into());
        }
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        copy.add(bytes.len()).write(0);
        Ok(copy)
    }
}

type Handler = unsafe extern "C" fn(*mut c_void, *const u8, usize, *mut c_void) -> c_int;

/// `difc_entry`.
#[repr(C)]
struct Entry {
    name: *const c_char,
    handler: Option<Handler>,
}

struct Handlers<'a> {
    entries: Vec<(&'a str, Handler)>,
    context: *mut c_void,
}

impl Service for Handlers<'_> {
    fn entries(&self) -> Vec<&str> {
        self.entries.iter().map(|(name, _)| *name).collect()
    }

    fn call(&mut self, entry: usize, request: &[u8], reply: &mut Vec<u8>) -> Result<(), Rejection> {
        let (_, handler) = self.entries.get(entry).ok_or(Rejection::BadRequest)?;
        let reply = ptr::from_mut(reply).cast();
        // SAFETY: these are the arguments that difc.h promises a handler.
        match unsafe { handler(self.context, request.as_ptr(), request.len(), reply) } {
            0 => Ok(()),
            _ => Err(Rejection::BadRequest),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_serve(
    entries: *const Entry,
    count: usize,
    context: *mut c_void,
) -> c_int {
    status(|| {
        // SAFETY: difc.h asks for a string in each entry.
        let check =
            |entry: &Entry| Ok((unsafe { str_from(entry.name) }?, required(entry.handler)?));
        // SAFETY: difc.h asks for an array.
        let entries = unsafe { slice_from(entries, count) }?;
        let entries = entries.iter().map(check).collect::<Outcome<_>>()?;
        Ok(difc_guest::serve(Handlers { entries, context })?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_reply_append(
    reply: Option<&mut Vec<u8>>,
    bytes: *const u8,
    size: usize,
) -> c_int {
    status(|| {
        // SAFETY: difc.h asks for an array.
        required(reply)?.extend_from_slice(unsafe { slice_from(bytes, size) }?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_caller_domain() -> *const c_char {
    crate::lend!(
        difc_guest::caller()
            .as_ref()
            .and_then(|caller| caller.domain())
    )
}

#[unsafe(no_mangle)]
extern "C" fn difc_caller_instance() -> u64 {
    difc_guest::caller().map_or(0, |caller| caller.instance())
}

#[unsafe(no_mangle)]
extern "C" fn difc_caller_right(address: *const c_void, size: usize) -> c_int {
    let right = difc_guest::caller().and_then(|caller| caller.right_to(address, size).ok());
    c_right(right.unwrap_or(Right::None))
}
