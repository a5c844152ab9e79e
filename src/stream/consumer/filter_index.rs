//! Finds the consumers whose filters may select a subject.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::set::ConsumerId;
use crate::label::{Pattern, PatternLimits, has_wildcard};
use crate::router::{MatchKey, Matcher};

#[derive(Default)]
pub(super) struct FilterIndex {
    /// Most filters have no wildcard, and one look-up is several times cheaper than a walk.
    literals: HashMap<Box<[u8]>, SmallVec<[ConsumerId; 4]>, ahash::RandomState>,
    /// It exists only while it has a filter.
    wildcards: Option<Box<Matcher<ConsumerId>>>,
    /// Those without a filter, and those with one that the matcher cannot take.
    unindexed: Vec<ConsumerId>,
}

impl FilterIndex {
    /// Returns the keys that [`remove`](Self::remove) needs.
    pub(super) fn insert(&mut self, id: ConsumerId, filters: &[String]) -> Vec<MatchKey> {
        let (mut keys, mut is_indexed) = (Vec::new(), !filters.is_empty());
        for filter in filters {
            if has_wildcard(filter.as_bytes()) {
                let pattern = Pattern::from_subject(filter, PatternLimits::default()).ok();
                let key = pattern
                    .and_then(|it| self.wildcards.get_or_insert_default().insert(it, id).ok());
                is_indexed &= key.is_some();
                keys.extend(key);
            } else {
                self.literals.entry(filter.as_bytes().into()).or_default().push(id);
            }
        }
        self.unindexed.extend((!is_indexed).then_some(id));
        keys
    }

    pub(super) fn remove(&mut self, id: ConsumerId, filters: &[String], keys: &[MatchKey]) {
        for filter in filters.iter().map(String::as_bytes) {
            let Some(ids) = self.literals.get_mut(filter) else { continue };
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.literals.remove(filter);
            }
        }
        if let Some(matcher) = &mut self.wildcards {
            keys.iter().for_each(|&key| _ = matcher.remove(key));
        }
        self.wildcards.take_if(|matcher| matcher.is_empty());
        self.unindexed.retain(|&other| other != id);
    }

    /// Appends them to `ids`, some perhaps twice.
    #[inline]
    pub(super) fn find(&self, subject: &[u8], ids: &mut Vec<ConsumerId>) {
        ids.extend_from_slice(&self.unindexed);
        if let Some(found) = self.literals.get(subject) {
            ids.extend_from_slice(found);
        }
        if let Some(matcher) = &self.wildcards {
            matcher.for_each_candidate(subject, |&id| ids.push(id));
        }
    }
}
