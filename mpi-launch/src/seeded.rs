//! Property tests that try the same cases in every run.

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// Set it to try more cases than the usual few.
const CASES_VARIABLE: &str = "PROPTEST_CASES";

pub(crate) fn for_all<S: Strategy>(strategy: S, check: impl Fn(S::Value)) {
    let cases = std::env::var(CASES_VARIABLE).map_or(500, |cases| cases.parse().unwrap());
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |value| {
        check(value);
        Ok(())
    });
    outcome.unwrap();
}

/// Texts made of the pieces of a syntax, in any order.
pub(crate) fn jumble(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    proptest::collection::vec(proptest::sample::select(pieces), 0..16).prop_map(|pieces| pieces.concat())
}
