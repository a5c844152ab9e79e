//! Which of the history's messages a recorder was owed.
//!
//! Its subjects may have changed while it lagged, so each message is matched against those that
//! were in force when it was routed.

use std::cell::OnceCell;
use std::collections::VecDeque;

use crate::history::{Entry, History, Offset, Track};
use crate::label::Pattern;
use crate::router::Matcher;

/// What a lagging recorder lost under still earlier subjects is not read again.
const VERSIONS_MAX: usize = 16;

struct Version {
    patterns: Vec<Pattern>,
    /// Made when it is first needed, which for most streams is never.
    matcher: OnceCell<Matcher<()>>,
    /// The first generation of the trie that had it.
    generation: u64,
    /// Where each track ended once it was in force. Entries keep only the low bits of their
    /// generations, which come round again, so those settle only what lies before these.
    heads: Vec<Offset>,
}

impl Version {
    fn matcher(&self) -> &Matcher<()> {
        self.matcher.get_or_init(|| {
            let mut matcher = Matcher::new();
            // One that does not fit selects nothing, so its messages are reported as unrecorded.
            self.patterns.iter().for_each(|it| _ = matcher.insert(it.clone(), ()));
            matcher
        })
    }
}

/// The newest comes first.
#[derive(Default)]
pub(super) struct Selection(VecDeque<Version>);

impl Selection {
    /// Says that these are in force on every thread, from that generation of the trie on.
    pub(super) fn add(&mut self, patterns: Vec<Pattern>, generation: u64, history: &History) {
        if self.0.front().is_none_or(|newest| newest.patterns != patterns) {
            let heads = history.heads();
            self.0.push_front(Version { patterns, matcher: OnceCell::new(), generation, heads });
            self.0.truncate(VERSIONS_MAX);
        }
    }

    /// A bit for each of up to 64 entries that it selects. `labels` are theirs.
    pub(super) fn select(&self, track: Track, entries: &[Entry<'_>], labels: &[&[u8]]) -> u64 {
        let (mut selected, mut undecided) = (0u64, entries.len());
        for version in &self.0 {
            // Generations never fall along a track.
            let earlier = entries[..undecided].partition_point(|entry| {
                entry.offset < version.heads[track] && !entry.is_since(version.generation)
            });
            if earlier < undecided {
                let select = |index: usize, _: &()| selected |= 1u64 << (earlier + index);
                version.matcher().for_each_match(&labels[earlier..undecided], select);
            }
            undecided = earlier;
        }
        selected
    }
}
