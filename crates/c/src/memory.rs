//! Regions, the heap, and violations.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{mem, ptr};

use difc_guest::__private::HeldAcrossForks;
use difc_guest::{Access, Block, Region, Right, Violation};

use crate::status::{Outcome, pointer, status};
use crate::{c_right, c_string, locate, required, str_from};

/// `difc_region`.
#[derive(Debug)]
pub struct Handle {
    pub(crate) region: Region,
    name: CString,
    /// By `difc_label_part`.
    label: OnceLock<[Vec<CString>; 4]>,
}

type Table = BTreeMap<(usize, Right), Box<Handle>>;

static HANDLES: Mutex<Table> = Mutex::new(BTreeMap::new());

fn handles() -> MutexGuard<'static, Table> {
    static LOCK: HeldAcrossForks = HeldAcrossForks::new(|| Box::new(HANDLES.lock()));
    LOCK.register();
    HANDLES.lock().unwrap_or_else(PoisonError::into_inner)
}

#[unsafe(no_mangle)]
extern "C" fn difc_region_release(handle: *const Handle) {
    let mut handles = handles();
    if let Some(&(address, _)) = handles
        .iter()
        .find_map(|(key, known)| ptr::eq(&**known, handle).then_some(key))
    {
        let released = [Right::None, Right::Read, Right::ReadWrite]
            .map(|right| handles.remove(&(address, right)));
        released
            .iter()
            .flatten()
            .for_each(|handle| handle.region.set_kept(false));
    }
}

/// The one handle of a region with that right, so that C can compare handles and need not free them.
pub(crate) fn handle(region: Region) -> *mut Handle {
    let mut handles = handles();
    let handle = handles
        .entry((region.as_ptr().addr(), region.right()))
        .or_insert_with(|| Box::new(Handle::new(region)));
    ptr::from_ref(&**handle).cast_mut()
}

impl Handle {
    pub(crate) fn new(region: Region) -> Self {
        Self {
            name: c_string(region.name()),
            region,
            label: OnceLock::new(),
        }
    }

    fn label(&self) -> Outcome<&[Vec<CString>; 4]> {
        if let Some(parts) = self.label.get() {
            return Ok(parts);
        }
        let label = self.region.label()?;
        let parts = [
            label.level.as_slice(),
            &label.categories,
            &label.secrecy,
            &label.integrity,
        ];
        let convert = |names: &[String]| names.iter().map(|name| c_string(name)).collect();
        Ok(self.label.get_or_init(|| parts.map(convert)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_region_find(name: *const c_char) -> *const Handle {
    // SAFETY: difc.h asks for a string.
    pointer(|| Ok(handle(difc_guest::region(unsafe { str_from(name) }?)?)))
}

#[unsafe(no_mangle)]
extern "C" fn difc_region_of(address: *const c_void) -> *const Handle {
    pointer(|| match crate::hosting::region_at(address.addr())? {
        Some((_, handle)) => Ok(handle),
        None => Ok(handle(difc_guest::region_at(address)?)),
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_region_name(handle: Option<&Handle>) -> *const c_char {
    handle.map_or(ptr::null(), |handle| handle.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn difc_region_base(handle: Option<&Handle>) -> *mut u8 {
    handle.map_or(ptr::null_mut(), |handle| handle.region.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn difc_region_address(handle: Option<&Handle>) -> usize {
    handle.map_or(0, |handle| handle.region.address())
}

#[unsafe(no_mangle)]
extern "C" fn difc_region_size(handle: Option<&Handle>) -> usize {
    handle.map_or(0, |handle| handle.region.size())
}

#[unsafe(no_mangle)]
extern "C" fn difc_region_right(handle: Option<&Handle>) -> c_int {
    handle.map_or(0, |handle| c_right(handle.region.right()))
}

#[unsafe(no_mangle)]
extern "C" fn difc_region_label(handle: Option<&Handle>, part: u32, index: usize) -> *const c_char {
    pointer(|| {
        let name = required(handle)?
            .label()?
            .get(part as usize)
            .and_then(|names| names.get(index));
        Ok(name.map_or(ptr::null(), |name| name.as_ptr()).cast_mut())
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_malloc(handle: Option<&Handle>, size: usize) -> *mut u8 {
    pointer(|| {
        let region = &required(handle)?.region;
        Ok(region.as_ptr().wrapping_add(region.alloc_offset(size)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_calloc(handle: Option<&Handle>, count: usize, size: usize) -> *mut u8 {
    pointer(|| {
        Ok(required(handle)?
            .region
            .alloc_zeroed(count.saturating_mul(size))?
            .leak()
            .as_ptr())
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_realloc(block: *mut c_void, size: usize) -> *mut u8 {
    pointer(|| {
        let (region, offset) = locate(block)?;
        let mut block: Block = region.reclaim(offset)?;
        let resized = block.resize(size);
        // Leaked in either case: a block that could not be resized is still the caller's.
        let address = block.leak().as_ptr();
        Ok(resized.map(|()| address)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_free(block: *mut c_void) -> c_int {
    status(|| {
        if !block.is_null() {
            let (region, offset) = locate(block)?;
            region.free_offset(offset)?;
        }
        Ok(())
    })
}

type Handler = Option<unsafe extern "C" fn(*mut c_void, c_int)>;

static HANDLER: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_on_violation(handler: Handler) -> c_int {
    HANDLER.store(
        handler.map_or(ptr::null_mut(), |handler| handler as *mut ()),
        Ordering::Release,
    );
    // SAFETY: `relay` is async-signal-safe, as difc.h asks the handler to be.
    status(|| Ok(unsafe { difc_guest::on_violation(relay) }?))
}

/// No frame between the signal and the handler owns anything, so the handler may jump out.
fn relay(violation: Violation) {
    let access = match violation.access {
        Access::Read => 0,
        Access::Write => 1,
        Access::Execute => 2,
    };
    // SAFETY: only a `Handler` is ever stored, and difc.h says how it is called.
    unsafe {
        if let Some(handler) = mem::transmute::<*mut (), Handler>(HANDLER.load(Ordering::Acquire)) {
            handler(ptr::with_exposed_provenance_mut(violation.address), access);
        }
    }
}
