//! How many of the monitor's threads one domain can keep in `connect`.
//!
//! The monitor connects a guest's socket with O_NONBLOCK set. The guest shares that flag, and if it
//! clears it at the right moment, the thread waits until the server accepts or closes. Only a signal
//! handler could cut that short, and the thread outlasts the instance, so the count is the domain's.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, SockaddrLike};

const AT_ONCE: usize = 16;
/// A turn that is not abused takes microseconds.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Semaphore {
    taken: Mutex<usize>,
    freed: Condvar,
}

impl Semaphore {
    /// Fails with `EAGAIN` if no turn comes free.
    pub fn connect(&self, socket: &OwnedFd, address: &dyn SockaddrLike) -> nix::Result<()> {
        let lock = || self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = (self.freed).wait_timeout_while(lock(), PATIENCE, |taken| *taken == AT_ONCE);
        let (mut taken, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if *taken == AT_ONCE {
            return Err(Errno::EAGAIN);
        }
        *taken += 1;
        drop(taken);
        let result = socket::connect(socket.as_raw_fd(), address);
        *lock() -= 1;
        self.freed.notify_one();
        result
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};
    use std::thread;

    use nix::sys::socket::{AddressFamily, Backlog, SockFlag, SockType, UnixAddr};

    use super::*;

    /// Blocking sockets stand for races that a guest has won.
    #[test]
    fn sockets_that_block_keep_only_so_many_threads() {
        let (folder, turns) = (tempfile::tempdir().unwrap(), Semaphore::default());
        let path = folder.path().join("s");
        let server = UnixListener::bind(&path).unwrap();
        socket::listen(&server, Backlog::new(0).unwrap()).unwrap();
        let _first = UnixStream::connect(&path).unwrap();
        let connect = || {
            let (unix, flags) = (AddressFamily::Unix, SockFlag::SOCK_CLOEXEC);
            let socket = socket::socket(unix, SockType::Stream, flags, None)?;
            turns.connect(&socket, &UnixAddr::new(&path)?)
        };
        let errors = thread::scope(|scope| {
            let all = [(); AT_ONCE + 3].map(|()| scope.spawn(connect));
            let turned_away = || all.iter().filter(|thread| thread.is_finished()).count() == 3;
            let _ = (0..3000).find(|_| {
                thread::sleep(Duration::from_millis(10));
                turned_away()
            });
            drop(server);
            all.map(|thread| thread.join().unwrap().unwrap_err())
        });
        let count = |errno| errors.iter().filter(|error| **error == errno).count();
        assert_eq!([Errno::EAGAIN, Errno::ECONNREFUSED].map(count), [3, 16]);
        assert_eq!(connect(), Err(Errno::ECONNREFUSED));
    }
}
