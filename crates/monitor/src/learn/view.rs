//! Whether a learned policy gets a private view, and which grants that saves.

use std::path::Path;

use difc_policy::Private;
use difc_sandbox::observe::{NETLINK, UDP};

use crate::decision::{Act, Decision};
use crate::view_cures::{is_own_folder, own_thing};

/// What a process reads of itself because it has been asked to, and not in passing.
const ASKED_FOR: [&str; 4] = [
    "/proc/self/stat",
    "/proc/self/statm",
    "/proc/self/smaps",
    "/proc/self/fd",
];

/// Takes out of `needs` what a view has of its own, and says how much the program depends on one.
pub(super) fn take_own(needs: &mut Vec<Decision>, probes: &[Act], home: Option<&Path>) -> Private {
    // What is still there is a result, which a view would lose.
    let made = needs.iter().filter_map(|need| match &need.act {
        Act::CreateOrRemove(path)
            if is_own_folder(path.parent()?, home) && path.symlink_metadata().is_err() =>
        {
            Some(path.clone())
        }
        _ => None,
    });
    let temporary = std::collections::HashSet::<_>::from_iter(made);
    let is_own = |need: &mut Decision| match &need.act {
        Act::Read(path) | Act::Write(path) | Act::CreateOrRemove(path)
            if path.ancestors().any(|above| temporary.contains(above)) =>
        {
            true
        }
        Act::CreateOrRemove(_) => false,
        // A program that reads other processes' entries is to watch the machine's.
        Act::Read(path) if path.starts_with("/proc") => false,
        act => own_thing(act, home).is_some(),
    };
    let is_watcher = needs
        .iter()
        .any(|need| need.act == Act::Read("/proc".into()));
    if !is_watcher && needs.extract_if(.., is_own).count() > 0 {
        return Private::Always;
    }
    // glibc asks for the interfaces at every look-up.
    let is_online = needs
        .iter()
        .any(|need| matches!(need.act, Act::Connect(_) | Act::LookUp(_)));
    let may_matter = |act: &Act| match act {
        Act::Read(path) => ASKED_FOR.iter().any(|entry| path == Path::new(entry)),
        Act::Syscall(call) => !is_online && [NETLINK, UDP].contains(&call.as_str()),
        _ => false,
    };
    if !is_watcher && probes.iter().any(may_matter) {
        Private::IfAvailable
    } else {
        Private::Never
    }
}
