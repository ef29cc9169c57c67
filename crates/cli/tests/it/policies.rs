//! The ready policies.

use std::fs;

use difc_policy::{Analysis, Layout, Policy, Vars};
use serde_json::{Value, json};

use crate::support::Bench;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../policies");

fn matrix(name: &str) -> Value {
    let out = Bench::new(None).sh(&format!("difc matrix --json '{FOLDER}/{name}.toml'"));
    serde_json::from_str(&out.stdout).unwrap()
}

/// Some name programs and folders of their users', so this is on an imagined machine.
#[test]
fn every_one_is_sound_and_draws_no_warning() {
    let mut vars = Vars::new();
    vars.set("HOME", "/home/user")
        .set("PWD", "/home/user/project");
    let files = fs::read_dir(FOLDER).unwrap().map(|it| it.unwrap().path());
    let files = Vec::from_iter(files.filter(|it| it.extension() == Some("toml".as_ref())));
    assert!(files.len() >= 8);
    for file in files {
        let analysis =
            Policy::parse(&fs::read_to_string(&file).unwrap(), &vars).and_then(|policy| {
                let layout = Layout::lexical(&policy, "/policies");
                Analysis::new(policy, layout)
            });
        let found = analysis.map_or_else(|found| found, |it| it.diagnostics().clone());
        assert!(found.is_empty(), "{}: {found}", file.display());
    }
}

/// With RENEW set, this draws them again.
#[test]
fn the_examples_show_their_current_graphs() {
    let report = include_str!("../samples/version-1.report");
    let vendor = report
        .split('"')
        .find(|it| it.starts_with("ed25519:"))
        .unwrap();
    for (name, settings) in [
        ("cert-signer", &[("state", "state"), ("vendor", vendor)][..]),
        ("grader", &[]),
        ("https-server", &[("key", "key.pem"), ("cert", "cert.pem")]),
        ("kv-cache", &[]),
        ("store-manager", &[("data", "data")]),
        ("tenant-db", &[]),
    ] {
        let (folder, mut vars) = (format!("{FOLDER}/../examples/{name}"), Vars::new());
        for (name, value) in settings {
            vars.set(*name, *value);
        }
        let text = fs::read_to_string(format!("{folder}/app.toml")).unwrap();
        let policy = Policy::parse(&text, &vars).unwrap();
        let layout = Layout::lexical(&policy, "/difc/examples/one");
        let picture = Analysis::new(policy, layout).unwrap().picture().to_svg();
        let file = format!("{folder}/graph.svg");
        if std::env::var_os("RENEW").is_some() {
            fs::write(&file, &picture).unwrap();
        }
        assert!(fs::read_to_string(file).unwrap() == picture, "{name}");
    }
}

#[test]
fn those_for_the_models_pass_on_this_machine() {
    let bench = Bench::new(None);
    for name in [
        "sandbox",
        "levels",
        "categories",
        "tags",
        "store-manager",
        "home-bank",
    ] {
        let out = bench.sh(&format!("difc check '{FOLDER}/{name}.toml'"));
        assert_eq!(out.code, Some(0), "{out:#?}");
    }
    // Their issuers are made up, so no report can come with them.
    for (name, unproven) in [("compartments", 4), ("mixed", 2)] {
        let out = bench.sh(&format!("difc check '{FOLDER}/{name}.toml' 2>&1"));
        let errors = Vec::from_iter(out.stdout.lines().filter(|line| line.starts_with("error")));
        assert_eq!(
            (out.code, errors),
            (
                Some(1),
                vec![
                    "error: this version of difc cannot enforce an `issuer` that no `report` proves";
                    unproven
                ]
            )
        );
    }
    let tenants = bench
        .sh(&format!("difc check '{FOLDER}/tenants.toml'"))
        .stdout;
    assert!(
        tenants.contains("1 `never` claim proved") && !tenants.contains("Discarded"),
        "{tenants}"
    );
    let run = |name: &str| bench.sh(&format!("difc run '{FOLDER}/{name}.toml'"));
    run("levels").printed("People on the payroll:\n3\n");
    run("tags").printed("total pay: 16100\n");
}

#[test]
fn the_trellis_applications_have_the_levels_that_their_comments_say() {
    let (store, bank) = (matrix("store-manager"), matrix("home-bank"));
    assert_eq!(store["levels"]["format"], "manager");
    let inventory = json!({ "front": "none", "items": "rw", "users": "rw", "format": "rw" });
    assert_eq!(store["regions"]["inventory"], inventory);
    assert_eq!(bank["levels"]["currency"], "guest");
    let budget = json!({ "holder": "front", "action": "call-with-auth", "target": "books.budget" });
    assert!(bank["rights"].as_array().unwrap().contains(&budget));
}
