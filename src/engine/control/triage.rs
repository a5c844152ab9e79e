//! Decides which clients leave the fast path, and when they may come back. It has no clock.
//!
//! A client's cost is the frames that producers make for it, whether or not it has room for them.

use std::cmp::Reverse;
use std::time::Duration;

use crate::ring::{Pace, Slot};
use crate::router::MODEST_FAN_OUT;
use crate::sys::clock::Time;

/// All clients together may always have this many frames for each message.
const FAN_OUT_ALLOWED: f64 = MODEST_FAN_OUT as f64;
/// No one client needs this many.
const FAN_OUT_OF_REPEATS: f64 = 256.0;
/// Fewer frames a second than this take less than a hundredth of a core.
const NOTABLE_RATE: f64 = 200_000.0;
/// A backlog of this age is an overload, unless it is being routed twice as fast as it came.
const BACKLOG_MAX: Duration = Duration::from_millis(50);
/// From this age, a costly client whose subscriptions cannot be moved is closed.
const BACKLOG_TO_CLOSE: Duration = Duration::from_millis(500);
/// Nobody comes back for this long after an overload.
const CALM: Duration = Duration::from_secs(1);
/// A client that lags by no more than this has caught up.
const CAUGHT_UP_BYTES: usize = 256 << 10;
/// What an overload showed of the capacity is trusted less as time passes.
const CAPACITY_GROWTH_PER_SECOND: f64 = 1.02;
/// Readings further apart than this say nothing about the present.
const READING_AGE_MAX: Duration = Duration::from_secs(1);

/// Why a client is taken off the fast path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Stalled,
    /// Its own subscriptions match each message hundreds of times.
    Repeats,
    /// It is one of a crowd with intervals, which skip most of the frames that are made for them.
    Throttled,
    Overload,
}

/// The whole server, at one moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) at: Time,
    /// Routed since the start.
    pub(super) messages: u64,
    /// How long the oldest unrouted message of any feed has waited.
    pub(super) backlog: Duration,
}

/// One client, at that moment.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// A running count, which wraps.
    pub(super) frames: u32,
    pub(super) pace: Pace,
    pub(super) lag_bytes: usize,
    pub(super) patterns: usize,
    pub(super) subscriptions: usize,
    pub(super) is_throttled: bool,
}

struct Account {
    /// Older clients have lower ones.
    id: u64,
    last: Reading,
    /// The frames between the last two readings, and whether it was stalled at both.
    frames: u32,
    is_stalled: bool,
    /// If it is detached: why, and its frames for each message and its patterns before that.
    detached: Option<(Reason, f64, usize)>,
    /// It has just been picked, and had nothing to move.
    immovable_until: Time,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Verdicts {
    pub(super) detach: Vec<(Slot, Reason)>,
    pub(super) attach: Vec<Slot>,
    pub(super) close: Vec<Slot>,
}

pub(super) struct Triage {
    /// By slot.
    accounts: Vec<Option<Account>>,
    last: Load,
    /// Between the last two readings.
    seconds: f64,
    messages: f64,
    /// The frames a second that producers managed in the last overload.
    capacity: f64,
    calm_from: Time,
    /// Subscriptions have changed paths since the last reading.
    is_unsettled: bool,
    pub(super) detached: usize,
}

impl Triage {
    pub(super) fn new() -> Self {
        Self {
            accounts: Vec::new(),
            last: Load::default(),
            seconds: 1.0,
            messages: 1.0,
            capacity: f64::INFINITY,
            calm_from: Time::default(),
            is_unsettled: false,
            detached: 0,
        }
    }

    pub(super) fn last_review(&self) -> Load {
        self.last
    }

    pub(super) fn add(&mut self, slot: Slot, id: u64, last: Reading) {
        self.accounts.resize_with(self.accounts.len().max(slot as usize + 1), || None);
        let (frames, is_stalled, detached, immovable_until) = Default::default();
        self.accounts[slot as usize] =
            Some(Account { id, last, frames, is_stalled, detached, immovable_until });
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        let account = self.accounts.get_mut(slot as usize).and_then(Option::take);
        self.detached -= usize::from(account.is_some_and(|it| it.detached.is_some()));
    }

