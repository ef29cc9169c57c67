//! The part of LevelDB's C API that the store needs. The crates that bind it build a copy of their
//! own, and this links the system's.

#![expect(
    unsafe_code,
    reason = "calls a C++ library, which is why it is confined"
)]

use std::ffi::{CStr, c_char, c_void};
use std::{ptr, slice};

type Handle = *mut c_void;
type Problem = *mut *mut c_char;

#[link(name = "leveldb")]
unsafe extern "C" {
    safe fn leveldb_options_create() -> Handle;
    safe fn leveldb_readoptions_create() -> Handle;
    safe fn leveldb_writeoptions_create() -> Handle;
    safe fn leveldb_writebatch_create() -> Handle;
    fn leveldb_options_destroy(options: Handle);
    fn leveldb_readoptions_destroy(options: Handle);
    fn leveldb_writeoptions_destroy(options: Handle);
    fn leveldb_writebatch_destroy(batch: Handle);
    fn leveldb_options_set_create_if_missing(options: Handle, create: u8);
    fn leveldb_open(options: Handle, folder: *const c_char, problem: Problem) -> Handle;
    fn leveldb_close(db: Handle);
    fn leveldb_writebatch_put(
        batch: Handle,
        key: *const u8,
        key_len: usize,
        value: *const u8,
        len: usize,
    );
    fn leveldb_write(db: Handle, options: Handle, batch: Handle, problem: Problem);
    fn leveldb_get(
        db: Handle,
        options: Handle,
        key: *const u8,
        key_len: usize,
        len: *mut usize,
        problem: Problem,
    ) -> *mut u8;
    fn leveldb_free(memory: *mut c_void);
}

/// A live object of LevelDB's, and what destroys it.
#[derive(Debug)]
struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: each is made with its own type's destructor, which runs only here.
        unsafe { self.1(self.0) }
    }
}

/// Runs a function that reports failure by allocating a message.
fn checked<T>(call: impl FnOnce(Problem) -> T) -> Result<T, String> {
    let mut problem = ptr::null_mut();
    let result = call(&raw mut problem);
    if problem.is_null() {
        return Ok(result);
    }
    let _freed = Owned(problem.cast(), leveldb_free);
    // SAFETY: LevelDB has stored a C string there.
    Err(unsafe { CStr::from_ptr(problem) }.to_string_lossy().into())
}

/// An open database. Errors are LevelDB's messages.
#[derive(Debug)]
pub struct LevelDb {
    db: Owned,
    reading: Owned,
    writing: Owned,
}

impl LevelDb {
    /// Opens the database in `folder`, or makes one.
    pub fn open(folder: &CStr) -> Result<Self, String> {
        let options = Owned(leveldb_options_create(), leveldb_options_destroy);
        // SAFETY: the options and the name are live, and LevelDB copies both.
        let db = checked(|problem| unsafe {
            leveldb_options_set_create_if_missing(options.0, 1);
            leveldb_open(options.0, folder.as_ptr(), problem)
        })?;
        Ok(Self {
            db: Owned(db, leveldb_close),
            reading: Owned(leveldb_readoptions_create(), leveldb_readoptions_destroy),
            writing: Owned(leveldb_writeoptions_create(), leveldb_writeoptions_destroy),
        })
    }

    /// Stores keys with their values, all or none.
    pub fn write<'a>(
        &self,
        pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Result<(), String> {
        let batch = Owned(leveldb_writebatch_create(), leveldb_writebatch_destroy);
        for (key, value) in pairs {
            // SAFETY: the batch is live, and copies both slices.
            unsafe {
                leveldb_writebatch_put(
                    batch.0,
                    key.as_ptr(),
                    key.len(),
                    value.as_ptr(),
                    value.len(),
                )
            };
        }
        // SAFETY: all three objects are live.
        checked(|problem| unsafe { leveldb_write(self.db.0, self.writing.0, batch.0, problem) })
    }

    /// The value of `key`.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, String> {
        let (db, options, mut len) = (self.db.0, self.reading.0, 0);
        // SAFETY: both objects and the key are live.
        let value = checked(|problem| unsafe {
            leveldb_get(db, options, key.as_ptr(), key.len(), &raw mut len, problem)
        })?;
        Ok((!value.is_null()).then(|| {
            let _freed = Owned(value.cast(), leveldb_free);
            // SAFETY: LevelDB has allocated and filled `len` bytes there.
            unsafe { slice::from_raw_parts(value, len) }.to_vec()
        }))
    }
}
