//! The server with curl, and a short run of its load.

#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

#[test]
fn tenants_stay_apart_and_an_upload_outlasts_ctrl_c() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenant-api"));
    let mut server = command
        .arg(folder.path())
        .arg("0")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(server.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .replace("listening on ", "");
    let curl = |path: &str, flags: &[&str]| {
        let output = Command::new("curl")
            .args(["-s", "--noproxy", "*", "-m", "60", "-w", "%{http_code}"])
            .args(flags)
            .arg(format!("{url}{path}"))
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!(
        curl("/ann/diary", &["-X", "PUT", "-d", "secret"]),
        "stored 6 bytes\n200"
    );
    assert_eq!(
        [
            curl("/ann/diary", &[]),
            curl("/ann", &[]),
            curl("/bob", &[])
        ],
        ["secret200", "diary\n200", "200"]
    );
    assert_eq!(
        [
            curl("/ann/..%2Fann%2Fdiary", &[]),
            curl("/bob/..%2Fann%2Fdiary", &[])
        ],
        ["secret200", "Permission denied (os error 13)\n422"]
    );
    assert!(curl("/..%2Fann", &[]).ends_with("400"));

    let mut slow = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    slow.write_all(b"PUT /bob/late HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\na")
        .unwrap();
    while !folder.path().join("bob/.partial").exists() {
        std::thread::yield_now();
    }
    kill(Pid::from_raw(server.id().cast_signed()), Signal::SIGINT).unwrap();
    slow.write_all(b"b")
        .and_then(|()| slow.read_to_end(&mut Vec::new()))
        .unwrap();
    let output = server.wait_with_output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success()
            && log.contains(r#"stored late, 2 bytes domain="store" instance=3 params="id=bob""#),
        "{log}"
    );
}

#[test]
fn a_short_load() {
    let output = Command::new(env!("CARGO_BIN_EXE_load"))
        .args(["10000", "100"])
        .output()
        .unwrap();
    assert!(
        output.status.success()
            && String::from_utf8_lossy(&output.stdout).contains("no wrong reply"),
        "{output:?}"
    );
}
