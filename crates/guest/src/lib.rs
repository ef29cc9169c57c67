//! Typed calls and labelled shared memory for programs that run in [difc] domains.
//!
//! [`service`] turns a trait into a client and a server. The domain that implements it hands the
//! server to [`serve`], and a domain that the policy lets call it asks for a [`client`]:
//!
//! ```
//! #[difc_guest::service]
//! trait Counter {
//!     fn add(&mut self, amount: u64) -> u64;
//! }
//!
//! struct Total(u64);
//!
//! impl Counter for Total {
//!     fn add(&mut self, amount: u64) -> u64 {
//!         self.0 += amount;
//!         self.0
//!     }
//! }
//!
//! fn counter() -> difc_guest::Result<()> {
//!     difc_guest::serve(CounterServer(Total(0)))
//! }
//!
//! fn user() -> difc_guest::Result<()> {
//!     let counter: CounterClient = difc_guest::client("counter")?;
//!     assert_eq!(counter.add(2)? + counter.add(3)?, 7);
//!     Ok(())
//! }
//!
//! difc_guest::dispatch![("counter", counter), ("user", user)];
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let policy = r#"
//!     version = 1
//!     host.spawns = ["user"]
//!     domains.counter = { exec = "self", entries.add = {} }
//!     domains.user = { exec = "self", calls = ["counter"], start = "on-demand" }
//! "#;
//! let application = difc_monitor::Application::parse(policy, ".", &Default::default())?;
//! let monitor = difc_monitor::Monitor::start(&application)?;
//! assert!(monitor.command("user").output()?.status.success());
//! # Ok(()) }
//! ```
//!
//! Bulk data stays in a [`Region`], and calls pass a [`Buffer`] that points at it. Nothing here is
//! trusted: the kernel and the monitor enforce the policy whether a program uses this crate or not.
//!
//! The `tokio` feature adds async clients.
//!
//! [difc]: https://docs.rs/difc-monitor

mod background;
mod calls;
mod compartment;
mod control;
mod dispatch;
mod error;
mod memory;
mod outbox;
mod panics;
mod restore;
mod run;
mod session;
mod stream;

#[doc(inline)]
pub use difc_guest_sys::run::{End, FileMode};
#[doc(inline)]
pub use difc_guest_sys::wire::{Access, Ending, Label, Report, Right};
pub use difc_macros::service;

pub use calls::{Caller, Client, KeyedPool, Rejection, Service, caller, serve, stop_serving};
pub use compartment::{Identity, give_up, identity, publish};
pub use dispatch::dispatch;
pub use error::{Error, Result};
pub use memory::{
    Block, Buffer, Condvar, Locked, Mutex, MutexGuard, Region, Tile, TileBlock, Unlocked,
    Violation, on_violation,
};
pub use restore::{checkpoint, restore, restore_after_reply};
pub use run::{Child, Communicator, Instance, Runtime, Spawn};
use session::Session;
pub use stream::{ReadOnlyFile, StreamReader, StreamWriter, WriteOnlyFile, stream};

/// A client for the entries of `domain` that this domain may call: a [`Client`], or one that
/// [`service`] made. All of a process's clients for one domain share its channels.
pub fn client<C: From<Client>>(domain: &str) -> Result<C> {
    Session::of_guest()?.client(domain).map(C::from)
}

/// The keyed pool of a domain that has `pool` in the policy, and that this one both calls and spawns.
pub fn pool<C: From<Client>>(domain: &str) -> Result<KeyedPool<C>> {
    Session::of_guest()?.pool(domain)
}

/// The region of that name, with the best right that this instance may have now. For one that the
/// policy declares, that can be [`Right::None`].
pub fn region(name: &str) -> Result<Region> {
    Session::of_guest()?.region(name)
}

/// The region that holds `address`, among those that this domain may read.
pub fn region_at<T>(address: *const T) -> Result<Region> {
    Ok(Session::of_guest()?
        .regions
        .at(address.addr())?
        .into_owned())
}

/// This instance's labels, and what it may create and spawn.
pub fn runtime() -> Result<Runtime> {
    Ok(Session::of_guest()?.runtime())
}

/// The id of this instance, which no other instance in the run ever has.
pub fn instance() -> Result<u64> {
    Ok(Session::of_guest()?.regions.control.instance)
}

/// For generated code and difc's other crates, which change with it.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "tokio")]
    pub use crate::background::unblock;
    pub use crate::calls::attachments::Attachment;
    pub use crate::calls::{Bytes, decode_arguments, encode_result, expect_level};
    pub use crate::dispatch::was_dispatched;
    pub use crate::run::as_command;
    pub use crate::session::Session;
    pub use difc_guest_sys::run::Attached;
    pub use difc_guest_sys::sys::forks::HeldAcrossForks;

    pub use difc_guest_sys::wire::DOMAIN_VAR;

    /// Maps the region at these addresses if this instance may read it, and else takes a fault there for a violation.
    pub fn expect_region(addresses: &std::ops::Range<usize>) -> crate::Result<()> {
        Session::of_guest()?.regions.expect(addresses)
    }

    /// Unmaps the destroyed regions that have no handle.
    pub fn forget_destroyed() -> crate::Result<()> {
        Session::of_guest()?.regions.forget_destroyed()
    }

    /// What a peer has attached to its message, for the C library.
    pub fn receive(peer: u64, key: u64, kind: Attached) -> crate::Result<std::os::fd::OwnedFd> {
        crate::calls::attachments::receive(&Session::of_guest()?.regions.control, peer, key, kind)
    }
}

/// Keeps the async half of what [`service`] generates only if this crate can run it.
#[doc(hidden)]
#[macro_export]
#[cfg(feature = "tokio")]
macro_rules! __if_async {
    ($($item:item)*) => { $($item)* };
}

#[doc(hidden)]
#[macro_export]
#[cfg(not(feature = "tokio"))]
macro_rules! __if_async {
    ($($item:item)*) => {};
}

/// Locks a mutex whose data is whole between any two statements, so that poison means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
