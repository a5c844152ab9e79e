//! The messages that one subscription is owed.

use std::collections::{HashSet, VecDeque};

use anyhow::{Result, bail, ensure};

use crate::harness::soak::labels::{Filter, Label};
use crate::harness::soak::traffic::Sent;

/// A message that races a change may be matched by the old patterns or by the new. But each
/// source has one point at which the change takes effect, and what arrives shows where that was.
#[derive(Clone, Copy, PartialEq)]
enum Due {
    Always,
    Before { change: u32 },
    After { change: u32 },
}

#[derive(Default)]
struct Queue {
    owed: VecDeque<(Sent, Due)>,
    /// The last change that is known to have taken effect for this source.
    change_seen: u32,
}

/// What looking through a queue has found.
#[derive(Default)]
pub struct Found {
    /// Messages that raced a change, and turned out to match.
    pub matched: u64,
    /// Messages that matched, and did not come.
    pub missed: u64,
    pub first_missed: Option<Sent>,
}

#[derive(Default)]
pub struct Subscription {
    filters: Vec<Filter>,
    /// What they become, by the time of the next PONG.
    next_filters: Option<Vec<Filter>>,
    changes: u32,
    queues: [Queue; 3],
    /// The labels whose newest message so far did not come.
    pub stale: HashSet<Label>,
}

impl Subscription {
    pub fn begin_change(&mut self, filters: Vec<Filter>) {
        self.next_filters = Some(filters);
        self.changes += 1;
    }

    /// Returns whether it has any pattern left.
    pub fn end_change(&mut self) -> bool {
        if let Some(filters) = self.next_filters.take() {
            self.filters = filters;
        }
        !self.filters.is_empty()
    }

    /// Returns how many of the messages are sure to match.
    pub fn expect(&mut self, messages: &[Sent]) -> u64 {
        let (change, mut certain) = (self.changes, 0);
        for &sent in messages {
            let matches = |filters: &[Filter]| filters.iter().any(|it| it.matches(sent.label));
            let before = matches(&self.filters);
            let due = match (before, self.next_filters.as_deref().map_or(before, matches)) {
                (false, false) => continue,
                (true, true) => Due::Always,
                (true, false) => Due::Before { change },
                (false, true) => Due::After { change },
            };
            certain += u64::from(due == Due::Always);
            self.queues[sent.label.source() as usize].owed.push_back((sent, due));
        }
        certain
    }

    /// Checks a message off, with those of its source that should have come before it.
    pub fn deliver(&mut self, sent: Sent) -> Result<Found> {
        let (queue, mut found) = (&mut self.queues[sent.label.source() as usize], Found::default());
        queue.pass_over(sent.number, &mut found, &mut self.stale);
        let Sent { number, label } = sent;
        let Some((_, due)) = queue.owed.pop_front_if(|(owed, _)| *owed == sent) else {
            bail!("message {number} ({label}) came twice, out of order, or without matching");
        };
        match due {
            Due::Always => {}
            Due::Before { change } => ensure!(
                queue.change_seen < change,
                "message {number} ({label}) matched a pattern that had been replaced"
            ),
            Due::After { change } => queue.change_seen = change,
        }
        found.matched += u64::from(due != Due::Always);
        if !self.stale.is_empty() {
            self.stale.remove(&label);
        }
        Ok(found)
    }

    /// Takes all that has not come for missed.
    pub fn give_up(&mut self) -> Found {
        let mut found = Found::default();
        for queue in &mut self.queues {
            queue.pass_over(u64::MAX, &mut found, &mut self.stale);
        }
        found
    }

    /// A message that is sure to match, and has not come.
    pub fn awaited(&self) -> Option<Sent> {
        let mut owed = self.queues.iter().flat_map(|queue| &queue.owed);
        owed.find(|(_, due)| *due == Due::Always).map(|(sent, _)| *sent)
    }
}

impl Queue {
    fn pass_over(&mut self, until: u64, found: &mut Found, stale: &mut HashSet<Label>) {
        while let Some((sent, due)) = self.owed.pop_front_if(|(sent, _)| sent.number < until) {
            match due {
                Due::Always => {}
                Due::After { change } if self.change_seen >= change => found.matched += 1,
                Due::After { .. } => continue,
                Due::Before { change } => {
                    self.change_seen = change;
                    continue;
                }
            }
            found.missed += 1;
            found.first_missed.get_or_insert(sent);
            stale.insert(sent.label);
        }
    }
}
