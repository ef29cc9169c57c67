//! Ordinary work, confined and not.

use std::fmt::Write;
use std::fs::{self, File};
use std::process::Stdio;

use anyhow::{Context, Result};

use crate::domain::{Callee, CalleeClient, launch};
use crate::starts::{command, run};
use crate::{Subject, repeat, time};

pub fn open(confined: bool) -> Result<Subject> {
    let folder = tempfile::tempdir()?;
    let monitor = launch("", &format!("read = [{:?}]", folder.path()))?;
    fs::write(folder.path().join("file"), "")?;
    Ok(Box::new(move |count| {
        let path = folder.path().join("file");
        let elapsed = match confined {
            true => monitor
                .client::<CalleeClient>("callee")?
                .open(path, count)?,
            false => ().open(path, count),
        };
        elapsed.context("cannot open the file")
    }))
}

/// Text that compresses about as well as a log does.
pub fn text(len: usize) -> String {
    let mut text = String::new();
    for line in (0_u64..).map(|line| line.wrapping_mul(0x9e37_79b9_7f4a_7c15)) {
        if text.len() >= len {
            break;
        }
        let (item, millis) = (line >> 44, line >> 32 & 0xff);
        let _ = writeln!(text, "GET /catalogue/items/{item} 200 took {millis} ms");
    }
    text.truncate(len);
    text
}

/// Unpacks 2,000 files of 2 KiB in 20 folders, start-up included. In memory, or the disk would
/// hide the difference.
pub fn tar(launcher: &str) -> Result<Subject> {
    let (folder, text) = (tempfile::tempdir_in("/dev/shm")?, text(2048));
    for number in 0..2000 {
        let place = folder.path().join(format!("files/{}", number % 20));
        fs::create_dir_all(&place)?;
        fs::write(place.join(number.to_string()), &text)?;
    }
    run(command("tar cf files.tar files").current_dir(&folder))?;

    let mut unpack = command(&format!("{launcher} tar --no-same-owner -xf files.tar"));
    unpack.current_dir(&folder);
    Ok(Box::new(move |count| {
        let once = |_| {
            fs::remove_dir_all(folder.path().join("files"))?;
            time(1, || run(&mut unpack))
        };
        (0..count).map(once).sum()
    }))
}

/// `make -j2` of zlib, as the libz-sys crate has it, start-up included. In memory, as `tar` is.
pub fn build(launcher: &str) -> Result<Subject> {
    let folder = tempfile::tempdir_in("/dev/shm")?;
    let sources = std::env::var_os("ZLIB_SOURCES").context("ZLIB_SOURCES is not set")?;
    run(command("cp -rT").arg(sources).arg(folder.path()))?;
    let rules = "CFLAGS = -O2 -w\nlibz.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rcs $@ $^\n";
    fs::write(folder.path().join("GNUmakefile"), rules)?;
    let mut make = command(&format!("{launcher} make -j2 --always-make --silent"));
    repeat(move || run(make.current_dir(&folder)))
}

/// The whole of a `program`, on an archive that unpacks to `len` bytes. `./inflate` is zlib in one process.
pub fn gunzip(len: usize, program: &str) -> Result<Subject> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("text"), text(len))?;
    fs::write(folder.path().join("inflate.c"), include_str!("inflate.c"))?;
    for step in ["gzip text", "cc -O2 inflate.c -o inflate -lz"] {
        run(command(step).current_dir(&folder))?;
    }
    let mut filter = command(program);
    filter.current_dir(&folder).stdout(Stdio::null());
    repeat(move || run(filter.stdin(File::open(folder.path().join("text.gz"))?)))
}
