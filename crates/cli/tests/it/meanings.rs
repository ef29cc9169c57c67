//! What is written in a policy means what it seems to, or is questioned.

use crate::support::{Bench, Outcome, as_each_user};

const FILES: [&str; 6] = [
    ".env",
    "id.pem",
    "keys/a",
    "main.c",
    "sub/.env",
    "sub/é b.pem",
];

/// Tries to read every file of the project, and prints the names of those that it can.
fn read_all(bench: &Bench, key: &str, except: &str) -> Outcome {
    for name in FILES {
        bench.file(&format!("project/{name}"), format!("{name} "));
    }
    bench.policy(&format!(
        "[domains.a]\nexec = ['sh', '-c', 'cat \"$@\" 2>/dev/null; true', '-', '{}']
         cwd = 'project'\n{key} = [{{ path = 'project', except = [{except}] }}]",
        FILES.join("', '")
    ));
    bench.sh("difc run app.toml")
}

fn all_but(hidden: &[&str]) -> String {
    let shown = FILES.iter().filter(|it| !hidden.contains(it));
    String::from_iter(shown.map(|it| format!("{it} ")))
}

#[test]
fn patterns_in_except_leave_out_what_they_match() {
    as_each_user(|bench| {
        for (except, hidden) in [
            ("", &[][..]),
            ("'*.pem'", &["id.pem"]),
            ("'**/*.pem'", &["id.pem", "sub/é b.pem"]),
            ("'**/.env'", &[".env", "sub/.env"]),
            ("'keys/*'", &["keys/a"]),
            ("'k?ys', '*/? b.*'", &["keys/a", "sub/é b.pem"]),
            ("'keys/'", &["keys/a"]),
            ("'${PWD}/project/.env'", &[".env"]),
        ] {
            for key in ["read", "write"] {
                read_all(bench, key, except).printed(&all_but(hidden));
            }
        }
    });
}

#[test]
fn an_entry_that_leaves_out_nothing_is_questioned() {
    let bench = Bench::new(None);
    for (except, words) in [
        ("'/.env'", "write `.env`"),
        ("'/*.pem'", "write `*.pem`"),
        ("'project/keys'", "relative to the grant's `path`"),
    ] {
        let out = read_all(&bench, "read", except);
        out.failed(125, &[words]);
        assert_eq!(out.stdout, "");
    }
    for (except, words) in [
        ("'/elsewhere'", "lies outside its grant"),
        ("'!main.c'", "only `*`, `**` and `?` are special"),
        ("'*.{pem,key}'", "only `*`, `**` and `?` are special"),
        ("'a'", "write `**/a`"),
        ("'kyes'", "did you mean `keys`?"),
    ] {
        read_all(&bench, "read", except).warned(&all_but(&[]), words);
    }
}

#[test]
fn values_that_mean_something_else_in_other_tools() {
    let bench = Bench::new(None);
    for (doubtful, words, clear) in [
        (
            "limits.cpu = '500m'",
            "not a share of a core",
            "limits.cpu = '500min'",
        ),
        ("limits.wall = '5M'", "months", "limits.wall = '5m'"),
        (
            "pass_env = ['AWS_*']",
            "there are no patterns",
            "pass_env = ['AWS_REGION']",
        ),
        (
            "env.PATH = '$PATH:/bin'",
            "no shell expands `$PATH`",
            "env.PATH = '/bin'",
        ),
        (
            "env.CACHE = '~/.cache'",
            "no shell expands",
            "env.CACHE = '${HOME}/.cache'",
        ),
    ] {
        bench.policy(&format!("[domains.a]\nexec = ['echo', 'ran']\n{doubtful}"));
        bench.sh("difc run app.toml").warned("ran\n", words);
        bench.policy(&format!("[domains.a]\nexec = ['echo', 'ran']\n{clear}"));
        bench
            .sh("difc run app.toml --deny-warnings")
            .printed("ran\n");
    }
    // These are only checked, since a run would look the names up, or not start.
    for (doubtful, words) in [
        ("connect = ['tcp:443']", "a host called `tcp`"),
        ("connect = ['udp:53']", "no grants for UDP"),
        ("limits.memory = 512", "give a unit"),
        (
            "syscalls.deny = ['execve']",
            "`execveat` does what `execve` does",
        ),
    ] {
        bench.policy(&format!("[domains.a]\nexec = ['true']\n{doubtful}"));
        bench.sh("difc check app.toml").failed(0, &[words]);
    }
}

#[test]
fn too_many_paths_name_the_limit_on_descriptors() {
    let bench = Bench::new(None);
    let paths = String::from_iter((1..=300).map(|it| format!("'{it}', ")));
    bench.policy(&format!("[domains.a]\nexec = ['true']\nread = [{paths}]"));
    bench
        .sh("seq 300 | xargs mkdir; difc run app.toml")
        .printed("");
    for (command, status) in [("check", 1), ("run", 125)] {
        let out = bench.sh(&format!("ulimit -n 256; difc {command} app.toml"));
        out.failed(status, &["256"]);
        assert_eq!(out.stderr.matches("error").count(), 1, "{}", out.stderr);
        assert!(
            out.stderr.lines().next().unwrap().contains("open files"),
            "{}",
            out.stderr
        );
    }
}
