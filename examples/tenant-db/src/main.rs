//! Fills each tenant's store in random order and reads it back, with a thread for each tenant.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use difc_monitor::Monitor;
use tenant_db::tenant::{self, BATCH, Tenant};
use tenant_db::{KEY, VALUE, store};

/// Fills a LevelDB for each tenant, and checks every record.
#[derive(Parser)]
struct Arguments {
    /// Where the stores are kept
    folder: PathBuf,
    /// The tenants' names
    #[arg(default_values = ["ann", "ben"])]
    tenants: Vec<String>,
    /// How many records each has
    #[arg(long, default_value_t = 400_000)]
    records: u32,
}

fn main() -> Result<()> {
    difc_guest::dispatch([("store", store::serve)]);
    let arguments = Arguments::parse();
    let monitor = tenant::launch(&arguments.folder)?;
    let work = |name: &str| {
        exercise(&monitor, name, arguments.records).with_context(|| format!("tenant {name:?}"))
    };
    thread::scope(|scope| {
        let names = arguments.tenants.iter();
        let threads = Vec::from_iter(names.map(|name| scope.spawn(|| work(name))));
        let mut ends = threads.into_iter().map(|thread| thread.join());
        ends.try_for_each(|end| end.map_err(|_| anyhow!("a thread panicked"))?)
    })?;
    Ok(monitor.shutdown()?)
}

fn exercise(monitor: &Monitor, name: &str, records: u32) -> Result<()> {
    let mut tenant = Tenant::open(monitor, name)?;
    let mut keys = (0..records).map(key).collect::<Result<Vec<_>>>()?;

    fastrand::shuffle(&mut keys);
    let start = Instant::now();
    for key in &keys {
        tenant.put(key, &value(name, key))?;
    }
    tenant.flush()?;
    let writing = start.elapsed();

    fastrand::shuffle(&mut keys);
    let start = Instant::now();
    for keys in keys.chunks(BATCH) {
        let expected = Vec::from_iter(
            keys.iter()
                .map(|key| [&key[..], &value(name, key)].concat()),
        );
        ensure!(
            tenant.get(keys)? == expected.concat(),
            "a record is wrong or missing"
        );
    }
    let reading = start.elapsed();

    tenant.close()?;
    println!(
        "{name}: {records} records written in {writing:.2?}, read and checked in {reading:.2?}"
    );
    Ok(())
}

fn key(number: u32) -> Result<[u8; KEY]> {
    let mut key = [0; KEY];
    write!(&mut key[..], "{number:0KEY$}")?;
    Ok(key)
}

/// All tenants have the same keys, and each has values of its own.
fn value(name: &str, key: &[u8; KEY]) -> [u8; VALUE] {
    let (mut seed, mut value) = (DefaultHasher::new(), [0; VALUE]);
    (name, key).hash(&mut seed);
    fastrand::Rng::with_seed(seed.finish()).fill(&mut value);
    value
}
