//! Labels at run time: tags, categories, regions, files, and other instances.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use difc_guest::{Client, FileMode, Label, Right, Runtime, runtime};

use crate::calls::malloc_copy;
use crate::memory::{Handle, handle};
use crate::status::{Failure, Outcome, pointer, status};
use crate::{c_string, required, str_from};

/// `difc_label`.
#[repr(C)]
pub(crate) struct CLabel {
    level: *const c_char,
    /// Categories, secrecy and integrity.
    lists: [*const *const c_char; 3],
}

/// # Safety
/// `list` must be null, or strings that end with a null.
pub(crate) unsafe fn names_from(list: *const *const c_char) -> Outcome<Vec<String>> {
    // SAFETY: as required; nothing is read past the null.
    let items = (0..).map_while(|at| (!list.is_null()).then(|| unsafe { *list.add(at) }));
    // SAFETY: as required.
    let name = |item| unsafe { str_from(item) }.map(str::to_owned);
    items.take_while(|item| !item.is_null()).map(name).collect()
}

/// # Safety
/// The label's parts must be as difc.h asks.
pub(crate) unsafe fn label_from(from: Option<&CLabel>) -> Outcome<Label> {
    let mut label = Label::default();
    if let Some(from) = from {
        // SAFETY: as required.
        let level = (!from.level.is_null()).then(|| unsafe { str_from(from.level) });
        label.level = level.transpose()?.map(str::to_owned);
        // SAFETY: as required.
        let [categories, secrecy, integrity] = from.lists.map(|list| unsafe { names_from(list) });
        (label.categories, label.secrecy, label.integrity) = (categories?, secrecy?, integrity?);
    }
    Ok(label)
}

/// # Safety
/// `text` must be null, or a string that lasts for `'a`.
pub unsafe fn os_str_from<'a>(text: *const c_char) -> Outcome<&'a OsStr> {
    // SAFETY: as required.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    Ok(OsStr::from_bytes(required(text)?.to_bytes()))
}

fn right_from(right: c_int) -> Outcome<Right> {
    let rights = [Right::None, Right::Read, Right::ReadWrite];
    let right = usize::try_from(right).ok().and_then(|at| rights.get(at));
    right
        .copied()
        .ok_or(Failure::Invalid("that is no difc_right"))
}

/// The body of a function that returns a new name.
pub(crate) fn new_name(make: impl FnOnce(Runtime) -> Outcome<String>) -> *mut u8 {
    pointer(|| malloc_copy(make(runtime()?)?.as_bytes()))
}

/// The body of a function that does something to what a string names.
///
/// # Safety
/// `name` must be null or a string.
unsafe fn by_name(
    name: *const c_char,
    act: impl FnOnce(Runtime, &str) -> difc_guest::Result<()>,
) -> c_int {
    // SAFETY: as required.
    status(|| Ok(act(runtime()?, unsafe { str_from(name) }?)?))
}

/// `difc_labels`: by `difc_label_part`.
pub(crate) struct Labels([Vec<CString>; 5]);

pub(crate) fn labels(label: &Label, privileges: &[String]) -> *mut Labels {
    let level = label.level.as_slice();
    let parts = [
        level,
        &label.categories,
        &label.secrecy,
        &label.integrity,
        privileges,
    ];
    let convert = |names: &[String]| names.iter().map(|name| c_string(name)).collect();
    Box::into_raw(Box::new(Labels(parts.map(convert))))
}

