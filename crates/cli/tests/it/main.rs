//! The `difc` binary, run as users run it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod addresses;
mod analysis;
mod calendar;
mod calls;
mod cases;
mod claims;
mod deployments;
mod floods;
mod gaps;
mod island;
mod learn;
mod lifecycle;
mod limits;
mod manual;
mod meanings;
mod names;
mod network;
#[path = "../../../../tests/not_run.rs"]
mod not_run;
mod order;
mod outputs;
mod paths;
mod pipelines;
mod policies;
mod refusals;
mod restore;
mod run_time;
mod scale;
mod servers;
mod signals;
mod signing;
mod support;
mod systemd;
mod trace;
