//! The manual says what is so: its transcripts run, and its code, commands and links are valid.

mod commands;
#[rustfmt::skip]
mod snippets;

use std::fs;
use std::path::{Path, PathBuf};

use crate::servers::free_port;
use crate::support::{Bench, as_ordinary_user};

fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let listed = |folder: PathBuf| {
        fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let examples = listed(top().join("examples")).map(|folder| folder.join("README.md"));
    let paths = listed(top())
        .chain(listed(top().join("docs")))
        .chain(examples);
    let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    Vec::from_iter(pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())))
}

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'))
}

/// Runs the commands of a `console` block, and counts them. `…` stands for the rest of an output.
#[track_caller]
fn replay(bench: &Bench, folder: &Path, transcript: &str) -> usize {
    let here = bench.path("").canonicalize().unwrap();
    let transcript = format!("\n{transcript}");
    let steps = transcript.split("\n$ ").skip(1).map(|step| {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let script = format!("cd '{}'; exec 2>&1; {command}", folder.display());
        let printed = bench.sh(&script).stdout;
        let mut printed = printed.replace(here.to_str().unwrap(), "/home/you");
        if let Some(start) = shown
            .split_once('…')
            .map(|it| it.0)
            .filter(|it| printed.starts_with(it))
        {
            printed = format!("{start}…");
        }
        assert_eq!(printed.trim_end(), shown.trim_end(), "{command}");
    });
    steps.count()
}

/// Types a page in an empty folder. Its policies go to app.toml.
fn follow(bench: &Bench, page: &str) {
    let mut commands = 0;
    for (language, text) in blocks(page) {
        match language {
            "toml" if text.starts_with("# app.toml") => bench.file("app.toml", text),
            "toml" => bench.file("app.toml", bench.read("app.toml") + text),
            _ => commands += replay(bench, Path::new("."), text),
        }
    }
    assert!(commands > 5);
}

#[test]
fn the_tutorial_prints_what_it_shows() {
    follow(
        &Bench::new(None),
        include_str!("../../../../docs/tutorial.md"),
    );
}

#[test]
fn so_does_the_guide_to_commands() {
    follow(
        &as_ordinary_user(),
        include_str!("../../../../docs/confine-a-command.md"),
    );
}

/// Stops a named run that a failed test would leave behind.
struct Stopping<'a>(&'a Bench, &'a str);

impl Drop for Stopping<'_> {
    fn drop(&mut self) {
        self.0.sh(&format!("difc stop {}", self.1));
    }
}

#[test]
fn so_does_the_guide_to_services() {
    let (bench, page) = (
        as_ordinary_user(),
        include_str!("../../../../docs/run-a-service.md"),
    );
    let _stopping = Stopping(&bench, "site");
    follow(&bench, &page.replace("8080", &free_port().to_string()));
}

#[test]
fn so_do_the_other_transcripts() {
    let (bench, mut commands) = (Bench::new(None), 0);
    for (path, page) in pages() {
        let folder = match path.strip_prefix(top()).unwrap().to_str().unwrap() {
            "docs/tutorial.md" | "docs/confine-a-command.md" | "docs/run-a-service.md" => continue,
            "docs/analysis.md" => top().join("examples/redact"),
            // Each example's own tests run it.
            example if example.starts_with("examples") => continue,
            _ => top(),
        };
        for (_, text) in blocks(&page).filter(|(language, _)| *language == "console") {
            commands += replay(&bench, &folder, text);
        }
    }
    assert!(commands > 3);
}

#[test]
fn the_readmes_policy_runs_and_refuses_a_leak() {
    let mut all = blocks(include_str!("../../../../README.md"));
    let (_, policy) = all.find(|(language, _)| *language == "toml").unwrap();
    let bench = Bench::new(None);
    bench.file("records/patients.csv", "Ada,1815,asthma\n");
    bench.file("app.toml", policy);
    bench.sh("difc run app.toml").printed("asthma\n");
    bench.file("app.toml", policy.replacen("\"redactor\"", "\"report\"", 1));
    bench
        .sh("difc run app.toml")
        .failed(125, &["`reader` may not pipe into `report`"]);
}

