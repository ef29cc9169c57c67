//! The confined side: one tenant's LevelDB, with its write buffer, cache and compaction thread.

use crate::leveldb::LevelDb;
use crate::{KEY, RECORD};

/// What the host asks of a tenant's store. No request names a tenant.
#[difc_guest::service]
pub trait Store {
    /// Stores records, all or none.
    fn write(&mut self, records: &[u8]) -> Result<(), String>;
    /// The records of those keys that have one.
    fn read(&mut self, keys: &[u8]) -> Result<Vec<u8>, String>;
}

/// If it could not be opened, every call says why.
struct Opened(Result<LevelDb, String>);

impl Store for Opened {
    fn write(&mut self, records: &[u8]) -> Result<(), String> {
        let pairs = records.chunks_exact(RECORD).map(|it| it.split_at(KEY));
        self.0.as_ref()?.write(pairs)
    }

    fn read(&mut self, keys: &[u8]) -> Result<Vec<u8>, String> {
        let mut records = Vec::new();
        for key in keys.chunks_exact(KEY) {
            if let Some(value) = self.0.as_ref()?.get(key)? {
                records.extend(key);
                records.extend(value);
            }
        }
        Ok(records)
    }
}

/// The `store` domain. The policy starts it in its tenant's folder.
pub fn serve() -> difc_guest::Result<()> {
    difc_guest::serve(StoreServer(Opened(LevelDb::open(c"."))))
}
