//! One tenant's cache: a store, and a thread for each connection.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use crate::heap::Heap;
use crate::protocol;
use crate::store::Store;

/// Below the usual limit of 1,024 descriptors.
pub const MAX_CONNECTIONS: usize = 1000;

pub struct Cache(Mutex<Store>);

impl Cache {
    pub fn new(heap: Heap) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Store::new(heap))))
    }

    /// The store, with its clock set.
    pub fn lock(&self) -> MutexGuard<'_, Store> {
        // After a panic the store may be torn, and a restart gives an empty one.
        let mut store = self.0.lock().unwrap_or_else(|_| std::process::abort());
        store.tick();
        store
    }

    /// Each connection's thread holds a reference, beside the owner's.
    pub fn connections(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    /// Starts to serve this tenant's `number`th connection.
    pub fn adopt(self: &Arc<Self>, mut connection: TcpStream, number: u64) -> io::Result<()> {
        self.lock().total_connections = number;
        if self.connections() >= MAX_CONNECTIONS {
            self.lock().counts.rejected_connections += 1;
            return connection.write_all(b"ERROR Too many open connections\r\n");
        }
        connection.set_nodelay(true)?;
        let cache = Arc::clone(self);
        let thread = thread::Builder::new().stack_size(256 << 10);
        thread.spawn(move || protocol::converse(&cache, connection))?;
        Ok(())
    }
}
