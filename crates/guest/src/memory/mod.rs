//! Regions, the heaps in them, and locks that work across domains.

mod arena;
mod block;
mod buffer;
mod lock;
mod region;
mod regions;
#[expect(unsafe_code, reason = "signal handlers")]
mod violation;

pub use block::Block;
pub use buffer::Buffer;
pub use lock::{Condvar, Locked, Mutex, MutexGuard};
pub use region::Region;
pub(crate) use regions::Regions;
pub(crate) use violation::report_violations;
pub use violation::{Violation, on_violation};
