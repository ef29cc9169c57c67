//! The host, which accepts connections and hands each to a worker unread.

use std::alloc::System;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use difc_monitor::{Application, Monitor, Vars};
use https_server::signer::{self, Key, SignerClient};
use https_server::worker::{self, IDLE, Peers, Site, WorkerClient};
use https_server::{POLICY, logger};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

/// Wipes what is freed, and so the copies that libraries make of the key.
#[global_allocator]
static ALLOCATOR: zeroizing_alloc::ZeroAlloc<System> = zeroizing_alloc::ZeroAlloc(System);

/// Connections beyond this many get one request each, so keep-alive never fills the pool of 32.
const KEPT_ALIVE: usize = 24;
/// How long a client may accept nothing of a response.
const STALLED: Duration = Duration::from_secs(30);
/// How long open connections get once the server is told to end.
const GRACE: Duration = Duration::from_secs(1);

/// Serves a folder over HTTPS on loopback.
#[derive(Parser)]
struct Arguments {
    /// The port, or 0 for any
    port: u16,
    /// The folder
    folder: PathBuf,
    /// An RSA, ECDSA or Ed25519 key in PEM [default: a new one, self-signed]
    #[arg(long, requires = "cert")]
    key: Option<PathBuf>,
    /// The key's certificate chain in PEM
    #[arg(long, requires = "key")]
    cert: Option<PathBuf>,
    /// Run everything in one unconfined process, as a baseline
    #[arg(long)]
    unpartitioned: bool,
}

fn main() -> anyhow::Result<()> {
    difc_guest::dispatch([
        ("worker", worker::main as fn() -> _),
        ("signer", signer::main),
        ("logger", logger::main),
    ]);
    let arguments = Arguments::parse();
    let find = |path: &PathBuf| path.canonicalize().context(format!("cannot find {path:?}"));
    let folder = find(&arguments.folder)?;
    ensure!(folder.is_dir(), "{folder:?} is not a folder");
    let files = match (&arguments.key, &arguments.cert) {
        (Some(key), Some(cert)) => Some((find(key)?, find(cert)?)),
        _ => None,
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, arguments.port))
        .with_context(|| format!("cannot listen on port {}", arguments.port))?;

    if arguments.unpartitioned {
        let site = Site::new(&folder, Peers::Local(Arc::new(Key::new(files)?)))?;
        return accept(listener, move |connection, keep_alive| {
            let _ = site.serve(connection, keep_alive);
            Ok(())
        });
    }

    let mut vars = Vars::default();
    vars.set("port", listener.local_addr()?.port().to_string());
    vars.set("folder", folder);
    if let Some((key, cert)) = files {
        vars.set("key", key);
        vars.set("cert", cert);
    }
    let monitor = Monitor::start(&Application::parse(POLICY, "/", &vars)?)?;
    let signer: SignerClient = monitor.client("signer")?;
    signer.certificate()?.map_err(anyhow::Error::msg)?;

    let workers: difc_guest::Client = monitor.client("worker")?;
    accept(listener, move |connection, keep_alive| {
        let session = workers.session()?;
        session.pass(connection)?;
        Ok(WorkerClient::from(session).serve(keep_alive)?)
    })?;
    Ok(monitor.shutdown()?)
}

/// Calls `serve` on a thread for each client that has sent something, until SIGTERM or Ctrl-C.
fn accept(
    listener: TcpListener,
    serve: impl Fn(TcpStream, bool) -> anyhow::Result<()> + Send + Sync + 'static,
) -> anyhow::Result<()> {
    static ENDED: AtomicBool = AtomicBool::new(false);
    let serve = Arc::new(serve);
    // Each connection that is being served holds a clone.
    let open = Arc::new(());
    let admit = |connection: tokio::net::TcpStream| {
        let (serve, open) = (serve.clone(), Arc::downgrade(&open));
        async move {
            // A silent client costs no worker.
            timeout(IDLE, connection.readable()).await??;
            connection.set_nodelay(true)?;
            socket2::SockRef::from(&connection).set_tcp_user_timeout(Some(STALLED))?;
            let connection = connection.into_std()?;
            let (keep_alive, counted) = (open.strong_count() <= KEPT_ALIVE, open.upgrade());
            tokio::task::spawn_blocking(move || {
                let served = serve(connection, keep_alive);
                drop(counted);
                if let Err(error) = served
                    && !ENDED.load(Ordering::Relaxed)
                {
                    eprintln!("a connection was lost: {error}");
                }
            });
            anyhow::Ok(())
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let mut terminated = signal(SignalKind::terminate())?;
        let mut interrupted = signal(SignalKind::interrupt())?;
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        println!("listening on https://{}/", listener.local_addr()?);
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((connection, _)) => drop(tokio::spawn(admit(connection))),
                    // Out of descriptors, until some connection ends.
                    Err(_) => sleep(Duration::from_millis(50)).await,
                },
                _ = terminated.recv() => return anyhow::Ok(()),
                _ = interrupted.recv() => return Ok(()),
            }
        }
    })?;
    runtime.shutdown_timeout(GRACE);
    ENDED.store(true, Ordering::Relaxed);
    Ok(())
}
