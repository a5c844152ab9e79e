//! A workload's labels, rendered once, and the patterns that subscribe to them.

use std::{hint, iter};

use fastrand::Rng;

use super::workload::{LABEL_DIGITS, LabelStyle, Workload};

const VOCABULARY_WORDS: usize = 4096;

/// Every label of a workload, by number.
pub struct Labels {
    text: Vec<u8>,
    /// Label `n` lies between bounds `n` and `n + 1`.
    bounds: Vec<u32>,
}

impl Labels {
    pub fn new(workload: &Workload) -> Self {
        let mut rng = Rng::with_seed(workload.seed);
        let vocabulary: Vec<String> =
            iter::repeat_with(|| (0..rng.usize(1..=20)).map(|_| rng.lowercase()).collect())
                .take(VOCABULARY_WORDS)
                .collect();
        let mut labels = Self { text: Vec::new(), bounds: vec![0] };
        for number in 0..workload.labels {
            let label = match workload.label_style {
                LabelStyle::Quotes => quote_label(number),
                LabelStyle::Uneven => uneven_label(number, &vocabulary, &mut rng),
            };
            labels.text.extend_from_slice(label.as_bytes());
            labels.bounds.push(labels.text.len() as u32);
        }
        labels
    }

    #[inline]
    pub fn get(&self, number: u32) -> &[u8] {
        let number = number as usize;
        &self.text[self.bounds[number] as usize..self.bounds[number + 1] as usize]
    }

    /// Brings these labels into cache. In a loop this tight, their misses overlap.
    pub fn preload(&self, numbers: impl Iterator<Item = u32>) {
        let ends =
            numbers.map(|number| self.get(number)).map(|text| text[0] ^ text[text.len() - 1]);
        hint::black_box(ends.fold(0, |all, ends| all ^ ends));
    }

    /// Draws a pattern that matches this label and no other: in ten, six are literal, two have an
    /// inner `*`, one a final `*` and one a `>`. None hides the segment with the label's number.
    pub fn pattern(&self, number: u32, rng: &mut Rng) -> Vec<u8> {
        let mut segments: Vec<&[u8]> = self.get(number).split(|byte| *byte == b'.').collect();
        let last = segments.len() - 1;
        let numbered = segments
            .iter()
            .rposition(|segment| segment.last().is_some_and(u8::is_ascii_digit))
            .expect("every label holds its number");
        match rng.u8(..10) {
            0 | 1 if numbered == 1 => segments[0] = b"*",
            0 | 1 => segments[rng.usize(1..numbered)] = b"*",
            2 if numbered < last => segments[last] = b"*",
            3 if numbered < last => {
                segments.truncate(numbered + 1);
                segments.push(b">");
            }
            _ => {}
        }
        segments.join(&b'.')
    }
}

/// A workload's lasting subscriptions: each one's client, label number and pattern.
pub fn subscriptions(
    workload: &Workload,
    labels: &Labels,
    rng: &mut Rng,
) -> impl Iterator<Item = (usize, u32, Vec<u8>)> {
    let assignment = workload.assignment();
    (0..assignment.subscribed_labels)
        .flat_map(move |label| assignment.of(label).map(move |client| (client, label)))
        .map(move |(client, label)| (client, label, labels.pattern(label, rng)))
}

pub fn quote_label(number: u32) -> String {
    format!("md.v{}.s{number:0LABEL_DIGITS$}.quote", number % 8)
}

fn uneven_label(number: u32, vocabulary: &[String], rng: &mut Rng) -> String {
    let length = rng.usize(2..=10);
    // As in a real hierarchy, there are few choices near the root and many further down.
    let mut segments: Vec<String> = (0..length)
        .map(|depth| vocabulary[rng.usize(..vocabulary.len().min(4 << (2 * depth)))].clone())
        .collect();
    segments[rng.usize(1..length)] += &format!("{number:0LABEL_DIGITS$}");
    segments.join(".")
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::super::workload::Preset;
    use super::*;

    fn matches(pattern: &[u8], label: &[u8]) -> bool {
        let mut segments = label.split(|byte| *byte == b'.');
        for wanted in pattern.split(|byte| *byte == b'.') {
            match segments.next() {
                Some(_) if wanted == b">" => return true,
                Some(segment) if wanted == b"*" || wanted == segment => {}
                _ => return false,
            }
        }
        segments.next().is_none()
    }

    #[test]
    fn quote_patterns_come_in_the_stated_shares() {
        let labels = Labels::new(&Workload { labels: 124, ..Preset::Select.workload() });
        let mut rng = Rng::with_seed(1);
        let mut drawn = BTreeMap::<String, u32>::new();
        for _ in 0..10_000 {
            *drawn.entry(String::from_utf8(labels.pattern(123, &mut rng)).unwrap()).or_default() +=
                1;
        }
        let tenths: Vec<_> = drawn.iter().map(|(text, n)| (&**text, (n + 500) / 1000)).collect();
        let stated = [
            ("md.*.s0000123.quote", 2),
            ("md.v3.s0000123.*", 1),
            ("md.v3.s0000123.>", 1),
            ("md.v3.s0000123.quote", 6),
        ];
        assert_eq!(tenths, stated);
    }

    #[test]
    fn a_pattern_matches_its_own_label_alone() {
        for preset in [Preset::Select, Preset::Mixed] {
            let labels = Labels::new(&Workload { labels: 300, ..preset.workload() });
            let mut rng = Rng::with_seed(1);
            for number in 0..300 {
                let pattern = labels.pattern(number, &mut rng);
                let matched = (0..300).filter(|other| matches(&pattern, labels.get(*other)));
                assert!(matched.eq([number]), "{}", pattern.escape_ascii());
            }
        }
    }

    #[test]
    fn uneven_labels_have_two_to_ten_segments() {
        let labels = Labels::new(&Workload { labels: 1000, ..Preset::Mixed.workload() });
        let segments = |number| labels.get(number).split(|byte| *byte == b'.').count();
        assert_eq!((0..1000).map(segments).collect::<BTreeSet<_>>(), (2..=10).collect());
    }
}
