//! A static that a fork does not inherit.

use std::sync::atomic::{AtomicPtr, Ordering};

/// A fork has none of its parent's other threads, so their locks and their promises are no use to it.
pub(crate) struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub(crate) fn get(&'static self) -> &'static T {
        let pid = std::process::id();
        loop {
            let known = self.0.load(Ordering::Acquire);
            // SAFETY: only leaked boxes are stored, and none is freed.
            if let Some((_, value)) = unsafe { known.as_ref() }.filter(|(owner, _)| *owner == pid) {
                return value;
            }
            let new = Box::into_raw(Box::new((pid, T::default())));
            let _ = (self.0).compare_exchange(known, new, Ordering::Release, Ordering::Relaxed);
        }
    }
}
