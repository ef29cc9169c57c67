//! Loads the server with requests, crashes and cancellations. It fails on a wrong reply or on growth, and prints
//! what the slowest poll took.

mod client;
mod polls;

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::serve::ListenerExt;

use self::client::Load;

const CONNECTIONS: u64 = 8;

/// Descriptors, mappings, threads, and private memory in KiB, once every place in the pool is taken and all is quiet.
fn holdings(load: &Load) -> Result<[usize; 4]> {
    load.fill_the_pool()?;
    std::thread::sleep(Duration::from_millis(500));
    let status = fs::read_to_string("/proc/self/status")?;
    let memory = status.lines().find_map(|line| {
        line.strip_prefix("RssAnon:")?
            .trim()
            .strip_suffix(" kB")?
            .parse()
            .ok()
    });
    let count = |folder: &str| fs::read_dir(folder).map(Iterator::count);
    Ok([
        count("/proc/self/fd")?,
        fs::read_to_string("/proc/self/maps")?.lines().count(),
        count("/proc/self/task")?,
        memory.context("no RssAnon")?,
    ])
}

fn main() -> Result<()> {
    tenant_api::dispatch();
    let number = |index: usize| {
        std::env::args()
            .nth(index)
            .and_then(|word| word.parse::<u64>().ok())
            .context("usage: load REQUESTS TENANTS")
    };
    let (requests, tenants, folder) = (number(1)?, number(2)?, tempfile::tempdir()?);
    let warm = (tenants / 4).clamp(CONNECTIONS * 2, 512);
    let policy =
        tenant_api::POLICY.replace("max_instances = 512", &format!("max_instances = {warm}"));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_keep_alive(Duration::from_millis(300))
        .build()?;
    let (monitor, routes) = tenant_api::start(&policy, &folder.path().display().to_string())?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let load = Load {
        address: listener.local_addr()?,
        tenants,
        warm,
        kills: AtomicU64::new(0),
        cancelled: AtomicU64::new(0),
        failed: AtomicU64::new(0),
    };
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    runtime.spawn(
        axum::serve(
            listener,
            routes.layer(axum::middleware::from_fn(polls::watch)),
        )
        .into_future(),
    );

    load.give_each_tenant_a_file()?;
    load.run(CONNECTIONS, requests / 10, 0)?;
    let (before, start) = (holdings(&load)?, Instant::now());
    polls::reset();
    load.run(CONNECTIONS, requests - requests / 10, CONNECTIONS)?;
    let (rate, after) = (
        (requests - requests / 10) as f64 / start.elapsed().as_secs_f64(),
        holdings(&load)?,
    );
    monitor.shutdown()?;

    let [kills, cancelled, failed] =
        [&load.kills, &load.cancelled, &load.failed].map(|count| count.load(Relaxed));
    println!(
        "{requests} requests over {tenants} tenants, {warm} of them warm, at {rate:.0} a second, and no wrong reply"
    );
    println!(
        "{kills} workers were killed, which failed {failed} requests, and {cancelled} requests were cancelled"
    );
    println!("{}", polls::summary());
    for ((name, slack), (before, after)) in [
        ("descriptors", 16),
        ("mappings", 64),
        ("threads", 4),
        ("KiB", 8 << 10),
    ]
    .into_iter()
    .zip(before.into_iter().zip(after))
    {
        println!("{name}: {before} after warm-up, {after} at the end");
        ensure!(after <= before + slack, "{name} grew");
    }
    ensure!(
        failed <= kills * CONNECTIONS,
        "requests failed that no kill accounts for"
    );
    Ok(())
}
