//! The engine's trie, for use on its own.

use std::cell::Cell;
use std::fmt;

use super::trie::{Builder, LABELS_MAX, MatcherFull, Trie, Walk};
use crate::label::{Pattern, has_empty_segment};

/// A walk copies its labels, and may queue a step for each segment.
const TEXT_BYTES_MAX: usize = 64 << 10;

#[derive(Default)]
struct Scratch {
    walk: Walk,
    indexes: Vec<u32>,
}

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

/// Patterns, each with a value, and the means to find those that match a label.
///
/// The time to match follows the label's length and the number of matches, not the number of
/// patterns. Any number of threads may match at once. Text with an empty segment, or of more than
/// 64 KiB, matches nothing.
///
/// ```
/// use labelcast::Matcher;
///
/// let mut matcher = Matcher::new();
/// matcher.insert("md.*.trade".parse()?, "trades")?;
/// let apple = matcher.insert("**.AAPL.*".parse()?, "Apple")?;
/// assert_eq!(matcher.matches("md.AAPL.trade"), [&"trades", &"Apple"]);
///
/// matcher.remove(apple);
/// assert_eq!(matcher.matches("md.AAPL.trade"), [&"trades"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Matcher<T> {
    builder: Builder,
    /// Always the builder's present version. Never sealed, so changes copy nothing.
    trie: Trie,
    values: Vec<Option<T>>,
    /// Apart from the values, which matching reads. Each has the serial number of its key.
    patterns: Vec<(u64, Option<Pattern>)>,
    free: Vec<u32>,
    inserted: u64,
}

/// Names one entry of a [`Matcher`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatchKey {
    index: u32,
    serial: u64,
}

impl<T> Matcher<T> {
    /// An empty matcher.
    pub fn new() -> Self {
        let builder = Builder::new();
        let trie = builder.trie();
        Self {
            builder,
            trie,
            values: Vec::new(),
            patterns: Vec::new(),
            free: Vec::new(),
            inserted: 0,
        }
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.values.len() - self.free.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds an entry. The same pattern may be added any number of times.
    pub fn insert(&mut self, pattern: Pattern, value: T) -> Result<MatchKey, MatcherFull> {
        if self.builder.is_full() {
            return Err(MatcherFull::Memory);
        }
        let index = self.free.last().copied().unwrap_or(self.values.len() as u32);
        let inserted = self.builder.insert(pattern.alternatives(), index);
        self.trie = self.builder.trie();
        inserted?;
        if self.free.pop().is_none() {
            self.values.push(None);
            self.patterns.push((0, None));
        }
        self.inserted += 1;
        self.values[index as usize] = Some(value);
        self.patterns[index as usize] = (self.inserted, Some(pattern));
        Ok(MatchKey { index, serial: self.inserted })
    }

    /// Removes an entry, and returns its value if it was still there.
    pub fn remove(&mut self, key: MatchKey) -> Option<T> {
        let entry =
            self.patterns.get_mut(key.index as usize).filter(|entry| entry.0 == key.serial)?;
        self.builder.remove(entry.1.take()?.alternatives(), key.index);
        self.trie = self.builder.trie();
        self.free.push(key.index);
        self.values[key.index as usize].take()
    }

    /// The value of each entry that matches, once. The order is unspecified.
    pub fn matches(&self, label: &str) -> Vec<&T> {
        let mut values = Vec::new();
        self.for_each_match(&[label], |_, value| values.push(value));
        values
    }

    /// Calls `visit` with a label's index and the value of each entry that matches it, label by
    /// label. It does not allocate in steady state, and is faster for a batch than label by label.
    ///
    /// ```
    /// # let mut matcher = labelcast::Matcher::new();
    /// matcher.insert("px.[A-M]*".parse()?, 7)?;
    /// let mut found = Vec::new();
    /// matcher.for_each_match(&["px.ZM", "px.AAPL"], |index, value| found.push((index, *value)));
    /// assert_eq!(found, [(1, 7)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn for_each_match<'a>(
        &'a self,
        labels: &[impl AsRef<[u8]>],
        mut visit: impl FnMut(usize, &'a T),
    ) {
        // Taken rather than borrowed, so that `visit` may use a matcher too.
        let mut scratch = SCRATCH.take().unwrap_or_default();
        let Scratch { walk, indexes } = &mut *scratch;
        for (number, batch) in labels.chunks(LABELS_MAX).enumerate() {
            walk.run(&self.trie, batch, bounded);
            for (offset, label) in batch.iter().enumerate() {
                if !walk.matched(offset) || has_empty_segment(bounded(label)) {
                    continue;
                }
                walk.collect(&self.trie, offset, indexes);
                indexes.sort_unstable();
                indexes.dedup();
                let values =
                    indexes.iter().filter_map(|&index| self.values[index as usize].as_ref());
                values.for_each(|value| visit(number * LABELS_MAX + offset, value));
            }
        }
        SCRATCH.set((!walk.is_oversized()).then_some(scratch));
    }

    /// Visits the value of each entry that matches, or every value if the text is too long to tell.
    #[cfg(feature = "streams")]
    pub(crate) fn for_each_candidate(&self, label: &[u8], mut visit: impl FnMut(&T)) {
        match label.len() <= TEXT_BYTES_MAX {
            true => self.for_each_match(&[label], |_, value| visit(value)),
            false => self.values.iter().flatten().for_each(visit),
        }
    }
}

/// The text, or none of it if it is too long.
fn bounded(label: &impl AsRef<[u8]>) -> &[u8] {
    Some(label.as_ref()).filter(|text| text.len() <= TEXT_BYTES_MAX).unwrap_or_default()
}

impl<T> Default for Matcher<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: fmt::Debug> fmt::Debug for Matcher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.patterns.iter().zip(&self.values);
        let entries = entries.filter_map(|((_, pattern), value)| {
            Some((pattern.as_ref()?.as_str(), value.as_ref()?))
        });
        f.debug_map().entries(entries).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::label::LABEL_BYTES_CEILING;

    #[test]
    fn a_batch_of_the_longest_texts_matches_and_a_longer_one_does_not() {
        let mut matcher = Matcher::new();
        matcher.insert("*".parse().unwrap(), ()).unwrap();
        let text = "a".repeat(TEXT_BYTES_MAX + 1);
        let labels = [&text[1..]; 5].into_iter().chain([&text[..], "a"]);
        let mut found = Vec::new();
        matcher.for_each_match(&Vec::from_iter(labels), |index, ()| found.push(index));
        assert_eq!(found, [0, 1, 2, 3, 4, 6]);
    }

    #[test]
    fn a_thread_keeps_the_memory_for_labels_and_not_for_longer_text() {
        let mut matcher = Matcher::new();
        matcher.insert("**.zz".parse().unwrap(), ()).unwrap();
        for (bytes, is_kept) in [(LABEL_BYTES_CEILING, true), (2 * LABEL_BYTES_CEILING, false)] {
            let text = format!("{}zz", "a.".repeat(bytes / 2 - 1));
            let mut found = 0;
            matcher.for_each_match(&[&text; LABELS_MAX], |_, ()| found += 1);
            assert_eq!((found, SCRATCH.take().is_some()), (LABELS_MAX, is_kept));
        }
    }
}
