//! Timed conflation: at most one message for each subscription and label in each interval.
//!
//! It takes frames and times, and knows neither their form nor a clock.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use hashlink::LinkedHashMap;

use crate::label::ShortBytes;
use crate::router::is_control;
use crate::sys::clock::Time;

/// What the map and the allocator add to a label's own bytes.
const LABEL_OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct Throttles {
    by_sid: HashMap<ShortBytes, Throttle, ahash::RandomState>,
    /// Each that has labels, by when its first interval ends.
    timers: BTreeSet<(Time, ShortBytes)>,
    pub(super) totals: Totals,
    /// The subscriptions that have just had their last message.
    pub(super) spent: Vec<ShortBytes>,
}

#[derive(Default)]
pub(super) struct Totals {
    pub(super) bytes: usize,
    /// The messages that wait for the ends of their intervals.
    pub(super) waiting: u64,
    // The holder takes these from time to time.
    pub(super) skipped: u64,
    /// Messages that went on at once, for want of room.
    pub(super) unthrottled: u64,
}

struct Throttle {
    interval: Duration,
    /// Those whose intervals are running, oldest first.
    labels: LinkedHashMap<ShortBytes, Label, ahash::RandomState>,
    timer: Time,
    sent: u64,
    limit: u64,
}

struct Label {
    sent_at: Time,
    /// Its newest frame since then, unless this is empty.
    newest: Vec<u8>,
}

/// What a throttle needs to know of a frame.
#[derive(Clone, Copy)]
pub(super) struct Offered<'a> {
    pub(super) sid: &'a [u8],
    pub(super) label: &'a [u8],
    pub(super) has_reply: bool,
    pub(super) bytes: &'a [u8],
}

impl Throttles {
    pub(super) fn is_empty(&self) -> bool {
        self.by_sid.is_empty()
    }

    /// Zero ends the interval, and makes all that waits due.
    pub(super) fn set(&mut self, sid: &[u8], interval: Duration) {
        self.by_sid.entry(sid.into()).or_insert_with(Throttle::new).interval = interval;
        self.reschedule(sid);
    }

    pub(super) fn end_intervals(&mut self) {
        let sids: Vec<_> = self.by_sid.keys().cloned().collect();
        sids.iter().for_each(|sid| self.set(sid, Duration::ZERO));
    }

    /// Gives a subscription no more than so many messages in all. One without an interval is
    /// counted here only if it is known what it `has_had`.
    pub(super) fn limit(&mut self, sid: &[u8], messages: u64, has_had: Option<u64>) {
        if let Some(sent) = has_had {
            self.by_sid.entry(sid.into()).or_insert(Throttle { sent, ..Throttle::new() });
        }
        if let Some(throttle) = self.by_sid.get_mut(sid).filter(|it| it.sent < it.limit) {
            throttle.limit = messages;
            self.spent.extend((throttle.sent >= messages).then(|| sid.into()));
        }
    }

    pub(super) fn is_spent(&self, sid: &[u8]) -> bool {
        self.by_sid.get(sid).is_some_and(|throttle| throttle.sent >= throttle.limit)
    }

    /// What waits is skipped.
    pub(super) fn remove(&mut self, sid: &[u8]) {
        let Some((sid, throttle)) = self.by_sid.remove_entry(sid) else { return };
        self.timers.remove(&(throttle.timer, sid));
        for (text, label) in throttle.labels {
            self.totals.skipped += u64::from(!label.newest.is_empty());
            self.totals.forget(&text, &label);
        }
    }

    /// Takes out of whole frames those that must wait, and returns how many. `first` reads the
    /// frame at the start of some bytes. Past `bytes_max`, what needs more memory goes on at once.
    #[inline]
    pub(super) fn sift(
        &mut self,
        frames: &mut Vec<u8>,
        now: Time,
        bytes_max: usize,
        first: impl Fn(&[u8]) -> Offered<'_>,
    ) -> u64 {
        let (mut read, mut kept, mut withheld) = (0, 0, 0);
        while read < frames.len() {
            let frame = first(&frames[read..]);
            let end = read + frame.bytes.len();
            if self.admit(frame, now, bytes_max) {
                frames.copy_within(read..end, kept);
                kept += end - read;
            } else {
                withheld += 1;
            }
            read = end;
        }
        frames.truncate(kept);
        withheld
    }

