//! The `difc` binary, run as users run it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod analysis;
mod calendar;
mod calls;
mod cases;
mod gaps;
mod lifecycle;
mod limits;
mod network;
mod order;
mod paths;
mod pipelines;
mod policies;
mod refusals;
mod restore;
mod signals;
mod signing;
mod support;
