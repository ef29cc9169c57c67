//! The limits on a whole instance, `--limit` and `--usage`.

use serde_json::Value;

use crate::support::{Bench, Outcome, as_each_user, as_ordinary_user, is_root};

fn hog(bench: &Bench, flags: &str, way: &str, seconds: f32) -> Outcome {
    bench.file("hog.py", include_str!("hog.py"));
    let out = bench.sh(&format!(
        "difc run --read hog.py {flags} -- python3 -S hog.py {way} {seconds}"
    ));
    println!("{flags} {way}: {out:?}");
    out
}

/// Each way ends the instance under the `tight` limit, and works under the `loose` one.
fn is_stopped(bench: &Bench, flags: &str, [key, tight, loose]: [&str; 3], ways: &[&str]) {
    for way in ways {
        hog(bench, &format!("{flags} --limit {key}={tight}"), way, 99.0)
            .failed(137, &[&format!("exceeded its `{key}` limit")]);
        hog(bench, &format!("{flags} --limit {key}={loose}"), way, 0.02).printed("done\n");
    }
}

const MEMORY: [&str; 3] = ["total_memory", "56MiB", "256MiB"];

#[test]
fn total_memory_counts_every_process_and_what_none_has_mapped() {
    let ways = [
        "children",
        "orphans",
        "memfd",
        "memfd-in-flight",
        "memfd-mapped",
        "trimmed-mapping",
    ];
    // Root gets a cgroup, on a machine with the unified hierarchy.
    as_each_user(|bench| is_stopped(bench, "", MEMORY, &ways));
    let bench = as_ordinary_user();
    hog(&bench, "--limit total_memory=56MiB", "memfd-by-path", 99.0)
        .failed(137, &["`total_memory` limit"]);
    hog(&bench, "", "memfd-by-path", 0.0).printed("done\n");
}

#[test]
fn total_memory_counts_files_in_a_tmpfs_and_the_objects_of_a_view() {
    let bench = as_ordinary_user();
    is_stopped(
        &bench,
        "--private",
        MEMORY,
        &["orphans", "memfd", "files", "deleted-in-flight", "system-v"],
    );
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    bench.own(folder.path());
    let flags = format!("--write {0} --env TMPDIR={0}", folder.path().display());
    is_stopped(&bench, &flags, MEMORY, &["deleted", "files"]);
}

#[test]
fn total_memory_counts_nothing_twice_and_nothing_that_was_freed() {
    let bench = as_ordinary_user();
    hog(&bench, "--limit total_memory=56MiB", "sharing", 0.3).printed("done\n");
    hog(&bench, "--limit total_memory=56MiB", "memfd-closed", 0.8).printed("done\n");
}

#[test]
fn shared_memory_cannot_be_made_behind_the_meters_back() {
    let (bench, code) = (
        as_ordinary_user(),
        "open('/dev/zero').read(1); open('/dev/zero', 'r+')",
    );
    assert_eq!(
        bench.attempt("difc run --limit total_memory=1GiB --", code),
        "EACCES"
    );
    assert_eq!(bench.attempt("difc run --", code), "ok");
}

#[test]
fn total_cpu_counts_processes_that_have_ended() {
    let bench = as_ordinary_user();
    for (flags, way) in [
        ("", "burn"),
        ("", "burn-orphans"),
        ("--private", "burn-orphans"),
        ("", "burn-unwaited"),
    ] {
        hog(
            &bench,
            &format!("{flags} --limit total_cpu=300ms"),
            way,
            99.0,
        )
        .failed(137, &["`total_cpu` limit"]);
    }
    hog(&bench, "--limit cpu=1m --limit total_cpu=1m", "burn", 0.0).printed("done\n");
    bench.policy("[domains.a]\nexec = ['true']\ncheckpoint = true\nlimits.total_cpu = '1s'");
    bench
        .sh("difc run app.toml")
        .failed(125, &["`total_cpu` with a checkpoint"]);
}

#[test]
fn disk_counts_scratch_and_private_folders() {
    let bench = as_ordinary_user();
    let ways = [
        "files",
        "deleted",
        "deleted-in-flight",
        "deleted-mapped",
        "locked-away",
        "undumpable",
    ];
    for flags in ["", "--private"] {
        is_stopped(&bench, flags, ["disk", "12MiB", "4GiB"], &ways);
        is_stopped(&bench, flags, ["disk", "512KiB", "4MiB"], &["empty-files"]);
        hog(
            &bench,
            &format!("{flags} --limit disk=1MiB"),
            "sparse",
            0.05,
        )
        .printed("done\n");
        assert!(bench.scratch().is_empty());
    }
}

#[test]
fn file_size_bounds_the_files_that_a_domain_writes() {
    as_each_user(|bench| {
        let run = |command: &str| {
            bench.sh(&format!(
                "difc run --write . --limit file_size=1000 -- {command}"
            ))
        };
        run("dd if=/dev/zero of=big bs=100 count=10 status=none").printed("");
        run("dd if=/dev/zero of=big bs=100 count=11")
            .failed(153, &["exceeded its `file_size` limit"]);
        run("truncate -s 1G big").failed(153, &["`file_size` limit"]);
        run("python3 -c 'import os; os.truncate(\"big\", 1001)'")
            .failed(1, &["too large", "`file_size` limit is 1000"]);
        run("fallocate --keep-size -l 1M big").failed(1, &["`file_size` limit"]);
        bench
            .sh("difc run --write . -- fallocate --keep-size -l 1M big; wc -c <big")
            .printed("1000\n");
    });
}

