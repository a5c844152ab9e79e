use std::collections::HashSet;
use std::ops::Range;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::model::{self, Filter, GLOBS, NAMES, Piece};
use super::parse;
use crate::label::{Glob, Label, Pattern, Step, glob_matches};

const PIECES: &[Piece] = &[
    Piece::Star,
    Piece::Star,
    Piece::Star,
    Piece::NoneOf { text: "?", bytes: b"" },
    Piece::OneOf { text: "a", bytes: b"a" },
    Piece::OneOf { text: "b", bytes: b"b" },
    Piece::OneOf { text: r"\*", bytes: b"*" },
    Piece::OneOf { text: "[a-c]", bytes: b"abc" },
    Piece::OneOf { text: "[]a-]", bytes: b"]a-" },
    Piece::OneOf { text: r"[*\]]", bytes: b"*]" },
    Piece::NoneOf { text: "[!-b]", bytes: b"-b" },
];

fn segments(
    choices: &'static [&'static str],
    count: Range<usize>,
) -> impl Strategy<Value = Vec<&'static str>> {
    vec(select(choices), count)
}

fn globs() -> impl Strategy<Value = Vec<Piece>> {
    vec(select(PIECES), 1..6).prop_map(|mut pieces| {
        pieces.dedup_by(|left, right| matches!((left, right), (Piece::Star, Piece::Star)));
        pieces
    })
}

prop_compose! {
    fn filters()(
        method in option::of(select(NAMES)),
        path in option::of(segments(NAMES, 0..4)),
        property in option::weighted(0.8, segments(NAMES, 0..4)),
        pattern in option::of(segments(GLOBS, 0..6)),
    ) -> Filter {
        Filter { method, path, property, pattern }
    }
}

/// Text that is dense in special characters, bare or as part of a signal filter.
fn noise() -> impl Strategy<Value = String> {
    let text = r#"[ab*?\[\]!^:=\\./>{}"% \n\x00é-]{0,8}|[ab*\[\]\\./-]{0,12}|(?s:.{0,60})"#;
    (text, 0..4).prop_map(|(text, form)| match form {
        0 => serde_json::json!({ "pattern": text, "property": "a" }).to_string(),
        1 => serde_json::json!({ text: "a" }).to_string(),
        _ => text,
    })
}

/// Asserts what `Step` and `Pattern::alternatives` promise to the trie.
fn assert_well_formed(pattern: &Pattern) {
    let alternatives = pattern.alternatives();
    assert_eq!(alternatives.iter().collect::<HashSet<_>>().len(), alternatives.len());
    for steps in alternatives {
        assert!(!matches!(steps[..], [] | [.., Step::Skip]), "{steps:?}");
        for pair in steps.windows(2) {
            let is_misplaced =
                matches!(pair, [Step::Rest, _] | [Step::Skip, Step::Skip | Step::Rest]);
            assert!(!is_misplaced, "{steps:?}");
        }
        for step in steps {
            if let Step::Literal(bytes) = step {
                assert!(!bytes.is_empty() && !bytes.contains(&b'.'), "{steps:?}");
            }
        }
    }
}

fn label_of(names: &[&str]) -> String {
    names.join("/").replace('.', "%2E").replace('/', ".")
}

fn patterns() -> impl Strategy<Value = Pattern> {
    let dotted = segments(GLOBS, 1..7).prop_map(|globs| globs.join("."));
    prop_oneof![dotted, filters().prop_map(|filter| filter.to_json())].prop_map(|text| parse(&text))
}

fn has_literals_of(glob: &Glob, segment: &[u8]) -> bool {
    let runs = glob.literal_runs();
    let [first, inner @ .., last] = &runs[..] else { return false };
    let middle = segment.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
    let rest = middle.and_then(|middle| {
        inner.iter().try_fold(middle, |rest, run| {
            Some(&rest[memchr::memmem::find(rest, run)? + run.len()..])
        })
    });
    rest.is_some()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn globs_agree_with_the_model(
        pieces in globs(),
        candidates in vec(vec(select(&b"aabbc*]-"[..]), 1..7), 20),
    ) {
        let pattern = parse(&pieces.iter().map(Piece::text).collect::<String>());
        let step = &pattern.alternatives()[0][0];
        for segment in candidates {
            let expected = model::glob_matches(&pieces, &segment);
            prop_assert_eq!(step.accepts(&segment), expected, "{}", segment.escape_ascii());
            if let Step::Glob(glob) = step && expected {
                prop_assert!(has_literals_of(glob, &segment), "{}", segment.escape_ascii());
            }
        }
    }

    #[test]
    fn patterns_agree_with_the_model(
        mut globs in segments(GLOBS, 1..7),
        last in option::weighted(0.2, Just(">")),
        labels in vec(segments(NAMES, 1..8), 20),
    ) {
        globs.extend(last);
        let pattern = parse(&globs.join("."));
        assert_well_formed(&pattern);
        for names in labels {
            let label = label_of(&names);
            let expected = model::pattern_matches(&globs, &names);
            prop_assert_eq!(pattern.matches(&label), expected, "{}", label);
        }
    }

    #[test]
    fn signal_filters_agree_with_the_model(
        filter in filters(),
        signals in vec((segments(NAMES, 0..5), select(NAMES)), 10),
    ) {
        let pattern = parse(&filter.to_json());
        assert_well_formed(&pattern);
        for (start, method) in signals {
            // Few random paths end with the property, so try each with it appended as well.
            let extended = [&start, filter.property.as_deref().unwrap_or_default()].concat();
            for path in [start, extended] {
                let label = Label::signal(&path.join("/"), method).unwrap();
                let expected = filter.matches(&path, method);
                prop_assert_eq!(pattern.matches(label.as_str()), expected, "{}", label);
            }
        }
    }

    #[test]
    fn a_pattern_matches_below_a_prefix_exactly_when_a_remainder_does(
        pattern in patterns(),
        prefix in segments(NAMES, 1..4),
        labels in vec(segments(NAMES, 1..5), 40),
    ) {
        let prefix: Label = label_of(&prefix).parse().unwrap();
        // By way of their text, as a sub-broker gets them.
        let remainders = pattern.split(&prefix);
        let remainders: Vec<_> = remainders.iter().map(|it| parse(it.as_str())).collect();
        for label in labels.iter().map(|names| label_of(names)) {
            let below = remainders.iter().any(|remainder| remainder.matches(&label));
            prop_assert_eq!(below, pattern.matches(&format!("{prefix}.{label}")), "{}", label);
        }
    }

    #[test]
    fn any_text_compiles_or_is_refused_in_one_printable_line(text in noise()) {
        match Pattern::parse(&text) {
            Ok(pattern) => {
                assert_well_formed(&pattern);
                prop_assert_eq!(pattern.to_string(), text);
            }
            Err(error) => {
                let message = error.to_string();
                prop_assert!(message.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{message}");
                prop_assert!(message.len() <= 400 && message.contains("; "), "{message}");
            }
        }
    }

    #[test]
    fn a_leading_star_never_loses_a_match_even_on_unchecked_text(
        glob in vec(select(&b"a*?[]!-\\\xff"[..]), 0..8),
        segment in vec(select(&b"aa]\xff"[..]), 0..4),
    ) {
        let matched = glob_matches(&glob, &segment);
        let matched_with_star = glob_matches(&[b"*", &glob[..]].concat(), &segment);
        prop_assert!(matched_with_star || !matched);
    }
}