#[unsafe(no_mangle)]
extern "C" fn difc_labels_of(instance: u64) -> *mut Labels {
    pointer(|| {
        let instance = runtime()?.instance(instance);
        Ok(labels(&instance.label()?, &instance.privileges()?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_labels_name(labels: Option<&Labels>, part: u32, index: usize) -> *const c_char {
    let name = labels.and_then(|labels| labels.0.get(part as usize)?.get(index));
    name.map_or(ptr::null(), |name| name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn difc_labels_free(_: Option<Box<Labels>>) {}

#[unsafe(no_mangle)]
extern "C" fn difc_create_tag() -> *mut u8 {
    new_name(|run| Ok(run.create_tag()?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_create_secrecy_category() -> *mut u8 {
    new_name(|run| Ok(run.create_secrecy_category()?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_create_integrity_category() -> *mut u8 {
    new_name(|run| Ok(run.create_integrity_category()?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_set_label(label: Option<&CLabel>) -> c_int {
    // SAFETY: difc.h asks for a label.
    status(|| Ok(runtime()?.set_label(&unsafe { label_from(label) }?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_raise(tag: *const c_char) -> c_int {
    // SAFETY: difc.h asks for a string.
    unsafe { by_name(tag, |run, tag| run.raise(tag)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_declassify(tag: *const c_char) -> c_int {
    // SAFETY: difc.h asks for a string.
    unsafe { by_name(tag, |run, tag| run.declassify(tag)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_drop_privileges(privileges: *const *const c_char) -> c_int {
    // SAFETY: difc.h asks for a list.
    status(|| Ok(runtime()?.drop_privileges(unsafe { names_from(privileges) }?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_create_region(size: usize, label: Option<&CLabel>) -> *mut u8 {
    // SAFETY: difc.h asks for a label.
    new_name(|run| Ok(run.create_region(size, &unsafe { label_from(label) }?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_map_region(name: *const c_char, right: c_int) -> *const Handle {
    pointer(|| {
        // SAFETY: difc.h asks for a string.
        let name = unsafe { str_from(name) }?;
        Ok(handle(runtime()?.map_region(name, right_from(right)?)?))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_destroy_region(name: *const c_char) -> c_int {
    // SAFETY: difc.h asks for a string.
    unsafe { by_name(name, |run, name| run.destroy_region(name)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_limit_tag(tag: *const c_char, ceiling: c_int) -> c_int {
    // SAFETY: difc.h asks for a string.
    status(|| Ok(runtime()?.limit_tag(unsafe { str_from(tag) }?, right_from(ceiling)?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_destroy_communicator(name: *const c_char) -> c_int {
    // SAFETY: difc.h asks for a string.
    unsafe { by_name(name, |run, name| run.destroy_communicator(name)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_destroy_tag(tag: *const c_char) -> c_int {
    // SAFETY: difc.h asks for a string.
    unsafe { by_name(tag, |run, tag| run.destroy_tag(tag)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_lend(instance: u64, tag: *const c_char) -> c_int {
    // SAFETY: difc.h asks for a string.
    unsafe { by_name(tag, |run, tag| run.instance(instance).lend(tag)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_take_back(tag: *const c_char) -> c_int {
    // SAFETY: difc.h asks for a string.
    unsafe { by_name(tag, |run, tag| run.take_back(tag)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_file_labels(path: *const c_char) -> *mut Labels {
    pointer(|| {
        // SAFETY: difc.h asks for a string.
        let path = unsafe { os_str_from(path) }?;
        Ok(labels(&runtime()?.file_label(path)?, &[]))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_open_file(path: *const c_char, right: c_int) -> c_int {
    let open = || {
        let mode = match right_from(right)? {
            Right::ReadWrite => FileMode::ReadWrite,
            Right::Read => FileMode::Read,
            Right::None => return Err(Failure::Invalid("a file needs some right")),
        };
        // SAFETY: difc.h asks for a string.
        Ok(runtime()?.open_file(unsafe { os_str_from(path) }?, mode)?)
    };
    open()
        .map_err(Failure::record)
        .map_or(-1, IntoRawFd::into_raw_fd)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_instances(
    domain: *const c_char,
    ids: *mut u64,
    room: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    status(|| {
        // SAFETY: difc.h asks for a string.
        let instances = runtime()?.instances(unsafe { str_from(domain) }?)?;
        required((room == 0 || !ids.is_null()).then_some(()))?;
        required(count)?.write(instances.len());
        for (at, instance) in instances.iter().take(room).enumerate() {
            // SAFETY: difc.h asks for `room` ids.
            unsafe { ids.add(at).write(instance.id()) };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_client_open_instance(instance: u64) -> *mut Client {
    pointer(|| {
        Ok(Box::into_raw(Box::new(
            runtime()?.instance(instance).client()?,
        )))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_pass(instance: u64, capabilities: *const *const c_char) -> c_int {
    status(|| {
        // SAFETY: difc.h asks for a list.
        let capabilities = unsafe { names_from(capabilities) }?;
        Ok(runtime()?.instance(instance).pass(capabilities)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_relabel(
    instance: u64,
    label: Option<&CLabel>,
    capabilities: *const *const c_char,
) -> c_int {
    status(|| {
        // SAFETY: difc.h asks for a label and a list.
        let (label, names) = unsafe { (label_from(label)?, names_from(capabilities)?) };
        let names = Vec::from_iter(names.iter().map(String::as_str));
        Ok(runtime()?.instance(instance).relabel(&label, &names)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_restore_instance(instance: u64) -> c_int {
    status(|| Ok(runtime()?.instance(instance).restore()?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_end_instance(instance: u64) -> c_int {
    status(|| Ok(runtime()?.instance(instance).end()?))
}
