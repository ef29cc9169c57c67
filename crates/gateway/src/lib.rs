//! The gateway that difc runs, confined, for a domain with `http` rules or wildcard names. It has no stable API.
//!
//! Its standard input is a socket to the monitor, which sends its orders and then one socket for each instance of the domain.
//! On those come the instance's connections, each with the server that it was meant for. So the gateway listens on no port.

#![forbid(unsafe_code)]

mod authority;
mod channel;
mod idle;
mod proxy;
mod refusal;
mod rules;
mod tunnel;
mod upstream;
mod verifier;

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use difc_core::net::Endpoint;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use self::authority::Authority;
use self::channel::Channel;
use self::idle::Activity;
use self::refusal::Refusal;
#[doc(hidden)]
pub use self::rules::{Orders, Rules};

/// It takes orders only from a monitor of the same version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Of all its domain's instances together.
const CONNECTIONS: usize = 1024;

type Failure = Box<dyn std::error::Error + Send + Sync>;

struct Gateway {
    rules: Rules,
    authority: Authority,
    room: Semaphore,
}

/// Serves until the monitor closes its socket.
///
/// # Errors
/// If that socket fails.
pub fn serve() -> io::Result<()> {
    // A limit of 1 is the one that also stops a dump into a pipe.
    let (one, files) = (
        getrlimit(Resource::Core).maximum.or(Some(1)).min(Some(1)),
        getrlimit(Resource::Nofile).maximum,
    );
    setrlimit(
        Resource::Core,
        Rlimit {
            current: one,
            maximum: one,
        },
    )?;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files,
            maximum: files,
        },
    );

    let (monitor, mut orders) = (
        UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?),
        String::new(),
    );
    BufReader::new(&monitor).read_line(&mut orders)?;
    let folder = std::env::temp_dir();
    let gateway = Gateway::new(&orders, &folder);
    let answer = gateway
        .as_ref()
        .map(|_| &folder)
        .map_err(ToString::to_string);
    writeln!(&monitor, "{}", serde_json::to_string(&answer)?)?;
    let Ok(gateway) = gateway.map(Arc::new) else {
        return Ok(());
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(16)
        .build()?;
    let served = runtime.block_on(async {
        let monitor = Channel::new(monitor.into())?;
        while let Some((_, instance)) = monitor.receive().await? {
            if let Some(Ok(instance)) = instance.map(Channel::new) {
                tokio::spawn(Arc::clone(&gateway).serve_instance(Arc::new(instance)));
            }
        }
        Ok(())
    });
    // A look-up may be under way.
    runtime.shutdown_background();
    served
}

impl Gateway {
    fn new(orders: &str, folder: &Path) -> Result<Self, Failure> {
        // The parser's own error could quote a secret.
        let orders: Orders = serde_json::from_str(orders)
            .map_err(|_| "its orders are from another version of difc")?;
        let rules = Rules::new(&orders)?;
        Ok(Self {
            authority: Authority::new(&orders, &rules, folder)?,
            rules,
            room: Semaphore::new(CONNECTIONS),
        })
    }

    async fn serve_instance(self: Arc<Self>, instance: Arc<Channel>) {
        while let Ok(Some((destination, connection))) = instance.receive().await {
            let (gateway, instance) = (Arc::clone(&self), Arc::clone(&instance));
            tokio::spawn(async move {
                let connection = std::net::TcpStream::from(connection?);
                connection
                    .set_nonblocking(true)
                    .and_then(|()| connection.set_nodelay(true))
                    .ok()?;
                let destination = destination.parse::<difc_policy::Endpoint>().ok()?.core;
                gateway
                    .serve_connection(
                        TcpStream::from_std(connection).ok()?,
                        &destination,
                        &instance,
                    )
                    .await;
                Some(())
            });
        }
    }

    async fn serve_connection(
        &self,
        client: TcpStream,
        destination: &Endpoint,
        instance: &Channel,
    ) {
        let Ok(_room) = self.room.try_acquire() else {
            let refusal = Refusal::new(
                destination,
                format!("its gateway has {CONNECTIONS} connections already"),
            );
            return instance.report(&refusal).await;
        };
        let activity = Activity::default();
        let client = activity.watch(client);
        let serving = async {
            match self.rules.servers(destination).next() {
                Some(_) => {
                    proxy::serve(
                        (&self.rules, &self.authority),
                        client,
                        destination,
                        instance,
                    )
                    .await
                }
                None => tunnel::serve(&self.rules, client, destination, instance).await,
            }
        };
        tokio::select! {
            () = serving => {}
            () = activity.ceased() => {}
        }
    }
}
