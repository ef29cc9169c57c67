//! The host's side of a tenant: its store, and the writes that wait to go there.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use difc_guest::{Child, Tile, TileBlock};
use difc_monitor::{Application, Monitor};

use crate::store::StoreClient;
use crate::{KEY, RECORD, VALUE};

/// The most records in a call.
pub const BATCH: usize = 1000;

/// Starts the monitor, for the tenants beneath `folder`.
pub fn launch(folder: &Path) -> Result<Monitor> {
    std::fs::create_dir_all(folder.join("tenants"))
        .with_context(|| format!("cannot keep stores in {}", folder.display()))?;
    let application = Application::parse(include_str!("../app.toml"), folder, &Default::default())?;
    Ok(Monitor::start(&application)?)
}

/// An open store. Dropping it without [`close`](Self::close) loses the pending writes.
#[derive(Debug)]
pub struct Tenant {
    process: Child,
    store: StoreClient,
    /// All tenants' threads share the host's memory, so this lies in a tile of its own.
    pending: TileBlock,
    used: usize,
}

impl Tenant {
    /// Starts the store of `name`. The monitor refuses a name that could lead to another folder.
    pub fn open(monitor: &Monitor, name: &str) -> Result<Self> {
        let process = monitor.runtime().spawn("store").param("id", name).start()?;
        Ok(Self {
            store: process.client()?,
            process,
            pending: Tile::new("pending", BATCH * RECORD)?.alloc(BATCH * RECORD)?,
            used: 0,
        })
    }

    /// Stores a record, with the next batch.
    pub fn put(&mut self, key: &[u8; KEY], value: &[u8; VALUE]) -> Result<()> {
        if self.used == self.pending.len() {
            self.flush()?;
        }
        self.pending.write(|pending| {
            pending[self.used..][..KEY].copy_from_slice(key);
            pending[self.used + KEY..][..VALUE].copy_from_slice(value);
        })?;
        self.used += RECORD;
        Ok(())
    }

    /// Hands the pending writes to LevelDB.
    pub fn flush(&mut self) -> Result<()> {
        if self.used > 0 {
            let write = |pending: &[u8]| self.store.write(&pending[..self.used]);
            self.pending.read(write)??.map_err(quoted)?;
            self.used = 0;
        }
        Ok(())
    }

    /// The records of those keys that have one, in order. It takes up to [`BATCH`] keys.
    pub fn get(&mut self, keys: &[[u8; KEY]]) -> Result<Vec<u8>> {
        self.flush()?;
        self.store.read(keys.as_flattened())?.map_err(quoted)
    }

    /// The buffer of pending writes.
    pub fn pending(&self) -> &TileBlock {
        &self.pending
    }

    /// Flushes, and waits until LevelDB has closed.
    pub fn close(mut self) -> Result<()> {
        self.flush()?;
        let status = self.process.join()?.status;
        ensure!(status.success(), "the store ended with {status}");
        Ok(())
    }
}

/// A store is not trusted with the terminal.
fn quoted(problem: String) -> anyhow::Error {
    anyhow!("LevelDB says {problem:?}")
}
