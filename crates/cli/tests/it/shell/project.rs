//! What the shell has of its project, and of the rest.

use super::{checkout, shell};
use crate::island::web_server;
use crate::support::{Bench, as_each_user};

#[test]
fn it_has_the_project_and_no_home_network_or_variables() {
    as_each_user(|bench| {
        checkout(bench);
        bench.file(
            "difc.toml",
            "version = 1\ndomains.shell = { exec = ['sh'], read = ['/'] }",
        );
        let (address, _) = web_server("127.0.0.1:0", "network\n");
        let reach = format!(
            "cat ~/.netrc ../../outside/secret 2>/dev/null; curl -s http://{address}; echo $KEY"
        );
        bench
            .sh(&format!("cd src; KEY=key; {reach}"))
            .printed("SECRET\nsecret\nnetwork\nkey\n");
        let work =
            "echo two >>a; git mv ../src ../lib; git commit -qam two; git log -1 --format=%an";
        shell(
            bench,
            "cd src; KEY=key difc shell",
            &format!("{reach}; {work}"),
        )
        .printed("\nAda\n");
        assert_eq!(bench.read("lib/a"), "one\ntwo\n");
        assert_eq!(
            bench.sh("echo 'exit 7' | SHELL=/bin/bash difc shell").code,
            Some(7)
        );
    });
}

#[test]
fn secret_files_are_hidden() {
    as_each_user(|bench| {
        checkout(bench);
        let hidden = ".env api/.env.local tls/key.pem id_ed25519 .npmrc .cargo/credentials.toml .aws/config .devcontainer/.env mine.txt 'a b/.env'";
        let shown = ".env.example .env.test node_modules/p/test.pem";
        bench.sh(&format!("for f in {hidden} {shown}; do mkdir -p \"$(dirname \"$f\")\"; echo \"$f\" >\"$f\"; done; echo '-----BEGIN CERTIFICATE-----' >ca.pem; echo node_modules >.gitignore")).printed("");
        let script = format!(
            "cat {hidden} {shown} ca.pem 2>/dev/null; git add -A && git status --short | cut -c4-"
        );
        let expected = ".env.example\n.env.test\nnode_modules/p/test.pem\n-----BEGIN CERTIFICATE-----\n.env.example\n.env.test\n.gitignore\nca.pem\n";
        for wider in ["", "--read ../work", "--write ."] {
            shell(
                bench,
                &format!("difc shell --hide 'mine.*' --allow .env.test {wider}"),
                &script,
            )
            .printed(expected);
        }
        bench.sh("difc shell --hide 'mine.*' --allow .env.test --print-policy -- sh -c >../outside/app.toml").printed("");
        crate::support::outcome(
            bench
                .script("difc run ../outside/app.toml -- \"$0\"")
                .arg(&script),
        )
        .printed(expected);
        assert_eq!(bench.sh(&format!("cat {hidden} | wc -l")).stdout, "10\n");

        bench.sh("git add -f .env; git remote add o https://u:p@example.org/r; difc shell --hide absent -- true")
            .failed(0, &["git tracks what is hidden: .env", "seems to hold a credential", "`--hide absent` matches nothing"]);
    });
}

#[test]
fn what_runs_later_is_read_only() {
    as_each_user(|bench| {
        checkout(bench);
        bench.sh("mkdir .vscode tools own; touch .mcp.json tools/hook Makefile; ln -s ../../tools/hook .git/hooks/pre-push; git config core.hooksPath own; git init -q -b main vendor").printed("");
        let attempts = "for act in 'touch .git/hooks/x' 'git config a.b c' 'touch .vscode/x' 'rm .mcp.json' 'touch tools/hook' 'touch own/x' \
            'touch vendor/.git/hooks/x' 'touch Makefile' 'mv .git moved'; do $act 2>/dev/null && printf y || printf n; done";
        shell(bench, "difc shell --read-only Makefile", attempts).printed("nnnnnnnnn");
        shell(bench, "difc shell --allow .git/config", attempts).printed("nynnnnnyn");
        bench.sh(attempts).printed("yyyyyyyyy");
    });
}

