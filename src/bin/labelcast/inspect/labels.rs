//! Counts labels in bounded memory, and keeps the commonest when there are too many.

use ahash::AHashMap;
use serde::Serialize;

/// What an entry costs beyond its label: its slot in a table that may be half empty, and the
/// allocator's header.
const OVERHEAD_BYTES: usize = 64;

pub struct LabelCounts {
    counts: AHashMap<Box<str>, u64>,
    bytes: usize,
    bytes_max: usize,
    /// How far below the truth any count may be.
    pub undercount_max: u64,
}

#[derive(Serialize)]
pub struct LabelCount {
    pub label: Box<str>,
    pub messages: u64,
}

impl LabelCounts {
    pub fn new(bytes_max: usize) -> Self {
        Self { counts: AHashMap::new(), bytes: 0, bytes_max, undercount_max: 0 }
    }

    pub fn add(&mut self, label: &str) {
        if let Some(count) = self.counts.get_mut(label) {
            *count += 1;
            return;
        }
        if self.bytes > self.bytes_max {
            while self.bytes > self.bytes_max / 4 * 3 {
                self.forget_rarer_half();
            }
        }
        self.bytes += label.len() + OVERHEAD_BYTES;
        self.counts.insert(label.into(), 1);
    }

    /// How many different labels there were, unless some were forgotten.
    pub fn distinct(&self) -> Option<usize> {
        (self.undercount_max == 0).then_some(self.counts.len())
    }

    /// Ties are in the order of their bytes.
    pub fn commonest(self, count: usize) -> Vec<LabelCount> {
        let entries = self.counts.into_iter();
        let mut all: Vec<_> =
            entries.map(|(label, messages)| LabelCount { label, messages }).collect();
        all.sort_unstable_by(|a, b| {
            b.messages.cmp(&a.messages).then_with(|| a.label.cmp(&b.label))
        });
        all.truncate(count);
        all
    }

    fn forget_rarer_half(&mut self) {
        let mut counts: Vec<_> = self.counts.values().copied().collect();
        let (_, &mut median, _) = counts.select_nth_unstable((self.counts.len() - 1) / 2);
        self.counts.retain(|_, count| *count > median);
        self.bytes = self.counts.keys().map(|label| label.len() + OVERHEAD_BYTES).sum();
        self.undercount_max += median;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn past_the_limit_the_commonest_remain_and_the_error_is_as_stated() {
        let mut random = fastrand::Rng::with_seed(0xFEED);
        let (mut counts, mut truth) = (LabelCounts::new(10_000), HashMap::<String, u64>::new());
        for step in 0..20_000 {
            // The commonest label first comes long after the table has filled.
            let label = match step > 10_000 && random.bool() {
                true => "late".into(),
                false => (random.u32(..2_000) * random.u32(..2_000) / 2_000).to_string(),
            };
            counts.add(&label);
            *truth.entry(label).or_default() += 1;
            assert!(counts.bytes <= 10_000 + 4 + OVERHEAD_BYTES);
        }
        assert_eq!(counts.distinct(), None);
        let undercount_max = counts.undercount_max;
        let listed = counts.commonest(usize::MAX);
        assert!(&*listed[0].label == "late" && undercount_max < truth["late"] / 4);
        for (label, count) in truth {
            let found = listed.iter().find(|entry| *entry.label == label);
            let error = count - found.map_or(0, |entry| entry.messages);
            assert!(error <= undercount_max, "{label}");
        }
    }
}
