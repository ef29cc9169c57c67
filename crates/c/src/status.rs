//! Errors as C sees them.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::ptr;

use difc_guest::Error;

use crate::c_string;

#[doc(hidden)]
pub type Outcome<T> = Result<T, Failure>;

#[doc(hidden)]
#[derive(Debug)]
pub enum Failure {
    Guest(Error),
    /// A host's, with its `difc_status`.
    Monitor(c_int, String),
    Invalid(&'static str),
    TimedOut,
    NoMessage,
    HolderDied,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Guest(error)
    }
}

thread_local! {
    static LAST: RefCell<(c_int, CString)> = RefCell::default();
    static LAST_ENDING: RefCell<Option<CEnding>> = const { RefCell::new(None) };
}

/// `difc_ending`, and then the strings that it points to.
#[repr(C)]
struct CEnding {
    instance: u64,
    code: c_int,
    signal: c_int,
    texts: [*const c_char; 4],
    _kept: [Option<CString>; 4],
}

impl CEnding {
    fn new(ending: &difc_guest::Ending) -> Self {
        let kept = [
            &ending.limit,
            &ending.reason,
            &ending.violation,
            &ending.panic,
        ]
        .map(|text| text.as_deref().map(c_string));
        let texts = kept
            .each_ref()
            .map(|text| text.as_ref().map_or(ptr::null(), |text| text.as_ptr()));
        Self {
            instance: ending.instance,
            code: ending.code.unwrap_or(-1),
            signal: ending.signal.unwrap_or(0),
            texts,
            _kept: kept,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn difc_last_ending() -> *const CEnding {
    LAST_ENDING
        .try_with(|last| last.borrow().as_ref().map(ptr::from_ref))
        .ok()
        .flatten()
        .unwrap_or(ptr::null())
}

impl Failure {
    /// Makes this the thread's last failure, and gives its `difc_status`.
    #[cold]
    pub(crate) fn record(self) -> c_int {
        let ending = if let Self::Guest(error) = &self {
            error.ending()
        } else {
            None
        };
        let _ = LAST_ENDING.try_with(|last| last.replace(ending.map(CEnding::new)));
        let (status, text) = match self {
            Self::Guest(error) => (status_of(&error), c_string(&error.to_string())),
            Self::Monitor(status, why) => (status, c_string(&why)),
            Self::Invalid(why) => (13, c_string(why)),
            Self::TimedOut => (14, c"the mutex stayed locked".into()),
            Self::NoMessage => (14, c"no message came in time".into()),
            Self::HolderDied => (
                15,
                c"the mutex's last holder ended without unlocking it".into(),
            ),
        };
        let _ = LAST.try_with(|last| last.replace((status, text)));
        status
    }
}

fn status_of(error: &Error) -> c_int {
    match error {
        Error::Denied(_) => 1,
        Error::Crashed { .. } => 2,
        Error::Deadline { .. } => 3,
        Error::Busy { .. } => 4,
        Error::Gone { .. } => 5,
        Error::TooLarge { .. } => 6,
        Error::Malformed { .. } => 7,
        Error::BadAddress => 8,
        Error::Full { .. } => 9,
        Error::NotADomain => 10,
        Error::Ended => 11,
        Error::Refused { .. } => 16,
        Error::NoKey => 17,
        Error::Quota(_) => 18,
        Error::Limit(_) => 19,
        Error::CannotStart { .. } => 20,
        Error::Forked => 21,
        _ => 12,
    }
}

pub(crate) fn last_error() -> String {
    LAST.with_borrow(|(_, text)| text.to_string_lossy().into_owned())
}

/// The body of a function that returns a status.
pub fn status(body: impl FnOnce() -> Outcome<()>) -> c_int {
    body().map_or_else(Failure::record, |()| 0)
}

/// The body of a function that returns null on failure.
pub fn pointer<T>(body: impl FnOnce() -> Outcome<*mut T>) -> *mut T {
    body().map_err(Failure::record).unwrap_or(ptr::null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn difc_init() -> c_int {
    status(|| Ok(difc_guest::instance().map(drop)?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_instance() -> u64 {
    difc_guest::instance()
        .map_err(|error| Failure::from(error).record())
        .unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn difc_last_status() -> c_int {
    LAST.try_with(|last| last.borrow().0).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn difc_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().1.as_ptr())
        .unwrap_or(c"".as_ptr())
}
