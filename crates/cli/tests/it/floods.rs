//! A domain that restarts, and tries to fill the audit log and the memory of a trace.

use crate::support::Bench;

/// Each instance is denied 3 MB of names that no other has used. The third succeeds.
const FLOOD: &str = "
import os
turn = len(os.listdir('turns')); open(f'turns/{turn}', 'w')
for n in range(1000):
    try: open(f'DEEP/{turn}-{n}-' + 'é' * 100, 'w')
    except PermissionError: pass
raise SystemExit(turn < 2)
";

#[test]
fn restarts_renew_neither_the_log_nor_the_trace() {
    let (bench, deep) = (Bench::new(None), vec!["é".repeat(100); 14].join("/"));
    bench.folder(&deep);
    bench.folder("turns");
    bench.file("flood.py", FLOOD.replace("DEEP", &deep));
    bench.policy(
        "domains.other = { exec = ['cat', '../outside/secret'], after = ['flood'], stderr = 'null' }
         [domains.flood]
         exec = ['python3', '-I', 'flood.py']
         read = ['flood.py']
         write = ['turns']
         restart = 'on-failure'
         ready = 'exit'",
    );
    let out = bench.sh("difc run --trace --audit ../outside/log app.toml");
    let said = [
        "`flood` may not do more things than are reported",
        "`other` may not read",
    ];
    out.failed(1, &said);

    let log = bench.read("../outside/log");
    assert!((16 << 20..17 << 20).contains(&log.len()), "{}", log.len());
    let count = |words: &str| log.lines().filter(|line| line.contains(words)).count();
    assert_eq!(count(r#""action":"overflow""#), 3);
    assert!(count("outside/secret") > 0);
}
