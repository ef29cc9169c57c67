//! Going back to a clean instance.

mod scratch;
mod template;

use std::sync::atomic::{AtomicBool, Ordering};

use difc_guest_sys::sys::template as sys;
use difc_guest_sys::wire::Request;

pub(crate) use self::template::take_checkpoint;
use crate::session::Session;
use crate::{Error, Result};

static AFTER_REPLY: AtomicBool = AtomicBool::new(false);

/// Marks the point from which clean instances go on, in a domain with `checkpoint = true`.
///
/// This process then becomes a template, and the function returns in one copy after another. The
/// first use of a region, a client or [`serve`](crate::serve) does the same, so call this only to
/// run something in each copy before that, such as seeding a random generator. Afterwards, and in a
/// domain with no checkpoint, it does nothing.
///
/// # Errors
/// [`Error::Denied`] if the process has a second thread, a child, a shared writable mapping, or a
/// descriptor other than its standard streams and files that are open only for reading. Nothing
/// has changed then.
pub fn checkpoint() -> Result<()> {
    Session::of_guest().map(drop)
}

/// Ends this instance, and has a clean one take its place. It returns only if that is refused.
///
/// Standard output is flushed, but no destructor or exit handler runs. Within an entry, the caller
/// gets [`Error::Crashed`], which [`restore_after_reply`] avoids.
#[must_use]
pub fn restore() -> Error {
    sys::flush_streams();
    let asked = Session::of_guest().and_then(|it| it.regions.control.ask(&Request::Restore));
    match asked {
        Ok(_) => sys::exit(0),
        Err(error) => error,
    }
}

/// Has [`serve`](crate::serve) [`restore`] this instance as soon as the current call is answered.
pub fn restore_after_reply() {
    AFTER_REPLY.store(true, Ordering::Relaxed);
}

#[inline]
pub(crate) fn is_wanted() -> bool {
    AFTER_REPLY.load(Ordering::Relaxed)
}
