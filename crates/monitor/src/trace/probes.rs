//! Denials that programs usually do without: they ask whether something is there, and go on.

use std::path::Path;

use difc_policy::Address;

use crate::decision::Act;

/// Where runtimes look for facts about the machine, and libc for optional services.
const OPTIONAL: [&str; 12] = [
    "/proc",
    "/sys",
    "/dev/tty",
    "/dev/log",
    "/etc/machine-id",
    "/etc/userdb",
    "/etc/selinux",
    "/run/nscd",
    "/run/systemd/journal",
    "/run/systemd/resolve",
    "/run/systemd/userdb",
    "/run/userdb",
];

/// How the names of caches and counters start, which Python and Java write if they can.
const CACHES: [&str; 2] = ["__pycache__", "hsperfdata_"];

/// Calls that are refused with an error on which programs fall back are marked where that happens.
pub(crate) fn is_probe(act: &Act) -> bool {
    let is_optional = |path: &Path| OPTIONAL.iter().any(|place| path.starts_with(place));
    let is_cache = |path: &Path| {
        let mut names = path.iter().map(|name| name.as_encoded_bytes());
        names.any(|name| {
            CACHES
                .iter()
                .any(|cache| name.starts_with(cache.as_bytes()))
        })
    };
    match act {
        // Only a program like `ps` lists the processes.
        Act::Read(path) if path == Path::new("/proc") => false,
        Act::Read(path) | Act::Write(path) | Act::CreateOrRemove(path) => {
            is_optional(path) || is_cache(path)
        }
        Act::Connect(Address::Unix(path)) => is_optional(path),
        _ => false,
    }
}
