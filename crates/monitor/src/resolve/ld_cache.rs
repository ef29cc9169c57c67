//! The loader's cache, which lists the libraries that `ldconfig` has found.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) const LOADER_CACHE: &str = "/etc/ld.so.cache";

/// The full path of every library in the loader's cache, whose string table holds them.
pub(super) fn cached(cache: &[u8]) -> impl Iterator<Item = &Path> {
    let paths = cache
        .split(|&byte| byte == 0)
        .filter(|text| text.starts_with(b"/") && text.len() > 4);
    paths.map(|text| Path::new(OsStr::from_bytes(text)))
}

pub(super) fn read_cache() -> Vec<u8> {
    std::fs::read(LOADER_CACHE).unwrap_or_default()
}
