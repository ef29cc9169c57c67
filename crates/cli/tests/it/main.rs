//! The `difc` binary, run as users run it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod addresses;
mod analysis;
mod calendar;
mod calls;
mod cases;
mod claims;
mod deployments;
mod drop_in_zlib;
mod floods;
mod gaps;
mod gateway;
mod growth;
mod island;
mod keyless;
mod learn;
mod lifecycle;
mod limits;
mod manual;
mod markers;
mod meanings;
mod names;
mod network;
#[path = "../../../../tests/not_run.rs"]
mod not_run;
mod operating;
mod order;
mod outputs;
mod paths;
mod pipelines;
mod policies;
mod refusals;
mod replaced;
mod restore;
mod review;
mod run_time;
mod scale;
mod servers;
mod shell;
mod signals;
mod signing;
mod soak;
mod support;
mod systemd;
mod totals;
mod trace;
mod view;
#[path = "../../../../tests/views.rs"]
mod views;

/// Holds tests of how things are done without a view. `view` has their counterparts.
macro_rules! without_a_view {
    ($($item:item)*) => { $($item)* };
}
use without_a_view;

/// The tests of confinement once more.
#[path = "."]
#[allow(
    clippy::duplicate_mod,
    unused,
    reason = "the same files, less some of their tests"
)]
mod in_a_view {
    macro_rules! left_out {
        ($($item:item)*) => {};
    }
    use left_out as without_a_view;

    mod addresses;
    mod calls;
    mod cases;
    mod deployments;
    mod gaps;
    mod limits;
    mod names;
    mod network;
    mod order;
    mod outputs;
    mod paths;
    mod pipelines;
    mod replaced;
    mod restore;
    mod run_time;
    mod servers;
    mod signals;
    mod signing;
    mod systemd;
}
