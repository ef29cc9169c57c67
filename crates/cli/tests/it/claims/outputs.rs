//! Every output shows what was proved, and `diff` what a change takes from that.

use super::*;

const POLICY: &str = "vars.secret = 'shop'
    vars.token = ''
    [domains.mask]
    exec = ['sed', 's/[0-9]/x/g', 'vault/cards']
    env = { LC_ALL = 'C', TOKEN = '${token}' }
    read = ['vault']
    stdout = 'publish'
    stderr = 'null'
    [domains.publish]
    exec = ['cat']
    connect = [443]
    [[never]]
    from = 'file:${secret}'
    to = ['net', 'file:site']
    except_through = ['mask']";

#[test]
fn each_output_has_the_claim_whom_it_trusts_and_the_settings() {
    let bench = shop(None);
    bench.policy(POLICY);
    for command in [
        "check app.toml",
        "check app.toml --json",
        "flows app.toml file:vault net",
        "flows app.toml file:vault net --json",
        "graph app.toml",
        "graph app.toml --format dot",
        "graph app.toml --format mermaid",
        "graph app.toml --json",
        "run app.toml --audit ../tmp/log",
    ] {
        let set = "--set secret=vault/cards --set token=hunter2";
        let out = bench.sh(&format!(
            "difc {command} {set} && cat ../tmp/log 2>/dev/null; true"
        ));
        let shown = [
            "never from file:vault/cards to net or file:site",
            "proved",
            "trusts",
            "s/[0-9]/x/g",
            "secret",
        ];
        for words in shown {
            assert!(
                out.stdout
                    .replace("#58;", ":")
                    .replace("#91;", "[")
                    .replace("#93;", "]")
                    .contains(words),
                "no {words:?} from {command}: {out:#?}"
            );
        }
        // A value that goes only into the environment may be a password.
        assert!(!out.stdout.contains("hunter2"), "{command}");
    }
}

#[test]
fn diff_fails_when_less_is_claimed_or_other_code_is_trusted() {
    let bench = shop(None);
    let pin = format!(
        "sha256 = '{}'",
        &bench.sh("sha256sum /usr/bin/sed").stdout[..64]
    );
    let old = POLICY
        .replace("${secret}", "vault")
        .replace("stderr = 'null'", &format!("stderr = 'null'\n{pin}"));
    bench.file("old.toml", format!("version = 1\n{old}"));
    let diff = |from: &str, to: &str| {
        assert!(old.contains(from));
        bench.policy(&old.replace(from, to));
        bench.sh("difc diff old.toml app.toml")
    };
    let claim = &old[old.find("[[never]]").unwrap()..];
    for (from, to, words) in [
        (claim, "", "never from file:vault"),
        (
            "through = ['mask'",
            "through = ['mask', 'publish'",
            "never from file:vault",
        ),
        ("'file:vault'", "'file:shop'", "never from file:vault"),
        (
            "'file:vault'",
            "'file:vault/cards'",
            "never from file:vault",
        ),
        (
            "['net', 'file:site']",
            "'file:site'",
            "never from file:vault",
        ),
        ("/x/g", "/x/", "`mask` runs"),
        ("'sed'", "'cat'", "`mask` runs"),
        (&pin, "", "`mask` runs"),
        ("LC_ALL", "LD_PRELOAD", "`mask` has another `env`"),
    ] {
        let out = diff(from, to);
        assert_eq!(out.code, Some(1), "{to}: {out:#?}");
        assert!(out.stdout.contains(words), "{to}: {out:#?}");
    }
    let split = never("file:vault", "net", "'mask'") + &never("file:vault", "file:site", "'mask'");
    for (from, to) in [
        (claim, &*split),
        ("['net', 'file:site']", "'*'"),
        ("['cat']", "['sort']"),
    ] {
        let out = diff(from, to);
        assert_eq!(out.code, Some(0), "{to}: {out:#?}");
    }
}

#[test]
fn a_run_repeats_only_the_warnings_that_bear_on_it_unless_all_are_denied() {
    let bench = shop(None);
    bench.policy("tags.names = ['idle']\n[domains.a]\nexec = ['echo', 'ran']\ncaps = ['idle+']\nstdout = 'terminal'");
    bench.sh("difc check app.toml").failed(0, &["warning"]);
    bench.sh("difc run app.toml").printed("ran\n");
    let denied = bench.sh("difc run app.toml --deny-warnings");
    denied.failed(125, &["warning"]);
    assert_eq!(denied.stdout, "");
}