    /// Returns whether the frame goes on now.
    #[inline]
    fn admit(&mut self, frame: Offered<'_>, now: Time, bytes_max: usize) -> bool {
        let Some(throttle) = self.by_sid.get_mut(frame.sid) else { return true };
        let totals = &mut self.totals;
        if throttle.sent >= throttle.limit {
            totals.skipped += 1;
            return false;
        }
        // Each request is owed its own answer, and the server's own messages are no updates.
        if frame.has_reply || is_control(frame.label) {
        } else if let Some(Label { newest, .. }) = throttle.labels.get_mut(frame.label) {
            let replaced = u64::from(!newest.is_empty());
            (totals.skipped, totals.waiting) =
                (totals.skipped + replaced, totals.waiting - replaced);
            newest.clear();
            let had = newest.capacity();
            if frame.bytes.len() <= had || totals.bytes + frame.bytes.len() - had <= bytes_max {
                newest.reserve_exact(frame.bytes.len());
                newest.extend_from_slice(frame.bytes);
                totals.bytes += newest.capacity() - had;
                totals.waiting += 1;
                return false;
            }
            totals.unthrottled += 1;
        } else if throttle.interval.is_zero() {
        } else if totals.bytes + LABEL_OVERHEAD_BYTES + frame.label.len() <= bytes_max {
            totals.bytes += LABEL_OVERHEAD_BYTES + frame.label.len();
            throttle.labels.insert(frame.label.into(), Label { sent_at: now, newest: Vec::new() });
            if throttle.timer == Time::NEVER {
                throttle.timer = now + throttle.interval;
                self.timers.insert((throttle.timer, frame.sid.into()));
            }
        } else {
            totals.unthrottled += 1;
        }
        throttle.sent += 1;
        self.spent.extend((throttle.sent == throttle.limit).then(|| frame.sid.into()));
        true
    }

    /// When an interval next ends.
    pub(super) fn due(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |timer| timer.0)
    }

    /// Ends the intervals of up to `labels_max` labels, and appends their newest frames, until
    /// `out` has about `bytes_max`. Returns how many frames that was.
    pub(super) fn release(
        &mut self,
        now: Time,
        out: &mut Vec<u8>,
        (mut labels_max, bytes_max): (usize, usize),
    ) -> u64 {
        let mut frames = 0;
        while labels_max > 0 && out.len() < bytes_max && self.due() <= now {
            let sid = self.timers.first().expect("one is due").1.clone();
            let throttle = self.by_sid.get_mut(&sid).expect("it has a timer");
            while labels_max > 0 && out.len() < bytes_max && throttle.due() <= now {
                labels_max -= 1;
                let (text, mut label) = throttle.labels.pop_front().expect("one is due");
                self.totals.forget(&text, &label);
                if label.newest.is_empty() {
                    continue;
                }
                if throttle.sent >= throttle.limit {
                    self.totals.skipped += 1;
                    continue;
                }
                out.append(&mut label.newest);
                (frames, throttle.sent) = (frames + 1, throttle.sent + 1);
                self.spent.extend((throttle.sent == throttle.limit).then(|| sid.clone()));
                if !throttle.interval.is_zero() {
                    self.totals.bytes += label.bytes(&text);
                    throttle.labels.insert(text, Label { sent_at: now, ..label });
                }
            }
            self.reschedule(&sid);
        }
        frames
    }

    /// Also lets go of a throttle that has nothing left to do.
    fn reschedule(&mut self, sid: &[u8]) {
        let throttle = self.by_sid.get_mut(sid).expect("its caller has it");
        self.timers.remove(&(throttle.timer, sid.into()));
        throttle.timer = throttle.due();
        if throttle.timer != Time::NEVER {
            self.timers.insert((throttle.timer, sid.into()));
        } else if throttle.interval.is_zero() && throttle.limit == u64::MAX {
            self.by_sid.remove(sid);
        } else if throttle.labels.capacity() > 64 {
            throttle.labels = LinkedHashMap::default();
        }
    }
}

