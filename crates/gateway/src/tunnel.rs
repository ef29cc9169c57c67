//! A connection under a wildcard name: the gateway checks the server name, and passes bytes.

use std::pin::pin;
use std::time::Duration;

use difc_core::net::{Endpoint, host_name};
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, copy_buf, split};
use tokio::time::timeout;

use crate::channel::Channel;
use crate::idle::Watched;
use crate::refusal::Refusal;
use crate::rules::Rules;
use crate::upstream;

/// After this long the server is connected anyway, since in some protocols it speaks first.
const CLIENTS_TURN: Duration = Duration::from_millis(500);
const BUFFER_BYTES: usize = 32 << 10;
/// The first byte of each kind of TLS record.
const TLS_RECORDS: std::ops::RangeInclusive<u8> = 0x14..=0x18;

/// A connection that just ends needs no report.
type Stop = Option<Refusal>;

pub(crate) async fn serve(
    rules: &Rules,
    client: Watched,
    destination: &Endpoint,
    instance: &Channel,
) {
    let (mut from_client, mut to_client) = split(client);
    let relay = async {
        let refusal = |reason: String| Refusal::new(destination, reason);
        if !rules.grants(destination.clone()) {
            return Err(Some(refusal("no grant covers it".into())));
        }
        let (send_server, server) = tokio::sync::oneshot::channel();
        let (give_word, word) = tokio::sync::oneshot::channel();
        let outward = async {
            let first = opening(&mut from_client, destination).await?;
            let _ = give_word.send(());
            let mut server: tokio::net::tcp::OwnedWriteHalf = server.await.map_err(|_| None)?;
            server.write_all(&first).await.map_err(|_| None)?;
            let copied = copy_buf(
                &mut BufReader::with_capacity(BUFFER_BYTES, &mut from_client),
                &mut server,
            )
            .await;
            // A server that has stopped reading may still have an answer on its way.
            drop((copied, server));
            Ok::<_, Stop>(())
        };
        let inward = async {
            let _ = timeout(CLIENTS_TURN, word).await;
            let found = upstream::addresses(destination)
                .await
                .map_err(|error| refusal(error.to_string()))?;
            let allowed = Vec::from_iter(
                found
                    .iter()
                    .copied()
                    .filter(|address| rules.may_lead_to(*address)),
            );
            if let ([], [address, ..]) = (&allowed[..], &found[..]) {
                let refusal = refusal(format!(
                    "it leads to {}, which is a local or private address",
                    address.ip()
                ));
                return Err(Some(
                    refusal.mended_by(format!("connect = [\"{address}\"]")),
                ));
            }
            let server = upstream::connect(&allowed)
                .await
                .map_err(|error| refusal(error.to_string()))?;
            let (from_server, to_server) = server.into_split();
            let _ = send_server.send(to_server);
            copy_buf(
                &mut BufReader::with_capacity(BUFFER_BYTES, from_server),
                &mut to_client,
            )
            .await
            .map_err(|_| None)?;
            to_client.shutdown().await.map_err(|_| None)
        };
        tokio::try_join!(outward, inward)
    };
    if let Err(Some(refusal)) = pin!(relay).await {
        instance.report(&refusal).await;
    }
}

/// What the client says first. If that is TLS, it is a whole hello that names the destination.
async fn opening(
    client: &mut (impl AsyncRead + Unpin),
    destination: &Endpoint,
) -> Result<Vec<u8>, Stop> {
    let (mut bytes, mut acceptor, mut fed) = (Vec::with_capacity(4096), Acceptor::default(), 0);
    let refusal = |reason: &str| Some(Refusal::new(destination, reason));
    loop {
        // rustls refuses a hello of over 64 KiB.
        while fed < bytes.len() {
            fed += acceptor
                .read_tls(&mut &bytes[fed..])
                .map_err(|_| refusal("its TLS handshake is too large"))?;
            if let Some(accepted) = acceptor
                .accept()
                .map_err(|_| refusal("its TLS handshake is malformed"))?
            {
                let name = accepted.client_hello().server_name().and_then(host_name);
                return match name.as_deref() == destination.name() {
                    true => Ok(bytes),
                    false => Err(refusal(
                        "the server name in its TLS handshake is not the server that it connected to",
                    )),
                };
            }
        }
        let is_over = client.read_buf(&mut bytes).await.map_err(|_| None)? == 0;
        if !bytes
            .first()
            .is_some_and(|first| TLS_RECORDS.contains(first))
        {
            return Ok(bytes);
        } else if is_over || bytes.len() > 4 * BUFFER_BYTES {
            return Err(None);
        }
    }
}
