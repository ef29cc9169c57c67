//! The example servers, under load on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{SIGTERM, kill};
use nix::unistd::Pid;

use crate::starts::command;
use crate::{Subject, time};

pub const CONNECTIONS: u64 = 8;
const KEYS: u64 = 10_000;
const VALUE: [u8; 256] = [b'v'; 256];

pub struct Server {
    process: Child,
    pub port: u16,
}

impl Server {
    fn start(command: impl FnOnce(u16) -> Command) -> Result<Self> {
        Self::try_start(|port| Ok(command(port)))
    }

    pub fn try_start(command: impl FnOnce(u16) -> Result<Command>) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let process = command(port)?
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let (server, start) = (Self { process, port }, Instant::now());
        while server.connect().is_err() {
            ensure!(
                start.elapsed() < Duration::from_secs(20),
                "the server does not listen"
            );
            thread::sleep(Duration::from_millis(10));
        }
        Ok(server)
    }

    fn connect(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.process.id().cast_signed()), SIGTERM);
        let _ = self.process.wait();
    }
}

struct CacheClient {
    stream: BufReader<TcpStream>,
    step: u64,
}

impl CacheClient {
    fn expect(&mut self, start: &str) -> Result<()> {
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        ensure!(line.starts_with(start), "the cache said {line:?}");
        Ok(())
    }

    fn set(&mut self, key: u64) -> Result<()> {
        let head = format!("set key{key} 0 0 {}\r\n", VALUE.len());
        self.stream
            .get_mut()
            .write_all(&[head.as_bytes(), &VALUE, b"\r\n"].concat())?;
        self.expect("STORED")
    }

    /// Nine gets to one set, each waiting for its answer.
    fn step(&mut self) -> Result<()> {
        self.step += 1;
        let key = (self.step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % KEYS;
        if self.step.is_multiple_of(10) {
            return self.set(key);
        }
        self.stream
            .get_mut()
            .write_all(format!("get key{key}\r\n").as_bytes())?;
        self.expect("VALUE")?;
        self.stream.read_exact(&mut [0; VALUE.len() + 2])?;
        self.expect("END")
    }
}

/// `words` take the port after them.
pub fn cache(words: &str) -> Result<Subject> {
    let server = Server::start(|port| command(&format!("{words} {port}")))?;
    let connect = |number: u64| {
        let stream = BufReader::new(server.connect()?);
        Ok(CacheClient {
            stream,
            step: number << 32,
        })
    };
    let mut clients = (0..CONNECTIONS).map(connect).collect::<Result<Vec<_>>>()?;
    (0..KEYS).try_for_each(|key| clients[0].set(key))?;
    Ok(Box::new(move |count| {
        let (_running, each, start) = (&server, count.div_ceil(CONNECTIONS), Instant::now());
        thread::scope(|scope| {
            let threads = clients
                .iter_mut()
                .map(|it| scope.spawn(move || time(each, || it.step())));
            let mut threads = Vec::from_iter(threads).into_iter();
            threads.try_for_each(|it| {
                it.join()
                    .map_err(|_| anyhow!("a client panicked"))?
                    .map(drop)
            })
        })?;
        Ok(start
            .elapsed()
            .mul_f64(count as f64 / (each * CONNECTIONS) as f64))
    }))
}

/// Requests for a file of 4 KiB. wrk runs for a second whatever the count, and gives the rate.
pub fn https(program: &str, keep_alive: bool) -> Result<Subject> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("page.html"), [b'x'; 4096])?;
    let server = Server::start(|port| {
        let mut command = command(&format!("{program} {port}"));
        command.arg(folder.path()).current_dir(&folder);
        command
    })?;
    let mut wrk = command(&format!(
        "wrk -t1 -c{CONNECTIONS} -d1s https://127.0.0.1:{}/page.html",
        server.port
    ));
    if !keep_alive {
        wrk.args(["-H", "Connection: close"]);
    }
    Ok(by_rate(wrk, (server, folder)))
}

pub fn by_rate(mut wrk: Command, running: impl Sized + 'static) -> Subject {
    Box::new(move |count| {
        let _running = &running;
        let report = String::from_utf8(wrk.output()?.stdout)?;
        ensure!(
            !report.contains("Non-2xx") && !report.contains("Socket errors"),
            "{report}"
        );
        let rate = report
            .lines()
            .find_map(|line| line.strip_prefix("Requests/sec:"));
        let rate: f64 = rate.context("wrk gave no rate")?.trim().parse()?;
        Ok(Duration::try_from_secs_f64(count as f64 / rate)?)
    })
}

/// One process that serves TLS with these directives, and perhaps has `upstream` beside them.
fn nginx(folder: &Path, name: &str, upstream: &str, location: &str) -> Result<Server> {
    Server::start(|port| {
        let top = folder.display();
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {top};"))
            .concat();
        let settings = format!(
            "daemon off; master_process off; pid {top}/{name}.pid; events {{}}
             http {{ {paths} access_log off; keepalive_requests 10000000; {upstream}
               server {{ listen 127.0.0.1:{port} ssl; ssl_protocols TLSv1.3; ssl_certificate {top}/cert.pem;
                 ssl_certificate_key {top}/key.pem; location / {{ {location} }} }} }}"
        );
        let _ = std::fs::write(folder.join(name), settings);
        command(&format!("/usr/sbin/nginx -e stderr -c {top}/{name}"))
    })
}

/// The same requests to nginx, through difc's gateway or through another nginx. Each ends TLS, adds a header, and verifies the server.
pub fn gateway(by_difc: bool) -> Result<Subject> {
    let folder = tempfile::tempdir()?;
    let top = folder.path().display().to_string();
    std::fs::write(folder.path().join("page.html"), [b'x'; 4096])?;
    let certificate = format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {top}/key.pem -out {top}/cert.pem \
         -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    );
    ensure!(
        command(&certificate).output()?.status.success(),
        "openssl failed"
    );
    let checked = format!("root {top}; if ($http_authorization != token) {{ return 401; }}");
    let origin = nginx(folder.path(), "origin", "", &checked)?;
    let wrk =
        |port: u16| format!("wrk -t1 -c{CONNECTIONS} -d1s https://localhost:{port}/page.html");
    if by_difc {
        let mut wrk = command(&format!(
            "difc run --secret t=env:TOKEN --http https://localhost:{}/ --header Authorization:${{secret:t}} --ca {top}/cert.pem -- {}",
            origin.port,
            wrk(origin.port)
        ));
        wrk.env("TOKEN", "token");
        return Ok(by_rate(wrk, (origin, folder)));
    }
    let upstream = format!(
        "upstream origin {{ server 127.0.0.1:{}; keepalive 16; keepalive_requests 10000000; }}",
        origin.port
    );
    let forwarded = format!(
        "proxy_pass https://origin; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_set_header Authorization token;
         proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_name localhost; proxy_ssl_trusted_certificate {top}/cert.pem;"
    );
    let proxy = nginx(folder.path(), "proxy", &upstream, &forwarded)?;
    Ok(by_rate(command(&wrk(proxy.port)), (proxy, origin, folder)))
}
