//! A consumer's part in a turn: its timers, its share of deliveries, and when it is next due.

use std::time::Duration;

use super::deliver::Pause;
use super::{Consumer, Mode};
use crate::stream::time::{AT_ONCE, Now, after, duration};
use crate::stream::{Host, store};
use crate::sys::clock::Time;

/// Nothing signals that a slow client has caught up, so it is polled: often at first, and less
/// often the longer it has stalled.
const POLL_PERIOD_MIN: Duration = Duration::from_micros(200);
const POLL_PERIOD_MAX: Duration = Duration::from_millis(100);
/// A consumer whose pulls wait is checked at most this often, to see whether it is unused.
const IDLE_LIMIT_MIN: Duration = Duration::from_millis(10);
/// After the disk has failed a read or a write.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// One round of work for all streams.
pub(in crate::stream) struct Turn<'a> {
    pub(in crate::stream) now: Now,
    pub(in crate::stream) host: &'a mut dyn Host,
    /// What one consumer may deliver.
    pub(in crate::stream) share_bytes: usize,
    pub(in crate::stream) max_answer_bytes: usize,
    /// Counts the consumers that used up their share.
    pub(in crate::stream) busy_consumers: usize,
    /// The stream being served cannot write to its disk.
    pub(in crate::stream) is_failing: bool,
    /// Some push consumer may have gained or lost its subscribers.
    pub(in crate::stream) has_interest_news: bool,
}

impl Consumer {
    pub(super) fn due(&self) -> Time {
        self.due
    }

    /// Whether it has stopped at damage.
    pub(super) fn is_stuck(&self) -> bool {
        self.pause == Pause::Unreadable
    }

    /// The sequence that must reach the disk before it can go on.
    pub(super) fn awaited_seq(&self) -> Option<u64> {
        (self.pause == Pause::Syncing).then(|| self.undelivered.next_seq())
    }

    pub(super) fn has_work(&self, now: Time, safe_seq: u64) -> bool {
        self.due <= now
            || self.awaited_seq().is_some_and(|seq| seq <= safe_seq)
            || matches!(&self.mode, Mode::Push(push) if push.has_interest_changed())
    }

    /// Returns false if it has gone unused for so long that it must be deleted.
    pub(super) fn run_once(&mut self, log: &mut store::Stream, turn: &mut Turn<'_>) -> bool {
        let now = turn.now.time;
        let idle_limit = duration(self.config.inactive_threshold).map(|it| it.max(IDLE_LIMIT_MIN));
        if let Mode::Pull(pulls) = &mut self.mode
            && after(self.last_used, idle_limit) <= now
        {
            pulls.drop_abandoned(turn.host);
        }
        let had_interest = self.mode.has_interest();
        match &mut self.mode {
            Mode::Pull(pulls) => pulls.begin_turn(now, turn.host),
            Mode::Push(push) => push.begin_turn(now),
        }
        if had_interest || self.mode.has_interest() {
            self.last_used = now;
        } else if after(self.last_used, idle_limit) <= now {
            return false;
        }
        self.expire(now);
        let resumption = self.deliver_share(log, turn);
        let is_drained = match self.pause {
            Pause::Drained | Pause::Unreadable => true,
            Pause::Syncing => turn.is_failing,
            // Its messages are there, so even a `no_wait` pull stays for them.
            Pause::MaxAckPending | Pause::Paced(_) | Pause::SlowClient(_) => false,
            Pause::Yielding | Pause::NoInterest => false,
        };
        let next_timer = match &mut self.mode {
            Mode::Pull(pulls) => pulls.run_timers(is_drained, self.delivered, now, turn.host),
            Mode::Push(push) => push.run_timers(&self.config, self.delivered, now, turn.host),
        };
        let is_bound = matches!(&self.mode, Mode::Push(push) if push.is_bound);
        if self.save_at <= now && self.save_progress(log).is_err() {
            self.save_at = now + RETRY_DELAY;
        }
        let idle_at = after(self.last_used, idle_limit.filter(|_| !is_bound));
        let timers = [next_timer, idle_at, self.save_at, self.pending_acks.next_deadline()];
        self.due = timers.into_iter().fold(resumption, Time::min);
        true
    }

    /// Returns when to try again.
    fn deliver_share(&mut self, log: &mut store::Stream, turn: &mut Turn<'_>) -> Time {
        let pause = self.deliver(log, turn).and_then(|pause| {
            // The damage is still in its way, though its client has stopped asking.
            if pause == Pause::NoInterest && self.is_stuck() {
                log.get(self.undelivered.next_seq())?;
            }
            Ok(pause)
        });
        self.pause = pause.unwrap_or_else(|error| {
            if self.pause != Pause::Unreadable {
                let (stream, consumer) = (log.name(), &self.config.name);
                tracing::error!(stream, consumer, "a consumer cannot go on: {error}");
            }
            Pause::Unreadable
        });
        turn.busy_consumers += usize::from(self.pause == Pause::Yielding);
        let now = turn.now.time;
        match self.pause {
            Pause::Yielding => AT_ONCE,
            Pause::NoInterest | Pause::Drained | Pause::MaxAckPending | Pause::Syncing => {
                Time::NEVER
            }
            Pause::SlowClient(since) => {
                now + (since.until(now) / 4).clamp(POLL_PERIOD_MIN, POLL_PERIOD_MAX)
            }
            Pause::Paced(due) => due,
            Pause::Unreadable => now + RETRY_DELAY,
        }
    }
}
