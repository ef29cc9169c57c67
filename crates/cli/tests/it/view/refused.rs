//! Machines that allow no view. Each is a namespace or a filter that the test makes.

use super::shell_policy;
use crate::support::Bench;

/// Each runs its arguments. Then the cause and the cure.
const MACHINES: [(&str, &str, &str); 4] = [
    (
        "unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; exec \"$@\"' -",
        "no more namespaces",
        "user.max_user_namespaces",
    ),
    (
        "python3 restrict.py 1 UNSHARE",
        "seccomp filter",
        "seccomp=unconfined",
    ),
    (
        "unshare -m sh -c 'mount --bind /dev/null /proc/uptime; exec setpriv --reuid 65534 --regid 65534 --clear-groups \"$@\"' -",
        "masked",
        "systempaths=unconfined",
    ),
    // Ubuntu's setting, and what it does to `mount`.
    (
        "unshare -Urm sh -c 'mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns; exec \"$@\"' - python3 restrict.py 13 MOUNT",
        "AppArmor",
        "difc doctor --apparmor",
    ),
];

fn on_each_machine(test: impl Fn(&Bench, &str, &str, &str)) {
    for (machine, cause, cure) in MACHINES {
        let bench = Bench::new(None);
        if machine.contains("setpriv") && !bench.is_root() {
            crate::not_run::not_run("it takes root to mask /proc");
            continue;
        }
        bench.file("restrict.py", include_str!("../../cases/restrict.py"));
        bench.sh("chmod 777 . ../tmp").printed("");
        let machine = machine
            .replace("UNSHARE", &libc::SYS_unshare.to_string())
            .replace("MOUNT", &libc::SYS_mount.to_string());
        test(&bench, &machine, cause, cure);
    }
}

#[test]
fn nothing_starts_and_the_cause_and_the_cure_are_named() {
    on_each_machine(|bench, machine, cause, cure| {
        bench
            .sh(&format!(
                "{machine} difc run --private --write . -- touch ran"
            ))
            .failed(125, &[cause, cure]);
        bench
            .sh("ls -A . ../tmp")
            .printed(".:\nrestrict.py\n\n../tmp:\n");
        let doctor = bench.sh(&format!("{machine} difc doctor")).stdout;
        assert!(doctor.contains(cause) && doctor.contains(cure), "{doctor}");
        bench
            .sh(&format!("{machine} difc run -- echo no view"))
            .printed("no view\n");
    });
}

#[test]
fn if_available_goes_on_without_and_says_so() {
    on_each_machine(|bench, machine, cause, _| {
        bench.policy("domains.a = { exec = ['sh', '-c', 'test -e /var/log && echo sees || echo blind'], private = 'if-available' }");
        bench
            .sh(&format!("{machine} difc run --audit without app.toml"))
            .warned("sees\n", cause);
        bench
            .sh("difc run --audit with app.toml")
            .printed("blind\n");
        assert!(bench.read("without").contains(r#""spec":"without-view""#));
        assert!(
            bench.read("with").contains(r#""spec":"as-written""#)
                && bench.read("with").contains(r#""views":["a"]"#)
        );
        bench
            .sh(&format!("{machine} difc run --deny-warnings app.toml"))
            .warned("sees\n", cause);
        bench.sh(&format!("{machine} difc init new.toml >/dev/null 2>&1 && {machine} difc run --deny-warnings new.toml >/dev/null")).printed("");
    });
}

#[test]
fn if_available_is_checked_both_ways() {
    let bench = Bench::new(None);
    bench.folder("p");
    let check = |private: &str| {
        // Only in a view can it make the file that it may not read.
        bench.policy(&format!(
            "domains.a = {{ exec = ['true'], private = {private}, write = [{{ path = 'p', except = ['key'] }}] }}
             [[never]]\nfrom = 'a'\nto = 'file:p/key'"
        ));
        bench.sh("difc check app.toml").code
    };
    assert_eq!(
        ["false", "true", "'if-available'"].map(check),
        [0, 1, 1].map(Some)
    );
}

#[test]
fn a_step_that_fails_is_never_skipped() {
    let bench = Bench::new(None);
    bench.file("restrict.py", include_str!("../../cases/restrict.py"));
    bench.file("p/deep/.env", "");
    shell_policy(&bench, "write = [{ path = 'p', except = ['deep/.env'] }]");
    let calls = [
        libc::SYS_mount,
        libc::SYS_open_tree,
        libc::SYS_move_mount,
        libc::SYS_mount_setattr,
        libc::SYS_pivot_root,
        libc::SYS_umount2,
        libc::SYS_symlinkat,
    ];
    for call in calls {
        bench
            .sh(&format!(
                "python3 restrict.py {} {call} difc run app.toml -- -c 'touch p/ran'",
                libc::EIO
            ))
            .failed(125, &["view"]);
        bench
            .sh("find p ../tmp")
            .printed("p\np/deep\np/deep/.env\n../tmp\n");
    }
    bench
        .sh("difc run app.toml -- -c 'touch p/ran'; ls p/ran")
        .printed("p/ran\n");
}

#[test]
fn apparmor_takes_the_profile() {
    let bench = Bench::new(None);
    let mut profile = bench.sh("difc doctor --apparmor").stdout;
    assert!(
        profile.contains(bench.path("../bin/difc").to_str().unwrap())
            && profile.contains("  userns,\n")
    );
    // Before version 4, which brought the restriction, the parser lacks the rule for it.
    if !std::path::Path::new("/etc/apparmor.d/abi/4.0").exists() {
        profile = profile
            .replace("abi/4.0", "abi/3.0")
            .replace("  userns,\n", "");
    }
    bench.file("profile", &profile);
    bench.file(
        "broken",
        profile.replace("flags=", "flags").replace('}', ""),
    );
    let parse = |file: &str| {
        bench
            .sh(&format!(
                "/usr/sbin/apparmor_parser --skip-kernel-load --skip-cache {file}"
            ))
            .code
    };
    assert_eq!((parse("profile"), parse("broken")), (Some(0), Some(1)));
}
