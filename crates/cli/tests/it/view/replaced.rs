//! Files that are replaced while an instance runs, as editors, DHCP and certificate renewals do it.

use super::{Shell, shell_policy};
use crate::support::{Bench, as_each_user, eventually};

fn save(bench: &Bench, name: &str, text: &str) {
    bench
        .sh(&format!("echo {text} >../tmp/new && mv ../tmp/new {name}"))
        .printed("");
}

#[test]
fn a_granted_file_gets_its_new_contents() {
    as_each_user(|bench| {
        bench.file("server.conf", "0\n");
        let mut shell = Shell::start(bench, "difc run --private --read server.conf -- sh");
        let mounts = shell.ask("wc -l </proc/self/mountinfo");
        for round in 1..5 {
            save(bench, "server.conf", &round.to_string());
            eventually("it is followed", || {
                let seen = shell.ask("cat server.conf");
                assert_ne!(seen, "failed\n");
                seen == format!("{round}\n")
            });
        }
        assert_eq!(shell.ask("echo x >>server.conf"), "failed\n");
        eventually("old mounts are gone", || {
            shell.ask("wc -l </proc/self/mountinfo") == mounts
        });
    });
}

#[test]
fn a_replacement_that_could_have_been_planted_is_not_followed() {
    as_each_user(|bench| {
        for name in ["shared/conf", "link.conf", "control.conf"] {
            bench.folder("shared");
            bench.file(name, "old\n");
        }
        shell_policy(
            bench,
            "read = ['shared/conf', 'link.conf', 'control.conf']\nstdin = 'terminal'
             [domains.planter]\nexec = ['true']\nwrite = ['shared']",
        );
        let mut shell = Shell::start(bench, "difc run app.toml");
        save(bench, "shared/conf", "planted");
        bench.sh("ln -sf ../outside/secret link.conf").printed("");
        save(bench, "control.conf", "new");
        eventually("the control is followed", || {
            shell.ask("cat control.conf") == "new\n"
        });
        assert_eq!(shell.ask("cat shared/conf link.conf"), "old\nold\n");
    });
}

#[test]
fn a_hidden_or_read_only_file_is_covered_again() {
    as_each_user(|bench| {
        bench
            .sh("mkdir -p p/conf; touch p/.env p/conf/locked")
            .printed("");
        shell_policy(
            bench,
            "cwd = 'p'\nwrite = [{ path = 'p', except = ['.env'], read_only = ['conf/locked'] }]",
        );
        let mut shell = Shell::start(bench, "difc run app.toml");
        for round in ["one", "two"] {
            save(bench, "p/.env", round);
            save(bench, "p/conf/locked", round);
            eventually("it is hidden", || shell.ask("cat .env") == "failed\n");
            eventually("it is read-only", || {
                shell.ask("touch conf/locked") == "failed\n"
            });
            assert_eq!(shell.ask("cat conf/locked"), format!("{round}\n"));
        }
        bench
            .sh("mkdir p/new; touch p/new/locked; mv p/conf p/old; mv p/new p/conf")
            .printed("");
        eventually("the new folder's is read-only", || {
            shell.ask("touch conf/locked") == "failed\n"
        });
        let rename =
            "python3 -c 'import os; os.rename(\"conf\", \"a\"); os.rename(\"a\", \"conf\")'";
        eventually("the new folder is pinned", || {
            shell.ask(rename) == "failed\n"
        });
        bench
            .sh("rm -r p/conf; mkdir p/conf; touch p/conf/locked")
            .printed("");
        eventually("so is one that is made anew", || {
            shell.ask("touch conf/locked") == "failed\n" && shell.ask(rename) == "failed\n"
        });
        assert_eq!(shell.ask("touch conf/other"), "");
    });
}
