//! Functions that run in labelled children, which are started and joined as threads are.
//!
//! The child is the same program, spawned. Its input says which function to run, and its output gives the result. It
//! then stays until its parent frees it, because its memory lasts only as long as it does.

use std::ffi::{c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::sync::OnceLock;
use std::{env, process, ptr};

use difc_guest::{Child, Ending, Error, Right, StreamReader, runtime};

use crate::labels::{CLabel, label_from, names_from};
use crate::status::{Failure, Outcome, pointer, status};
use crate::{c_right, heaps, required, slice_from, str_from};

type Function = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

/// `difc_routine`.
#[repr(C)]
struct CRoutine {
    domain: *const c_char,
    function: Option<Function>,
}

static ROUTINES: OnceLock<Vec<(String, Function)>> = OnceLock::new();

/// Starts each message, so that what another program prints is not taken for a result.
const MAGIC: usize = usize::from_le_bytes(*b"difc-th1");
const MAX_MESSAGE: u64 = 1 << 20;

/// What a parent and its child send each other, once.
struct Message {
    /// The position of the function in [`ROUTINES`].
    routine: usize,
    /// The argument, or the result.
    value: usize,
    /// The labelled memory that the sender has.
    regions: Vec<Range<usize>>,
}

impl Message {
    fn encode(&self) -> Vec<u8> {
        let regions = self
            .regions
            .iter()
            .flat_map(|region| [region.start, region.end]);
        let words = [MAGIC, self.routine, self.value, self.regions.len()]
            .into_iter()
            .chain(regions);
        words.flat_map(usize::to_le_bytes).collect()
    }

    fn read(source: impl Read) -> Option<Self> {
        let mut source = source.take(MAX_MESSAGE);
        let mut word = || {
            let mut bytes = [0; size_of::<usize>()];
            source
                .read_exact(&mut bytes)
                .ok()
                .map(|()| usize::from_le_bytes(bytes))
        };
        let (_, routine, value) = (word().filter(|first| *first == MAGIC)?, word()?, word()?);
        let regions = (0..word()?)
            .map(|_| Some(word()?..word()?))
            .collect::<Option<_>>()?;
        Some(Self {
            routine,
            value,
            regions,
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_threads_init(routines: *const CRoutine, count: usize) -> c_int {
    status(|| {
        let copy = |routine: &CRoutine| {
            // SAFETY: difc.h asks for a string in each routine.
            let domain = unsafe { str_from(routine.domain) }?;
            Ok((domain.to_owned(), required(routine.function)?))
        };
        // SAFETY: difc.h asks for an array.
        let routines = unsafe { slice_from(routines, count) }?
            .iter()
            .map(copy)
            .collect::<Outcome<_>>()?;
        ROUTINES.set(routines).or(Err(Failure::Invalid(
            "difc_threads_init has been called already",
        )))?;
        let domain = env::var(difc_guest::__private::DOMAIN_VAR).unwrap_or_default();
        if ROUTINES
            .get()
            .into_iter()
            .flatten()
            .any(|(listed, _)| *listed == domain)
        {
            // To return would have it run the rest of `main`, which is its parent's part.
            let failed = run(&domain).map_err(Failure::record).is_err();
            if failed {
                eprintln!(
                    "difc: cannot run a thread in `{domain}`: {}",
                    crate::status::last_error()
                );
            }
            process::exit(if failed { 125 } else { 0 });
        }
        Ok(())
    })
}

/// The life of a child.
fn run(domain: &str) -> Outcome<()> {
    let order = Message::read(io::stdin())
        .ok_or(Failure::Invalid("it was not started by difc_thread_create"))?;
    let routine = ROUTINES.get().and_then(|all| all.get(order.routine));
    let (_, function) = routine
        .filter(|(listed, _)| listed == domain)
        .ok_or(Failure::Invalid("the function is not listed for it"))?;
    let mut result = File::from(
        io::stdout()
            .as_fd()
            .try_clone_to_owned()
            .map_err(Error::Os)?,
    );
    // SAFETY: takes only numbers. What the function prints must not be taken for its result.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
    heaps::learn(0, order.regions)?;

    // SAFETY: the program has listed this function, and difc.h says how it is called.
    let value =
        unsafe { function(ptr::with_exposed_provenance_mut(order.value)) }.expose_provenance();

    let mut stop = MaybeUninit::uninit();
    // SAFETY: the set is initialised before it is read. A null stream means all of them.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::sigemptyset(stop.as_mut_ptr());
        libc::sigaddset(stop.as_mut_ptr(), libc::SIGTERM);
        libc::pthread_sigmask(libc::SIG_BLOCK, stop.as_ptr(), ptr::null_mut());
    }
    result
        .write_all(
            &Message {
                routine: order.routine,
                value,
                regions: heaps::own(),
            }
            .encode(),
        )
        .map_err(Error::Os)?;
    drop(result);
    // SAFETY: reads that set, and writes one int.
    unsafe { libc::sigwait(stop.as_ptr(), &mut 0) };
    heaps::destroy_own()
}

/// `difc_thread`.
struct Thread {
    domain: String,
    /// Absent once it has crashed.
    child: Option<Child>,
    /// Absent once it has been joined.
    result: Option<StreamReader>,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_thread_create(
    function: Option<Function>,
    argument: *mut c_void,
    label: Option<&CLabel>,
    privileges: *const *const c_char,
) -> *mut Thread {
    pointer(|| {
        let (function, mut routines) = (
            required(function)?,
            ROUTINES.get().into_iter().flatten().enumerate(),
        );
        let (routine, (domain, _)) = routines
            .find(|(_, (_, listed))| ptr::fn_addr_eq(*listed, function))
            .ok_or(Failure::Invalid(
                "the function was not given to difc_threads_init",
            ))?;
        // SAFETY: difc.h asks for a label and a list.
        let (label, privileges) = unsafe { (label_from(label)?, names_from(privileges)?) };
        let order = Message {
            routine,
            value: argument.expose_provenance(),
            regions: heaps::all(),
        };
        let spawn = runtime()?
            .spawn(domain)
            .label(&label)
            .input(order.encode())
            .pipe_stdout();
        let mut child = privileges
            .into_iter()
            .fold(spawn, |spawn, name| spawn.privilege(name))
            .start()?;
        Ok(Box::into_raw(Box::new(Thread {
            domain: domain.clone(),
            result: child.take_stdout(),
            child: Some(child),
        })))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_thread_join(
    thread: Option<&mut Thread>,
    result: Option<&mut MaybeUninit<*mut c_void>>,
) -> c_int {
    let result = result.map(|result| result.write(ptr::null_mut()));
    status(|| {
        let thread = required(thread)?;
        let id = thread.child.as_ref().map_or(0, |child| child.id());
        if let Some(child) = &thread.child {
            child.check_owner()?;
        }
        let stream = thread
            .result
            .take()
            .ok_or(Failure::Invalid("the thread has been joined already"))?;
        let Some(answer) = Message::read(stream) else {
            let child = required(thread.child.take())?;
            // It may only have closed its output.
            let (_, status) = (child.end(), child.join()?.status);
            let mut ending = Ending::default();
            (ending.instance, ending.code, ending.signal) = (id, status.code(), status.signal());
            return Err(Error::crashed(&thread.domain, ending).into());
        };
        heaps::learn(id, answer.regions)?;
        if let Some(result) = result {
            *result = ptr::with_exposed_provenance_mut(answer.value);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_thread_right(
    thread: Option<&Thread>,
    address: *const c_void,
    size: usize,
) -> c_int {
    let right =
        thread.and_then(|thread| thread.child.as_ref()?.right_to(address.addr(), size).ok());
    c_right(right.unwrap_or(Right::None))
}

#[unsafe(no_mangle)]
extern "C" fn difc_thread_free(thread: Option<Box<Thread>>) {
    let Some(child) = thread
        .and_then(|thread| thread.child)
        .filter(|child| child.check_owner().is_ok())
    else {
        return;
    };
    heaps::forget(child.id());
    // The monitor kills one that ignores the signal, so this does not wait for long.
    let _ = child.end().and_then(|()| child.join());
    let _ = difc_guest::__private::forget_destroyed();
}