#[test]
fn new_names_are_set_aside() {
    as_each_user(|bench| {
        checkout(bench);
        bench.sh("mkdir -p old/deep .idea; ln -s ../../missing .git/hooks/pre-push; mkdir ../outside/deep; touch ../outside/deep/.envrc").printed("");
        let plant = format!(
            "echo mine >src/.envrc; echo . >.git/commondir; git init -q -b main new; git init -q -b main --bare bare; touch missing
             mkdir shut; touch shut/.exrc; chmod 100 shut; rm -r old; ln -s {} old",
            bench.path("../outside").display()
        );
        let out = shell(bench, "difc shell", &plant);
        out.failed(0, &["`src/.envrc` is now `.envrc.difc-aside`"]);
        let found = bench.sh("find . ../outside -name '*.difc-aside' | sed 's/.difc-aside$//' | LC_ALL=C sort | xargs; cat src/.envrc*; chmod 700 shut");
        found.printed("./.git/commondir ./bare/HEAD ./missing ./new/.git ./new/.git.difc-aside/HEAD ./shut/.exrc ./src/.envrc\nmine\n");
        shell(
            bench,
            "difc shell --allow .git --allow .zed",
            "git init -q -b main kept; mkdir .zed",
        )
        .printed("");

        // Also when the run is ended from outside.
        for signal in ["INT", "TERM"] {
            let wait = "import os, signal, subprocess as s, sys; signal.signal(2, signal.default_int_handler)\n\
                p = s.Popen(['difc', 'shell', '--', 'sh', '-c', 'touch .bashrc; echo; exec sleep 60'], stdout=s.PIPE, start_new_session=True)\n\
                p.stdout.readline(); os.killpg(p.pid, getattr(signal, 'SIG' + sys.argv[1])); p.wait()";
            crate::support::outcome(bench.command("python3").args(["-c", wait, signal]))
                .failed(0, &["`.bashrc` is now"]);
        }
    });
}

#[test]
fn hooks_are_found_wherever_git_finds_them() {
    for (set_up, folder, hook) in [
        (
            "git config core.hooksPath src; git worktree add -q ../outside/tree",
            "../outside/tree",
            "src/pre-push",
        ),
        (
            "git config include.path ../more; git config -f more core.hooksPath src",
            ".",
            "src/pre-push",
        ),
        (
            "git -c protocol.file.allow=always submodule -q add $PWD lib; git -C lib config core.hooksPath src",
            ".",
            "lib/src/pre-push",
        ),
        (
            "ln -s . here; ln -s src tools; git config core.hooksPath tools/hooks",
            ".",
            "tools/hooks/pre-push",
        ),
        (
            "ln -s src/env.sh .envrc; ln -s . .env.loop",
            ".",
            "src/env.sh",
        ),
        ("true", ".", ".envs/.envrc"),
    ] {
        let bench = Bench::new(None);
        checkout(&bench);
        bench.sh(set_up).printed("");
        let plant = format!("rm -f tools; mkdir -p $(dirname {hook}); touch {hook}");
        shell(&bench, &format!("cd {folder}; difc shell"), &plant);
        assert!(!bench.path(folder).join(hook).exists(), "{set_up}");
        bench.sh(&format!("cd {folder}; {plant}")).printed("");
    }
}

#[test]
fn worktrees_and_submodules_work() {
    as_each_user(|bench| {
        checkout(bench);
        bench.sh("git clone -q . ../outside/lib; git -c protocol.file.allow=always submodule -q add \"$PWD/../outside/lib\" lib; git commit -qm lib; git worktree add -q ../outside/tree").printed("");
        let work = "echo more >>src/a; git commit -qam more && git log -1 --format=%s; git config a.b c 2>/dev/null || echo kept; echo x 2>/dev/null >.git || echo kept";
        for folder in ["lib", "../outside/tree"] {
            let out = shell(bench, &format!("cd {folder}; difc shell"), work);
            assert_eq!(out.stdout, "more\nkept\nkept\n", "{out:#?}");
        }
        assert_eq!(
            shell(bench, "difc shell", &format!("cd lib; {work}")).stdout,
            "more\nkept\nkept\n"
        );

        // A project cannot claim another's history.
        let claim = "mkdir ../outside/evil; echo \"gitdir: $PWD/.git/worktrees/tree\" >../outside/evil/.git; cd ../outside/evil; difc shell";
        shell(
            bench,
            claim,
            "cat ../../work/.git/HEAD 2>/dev/null || echo unseen",
        )
        .printed("unseen\n");
    });
}

#[test]
fn the_home_folder_is_no_project_and_a_view_is_needed() {
    let bench = Bench::new(None);
    for folder in ["~", "/", "~/.."] {
        bench
            .sh(&format!("cd {folder}; difc shell -- true"))
            .failed(125, &["is no project"]);
    }
    shell(
        &bench,
        "git init -q -b main ~; mkdir ~/p; cd ~/p; difc shell",
        "ls -A ..",
    )
    .printed("p\n");
    for flags in ["", "--review"] {
        let out = bench.sh(&format!("unshare -r sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; difc shell {flags} -- echo ran'"));
        out.failed(125, &["view"]);
        assert_eq!(out.stdout, "");
    }
}
