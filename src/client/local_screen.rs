//! Last values and an interval, for a subscriber in the process. Its own calls do the work.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::asks::{Asks, Step};
use super::inbox::Batch;
use super::local::LocalClient;
use super::throttle::{Offered, Throttles};
use crate::router::{Loss, Order, Walker, frame};
use crate::supervisor::{Phase, lock};
use crate::sys::clock::Time;

/// How long a call leaves the keeper to catch up, before it looks again.
const KEEPER_WAIT: Duration = Duration::from_micros(50);
/// The labels and the bytes that are released at one time.
const RELEASE_MAX: (usize, usize) = (1024, 32 << 10);

pub(crate) struct LocalScreen {
    /// `None` if no values are kept.
    walker: Option<Walker>,
    asks: Asks,
    throttles: Throttles,
}

impl LocalScreen {
    pub(crate) fn new(walker: Option<Walker>) -> Self {
        Self { walker, asks: Asks::default(), throttles: Throttles::default() }
    }

    /// Takes those of a change that is in force.
    pub(crate) fn take_orders(&mut self, orders: Vec<Order>, client: &LocalClient) {
        for order in orders {
            match order {
                Order::Values(ask) => self.asks.push(ask, lock(&client.inbox).rounds(), 0),
                Order::Every { sid, interval } => self.throttles.set(&sid, interval),
                Order::Limit { .. } | Order::End { .. } => {}
            }
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.asks.is_empty() && self.throttles.is_empty()
    }

    /// When an interval next ends.
    pub(crate) fn due(&self) -> Time {
        self.throttles.due()
    }

    /// Refills an empty batch, unless all that was committed before the call is skipped or waits.
    /// Once the engine `has_stopped`, nothing waits.
    pub(crate) fn refill(&mut self, client: &LocalClient, batch: &mut Batch, has_stopped: bool) {
        if has_stopped {
            self.throttles.end_intervals();
        }
        let (mut delivered, mut last_round) = (0, None);
        while batch.is_empty() && !self.asks.is_empty() {
            delivered += self.give_values(client, batch);
        }
        while batch.is_empty() {
            batch.clear();
            while batch.is_empty() && self.throttles.due() <= Time::now() {
                delivered += self.throttles.release(Time::now(), &mut batch.frames, RELEASE_MAX);
            }
            let rounds = lock(&client.inbox).rounds();
            let is_done = rounds.begun - u64::from(rounds.is_in_round)
                >= *last_round.get_or_insert(rounds.begun + 1);
            if is_done || !batch.is_empty() {
                break;
            }
            let (taken, passed) = self.read_rings(client, batch);
            delivered += passed;
            if taken == 0 {
                break;
            }
        }
        let (context, totals) = (&client.context, &mut self.throttles.totals);
        for (counter, count) in [
            (&**context.delivered, delivered),
            (&context.throttled.skipped, std::mem::take(&mut totals.skipped)),
            (&context.throttled.unthrottled, std::mem::take(&mut totals.unthrottled)),
        ] {
            // All subscribers share these, so one that polls must not keep writing to them.
            if count > 0 {
                counter.fetch_add(count, Relaxed);
            }
        }
        lock(&client.inbox).set_throttled(totals.bytes, totals.waiting);
    }

    /// Takes one step towards the values. Returns how many messages it added to the batch.
    fn give_values(&mut self, client: &LocalClient, batch: &mut Batch) -> u64 {
        let walker = self.walker.as_mut().expect("values are kept, or it could not have asked");
        let (rounds, fabric) = (lock(&client.inbox).rounds(), &client.context.fabric);
        if fabric.unread_bytes(client.slot) > fabric.client_bytes() / 4 {
            self.asks.relieve(rounds);
        }
        batch.clear();
        let mut count = 0;
        let step = self.asks.step(rounds, (walker, client.slot), |_, value| {
            frame::write_local(&mut batch.frames, value);
            count += 1;
        });
        match step {
            Step::Sliced => {}
            Step::Done(pending) => batch.losses.extend(pending.ask.walk.notice().map(Loss)),
            Step::Round if let (1.., passed) = self.read_rings(client, batch) => {
                return passed;
            }
            Step::Round if batch.held_up_in.is_none() => return 0,
            // The keeper has gone, and will never catch up.
            _ if client.context.supervisor.has_reached(Phase::Stopped) => {
                self.asks = Asks::default()
            }
            Step::Locked => std::thread::yield_now(),
            Step::Round | Step::Keeper => std::thread::sleep(KEEPER_WAIT),
        }
        count - self.throttle(client, batch)
    }

    /// Returns how many messages it took, and how many of those are in the batch.
    fn read_rings(&mut self, client: &LocalClient, batch: &mut Batch) -> (u64, u64) {
        let taken = lock(&client.inbox).refill(batch);
        (taken, taken - self.throttle(client, batch))
    }

    /// Takes out of a new batch the frames that must wait for their intervals. Returns how many.
    fn throttle(&mut self, client: &LocalClient, Batch { frames, .. }: &mut Batch) -> u64 {
        if self.throttles.is_empty() {
            return 0;
        }
        let (now, bytes_max) = (Time::now(), client.context.fabric.throttle_bytes_max());
        self.throttles.sift(frames, now, bytes_max, |rest| {
            let (message, length) = frame::read_local(rest);
            let (label, has_reply) = (message.label, !message.reply.is_empty());
            Offered { sid: b"", label, has_reply, bytes: &rest[..length] }
        })
    }
}
