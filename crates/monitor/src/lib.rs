//! Launches the domains of a difc policy, has the kernel confine them, and supervises them.
//!
//! Data goes one way: a policy's paths are resolved and held open, the policy is checked against
//! what they really are, each domain gets a plan, and processes are spawned from the plans.
//!
//! ```no_run
//! use difc_monitor::{Application, RunOptions};
//! use difc_policy::Vars;
//!
//! let application = Application::load("app.toml", &Vars::new())?;
//! let status = application.run(&RunOptions::default(), |failure| eprintln!("{failure}"))?;
//! # Ok::<(), difc_monitor::Error>(())
//! ```

#[cfg(not(all(
    target_os = "linux",
    target_endian = "little",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
)))]
compile_error!("difc runs on Linux, on x86-64 and AArch64");

mod application;
mod confine;
mod error;
mod job;
mod kernel;
mod limits;
mod plan;
mod resolve;
mod routed;
mod spawn;
mod streams;
mod supervise;
mod sys;

pub use application::Application;
pub use error::{Error, ErrorKind};
pub use job::RunOptions;
pub use kernel::{Finding, examine_kernel};
