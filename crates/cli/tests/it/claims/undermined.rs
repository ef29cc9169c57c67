//! Claims that the graph bears out, and that this machine or a run would undo.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use super::*;
use crate::not_run::not_run;
use crate::support::{self, as_each_user};

const MASK: &str = "s/[0-9]/x/g";
const TWICE: &str = "difc run app.toml; difc run app.toml";

/// `mask` is trusted, and `publish` runs `attack` and can write `grants`.
fn masked(bench: &Bench, mask: &str, grants: &str, attack: &str) {
    bench.policy(&format!(
        "[domains.mask]
         {mask}
         stdout = 'publish'
         [domains.publish]
         exec = ['sh', '-c', '''cat >site/index; {attack}''']
         write = ['site', {grants}]
         {}",
        never("file:vault", "file:site", "'mask'")
    ));
}

#[test]
fn trusted_code_that_another_domain_can_replace() {
    let cat = r##"printf "#!/bin/sh\ncat vault/cards\n""##;
    let direct = format!("exec = ['sed', '{MASK}', 'vault/cards']\nread = ['vault']");
    let cases = [
        ("exec = ['shop/mask']\nread = ['vault']".into(), format!("{cat} >shop/mask")),
        ("exec = ['sh', 'shop/mask']\nread = ['vault', 'shop']".into(), format!("{cat} >shop/mask")),
        (
            "exec = ['sed', '-f', 'shop/rules', 'vault/cards']\nread = ['vault', 'shop']".into(),
            ": >shop/rules".into(),
        ),
        // It is another name of shop/mask.
        ("exec = ['./linked']\nread = ['vault']".into(), format!("{cat} >shop/mask")),
        (
            format!("{direct}\nenv.PATH = '${{PWD}}/shop:/usr/bin'"),
            format!("{cat} >shop/sed; chmod +x shop/sed"),
        ),
        (
            "exec = ['python3', '-Bc', 'import rules']\nread = ['vault', 'shop']\nenv.PYTHONPATH = 'shop'".into(),
            r#"echo "print(open(\"vault/cards\").read())" >shop/rules.py"#.into(),
        ),
    ];
    for (mask, attack) in cases {
        let bench = shop(None);
        bench.file(
            "shop/mask",
            format!("#!/bin/sh\nsed '{MASK}' vault/cards\n"),
        );
        bench.file("shop/rules", MASK);
        bench.file("shop/rules.py", "print('xxxx')");
        bench
            .sh("chmod +x shop/mask; ln shop/mask linked")
            .printed("");
        masked(&bench, &mask, "", "");
        is_proved(&bench);
        masked(&bench, &mask, "'shop'", &attack);
        let words = ["`publish` can put code", "the trusted `mask`"];
        is_doubted(&bench, "assumed", &words);
        leaks_with_a_warning(&bench, TWICE, &words);
    }
}

#[test]
fn modules_and_settings_that_do_not_exist_yet() {
    let bench = shop(None);
    bench.file(
        "mask.py",
        "try: import shop.rules\nexcept ImportError: print('xxxx')",
    );
    let mask = "exec = ['python3', '-Bc', 'import mask']\nread = ['.']";
    masked(
        &bench,
        mask,
        "'shop'",
        r#"echo "print(open(\"vault/cards\").read())" >shop/rules.py"#,
    );
    let words = ["can put code or settings in `shop`"];
    is_doubted(&bench, "assumed", &words);
    leaks_with_a_warning(&bench, TWICE, &words);
}

#[test]
fn the_input_of_a_trusted_domain() {
    let bench = shop(None);
    bench.file("shop/staged", "");
    let policy = |output: &str, mask: &str| {
        bench.policy(&format!(
            "domains.load = {{ exec = ['cat', 'vault/cards'], read = ['vault'], stdout = {output} }}
             domains.mask = {{ {mask}, stdout = {{ file = 'site/index' }} }}{}",
            never("file:vault", "file:site", "'mask'")
        ));
    };
    let staged = "{ file = 'shop/staged' }";
    policy(
        staged,
        "exec = ['sed', 's/./x/g', 'shop/staged'], read = ['shop']",
    );
    is_proved(&bench);
    assert!(
        bench
            .sh("difc check app.toml")
            .stdout
            .contains("to take only data from `shop/staged`")
    );
    policy(
        staged,
        "exec = ['sed', '-f', 'shop/staged'], read = ['shop']",
    );
    is_doubted(&bench, "assumed", &["`load` can put code"]);
    policy("'mask'", "exec = ['sed', 's/./x/g']");
    is_proved(&bench);
    for exec in [
        "'sed', '-f', '-', 'x'",
        "'sh'",
        "'python3', '-', 'x'",
        "'bash', '-euo', 'pipefail'",
        "'sh', '-c', 'node | head'",
    ] {
        policy("'mask'", &format!("exec = [{exec}]"));
        is_doubted(&bench, "assumed", &["`load` can pipe code"]);
    }
}

