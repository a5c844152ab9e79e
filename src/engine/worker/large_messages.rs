//! Limits the memory that a worker holds for large messages of which only part has come. Clients
//! that find no room wait unread, so that the rest of their messages stays with them.
//!
//! A client that will stall looks like any other until it has had its turn. So that a crowd of them
//! holds nobody up for long, first messages have a quota to themselves, and every other turn goes
//! to the client that came last.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::ring::Slot;
use crate::sys::clock::Time;

/// Less of a message than this needs no room.
pub(super) const LARGE_BYTES: usize = 16 << 10;
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// While others wait, a client keeps its room by sending this much in every [`STALL_TIME`].
const PROGRESS_BYTES_MIN: u64 = 4 << 10;
const STALL_TIME: Duration = Duration::from_secs(1);

pub(super) struct LargeMessages {
    /// For each client's first large message, and for its later ones.
    quotas: [Quota; 2],
    reservations: HashMap<Slot, Reservation, ahash::RandomState>,
    next_check: Time,
}

struct Quota {
    free_bytes: usize,
    waiting: VecDeque<Slot>,
    is_turn_of_latest: bool,
}

struct Reservation {
    quota: usize,
    bytes: usize,
    is_granted: bool,
    /// The bytes that the client had sent when it last made progress, and when that was.
    progress: Option<(u64, Time)>,
}

impl LargeMessages {
    /// `quota_bytes` must be enough for the largest message.
    pub(super) fn new(quota_bytes: usize) -> Self {
        let quota = || Quota {
            free_bytes: quota_bytes,
            waiting: VecDeque::new(),
            is_turn_of_latest: false,
        };
        Self {
            quotas: [quota(), quota()],
            reservations: HashMap::default(),
            next_check: Time::NEVER,
        }
    }

    /// Whether the client has room. If not, it waits for a [`release`](Self::release).
    pub(super) fn admit(&mut self, slot: Slot, bytes: usize, is_first: bool, now: Time) -> bool {
        let reservation = self.reservations.entry(slot).or_insert_with(|| {
            let index = usize::from(!is_first);
            let quota = &mut self.quotas[index];
            let is_granted = quota.waiting.is_empty() && bytes <= quota.free_bytes;
            if is_granted {
                quota.free_bytes -= bytes;
            } else {
                quota.waiting.push_back(slot);
                self.next_check = self.next_check.min(now + CHECK_INTERVAL);
            }
            Reservation { quota: index, bytes, is_granted, progress: None }
        });
        reservation.is_granted
    }

    pub(super) fn is_waiting(&self, slot: Slot) -> bool {
        self.reservations.get(&slot).is_some_and(|reservation| !reservation.is_granted)
    }

    /// Ends a client's reservation, if it has one, and returns the clients that now have room.
    pub(super) fn release(&mut self, slot: Slot) -> Vec<Slot> {
        let Some(reservation) = self.reservations.remove(&slot) else { return Vec::new() };
        let (quota, mut admitted) = (&mut self.quotas[reservation.quota], Vec::new());
        if reservation.is_granted {
            quota.free_bytes += reservation.bytes;
        } else {
            quota.waiting.retain(|&other| other != slot);
        }
        while let Some(last) = quota.waiting.len().checked_sub(1) {
            let at = if quota.is_turn_of_latest { last } else { 0 };
            let next = self
                .reservations
                .get_mut(&quota.waiting[at])
                .expect("each that waits has a reservation");
            let Some(free_bytes) = quota.free_bytes.checked_sub(next.bytes) else { break };
            (quota.free_bytes, next.is_granted) = (free_bytes, true);
            quota.is_turn_of_latest ^= true;
            admitted.extend(quota.waiting.remove(at));
        }
        admitted
    }

    pub(super) fn next_check(&self) -> Time {
        self.next_check
    }

    /// The clients that keep others waiting. `sent` gives a client's total, unless it is the
    /// worker that has yet to read it.
    pub(super) fn stalled(&mut self, now: Time, sent: impl Fn(Slot) -> Option<u64>) -> Vec<Slot> {
        let is_wanted = self.quotas.each_ref().map(|quota| !quota.waiting.is_empty());
        self.next_check =
            if is_wanted.contains(&true) { now + CHECK_INTERVAL } else { Time::NEVER };
        let holders =
            self.reservations.iter_mut().filter(|(_, it)| it.is_granted && is_wanted[it.quota]);
        let stalled =
            holders.filter_map(|(&slot, reservation)| match (sent(slot), reservation.progress) {
                (Some(sent), Some((earlier, since))) if sent - earlier < PROGRESS_BYTES_MIN => {
                    (since + STALL_TIME <= now).then_some(slot)
                }
                (sent, _) => {
                    reservation.progress = sent.map(|sent| (sent, now));
                    None
                }
            });
        stalled.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Time = Time(0);

    /// Clients from 0 up ask for room for their first messages, which is enough for one.
    fn contended(clients: Slot) -> LargeMessages {
        let mut messages = LargeMessages::new(100);
        (0..clients).for_each(|slot| assert_eq!(messages.admit(slot, 100, true, START), slot == 0));
        messages
    }

    #[test]
    fn a_message_takes_room_by_its_size() {
        let mut messages = contended(1);
        assert!((1..=10).all(|slot| !messages.admit(slot, 10, true, START)));
        assert_eq!(messages.release(0).len(), 10);
        assert!(!messages.admit(11, 1, true, START));
    }

    #[test]
    fn turns_go_to_the_earliest_and_the_latest_alike() {
        let mut messages = contended(9);
        assert!(messages.release(7).is_empty());
        for (ending, next) in [(0, 1), (1, 8), (8, 2), (2, 6)] {
            assert_eq!(messages.release(ending), [next]);
        }
    }

    #[test]
    fn only_a_client_that_stalls_while_others_wait_loses_its_room() {
        let mut messages = contended(2);
        assert!(messages.admit(2, 100, false, START));
        let mut check = |second: u64, sent: Option<u64>| {
            messages.stalled(START + Duration::from_secs(second), |_| sent)
        };
        assert!(check(1, Some(20_000)).is_empty());
        assert!(check(2, Some(25_000)).is_empty());
        assert!(check(3, None).is_empty());
        assert!(check(4, Some(25_000)).is_empty());
        assert_eq!(check(5, Some(25_100)), [0]);
    }
}
