//! What the monitor needs of its process, and a C program's runtime does not provide.

use std::cell::RefCell;

use std::io::{self, Write};

use std::sync::{Mutex, MutexGuard, PoisonError};

use difc::hosting::{Failure, Outcome, Regions, lock_regions};
use difc_guest_sys::sys::forks::Owner;

/// Held while a monitor starts. A start fills cells that are set once for each process, and a fork
/// that copied one half filled would wait for it for ever.
static STARTING: Mutex<()> = Mutex::new(());

thread_local! {
    static HELD_FOR_FORK: RefCell<Option<(MutexGuard<'static, ()>, Regions)>> = const { RefCell::new(None) };
}

#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_FORKS: extern "C" fn() = {
    extern "C" fn before() {
        let _ = HELD_FOR_FORK.try_with(|held| held.replace(Some((lock(), lock_regions()))));
    }
    extern "C" fn after() {
        let _ = HELD_FOR_FORK.try_with(RefCell::take);
    }
    extern "C" fn watch() {
        // This registers a handler too, which must not happen during a fork.
        Owner::this();
        // SAFETY: the library is never unloaded. Registering fails only for want of memory.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
    }
    watch
};

fn lock() -> MutexGuard<'static, ()> {
    STARTING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Readies the process for a monitor. Until the guard is dropped, `fork` waits.
pub(crate) fn prepare() -> Outcome<MutexGuard<'static, ()>> {
    refuse_both_libraries()?;
    let starting = lock();
    open_standard_streams().map_err(difc_guest::Error::Os)?;
    Ok(starting)
}

/// Otherwise a descriptor of the monitor's could get that number, and go to a domain as "the terminal".
fn open_standard_streams() -> io::Result<()> {
    for fd in 0..=2 {
        // SAFETY: the first takes only numbers, and the second a string. It gives the lowest free number.
        if unsafe {
            libc::fcntl(fd, libc::F_GETFD) == -1
                && libc::open(c"/dev/null".as_ptr(), libc::O_RDWR) == -1
        } {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Where libdifc comes first in a program, this library's handles would go to its functions.
fn refuse_both_libraries() -> Outcome<()> {
    const WHY: &str = "this program is linked with libdifc and libdifc-host: link only the second";
    let function = c"difc_last_error".as_ptr();
    // SAFETY: these take strings, and a handle that is open. Nothing is loaded.
    let is_mixed = unsafe {
        let other = libc::dlopen(
            c"libdifc.so.0".as_ptr(),
            libc::RTLD_LAZY | libc::RTLD_NOLOAD,
        );
        !other.is_null() && {
            let wins = libc::dlsym(other, function) == libc::dlsym(libc::RTLD_DEFAULT, function);
            libc::dlclose(other);
            wins
        }
    };
    if !is_mixed {
        return Ok(());
    }
    // The program's `difc_last_error` is libdifc's, which would not know.
    let _ = writeln!(io::stderr(), "difc: {WHY}");
    Err(Failure::Invalid(WHY))
}