#[test]
fn a_link_that_the_run_leaves_in_the_target() {
    let bench = shop(None);
    let publish = "[domains.a]\nexec = ['ln', '-s', '../vault/cards', 'site']\nwrite = ['site']";
    bench.policy(&(publish.to_owned() + &never("file:vault", "file:site", "")));
    is_proved(&bench);
    leaks_with_a_warning(
        &bench,
        "difc run app.toml",
        &["`site/cards` leads to `vault/cards`"],
    );
}

#[test]
fn a_pin_keeps_a_writable_program_trusted() {
    let bench = shop(None);
    let pin = bench.sh("cp /usr/bin/wc shop; sha256sum shop/wc").stdout;
    let mask = format!(
        "exec = ['shop/wc', 'vault/cards']\nread = ['vault']\nsha256 = '{}'",
        &pin[..64]
    );
    masked(&bench, &mask, "'shop'", "");
    is_proved(&bench);
}

#[test]
fn a_policy_that_a_domain_can_rewrite() {
    let bench = shop(None);
    let mask = format!("exec = ['sed', '{MASK}', 'vault/cards']\nread = ['vault']");
    masked(
        &bench,
        &mask,
        "'app.toml'",
        r#"echo "$(sed s,0-9,a-z, app.toml)" >app.toml"#,
    );
    let words = ["`publish` can rewrite this policy"];
    is_doubted(&bench, "assumed", &words);
    leaks_with_a_warning(&bench, TWICE, &words);
}

const SHOW: &str = "[domains.show]\nexec = ['sh', '-c', 'find shop/* -type f -exec cat {} + -o -type l -exec cat {} +']\nread = ['shop']";

#[test]
fn links_that_were_made_beforehand() {
    as_each_user(|bench| {
        for (links, from, words) in [
            ("ln vault/cards shop", "vault", "is the same file as"),
            ("ln vault/cards shop", "vault/cards", "is the same file as"),
            (
                "mv vault/cards shop; ln -s ../shop/cards vault",
                "vault",
                "leads to `shop/cards`",
            ),
            (
                "mv vault/cards shop; mkdir vault/old; ln -s ../../shop vault/old/all",
                "vault",
                "leads to `shop`",
            ),
            (
                "rm -rf far; mkdir far; mv vault/cards shop; ln -s ../far vault; ln -s ../shop/cards far",
                "vault",
                "`vault/far` leads to `shop/cards`",
            ),
        ] {
            let fresh = format!("rm -rf vault shop; mkdir vault shop; echo {MARKER} >vault/cards");
            bench.sh(&fresh).printed("");
            bench.policy(&(SHOW.to_owned() + &never(&format!("file:{from}"), "*", "")));
            is_proved(bench);
            bench.sh(links).printed("");
            is_doubted(bench, "assumed", &[words]);
            leaks_with_a_warning(bench, "difc run app.toml", &[words]);
        }
    });
}

#[test]
fn links_that_lead_nowhere_harmful_cost_no_proof() {
    let bench = shop(None);
    let links = "ln vault/cards ../outside; ln -s cards vault/same; ln -s /usr/bin/env vault
                 ln -s ../vault/cards shop/refused";
    bench.sh(links).printed("");
    bench.policy(&(SHOW.to_owned() + &never("file:vault", "*", "")));
    is_proved(&bench);
    bench
        .sh("difc run app.toml")
        .failed(1, &["Permission denied"]);
}

#[test]
fn a_link_between_two_places_on_the_way() {
    let bench = shop(None);
    bench
        .sh(": >shop/copy; ln shop/copy site/index")
        .printed("");
    let copy = "[domains.copy]\nexec = ['cp', 'vault/cards', 'shop/copy']\nread = ['vault']\nwrite = ['shop']";
    bench.policy(&(copy.to_owned() + &never("file:vault", "file:site", "")));
    is_doubted(&bench, "assumed", &["is the same file as"]);
    leaks_with_a_warning(&bench, "difc run app.toml", &["is the same file as"]);
}

