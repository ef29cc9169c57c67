//! Namespaces, and moving a guest's socket from one to another.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

/// # Safety
/// `request` takes no argument, and returns a new descriptor.
unsafe fn open_by_ioctl(fd: BorrowedFd<'_>, request: u32) -> nix::Result<OwnedFd> {
    // SAFETY: the caller's contract.
    unsafe { call!(ioctl, fd.as_raw_fd(), request).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// The user namespace that owns another namespace.
pub(crate) fn owner(namespace: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    const NS_GET_USERNS: u32 = 0xb701;
    // SAFETY: it is such a request.
    unsafe { open_by_ioctl(namespace, NS_GET_USERNS) }
}

/// The file that a Unix socket is bound to. The socket has to be of a view's network namespace.
pub(crate) fn file_of(socket: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    const SIOCUNIXFILE: u32 = 0x89e0;
    // Other families have other uses for this number.
    nix::sys::socket::getsockname::<nix::sys::socket::UnixAddr>(socket.as_raw_fd())?;
    // SAFETY: on a Unix socket, it is such a request.
    unsafe { open_by_ioctl(socket, SIOCUNIXFILE) }
}

/// A socket option whose value has at most 16 bytes.
pub(crate) fn option(socket: BorrowedFd<'_>, (level, name): (i32, i32)) -> nix::Result<Vec<u8>> {
    let (mut value, mut length) = (
        vec![0_u8; 16],
        if name == libc::SO_NETNS_COOKIE {
            8_u32
        } else {
            16
        },
    );
    // SAFETY: `value` has at least `length` bytes.
    unsafe {
        call!(
            getsockopt,
            socket.as_raw_fd(),
            level,
            name,
            value.as_mut_ptr(),
            &raw mut length
        )
    }?;
    value.truncate(length as usize);
    Ok(value)
}

pub(crate) fn set_option(
    socket: BorrowedFd<'_>,
    (level, name): (i32, i32),
    value: &[u8],
) -> nix::Result<()> {
    // SAFETY: the pointer and length describe `value`.
    unsafe {
        call!(
            setsockopt,
            socket.as_raw_fd(),
            level,
            name,
            value.as_ptr(),
            value.len()
        )
    }
    .map(drop)
}

/// Adds `file` to a guest's epoll set, which knows files by the `number` that they were added under.
pub(crate) fn watch_as(
    epoll: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    number: RawFd,
    event: libc::epoll_event,
) -> nix::Result<()> {
    // SAFETY: the thread first takes a descriptor table of its own, which ends with it.
    let add = || unsafe {
        call!(unshare, libc::CLONE_FILES)?;
        let epoll = call!(fcntl, epoll.as_raw_fd(), libc::F_DUPFD_CLOEXEC, number + 1)?;
        if file.as_raw_fd() != number {
            call!(dup3, file.as_raw_fd(), number, libc::O_CLOEXEC)?;
        }
        call!(
            epoll_ctl,
            epoll,
            libc::EPOLL_CTL_ADD,
            number,
            &raw const event
        )
        .map(drop)
    };
    on_a_thread(add)
}

/// Runs `work` on a thread that then ends, so that it can change what belongs to a thread.
pub(crate) fn on_a_thread(work: impl FnOnce() -> nix::Result<()> + Send) -> nix::Result<()> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(128 << 10)
            .spawn_scoped(scope, work);
        thread
            .map_err(|_| Errno::EAGAIN)?
            .join()
            .unwrap_or(Err(Errno::EIO))
    })
}