#[test]
fn file_size_bounds_output_files_even_after_the_writer_has_exited() {
    let bench = as_ordinary_user();
    for (command, code) in [
        ("head -c 1000 /dev/zero", 0),
        ("head -c 1001 /dev/zero", 137),
        ("yes", 137),
    ] {
        bench.policy(&format!(
            "[domains.a]\nexec = ['sh', '-c', 'exec {command}']\nstdout = {{ file = 'out' }}\nlimits.file_size = 1000"
        ));
        let viewed =
            format!("difc run --private --limit file_size=1000 --usage used -- {command} >out");
        for script in ["difc run --usage used app.toml", &viewed] {
            let named: &[&str] = if code == 0 {
                &[]
            } else {
                &["`file_size` limit"]
            };
            bench.sh(script).failed(code, named);
            assert_eq!(bench.read("out").len(), 1000);
            assert_eq!(
                usage(&bench)["instances"][0]["limit"] == "file_size",
                code != 0
            );
        }
    }
}

#[test]
fn a_view_counts_an_ordinary_users_processes() {
    let bench = as_ordinary_user();
    bench.file(
        "forks.py",
        "import os, time
for count in range(6):
    try:
        if os.fork() == 0: time.sleep(99)
    except BlockingIOError: break
print(count, flush=True); time.sleep(0.3)",
    );
    let run = |most: u32| {
        bench.sh(&format!(
            "difc run --private --read . --limit processes={most} -- python3 forks.py"
        ))
    };
    let out = run(4);
    out.failed(0, &["reached its `processes` limit"]);
    assert_eq!(out.stdout, "3\n");
    run(9).warned("5\n", "left processes running");
    if is_root() {
        let without_cgroups =
            "unshare -m sh -c 'umount -l /sys/fs/cgroup; mount -t tmpfs none /sys/fs/cgroup
            difc run --private --limit processes=4 -- true'";
        Bench::new(None)
            .sh(without_cgroups)
            .failed(125, &["`processes` above 1 needs a delegated cgroup"]);
    }
}

fn usage(bench: &Bench) -> Value {
    serde_json::from_str(&bench.read("used")).unwrap()
}

#[test]
fn the_usage_file_keeps_the_form_of_its_first_version() {
    let bench = as_ordinary_user();
    hog(&bench, "--usage used --limit total_cpu=200ms", "burn", 99.0).failed(137, &[]);
    let frozen: Value = serde_json::from_str(include_str!("../../cases/usage-1.json")).unwrap();
    let (now, then) = (&usage(&bench), &frozen["instances"][0]);
    for key in ["version", "omitted", "error"] {
        assert_eq!(now.get(key), frozen.get(key));
    }
    let now = &now["instances"][0];
    for (key, value) in then.as_object().unwrap() {
        let is_measured = key.ends_with("_ms") || key.ends_with("_bytes");
        assert!(
            if is_measured {
                now[key].is_u64()
            } else {
                now.get(key) == Some(value)
            },
            "{key} in {now}"
        );
    }
    assert!(now["cpu_ms"].as_u64() >= Some(200));
}

#[test]
fn the_usage_file_has_every_instance_and_cannot_be_forged() {
    let bench = as_ordinary_user();
    hog(&bench, "--usage used", "children", 0.6).printed("done\n");
    let only = &usage(&bench)["instances"][0];
    assert!(
        (64..128).contains(&(only["peak_memory_bytes"].as_u64().unwrap() >> 20)),
        "{only}"
    );
    assert!(
        only["wall_ms"].as_u64() >= Some(600) && only["code"] == 0 && only["limit"].is_null(),
        "{only}"
    );

    bench.policy("[domains.a]\nexec = ['false']\nrestart = 'on-failure'\nmax_restarts = 2");
    bench.sh("difc run --usage used app.toml").failed(1, &[]);
    let codes = Vec::from_iter(
        usage(&bench)["instances"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["code"].as_i64()),
    );
    assert_eq!(codes, [Some(1); 3]);

    bench
        .sh("difc run --usage used --write . -- true")
        .failed(125, &["cannot be the usage file", "could write"]);
}

#[test]
fn a_bad_limit_is_named() {
    let bench = Bench::new(None);
    for (setting, words) in [
        ("wall", "KEY=VALUE"),
        ("totl_cpu=1s", "total_cpu"),
        ("disk=lots", "is not a size"),
        ("wall=5", "a duration"),
        ("processes=-1", "a number of processes"),
        ("file_size=0", "cannot be zero"),
        ("'disk=1\nwall=2'", "is not a size"),
    ] {
        bench
            .sh(&format!("difc run --limit {setting} -- true"))
            .failed(125, &[words]);
    }
}
