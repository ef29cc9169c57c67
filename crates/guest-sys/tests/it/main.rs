//! The shared ABI, tested without a monitor.

#![expect(clippy::unwrap_used, reason = "the helpers of tests fail as tests do")]

mod channel;
mod extents;
mod memory;
mod run;
mod wire;

fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
