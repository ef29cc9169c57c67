//! Reports and keys. Changing the frozen samples must not give one that says anything else.

#![no_main]

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use difc_monitor::signing::{self, IssuerKey, Report};
use nix::sys::memfd::{MFdFlags, memfd_create};

static SIGNED: LazyLock<Report> = LazyLock::new(|| {
    signing::verify(include_str!(
        "../../crates/cli/tests/samples/version-1.report"
    ))
    .unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = File::from(memfd_create("input", MFdFlags::empty()).unwrap());
    file.write_all(bytes).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    match signing::verify_file(&path) {
        Ok(report) => assert_eq!(report, *SIGNED),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    match IssuerKey::load(&path) {
        Ok(key) => assert_eq!(key.public(), SIGNED.issuer),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
