//! `http` rules, secrets and wildcard names, against servers of the tests' own.

mod clients;
mod names;
mod rules;
mod secrets;

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::servers::Running;
use crate::support::Bench;

const TOKEN: &str = "t0ken-value";

pub struct Server {
    _process: Running,
    port: u16,
    url: String,
}

/// Makes NAME.pem and NAME.key, beside `work`, for every name that the tests use.
fn certificate(bench: &Bench, name: &str) {
    bench.sh(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ../outside/{name}.key -out ../outside/{name}.pem \
         -subj /CN={name} -addext 'subjectAltName=DNS:localhost,IP:127.0.0.1,DNS:api.test,DNS:*.wild.test' 2>/dev/null"
    )).printed("");
}

impl Server {
    fn at(bench: &Bench, ip: &str, origin: &str) -> Self {
        let tls = origin.starts_with("https");
        if tls && !bench.path("../outside/server.pem").exists() {
            certificate(bench, "server");
        }
        bench.file("../outside/www/api/file", "contents\n");
        bench.file("../outside/seen", "");
        let mut command = bench.command("python3");
        command
            .args(["-c", include_str!("server.py"), ip])
            .args(tls.then_some("server"));
        let mut process = Running(
            command
                .current_dir(bench.path("../outside"))
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let port = BufReader::new(process.0.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self {
            _process: process,
            port: port.parse().unwrap(),
            url: format!("{origin}:{port}"),
        }
    }

    fn start(bench: &Bench) -> Self {
        Self::at(bench, "127.0.0.1", "https://localhost")
    }

    /// The flags of a rule for these methods beneath /api.
    fn rule(&self, methods: &str) -> String {
        let ca = if self.url.starts_with("https") {
            "--ca ../outside/server.pem"
        } else {
            ""
        };
        format!(
            "--secret t=env:TOKEN --http '{methods} {}/api/' --header 'Authorization: Bearer ${{secret:t}}' {ca}",
            self.url
        )
    }

    /// The start of a command line that runs a program under that rule, with the server's URL in `U`.
    fn run(&self, methods: &str, flags: &str) -> String {
        format!(
            "export TOKEN={TOKEN} U={}; difc run --pass-env U {} {flags} --",
            self.url,
            self.rule(methods)
        )
    }
}

/// The requests that have reached a server since the last call.
fn seen(bench: &Bench) -> String {
    let all = bench.read("../outside/seen");
    bench.file("../outside/seen", "");
    all
}
