//! Goes round the clients and then the logs, a little at a time: to count each client's lag and
//! losses while it does not read, and to free what none of them needs.

use std::time::Duration;

use super::selection::GroupId;
use super::{ClientId, SlowPath};
use crate::ring::Slot;
use crate::sys::clock::Time;

const INTERVAL_MIN: Duration = Duration::from_millis(20);
/// A crowd is swept less often, so that sweeping takes about a hundredth of the time.
const INTERVAL_FOR_EACH: Duration = Duration::from_micros(100);

/// How a detached client stands.
pub(crate) struct Review {
    pub(crate) client: ClientId,
    pub(crate) slot: Slot,
    pub(crate) lag_bytes: usize,
    /// Since the last review.
    pub(crate) newly_lost: u64,
    pub(crate) newly_conflated: u64,
    /// It has a loss of which it has yet to be told.
    pub(crate) has_lost: bool,
    /// Not 0 if it has had all that it was owed, and is forgotten.
    pub(crate) ended_detachments: u32,
}

#[derive(Default)]
pub(super) struct Sweep {
    clients: Vec<ClientId>,
    /// Those below this are still to be trimmed.
    groups: GroupId,
    next_at: Time,
}

impl SlowPath {
    /// When [`sweep`](Self::sweep) next has something to do.
    pub(crate) fn next_sweep(&self) -> Time {
        match self.selections {
            None => Time::NEVER,
            Some(_) if self.sweep.groups > 0 => Time(0),
            Some(_) => self.sweep.next_at,
        }
    }

    /// Takes one small step of a sweep that is due, which may be the review of a client.
    pub(crate) fn sweep(&mut self, now: Time) -> Option<Review> {
        let (selections, sweep) = (self.selections.as_deref_mut()?, &mut self.sweep);
        if let Some(id) = sweep.clients.pop() {
            let review = self.clients.get_mut(&id)?.review(id, selections);
            if review.ended_detachments > 0 {
                self.clients.remove(&id);
            }
            return Some(review);
        }
        if sweep.groups > 0 {
            sweep.groups -= u32::from(!selections.trim(sweep.groups - 1));
        } else if selections.is_empty() && self.clients.is_empty() {
            (self.selections, self.clients, self.sweep) = Default::default();
        } else {
            sweep.clients.extend(self.clients.keys());
            sweep.groups = selections.groups.len() as GroupId;
            let jobs = self.clients.values().map(|it| 1 + it.members() as u32 / 4).sum::<u32>();
            sweep.next_at = now + INTERVAL_MIN.max(INTERVAL_FOR_EACH * jobs);
        }
        None
    }
}
