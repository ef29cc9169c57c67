//! What libdifc-host builds on, and the regions of its monitors, which the heap and the locks find by address.

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use difc_guest::Region;

pub use crate::labels::os_str_from;
pub use crate::memory::Handle;
pub use crate::status::{Failure, Outcome, pointer, status};
pub use crate::{c_string, required, str_from, timeout};

/// Each with the id of its monitor.
type Handles = Vec<(u64, Box<Handle>)>;

static HANDLES: Mutex<Handles> = Mutex::new(Vec::new());
/// Spares a guest the lock.
static IS_HOST: AtomicBool = AtomicBool::new(false);

/// The sole use of the list of regions.
#[derive(Debug)]
pub struct Regions(MutexGuard<'static, Handles>);

pub fn lock_regions() -> Regions {
    Regions(HANDLES.lock().unwrap_or_else(PoisonError::into_inner))
}

impl Regions {
    /// The one handle of `region`.
    pub fn add(&mut self, monitor: u64, region: Region) -> *mut Handle {
        IS_HOST.store(true, Ordering::Relaxed);
        let is_it = |(id, known): &(u64, Box<Handle>)| {
            *id == monitor && known.region.name() == region.name()
        };
        let at = self.0.iter().position(is_it).unwrap_or_else(|| {
            self.0.push((monitor, Box::new(Handle::new(region))));
            self.0.len() - 1
        });
        ptr::from_ref(&*self.0[at].1).cast_mut()
    }

    pub fn remove(&mut self, monitor: u64) -> Handles {
        self.0.extract_if(.., |(id, _)| *id == monitor).collect()
    }
}

/// The host's region that holds `address`, and its handle.
#[inline]
pub(crate) fn region_at(address: usize) -> Outcome<Option<(Region, *mut Handle)>> {
    if !IS_HOST.load(Ordering::Relaxed) {
        return Ok(None);
    }
    let holds = |region: &Region| address.wrapping_sub(region.as_ptr().addr()) < region.size();
    let found = (lock_regions().0.iter())
        .find(|(_, handle)| holds(&handle.region))
        .map(|(_, handle)| (handle.region.clone(), ptr::from_ref(&**handle).cast_mut()));
    match &found {
        Some((region, _)) => region.check_owner()?,
        // A host can also be a domain of another run.
        None => _ = difc_guest::instance().map_err(|_| difc_guest::Error::BadAddress)?,
    }
    Ok(found)
}
