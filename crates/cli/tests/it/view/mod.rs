//! What only a private view has. The module `in_a_view` runs the other tests of confinement in one.

mod advice;
mod descriptors;
mod lifecycle;
mod network;
mod own;
mod refused;
mod replaced;
mod toolchains;
mod tree;
mod web_stack;

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use crate::servers::Running;
use crate::support::Bench;

const PRIVATE: &str = "difc run --private --";

/// Writes a policy whose one domain is a shell in a view, with these further keys.
fn shell_policy(bench: &Bench, keys: &str) {
    bench.policy(&format!(
        "main = 'sh'\n[domains.sh]\nexec = ['sh']\nprivate = true\n{keys}"
    ));
}

/// A shell that keeps running while the test changes things around it.
struct Shell {
    run: Running,
    output: BufReader<ChildStdout>,
}

impl Shell {
    fn start(bench: &Bench, command: &str) -> Self {
        let mut shell = bench.command("sh");
        shell.args(["-c", &format!("exec {command}")]);
        let mut run = Running(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let output = BufReader::new(run.0.stdout.take().unwrap());
        let mut shell = Self { run, output };
        assert_eq!(shell.ask("echo up"), "up\n");
        shell
    }

    /// What `command` prints, and then `failed` if it does.
    fn ask(&mut self, command: &str) -> String {
        let input = self.run.0.stdin.as_mut().unwrap();
        writeln!(input, "({command}) 2>/dev/null || echo failed; echo END").unwrap();
        let lines = (&mut self.output).lines().map(Result::unwrap);
        String::from_iter(
            lines
                .take_while(|line| line != "END")
                .map(|line| line + "\n"),
        )
    }
}
