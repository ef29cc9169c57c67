//! Servers to test, and a client for them.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_kv-cache");
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Server {
    pub process: Child,
    pub ports: Vec<u16>,
}

impl Server {
    /// Partitioned, and then unpartitioned.
    pub fn both(tenants: usize) -> impl Iterator<Item = Self> {
        let modes = [None, Some("--unpartitioned")].into_iter();
        modes.map(move |mode| {
            Self::start(
                Command::new(PROGRAM).args(mode).args(vec!["0"; tenants]),
                tenants,
            )
        })
    }

    pub fn partitioned() -> Self {
        Self::start(Command::new(PROGRAM).arg("0"), 1)
    }

    pub fn start(command: &mut Command, tenants: usize) -> Self {
        let command = command.current_dir("/").stdin(Stdio::null());
        let process = command.stdout(Stdio::piped()).spawn().unwrap();
        let ports = Vec::new();
        let mut server = Self { process, ports };
        let lines = BufReader::new(server.process.stdout.as_mut().unwrap()).lines();
        let port = |line: String| line.split_once("127.0.0.1:").unwrap().1.parse().unwrap();
        server.ports = lines.take(tenants).map(Result::unwrap).map(port).collect();
        assert_eq!(server.ports.len(), tenants, "it did not start");
        server
    }

    pub fn connect(&self, tenant: usize) -> Client {
        Client::new(self.ports[tenant]).unwrap()
    }

    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        kill(Pid::from_raw(self.process.id().cast_signed()), signal).unwrap();
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn new(port: u16) -> Option<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()?;
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Some(Self(BufReader::new(socket)))
    }

    /// Sends text in which `~` is a line's end.
    pub fn send(&mut self, text: &str) {
        let text = text.replace('~', "\r\n");
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// The next line, in the same form. It is empty once the server has hung up.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        if let Err(error) = self.0.read_line(&mut line) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        line.replace("\r\n", "~")
    }

    /// All that the server says to some lines.
    pub fn ask(&mut self, lines: &str) -> String {
        self.send(&format!("{lines}~mn~"));
        let mut replies = String::new();
        loop {
            match self.line().as_str() {
                "MN~" => return replies,
                "" => return replies + "(closed)",
                line => replies += line,
            }
        }
    }

    pub fn stat(&mut self, name: &str) -> u64 {
        let stats = self.ask("stats");
        let rest = stats.split_once(&format!("STAT {name} ")).unwrap().1;
        rest.split_once('~').unwrap().0.parse().unwrap()
    }
}

pub fn free_ports(count: usize) -> Vec<u16> {
    let listeners = kv_cache::dispatcher::listen(&vec![0; count]).unwrap();
    listeners.into_iter().map(|(port, _)| port).collect()
}

pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}
