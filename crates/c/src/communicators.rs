//! Communicators.

use std::ffi::{c_char, c_int};
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::ptr;

use difc_guest::{Communicator, End, Error, runtime};

use crate::calls::malloc_copy;
use crate::labels::{CLabel, Labels, label_from, labels, new_name};
use crate::status::{Failure, pointer, status};
use crate::{required, slice_from, str_from, timeout};

#[unsafe(no_mangle)]
extern "C" fn difc_create_one_way() -> *mut u8 {
    new_name(|run| Ok(run.create_one_way()?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_create_two_way() -> *mut u8 {
    new_name(|run| Ok(run.create_two_way()?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_communicator_open(name: *const c_char, end: u32) -> *mut Communicator {
    pointer(|| {
        let end = [End::Write, End::Read].get(end as usize).copied();
        let end = end.ok_or(Failure::Invalid("that is no difc_end"))?;
        // SAFETY: difc.h asks for a string.
        let opened = runtime()?.open_communicator(unsafe { str_from(name) }?, end)?;
        Ok(Box::into_raw(Box::new(opened)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_communicator_close(_: Option<Box<Communicator>>) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_send(end: Option<&Communicator>, bytes: *const u8, size: usize) -> c_int {
    // SAFETY: difc.h asks for an array.
    status(|| Ok(required(end)?.send(unsafe { slice_from(bytes, size) }?)?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_receive(
    end: Option<&Communicator>,
    millis: i64,
    message: Option<&mut MaybeUninit<*mut u8>>,
    size: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    let (message, size) = (
        message.map(|it| it.write(ptr::null_mut())),
        size.map(|it| it.write(0)),
    );
    status(|| {
        let (message, size) = (required(message)?, required(size)?);
        match required(end)?.recv_timeout(timeout(millis)) {
            Ok(Some(bytes)) => (*message, *size) = (malloc_copy(&bytes)?, bytes.len()),
            Ok(None) => {}
            Err(Error::Os(error)) if error.kind() == ErrorKind::TimedOut => {
                return Err(Failure::NoMessage);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_communicator_labels(end: Option<&Communicator>) -> *mut Labels {
    pointer(|| Ok(labels(&required(end)?.label()?, &[])))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_communicator_set_label(
    end: Option<&Communicator>,
    label: Option<&CLabel>,
) -> c_int {
    // SAFETY: difc.h asks for a label.
    status(|| Ok(required(end)?.set_label(&unsafe { label_from(label) }?)?))
}
