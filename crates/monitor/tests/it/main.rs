//! The embedded monitor, with this binary as the host and as its confined domains.

#![expect(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "the helpers of tests fail as tests do"
)]

#[expect(unsafe_code, reason = "guests misbehave on purpose")]
mod acts;
mod agreement;
mod calls;
mod commands;
mod compartments;
mod delays;
mod failures;
#[expect(unsafe_code, reason = "guests fork")]
mod forks;
#[expect(unsafe_code, reason = "the host forks")]
mod host_changes;
mod hostile;
mod hosting;
mod layers;
mod levels;
mod loans;
mod locks;
#[path = "../../../../tests/not_run.rs"]
mod not_run;
mod ordinary_user;
mod plug_ins;
mod regions;
mod replaced;
mod restore;
mod run_time;
mod scale;
mod services;
#[expect(unsafe_code, reason = "guests misbehave on purpose")]
mod serving;
mod sessions;
#[expect(
    unsafe_code,
    reason = "guests misbehave on purpose, and processes go by pidfd"
)]
mod soak;
mod support;
mod tasks;
#[expect(unsafe_code, reason = "guests misbehave on purpose")]
mod tenant;
mod tenants;
#[path = "../../../../tests/views.rs"]
mod views;

/// The tests of confinement once more.
#[path = "."]
#[allow(
    clippy::duplicate_mod,
    unused,
    reason = "the same files, less some of their tests"
)]
mod in_a_view {
    mod agreement;
    mod calls;
    mod commands;
    mod compartments;
    mod failures;
    mod hostile;
    mod hosting;
    mod loans;
    mod plug_ins;
    mod regions;
    mod replaced;
    mod restore;
    #[expect(unsafe_code, reason = "guests misbehave on purpose")]
    mod serving;
    mod sessions;
    mod tasks;
    mod tenants;
}