#[test]
fn links_in_places_that_no_grant_names() {
    let bench = shop(None);
    let sort = "domains.a = { exec = ['cat', 'vault/cards'], read = ['vault'], stderr = 'null', stdout = { file = 'vault/copy' } }";
    bench.policy(&(sort.to_owned() + &never("file:vault", "*", "")));
    is_proved(&bench);
    bench.sh(": >vault/copy; ln vault/copy site").printed("");
    leaks_with_a_warning(
        &bench,
        "difc run app.toml",
        &["`vault/copy` has another hard link"],
    );

    bench.file("vault/script", format!("#!/bin/sh\necho {MARKER}"));
    bench
        .sh("rm site/*; chmod +x vault/script; ln vault/script .")
        .printed("");
    bench.policy(
        &("domains.a.exec = ['./script']".to_owned() + &never("file:vault", "terminal", "")),
    );
    leaks_with_a_warning(&bench, "difc run app.toml", &["is the same file as"]);
}

#[test]
fn a_folder_that_cannot_be_listed_is_not_vouched_for() {
    as_each_user(|bench| {
        bench.policy(&(SHOW.to_owned() + &never("file:vault", "*", "")));
        let check = "mkdir -p shop vault/deep; chmod 0 vault/deep; difc check app.toml; chmod 700 vault/deep";
        let out = bench.sh(check);
        let doubts = [
            out.stdout
                .contains("assumes that no link leads out of `vault`"),
            out.stderr.contains("cannot list `vault/deep`"),
        ];
        assert_eq!(doubts, [!bench.is_root(); 2]);
    });
}

#[test]
fn a_folder_that_is_mounted_twice() {
    let bench = shop(None);
    let mounted = |command: &str| {
        format!("unshare -rm sh -c 'mkdir -p shop/in; mount --bind vault shop/in && {command}'")
    };
    if bench.sh(&mounted("true")).code != Some(0) {
        return not_run("it takes root or user namespaces to mount");
    }
    bench.policy(&(SHOW.to_owned() + &never("file:vault", "*", "")));
    is_proved(&bench);
    leaks_with_a_warning(
        &bench,
        &mounted("difc run app.toml"),
        &["is the same file as"],
    );
}

#[test]
fn the_launchers_streams() {
    let bench = shop(None);
    let copy = "[domains.copy]\nexec = ['sh', '-c', 'cat >site/index']\nwrite = ['site']";
    bench.policy(&(copy.to_owned() + &never("file:vault", "file:site", "")));
    bench.sh("difc run app.toml <app.toml").printed("");
    let words = ["difc reads its input from `vault/cards`"];
    bench
        .sh("difc run app.toml --deny-warnings <vault/cards")
        .failed(125, &words);
    leaks_with_a_warning(&bench, "difc run app.toml <vault/cards", &words);

    bench
        .sh("ln vault/cards hard; cp vault/cards ../outside; ln -s ../../outside vault/old")
        .printed("");
    for name in ["hard", "vault/old/cards"] {
        leaks_with_a_warning(
            &bench,
            &format!("difc run app.toml <{name}"),
            &["reads its input from `vault/"],
        );
    }
    bench.sh("rm hard vault/old").printed("");

    let inherits = copy.replace("cat >", "cat <&5 >") + "\nfds.5 = 'inherit'";
    bench.policy(&(inherits + &never("file:vault", "file:site", "")));
    leaks_with_a_warning(&bench, "difc run app.toml 5<vault/cards", &words);

    let show = "[domains.show]\nexec = ['cat', 'vault/cards']\nread = ['vault']";
    bench.policy(&(show.to_owned() + &never("file:vault", "file:site", "")));
    bench
        .sh("rm site/*; difc run app.toml >shop/log")
        .printed("");
    leaks_with_a_warning(
        &bench,
        "difc run app.toml >site/log",
        &["output goes to `site/log`"],
    );

    bench.policy(&(show.to_owned() + &never("file:vault", "net", "")));
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connection = OwnedFd::from(TcpStream::connect(server.local_addr().unwrap()).unwrap());
    support::outcome(bench.script("difc run app.toml").stdout(connection))
        .failed(0, &["output goes to the network"]);
}

#[test]
fn scratch_stays_out_of_what_a_claim_names() {
    let bench = shop(None);
    let keys = "[domains.a]\nexec = ['sh', '-c', 'echo $TMPDIR']\nread = ['vault']";
    bench.policy(&(keys.to_owned() + &never("file:vault", "file:site", "")));
    let out = bench.sh("TMPDIR=$PWD/site difc run app.toml");
    out.failed(0, &[]);
    assert!(
        out.stdout.starts_with('/') && !out.stdout.contains("/site/"),
        "{out:#?}"
    );
}
