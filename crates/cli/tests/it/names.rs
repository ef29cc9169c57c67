//! Grants by name, for each kind of resolver.

use crate::island::{on_an_island, web_server};
use crate::support::{Bench, as_each_user};

const PYTHON: &str = "
import socket, sys
for host in sys.argv[1:]:
    try: socket.create_connection((host, 8000)).close(); print('yes')
    except OSError: print('no')
";

const NODE: &str = "
(async () => { for (const host of process.argv.slice(2)) console.log(await new Promise(done => {
    const socket = require('net').connect(8000, host, () => { socket.destroy(); done('yes') });
    socket.on('error', () => done('no'));
})) })()";

const C: &str = r#"
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>
int main(int count, char **hosts) {
    for (int at = 1; at < count; at++) {
        struct addrinfo wanted = {.ai_socktype = SOCK_STREAM}, *found;
        int fd = getaddrinfo(hosts[at], "8000", &wanted, &found) ? -1 : socket(found->ai_family, SOCK_STREAM, 0);
        puts(fd >= 0 && !connect(fd, found->ai_addr, found->ai_addrlen) ? "yes" : "no");
        close(fd);
    }
}"#;

const GO: &str = r#"package main
import ("fmt"; "net"; "os")
func main() {
    for _, host := range os.Args[1:] {
        if socket, err := net.Dial("tcp", host + ":8000"); err == nil { socket.Close(); fmt.Println("yes") } else { fmt.Println("no") }
    }
}"#;

const JAVA: &str = r#"public class Dial { public static void main(String[] hosts) {
    for (String host : hosts)
        try (var socket = new java.net.Socket(host, 8000)) { System.out.println("yes"); }
        catch (java.io.IOException error) { System.out.println("no"); }
} }"#;

/// `dial` takes hosts, and says of each whether it can connect.
fn only_listed_names_resolve(file: &str, source: &str, build: &str, dial: &str) {
    let workshop = Bench::new(None);
    workshop.file(file, source);
    // Go's cache outlives the test, as its standard library is slow to build.
    let cache = format!("GOCACHE={}/go", env!("CARGO_TARGET_TMPDIR"));
    workshop
        .sh(&format!("export {cache} CGO_ENABLED=0; {build}"))
        .printed("");
    let folder = workshop.path("").display().to_string();
    on_an_island(|island| {
        web_server("[::]:8000", "");
        let dial = format!("{dial} files.test six.test other.test 127.0.0.3 stolen.example.test");
        let grants = "--read . --connect files.test:8000 --connect six.test:8000";
        workshop.sh(&dial).printed("yes\nyes\nyes\nyes\nno\n");
        assert!(island.asked().contains(&"stolen.example.test".to_owned()));
        as_each_user(|bench| {
            let run = bench.sh(&format!("cd {folder} && difc run {grants} -- {dial}"));
            run.printed("yes\nyes\nno\nno\nno\n");
            assert_eq!(island.asked(), ["files.test", "six.test"]);
        });

        let traced = workshop.sh(&format!(
            "difc run --trace {grants} -- {}",
            dial.replace(" other.test", "")
        ));
        assert_eq!(traced.stdout, "yes\nyes\nno\nno\n");
        traced.failed(
            0,
            &[
                "may not look up stolen.example.test",
                "[\"127.0.0.3:8000\"]",
            ],
        );
        assert_eq!(island.asked(), ["files.test", "six.test"]);

        let dial = dial.split(" other.test").next().unwrap();
        workshop
            .sh(&format!("difc learn -- {dial}"))
            .failed(0, &["unconfined"]);
        let policy = workshop.read("app.toml");
        assert!(
            policy.contains("connect = [\"files.test:8000\", \"six.test:8000\"]"),
            "{policy}"
        );
        workshop.sh("difc run app.toml").printed("yes\nyes\n");
    });
}

#[test]
fn glibc() {
    only_listed_names_resolve("dial.c", C, "gcc -o dial dial.c", "./dial");
}

#[test]
fn musl() {
    only_listed_names_resolve("dial.c", C, "musl-gcc -static -o dial dial.c", "./dial");
}

#[test]
fn go() {
    only_listed_names_resolve("dial.go", GO, "go build -o dial dial.go", "./dial");
}

#[test]
fn node() {
    only_listed_names_resolve("dial.js", NODE, "true", "node dial.js");
}

#[test]
fn java() {
    only_listed_names_resolve("Dial.java", JAVA, "javac Dial.java", "java Dial");
}

#[test]
fn python() {
    only_listed_names_resolve("dial.py", PYTHON, "true", "python3 dial.py");
}

super::without_a_view! {
#[test]
fn a_name_server_is_out_of_reach() {
    on_an_island(|_| {

        as_each_user(|bench| {
            for code in [
                "socket.socket(type=socket.SOCK_DGRAM).connect(('127.0.0.53', 53))",
                "socket.create_connection(('127.0.0.53', 53))",
            ] {
                bench.refuses("--connect files.test:8000", code, "EACCES");
            }
        });
    });
}
}

#[test]
fn another_name_does_not_lead_to_a_labelled_endpoint() {
    on_an_island(|_| {
        web_server("0.0.0.0:8000", "");
        let bench = Bench::new(None);
        bench.file("dial.py", PYTHON);
        let domain = "[domains.main]\nexec = ['python3', 'dial.py', 'alias.test', 'other.test']\n\
                      read = ['.']\nconnect = ['alias.test:8000', 'other.test:8000']";
        bench.policy(domain);
        bench.sh("difc run app.toml").printed("yes\nyes\n");
        for labelled in ["files.test", "127.0.0.2"] {
            bench.policy(&format!(
                "tags.names = ['t']\nnet.'{labelled}:8000'.secrecy = ['t']\n{domain}"
            ));
            bench.sh("difc run app.toml").printed("no\nyes\n");
        }
    });
}

#[test]
fn a_name_that_does_not_resolve_holds_up_nothing_else() {
    on_an_island(|island| {
        web_server("0.0.0.0:8000", "");
        let bench = Bench::new(None);
        bench.file("dial.py", PYTHON);
        let run = "difc run --read . --connect gone.test:8000 --connect files.test:8000 --";
        bench.sh(&format!("{run} true")).printed("");
        assert!(island.asked().is_empty());
        // The address needs no look-up of the program's own.
        let dial = format!("{run} python3 dial.py 127.0.0.2 gone.test");
        bench.sh(&dial).printed("yes\nno\n");
    });
}
