//! The denials that a private view would cure, since it has such a thing of its own.

use std::path::Path;

use difc_policy::Address;
use difc_sandbox::confine::calls::OWN_IPC;
use difc_sandbox::observe::{ANY_PORT, NETLINK, UDP, UDP_SERVER};

use crate::decision::Act;

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Whether `path` is one of the folders that a view has afresh.
pub(crate) fn is_own_folder(path: &Path, home: Option<&Path>) -> bool {
    TEMPORARY.iter().any(|folder| path == Path::new(folder)) || Some(path) == home
}

/// What the view would have for `act`, if anything.
pub(crate) fn own_thing(act: &Act, home: Option<&Path>) -> Option<&'static str> {
    let is_terminal = |path: &Path| path == Path::new("/dev/ptmx") || path.starts_with("/dev/pts");
    match act {
        Act::CreateOrRemove(path) if is_own_folder(path.parent()?, home) => Some("such a folder"),
        Act::Write(path) if is_own_folder(path, None) => Some("such a folder"),
        Act::Read(path) | Act::Write(path) if is_terminal(path) => Some("pseudo-terminals"),
        Act::Read(_) if act.grant()?.1 == Path::new("/proc") => Some("a /proc"),
        Act::Listen(Address::Endpoint(endpoint)) if endpoint.core.is_any_free_port() => {
            Some("a loopback interface")
        }
        Act::Syscall(call) if [UDP, UDP_SERVER, NETLINK, ANY_PORT].contains(&call.as_str()) => {
            Some("a loopback interface")
        }
        Act::Syscall(call) if OWN_IPC.iter().any(|own| own.name() == call) => {
            Some("IPC and tracing")
        }
        _ => None,
    }
}
