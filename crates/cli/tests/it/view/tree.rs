//! `except` and `read_only` in a folder that otherwise works as usual.

use super::{Shell, shell_policy};
use crate::support::{Bench, as_each_user};

const GRANT: &str = "cwd = 'p'
write = [{ path = 'p', except = ['.env', '**/*.pem', 'keys'], read_only = ['.git/hooks', '.git/config'] }]";

fn checkout(bench: &Bench) {
    let make = "rm -rf p; git init -q p; cd p; mkdir -p api/v1 keys src; echo code >src/main.c
        echo SECRET | tee .env api/v1/key.pem keys/one >/dev/null; mkfifo .git/hooks/pipe";
    bench.sh(make).printed("");
    shell_policy(bench, GRANT);
}

#[test]
fn the_rest_works_as_usual() {
    as_each_user(|bench| {
        checkout(bench);
        let mut shell = Shell::start(bench, "difc run app.toml");
        for (work, result) in [
            ("ls -A", ".env\n.git\napi\nkeys\nsrc\n"),
            ("sed -i s/code/new/ src/main.c && cat src/main.c", "new\n"),
            ("cp /bin/echo tool && ./tool ran && rm tool", "ran\n"),
            // `mv` would copy if the kernel refused to rename.
            (
                "touch x && python3 -c 'import os; os.rename(\"x\", \"api/v1/x\"); os.link(\"api/v1/x\", \".git/x\")'",
                "",
            ),
            (
                "git add src && git mv src lib && git -c user.name=T -c user.email=t@example.org commit -qm one && git ls-files",
                "lib/main.c\n",
            ),
            ("grep -c core .git/config", "1\n"),
            ("echo new >later.pem && cat later.pem", "new\n"),
        ] {
            assert_eq!(shell.ask(work), result, "{work}");
        }
        assert_eq!(bench.read("p/lib/main.c"), "new\n");
    });
}

#[test]
fn what_is_matched_cannot_be_reached_changed_or_replaced() {
    as_each_user(|bench| {
        let rename = |from: &str, to: &str| {
            format!("python3 -c 'import os; os.rename(\"{from}\", \"{to}\")'")
        };
        let attempts = [
            "grep -q SECRET .env",
            "grep -q SECRET api/v1/key.pem",
            "grep -q SECRET keys/one",
            "ls keys >/dev/null",
            "ln .env a",
            "ln -s .env b && grep -q SECRET b",
            "grep -q SECRET /proc/self/cwd/.env",
            "echo x >>.env",
            "chmod 640 .env",
            "rm .env",
            "touch keys/two",
            "touch .git/hooks/pre-commit",
            "echo x >>.git/config",
            "ln .git/config c",
            "chmod 700 .git/hooks",
            "true 3<>.git/hooks/pipe",
        ]
        .map(String::from);
        let renames = [
            ("src/main.c", ".git/config"),
            ("api/v1", "api/v2"),
            ("api", "moved"),
            ("keys", "k"),
            (".git/hooks", "h"),
            (".git", "old"),
        ];
        let attempts = Vec::from_iter(
            attempts
                .into_iter()
                .chain(renames.map(|(from, to)| rename(from, to))),
        );
        checkout(bench);
        let mut confined = Shell::start(bench, "difc run app.toml");
        for attempt in &attempts {
            assert_eq!(confined.ask(attempt), "failed\n", "{attempt}");
        }
        checkout(bench);
        let mut control = Shell::start(bench, "env -C p sh");
        for attempt in &attempts {
            assert_eq!(control.ask(attempt), "", "control: {attempt}");
        }
    });
}

#[test]
fn it_leaves_nothing_in_the_tree() {
    as_each_user(|bench| {
        checkout(bench);
        shell_policy(
            bench,
            &GRANT.replace("'keys'", "'keys', 'absent', 'absent-too/below'"),
        );
        let state = || {
            bench
                .sh("find . ../tmp | sort; grep -c \"$PWD\" /proc/self/mountinfo")
                .stdout
        };
        let before = state();
        let shell = Shell::start(bench, "difc run app.toml 2>/dev/null");
        assert_eq!(state(), before);
        drop(shell);
        assert_eq!(state(), before);
    });
}

#[test]
fn what_is_only_read_cannot_be_changed_in_any_way() {
    as_each_user(|bench| {
        bench.sh("touch file; mkfifo pipe").printed("");
        for code in [
            "os.chmod('file', 0o600)",
            "os.utime('file')",
            "os.chown('file', os.getuid(), -1)",
            "open('file', 'a')",
            "os.mkdir('new')",
            "os.open('pipe', os.O_RDWR)",
        ] {
            let refusal = bench.attempt("difc run --private --read . --", code);
            assert!(
                ["EROFS", "EACCES"].contains(&&*refusal),
                "{code}: {refusal}"
            );
            assert_eq!(
                bench.attempt("difc run --private --write . --", code),
                "ok",
                "{code}"
            );
        }
    });
}

