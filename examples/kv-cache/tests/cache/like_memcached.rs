//! The same requests go to the real memcached, and the replies have to be the same.

use std::process::Command;

use crate::server::{Client, Server, eventually, free_ports};

/// A server, a connection to it, and the CAS value that `$CAS` stands for there.
struct Side(
    #[expect(dead_code, reason = "it ends when dropped")] Server,
    Client,
    String,
);

impl Side {
    /// The real one, and ours.
    fn pair() -> [Self; 2] {
        let ports = free_ports(1);
        let mut command = Command::new("memcached");
        command.args([
            "-u",
            "nobody",
            "-l",
            "127.0.0.1",
            "-p",
            &ports[0].to_string(),
        ]);
        // While a background thread holds an item, `incr` replaces it, and so would vary.
        command.args(["-o", "no_lru_maintainer,no_lru_crawler"]);
        let process = command.spawn().unwrap();
        [Server { process, ports }, Server::partitioned()].map(|server| {
            let client = eventually(|| Client::new(server.ports[0]));
            Self(server, client, String::new())
        })
    }

    fn ask(&mut self, lines: &str) -> String {
        self.1.ask(&lines.replace("$CAS", &self.2))
    }

    /// Has `$CAS` stand for the value that `key` has now.
    fn note_cas(&mut self, key: &str) {
        let reply = self.ask(&format!("mg {key} c u"));
        let cas = reply
            .split([' ', '~'])
            .find_map(|word| word.strip_prefix('c'));
        self.2 = cas.unwrap_or("999999999").into();
    }
}

fn compare<'a>(cases: impl Iterator<Item = &'a str>) {
    let (mut sides, mut differences) = (Side::pair(), Vec::new());
    for case in cases {
        let [real, ours] = sides.each_mut().map(|side| {
            side.ask("delete a~delete z~set n 3 0 2~10");
            side.note_cas("n");
            let reply = side.ask(&case.replace("$LONG", &"k".repeat(251)));
            let cas = &side.2;
            reply
                .replace(&format!("n 3 2 {cas}~"), "n 3 2 $CAS~")
                .replace(&format!(" c{cas}~"), " c$CAS~")
        });
        if real != ours {
            differences.push(format!(
                "{case:.80}\n  real: {real:.200}\n  ours: {ours:.200}"
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn listed_requests() {
    let lines = include_str!("requests.txt").lines();
    compare(
        lines
            .filter(|line| !line.starts_with('#'))
            .flat_map(|line| line.split(" | ")),
    );
}

#[test]
fn large_requests() {
    let with = |command: &str, len: usize| {
        format!(
            "{}~{}",
            command.replace('#', &len.to_string()),
            "x".repeat(len)
        )
    };
    let cases = [
        with("set n 0 0 #", 1_048_516) + "~get n",
        with("set n 0 0 #", 1_048_517) + "~get n",
        with("set n 0 0 # noreply", 2 << 20) + "~get n",
        with("replace n 0 0 #", 2 << 20) + "~get n",
        with("ms n # q", 2 << 20) + "~get n",
        with("append n 0 0 #", 600_000) + "~" + &with("append n 0 0 #", 600_000),
        format!("set {0} 0 0 1~x~get {0}", "k".repeat(250)),
        format!("get{}", " n z".repeat(5000)),
        "incr n 1~".repeat(2000) + "get n",
    ];
    compare(cases.iter().map(String::as_str));
}

#[test]
fn random_sequences() {
    let commands = "set K 1 0 V | add K 2 0 V | replace K 3 1000 V | append K 0 0 V | prepend K 0 0 V \
        | cas K 4 0 L $CAS~D | set K 0 -1 V | get K | get a b c | gat 1000 K | touch K 0 | touch K -1 \
        | incr K 95 | decr K 7 | delete K | mg K v f s k | mg K h u | mg K N1000 v | mg K R2000 \
        | mg K q T1000 Oo | ms K L C$CAS~D | ms K L MA C$CAS q~D | ms K L MR F9~D | ms K L ME T1000~D \
        | md K I | md K C$CAS q | md K I T1000 | ma K v | ma K MD D3 N0 J40 v | ma K C$CAS q";
    let commands = Vec::from_iter(commands.split(" | "));
    let (mut sides, mut random) = (Side::pair(), fastrand::Rng::with_seed(1));
    let mut history = Vec::new();
    for _ in 0..4000 {
        let key = random.choice(["a", "b", "c"]).unwrap();
        let value = random
            .choice(["", "7", "99", "x", "18446744073709551615"])
            .unwrap();
        let command = random.choice(&commands).unwrap().replace(" V", " L~D");
        let command = command.replace(" K", &format!(" {key}"));
        let command = command.replace(" L", &format!(" {}", value.len()));
        let command = command.replace("~D", &format!("~{value}"));
        let refresh = random.bool();
        let [real, ours] = sides.each_mut().map(|side| {
            if refresh || side.2.is_empty() {
                side.note_cas(key);
            }
            side.ask(&command)
        });
        history.push(format!("{command} => {real}"));
        assert_eq!(
            real,
            ours,
            "{:#?}",
            &history[history.len().saturating_sub(15)..]
        );
    }
}
