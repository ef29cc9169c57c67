//! The manual says what is so: its tutorial runs, and its policies, commands and links are valid.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::Bench;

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

#[test]
fn the_tutorial_prints_what_it_shows() {
    let (bench, mut commands) = (Bench::new(None), 0);
    let here = bench.path("").canonicalize().unwrap();
    for (language, text) in blocks(include_str!("../../../../docs/tutorial.md")) {
        match language {
            "toml" if text.starts_with("# app.toml") => bench.file("app.toml", text),
            "toml" => bench.file("app.toml", bench.read("app.toml") + text),
            _ => {
                for step in format!("\n{text}").split("\n$ ").skip(1) {
                    let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                    let printed = bench.sh(&format!("exec 2>&1; {command}")).stdout;
                    let printed = printed.replace(here.to_str().unwrap(), "/home/you");
                    assert_eq!(printed.trim_end(), shown.trim_end(), "{command}");
                    commands += 1;
                }
            }
        }
    }
    assert!(commands > 5);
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
