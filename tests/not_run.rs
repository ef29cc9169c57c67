//! How the tests of every crate say that this machine cannot run them.

use std::io::Write;

/// Tells `scripts/test`, which counts these and holds them against tests/may-not-run.txt.
pub fn not_run(reason: &str) {
    let thread = std::thread::current();
    let line = format!("{}: {reason}\n", thread.name().unwrap_or("a test"));
    // Past the harness, which hides what a passing test prints.
    let _ = write!(std::io::stderr(), "NOT RUN {line}");
    if let Some(list) = std::env::var_os("DIFC_NOT_RUN") {
        let list = std::fs::OpenOptions::new().append(true).open(list);
        let noted = list.and_then(|mut list| list.write_all(line.as_bytes()));
        assert!(noted.is_ok(), "{noted:?}");
    }
}
