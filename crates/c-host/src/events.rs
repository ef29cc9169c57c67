//! What happens to instances, for a C host to read.

use std::ffi::{CString, c_char, c_int};
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use difc::hosting::{Failure, c_string, pointer, required, timeout};
use difc_guest_sys::sys::forks::Owner;
use difc_monitor::{Event, EventKind, Events};

use crate::monitor::{Host, check_owner};

/// `difc_events`.
struct Reader {
    events: Events,
    owner: Owner,
    last: Option<CEvent>,
}

/// `difc_event`, and then the strings that it points to.
#[repr(C)]
struct CEvent {
    kind: c_int,
    status: c_int,
    instance: u64,
    missed: u64,
    texts: [*const c_char; 2],
    _kept: [CString; 2],
}

impl CEvent {
    fn new(event: &Event, missed: usize) -> Self {
        let (kind, status) = match &event.kind {
            EventKind::Started => (1, -1),
            EventKind::Ready => (2, -1),
            EventKind::Serving => (3, -1),
            EventKind::Ended { status, .. } => (4, status.into_raw()),
            EventKind::Restored => (5, -1),
            EventKind::Violation(_) => (6, -1),
            EventKind::Decided(_) => (7, -1),
            EventKind::Printed(_) => (8, -1),
            _ => (0, -1),
        };
        let kept = [c_string(&event.domain), c_string(&event.to_string())];
        Self {
            kind,
            status,
            instance: event.instance,
            missed: missed as u64,
            texts: kept.each_ref().map(|text| text.as_ptr()),
            _kept: kept,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn difc_events_open(host: Option<&Host>) -> *mut Reader {
    pointer(|| {
        let host = required(host)?;
        check_owner(host.owner)?;
        Ok(Box::into_raw(Box::new(Reader {
            events: host.monitor.events(),
            owner: host.owner,
            last: None,
        })))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_events_next(reader: Option<&mut Reader>, millis: i64) -> *const CEvent {
    pointer(|| {
        let Reader {
            events,
            owner,
            last,
        } = required(reader)?;
        check_owner(*owner)?;
        let missed = events.missed();
        let event = match events.recv_timeout(timeout(millis)) {
            Some(event) => event,
            // Only the future tells the end from a timeout.
            None => match pin!(events.recv()).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(event) => event.ok_or(difc_guest::Error::Ended)?,
                Poll::Pending => return Err(Failure::NoMessage),
            },
        };
        Ok(&raw mut *last.insert(CEvent::new(&event, events.missed() - missed)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_events_close(_: Option<Box<Reader>>) {}
