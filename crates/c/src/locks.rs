//! Mutexes and condition variables.

use std::ffi::{c_int, c_void};
use std::mem;

use difc_guest::{Buffer, Condvar, Locked, Mutex, MutexGuard};

use crate::status::{Failure, Outcome, status};
use crate::{locate, timeout};

fn at<T>(address: *mut c_void, open: fn(&Buffer, usize) -> difc_guest::Result<T>) -> Outcome<T> {
    let (region, offset) = locate(address)?;
    Ok(open(&region.buffer(), offset)?)
}

fn held(mutex: &Mutex) -> Outcome<MutexGuard<'_>> {
    mutex
        .held()
        .ok_or(Failure::Invalid("this instance does not hold the mutex"))
}

/// Leaves the mutex locked, for C to unlock.
fn keep(locked: Locked<'_>) -> Outcome<()> {
    let clean = matches!(locked, Locked::Clean(_));
    mem::forget(locked);
    if clean {
        Ok(())
    } else {
        Err(Failure::HolderDied)
    }
}

#[unsafe(no_mangle)]
extern "C" fn difc_mutex_lock(mutex: *mut c_void) -> c_int {
    difc_mutex_timedlock(mutex, -1)
}

#[unsafe(no_mangle)]
extern "C" fn difc_mutex_timedlock(mutex: *mut c_void, millis: i64) -> c_int {
    status(|| {
        keep(
            at(mutex, Mutex::at)?
                .lock_timeout(timeout(millis))?
                .ok_or(Failure::TimedOut)?,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_mutex_unlock(mutex: *mut c_void) -> c_int {
    status(|| held(&at(mutex, Mutex::at)?).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn difc_cond_wait(cond: *mut c_void, mutex: *mut c_void, millis: i64) -> c_int {
    status(|| {
        let (cond, mutex) = (at(cond, Condvar::at)?, at(mutex, Mutex::at)?);
        keep(cond.wait(held(&mutex)?, Some(timeout(millis)))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_cond_signal(cond: *mut c_void) -> c_int {
    status(|| at(cond, Condvar::at).map(|cond| cond.notify_one()))
}

#[unsafe(no_mangle)]
extern "C" fn difc_cond_broadcast(cond: *mut c_void) -> c_int {
    status(|| at(cond, Condvar::at).map(|cond| cond.notify_all()))
}
