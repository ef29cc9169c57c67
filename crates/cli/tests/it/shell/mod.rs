//! `difc shell`.

mod project;
mod review;
mod toolchains;

use crate::support::{Bench, Outcome};

/// A checkout with one commit, and a home folder that has a name for git and a secret.
fn checkout(bench: &Bench) {
    bench.sh(
        "git config --global user.name Ada; git config --global user.email ada@example.org; echo SECRET >~/.netrc
         git init -q -b main; mkdir src; echo one >src/a; git add -A; git commit -qm one",
    ).printed("");
}

/// Runs a script under `launcher`, which ends in `difc shell` and its flags, and leaves out the line that says what is granted.
#[track_caller]
fn shell(bench: &Bench, launcher: &str, script: &str) -> Outcome {
    let mut command = bench.script(&format!("{launcher} -- sh -c \"$0\""));
    let mut out = crate::support::outcome(command.arg(script));
    let (first, rest) = out.stderr.split_once('\n').unwrap_or_default();
    assert!(first.starts_with("difc: writes /"), "{out:#?}");
    out.stderr = rest.into();
    out
}
