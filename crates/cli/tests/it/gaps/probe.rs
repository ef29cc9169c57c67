//! Asks the filter of a real domain for its verdicts, by way of `probe.c`.

use std::collections::HashMap;
use std::process::Command;
use std::sync::LazyLock;

use self::Verdict::{Fails, Kernel, Monitor, Passes};
use crate::support::{Bench, outcome};

const VETOED: i32 = 4000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Kernel,
    Monitor,
    /// One of those, in a domain that cannot run without the monitor.
    Passes,
    Fails(i32),
}

/// A call's number, its first arguments, and what has to become of it.
pub type Case = (i64, Vec<i64>, Verdict);

/// By the C headers, and so not by the table that the filter is made from.
pub static NUMBERS: LazyLock<HashMap<String, i64>> = LazyLock::new(|| {
    let macros = Bench::new(None).sh("echo '#include <sys/syscall.h>' | cc -E -dM -");
    let defined = macros
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
    let defined = HashMap::<_, _>::from_iter(defined);
    let calls = defined.iter().filter_map(|(name, value)| {
        let number = defined.get(value).unwrap_or(value).parse().ok()?;
        Some((name.strip_prefix("__NR_")?.to_owned(), number))
    });
    // On AArch64 this only marks a range.
    calls
        .filter(|(name, _)| name != "arch_specific_syscall")
        .collect()
});

pub fn case(call: &str, args: &[i32], verdict: Verdict) -> Case {
    let args = args.iter().map(|&arg| arg.into()).collect();
    (NUMBERS[call], args, verdict)
}

pub fn build(bench: &Bench) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/gaps/probe.c");
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Wextra", "-Werror", source, "-o"]);
    outcome(compiler.arg(bench.path("../bin/probe"))).printed("");
}

/// Tries `cases` in a domain with these keys, and unconfined, where each has to get through.
#[track_caller]
pub fn check(bench: &Bench, keys: &str, cases: &[Case]) {
    let line = |(number, args, _): &Case| {
        let args = (0..5).map(|at| format!(" {}", args.get(at).unwrap_or(&0)));
        format!("{number}{}\n", String::from_iter(args))
    };
    bench.file("cases", String::from_iter(cases.iter().map(line)));
    bench.policy(&format!("[domains.a]\nexec = ['probe']\n{keys}"));
    let errors = |command: &str| {
        let out = bench.sh(&format!("probe {command} <cases"));
        out.failed(0, &[]);
        let errors = Vec::from_iter(out.stdout.lines().map(|it| it.parse::<i32>().unwrap()));
        assert_eq!(errors.len(), cases.len());
        errors
    };
    assert!(errors("veto probe").iter().all(|error| *error == VETOED));
    // With no listener to be had, what would go to the monitor fails, which tells the two apart.
    let needs_monitor = cases.iter().any(|case| case.2 == Passes);
    let alone = (!needs_monitor).then(|| errors("veto-and-listen difc run app.toml"));
    let usual = errors("veto difc run app.toml");
    let wrong = cases.iter().enumerate().filter_map(|(at, case)| {
        let found = match (usual[at], alone.as_ref().map(|alone| alone[at])) {
            (VETOED, None) => Passes,
            (VETOED, Some(VETOED)) => Kernel,
            (VETOED, Some(_)) => Monitor,
            (error, _) => Fails(error),
        };
        let call = NUMBERS.iter().find(|it| *it.1 == case.0).map(|it| it.0);
        (found != case.2).then(|| format!("{call:?} {case:?}: {found:?}"))
    });
    let wrong = Vec::from_iter(wrong);
    assert!(wrong.is_empty(), "under `{keys}`: {wrong:#?}");
}
