//! System calls that bypass libc, and so leave `errno` alone.

use core::ffi::CStr;
use core::fmt::Write;

use crate::Errno;
use crate::Result;
use crate::Sysno;

pub type RawFd = core::ffi::c_int;

/// The result of libc's `clone`. A failure sets the `errno` of the thread that started this process,
/// which is waiting for it and not using that.
pub(crate) fn cloned(pid: i32) -> Result<i32> {
    if pid < 0 {
        // SAFETY: that thread lives, and so does its `errno`.
        Err(Errno::new(unsafe { *libc::__errno_location() }))
    } else {
        Ok(pid)
    }
}

/// A value as a system-call argument.
pub trait Arg {
    fn word(self) -> usize;
}

macro_rules! integer_args {
    ($($type:ty),*) => {$(
        impl Arg for $type {
            #[allow(
                clippy::cast_sign_loss,
                clippy::cast_possible_truncation,
                reason = "a register holds the same bits"
            )]
            fn word(self) -> usize {
                self as usize
            }
        }
    )*};
}
integer_args!(i32, u32, u64, usize);

impl<T> Arg for *const T {
    fn word(self) -> usize {
        self.expose_provenance()
    }
}

impl<T> Arg for *mut T {
    fn word(self) -> usize {
        self.expose_provenance()
    }
}

/// Makes the named call. Unsafe to use: the arguments must be what the call expects.
#[macro_export]
macro_rules! call {
    ($name:ident $(, $arg:expr)* $(,)?) => {
        $crate::raw::invoke(
            $crate::Sysno::$name,
            &[$($crate::raw::Arg::word($arg)),*],
        )
    };
}
pub(crate) use call;

/// # Safety
/// `args` must be valid for `number`, and the call must not break what Rust assumes of memory.
pub unsafe fn invoke(number: Sysno, args: &[usize]) -> Result<i32> {
    let arg = |index: usize| args.get(index).copied().unwrap_or(0);
    // SAFETY: the caller's contract.
    match unsafe { syscalls::syscall6(number, arg(0), arg(1), arg(2), arg(3), arg(4), arg(5)) } {
        Ok(value) => i32::try_from(value).map_err(|_| Errno::EOVERFLOW),
        Err(errno) => Err(errno),
    }
}

/// An owned descriptor that closes without libc.
#[derive(Debug)]
pub struct Fd(pub RawFd);

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: the descriptor is owned.
        let _ = unsafe { call!(close, self.0) };
    }
}

pub fn open(folder: RawFd, path: &CStr, flags: i32) -> Result<Fd> {
    // SAFETY: the path is a C string.
    unsafe { call!(openat, folder, path.as_ptr(), flags | libc::O_CLOEXEC) }.map(Fd)
}

/// Leaves a shared descriptor table for a private one that holds only `keep`.
///
/// # Safety
/// Only in a process made by `clone` with the host's descriptor table, which owns no other descriptor.
pub unsafe fn unshare_all_but(keep: RawFd) -> Result<()> {
    // SAFETY: the caller's contract. The kernel copies only what lies below the range.
    unsafe {
        call!(close_range, keep + 1, u32::MAX, libc::CLOSE_RANGE_UNSHARE)?;
        if keep > 0 {
            call!(close_range, 0, keep - 1, 0)?;
        }
    }
    Ok(())
}

/// Waits until some of `fds` can be read or have hung up, and says which.
pub fn readable<const N: usize>(fds: [RawFd; N]) -> [bool; N] {
    let mut polled = fds.map(|fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    });
    // SAFETY: the array holds N entries.
    let _ = unsafe { call!(ppoll, polled.as_mut_ptr(), N, 0) };
    polled.map(|entry| entry.revents != 0)
}

/// Sends one message of two numbers. A peer that is gone is noticed by whoever next reads.
pub fn send(socket: RawFd, message: [i32; 2]) {
    let flags = libc::MSG_NOSIGNAL;
    // SAFETY: the pointer and length describe `message`.
    let _ = unsafe {
        call!(
            sendto,
            socket,
            message.as_ptr(),
            size_of_val(&message),
            flags
        )
    };
}

/// Receives what [`send`] sent. `None` is the end of the stream.
pub fn receive(socket: RawFd, flags: i32) -> Result<Option<[i32; 2]>> {
    let mut message = [0; 2];
    let size = size_of_val(&message);
    loop {
        // SAFETY: the pointer and length describe `message`.
        match unsafe { call!(recvfrom, socket, message.as_mut_ptr(), size, flags) } {
            Err(Errno::EINTR) => {}
            result => return result.map(|length| (length > 0).then_some(message)),
        }
    }
}

/// Calls `visit` with each name in an open folder, from where its offset stands.
pub fn list(folder: &Fd, mut visit: impl FnMut(&CStr)) {
    const LENGTH_AT: usize = core::mem::offset_of!(libc::dirent64, d_reclen);
    const NAME_AT: usize = core::mem::offset_of!(libc::dirent64, d_name);
    let mut buffer = [0_u8; 2048];
    loop {
        // SAFETY: the pointer and length describe `buffer`.
        let filled = unsafe { call!(getdents64, folder.0, buffer.as_mut_ptr(), buffer.len()) };
        let Some(mut rest @ [_, ..]) = filled.ok().and_then(|end| buffer.get(..end.word())) else {
            return;
        };
        while let Some(&[low, high]) = rest.get(LENGTH_AT..LENGTH_AT + 2) {
            let length = usize::from(u16::from_ne_bytes([low, high]));
            let Some(Ok(name)) = rest.get(NAME_AT..length).map(CStr::from_bytes_until_nul) else {
                return;
            };
            if name != c"." && name != c".." {
                visit(name);
            }
            rest = rest.get(length..).unwrap_or_default();
        }
    }
}

/// The state and the parent of the process that has this `folder` in /proc.
pub fn status(folder: &CStr) -> Option<(u8, usize)> {
    let (folder, mut text) = (
        open(libc::AT_FDCWD, folder, libc::O_PATH).ok()?,
        [0_u8; 128],
    );
    let stat = open(folder.0, c"stat", libc::O_RDONLY).ok()?;
    // SAFETY: the pointer and length describe `text`.
    unsafe { call!(read, stat.0, text.as_mut_ptr(), text.len()) }.ok()?;
    // They follow the name, which is in brackets and can hold anything.
    let mut fields = text
        .rsplit(|&byte| byte == b')')
        .next()?
        .split(|&byte| byte == b' ')
        .skip(1);
    Some((
        *fields.next()?.first()?,
        str::from_utf8(fields.next()?).ok()?.parse().ok()?,
    ))
}

/// Formats `prefix` and a number on the stack.
pub fn numbered<'a>(buffer: &'a mut [u8; 32], prefix: &str, number: i32) -> &'a CStr {
    struct Cursor<'a>(core::slice::IterMut<'a, u8>);
    impl Write for Cursor<'_> {
        fn write_str(&mut self, text: &str) -> core::fmt::Result {
            text.bytes()
                .zip(&mut self.0)
                .for_each(|(byte, slot)| *slot = byte);
            Ok(())
        }
    }
    let _ = write!(Cursor(buffer.iter_mut()), "{prefix}{number}\0");
    CStr::from_bytes_until_nul(buffer).unwrap_or_default()
}
