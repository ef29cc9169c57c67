//! The filter beside `gzip` itself.

#![allow(clippy::unwrap_used)]

use std::process::Command;

/// The status and output of a script in which `$0` is the filter.
fn sh(script: &str) -> (Option<i32>, String) {
    let script = format!("exec 2>&1; {script}");
    let out = Command::new("sh")
        .args(["-c", &script, env!("CARGO_BIN_EXE_gunzip")])
        .output()
        .unwrap();
    (
        out.status.code(),
        String::from_utf8_lossy(&out.stdout).into_owned(),
    )
}

#[test]
fn gives_what_gzip_gives() {
    for source in [
        "gzip </dev/null",
        "seq 1000000 | gzip -1",
        "head -c 20M /dev/zero | gzip",
        "echo one | gzip; gzip </dev/null; seq 100000 | gzip; echo last | gzip",
        "echo padded | gzip; head -c 300000 /dev/zero",
    ] {
        let ours = sh(&format!("{{ {source}; }} | {{ \"$0\"; echo $?; }} | cksum"));
        assert_eq!(
            ours,
            sh(&format!(
                "{{ {source}; }} | {{ gzip -dc; echo $?; }} | cksum"
            )),
            "{source}"
        );
    }
}

#[test]
fn names_the_damage() {
    for (source, message) in [
        ("true", "unexpected end of input"),
        (
            "seq 100000 | gzip | head -c 5000",
            "unexpected end of input",
        ),
        ("echo plain text", "damaged input: incorrect header check"),
        (
            "echo text | gzip | head -c -8; printf 12345678",
            "damaged input: incorrect data check",
        ),
        (
            "echo text | gzip; echo garbage",
            "damaged input: incorrect header check",
        ),
    ] {
        let out = sh(&format!("{{ {source}; }} 2>/dev/null | \"$0\" >/dev/null"));
        assert_eq!(out, (Some(1), format!("gunzip: {message}\n")), "{source}");
    }
}
