//! Regions, the heaps in them, locks that work across domains, and tiles.

mod arena;
mod block;
mod buffer;
mod cache;
mod claims;
mod loan;
mod lock;
mod region;
mod regions;
mod tile;
#[expect(unsafe_code, reason = "signal handlers")]
mod violation;

pub use block::Block;
pub use buffer::Buffer;
pub(crate) use loan::{Abandoned, Loan};
pub use lock::{Condvar, Locked, Mutex, MutexGuard};
pub use region::Region;
pub(crate) use regions::Regions;
pub use tile::{Tile, TileBlock, Unlocked};
pub(crate) use violation::report_violations;
pub use violation::{Violation, on_violation};
