//! Gaps on their way from a receiver, which may not log, to the control thread.

use arrayvec::ArrayString;
use crossbeam::queue::ArrayQueue;

use crate::counter::Counter;

const GAPS_MAX: usize = 16;
const SESSION_BYTES_MAX: usize = 96;

#[derive(Debug)]
pub(crate) struct Gap {
    pub(crate) session: ArrayString<SESSION_BYTES_MAX>,
    pub(crate) first: u64,
    pub(crate) messages: u64,
}

/// One thread adds, and one takes.
#[derive(Debug)]
pub(crate) struct RecentGaps {
    queue: ArrayQueue<Gap>,
    /// The messages of the gaps that found no room.
    pub(crate) unqueued_messages: Counter,
}

impl Default for RecentGaps {
    fn default() -> Self {
        Self { queue: ArrayQueue::new(GAPS_MAX + 1), unqueued_messages: Counter::default() }
    }
}

impl RecentGaps {
    pub(super) fn add(&self, session: &str, first: u64, messages: u64) {
        // A push would wait for a place that is still being emptied, so one is always left free.
        if self.queue.len() == GAPS_MAX {
            return self.unqueued_messages.add(messages);
        }
        let session = &session[..session.floor_char_boundary(SESSION_BYTES_MAX)];
        _ = self.queue.push(Gap {
            session: ArrayString::from(session).unwrap_or_default(),
            first,
            messages,
        });
    }

    pub(crate) fn take(&self) -> Vec<Gap> {
        (0..self.queue.len()).filter_map(|_| self.queue.pop()).collect()
    }
}
