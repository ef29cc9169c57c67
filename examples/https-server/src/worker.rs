//! One connection, from its handshake to its end. Only this code parses what a client sends.

use std::cell::RefCell;
use std::fmt::Write;
use std::io;
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use difc_guest::client;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::time::{sleep, timeout};
use tower_http::services::fs::{DefaultServeDirFallback, ServeDir};

use crate::files::Blocking;
use crate::logger::{Log, Logger, LoggerClient};
use crate::signer::{Certificate, Key, SignerClient};

/// How long a client may take over its first byte, its handshake, and each request's head.
pub const IDLE: Duration = Duration::from_secs(5);
/// Lines go to the logger in batches, so that a request costs no call.
const BATCH_BYTES: usize = 16 << 10;
const BATCH_TIME: Duration = Duration::from_millis(200);

/// A worker's entries.
#[difc_guest::service]
pub trait Worker {
    /// Serves the connection that the caller has passed: for one request, unless `keep_alive`.
    fn serve(&mut self, keep_alive: bool);
}

/// Where the signer and the logger are.
#[derive(Clone, Debug)]
pub enum Peers {
    /// In their domains.
    Domains,
    /// In this process, as the baseline for benchmarks.
    Local(Arc<Key>),
}

impl Peers {
    pub(crate) fn certificate(&self) -> Option<Certificate> {
        match self {
            Self::Domains => client::<SignerClient>("signer")
                .ok()?
                .certificate()
                .ok()?
                .ok(),
            Self::Local(key) => Some(key.certificate.clone()),
        }
    }

    pub(crate) fn sign(&self, scheme: u16, message: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Domains => client::<SignerClient>("signer")
                .ok()?
                .sign(scheme, message)
                .ok()?,
            Self::Local(key) => key.sign(scheme, message),
        }
    }

    fn log(&self, lines: &str) {
        match self {
            _ if lines.is_empty() => {}
            Self::Domains => drop(client("logger").and_then(|it: LoggerClient| it.record(lines))),
            Self::Local(_) => Log.record(lines),
        }
    }
}

/// A folder, served over TLS.
#[derive(Debug)]
pub struct Site {
    tls: Arc<rustls::ServerConfig>,
    files: TowerToHyperService<ServeDir<DefaultServeDirFallback, Blocking>>,
    peers: Peers,
}

impl Site {
    /// Sets up all that connections have in common.
    pub fn new(folder: &Path, peers: Peers) -> anyhow::Result<Self> {
        let files = ServeDir::with_backend(folder, Blocking).with_buf_chunk_size(16 << 10);
        Ok(Self {
            tls: Arc::new(crate::tls::config(peers.clone())?),
            files: TowerToHyperService::new(files),
            peers,
        })
    }

    /// Serves a non-blocking connection on this thread, until it ends.
    pub fn serve(&self, connection: TcpStream, keep_alive: bool) -> io::Result<()> {
        let address = connection.peer_addr()?.to_string();
        let lines = RefCell::new(String::new());
        let flush = || self.peers.log(&lines.take());
        let answer = async |request: Request<Incoming>| {
            let method = request.method().clone();
            let uri = request.uri().clone();
            let response = self.files.call(request).await;
            let status = response.as_ref().map(Response::status).unwrap_or_default();
            // The precisions keep a batch within `max_message`.
            let (status, method, path) = (status.as_str(), method.as_str(), uri.path());
            let _ = writeln!(
                lines.borrow_mut(),
                "{address} {status} {method:.32} {path:.1024}"
            );
            if lines.borrow().len() >= BATCH_BYTES {
                flush();
            }
            response
        };
        let converse = async {
            let connection = tokio::net::TcpStream::from_std(connection)?;
            let handshake = tokio_rustls::TlsAcceptor::from(self.tls.clone()).accept(connection);
            let connection = TokioIo::new(timeout(IDLE, handshake).await??);
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE)
                .keep_alive(keep_alive)
                .half_close(true)
                .serve_connection(connection, service_fn(&answer))
                .await
                .map_err(io::Error::other)
        };
        let keep_flushing = async {
            loop {
                sleep(BATCH_TIME).await;
                flush();
            }
        };
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let result = runtime.enable_all().build()?.block_on(async {
            tokio::select! { result = converse => result, never = keep_flushing => never }
        });
        flush();
        result
    }
}

impl Worker for Site {
    fn serve(&mut self, keep_alive: bool) {
        if let Some(Ok(connection)) = difc_guest::caller().map(|it| it.take_connection()) {
            // A client that breaks off or talks nonsense is no news.
            let _ = Site::serve(self, connection, keep_alive);
        }
    }
}

/// The domain's `main`.
pub fn main() -> anyhow::Result<()> {
    let folder = std::env::var_os("FOLDER").context("FOLDER is not set")?;
    let site = Site::new(folder.as_ref(), Peers::Domains)?;
    // The checkpoint is taken here, so every connection gets a copy of the process as it is now.
    Ok(difc_guest::serve(WorkerServer(site))?)
}