impl Throttle {
    fn new() -> Self {
        let (interval, labels, sent) = Default::default();
        Self { interval, labels, timer: Time::NEVER, sent, limit: u64::MAX }
    }

    fn due(&self) -> Time {
        self.labels.front().map_or(Time::NEVER, |(_, label)| label.sent_at + self.interval)
    }
}

impl Label {
    fn bytes(&self, text: &[u8]) -> usize {
        LABEL_OVERHEAD_BYTES + text.len() + self.newest.capacity()
    }
}

impl Totals {
    fn forget(&mut self, text: &[u8], label: &Label) {
        self.bytes -= label.bytes(text);
        self.waiting -= u64::from(!label.newest.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIDS: [&[u8]; 2] = [b"1", b"2"];

    /// A frame is its sid, its label and its number.
    fn offer(throttles: &mut Throttles, frame: [u8; 4], now: Time, bytes_max: usize) -> bool {
        let (sid, label) = (&frame[..1], &frame[1..2]);
        throttles.admit(Offered { sid, label, has_reply: false, bytes: &frame }, now, bytes_max)
    }

    #[test]
    fn it_agrees_with_a_timer_for_each_label() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut throttles, mut intervals) = (Throttles::default(), [0; 2]);
            let mut model = HashMap::<[u8; 2], (u64, Option<[u8; 4]>)>::new();
            let (mut now, mut sent) = (0, 0);
            for number in 0..400u16 {
                let index = random.usize(..2);
                if number == 0 || random.u8(..40) == 0 {
                    intervals[index] = random.u64(..4) * 10;
                    throttles.set(SIDS[index], Duration::from_nanos(intervals[index]));
                }
                now += random.u64(..4);
                let (mut out, mut expected) = (Vec::new(), Vec::new());
                while throttles.due() <= Time(now) {
                    let room = (random.usize(1..4), out.len() + random.usize(1..12));
                    sent += throttles.release(Time(now), &mut out, room);
                }
                model.retain(|key, (sent_at, newest)| {
                    let interval = intervals[usize::from(key[0] - b'1')];
                    *sent_at + interval > now
                        || newest.take().is_some_and(|frame| {
                            expected.push(frame);
                            *sent_at = now;
                            interval > 0
                        })
                });
                let mut released = out.as_chunks::<4>().0.to_vec();
                [&mut released, &mut expected].into_iter().for_each(|it| it.sort_unstable());
                assert_eq!(released, expected, "seed {seed}");

                let ([high, low], label) = (number.to_be_bytes(), random.u8(b'a'..b'e'));
                let (key, frame) = ([SIDS[index][0], label], [SIDS[index][0], label, high, low]);
                let goes_on = model.get_mut(&key).map(|it| it.1 = Some(frame)).is_none();
                model.extend((goes_on && intervals[index] > 0).then_some((key, (now, None))));
                assert_eq!(
                    offer(&mut throttles, frame, Time(now), 1 << 20),
                    goes_on,
                    "seed {seed}"
                );
                sent += u64::from(goes_on);
            }
            SIDS.into_iter().for_each(|sid| throttles.remove(sid));
            let Totals { bytes, waiting, skipped, unthrottled } = throttles.totals;
            assert_eq!(
                (bytes, waiting, sent + skipped, unthrottled),
                (0, 0, 400, 0),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn without_room_the_newest_goes_on_at_once() {
        let (mut throttles, room) = (Throttles::default(), LABEL_OVERHEAD_BYTES + 5);
        throttles.set(b"1", Duration::from_nanos(10));
        let frames = [b"1a00", b"1a01", b"1b00", b"1b01", b"1a02"];
        let verdicts = frames.map(|frame| offer(&mut throttles, *frame, Time(0), room));
        assert_eq!(verdicts, [true, false, true, true, false]);
        assert_eq!((throttles.totals.bytes, throttles.totals.unthrottled), (room, 2));
        let long = Offered { sid: b"1", label: b"a", has_reply: false, bytes: b"too long" };
        assert!(throttles.admit(long, Time(0), room));
        assert_eq!(throttles.release(Time(10), &mut Vec::new(), (9, 99)), 0);
    }
}
