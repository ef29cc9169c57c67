//! Launches the domains of a difc policy, has the kernel confine them, and supervises them.
//!
//! Data goes one way: a policy's paths are resolved and held open, the policy is checked against
//! what they really are, each domain gets a plan, and processes are spawned from the plans.
//!
//! A launcher [runs](Application::run) an application to its end. A server embeds a [`Monitor`],
//! and calls into domains, which can be functions of its own binary:
//!
//! ```
//! use difc_monitor::{Application, Monitor};
//!
//! #[difc_guest::service]
//! trait Parser {
//!     fn parse(&mut self, text: &str) -> i64;
//! }
//!
//! struct Risky;
//!
//! impl Parser for Risky {
//!     fn parse(&mut self, text: &str) -> i64 {
//!         text.parse().unwrap_or_else(|_| std::process::abort())
//!     }
//! }
//!
//! difc_guest::dispatch![("parser", || difc_guest::serve(ParserServer(Risky)))];
//!
//! const POLICY: &str = r#"
//!     version = 1
//!     host.calls = ["parser"]
//!
//!     [domains.parser]
//!     exec = "self"
//!     syscalls.base = "compute"
//!     restart = "on-failure"
//!     entries.parse.deadline = "5s"
//! "#;
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let monitor = Monitor::start(&Application::parse(POLICY, ".", &Default::default())?)?;
//!     let parser: ParserClient = monitor.client("parser")?;
//!
//!     assert!(matches!(parser.parse("forty"), Err(difc_guest::Error::Crashed { .. })));
//!     assert_eq!(parser.parse("42")?, 42);
//!     Ok(())
//! }
//! ```
//!
//! The `tokio` feature adds async clients.

mod application;

mod attest;
mod audit;
mod auth;

mod children;
mod claims;

#[doc(hidden)]
pub mod control;
mod decision;
mod usage;
mod view_cures;

mod denials;
mod doctor;
mod embed;
mod error;
mod gateway;
mod job;

mod learn;

mod observer;
mod plan;
mod presets;

mod mirror;
mod replace;
mod resolve;

mod service;
pub mod signing;

mod spool;

mod supervise;
mod support;
mod sys;
mod syscalls;

pub use application::Application;
pub use decision::{Act, Decision};
pub use difc_broker::{AuthRequest, Authentication, Violation};
pub use difc_macros::isolate;
pub use difc_policy::{Signal, Vars};
pub use doctor::{KernelFeature, examine_kernel};
pub use embed::isolate::isolated_policy;
pub use embed::levels::{partitioned_policy, with_credentials};
pub use embed::{Command, Event, EventKind, Events, Monitor};
pub use error::{Error, ErrorKind};
pub use job::RunOptions;
#[doc(hidden)]
pub use learn::{LearnOptions, learn};
#[doc(hidden)]
pub use presets::{git_settings, presets_for};
#[doc(hidden)]
pub use replace::write_file;
#[doc(hidden)]
pub use resolve::walk;
pub use service::Limit;
pub use supervise::{Line, Offence};

/// For generated code, which changes with it.
#[doc(hidden)]
pub mod __private {
    pub use crate::embed::isolate::Isolated;
    pub use crate::embed::levels::Levelled;
    pub use difc_guest as guest;
}

/// Apart from the attribute, so that a crate which forbids `unsafe` can use that.
#[doc(hidden)]
#[macro_export]
macro_rules! __before_main {
    ($run:expr) => {
        $crate::__before_main!(".init_array", $run);
    };
    ($section:literal, $run:expr) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = $section)]
            static RUN: extern "C" fn() = {
                extern "C" fn before_main() {
                    ($run)();
                }
                before_main
            };
        };
    };
}
