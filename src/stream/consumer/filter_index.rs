//! Finds the consumers whose filters may select a subject.

use super::set::ConsumerId;
use crate::label::{Pattern, PatternLimits};
use crate::router::{MatchKey, Matcher};

#[derive(Default)]
pub(super) struct FilterIndex {
    /// Made for the first filter, since many streams have none.
    matcher: Option<Box<Matcher<ConsumerId>>>,
    /// Those without a filter, and those with one that the matcher cannot take.
    unindexed: Vec<ConsumerId>,
}

impl FilterIndex {
    /// Returns what [`remove`](Self::remove) needs.
    pub(super) fn insert(&mut self, id: ConsumerId, filters: &[String]) -> Vec<MatchKey> {
        let mut insert = |filter: &String| {
            let pattern = Pattern::from_subject(filter, PatternLimits::default()).ok()?;
            self.matcher.get_or_insert_default().insert(pattern, id).ok()
        };
        let keys: Vec<_> = filters.iter().filter_map(&mut insert).collect();
        if keys.is_empty() || keys.len() < filters.len() {
            self.unindexed.push(id);
        }
        keys
    }

    pub(super) fn remove(&mut self, id: ConsumerId, keys: &[MatchKey]) {
        self.unindexed.retain(|&other| other != id);
        if let Some(matcher) = &mut self.matcher {
            keys.iter().for_each(|&key| _ = matcher.remove(key));
        }
        self.matcher.take_if(|matcher| matcher.is_empty());
    }

    /// Appends them to `ids`, some perhaps twice.
    #[inline]
    pub(super) fn find(&self, subject: &[u8], ids: &mut Vec<ConsumerId>) {
        ids.extend_from_slice(&self.unindexed);
        if let Some(matcher) = &self.matcher {
            matcher.for_each_candidate(subject, |&id| ids.push(id));
        }
    }
}
