//! The fuzzer's checks, on input that is the same in every run.

use apogee_fuzz_checks::{TARGETS, selectors};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

/// A sample with a few stretches replaced, by noise or by pieces of the samples.
fn damaged(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let all = samples.concat();
    let piece = (0..all.len(), 1..12_usize)
        .prop_map(move |(start, length)| all[start..].iter().copied().take(length).collect());
    let noise = vec(prop_oneof![0..3_u8, select(&b"\"\\{}[],:'()-0 "[..]), any::<u8>()], 0..3);
    let edits = vec((any::<Index>(), 0..3_usize, prop_oneof![piece, noise]), 0..4);
    (select(samples), edits).prop_map(|(mut bytes, edits)| {
        for (at, length, replacement) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + length), replacement);
        }
        bytes
    })
}

#[test]
fn every_check_holds_for_damaged_samples() {
    for target in TARGETS {
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 4000,
            failure_persistence: None,
            ..ProptestConfig::default()
        };
        let outcome = TestRunner::new(config).run(&damaged((target.samples)()), |input| {
            (target.check)(&input);
            Ok(())
        });
        outcome.unwrap_or_else(|error| panic!("{}: {error}", target.name));
    }
}

#[test]
fn the_selector_check_holds_for_every_short_string_of_tokens() {
    const TOKENS: [&str; 20] = [
        "a", "s", "3", "1e", ".", "'", "'x'", "(", ")", "=", "<", "NOT", "AND", "IN", "IS", "NULL",
        "BETWEEN", "-", "/*", "中",
    ];
    for number in 0..20_usize.pow(4) {
        let tokens = [0, 1, 2, 3].map(|place| TOKENS[number / 20_usize.pow(place) % 20]);
        let text = tokens.join([" ", ""][number % 7 / 6]);
        selectors::check(format!("{text}\0a\u{1}3\u{2}s\u{1}x").as_bytes());
    }
}