    /// The frames for each message, of each client that is on the fast path.
    pub(super) fn costs(&self) -> impl Iterator<Item = (Slot, f64)> {
        let attached = self.all().filter(|(_, account)| account.detached.is_none());
        attached.map(|(slot, account)| (slot, f64::from(account.frames) / self.messages))
    }

    /// Says that a client that was picked had subscriptions to move.
    pub(super) fn note_detached(&mut self, slot: Slot, reason: Reason) {
        let Some(account) = &mut self.accounts[slot as usize] else { return };
        let before = account.detached.map(|(_, fan_out, _)| fan_out);
        let fan_out = f64::from(account.frames) / self.messages;
        account.detached =
            Some((reason, fan_out.max(before.unwrap_or_default()), account.last.patterns));
        account.immovable_until = Time::default();
        self.detached += usize::from(before.is_none());
        self.is_unsettled = true;
    }

    /// Takes new readings. While subscriptions `are_moving`, those say little, and decide nothing.
    pub(super) fn review(
        &mut self,
        load: Load,
        are_moving: bool,
        read: impl Fn(Slot) -> Reading,
    ) -> Verdicts {
        let before = std::mem::replace(&mut self.last, load);
        let elapsed = before.at.until(load.at);
        self.seconds = elapsed.as_secs_f64().max(1e-6);
        self.messages = (load.messages - before.messages).max(1) as f64;
        let (mut frames, mut ready) = (0.0, Vec::new());
        for (slot, account) in (0..).zip(&mut self.accounts) {
            let Some(account) = account else { continue };
            let now = read(slot);
            let last = std::mem::replace(&mut account.last, now);
            account.frames = now.frames.wrapping_sub(last.frames);
            // Messages are counted after their batch, and frames at once. If a producer is held up
            // in between, every client would look costly, but no subscription gets a message twice.
            let subscriptions = last.subscriptions.max(now.subscriptions).max(1);
            self.messages = self.messages.max(f64::from(account.frames) / subscriptions as f64);
            account.is_stalled = last.pace == Pace::Stalled && now.pace == Pace::Stalled;
            frames += f64::from(account.frames);
            if let Some((reason, fan_out, patterns)) = account.detached
                && [last, now].iter().all(|reading| is_fit_to_return(reading, reason))
            {
                let share_left = (now.patterns as f64 / patterns.max(1) as f64).min(1.0);
                ready.push((fan_out * share_left, slot));
            }
        }
        if std::mem::replace(&mut self.is_unsettled, are_moving)
            || are_moving
            || elapsed > READING_AGE_MAX
        {
            return Verdicts::default();
        }
        // How far routing got through the backlog, in the feed's own time, for each second.
        let speed =
            1.0 + (before.backlog.as_secs_f64() - load.backlog.as_secs_f64()) / self.seconds;
        if load.backlog >= BACKLOG_MAX && speed < 2.0 {
            self.calm_from = load.at + CALM;
            let movable: f64 = self.suspects().map(|(_, it)| f64::from(it.frames)).sum();
            let allowed = (movable * (speed / 2.0).max(0.125)).max(FAN_OUT_ALLOWED * self.messages);
            if movable > allowed {
                self.capacity = frames / self.seconds;
                return self.shed(movable - allowed);
            }
        }
        self.capacity *= CAPACITY_GROWTH_PER_SECOND.powf(self.seconds);
        let attach =
            if load.at >= self.calm_from { self.readmit(ready, frames) } else { Vec::new() };
        Verdicts { detach: self.find_waste(), attach, close: Vec::new() }
    }

