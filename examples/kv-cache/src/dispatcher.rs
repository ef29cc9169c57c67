//! Accepts connections and hands each to its tenant. It reads no request.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use difc_guest::{Client, Error};
use nix::sys::signal::{SigSet, Signal};

use crate::cache::Cache;
use crate::heap::Heap;
use crate::policy::tenant;
use crate::worker::WorkerClient;

/// The `dispatcher` domain. One call passes a connection, and its requests take none.
pub fn partitioned(ports: &[u16]) -> anyhow::Result<()> {
    let queue = difc_guest::region("queue")?;
    serve(ports, |name| {
        let worker: Client = difc_guest::client(name)?;
        let ticket = queue.alloc(size_of::<u64>())?;
        Ok(move |connection: TcpStream, number| {
            ticket.set(0, number)?;
            let offer = || {
                let session = worker.session()?;
                session.pass(&connection)?;
                WorkerClient::from(session).adopt(ticket.clone())
            };
            let adopted = match offer() {
                // The worker crashed before it saw the connection, which its successor can have.
                Err(Error::Gone { .. }) => offer()?,
                adopted => adopted?,
            };
            // A worker's words do not go to the terminal.
            anyhow::ensure!(adopted, "the worker could not take it");
            Ok(())
        })
    })
}

/// The same service in this process alone, with the items in ordinary memory.
pub fn unpartitioned(ports: &[u16]) -> anyhow::Result<()> {
    serve(ports, |_| {
        let cache = Cache::new(Heap::Ordinary);
        Ok(move |connection, number| Ok(cache.adopt(connection, number)?))
    })
}

/// A listener on loopback for each port, with the port that it got.
pub fn listen(ports: &[u16]) -> anyhow::Result<Vec<(u16, TcpListener)>> {
    let bind = |&port| {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on port {port}"))?;
        Ok((listener.local_addr()?.port(), listener))
    };
    ports.iter().map(bind).collect()
}

/// Accepts until SIGINT or SIGTERM. Each tenant has a thread, so a stalled one holds up no other.
fn serve<F>(ports: &[u16], open: impl Fn(&str) -> anyhow::Result<F>) -> anyhow::Result<()>
where
    F: Fn(TcpStream, u64) -> anyhow::Result<()> + Send + 'static,
{
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    for (index, (port, listener)) in listen(ports)?.into_iter().enumerate() {
        let name = tenant(index);
        let hand_over = open(&name)?;
        println!("`{name}` serves 127.0.0.1:{port}");
        thread::spawn(move || {
            for (number, connection) in (1..).zip(listener.incoming()) {
                let connection = connection.map_err(anyhow::Error::from);
                if let Err(error) = connection.and_then(|it| hand_over(it, number)) {
                    eprintln!("`{name}` lost a connection: {error}");
                    // A lack of descriptors would otherwise make this loop spin.
                    thread::sleep(Duration::from_millis(10));
                }
            }
        });
    }
    signals.wait()?;
    Ok(())
}
