//! Where in the sorted table some patterns' labels lie, and which of those they match.

use std::ops::Range;

use crate::label::{Pattern, PatternLimits, Step, steps_match};
use crate::router::interest::Interest;
use crate::router::trie::{Builder, Trie, Walk};

/// More patterns than this are worth a trie.
const DIRECT_MAX: usize = 4;
/// A producer compares a label with no more prefixes than this.
const PREFIXES_MAX: usize = 8;

#[derive(Default)]
pub(crate) struct Scope {
    text: Vec<u8>,
    /// In order, and no label is in two of them.
    spans: Vec<(Range<usize>, Extent)>,
    test: Test,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extent {
    /// The labels that begin with the text.
    Prefix,
    /// The text is the whole label.
    Literal,
}

#[derive(Default)]
enum Test {
    /// Every label of the spans matches.
    #[default]
    None,
    Direct(Vec<Vec<Step>>),
    Trie(Trie),
}

impl Scope {
    /// Takes the alternatives of all the patterns.
    pub(crate) fn new<'a>(alternatives: impl IntoIterator<Item = &'a Vec<Step>>) -> Self {
        let all: Vec<_> = alternatives.into_iter().collect();
        let mut starts: Vec<_> = all.iter().map(|steps| start_of(steps)).collect();
        starts.sort_unstable();
        starts.dedup_by(|next, kept| {
            next == kept || kept.1 == Extent::Prefix && next.0.starts_with(&kept.0)
        });
        let (mut text, mut spans) = (Vec::new(), Vec::with_capacity(starts.len()));
        for (start, extent) in starts {
            spans.push((text.len()..text.len() + start.len(), extent));
            text.extend(start);
        }
        let is_decided_by_start =
            |steps: &&Vec<Step>| steps.iter().all(|it| matches!(it, Step::Literal(_) | Step::Rest));
        let test = if all.iter().all(is_decided_by_start) {
            Test::None
        } else if all.len() <= DIRECT_MAX {
            Test::Direct(all.into_iter().cloned().collect())
        } else {
            Test::Trie(trie_of(all))
        };
        Self { text, spans, test }
    }

    /// Takes a linked server's subjects, with spaces between them.
    pub(crate) fn of_subjects(subjects: &[u8], limits: PatternLimits) -> Self {
        Self::new(&Interest::alternatives_of_all(subjects, limits))
    }

    /// About the memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        self.text.len() + 128 * self.spans.len()
    }

    pub(super) fn span(&self, index: usize) -> Option<(&[u8], Extent)> {
        self.spans.get(index).map(|(range, extent)| (&self.text[range.clone()], *extent))
    }

    /// For a label in one of its spans.
    #[inline]
    pub(super) fn matches(&self, label: &[u8], walk: &mut Walk) -> bool {
        match &self.test {
            Test::None => true,
            Test::Direct(all) => all.iter().any(|steps| steps_match(steps, label)),
            Test::Trie(trie) => {
                walk.run(trie, &[label], |label| label);
                walk.matched(0)
            }
        }
    }
}

/// How the labels of some patterns begin.
pub(super) struct Prefixes(Vec<Vec<u8>>);

impl Prefixes {
    pub(super) fn of(patterns: &[Pattern]) -> Self {
        let all = patterns.iter().flat_map(Pattern::alternatives);
        let mut starts: Vec<_> = all.map(|steps| start_of(steps).0).collect();
        starts.sort_unstable();
        loop {
            starts.dedup_by(|next, kept| next.starts_with(kept));
            if starts.len() <= PREFIXES_MAX {
                return Self(starts);
            }
            let longest = starts.iter().map(Vec::len).max().unwrap_or_default();
            starts.iter_mut().for_each(|start| start.truncate(longest - 1));
        }
    }

    #[inline]
    pub(super) fn admit(&self, label: &[u8]) -> bool {
        // They are short, so a loop is cheaper than a call.
        let begins = |start: &Vec<u8>| {
            start.len() <= label.len() && start.iter().zip(label).all(|(a, b)| a == b)
        };
        self.0.iter().any(begins)
    }
}

pub(super) fn trie_of<'a>(alternatives: impl IntoIterator<Item = &'a Vec<Step>>) -> Trie {
    let mut builder = Builder::new();
    builder.globs_per_anchor_max = usize::MAX;
    for steps in alternatives {
        builder.insert(std::slice::from_ref(steps), 0).expect("it has no limit");
    }
    builder.trie()
}

/// The text with which all of a pattern's labels begin.
fn start_of(steps: &[Step]) -> (Vec<u8>, Extent) {
    let mut text = Vec::new();
    for step in steps {
        match step {
            Step::Literal(segment) => text.extend(segment.iter().chain(b".")),
            Step::Glob(glob) => {
                text.extend(glob.literal_runs().swap_remove(0));
                return (text, Extent::Prefix);
            }
            Step::Any | Step::Skip | Step::Rest => return (text, Extent::Prefix),
        }
    }
    text.pop();
    (text, Extent::Literal)
}
