//! The values that a hub or a member had before this server linked to it, which are its **seed**.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use crossbeam::queue::SegQueue;

use super::LastValues;
use crate::router::frame;
use crate::router::message::Message;
use crate::sys::clock::Time;

/// The values that may wait for the keeper. Peers are asked for no more from half of this.
const OFFERED_BYTES_MAX: usize = 32 << 20;
/// Those who ask wait for so long after the start, for the links to come up.
const START_TIME: Duration = Duration::from_secs(3);
/// And for so long after a peer's last page. That peer may be waiting for its own links.
const PATIENCE: Duration = Duration::from_secs(5);

/// What the keeper is to do next.
pub(super) enum Offer {
    /// A local frame, and when it was new.
    Value(Vec<u8>, i64),
    End(Outcome),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    is_from_hub: bool,
    has_values: bool,
    is_whole: bool,
}

#[derive(Default)]
pub(crate) struct Seeds {
    offers: SegQueue<Offer>,
    offered_bytes: AtomicUsize,
    /// Those that have begun and are not all in the table yet, of members and of hubs.
    unfinished: [AtomicU32; 2],
    /// The settings name a hub, and none has given all that it has.
    lacks_hub: AtomicBool,
    has_had_values: AtomicBool,
    starts_until: AtomicU64,
    patient_until: AtomicU64,
}

/// One that is coming in. It ends when it is dropped.
pub(crate) struct Seed {
    values: Arc<LastValues>,
    outcome: Outcome,
    has_dropped_some: bool,
}

impl Seeds {
    pub(crate) fn expect(&self, has_hub: bool, has_cluster: bool) {
        self.lacks_hub.store(has_hub, Relaxed);
        if has_hub || has_cluster {
            self.starts_until.store((Time::now() + START_TIME).0, Relaxed);
        }
    }

    /// Whether a client that asks for values should wait for more of them.
    pub(crate) fn are_awaited(&self) -> bool {
        let now = Time::now().0;
        now < self.starts_until.load(Acquire)
            || self.unfinished.iter().any(|count| count.load(Acquire) > 0)
                && now < self.patient_until.load(Relaxed)
    }

    /// The same for a linked server. It waits for hubs alone, so that no two wait for each other.
    pub(crate) fn is_hub_s_awaited(&self) -> bool {
        self.lack_hub_s() && self.are_awaited()
    }

    pub(super) fn lack_hub_s(&self) -> bool {
        self.unfinished[1].load(Acquire) > 0 || self.lacks_hub.load(Acquire)
    }

    /// Those that wait now.
    pub(super) fn take(&self) -> impl Iterator<Item = Offer> {
        (0..self.offers.len()).map_while(|_| self.offers.pop()).inspect(|offer| {
            if let Offer::Value(frame, _) = offer {
                self.offered_bytes.fetch_sub(frame.len(), Relaxed);
            }
        })
    }

    /// Follows a seed's last value into the table. Returns whether the table lacks labels for good.
    pub(super) fn end(&self, Outcome { is_from_hub, has_values, is_whole }: Outcome) -> bool {
        let is_first = has_values && !self.has_had_values.swap(true, Relaxed);
        if is_from_hub {
            self.lacks_hub.store(!is_whole, Release);
        }
        if is_from_hub || has_values && !self.lacks_hub.load(Relaxed) {
            self.starts_until.store(0, Release);
        }
        self.unfinished[usize::from(is_from_hub)].fetch_sub(1, Release);
        is_first && !is_from_hub && !is_whole
    }
}

impl Seed {
    pub(crate) fn begin(values: &Arc<LastValues>, is_from_hub: bool) -> Self {
        let outcome = Outcome { is_from_hub, ..Outcome::default() };
        let seed = Self { values: Arc::clone(values), outcome, has_dropped_some: false };
        seed.note_progress();
        values.seeds.unfinished[usize::from(is_from_hub)].fetch_add(1, Release);
        seed
    }

    /// Takes a value that was `age` old at a time. It is kept unless the label has had a message
    /// since then, and is not routed.
    pub(crate) fn offer(&mut self, message: &Message<'_>, age: Duration, at: Time) {
        let seeds = &self.values.seeds;
        if seeds.offered_bytes.load(Relaxed) >= OFFERED_BYTES_MAX {
            self.has_dropped_some = true;
            return;
        }
        let mut frame = Vec::new();
        frame::write_local(&mut frame, message);
        seeds.offered_bytes.fetch_add(frame.len(), Relaxed);
        let age = i64::try_from(age.as_nanos()).unwrap_or(i64::MAX);
        seeds.offers.push(Offer::Value(frame, at.0.cast_signed().saturating_sub(age)));
        self.outcome.has_values = true;
    }

    /// Follows some offers.
    pub(crate) fn note_progress(&self) {
        self.values.seeds.patient_until.store((Time::now() + PATIENCE).0, Relaxed);
        self.values.doorbell.ring();
    }

    pub(crate) fn has_room(&self) -> bool {
        self.values.seeds.offered_bytes.load(Relaxed) < OFFERED_BYTES_MAX / 2
    }

    pub(crate) fn finish(mut self, is_whole: bool) {
        self.outcome.is_whole = is_whole && !self.has_dropped_some;
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        self.values.seeds.offers.push(Offer::End(self.outcome));
        self.values.doorbell.ring();
    }
}
