//! Claims that are true because they say nothing.

use super::*;

const PUBLISH: &str = "[domains.publish]
    exec = ['cat', 'vault/cards']
    read = ['vault']
    stdout = { file = 'site/index' }";

#[test]
fn a_misspelt_path_at_either_end() {
    for (from, to, words) in [
        (
            "file:valut",
            "file:site",
            ["`valut` does not exist", "did you mean `vault`?"],
        ),
        (
            "file:vault",
            "file:sight",
            ["`sight` does not exist", "warning"],
        ),
        (
            "file:shop/*.key",
            "file:site",
            ["`shop/*.key` does not exist", "warning"],
        ),
        (
            "file:vault",
            "file:/dev/stdout",
            ["another file in every process", "`terminal`"],
        ),
    ] {
        let bench = shop(None);
        bench.policy(&(PUBLISH.to_owned() + &never(from, to, "")));
        is_doubted(&bench, "empty", &words);
        leaks_with_a_warning(&bench, "difc run app.toml", &words);
        bench.policy(PUBLISH);
        bench
            .sh(&format!("difc flows app.toml '{from}' {to}"))
            .failed(0, &words);
    }
}

#[test]
fn a_path_that_the_run_makes_is_not_missing() {
    let bench = shop(None);
    let keys = "[domains.a]\nexec = ['true']\nwrite = [{ path = 'made/here', create = true }]";
    bench.policy(&(keys.to_owned() + &never("file:made", "net", "")));
    is_proved(&bench);
}

#[test]
fn a_tag_that_nothing_has_or_that_is_on_a_misspelt_path() {
    let bench = shop(None);
    let tags = "tags.names = ['pci']\n";
    bench.policy(&format!(
        "{tags}{PUBLISH}{}",
        never("tag:pci", "file:site", "")
    ));
    is_doubted(&bench, "empty", &["nothing is labelled `tag:pci`"]);

    let writer = "[domains.a]\nexec = ['true']\nwrite = ['vault']\nsecrecy = ['pci']\n\
                  caps = ['pci+', 'pci-']\n[files.'vault/card']\nsecrecy = ['pci']";
    bench.policy(&format!("{tags}{writer}{}", never("tag:pci", "net", "")));
    bench
        .sh("difc check app.toml")
        .failed(0, &["`vault/card` does not exist"]);
    assert_eq!(outcome(&bench), "empty");
}

#[test]
fn an_exception_that_covers_an_end() {
    let bench = shop(None);
    for (from, to, through, side) in [
        ("file:vault", "file:site", "'file:.'", "starts"),
        ("file:vault/cards", "file:site", "'file:vault'", "starts"),
        ("publish", "file:site", "'publish'", "starts"),
        ("file:vault", "file:shop", "'file:shop'", "must not arrive"),
    ] {
        bench.policy(&(PUBLISH.to_owned() + &never(from, to, through)));
        is_doubted(&bench, "empty", &["`except_through` covers", side]);
    }
    bench.policy(&(PUBLISH.to_owned() + &never("file:vault", "file:site", "'publish'")));
    is_proved(&bench);
}

#[test]
fn what_no_domain_reaches_holds_and_is_not_called_proved() {
    let bench = shop(None);
    bench.file("shop/orders", "");
    for (from, to, why) in [
        ("file:shop", "*", "read"),
        ("file:vault", "file:shop", "write"),
    ] {
        bench.policy(&(PUBLISH.to_owned() + &never(from, to, "")));
        let out = bench.sh("difc check app.toml --deny-warnings");
        out.failed(0, &[]);
        assert!(
            out.stdout
                .contains(&format!("holds: no domain can {why} it")),
            "{out:#?}"
        );
        assert!(!out.stdout.contains("proved"), "{out:#?}");
    }
}

#[test]
fn a_source_that_holds_nothing_to_protect_or_is_the_policy() {
    let bench = shop(None);
    bench.policy(&(PUBLISH.to_owned() + &never("file:shop", "*", "")));
    is_doubted(&bench, "empty", &["`shop` is empty, and in no grant"]);
    bench.policy(&(PUBLISH.to_owned() + &never("file:app.toml", "*", "")));
    is_doubted(&bench, "assumed", &["the policy's own `env`"]);
}

#[test]
fn tenants_whose_folders_have_no_label() {
    let bench = shop(None);
    bench.folder("shop/acme");
    let policy = |grants: &str, files: &str| {
        bench.policy(&format!(
            "tags.families = ['firm']
             host.spawns = ['clerk']
             [domains.clerk]
             start = 'on-demand'
             params = ['name']
             secrecy = ['firm:${{name}}']
             {grants}
             {files}
             [[never]]
             between = 'firm:*'
             except_through = ['host']"
        ));
    };
    let own = "exec = ['true']\nread = ['shop/${name}']";
    for grants in [
        own,
        "exec = ['true']\nread = ['shop']\ncwd = 'shop/${name}'",
        "exec = ['ls', 'shop/${name}']\nread = ['shop']",
    ] {
        policy(grants, "");
        let out = bench.sh("difc check app.toml");
        out.failed(0, &["belongs to a tenant", "[files.\"shop/${name}\"]"]);
        assert_eq!(outcome(&bench), "empty");
    }
    policy(own, "[files.'shop/${name}']\nsecrecy = ['firm:${name}']");
    is_proved(&bench);
}
