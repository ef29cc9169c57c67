//! The `difc` binary, run as users run it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod calendar;
mod calls;
mod cases;
mod gaps;
mod lifecycle;
mod network;
mod pipelines;
mod refusals;
mod signing;
mod support;
