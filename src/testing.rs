//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

use crate::model::InstanceKey;

pub fn key(app: &str, address: &str) -> InstanceKey {
    InstanceKey::new("EXECUTOR", app, address).unwrap()
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
