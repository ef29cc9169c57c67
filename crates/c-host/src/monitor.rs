//! Starting and stopping a monitor, and reaching its domains and regions.

use std::ffi::{CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{mem, ptr};

use difc::hosting::{
    Failure, Handle, Outcome, c_string, lock_regions, os_str_from, pointer, required, status,
    str_from,
};
use difc_guest::Client;
use difc_guest_sys::sys::forks::Owner;
use difc_monitor::{Application, Error, ErrorKind, Monitor, Vars};

use crate::process;

/// `difc_monitor`.
pub(crate) struct Host {
    pub(crate) monitor: Monitor,
    pub(crate) owner: Owner,
    /// Tells its regions from those of the process's other monitors.
    id: u64,
    warnings: CString,
}

pub(crate) fn check_owner(owner: Owner) -> Outcome<()> {
    if owner.has_forked() {
        return Err(difc_guest::Error::Forked.into());
    }
    Ok(())
}

fn failure(error: Error) -> Failure {
    let status = match error.kind() {
        ErrorKind::Policy | ErrorKind::NotFound | ErrorKind::NotExecutable => 22,
        ErrorKind::Unsupported => 23,
        ErrorKind::Ended => 11,
        _ => 12,
    };
    Failure::Monitor(status, error.to_string().trim_end().to_owned())
}

/// # Safety
/// `list` must be null, or strings that end with a null.
unsafe fn vars_from(list: *const *const c_char) -> Outcome<Vars> {
    let mut vars = Vars::new();
    // SAFETY: as required; nothing is read past the null.
    let items = (0..).map_while(|at| (!list.is_null()).then(|| unsafe { *list.add(at) }));
    for item in items.take_while(|item| !item.is_null()) {
        // SAFETY: as required.
        let mut parts = unsafe { os_str_from(item) }?
            .as_bytes()
            .splitn(2, |byte| *byte == b'=');
        let (Some(Ok(name)), Some(value)) = (parts.next().map(str::from_utf8), parts.next()) else {
            return Err(Failure::Invalid("a variable is not NAME=VALUE"));
        };
        vars.set(name, OsStr::from_bytes(value));
    }
    Ok(vars)
}

fn start(load: impl FnOnce() -> Result<Application, Error>) -> Outcome<*mut Host> {
    static STARTED: AtomicU64 = AtomicU64::new(0);
    let _no_fork = process::prepare()?;
    let application = load().map_err(failure)?;
    Ok(Box::into_raw(Box::new(Host {
        monitor: Monitor::start(&application).map_err(failure)?,
        owner: Owner::this(),
        id: STARTED.fetch_add(1, Ordering::Relaxed),
        warnings: c_string(&application.warnings_at_launch()),
    })))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_monitor_start(
    path: *const c_char,
    vars: *const *const c_char,
) -> *mut Host {
    pointer(|| {
        // SAFETY: difc.h asks for a string and a list.
        let (path, vars) = unsafe { (os_str_from(path)?, vars_from(vars)?) };
        start(|| Application::load(path, &vars))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_monitor_start_text(
    text: *const c_char,
    folder: *const c_char,
    vars: *const *const c_char,
) -> *mut Host {
    pointer(|| {
        // SAFETY: difc.h asks for two strings and a list.
        let (text, folder, vars) =
            unsafe { (os_str_from(text)?, os_str_from(folder)?, vars_from(vars)?) };
        let text = (text.to_str()).ok_or(Failure::Invalid("the policy is not UTF-8"))?;
        start(|| Application::parse(text, folder, &vars))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_monitor_warnings(host: Option<&Host>) -> *const c_char {
    host.map_or(ptr::null(), |host| host.warnings.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_monitor_client(
    host: Option<&Host>,
    domain: *const c_char,
) -> *mut Client {
    pointer(|| {
        // SAFETY: difc.h asks for a string.
        let domain = unsafe { str_from(domain) }?;
        Ok(Box::into_raw(Box::new(
            required(host)?.monitor.client(domain)?,
        )))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_monitor_pool_get(
    host: Option<&Host>,
    domain: *const c_char,
    key: *const c_char,
) -> *mut Client {
    pointer(|| {
        // SAFETY: difc.h asks for two strings.
        let (domain, key) = unsafe { (str_from(domain)?, str_from(key)?) };
        Ok(Box::into_raw(Box::new(
            required(host)?.monitor.pool(domain)?.get(key),
        )))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_monitor_region(
    host: Option<&Host>,
    name: *const c_char,
) -> *const Handle {
    pointer(|| {
        // SAFETY: difc.h asks for a string.
        let (host, name) = (required(host)?, unsafe { str_from(name) }?);
        check_owner(host.owner)?;
        let region = host.monitor.region(name)?;
        Ok(lock_regions().add(host.id, region))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_monitor_stop(host: Option<Box<Host>>) -> c_int {
    status(|| {
        let Some(host) = host else { return Ok(()) };
        if let Err(forked) = check_owner(host.owner) {
            // Its locks may be held by threads that are not here, and its descriptors closed since.
            mem::forget(host);
            return Err(forked);
        }
        let _unmapped_last = lock_regions().remove(host.id);
        host.monitor.shutdown().map_err(failure)
    })
}