    /// Picks clients with so many frames: first those that do not read, then those that cost most,
    /// and of those that cost about the same, the newest.
    fn shed(&mut self, mut frames: f64) -> Verdicts {
        let rank = |(slot, it): (Slot, &Account)| {
            let is_stalled = it.last.pace == Pace::Stalled;
            // Clients that want the same differ by a batch, so their costs are rounded.
            let cost = (f64::from(it.frames) / self.messages).log2().round() as i32;
            (Reverse((is_stalled, cost, it.id)), slot, it.frames)
        };
        let mut ranked: Vec<_> = self.suspects().map(rank).collect();
        ranked.sort_unstable();
        let mut verdicts = Verdicts::default();
        for (Reverse((is_stalled, ..)), slot, own) in ranked {
            let is_immovable =
                self.accounts[slot as usize].as_ref().is_some_and(|it| !self.is_movable(it));
            if is_immovable {
                let must_close = frames > 0.0 && self.last.backlog >= BACKLOG_TO_CLOSE;
                verdicts.close.extend(must_close.then_some(slot));
            } else if frames > 0.0 || is_stalled {
                verdicts
                    .detach
                    .push((slot, if is_stalled { Reason::Stalled } else { Reason::Overload }));
            }
            frames -= f64::from(own);
        }
        Verdicts { detach: self.pick(verdicts.detach), ..verdicts }
    }

    /// Picks the clients whose frames are not worth making, even by a thread that has the time.
    fn find_waste(&mut self) -> Vec<(Slot, Reason)> {
        // Those that have gone count too, or the last few of a crowd would stay.
        let frames_of = |it: &Account| match it.detached {
            Some((_, fan_out, _)) => fan_out * self.messages,
            None if self.is_movable(it) => it.frames.into(),
            None => 0.0,
        };
        let is_crowd = |is_member: fn(&Account) -> bool| {
            let members = self.all().filter(|(_, account)| is_member(account));
            self.is_notable(members.map(|(_, account)| frames_of(account)).sum(), FAN_OUT_ALLOWED)
        };
        let (has_crowd, has_screens) =
            (is_crowd(|it| it.is_stalled), is_crowd(|it| it.last.is_throttled));
        let picked = self.candidates().filter_map(|(slot, account)| match account.is_stalled {
            _ if has_screens && account.last.is_throttled => Some((slot, Reason::Throttled)),
            true if has_crowd => Some((slot, Reason::Stalled)),
            _ => self
                .is_notable(account.frames.into(), FAN_OUT_OF_REPEATS)
                .then_some((slot, Reason::Repeats)),
        });
        self.pick(picked.collect())
    }

    /// Takes back the cheapest of those that are ready, as far as there is room.
    fn readmit(&mut self, mut ready: Vec<(f64, Slot)>, mut frames: f64) -> Vec<Slot> {
        ready.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let allowed = (self.capacity * self.seconds / 2.0).max(FAN_OUT_ALLOWED * self.messages);
        // The capacity may be unknown, so the load at most doubles at each step.
        let step_end = (2.0 * frames).max(NOTABLE_RATE * self.seconds);
        let mut taken = Vec::new();
        for (fan_out, slot) in ready {
            let own = fan_out * self.messages;
            frames += own;
            let is_step_full = frames > step_end && !taken.is_empty();
            if frames > allowed || is_step_full || self.is_notable(own, FAN_OUT_OF_REPEATS) {
                break;
            }
            taken.push(slot);
        }
        for &slot in &taken {
            let account = self.accounts[slot as usize].as_mut().expect("it was just read");
            (account.detached, account.immovable_until) = (None, Time::default());
        }
        self.detached -= taken.len();
        taken
    }

    fn is_notable(&self, frames: f64, fan_out: f64) -> bool {
        frames > fan_out * self.messages && frames > NOTABLE_RATE * self.seconds
    }

    /// They count as immovable until they are [known](Self::note_detached) to have moved.
    fn pick(&mut self, picked: Vec<(Slot, Reason)>) -> Vec<(Slot, Reason)> {
        for &(slot, _) in &picked {
            let account = self.accounts[slot as usize].as_mut().expect("it was just read");
            account.immovable_until = self.last.at + CALM;
        }
        picked
    }

    fn candidates(&self) -> impl Iterator<Item = (Slot, &Account)> {
        self.all().filter(|(_, it)| it.frames > 0 && self.is_movable(it))
    }

    /// Those that may have to pay for an overload. One that cannot move pays only if it is costly
    /// or stalled, and then no cheaper client pays in its place.
    fn suspects(&self) -> impl Iterator<Item = (Slot, &Account)> {
        let is_costly = |it: &Account| f64::from(it.frames) > FAN_OUT_ALLOWED * self.messages;
        self.all().filter(move |(_, it)| {
            it.frames > 0 && (self.is_movable(it) || it.is_stalled || is_costly(it))
        })
    }

