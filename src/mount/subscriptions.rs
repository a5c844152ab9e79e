//! Counts who wants each remainder, and works out the least that must be sent.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::{HashMap, HashSet};

pub(crate) type Text = Arc<[u8]>;

/// What was refused is asked for again after a pause, which doubles from the one to the other.
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(500);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(10);
/// Each refused entry adds this to the pause, which bounds the load on the sub-broker.
const RETRY_PAUSE_EACH: Duration = Duration::from_millis(1);

pub(crate) struct SubscriptionTable {
    /// How long a subscription outlasts its last holder.
    linger: Duration,
    entries: HashMap<Text, Entry>,
    /// Entries that have gained their first holder or lost their last.
    changed: HashSet<Text>,
    /// Subscriptions without a holder, in the order in which they end.
    lingering: VecDeque<(Instant, Text)>,
    /// Entries that the sub-broker refused the last time that they were sent.
    refused: HashSet<Text>,
    retry_at: Option<Instant>,
    retry_pause: Duration,
    subscribed: usize,
    next_sid: u64,
}

#[derive(Default)]
struct Entry {
    holders: usize,
    /// Once it has been sent.
    sid: Option<u64>,
    ends: Option<Instant>,
    was_refused: bool,
}

/// What to subscribe to, and only then what to unsubscribe from, each with its sid.
#[derive(Debug, Default)]
pub(crate) struct Difference {
    pub(crate) added: Vec<(Text, u64)>,
    pub(crate) removed: Vec<(Text, u64)>,
}

impl SubscriptionTable {
    pub(crate) fn new(linger: Duration, first_sid: u64) -> Self {
        Self {
            linger,
            entries: HashMap::default(),
            changed: HashSet::default(),
            lingering: VecDeque::new(),
            refused: HashSet::default(),
            retry_at: None,
            retry_pause: RETRY_PAUSE_MIN,
            subscribed: 0,
            next_sid: first_sid,
        }
    }

    /// How many entries have been sent, and not yet taken back.
    pub(crate) fn subscribed(&self) -> usize {
        self.subscribed
    }

    pub(crate) fn count(&mut self, text: Vec<u8>, begins: bool) {
        let text = Text::from(text);
        let entry = self.entries.entry(Arc::clone(&text)).or_default();
        entry.holders = if begins { entry.holders + 1 } else { entry.holders - 1 };
        if entry.holders == 0 && entry.sid.is_none() {
            // So that churn behind a slow sub-broker takes no memory.
            self.entries.remove(&text);
            self.changed.remove(&text);
        } else if entry.holders == usize::from(begins) {
            entry.ends = None;
            self.changed.insert(text);
        }
    }

    /// Has an entry sent again later. Returns whether this is its first refusal.
    pub(crate) fn refuse(&mut self, text: &Text) -> bool {
        let Some(entry) = self.entries.get_mut(text) else { return false };
        self.refused.insert(Arc::clone(text));
        let is_first = !std::mem::replace(&mut entry.was_refused, true);
        if is_first {
            self.retry_pause = RETRY_PAUSE_MIN;
        }
        is_first
    }

    /// When there will be a difference without another change.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.lingering.front().map(|&(ends, _)| ends).into_iter().chain(self.retry_at).min()
    }

    pub(crate) fn take_difference(&mut self, now: Instant) -> Difference {
        let mut difference = Difference::default();
        for text in std::mem::take(&mut self.changed) {
            let entry = self.entries.get_mut(&text).expect("it is removed from both at once");
            if entry.holders == 0 {
                entry.ends = Some(now + self.linger);
                self.lingering.push_back((now + self.linger, text));
            } else if entry.sid.is_none() {
                entry.sid = Some(self.next_sid);
                difference.added.push((text, self.next_sid));
                self.next_sid += 1;
            }
        }
        while let Some((ends, text)) = self.lingering.pop_front_if(|(ends, _)| *ends <= now) {
            if self.entries.get(&text).is_some_and(|entry| entry.ends == Some(ends))
                && let Some(Entry { sid: Some(sid), .. }) = self.entries.remove(&text)
            {
                self.refused.remove(&text);
                difference.removed.push((text, sid));
            }
        }
        self.subscribed = self.subscribed + difference.added.len() - difference.removed.len();
        self.retry(now, &mut difference);
        difference
    }

    fn retry(&mut self, now: Instant, difference: &mut Difference) {
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            let with_sid = |text: Text| self.entries.get(&text)?.sid.map(|sid| (text, sid));
            difference.added.extend(self.refused.drain().filter_map(with_sid));
            self.retry_pause = (self.retry_pause * 2).min(RETRY_PAUSE_MAX);
        } else if !self.refused.is_empty() {
            let pause = self.retry_pause + RETRY_PAUSE_EACH * self.refused.len() as u32;
            self.retry_at.get_or_insert(now + pause);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn what_was_refused_is_sent_again_ever_less_often_until_it_is_taken_or_unwanted() {
        let (mut table, mut now) = (SubscriptionTable::new(Duration::ZERO, 0), Instant::now());
        [b"a", b"b"].into_iter().for_each(|text| table.count(text.into(), true));
        let mut sent = table.take_difference(now).added;
        sent.sort();
        assert!(table.refuse(&sent[0].0) && table.refuse(&sent[1].0));
        table.count(b"b".into(), false);
        for millis in [501, 1001, 2001, 4001, 8001, 10_001, 10_001] {
            assert!(!table.refuse(&sent[0].0));
            assert_eq!(table.take_difference(now).added, []);
            now += Duration::from_millis(millis);
            assert_eq!(table.deadline(), Some(now));
            assert_eq!(table.take_difference(now).added, sent[..1]);
        }
        table.take_difference(now);
        assert_eq!((table.deadline(), table.subscribed()), (None, 1));
    }

    #[test]
    fn the_sub_broker_has_what_is_wanted_and_is_sent_no_more_than_the_difference() {
        for linger in [0, 3].map(Duration::from_secs) {
            let (mut random, mut now) = (fastrand::Rng::with_seed(1), Instant::now());
            let (mut table, mut holders) = (SubscriptionTable::new(linger, 0), Vec::new());
            let (mut below, mut unwanted_since) = (BTreeMap::new(), BTreeMap::new());
            for _ in 0..3000 {
                for _ in 0..random.usize(..4) {
                    let begins = random.usize(..12) >= holders.len();
                    holders.extend(begins.then(|| random.u8(..8)));
                    let at = if begins { holders.len() - 1 } else { random.usize(..holders.len()) };
                    table.count(vec![holders[at]], begins);
                    unwanted_since.remove(&holders[at]);
                    if !begins {
                        holders.swap_remove(at);
                    }
                }
                now += Duration::from_secs(1);
                let Difference { added, removed } = table.take_difference(now);
                for (text, sid) in added {
                    assert!(holders.contains(&text[0]) && below.insert(text[0], sid).is_none());
                }
                for name in below.keys().filter(|name| !holders.contains(name)) {
                    unwanted_since.entry(*name).or_insert(now);
                }
                for (text, sid) in removed {
                    assert_eq!(below.remove(&text[0]), Some(sid));
                    assert_eq!(unwanted_since.remove(&text[0]), Some(now - linger));
                }
                assert!(holders.iter().all(|name| below.contains_key(name)));
                assert!(unwanted_since.values().all(|&since| now < since + linger));
                assert_eq!(table.subscribed(), below.len());
            }
        }
    }
}
