//! The requests. Each tenant has one file, whose name and contents are its own, so that any mix-up shows.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub struct Load {
    pub address: SocketAddr,
    pub tenants: u64,
    pub warm: u64,
    pub kills: AtomicU64,
    pub cancelled: AtomicU64,
    pub failed: AtomicU64,
}

type Connection = BufReader<TcpStream>;

fn contents(tenant: u64) -> String {
    format!("only for {tenant:05}\n").repeat(200)
}

/// A request, with its right reply.
fn exchange(kind: u8, tenant: u64) -> (String, String) {
    let (contents, end) = (contents(tenant), "HTTP/1.1\r\nHost: load\r\n");
    match kind {
        0 => (
            format!(
                "PUT /t{tenant}/f{tenant} {end}Content-Length: {}\r\n\r\n{contents}",
                contents.len()
            ),
            format!("stored {} bytes\n", contents.len()),
        ),
        1 => (format!("GET /t{tenant}/f{tenant} {end}\r\n"), contents),
        _ => (format!("GET /t{tenant} {end}\r\n"), format!("f{tenant}\n")),
    }
}

/// `None` for a reply that says the worker has crashed, or breaks off.
fn send(connection: &mut Connection, request: &str) -> Result<Option<String>> {
    connection.get_mut().write_all(request.as_bytes())?;
    let head = Vec::from_iter(
        connection
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty()),
    );
    let Some(size) = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
    else {
        return Ok(None);
    };
    let mut body = vec![0; size];
    let is_whole = connection.read_exact(&mut body).is_ok() && !head[0].contains(" 502 ");
    Ok(is_whole.then(|| String::from_utf8_lossy(&body).into()))
}

fn children(pid: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists = String::from_iter(
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))),
    );
    lists.split_whitespace().map(Into::into).collect()
}

impl Load {
    fn connect(&self) -> Result<Connection> {
        Ok(BufReader::new(TcpStream::connect(self.address)?))
    }

    fn check(&self, connection: &mut Connection, (request, right): (String, String)) -> Result<()> {
        match send(connection, &request)? {
            Some(reply) => ensure!(reply == right, "{:.40} got {reply:.200}", request),
            None => {
                self.failed.fetch_add(1, Relaxed);
                *connection = self.connect()?;
            }
        }
        Ok(())
    }

    pub fn give_each_tenant_a_file(&self) -> Result<()> {
        let mut connection = self.connect()?;
        (0..self.tenants).try_for_each(|tenant| self.check(&mut connection, exchange(0, tenant)))
    }

    pub fn fill_the_pool(&self) -> Result<()> {
        let mut connection = self.connect()?;
        (0..self.warm.min(self.tenants))
            .try_for_each(|tenant| self.check(&mut connection, exchange(2, tenant)))
    }

    /// A worker is the child of a keeper, which is ours.
    fn kill_a_worker(&self, rng: &mut Rng) -> Result<()> {
        if let Some(worker) = rng
            .choice(children("self"))
            .and_then(|keeper| children(&keeper).pop())
        {
            self.kills.fetch_add(
                kill(Pid::from_raw(worker.parse()?), Signal::SIGKILL)
                    .is_ok()
                    .into(),
                Relaxed,
            );
        }
        Ok(())
    }

    fn keep_asking(&self, requests: u64, mut rng: Rng) -> Result<()> {
        let mut connection = self.connect()?;
        for _ in 0..requests {
            // One request in a hundred is for any tenant, and so mostly starts a worker and stops another.
            let among = if rng.u8(..100) == 0 {
                self.tenants
            } else {
                self.tenants.min(self.warm * 3 / 4)
            };
            let (request, right) = exchange(rng.u8(..50), rng.u64(..among));
            match rng.u16(..1000) {
                0 => self.kill_a_worker(&mut rng)?,
                1..5 => {
                    // An upload is cut short, and any other request is left without waiting for its reply.
                    let (request, _) = exchange(rng.u8(..3), rng.u64(..self.tenants));
                    self.connect()?
                        .get_mut()
                        .write_all(&request.as_bytes()[..request.len().min(1000)])?;
                    self.cancelled.fetch_add(1, Relaxed);
                }
                _ => {}
            }
            self.check(&mut connection, (request, right))?;
        }
        Ok(())
    }

    pub fn run(&self, connections: u64, requests: u64, seed: u64) -> Result<()> {
        std::thread::scope(|scope| {
            let ask = |index| {
                scope.spawn(move || {
                    self.keep_asking(requests / connections, Rng::with_seed(seed + index))
                })
            };
            Vec::from_iter((0..connections).map(ask))
                .into_iter()
                .try_for_each(|thread| thread.join().ok().context("a client panicked")?)
        })
    }
}
