//! `signals` and `stop`.

use crate::support::{Bench, as_each_user};

/// Logs each signal under its first argument, and exits on the one that its second names.
const LISTENER: &str = r#"
import os, signal, sys
heard = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1]
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
say = lambda word: os.write(1, f"{sys.argv[1]} {word}\n".encode())
say("up")
while True:
    name = signal.sigwait(heard).name
    say(name)
    if name == sys.argv[2]:
        break
"#;

/// `steps` can `await` a line, and signal `$difc`. Gives the status, and the log but for the starts.
fn run(bench: &Bench, head: &str, domains: &[(&str, &str, &str)], steps: &str) -> (i32, String) {
    bench.file("listener.py", LISTENER);
    let tables = domains.iter().map(|(name, last, keys)| {
        format!(
            "[domains.{name}]\nexec = ['python3', 'listener.py', '{name}', '{last}']\n\
             read = ['listener.py']\nstdout = {{ file = 'log' }}\n{keys}\n"
        )
    });
    bench.policy(&format!("{head}\n{}", String::from_iter(tables)));
    let ups = String::from_iter(domains.iter().map(|it| format!("await '{} up'; ", it.0)));
    let out = bench.sh(&format!(
        "await() {{ until grep -q \"$1\" log; do sleep .01; done; }}
         : >log; difc run app.toml & difc=$!
         {ups}{steps}; wait $difc"
    ));
    let log = bench.read("log");
    let lines = Vec::from_iter(log.lines().filter(|line| !line.ends_with(" up")));
    (out.code.unwrap(), lines.join(", "))
}

#[test]
fn a_listed_signal_goes_to_those_who_list_it() {
    as_each_user(|bench| {
        let domains = [("a", "SIGTERM", ""), ("b", "SIGTERM", "signals = ['USR1']")];
        let steps = "kill -USR1 $difc; await 'b SIGUSR1'; kill $difc";
        let log = run(bench, "main = 'a'", &domains, steps);
        assert_eq!(log, (0, "b SIGUSR1, a SIGTERM, b SIGTERM".into()));
        let domains = [("a", "SIGTERM", ""), ("b", "SIGTERM", "")];
        let steps = "kill -USR1 $difc; await 'a SIGUSR1'; kill $difc";
        let control = run(bench, "main = 'a'", &domains, steps);
        assert_eq!(control, (0, "a SIGUSR1, a SIGTERM, b SIGTERM".into()));
    });
}

#[test]
fn a_listed_hangup_does_not_end_the_run() {
    let domains = [
        ("a", "SIGTERM", ""),
        ("b", "SIGQUIT", "signals = ['HUP']\nstop.signal = 'QUIT'"),
    ];
    let steps = "kill -HUP $difc; await 'b SIGHUP'; kill $difc";
    let (status, log) = run(&Bench::new(None), "", &domains, steps);
    let mut lines = Vec::from_iter(log.split(", "));
    lines.sort_unstable();
    assert_eq!(
        (status, lines),
        (0, vec!["a SIGTERM", "b SIGHUP", "b SIGQUIT"])
    );
}

#[test]
fn domains_stop_by_their_own_signals_in_the_reverse_order() {
    let domains = [
        ("a", "SIGUSR1", "stop = { signal = 'USR1', grace = '1m' }"),
        (
            "b",
            "SIGQUIT",
            "stop = { signal = 'QUIT', grace = '1m' }\nafter = ['a']",
        ),
        (
            "c",
            "SIGINT",
            "stop = { signal = 'INT', grace = '1m' }\nafter = ['b']",
        ),
    ];
    for head in ["", "main = 'c'"] {
        let log = run(&Bench::new(None), head, &domains, "kill $difc");
        assert_eq!(log, (0, "c SIGINT, b SIGQUIT, a SIGUSR1".into()));
    }
}

#[test]
fn a_domain_that_outstays_its_grace_is_killed() {
    let domains = [("a", "never", "stop = { signal = 'QUIT', grace = '100ms' }")];
    let (status, _) = run(&Bench::new(None), "main = 'a'", &domains, "kill $difc");
    assert_eq!(status, 137);
}
