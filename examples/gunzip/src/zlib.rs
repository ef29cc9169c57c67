//! The confined side: the C library works directly on the shared buffers.

#![expect(unsafe_code, reason = "calls a C library, which is why it is confined")]

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;

use anyhow::ensure;
use difc_guest::{Buffer, Right};
use libz_sys as z;

use crate::{Inflate, InflateServer, Progress};

/// The largest window, and a gzip header.
const GZIP: c_int = 15 + 16;

/// Points to a stream that stays in place, as zlib requires, for the life of the process.
struct Zlib(*mut z::z_stream);

pub fn serve() -> anyhow::Result<()> {
    let stream = Box::leak(Box::new(MaybeUninit::<z::z_stream>::zeroed())).as_mut_ptr();
    let size = size_of::<z::z_stream>().try_into()?;
    // SAFETY: a zeroed stream asks for the default allocator.
    let status = unsafe { z::inflateInit2_(stream, GZIP, z::zlibVersion(), size) };
    ensure!(status == z::Z_OK, "zlib cannot start: error {status}");
    Ok(difc_guest::serve(InflateServer(Zlib(stream)))?)
}

impl Inflate for Zlib {
    fn inflate(&mut self, input: Buffer, output: Buffer) -> Result<Progress, String> {
        let (Ok(available), Ok(room), Right::ReadWrite) = (
            input.len().try_into(),
            output.len().try_into(),
            output.right(),
        ) else {
            return Err("unusable buffers".into());
        };
        // SAFETY: the stream is initialised, and the buffers are mapped with these lengths.
        unsafe {
            let stream = self.0;
            ((*stream).next_in, (*stream).avail_in) = (input.as_ptr(), available);
            ((*stream).next_out, (*stream).avail_out) = (output.as_ptr(), room);
            let status = z::inflate(stream, z::Z_NO_FLUSH);
            let progress = Progress {
                consumed: input.len() - (*stream).avail_in as usize,
                produced: output.len() - (*stream).avail_out as usize,
                member_ended: status == z::Z_STREAM_END,
            };
            match status {
                z::Z_OK => Ok(progress),
                z::Z_STREAM_END if z::inflateReset(stream) == z::Z_OK => Ok(progress),
                _ if (*stream).msg.is_null() => Err(format!("zlib error {status}")),
                _ => Err(CStr::from_ptr((*stream).msg).to_string_lossy().into_owned()),
            }
        }
    }
}
