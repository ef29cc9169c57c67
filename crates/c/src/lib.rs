//! libdifc: `difc-guest` for C. `include/difc.h` documents each function, and what it requires of
//! its pointers.

#![expect(unsafe_code, reason = "the whole crate is the boundary with C")]

mod calls;
mod communicators;
mod compartment;
mod heaps;
#[doc(hidden)]
pub mod hosting;
mod labels;
mod locks;
mod memory;
mod restore;
mod spawn;
mod status;
mod streams;
mod threads;
mod tiles;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::time::Duration;

use difc_guest::Right;

use status::{Failure, Outcome};

/// # Safety
/// `text` must be null, or a string that lasts for `'a`.
#[doc(hidden)]
pub unsafe fn str_from<'a>(text: *const c_char) -> Outcome<&'a str> {
    // SAFETY: as required.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.and_then(|text| text.to_str().ok())
        .ok_or(Failure::Invalid("a name is NULL or not UTF-8"))
}

/// # Safety
/// `items` must be null, or point at `len` items that hold still for `'a`.
unsafe fn slice_from<'a, T>(items: *const T, len: usize) -> Outcome<&'a [T]> {
    match (items.is_null(), len) {
        (_, 0) => Ok(&[]),
        (true, _) => Err(Failure::Invalid("an array is NULL but not empty")),
        // SAFETY: as required.
        (false, _) => Ok(unsafe { std::slice::from_raw_parts(items, len) }),
    }
}

#[doc(hidden)]
pub fn required<T>(argument: Option<T>) -> Outcome<T> {
    argument.ok_or(Failure::Invalid("an argument is NULL"))
}

#[doc(hidden)]
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// An `Option<&str>` as a C string, which lasts until this use of the macro gives this thread another.
macro_rules! lend {
    ($text:expr) => {{
        thread_local!(static KEPT: std::cell::RefCell<std::ffi::CString> = Default::default());
        KEPT.with_borrow_mut(|kept| $crate::keep($text, kept))
    }};
}
use lend;

fn keep(text: Option<&str>, kept: &mut CString) -> *const c_char {
    let Some(text) = text else {
        return std::ptr::null();
    };
    // Kept while it is right, so that asking twice does not free the first answer.
    if kept.as_bytes() != text.as_bytes() {
        *kept = c_string(text);
    }
    kept.as_ptr()
}

fn c_right(right: Right) -> c_int {
    match right {
        Right::None => 0,
        Right::Read => 1,
        Right::ReadWrite => 2,
    }
}

/// A negative count of milliseconds is for ever.
#[doc(hidden)]
pub fn timeout(millis: i64) -> Duration {
    u64::try_from(millis).map_or(Duration::MAX, Duration::from_millis)
}

/// The region that holds `address`, and the offset in it.
fn locate(address: *const c_void) -> Outcome<(difc_guest::Region, usize)> {
    let region = match hosting::region_at(address.addr())? {
        Some((region, _)) => region,
        None => difc_guest::region_at(address)?,
    };
    let offset = address.addr() - region.as_ptr().addr();
    Ok((region, offset))
}
