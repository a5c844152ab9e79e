//! Worked examples for each syntax, then random inputs against naive models.

mod labels;
mod model;
mod patterns;
mod properties;
mod signals;
mod split;

use super::{Pattern, Step};

#[track_caller]
fn parse(text: &str) -> Pattern {
    Pattern::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn literal(segment: &str) -> Step {
    Step::Literal(segment.as_bytes().into())
}

#[track_caller]
fn assert_selects(text: &str, taken: &[&str], left: &[&str]) {
    let pattern = parse(text);
    for label in taken {
        assert!(pattern.matches(label), "{text} should match {label}");
    }
    for label in left {
        assert!(!pattern.matches(label), "{text} should not match {label}");
    }
}

#[track_caller]
fn assert_malformed(text: &str, words: &str) {
    let error = Pattern::parse(text).expect_err(text);
    assert!(error.to_string().contains(words), "{text}: {error}");
    assert!(!error.is_over_limit(), "{text}: {error}");
}

#[track_caller]
fn assert_over_limit(text: &str, words: &str) {
    let error = Pattern::parse(text).expect_err(text);
    assert!(error.to_string().contains(words), "{text}: {error}");
    assert!(error.is_over_limit(), "{text}: {error}");
}
