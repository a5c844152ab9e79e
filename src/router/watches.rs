//! Tells another thread whether anyone subscribes to a subject.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering;

/// Whether there is a literal subscription to a subject, in a given queue group or in none.
pub(crate) struct Watch {
    subject: Box<[u8]>,
    pub(super) queue_group: Option<Box<[u8]>>,
    has_interest: AtomicBool,
    /// Set when that changes. Many watches share it, so that their owner need not poll each.
    news: Arc<AtomicBool>,
}

impl Watch {
    #[cfg(feature = "streams")]
    pub(crate) fn new(subject: &[u8], queue_group: Option<&[u8]>, news: Arc<AtomicBool>) -> Self {
        let (subject, queue_group) = (subject.into(), queue_group.map(Into::into));
        Self { subject, queue_group, has_interest: AtomicBool::new(false), news }
    }

    #[cfg(feature = "streams")]
    pub(crate) fn has_interest(&self) -> bool {
        self.has_interest.load(Ordering::Acquire)
    }

    /// Returns whether that is news.
    pub(super) fn set_interest(&self, has_interest: bool) -> bool {
        // Pairs with `has_interest`, whose caller goes on to load the trie that has the subscription.
        let is_news = self.has_interest.swap(has_interest, Ordering::Release) != has_interest;
        if is_news {
            // Pairs with the owner's Acquire: once it has taken the news, it sees the change.
            self.news.store(true, Ordering::Release);
        }
        is_news
    }
}

#[derive(Default)]
pub(super) struct Watches {
    by_subject: HashMap<Box<[u8]>, Vec<Arc<Watch>>, ahash::RandomState>,
    /// Watched subjects whose subscriptions have changed.
    stale: HashSet<Box<[u8]>>,
}

impl Watches {
    pub(super) fn add(&mut self, watch: Arc<Watch>) {
        self.stale.insert(watch.subject.clone());
        self.by_subject.entry(watch.subject.clone()).or_default().push(watch);
    }

    pub(super) fn remove(&mut self, watch: &Arc<Watch>) {
        let Some(watches) = self.by_subject.get_mut(&watch.subject) else { return };
        watches.retain(|other| !Arc::ptr_eq(other, watch));
        if watches.is_empty() {
            self.by_subject.remove(&watch.subject);
        }
    }

    /// Notes that a subscription to `subject` has begun or ended.
    pub(super) fn touch(&mut self, subject: &[u8]) {
        if self.by_subject.contains_key(subject) {
            self.stale.insert(subject.into());
        }
    }

    pub(super) fn take_stale(&mut self) -> Vec<(Box<[u8]>, Arc<Watch>)> {
        let stale = std::mem::take(&mut self.stale);
        let watches = stale.iter().filter_map(|subject| self.by_subject.get(subject)).flatten();
        watches.map(|watch| (watch.subject.clone(), Arc::clone(watch))).collect()
    }
}
