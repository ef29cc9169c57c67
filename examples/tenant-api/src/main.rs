//! Serves on loopback until it is interrupted.

use std::net::Ipv4Addr;

use anyhow::Context;
use tokio::net::TcpListener;

const USAGE: &str = "usage: tenant-api FOLDER [PORT]";

fn main() -> anyhow::Result<()> {
    tenant_api::dispatch();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .init();
    let mut args = std::env::args().skip(1);
    serve(
        &args.next().context(USAGE)?,
        args.next()
            .map_or(Ok(8080), |port| port.parse())
            .context(USAGE)?,
    )
}

#[tokio::main]
async fn serve(data: &str, port: u16) -> anyhow::Result<()> {
    let (monitor, routes) = tenant_api::start(tenant_api::POLICY, data)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, routes)
        .with_graceful_shutdown(interrupted)
        .await?;
    Ok(monitor.shutdown_async().await?)
}