    fn is_movable(&self, account: &Account) -> bool {
        account.immovable_until <= self.last.at
    }

    fn all(&self) -> impl Iterator<Item = (Slot, &Account)> {
        (0..).zip(&self.accounts).filter_map(|(slot, account)| Some((slot, account.as_ref()?)))
    }
}

/// One that would be closed if it overflowed comes back as soon as it reads, since publishers wait
/// only for clients on the fast path.
fn is_fit_to_return(reading: &Reading, reason: Reason) -> bool {
    match reading.pace {
        Pace::Stalled => false,
        _ if reason == Reason::Throttled && reading.is_throttled => false,
        Pace::Pacing if reason == Reason::Stalled => true,
        Pace::Pacing | Pace::KeepsUp => reading.lag_bytes <= CAUGHT_UP_BYTES,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(20);

    /// A thread that can make so many frames a second, with a feed of 200,000 messages.
    struct Server {
        triage: Triage,
        load: Load,
        capacity: f64,
        /// By slot: its frames for each message, and what a review finds.
        clients: Vec<(f64, Reading)>,
        detached: Vec<bool>,
        immovable: Option<Slot>,
    }

    impl Server {
        fn new(capacity: f64, crowds: &[(usize, f64, Pace)]) -> Self {
            let each = |&(count, fan_out, pace)| {
                let (patterns, subscriptions) = (fan_out as usize + 1, f64::ceil(fan_out) as usize);
                let reading = Reading {
                    frames: 0,
                    pace,
                    lag_bytes: 0,
                    patterns,
                    subscriptions,
                    is_throttled: false,
                };
                vec![(fan_out, reading); count]
            };
            let (clients, mut triage) =
                (crowds.iter().flat_map(each).collect::<Vec<_>>(), Triage::new());
            (0..).zip(&clients).for_each(|(slot, client)| triage.add(slot, slot.into(), client.1));
            Self {
                triage,
                load: Load::default(),
                capacity,
                detached: vec![false; clients.len()],
                immovable: None,
                clients,
            }
        }

        /// Returns the oldest that the backlog became.
        fn run(&mut self, ticks: u32) -> Duration {
            (0..ticks).map(|_| self.tick()).max().unwrap()
        }

        fn tick(&mut self) -> Duration {
            let attached = self.clients.iter_mut().zip(&self.detached).filter(|(_, it)| !**it);
            let mut attached: Vec<_> = attached.map(|(client, _)| client).collect();
            let fan_out = attached.iter().map(|client| client.0).sum::<f64>().max(1.0);
            let waiting = self.load.backlog + TICK;
            let routed = waiting.min(TICK.mul_f64(self.capacity / fan_out / 200e3));
            let messages = (routed.as_secs_f64() * 200e3).ceil();
            for (fan_out, reading) in &mut attached {
                reading.frames = reading.frames.wrapping_add((*fan_out * messages) as u32);
            }
            let messages = self.load.messages + messages as u64;
            self.load = Load { at: self.load.at + TICK, messages, backlog: waiting - routed };
            let verdicts =
                self.triage.review(self.load, false, |slot| self.clients[slot as usize].1);
            verdicts.attach.iter().for_each(|&slot| self.detached[slot as usize] = false);
            verdicts.close.iter().for_each(|&slot| self.clients[slot as usize].0 = 0.0);
            let is_movable = |&(slot, _): &(Slot, _)| Some(slot) != self.immovable;
            for (slot, reason) in verdicts.detach.into_iter().filter(is_movable) {
                self.triage.note_detached(slot, reason);
                self.detached[slot as usize] = true;
            }
            self.load.backlog
        }

        fn attached(&self) -> Vec<usize> {
            (0..self.clients.len()).filter(|&slot| !self.detached[slot]).collect()
        }
    }

    #[test]
    fn a_few_stalled_clients_stay_and_a_crowd_goes_until_it_reads() {
        let mut few = Server::new(50e6, &[(1, 1.0, Pace::Pacing), (3, 1.0, Pace::Stalled)]);
        few.run(50);
        assert_eq!(few.triage.detached, 0);

        let mut crowd = Server::new(50e6, &[(50, 1.0, Pace::Stalled), (1, 1.0, Pace::Pacing)]);
        crowd.run(50);
        assert_eq!(crowd.attached(), [50]);
        crowd.clients.iter_mut().for_each(|client| client.1.pace = Pace::KeepsUp);
        crowd.run(50);
        assert_eq!((crowd.triage.detached, crowd.attached().len()), (0, 51));
    }

    #[test]
    fn a_crowd_with_intervals_goes_though_it_reads_and_stays_away_while_it_has_them() {
        let mut server = Server::new(50e6, &[(51, 1.0, Pace::Pacing)]);
        server.clients[..3].iter_mut().for_each(|client| client.1.is_throttled = true);
        server.run(50);
        assert_eq!(server.triage.detached, 0);
        server.clients[..50].iter_mut().for_each(|client| client.1.is_throttled = true);
        server.run(200);
        assert_eq!(server.attached(), [50]);
        server.clients.iter_mut().for_each(|client| client.1.is_throttled = false);
        server.run(50);
        assert_eq!(server.triage.detached, 0);
    }

    #[test]
    fn the_last_of_a_crowd_to_stall_follows_the_others() {
        let mut server = Server::new(50e6, &[(50, 1.0, Pace::Stalled), (2, 1.0, Pace::KeepsUp)]);
        server.run(50);
        server.clients[50].1.pace = Pace::Stalled;
        server.run(5);
        assert_eq!(server.attached(), [51]);
    }

    #[test]
    fn in_an_overload_the_costliest_and_then_the_newest_pay() {
        let crowds = [(1, 1.0, Pace::Pacing), (1000, 1.0, Pace::Pacing), (1, 0.1, Pace::Pacing)];
        let mut server = Server::new(50e6, &crowds);
        assert!(server.run(25) < 2 * BACKLOG_MAX);
        let attached = server.attached();
        assert!((50..250).contains(&attached.len()), "{}", attached.len());
        assert!(attached.iter().copied().eq((0..attached.len() - 1).chain([1001])));
        // Those that wait would bring the overload back.
        assert_eq!(server.run(1000), Duration::ZERO);
    }

    #[test]
    fn a_client_with_thousands_of_copies_goes_alone_and_stays_away() {
        let mut server = Server::new(50e6, &[(1, 10_000.0, Pace::KeepsUp), (3, 1.0, Pace::Pacing)]);
        assert!(server.run(5) <= BACKLOG_MAX);
        assert_eq!((server.run(1000), server.attached()), (Duration::ZERO, vec![1, 2, 3]));
        (server.clients[0].0, server.clients[0].1.patterns) = (1.0, 2);
        assert_eq!((server.run(5), server.triage.detached), (Duration::ZERO, 0));
    }

    #[test]
    fn a_costly_client_that_cannot_move_is_closed_and_nobody_pays_in_its_place() {
        let mut server =
            Server::new(50e6, &[(1, 10_000.0, Pace::KeepsUp), (10, 1.0, Pace::Pacing)]);
        server.immovable = Some(0);
        assert!(server.run(50) < BACKLOG_TO_CLOSE + 2 * TICK);
        assert_eq!((server.clients[0].0, server.triage.detached), (0.0, 0));
    }

    #[test]
    fn a_batch_that_is_held_up_does_not_make_a_cheap_client_costly() {
        let Server { mut triage, clients, .. } = Server::new(50e6, &[(1, 1.0, Pace::Pacing)]);
        let load = Load { at: Time::default() + TICK, messages: 0, backlog: BACKLOG_TO_CLOSE };
        let verdicts = triage.review(load, false, |_| Reading { frames: 60, ..clients[0].1 });
        assert_eq!((verdicts, triage.costs().collect()), (Verdicts::default(), vec![(0, 1.0)]));
    }

    #[test]
    fn cheap_clients_never_pay_for_a_feed_that_is_too_fast_by_itself() {
        let mut server = Server::new(100e3, &[(3, 1.0, Pace::Pacing)]);
        assert!(server.run(100) > BACKLOG_MAX);
        assert_eq!(server.triage.detached, 0);
    }
}
