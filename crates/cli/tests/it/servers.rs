//! The ready policies for nginx and memcached, run with the real servers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Bench, as_each_user, eventually};

const NGINX: &str = include_str!("../../../../policies/nginx.toml");
const NGINX_CONF: &str = include_str!("../../../../policies/nginx/conf/nginx.conf");
const MEMCACHED: &str = include_str!("../../../../policies/memcached.toml");

pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

/// A run that does not outlive its test.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }

    pub fn status(&mut self) -> Option<i32> {
        eventually("the run ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn request(port: u16, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream
}

fn get(port: u16, path: &str) -> String {
    std::io::read_to_string(request(port, path)).unwrap()
}

fn is_open(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

fn nginx(bench: &Bench) {
    const LARGE: usize = 32 << 20;
    let port = free_port();
    let local = |text: &str| text.replace("8080", &port.to_string());
    bench.folder("nginx");
    bench.file("app.toml", local(NGINX));
    bench.file("nginx/conf/nginx.conf", local(NGINX_CONF));
    bench.file("nginx/site/index.html", "first");
    bench.file("nginx/site/next.html", "second");
    bench.file("nginx/site/large", vec![b'x'; LARGE]);
    std::os::unix::fs::symlink(bench.path("../outside"), bench.path("nginx/site/out")).unwrap();

    let mut difc = Running(
        bench
            .command("difc")
            .args(["run", "app.toml"])
            .spawn()
            .unwrap(),
    );
    eventually("nginx listens", || is_open(port));
    assert!(get(port, "/").ends_with("\r\n\r\nfirst"));
    assert!(get(port, "/out/secret").starts_with("HTTP/1.1 403"));

    let moved = local(NGINX_CONF).replace("root site;", "root site; index next.html;");
    bench.file("nginx/conf/new", moved);
    // As an editor saves it: under a new inode.
    std::fs::rename(
        bench.path("nginx/conf/new"),
        bench.path("nginx/conf/nginx.conf"),
    )
    .unwrap();
    difc.signal(Signal::SIGHUP);
    eventually("it reloads", || get(port, "/").ends_with("second"));

    // Far more than the sockets hold, so that it is still under way.
    let (mut download, mut status) = (request(port, "/large"), [0; 12]);
    download.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    difc.signal(Signal::SIGTERM);
    eventually("it takes no new clients", || !is_open(port));
    let rest = std::io::read_to_string(download).unwrap();
    assert_eq!(rest.split_once("\r\n\r\n").unwrap().1.len(), LARGE);
    assert_eq!(difc.status(), Some(0));
    assert!(bench.read("nginx/access.log").contains("GET /large"));

    let mut direct = bench.command("/usr/sbin/nginx");
    bench.file(
        "nginx/conf/nginx.conf",
        local(NGINX_CONF).replace("/dev/stdout", "off"),
    );
    direct.args([
        "-p",
        "nginx",
        "-c",
        "conf/nginx.conf",
        "-g",
        "master_process off;",
    ]);
    let _control = Running(direct.stderr(std::process::Stdio::null()).spawn().unwrap());
    eventually("the control listens", || is_open(port));
    assert!(get(port, "/out/secret").ends_with("secret\n"));
}

#[test]
fn nginx_serves_reloads_and_stops_gracefully() {
    as_each_user(nginx);
}

#[test]
fn memcached_serves_a_client_that_starts_after_it() {
    as_each_user(|bench| {
        let port = free_port();
        bench.file("app.toml", MEMCACHED);
        bench.file("requests", "set k 0 0 2\r\nhi\r\nget k\r\nquit\r\n");
        let out = bench.sh(&format!("difc run app.toml --set port={port} <requests"));
        assert_eq!(
            (out.code, &*out.stdout),
            (Some(0), "STORED\r\nVALUE k 0 2\r\nhi\r\nEND\r\n"),
            "{}",
            out.stderr
        );
        assert!(!is_open(port));
    });
}
