//! An instance's arguments and environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::Launch;
use crate::plan::Plan;

pub(super) fn arguments(plan: &Plan, launch: &Launch<'_>, scratch: Option<&Path>) -> Vec<OsString> {
    let mut args: Vec<OsString> = plan.args.iter().chain(launch.args).cloned().collect();
    // The JVM ignores TMPDIR, and prints a note about every variable that it does take options from.
    if let (true, Some(scratch)) = (plan.program.is_java(), scratch) {
        args.insert(
            1,
            OsString::from_iter([OsStr::new("-Djava.io.tmpdir="), scratch.as_os_str()]),
        );
    }
    args
}

pub(super) fn environment(
    plan: &Plan,
    launch: &Launch<'_>,
    scratch: Option<&Path>,
) -> Vec<OsString> {
    let mut env: BTreeMap<&OsStr, &OsStr> = BTreeMap::new();
    if let Some(scratch) = scratch {
        env.extend(["HOME", "TMPDIR"].map(|name| (OsStr::new(name), scratch.as_os_str())));
    }
    if plan.program.path.ends_with("tar") && nix::unistd::geteuid().is_root() {
        // It takes user id 0 to mean that it can give files away, and fails when it cannot.
        env.insert(OsStr::new("TAR_OPTIONS"), OsStr::new("--no-same-owner"));
    }
    if !plan.network.connect.ports.is_empty() && !launch.kernel.limits_udp() {
        // Tells glibc to look names up over TCP.
        env.insert(OsStr::new("RES_OPTIONS"), OsStr::new("use-vc"));
    }
    if !plan.network.names.is_empty() {
        // Or glibc may take only the first of a name's addresses from /etc/hosts.
        env.insert(OsStr::new("RESOLV_MULTI"), OsStr::new("on"));
    }
    env.extend(
        plan.env
            .iter()
            .map(|(name, value)| (name.as_os_str(), value.as_os_str())),
    );
    env.extend(
        launch
            .env
            .iter()
            .map(|(name, value)| (OsStr::new(name), OsStr::new(value))),
    );
    env.into_iter()
        .map(|(name, value)| [name, value].join(OsStr::new("=")))
        .collect()
}
