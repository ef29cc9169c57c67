//! tarpc over a Unix socket, with its server in another process.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use futures::StreamExt;
use tarpc::context::{self, Context};
use tarpc::serde_transport;
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tokio::net::{UnixListener, UnixStream};

use crate::Subject;
use crate::calls::{in_flight, runtime};

#[tarpc::service]
trait Counter {
    async fn successor(number: u64) -> u64;
}

impl Counter for () {
    async fn successor(self, _: Context, number: u64) -> u64 {
        number + 1
    }
}

/// Until the client hangs up.
async fn serve(client: PathBuf) -> Result<()> {
    let socket = UnixStream::connect(client).await?;
    let transport = serde_transport::Transport::from((socket, Bincode::default()));
    let answers = BaseChannel::with_defaults(transport).execute(().serve());
    answers
        .for_each(|answer| async { drop(tokio::spawn(answer)) })
        .await;
    Ok(())
}

pub fn tarpc() -> Result<Subject> {
    let (folder, runtime) = (tempfile::tempdir()?, runtime()?);
    let path = folder.path().join("socket");
    let (server, client) = runtime.block_on(async {
        let listener = UnixListener::bind(&path)?;
        let server = procspawn::spawn(path, |path| {
            crate::calls::runtime().is_ok_and(|runtime| runtime.block_on(serve(path)).is_ok())
        });
        let (socket, _) = listener.accept().await.context("no tarpc server")?;
        let transport = serde_transport::Transport::from((socket, Bincode::default()));
        let client = CounterClient::new(Default::default(), transport).spawn();
        anyhow::Ok((server, client))
    })?;
    Ok(Box::new(move |count| {
        let (_running, client) = (&server, client.clone());
        runtime.block_on(in_flight(count, move || {
            let client = client.clone();
            async move { Ok(client.successor(context::current(), 1).await?) }
        }))
    }))
}
