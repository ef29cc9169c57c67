//! Debian's git and curl, with examples/drop-in-zlib and with the system's zlib.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::programs::text;
use crate::starts::{command, run};
use crate::{Subject, repeat};

fn program(words: &str, confined: bool) -> Result<Command> {
    let mut program = command(words);
    if confined {
        let library = std::env::var_os("DROP_IN_ZLIB").context("DROP_IN_ZLIB is not set")?;
        // The loader would go on without it.
        ensure!(Path::new(&library).is_file(), "there is no {library:?}");
        program.env("LD_PRELOAD", library);
    }
    program.stdout(Stdio::null());
    Ok(program)
}

/// Checks a pack of `count` blobs of `len` bytes.
pub fn git(count: usize, len: usize, confined: bool) -> Result<Subject> {
    let folder = tempfile::tempdir()?;
    let mut blobs = Vec::new();
    for blob in text(count * len).as_bytes().chunks(len) {
        write!(blobs, "blob\ndata {len}\n")?;
        blobs.extend(blob);
    }
    let input = folder.path().join("blobs");
    fs::write(&input, blobs)?;
    run(command("git init -q").current_dir(&folder))?;
    let mut import = command("git -c fastimport.unpackLimit=0 fast-import --quiet --depth=0");
    run(import.current_dir(&folder).stdin(File::open(input)?))?;

    let mut check = program("git fsck --no-progress --no-dangling", confined)?;
    check.stderr(Stdio::null());
    repeat(move || run(check.current_dir(&folder)))
}

/// Fetches a body that unpacks to `len` bytes, from a thread of this process.
pub fn curl(len: usize, confined: bool) -> Result<Subject> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("text"), text(len))?;
    run(command("gzip text").current_dir(&folder))?;
    let body = fs::read(folder.path().join("text.gz"))?;
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let response = [head.into_bytes(), body].concat();

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let _ = client.write_all(&response);
        }
    });
    let fetch = format!("curl -sSf --noproxy * --compressed http://{address}/");
    let mut fetch = program(&fetch, confined)?;
    repeat(move || run(&mut fetch))
}
