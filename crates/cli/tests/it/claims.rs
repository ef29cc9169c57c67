//! "Proved" is said only of a claim that has content, and that a run cannot undo.

mod empty;
mod outputs;
mod places;
mod undermined;

use serde_json::Value;

use crate::support::Bench;

const MARKER: &str = "4111-1111";

/// `vault/cards` holds the marker. `site` and `shop` are empty.
fn shop(user: Option<u32>) -> Bench {
    let bench = Bench::new(user);
    bench.file("vault/cards", format!("{MARKER}\n"));
    bench.folder("site");
    bench.folder("shop");
    bench
}

fn never(from: &str, to: &str, through: &str) -> String {
    format!("\n[[never]]\nfrom = '{from}'\nto = '{to}'\nexcept_through = [{through}]\n")
}

/// The outcome of the first claim in app.toml.
#[track_caller]
fn outcome(bench: &Bench) -> String {
    let out = bench.sh("difc check app.toml --json");
    let document: Value = serde_json::from_str(&out.stdout).unwrap();
    let outcome = document["claims"][0]["outcome"].as_str();
    outcome.unwrap_or_else(|| panic!("{out:#?}")).to_owned()
}

#[track_caller]
fn is_proved(bench: &Bench) {
    let out = bench.sh("difc check app.toml --deny-warnings");
    assert_eq!((out.code, &*out.stderr), (Some(0), ""));
    assert!(["proved", "holds"].contains(&&*outcome(bench)), "{out:#?}");
}

/// `check` warns with `words` and proves nothing, and `--deny-warnings` refuses to check or to run.
#[track_caller]
fn is_doubted(bench: &Bench, expected: &str, words: &[&str]) {
    let out = bench.sh("difc check app.toml");
    out.failed(0, words);
    let says_proved = |line: &str| line.trim() == "proved" || line.contains("claim proved");
    assert!(!out.stdout.lines().any(says_proved), "{}", out.stdout);
    assert_eq!(outcome(bench), expected);
    bench
        .sh("difc check app.toml --deny-warnings")
        .failed(1, words);
    let refused = bench.sh("difc run app.toml --deny-warnings");
    refused.failed(125, words);
    assert_eq!(refused.stdout, "");
}

/// The control: the run does take the marker to stdout or into `site`, and says why it might.
#[track_caller]
fn leaks_with_a_warning(bench: &Bench, command: &str, words: &[&str]) {
    let out = bench.sh(&format!("{command}; cat site/* 2>/dev/null; true"));
    out.failed(0, words);
    assert!(out.stdout.contains(MARKER), "{out:#?}");
}
