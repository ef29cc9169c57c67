//! `--review`.

use super::{checkout, shell};
use crate::support::{Bench, as_each_user};

const EDIT: &str = "git mv src lib; echo two >>lib/a; git commit -qam two; printf '\\033[2J' >\"$PWD/new\"; chmod 755 new; ln -s lib/a link";
const STATE: &str =
    "git log --format=%s; git status --short; cat */a; stat -c %a new 2>/dev/null; true";
const BEFORE: &str = "one\none\n";
const AFTER: &str = "two\none\n?? link\n?? new\none\ntwo\n755\n";

#[test]
fn changes_are_kept_apart_until_they_are_applied() {
    as_each_user(|bench| {
        checkout(bench);
        shell(bench, "difc shell --review", "cat src/a").failed(0, &["nothing has changed"]);
        for (verdict, state) in [("discard", BEFORE), ("apply", AFTER)] {
            let out = shell(
                bench,
                "difc shell --review",
                &format!("{EDIT}; pwd; exit 3"),
            );
            out.failed(3, &["difc review apply"]);
            assert_eq!(
                out.stdout.trim(),
                bench.path("").to_str().unwrap().trim_end_matches('/')
            );
            bench.sh(STATE).printed(BEFORE);
            let diff = bench.sh("difc review show").stdout;
            assert!(
                diff.contains("+++ b/lib/a\n@@ -0,0 +1,2 @@\n+one\n+two\n")
                    && diff.contains("is a link to lib/a")
                    && !diff.contains('\x1b'),
                "{diff}"
            );
            assert_eq!(bench.sh(&format!("difc review {verdict}")).code, Some(0));
            bench.sh(STATE).printed(state);
            bench.sh("difc review").printed("No review is kept.\n");
        }
    });
}

#[test]
fn only_history_is_left_out_of_the_diff() {
    let bench = Bench::new(None);
    checkout(&bench);
    bench
        .sh("touch HEAD; mkdir objects; echo SECRET >.env")
        .printed("");
    let out = shell(
        &bench,
        "difc shell --review --allow .git/hooks",
        "cat .env; echo hook >.git/hooks/pre-push; echo code >objects/index",
    );
    let diff = bench.sh("difc review show").stdout;
    assert!(
        out.stdout.is_empty() && diff.contains("+hook") && diff.contains("+code"),
        "{diff}"
    );
}

#[test]
fn at_a_terminal_it_asks() {
    let bench = Bench::new(None);
    checkout(&bench);
    let user = "import os, pty, sys\npid, tty = pty.fork()\n\
        if not pid: os.execvp('difc', ['difc', 'shell', '--review', '--', 'sh', '-c', 'echo two >>src/a'])\n\
        seen = b''\nwhile b'[a/d/K]' not in seen: seen += os.read(tty, 999)\n\
        assert b'+two' in seen; os.write(tty, sys.argv[1].encode() + b'\\n'); os.wait()";
    for (answer, text, kept) in [("d", "one\n", 0), ("", "one\n", 1), ("a", "one\ntwo\n", 1)] {
        crate::support::outcome(bench.command("python3").args(["-c", user, answer])).printed("");
        assert_eq!(
            (
                &*bench.read("src/a"),
                bench.sh("difc review").stdout.matches("/work").count()
            ),
            (text, kept)
        );
    }
}

#[test]
fn it_stops_at_what_changed_outside() {
    let bench = Bench::new(None);
    checkout(&bench);
    bench
        .sh("mkdir gone; touch gone/old same other")
        .printed("");
    shell(
        &bench,
        "difc shell --review",
        "echo in >src/a; echo in >both; echo in >same; rm -r gone; touch other",
    );
    let out = bench.sh(
        "echo out >src/a; echo out >both; touch same gone/new; echo out >other; difc review apply",
    );
    out.failed(
        1,
        &[
            "nothing is applied, since 3 paths",
            "/src/a",
            "/both",
            "/gone/new",
        ],
    );
    bench
        .sh("cat src/a same; ls gone")
        .printed("out\nnew\nold\n");
    let out = bench.sh("difc review apply --except src/a --except both --except gone/new && cat src/a both same other && ls gone");
    assert_eq!(out.stdout, "out\nout\nin\nout\nnew\n", "{out:#?}");
}

#[test]
fn applying_follows_no_link() {
    as_each_user(|bench| {
        checkout(bench);
        let outside = bench.path("../outside").display().to_string();
        bench
            .sh("ln -s ../outside was-link; mkdir later")
            .printed("");
        let plant = format!(
            "rm was-link; mkdir was-link; echo x >was-link/secret; rm -r src; ln -s {outside} src;  echo x >later/secret"
        );
        shell(bench, "difc shell --review", &plant);
        assert!(!bench.sh("difc review show").stdout.contains("+secret"));
        bench
            .sh("rmdir later; ln -s ../outside later; difc review apply")
            .failed(1, &["/later"]);
        bench.sh("difc review apply --except later 2>/dev/null; cat was-link/secret; ls ../outside; cat ../outside/secret").printed("x\nsecret\nsecret\n");
    });
}

#[test]
fn a_crash_loses_neither_side() {
    let bench = Bench::new(None);
    checkout(&bench);
    let crash = "import os, subprocess as s, sys\n\
        p = s.Popen(['difc', 'shell', '--review', '--', 'sh', '-c', sys.argv[1] + '; touch .envrc; echo; exec sleep 60'], stdout=s.PIPE, start_new_session=True)\n\
        p.stdout.readline(); assert s.run(['difc', 'review', 'discard'], stderr=s.DEVNULL).returncode == 1\n\
        os.killpg(p.pid, 9); p.stdout.read()";
    assert_eq!(
        crate::support::outcome(bench.command("python3").args(["-c", crash, EDIT])).code,
        Some(0)
    );
    bench.sh(STATE).printed(BEFORE);
    // As an `apply` leaves it that is cut off.
    bench
        .sh("rm src/a; mkdir lib; touch lib/.difc-review-$(ls ~/.local/state/difc/reviews); difc review apply")
        .failed(0, &["`.envrc` is now"]);
    bench
        .sh(&format!("rm .envrc.difc-aside; {STATE}"))
        .printed(AFTER);
}

#[test]
fn a_review_of_version_1_opens() {
    let bench = Bench::new(None);
    let manifest = include_str!("../../samples/review-1.json")
        .replace("/PROJECT", bench.path("").to_str().unwrap());
    bench.file("../tmp/.local/state/difc/reviews/1/manifest.json", manifest);
    bench.file("../tmp/.local/state/difc/reviews/1/0/src/é", "two\n");
    bench.file("src/é", "one\n");
    bench
        .sh("chmod 644 src/*; ln -s src link; difc review apply 1 2>/dev/null; ls; cat src/*")
        .printed("src\ntwo\n");
}
