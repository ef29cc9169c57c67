//! Each place in a claim stands for what the manual says, with labels and without.

use super::*;

const TAGS: &str = "tags.names = ['pci']\nfiles.vault.secrecy = ['pci']\n";
const READER: &str =
    "[domains.a]\nexec = ['true']\nread = ['vault']\nstdin = 'null'\nstderr = 'null'";

#[test]
fn every_way_out_breaks_a_claim_on_everything() {
    let bench = shop(None);
    let ways = [
        ("stdout = 'terminal'", "terminal", "terminal"),
        ("connect = [443]", "net", "net"),
        ("listen = [8080]", "net", "net"),
        (
            "connect = ['192.0.2.1:443']",
            "net.'192.0.2.1:443'",
            "net:192.0.2.1:443",
        ),
        ("write = ['site']", "files.site", "file:site"),
        ("stdout = { file = 'site/log' }", "files.site", "file:site"),
        (
            "connect = ['unix:site/socket']",
            "files.'site/socket'",
            "file:site",
        ),
    ];
    for (way, table, place) in ways {
        let quiet = if way.starts_with("stdout") {
            ""
        } else {
            "stdout = 'null'"
        };
        let plain = format!("{READER}\n{quiet}\n{way}");
        let labelled = format!("{TAGS}{table}.secrecy = ['pci']\n{plain}\nsecrecy = ['pci']");
        for (policy, from) in [
            (&plain, "file:vault"),
            (&labelled, "file:vault"),
            (&labelled, "tag:pci"),
        ] {
            // Files that have the tag are a part of `tag:pci`, and so not of `*`.
            let everything = !(from == "tag:pci" && table.starts_with("files"));
            for to in [place].into_iter().chain(everything.then_some("*")) {
                bench.policy(&format!("{policy}{}", never(from, to, "")));
                assert_eq!(outcome(&bench), "broken", "{from} to {to} in:\n{policy}");
            }
        }
    }
}

#[test]
fn a_label_on_a_folder_does_not_silently_take_a_socket_out_of_the_network() {
    let bench = shop(None);
    let policy = |labels: &str| {
        let keys = "secrecy = ['pci']\nconnect = ['unix:site/proxy']";
        bench.policy(&format!(
            "{TAGS}{labels}\n{READER}\n{keys}{}",
            never("file:vault", "net", "")
        ));
    };
    policy("files.site.secrecy = ['pci']");
    is_doubted(&bench, "assumed", &["takes `unix:site/proxy` out of `net`"]);
    policy("files.'site/proxy'.secrecy = ['pci']");
    is_proved(&bench);
    let said = bench.sh("difc check app.toml").stdout;
    assert!(
        said.contains("trusts the other end of unix:site/proxy"),
        "{said}"
    );
}

#[test]
fn a_regions_data_is_in_its_file_too() {
    let bench = shop(None);
    let policy = "regions.cards = { file = 'vault/cards', domains = ['b'] }
        domains.a = { exec = ['true'], read = ['vault'], connect = [443] }
        domains.b = { exec = ['true'] }";
    bench.policy(&(policy.to_owned() + &never("region:cards", "net", "")));
    assert_eq!(outcome(&bench), "broken");
}

#[test]
fn paths_that_no_run_can_take_break_no_claim() {
    let bench = shop(None);
    let worker = "domains.worker = { exec = ['true'], start = 'on-demand', read = ['vault'] }";
    let parent = |keys: &str| format!("{worker}\ndomains.parent = {{ exec = ['true'], {keys} }}");
    let served = |grant: &str| {
        format!(
            "domains.db = {{ exec = ['true'], read = ['vault'], listen = ['unix:shop/db'] }}
             domains.app = {{ exec = ['true'], connect = ['unix:shop/db'] }}
             domains.copy = {{ exec = ['true'], {grant} }}"
        )
    };
    let quiet = "stdout = 'null', stderr = 'null'";
    for (to, safe, control) in [
        (
            "terminal",
            parent(&format!("spawns = ['worker'], {quiet}")),
            parent("spawns = ['worker']"),
        ),
        ("terminal", parent(""), parent("spawns = ['worker']")),
        (
            "file:site",
            served("read = ['shop'], write = ['site']"),
            served("write = ['shop', 'site']"),
        ),
    ] {
        bench.policy(&(safe + &never("file:vault", to, "")));
        assert_eq!(outcome(&bench), "proved");
        bench.policy(&(control + &never("file:vault", to, "")));
        assert_eq!(outcome(&bench), "broken");
    }
}

#[test]
fn flows_shows_no_path_between_tenants_that_are_proved_apart() {
    let bench = shop(None);
    bench.sh("mkdir shop/acme shop/bolt").printed("");
    bench.policy(
        "tags.families = ['firm']
         host.spawns = ['clerk']
         files.'shop/${name}'.secrecy = ['firm:${name}']
         [domains.clerk]
         exec = ['true']
         start = 'on-demand'
         params = ['name']
         secrecy = ['firm:${name}']
         write = ['shop/${name}']
         [[never]]
         between = 'firm:*'
         except_through = ['host']",
    );
    is_proved(&bench);
    let flows = |more: &str| {
        bench
            .sh(&format!(
                "difc flows app.toml file:shop/acme file:shop/bolt {more}"
            ))
            .stdout
    };
    assert!(flows("--except-through host").starts_with("No data can travel"));
    assert!(flows("").contains("-> host ->"));
}

#[test]
fn a_name_may_be_the_address_that_a_claim_forbids() {
    let bench = shop(None);
    let keys = format!("net.'db.test:5432' = {{}}\n{READER}\nconnect = ['db.test:5432']");
    bench.policy(&(keys.clone() + &never("file:vault", "net:192.0.2.1:5432", "")));
    bench
        .sh("difc check app.toml")
        .failed(0, &["is not the same server"]);
    assert_eq!(outcome(&bench), "assumed");
    bench.policy(&(keys + &never("file:vault", "net:192.0.2.1:443", "")));
    is_proved(&bench);
}
