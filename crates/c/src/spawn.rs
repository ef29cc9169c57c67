//! Spawning on-demand domains, and joining them.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::ptr;

use difc_guest::{Child, Spawn, runtime};

use crate::calls::malloc_copy;
use crate::labels::{CLabel, label_from, os_str_from};
use crate::status::{Outcome, pointer, status};
use crate::{required, slice_from, str_from, timeout};

/// The body of a function that sets one thing about a spawn.
fn set(spawn: Option<&mut Spawn>, change: impl FnOnce(Spawn) -> Outcome<Spawn>) -> c_int {
    status(|| {
        let spawn = required(spawn)?;
        change(spawn.clone()).map(|changed| *spawn = changed)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_spawn_new(domain: *const c_char) -> *mut Spawn {
    pointer(|| {
        // SAFETY: difc.h asks for a string.
        let domain = unsafe { str_from(domain) }?;
        Ok(Box::into_raw(Box::new(runtime()?.spawn(domain))))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_spawn_free(_: Option<Box<Spawn>>) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_spawn_arg(spawn: Option<&mut Spawn>, arg: *const c_char) -> c_int {
    // SAFETY: difc.h asks for a string.
    set(spawn, |it| Ok(it.arg(unsafe { os_str_from(arg) }?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_spawn_input(
    spawn: Option<&mut Spawn>,
    bytes: *const u8,
    size: usize,
) -> c_int {
    // SAFETY: difc.h asks for an array.
    set(
        spawn,
        |it| Ok(it.input(unsafe { slice_from(bytes, size) }?)),
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_spawn_label(spawn: Option<&mut Spawn>, label: Option<&CLabel>) -> c_int {
    // SAFETY: difc.h asks for a label.
    set(spawn, |it| Ok(it.label(&unsafe { label_from(label) }?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_spawn_privilege(spawn: Option<&mut Spawn>, name: *const c_char) -> c_int {
    // SAFETY: difc.h asks for a string.
    set(spawn, |it| Ok(it.privilege(unsafe { str_from(name) }?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_spawn_param(
    spawn: Option<&mut Spawn>,
    name: *const c_char,
    value: *const c_char,
) -> c_int {
    set(spawn, |it| {
        // SAFETY: difc.h asks for two strings.
        let (name, value) = unsafe { (str_from(name)?, str_from(value)?) };
        Ok(it.param(name, value))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_spawn_pipe(spawn: Option<&mut Spawn>, number: c_int) -> c_int {
    let pipe = usize::try_from(number).ok().and_then(|number| {
        [Spawn::pipe_stdin, Spawn::pipe_stdout, Spawn::pipe_stderr]
            .get(number)
            .copied()
    });
    set(spawn, |spawn| {
        Ok(pipe.ok_or(crate::status::Failure::Invalid(
            "a standard stream is 0, 1 or 2",
        ))?(spawn))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_spawn_inherit(spawn: Option<&mut Spawn>) -> c_int {
    set(spawn, |it| Ok(it.inherit()))
}

#[unsafe(no_mangle)]
extern "C" fn difc_spawn_timeout(spawn: Option<&mut Spawn>, millis: i64) -> c_int {
    set(spawn, |it| Ok(it.timeout(timeout(millis))))
}

#[unsafe(no_mangle)]
extern "C" fn difc_spawn_max_output(spawn: Option<&mut Spawn>, size: usize) -> c_int {
    set(spawn, |it| Ok(it.max_output(size)))
}

#[unsafe(no_mangle)]
extern "C" fn difc_spawn_start(spawn: Option<&Spawn>) -> *mut Child {
    pointer(|| Ok(Box::into_raw(Box::new(required(spawn)?.start()?))))
}

#[unsafe(no_mangle)]
extern "C" fn difc_child_instance(child: Option<&Child>) -> u64 {
    child.map_or(0, |child| child.id())
}

#[unsafe(no_mangle)]
extern "C" fn difc_child_kill(_: Option<Box<Child>>) {}

/// `difc_output`.
#[repr(C)]
struct Output {
    status: c_int,
    /// Standard output and standard error.
    printed: [Bytes; 2],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes(*mut u8, usize);

#[unsafe(no_mangle)]
extern "C" fn difc_child_join(
    child: Option<Box<Child>>,
    output: Option<&mut MaybeUninit<Output>>,
) -> c_int {
    let printed = [Bytes(ptr::null_mut(), 0); 2];
    let output = output.map(|it| {
        it.write(Output {
            status: -1,
            printed,
        })
    });
    status(|| {
        let result = required(child)?.join()?;
        if let Some(output) = output {
            output.status = result.status.into_raw();
            for (place, bytes) in output
                .printed
                .iter_mut()
                .zip([result.stdout, result.stderr])
            {
                *place = Bytes(malloc_copy(&bytes)?, bytes.len());
            }
        }
        Ok(())
    })
}
