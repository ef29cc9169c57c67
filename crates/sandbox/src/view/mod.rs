//! The private view: namespaces in which an instance sees only its grants. Landlock and seccomp stay in force.
//!
//! The host works out a script, which the first process runs before it confines itself. A process of the
//! monitor's runs further ones to keep the view true.

// Each module uses only those above it.
mod handles;
mod interface;
mod layout;
mod stage;

mod follow;

mod live;

mod build;
mod name_server;
mod probe;
mod usage;
mod watcher;

pub(crate) use self::build::{CONSOLE, Contents, Draft};
pub use self::live::View;
pub use self::name_server::NameServer;
pub use self::probe::probe;
pub use self::watcher::Watcher;
