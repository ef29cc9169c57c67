//! Streams and files that go with messages, and the piped streams of children.

use std::cell::RefCell;
use std::ffi::c_int;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, IntoRawFd};

use difc_guest::__private::{Attached, Attachment, receive};
use difc_guest::{Child, Error, StreamReader, StreamWriter};

use crate::status::{Failure, Outcome, pointer, status};
use crate::{required, slice_from};

thread_local! {
    /// For this thread's next call.
    pub(crate) static ATTACHED: RefCell<Vec<Attachment>> = const { RefCell::new(Vec::new()) };
}

fn boxed<T>(end: Option<T>) -> Outcome<*mut T> {
    end.map(|end| Box::into_raw(Box::new(end)))
        .ok_or(Failure::Invalid(
            "that stream is not piped, or has been taken",
        ))
}

#[unsafe(no_mangle)]
extern "C" fn difc_stream_open(
    writer: Option<&mut MaybeUninit<*mut StreamWriter>>,
    reader: Option<&mut MaybeUninit<*mut StreamReader>>,
) -> c_int {
    status(|| {
        let (places, ends) = (
            (required(writer)?, required(reader)?),
            difc_guest::stream()?,
        );
        places.0.write(boxed(Some(ends.0))?);
        places.1.write(boxed(Some(ends.1))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_write(
    writer: Option<&mut StreamWriter>,
    bytes: *const u8,
    size: usize,
) -> c_int {
    status(|| {
        // SAFETY: difc.h asks for an array.
        let bytes = unsafe { slice_from(bytes, size) }?;
        Ok(required(writer)?.write_all(bytes).map_err(Error::Os)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_writer_finish(writer: Option<Box<StreamWriter>>) -> c_int {
    status(|| Ok(required(writer)?.finish().map_err(Error::Os)?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_writer_close(_: Option<Box<StreamWriter>>) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_read(
    reader: Option<&mut StreamReader>,
    bytes: *mut u8,
    size: usize,
    got: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    status(|| {
        let (got, bytes, size) = (
            required(got)?.write(0),
            required(std::ptr::NonNull::new(bytes))?,
            size.min(64 << 10),
        );
        // SAFETY: difc.h asks for room for `size` bytes, which are initialised first.
        let room = unsafe {
            bytes.write_bytes(0, size);
            std::slice::from_raw_parts_mut(bytes.as_ptr(), size)
        };
        *got = required(reader)?.read(room).map_err(Error::Os)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_reader_close(_: Option<Box<StreamReader>>) {}

/// Gives the key, or 0.
fn attach(to_reply: bool, attachment: impl FnOnce() -> Outcome<Attachment>) -> u64 {
    let attach = || {
        let attachment = attachment()?;
        let key = attachment.key();
        if to_reply {
            attachment.add()?
        } else {
            ATTACHED.with_borrow_mut(|all| all.push(attachment))
        }
        Ok(key)
    };
    attach().map_err(Failure::record).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn difc_attach_reader(reader: Option<Box<StreamReader>>, to_reply: c_int) -> u64 {
    attach(to_reply != 0, || Ok(required(reader)?.to_attachment()?))
}

#[unsafe(no_mangle)]
extern "C" fn difc_attach_writer(writer: Option<Box<StreamWriter>>, to_reply: c_int) -> u64 {
    attach(to_reply != 0, || Ok(required(writer)?.to_attachment()?))
}

fn file_kind(for_writing: c_int) -> Attached {
    if for_writing == 0 {
        Attached::ReadOnly
    } else {
        Attached::WriteOnly
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_attach_file(fd: c_int, for_writing: c_int) -> u64 {
    // SAFETY: difc.h asks for an open descriptor.
    let fd = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) });
    attach(false, || {
        Ok(Attachment::new(
            file_kind(for_writing),
            fd.ok_or(Failure::Invalid("a descriptor is negative"))?,
        )?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_receive_reader(peer: u64, key: u64) -> *mut StreamReader {
    pointer(|| {
        boxed(Some(StreamReader::new(receive(
            peer,
            key,
            Attached::Reader,
        )?)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_receive_writer(peer: u64, key: u64) -> *mut StreamWriter {
    pointer(|| {
        boxed(Some(StreamWriter::new(receive(
            peer,
            key,
            Attached::Writer,
        )?)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_receive_file(peer: u64, key: u64, for_writing: c_int) -> c_int {
    receive(peer, key, file_kind(for_writing))
        .map_err(|error| Failure::from(error).record())
        .map_or(-1, IntoRawFd::into_raw_fd)
}

#[unsafe(no_mangle)]
extern "C" fn difc_child_stdin(child: Option<&mut Child>) -> *mut StreamWriter {
    pointer(|| boxed(required(child)?.take_stdin()))
}

#[unsafe(no_mangle)]
extern "C" fn difc_child_stdout(child: Option<&mut Child>) -> *mut StreamReader {
    pointer(|| boxed(required(child)?.take_stdout()))
}

#[unsafe(no_mangle)]
extern "C" fn difc_child_stderr(child: Option<&mut Child>) -> *mut StreamReader {
    pointer(|| boxed(required(child)?.take_stderr()))
}
