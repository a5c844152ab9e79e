//! The values that a hub or a member had before this server linked to it, which are its **seed**.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam::queue::SegQueue;

use super::LastValues;
use super::table::{Arrival, Way};
use crate::ring::LossCause;
use crate::router::frame;
use crate::router::loss::LossNotice;
use crate::router::message::Message;
use crate::supervisor::lock;
use crate::sys::clock::Time;

/// The values that may wait for the keeper. Peers are asked for no more from half of this.
const OFFERED_BYTES_MAX: usize = 32 << 20;
/// Those who ask wait for so long after the start, for the links to come up.
const START_TIME: Duration = Duration::from_secs(3);
/// And for so long after a peer's last page. That peer may be waiting for its own links.
const PATIENCE: Duration = Duration::from_secs(5);

/// What the keeper is to do next.
pub(super) enum Offer {
    /// With a local frame.
    Value(Vec<u8>, Arrival),
    End(Outcome),
}

/// How a fetch or its link has ended.
#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    is_from_hub: bool,
    is_fetching: bool,
    has_values: bool,
    was_whole: bool,
    is_whole: bool,
}

#[derive(Default)]
pub(crate) struct Seeds {
    offers: SegQueue<Offer>,
    offered_bytes: AtomicUsize,
    /// The fetches that have begun and are not all in the table yet.
    unfinished: AtomicU32,
    has_hub: AtomicBool,
    /// The hubs that are linked, and have given all that they have.
    whole_hubs: AtomicU32,
    has_had_values: AtomicBool,
    starts_until: AtomicU64,
    patient_until: AtomicU64,
    /// A client or a leaf has been given values, and one has while those of a hub were lacking.
    has_given: AtomicBool,
    has_given_in_part: AtomicBool,
    /// How many values have changed behind their backs, if they are yet to be told.
    news: Mutex<Option<u64>>,
}

/// One link's part in them, for as long as that link is up.
pub(crate) struct Seed {
    values: Arc<LastValues>,
    outcome: Outcome,
    has_dropped_some: bool,
}

impl Seeds {
    pub(crate) fn expect(&self, has_hub: bool, has_cluster: bool) {
        self.has_hub.store(has_hub, Relaxed);
        if has_hub || has_cluster {
            self.starts_until.store((Time::now() + START_TIME).0, Relaxed);
        }
    }

    /// Whether a client or a leaf that asks for values should wait for more of them.
    pub(crate) fn are_awaited(&self) -> bool {
        let now = Time::now().0;
        now < self.starts_until.load(Acquire)
            || !self.are_settled() && now < self.patient_until.load(Relaxed)
    }

    pub(crate) fn are_settled(&self) -> bool {
        self.unfinished.load(Acquire) == 0
    }

    pub(crate) fn lack_a_hub(&self) -> bool {
        self.has_hub.load(Relaxed) && self.whole_hubs.load(Acquire) == 0
    }

    /// Precedes the giving of values to a client or a leaf.
    pub(crate) fn note_giving(&self) {
        self.has_given.store(true, Release);
        self.has_given_in_part.fetch_or(self.lack_a_hub(), Release);
    }

    /// What tells those who have had values to ask again.
    pub(crate) fn take_notice(&self) -> Option<LossNotice<'static>> {
        let changed = lock(&self.news).take()?;
        Some(LossNotice { exact: Some(false), ..LossNotice::new(LossCause::Unkept, changed) })
    }

    pub(super) fn waiting(&self) -> usize {
        self.offers.len()
    }

    pub(super) fn take(&self, count: usize) -> impl Iterator<Item = Offer> {
        (0..count).map_while(|_| self.offers.pop()).inspect(|offer| {
            if let Offer::Value(frame, _) = offer {
                self.offered_bytes.fetch_sub(frame.len(), Relaxed);
            }
        })
    }

    /// Follows a fetch's last value into the table, of which `changed` were news. Returns whether the
    /// table lacks labels for good.
    pub(super) fn end(&self, outcome: Outcome, changed: u64) -> bool {
        let Outcome { is_from_hub, is_fetching, has_values, was_whole, is_whole } = outcome;
        let is_first = has_values && !self.has_had_values.swap(true, Relaxed);
        if is_from_hub {
            let change = u32::from(is_whole).wrapping_sub(was_whole.into());
            self.whole_hubs.fetch_add(change, Release);
        }
        let is_repaired = !self.lack_a_hub() && self.has_given_in_part.swap(false, Acquire);
        if is_repaired || changed > 0 && self.has_given.load(Acquire) {
            *lock(&self.news).get_or_insert(0) += changed;
        }
        if is_from_hub || has_values && !self.lack_a_hub() {
            self.starts_until.store(0, Release);
        }
        self.unfinished.fetch_sub(is_fetching.into(), Release);
        is_first && !is_from_hub && !is_whole
    }
}

impl Seed {
    /// Begins its first fetch.
    pub(crate) fn new(values: &Arc<LastValues>, is_from_hub: bool) -> Self {
        let outcome = Outcome { is_from_hub, ..Outcome::default() };
        let mut seed = Self { values: Arc::clone(values), outcome, has_dropped_some: false };
        seed.begin();
        seed
    }

    pub(crate) fn is_fetching(&self) -> bool {
        self.outcome.is_fetching
    }

    /// Begins another, after the last has been [finished](Self::finish).
    pub(crate) fn begin(&mut self) {
        (self.outcome.is_fetching, self.has_dropped_some) = (true, false);
        self.note_progress();
        self.values.seeds.unfinished.fetch_add(1, Release);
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
        let (asked_at, is_from_hub) = (at.0.cast_signed(), self.outcome.is_from_hub);
        let (born, way) = (asked_at.saturating_sub(age), Way::Offer { asked_at });
        seeds.offers.push(Offer::Value(frame, Arrival { generation: 0, born, is_from_hub, way }));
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

    pub(crate) fn finish(&mut self, is_whole: bool) {
        let is_whole = is_whole && !self.has_dropped_some;
        self.values.seeds.offers.push(Offer::End(Outcome { is_whole, ..self.outcome }));
        self.values.doorbell.ring();
        let is_from_hub = self.outcome.is_from_hub;
        self.outcome = Outcome { is_from_hub, was_whole: is_whole, ..Outcome::default() };
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        self.finish(false);
    }
}
