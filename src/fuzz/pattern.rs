//! Each line of the input is tried as a pattern or a signal filter, and as a label.

use super::{assert_one_line, model};
use crate::label::{Label, Pattern, includes, may_overlap};
use crate::link::widen::widen_all;
use crate::mount::spelling::as_pattern;
use crate::router::Matcher;

const LINES_MAX: usize = 10;
/// The model takes time that grows as the cube of this.
const MODELLED_BYTES_MAX: usize = 48;

/// The model, the pattern and the trie agree, and so does all that is derived from a pattern.
pub fn check(input: &[u8]) -> usize {
    let text = String::from_utf8_lossy(input);
    let (mut patterns, mut labels) = (Vec::new(), Vec::new());
    for line in text.split('\n').take(LINES_MAX) {
        patterns.extend(Pattern::parse(line).inspect_err(|error| assert_one_line(error)));
        let label = line.parse::<Label>().inspect_err(|error| assert_one_line(error));
        assert_eq!(label.is_ok(), model::is_label(line, 1024, 64));
        labels.extend(label);
    }
    let mut matches = 0;
    for label in &labels {
        let (hits, misses): (Vec<_>, Vec<_>) =
            patterns.iter().partition(|pattern| check_pair(pattern, label));
        check_relations(&hits, &misses);
        matches += hits.len();
    }
    check_trie(&patterns, &labels);
    matches
}

fn check_pair(pattern: &Pattern, label: &Label) -> bool {
    let (label, is_match) = (label.as_str(), pattern.matches(label.as_str()));
    if label.len() <= MODELLED_BYTES_MAX {
        let modelled = model::pattern_matches(pattern.as_str(), label);
        assert_ne!(modelled, Some(!is_match), "{pattern} and {label}");
    }
    if is_match {
        let covers = |subject: &Vec<u8>| model::subject_matches(subject, label.as_bytes());
        assert!(widen_all(pattern.alternatives()).iter().any(covers), "{pattern} and {label}");
    }
    let dots: Vec<_> = label.match_indices('.').map(|(at, _)| at).collect();
    if let Some(&dot) = dots.get(label.len() % dots.len().max(1)) {
        check_mount(pattern, &label[..dot].parse().unwrap(), &label[dot + 1..], is_match);
    }
    is_match
}

/// The law of mounts, by way of the text that a sub-broker gets.
fn check_mount(pattern: &Pattern, prefix: &Label, below: &str, is_match: bool) {
    let remainders = pattern.split(prefix);
    assert_eq!(remainders.iter().any(|remainder| remainder.matches(below)), is_match);
    for remainder in remainders {
        let sent = String::from_utf8(as_pattern(&remainder.alternatives()[0])).unwrap();
        let received = Pattern::parse(&sent).unwrap();
        if sent == remainder.as_str() {
            assert_eq!(received.matches(below), remainder.matches(below), "{sent}");
        } else {
            assert!(received.matches(below) || !remainder.matches(below), "{sent}");
        }
    }
}

/// Permissions rest on these two. One label matches the `hits`, and not the `misses`.
fn check_relations(hits: &[&Pattern], misses: &[&Pattern]) {
    for hit in hits {
        let [steps] = hit.alternatives() else { continue };
        let overlaps =
            |other: &&Pattern| other.alternatives().iter().any(|it| may_overlap(it, steps));
        assert!(hits.iter().all(overlaps), "{hit}");
        assert!(!misses.iter().flat_map(|it| it.alternatives()).any(|it| includes(it, steps)));
    }
}

fn check_trie(patterns: &[Pattern], labels: &[Label]) {
    let mut matcher = Matcher::new();
    let mut entries: Vec<_> = (patterns.iter().enumerate())
        .map(|(index, pattern)| (index, matcher.insert(pattern.clone(), index).unwrap()))
        .collect();
    let texts: Vec<_> = labels.iter().map(Label::as_str).collect();
    while !entries.is_empty() {
        let (mut found, mut expected) = (Vec::new(), Vec::new());
        matcher.for_each_match(&texts, |label, &pattern| found.push((label, pattern)));
        found.sort_unstable();
        for (label, text) in texts.iter().enumerate() {
            let hits = entries.iter().filter(|(index, _)| patterns[*index].matches(text));
            expected.extend(hits.map(|&(index, _)| (label, index)));
        }
        assert_eq!(found, expected);
        for (index, key) in entries.drain(..entries.len().div_ceil(2)) {
            assert_eq!(matcher.remove(key), Some(index));
        }
    }
    assert!(texts.iter().all(|text| matcher.matches(text).is_empty()));
}