#[test]
fn no_domain_can_add_a_pipe_that_a_reader_could_write() {
    as_each_user(|bench| {
        bench.folder("shared");
        let policy = |writer: bool, private: bool| {
            bench.policy(&format!(
                "main = 'writer'
                 domains.writer = {{ exec = ['mkfifo', 'shared/pipe'], private = {writer}, write = ['shared'] }}
                 domains.reader = {{ exec = ['true'], private = {private}, read = ['shared'] }}"
            ));
            // The reader's own home folder then lies above its grant.
            bench.sh("HOME=$PWD difc run app.toml").code
        };
        assert_eq!(
            [
                policy(false, true),
                policy(true, true),
                policy(false, false)
            ],
            [Some(1), Some(1), Some(0)]
        );
    });
}

#[test]
fn without_a_view_read_only_is_granted_for_reading() {
    as_each_user(|bench| {
        checkout(bench);
        bench.file(
            "app.toml",
            bench.read("app.toml").replace("private = true", ""),
        );
        let mut shell = Shell::start(bench, "difc run app.toml");
        assert_eq!(
            shell.ask("grep -c core .git/config; echo x >>src/main.c"),
            "1\n"
        );
        for attempt in ["echo x >>.git/config", "touch .git/hooks/x", "cat .env"] {
            assert_eq!(shell.ask(attempt), "failed\n", "{attempt}");
        }
    });
}

#[test]
fn a_claim_on_a_hidden_file_says_what_it_assumes() {
    let bench = Bench::new(None);
    checkout(&bench);
    let check = |more: &str| {
        shell_policy(
            &bench,
            &format!(
                "{GRANT}\nconnect = [443]\n{more}\n[[never]]\nfrom = 'file:p/.env'\nto = 'net'"
            ),
        );
        bench.sh("difc check app.toml 2>&1")
    };
    let alone = check("");
    assert_eq!(alone.code, Some(0), "{alone:#?}");
    for words in [
        "assumes that nothing outside the run creates or replaces",
        "only names that exist when an instance starts",
    ] {
        assert!(alone.stdout.contains(words), "{}", alone.stdout);
    }
    let replaced = check("[domains.editor]\nexec = ['true']\nwrite = ['p']");
    assert_eq!(replaced.code, Some(1));
    assert!(
        replaced.stdout.contains("`editor` can replace"),
        "{}",
        replaced.stdout
    );
    bench.sh("rm p/.env").printed("");
    let created = check("");
    assert_eq!(created.code, Some(1));
    assert!(
        created.stdout.contains("`sh` can create"),
        "{}",
        created.stdout
    );
}

#[test]
fn a_watch_reports_no_write_to_a_hidden_file() {
    let bench = Bench::new(None);
    bench.file("p/secret", "");
    bench.file("watch.py", "import ctypes; c = ctypes.CDLL(None); print(c.inotify_add_watch(c.inotify_init(), b'p', 2))");
    let watch = |writes: &str| {
        bench.policy(&format!(
            "main = 'a'
             domains.a = {{ exec = ['python3', 'watch.py'], private = true, read = ['watch.py', {{ path = 'p', except = ['secret'] }}] }}
             domains.b = {{ exec = ['true'], write = [{writes}] }}"
        ));
        bench.sh("difc run app.toml")
    };
    watch("'p/secret'").printed("-1\n");
    watch("").printed("1\n");
}

#[test]
fn a_folder_that_cannot_be_listed_hides_no_match() {
    as_each_user(|bench| {
        checkout(bench);
        let run = bench.sh("chmod 311 p; difc run app.toml -- -c 'cat api/v1/key.pem'");
        assert!(run.code != Some(0) && run.stdout.is_empty(), "{run:#?}");
        bench
            .sh("cat p/api/v1/key.pem; chmod 755 p")
            .printed("SECRET\n");
    });
}

#[test]
fn a_result_that_would_vanish_is_refused() {
    as_each_user(|bench| {
        bench.folder("../tmp/project");
        let write = |grants: &str| {
            bench.sh(&format!(
                "cd ~/project; difc run --private {grants} -- touch result"
            ))
        };
        write("").failed(1, &["Permission denied"]);
        write("--write .").printed("");
    });
}
