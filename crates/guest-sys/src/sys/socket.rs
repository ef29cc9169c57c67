//! Packets with descriptors, and the socket that a guest inherits.

use std::io::{self, IoSlice};
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::sys::stat::fstat;

/// The most descriptors that one packet carries.
pub const MAX_FDS: usize = 32;

/// Sends one packet, with no SIGPIPE.
pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], fds: &[OwnedFd]) -> io::Result<()> {
    send_with(socket, bytes, fds, MsgFlags::empty())
}

/// The same without waiting, whatever the socket's flags, which another holder can change.
pub fn try_send(socket: BorrowedFd<'_>, bytes: &[u8], fds: &[OwnedFd]) -> io::Result<()> {
    send_with(socket, bytes, fds, MsgFlags::MSG_DONTWAIT)
}

fn send_with(
    socket: BorrowedFd<'_>,
    bytes: &[u8],
    fds: &[OwnedFd],
    flags: MsgFlags,
) -> io::Result<()> {
    let fds: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&fds)];
    let control = if fds.is_empty() { &[][..] } else { &rights };
    let (socket, parts) = (socket.as_raw_fd(), [IoSlice::new(bytes)]);
    retry(|| {
        sendmsg::<()>(
            socket,
            &parts,
            control,
            flags | MsgFlags::MSG_NOSIGNAL,
            None,
        )
    })
    .map(drop)
}

/// Replaces `bytes` with the next packet, which has to fit its capacity, and gives the packet's
/// descriptors. An empty packet means that the peer has gone.
pub fn receive(socket: BorrowedFd<'_>, bytes: &mut Vec<u8>) -> io::Result<Vec<OwnedFd>> {
    match receive_with(socket, bytes, 0)? {
        (_, flags) if flags & libc::MSG_CTRUNC != 0 => Err(Errno::EMFILE.into()),
        (_, flags) if flags & libc::MSG_TRUNC != 0 => Err(Errno::EMSGSIZE.into()),
        (fds, _) => Ok(fds),
    }
}

/// Copies of the next packet's descriptors, and whether they are all. The packet stays queued.
pub fn peek_descriptors(socket: BorrowedFd<'_>) -> io::Result<(Vec<OwnedFd>, bool)> {
    let (fds, flags) = receive_with(socket, &mut Vec::new(), libc::MSG_PEEK)?;
    Ok((fds, flags & libc::MSG_CTRUNC == 0))
}

fn receive_with(
    socket: BorrowedFd<'_>,
    bytes: &mut Vec<u8>,
    flags: i32,
) -> io::Result<(Vec<OwnedFd>, i32)> {
    #[repr(C)]
    struct Rights {
        header: libc::cmsghdr,
        fds: [RawFd; MAX_FDS],
    }
    // SAFETY: both are plain C structures, for which zero is valid.
    let (mut rights, mut message): (Rights, libc::msghdr) = unsafe { mem::zeroed() };
    bytes.clear();
    let mut part = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.capacity(),
    };
    message.msg_iov = &raw mut part;
    message.msg_iovlen = 1;
    message.msg_control = (&raw mut rights).cast();
    message.msg_controllen = size_of::<Rights>() as _;
    let len = retry(|| {
        // SAFETY: `message` points at buffers of the sizes that it states.
        Errno::result(unsafe {
            libc::recvmsg(
                socket.as_raw_fd(),
                &raw mut message,
                flags | libc::MSG_CMSG_CLOEXEC,
            )
        })
    })?;
    // SAFETY: the kernel wrote this many bytes.
    unsafe { bytes.set_len(len.unsigned_abs()) };

    // Its type differs between glibc and musl.
    let length: usize = rights.header.cmsg_len as _;
    let count = match rights.header.cmsg_type {
        libc::SCM_RIGHTS => (length - size_of::<libc::cmsghdr>()) / 4,
        _ => 0,
    };
    // SAFETY: the kernel has just installed these for us. They are adopted before the check for
    // truncation, so that a partial delivery leaks none.
    let adopt = |fd: &RawFd| unsafe { OwnedFd::from_raw_fd(*fd) };
    let fds = rights.fds.iter().take(count).map(adopt).collect();
    Ok((fds, message.msg_flags))
}

/// Whether a packet that was sent on `socket` still waits to be received.
pub fn has_unread_output(socket: BorrowedFd<'_>) -> io::Result<bool> {
    let mut queued: libc::c_int = 0;
    // SAFETY: this request writes one int.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) })?;
    Ok(queued != 0)
}

/// How a guest that inherits `socket` as descriptor `number` is told so.
pub fn describe_inherited(number: RawFd, socket: impl AsFd) -> io::Result<String> {
    Ok(format!("{number}:{}", inode(socket)?))
}

/// What tells a socket from another that later gets its number.
pub fn inode(socket: impl AsFd) -> io::Result<u64> {
    Ok(fstat(socket)?.st_ino)
}

/// Whether descriptor `number` is open, and is the socket with this [`inode`]. Async-signal-safe.
pub fn has_inode(number: RawFd, inode: u64) -> bool {
    // SAFETY: a plain C structure, for which zero is valid.
    let mut stat: libc::stat = unsafe { mem::zeroed() };
    // SAFETY: writes one `stat`, and merely fails on a number that is not open.
    let open = number >= 0 && unsafe { libc::fstat(number, &raw mut stat) } == 0;
    open && stat.st_mode & libc::S_IFMT == libc::S_IFSOCK && stat.st_ino == inode
}

/// Takes over, once, the socket that [`describe_inherited`] described.
///
/// The inode guards against a description that outlived its descriptor, as in a guest's child.
pub fn adopt_inherited(description: &str) -> Option<OwnedFd> {
    static ADOPTED: AtomicBool = AtomicBool::new(false);
    let (number, inode) = description.split_once(':')?;
    let (number, inode): (RawFd, u64) = (number.parse().ok()?, inode.parse().ok()?);
    let ours = has_inode(number, inode);
    // SAFETY: the monitor opened this very socket for this library, and it is adopted only once.
    (ours && !ADOPTED.swap(true, Ordering::Relaxed)).then(|| unsafe {
        libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC);
        OwnedFd::from_raw_fd(number)
    })
}

fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return Ok(result?),
        }
    }
}