/// The blocks of one language, each with its page.
fn code(wanted: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for (path, page) in pages() {
        let matching =
            blocks(&page).filter(|(language, _)| language.split(',').next() == Some(wanted));
        found.extend(matching.map(|(_, text)| (path.clone(), text.to_owned())));
    }
    assert!(!found.is_empty());
    found
}

#[test]
fn all_rust_code_is_among_what_is_compiled_here() {
    let bare = |text: &str| {
        let lines = text.lines().flat_map(|line| line.split("//").next());
        String::from_iter(lines.flat_map(str::split_whitespace))
    };
    let compiled = bare(include_str!("manual/snippets.rs"));
    for (path, text) in code("rust") {
        assert!(
            compiled.contains(&bare(&text)),
            "{}:\n{text}",
            path.display()
        );
    }
}

#[test]
fn all_c_code_compiles() {
    let (bench, include) = (Bench::new(None), top().join("crates/c/include"));
    for (_, text) in code("c") {
        let headers = "#include <difc.h>\n#include <stdio.h>\n#include <stdlib.h>\n";
        bench.file("snippet.c", format!("{headers}{text}"));
        let compile = format!(
            "cc -std=c99 -Wall -Werror -I '{}' -c snippet.c",
            include.display()
        );
        bench.sh(&compile).printed("");
    }
}

/// Most are excerpts, so they may leave things out, but not get anything wrong.
#[test]
fn every_policy_has_only_real_keys_and_values() {
    let is_omission = |message: &str| {
        let undeclared = ["variable", "tag", "level"].map(|kind| format!("unknown {kind} "));
        message.contains("has no `exec`") || undeclared.iter().any(|it| message.starts_with(it))
    };
    let mut wrong = Vec::new();
    for (path, page) in pages() {
        let policies = blocks(&page)
            .filter(|(language, text)| *language == "toml" && !text.contains("dependencies]"));
        for (_, text) in policies {
            let is_of_a_domain =
                !text.contains("domains") && !text.lines().any(|line| line.starts_with('['));
            let version = if text.contains("version = 1") {
                ""
            } else {
                "version = 1\n"
            };
            let heading = if is_of_a_domain {
                "[domains.excerpt]\n"
            } else {
                ""
            };
            let mut vars = difc_policy::Vars::new();
            vars.set("HOME", "/home").set("PWD", "/");
            let found =
                difc_policy::Policy::parse(&format!("{version}{heading}{text}"), &vars).err();
            let errors = found
                .into_iter()
                .flatten()
                .filter(|it| !is_omission(&it.message));
            wrong.extend(errors.map(|it| format!("{}: {}", path.display(), it.message)));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_command_and_flag_exists() {
    let bench = Bench::new(None);
    let mut helps = std::collections::HashMap::new();
    for (path, page) in pages() {
        let code = page.split('`').skip(1).step_by(2).flat_map(str::lines);
        for line in code.filter_map(|line| line.trim_start_matches("$ ").strip_prefix("difc ")) {
            let mut words = line
                .split([' ', '[', ']'])
                .take_while(|word| !["--", "#", "|"].contains(word));
            let command = words.next().unwrap().to_owned();
            let help = helps
                .entry(command)
                .or_insert_with_key(|it| bench.sh(&format!("difc {it} --help")).stdout);
            let mut flags = words.filter(|word| word.starts_with('-'));
            assert!(
                !help.is_empty() && flags.all(|flag| help.contains(flag)),
                "{}: difc {line}",
                path.display()
            );
        }
    }
    assert!(helps.len() > 10);
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().to_lowercase();
        kept.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "")
            .replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let links = page
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let mut headings = text.lines().filter(|line| line.starts_with('#'));
            if !target.exists() || !section.is_empty() && !headings.any(|it| anchor(it) == section)
            {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn each_command_has_a_manual_page() {
    let bench = Bench::new(None);
    bench
        .sh("difc man pages/man1; grep -l 'keep.-fd' pages/man1/*")
        .printed("pages/man1/difc-run.1\n");
    assert!(bench.read("pages/man1/difc.1").contains(".SH SUBCOMMANDS"));
    bench
        .sh("difc man /dev/null")
        .failed(1, &["cannot write in `/dev/null`"]);
}
