//! An instance's arguments and environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::Launch;
use super::sizing::Sizing;
use crate::plan::Plan;

pub(super) fn arguments(plan: &Plan, launch: &Launch<'_>, scratch: Option<&Path>) -> Vec<OsString> {
    let mut args: Vec<OsString> = plan.args.iter().chain(launch.args).cloned().collect();
    // The JVM ignores TMPDIR, and prints a note about every variable that it does take options from.
    if let Some(java) = java_at(plan, launch) {
        let tmp = scratch
            .map(|it| OsString::from_iter([OsStr::new("-Djava.io.tmpdir="), it.as_os_str()]));
        let sizes = Sizing::of(plan).java_options().into_iter().map(Into::into);
        args.splice(java + 1..java + 1, tmp.into_iter().chain(sizes));
    }
    args
}

/// Which argument is `java`, if that is run directly or by `env`.
fn java_at(plan: &Plan, launch: &Launch<'_>) -> Option<usize> {
    let second = plan.args.iter().chain(launch.args).nth(1);
    if plan.program.path.ends_with("env") {
        Path::new(second?).ends_with("java").then_some(1)
    } else {
        plan.program.is_java().then_some(0)
    }
}

/// The variables that hold options for whatever the instance may run. Its own options follow these.
fn options(plan: &Plan, launch: &Launch<'_>, sizing: &Sizing) -> Vec<(&'static str, String)> {
    let java = Some(sizing.java_options().join(" "))
        .filter(|it| !it.is_empty() && java_at(plan, launch).is_none());
    // It takes user id 0 to mean that it can give files away, and fails when it cannot.
    let tar = nix::unistd::geteuid()
        .is_root()
        .then(|| "--no-same-owner".into());
    let all = [
        ("JAVA_TOOL_OPTIONS", java),
        ("NODE_OPTIONS", sizing.node_options()),
        ("TAR_OPTIONS", tar),
    ];
    all.into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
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
    // A `compute` domain runs nothing further, and neither does `env` with no command.
    let runs_nothing = plan.syscalls.compute
        || plan.program.path.ends_with("env") && plan.args.len() + launch.args.len() == 1;
    let sizing = (!runs_nothing).then(|| Sizing::of(plan));
    let go = Vec::from_iter(sizing.iter().flat_map(Sizing::go_variables));
    env.extend(
        go.iter()
            .map(|(name, value)| (OsStr::new(name), OsStr::new(value))),
    );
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
    let options = Vec::from_iter(sizing.iter().flat_map(|it| options(plan, launch, it)).map(
        |(name, ours)| {
            let own = env.get(OsStr::new(name)).copied();
            (
                name,
                Vec::from_iter([OsStr::new(&ours)].into_iter().chain(own)).join(OsStr::new(" ")),
            )
        },
    ));
    env.extend(
        options
            .iter()
            .map(|(name, value)| (OsStr::new(name), value.as_os_str())),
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
