//! A domain's program, in which the monitor looks for interpreters and libraries. It is never run.

#![no_main]

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use difc_monitor::{Application, Vars};

const POLICY: &str = "version = 1\ndomains.a = { exec = ['./program'], system = false }";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = std::env::temp_dir();
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o700);
    let mut file = options.open(folder.join("program")).unwrap();
    file.write_all(bytes).unwrap();
    if let Ok(application) = Application::parse(POLICY, folder, &Vars::new()) {
        let _ = application.diagnostics().render(application.text());
    }
});
