//! Every `unsafe` line of this crate. What runs on the other side of a `clone` is in `difc-keeper`.

#![expect(unsafe_code, reason = "this module is the boundary with the kernel")]

/// Makes a system call that neither nix nor rustix wraps. The arguments must be what it expects.
macro_rules! call {
    ($($words:tt)*) => {
        difc_keeper::call!($($words)*).map_err($crate::sys::errno)
    };
}

pub mod signals;

pub(crate) mod per_process;
pub mod process;

pub mod credentials;
pub mod notify;
mod reserved_fds;

mod shared_vm;

pub mod keeper;
pub(crate) mod script;
pub mod sentinel;

pub(crate) mod namespaces;

pub mod landlock;

fn errno(errno: difc_keeper::Errno) -> nix::Error {
    nix::Error::from_raw(errno.into_raw())
}

pub(crate) fn from_rustix(errno: rustix::io::Errno) -> nix::Error {
    nix::Error::from_raw(errno.raw_os_error())
}
