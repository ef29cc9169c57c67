//! A tenant's domain. It serves the connections that it is passed, from its own heap.

use std::sync::Arc;

use anyhow::Context;
use difc_guest::Buffer;

use crate::cache::Cache;
use crate::heap::Heap;

/// What the dispatcher asks of a worker.
#[difc_guest::service]
pub trait Worker {
    /// Takes the connection that was passed. Its number is in `ticket`, which lies in the queue.
    fn adopt(&mut self, ticket: Buffer) -> bool;
}

struct Tenant(Arc<Cache>);

impl Worker for Tenant {
    fn adopt(&mut self, ticket: Buffer) -> bool {
        let adopt = || -> anyhow::Result<()> {
            let caller = difc_guest::caller().context("not in a call")?;
            Ok(self.0.adopt(caller.take_connection()?, ticket.get(0)?)?)
        };
        adopt().is_ok()
    }
}

/// Serves until the dispatcher has ended, with the items in the region `heap`.
pub fn serve(heap: &str) -> difc_guest::Result<()> {
    let cache = Cache::new(Heap::Labelled(difc_guest::region(heap)?));
    difc_guest::serve(WorkerServer(Tenant(cache)))
}
