//! Takes images by HTTP, and has a pool of confined workers decode them.

mod decoder;

use std::net::Ipv4Addr;

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use difc_guest::Error;
use difc_monitor::{Application, Monitor};
use tokio::net::TcpListener;

use crate::decoder::{DecoderAsyncClient, Description};

/// Below the entry's `max_message`, which also has to hold the length.
const UPLOAD_BYTES: usize = 8 << 20;

fn main() -> anyhow::Result<()> {
    // Before the runtime starts, so that workers do not each get one.
    difc_guest::dispatch([("decoder", decoder::serve)]);
    let port = std::env::args()
        .nth(1)
        .map_or(Ok(8080), |port| port.parse());
    serve(port.context("usage: upload-server [PORT]")?)
}

#[tokio::main]
async fn serve(port: u16) -> anyhow::Result<()> {
    let application = Application::parse(include_str!("../app.toml"), ".", &Default::default())?;
    let monitor = Monitor::start(&application)?;
    let events = monitor.events();
    std::thread::spawn(move || events.for_each(|event| eprintln!("{event}")));

    let app = Router::new()
        .route("/", post(upload))
        .layer(DefaultBodyLimit::max(UPLOAD_BYTES))
        .with_state(monitor.client("decoder")?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    println!("listening on http://{}/", listener.local_addr()?);
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, app)
        .with_graceful_shutdown(interrupted)
        .await?;
    Ok(monitor.shutdown()?)
}

async fn upload(
    State(decoder): State<DecoderAsyncClient>,
    file: Bytes,
) -> Result<Json<Description>, (StatusCode, String)> {
    let (status, problem) = match decoder.describe(&file).await {
        Ok(Ok(description)) => return Ok(Json(description)),
        Ok(Err(problem)) => (StatusCode::UNPROCESSABLE_ENTITY, problem),
        Err(error @ Error::Deadline { .. }) => (StatusCode::GATEWAY_TIMEOUT, error.to_string()),
        Err(error @ Error::Busy { .. }) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()),
    };
    Err((status, problem + "\n"))
}
