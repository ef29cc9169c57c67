//! Tells a process from its forks, without a system call, and keeps their state apart.
//!
//! A fork has its parent's memory but only one of its threads, so a lock that another thread held stays locked. State
//! that a fork must not share is a [`PerProcess`], and the locks of state that it inherits are [`HeldAcrossForks`].

use std::any::Any;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io, ptr};

use super::socket;

/// Greater in a fork than in any of its ancestors.
static DEPTH: AtomicU64 = AtomicU64::new(0);
/// The number and the inode of the socket that a fork closes.
static PRIVATE_SOCKET: (AtomicI32, AtomicU64) = (AtomicI32::new(-1), AtomicU64::new(0));

/// The process that made something.
#[derive(Clone, Copy, Debug)]
pub struct Owner(u64);

impl Owner {
    /// This process.
    #[inline]
    pub fn this() -> Self {
        extern "C" fn on_fork() {
            DEPTH.fetch_add(1, Ordering::Relaxed);
            let number = PRIVATE_SOCKET.0.swap(-1, Ordering::Acquire);
            if socket::has_inode(number, PRIVATE_SOCKET.1.load(Ordering::Relaxed)) {
                // SAFETY: its owner is in a `PerProcess`, so a fork neither uses nor drops it.
                unsafe { libc::close(number) };
            }
        }
        // Not a `Once`, which a fork could find begun for ever. To register twice does no harm.
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        if !IS_COUNTING.load(Ordering::Acquire) {
            // SAFETY: the handler is async-signal-safe. Registering fails only for want of memory.
            unsafe { libc::pthread_atfork(None, None, Some(on_fork)) };
            IS_COUNTING.store(true, Ordering::Release);
        }
        Self(DEPTH.load(Ordering::Relaxed))
    }

    /// Whether this process is a fork of the owner.
    #[inline]
    pub fn has_forked(self) -> bool {
        self.0 != DEPTH.load(Ordering::Relaxed)
    }
}

/// Has each fork of this process close its copy of `socket`, so that the peer sees this process end.
///
/// # Safety
/// No fork may use or drop the socket's owner.
pub unsafe fn close_in_forks(socket: BorrowedFd<'_>) -> io::Result<()> {
    Owner::this();
    PRIVATE_SOCKET
        .1
        .store(socket::inode(socket)?, Ordering::Relaxed);
    PRIVATE_SOCKET
        .0
        .store(socket.as_raw_fd(), Ordering::Release);
    Ok(())
}

/// A value of which each fork gets a new one. A fork never touches its parent's, even to drop it.
pub struct PerProcess<T> {
    owner: Owner,
    first: ManuallyDrop<T>,
    /// Null, or a box that this process or an ancestor made after a fork.
    latest: AtomicPtr<(Owner, T)>,
}

impl<T: Send + Sync> PerProcess<T> {
    /// With this process's value.
    pub fn new(value: T) -> Self {
        Self {
            owner: Owner::this(),
            first: ManuallyDrop::new(value),
            latest: AtomicPtr::default(),
        }
    }

    /// This process's value, which a fork makes on first use.
    #[inline]
    pub fn get_or(&self, make: impl Fn() -> T) -> &T {
        if self.owner.has_forked() {
            self.of_fork(make)
        } else {
            &self.first
        }
    }

    /// The same, with the default for a fork.
    #[inline]
    pub fn get(&self) -> &T
    where
        T: Default,
    {
        self.get_or(T::default)
    }

    #[cold]
    fn of_fork(&self, make: impl Fn() -> T) -> &T {
        loop {
            let seen = self.latest.load(Ordering::Acquire);
            // SAFETY: a box that has been stored is freed only with `self`.
            let latest = unsafe { seen.as_ref() };
            if let Some((_, value)) = latest.filter(|(owner, _)| !owner.has_forked()) {
                return value;
            }
            let made = Box::into_raw(Box::new((Owner::this(), make())));
            if self
                .latest
                .compare_exchange(seen, made, Ordering::AcqRel, Ordering::Acquire)
                .is_err()
            {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(made) });
            }
        }
    }
}

impl<T: Default + Send + Sync> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let latest = std::mem::replace(self.latest.get_mut(), ptr::null_mut());
        // SAFETY: nothing borrows either value any more, and `latest` is null or a box.
        unsafe {
            if !self.owner.has_forked() {
                ManuallyDrop::drop(&mut self.first);
            } else if latest
                .as_ref()
                .is_some_and(|(owner, _)| !owner.has_forked())
            {
                drop(Box::from_raw(latest));
            }
        }
    }
}

impl<T> fmt::Debug for PerProcess<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerProcess").finish_non_exhaustive()
    }
}

/// Locks that `fork` takes first, so that the fork finds them free and their data whole.
#[derive(Debug)]
pub struct HeldAcrossForks {
    /// Takes them, and gives their guards.
    lock: fn() -> Box<dyn Any>,
    is_registered: AtomicBool,
}

/// Held across a fork too, so that none is registered once the fork has begun.
static REGISTERED: Mutex<Vec<&HeldAcrossForks>> = Mutex::new(Vec::new());

thread_local! {
    /// The guards of the fork that this thread is making.
    static GUARDS: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

impl HeldAcrossForks {
    /// `lock` takes the locks, and gives their guards.
    pub const fn new(lock: fn() -> Box<dyn Any>) -> Self {
        Self {
            lock,
            is_registered: AtomicBool::new(false),
        }
    }

    /// Call this before taking any of the locks.
    pub fn register(&'static self) {
        extern "C" fn take() {
            let take_all = || -> Box<dyn Any> {
                let all = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
                Box::new((Vec::from_iter(all.iter().map(|locks| (locks.lock)())), all))
            };
            let _ = GUARDS.try_with(|guards| _ = guards.borrow_mut().get_or_insert_with(take_all));
        }
        extern "C" fn release() {
            let _ = GUARDS.try_with(RefCell::take);
        }
        if self.is_registered.load(Ordering::Acquire) {
            return;
        }
        // libc leaves out a handler that is added during a fork, so all are added before any lock can make a fork wait.
        Owner::this();
        // SAFETY: they take locks and release them in the thread that forks, once however often they are registered.
        unsafe { libc::pthread_atfork(Some(take), Some(release), Some(release)) };
        let mut all = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.is_registered.load(Ordering::Relaxed) {
            all.push(self);
            self.is_registered.store(true, Ordering::Release);
        }
    }
}
