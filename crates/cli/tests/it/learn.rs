//! `difc learn`, followed by `difc run`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::support::{Bench, as_each_user};

/// HOME is the folder above `work`, as it is for most projects.
const AT_HOME: &str = "export HOME=$(dirname \"$PWD\");";

/// Learns a command, runs it again confined, and gives the policy without its comments.
fn learned(bench: &Bench, command: &str, between: &str, output: &str) -> String {
    let learning = bench.sh(&format!("{AT_HOME} difc learn -- {command}"));
    learning.failed(0, &["ran unconfined", "difc run app.toml"]);
    assert_eq!(learning.stdout, output);
    let policy = bench.read("app.toml");
    assert!(policy.lines().next().unwrap().contains("ran unconfined"));
    let run = bench.sh(&format!("{AT_HOME} {between} difc run app.toml"));
    assert_eq!(
        (run.code, &*run.stdout, &*run.stderr),
        (Some(0), output, ""),
        "{policy}"
    );
    let keys = policy
        .lines()
        .skip_while(|line| !line.starts_with("pass_env"))
        .skip(1);
    keys.filter(|line| !line.starts_with('#'))
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn git() {
    as_each_user(|bench| {
        bench.file(
            "../.gitconfig",
            "[user]\nname = Test\nemail = test@example.org\n",
        );
        bench.file("src/a.txt", "a\n");
        bench.file(".env", "KEY=1\n");
        bench
            .sh(&format!("{AT_HOME} git init -q . && git add src"))
            .printed("");
        let policy = learned(bench, "git commit -qam change", "echo b >>src/a.txt;", "");
        assert!(
            policy.contains("\"${HOME}/.gitconfig\"") && policy.ends_with("write = [\".git\"]"),
            "{policy}"
        );
        bench.sh("git log --format=%an").printed("Test\nTest\n");
    });
}

#[test]
fn a_python_script() {
    as_each_user(|bench| {
        bench.file(
            "tool/helper.py",
            "def total(names): return sum(int(open(n).read()) for n in names)\n",
        );
        bench.file("tool/.env", "KEY=1\n");
        bench.file(
            "tool/sum.py",
            "import helper, tempfile\ntempfile.NamedTemporaryFile()\n\
             n = helper.total(f'data/{n}' for n in range(4))\nopen('out/sum', 'w').write(str(n)); print(n)",
        );
        (0..5).for_each(|n| bench.file(&format!("data/{n}"), n.to_string()));
        bench.folder("out");
        let policy = learned(bench, "python3 tool/sum.py", "rm out/sum;", "6\n");
        assert_eq!(
            policy,
            "read = [\"data\", { path = \"tool\", except = [\".env\"] }]\nwrite = [\"out\"]"
        );
    });
}

#[test]
fn a_node_script() {
    let server = crate::island::web_server("127.0.0.1:0", "hello").0;
    as_each_user(|bench| {
        bench.file(
            "node_modules/shout/index.js",
            "module.exports = it => it.toUpperCase()",
        );
        bench.file("log", "");
        bench.file(
            "main.js",
            format!(
                "require('http').get('http://{server}/', reply => reply.on('data', async it => {{
                    await require('fs/promises').appendFile('log', it); console.log(require('shout')(`${{it}}`)) }}))"
            ),
        );
        let policy = learned(bench, "node main.js", "", "HELLO\n");
        assert_eq!(
            policy,
            format!(
                "read = [\"main.js\", \"node_modules\"]\nwrite = [\"log\"]\nconnect = [\"{server}\"]"
            )
        );
        assert_eq!(bench.read("log"), "hellohello");
    });
}

#[test]
fn it_never_widens_to_a_home_folder() {
    let bench = Bench::new(None);
    (0..20).for_each(|n| bench.file(&format!("../{n}"), ""));
    bench.file("../.ssh/known", "");
    let script = "sh -c 'cat ~/[0-9]* ~/.ssh/known; ls ~ / >/dev/null; echo >~/made; mkdir -p ~/.config/tool'";
    bench
        .sh(&format!("{AT_HOME} difc learn -- {script}"))
        .failed(0, &["not granted"]);
    let policy = bench.read("app.toml");
    for part in [
        "\"${HOME}/19\"",
        "\"${HOME}/.ssh/known\"",
        "write = [{ path = \"${HOME}/.config/tool\", create = true }, \"${HOME}/made\"]",
        "whole home folder",
    ] {
        assert!(policy.contains(part), "{part} in {policy}");
    }
    let explain = format!("{AT_HOME} difc explain app.toml main read file:../outside/secret");
    assert_eq!(bench.sh(&explain).code, Some(1));
}

#[test]
fn it_overwrites_nothing_silently_and_keeps_odd_text_as_it_is() {
    let bench = Bench::new(None);
    bench.file("app.toml", "mine");
    bench
        .sh("difc learn -- touch ran")
        .failed(125, &["already exists", "--force"]);
    bench
        .sh("difc learn -o none/p.toml -- touch ran")
        .failed(125, &["cannot write"]);
    bench
        .sh("difc learn -o p.toml -- no-such-program")
        .failed(127, &["no-such-program"]);
    assert!(
        bench.read("app.toml") == "mine"
            && !bench.path("ran").exists()
            && !bench.path("p.toml").exists()
    );
    bench
        .sh("difc learn --force -- false")
        .failed(1, &["unconfined"]);
    assert!(bench.read("app.toml").contains("did not succeed"));

    bench.file("é \"${x}\"\n", "odd\n");
    bench.file("show", "#!/bin/sh\ncat \"$1\"; echo $KEY");
    let learn = "export KEY=k; chmod +x show; difc learn --pass-env KEY -o ../outside/p.toml -- ./show é* >/dev/null 2>&1";
    bench
        .sh(&format!(
            "{learn}; cd /; difc run $OLDPWD/../outside/p.toml"
        ))
        .printed("odd\nk\n");
}

#[test]
fn a_server_is_learned_up_to_ctrl_c() {
    let bench = Bench::new(None);
    let code = "import signal, socket; signal.signal(2, signal.SIG_DFL); s = socket.socket(socket.AF_UNIX)\n\
                s.bind('s.sock'); s.listen(); print(flush=True); s.accept()";
    let mut learn = bench.command("difc");
    learn
        .args(["learn", "--", "python3", "-Ic", code])
        .process_group(0);
    let mut run = learn
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    BufReader::new(run.stdout.take().unwrap()).lines().next();
    killpg(Pid::from_raw(run.id().cast_signed()), Signal::SIGINT).unwrap();
    assert!(!run.wait().unwrap().success());
    assert!(
        bench
            .read("app.toml")
            .contains("listen = [\"unix:s.sock\"]")
    );
}
