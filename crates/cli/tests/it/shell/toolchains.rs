//! `use`, with toolchains that lie in the home folder.

use super::shell;
use crate::support::{Bench, as_each_user};

#[test]
fn each_is_found_and_no_credential_comes_with_it() {
    as_each_user(|bench| {
        // What each installer lays out: a program, a file that it needs, and a credential beside them.
        for (sign, program, needed, credential) in [
            (
                "package.json",
                ".nvm/versions/node/v1/bin/node",
                ".nvm/versions/node/v1/lib/node_modules/x",
                ".nvm/versions/node/v1/etc/npmrc",
            ),
            (
                "Cargo.toml",
                ".cargo/bin/cargo",
                ".rustup/toolchains/stable/x",
                ".cargo/credentials.toml",
            ),
            (
                "Cargo.toml",
                ".cargo/bin/cargo",
                ".cargo/registry/src/index/x",
                ".cargo/config.toml",
            ),
            (
                "setup.py",
                ".pyenv/shims/python3",
                ".pyenv/libexec/pyenv",
                ".pypirc",
            ),
            (
                "go.mod",
                "sdk/go/bin/go",
                "sdk/go/pkg/tool/x",
                ".config/go/env",
            ),
            (
                "pom.xml",
                ".sdkman/java/bin/java",
                ".sdkman/java/lib/modules",
                ".m2/settings.xml",
            ),
        ] {
            let out = bench.sh(&format!(
                "rm -f *; touch {sign}; cd; mkdir -p $(dirname {program} {needed} {credential}); echo needed >{needed}; echo SECRET >{credential}
                 printf '#!/bin/sh\\ncat ~/{needed} ~/{credential}; echo x >>~/{needed}' >{program}; chmod +x {program}"
            ));
            out.printed("");
            let (folder, name) = program.rsplit_once('/').unwrap();
            let out = shell(
                bench,
                &format!("PATH=$HOME/{folder}:$PATH difc shell"),
                name,
            );
            assert_eq!(
                (&*out.stdout, &*bench.read(&format!("../tmp/{needed}"))),
                ("needed\n", "needed\n"),
                "{out:#?}"
            );
            bench
                .sh(&format!("~/{program}"))
                .printed("needed\nSECRET\n");
        }
    });
}

#[test]
fn a_virtual_environment_is_ordinary_grants_with_or_without_a_view() {
    let bench = Bench::new(None);
    bench.sh("python3 -m venv --without-pip ../outside/venv; cd ../outside/venv/lib/*/site-packages; echo 'print(1)' >tiny.py").printed("");
    for keys in ["", "private = true"] {
        bench.policy(&format!(
            "[domains.a]\nexec = ['sh', '-c', 'python -m tiny']\nuse = ['python']\n{keys}"
        ));
        let activate = ". ../outside/venv/bin/activate";
        bench
            .sh(&format!("{activate}; difc run app.toml"))
            .printed("1\n");
        assert!(
            bench
                .sh(&format!("{activate}; difc matrix app.toml"))
                .stdout
                .contains("outside/venv/lib")
        );
    }
}

#[test]
fn a_link_that_the_shell_has_planted_grants_nothing() {
    let bench = Bench::new(None);
    let outside = bench.path("../outside").display().to_string();
    shell(&bench, "difc shell", &format!("mkdir -p .venv/bin; touch .venv/pyvenv.cfg; ln -s {outside}/secret .venv/bin/python; ln -s {outside} .venv/lib")).printed("");
    let read = "cat .venv/bin/python .venv/lib/secret 2>/dev/null; true";
    shell(&bench, "PATH=$PWD/.venv/bin:$PATH difc shell", read).printed("");
    bench.sh(read).printed("secret\nsecret\n");

    bench.sh("mkdir -p ../outside/venv/bin ../outside/venv/lib; touch ../outside/venv/pyvenv.cfg; echo private >../outside/venv/lib/p").printed("");
    shell(&bench, "difc shell", &format!("rm .venv/bin/python; touch .venv/bin/python; echo 'home = {outside}/venv/bin' >.venv/pyvenv.cfg")).printed("");
    shell(
        &bench,
        "difc shell",
        "cat ../outside/venv/lib/p 2>/dev/null; true",
    )
    .printed("");
}
