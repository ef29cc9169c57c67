//! LevelDB, with each tenant's store and buffers out of the others' reach.

pub mod leveldb;
pub mod store;
pub mod tenant;

/// The bytes in a key.
pub const KEY: usize = 16;
/// The bytes in a value.
pub const VALUE: usize = 100;
/// The bytes in a record, which is a key and then its value.
pub const RECORD: usize = KEY + VALUE;
