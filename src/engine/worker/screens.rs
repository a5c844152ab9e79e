//! What a worker does for clients and links that are owed last values, or have intervals.
//!
//! Such a client's values, and all else that it is sent meanwhile, are written in spare time.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::{Worker, find};
use crate::client::{Change, Gave};
use crate::engine::commands::Command;
use crate::engine::connection::{Connection, Protocol};
use crate::ring::Slot;
use crate::router::Walker;
use crate::sys::clock::Time;

/// Intervals that end within this time of each other share a write.
const TICK: Duration = Duration::from_millis(1);
/// Rings that are held wake nobody, so they are looked at this often.
const HELD_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// After so many tries in a row, the keeper may be waiting for this very core.
const LOCKED_TRIES_MAX: u32 = 32;

pub(super) struct Screens {
    /// `None` if no values are kept.
    walker: Option<Walker>,
    /// Those that are owed values, in the order of their turns.
    ready: VecDeque<Slot>,
    timers: BTreeSet<(Time, Slot)>,
    locked_tries: u32,
}

impl Screens {
    pub(super) fn new(walker: Option<Walker>) -> Self {
        Self { walker, ready: VecDeque::new(), timers: BTreeSet::new(), locked_tries: 0 }
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn due(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |timer| timer.0)
    }

    /// Gives a connection a turn in spare time.
    pub(super) fn enqueue(&mut self, slot: Slot, connection: &mut Connection) {
        if !std::mem::replace(&mut connection.waits_for_values, true) {
            self.ready.push_back(slot);
        }
    }

    /// Has a connection flushed by this time.
    fn set_timer(&mut self, slot: Slot, connection: &mut Connection, due: Time) {
        if due < connection.screen_timer {
            self.cancel_timer(slot, connection);
            connection.screen_timer = due;
            self.timers.insert((due, slot));
        }
    }

    pub(super) fn cancel_timer(&mut self, slot: Slot, connection: &mut Connection) {
        self.timers.remove(&(std::mem::replace(&mut connection.screen_timer, Time::NEVER), slot));
    }
}

/// What a connection asks of the control thread. If that may be for values or an interval, its
/// rings wait from now on, since a live message may be in them before the answer comes.
pub(super) fn take_command(slot: Slot, connection: &mut Connection) -> Option<Command> {
    let command = connection.session.take_command(slot)?;
    if let Command::Apply { changes, .. } = &command {
        connection.outbox.note_batch(changes.iter().any(Change::may_ask_for_screen));
    }
    Some(command)
}

impl Worker {
    /// Follows a flush.
    pub(super) fn plan_screen(&mut self, slot: Slot) {
        let Some(connection) = find(&mut self.connections, slot) else { return };
        if let Protocol::Link(session) = &mut connection.session {
            let (walker, limits) = (&self.screens.walker, self.shared.config.registry_limits());
            let is_resuming = self.resumes.has(slot);
            let can_give = walker
                .as_ref()
                .is_some_and(|it| session.can_give_values(is_resuming, it, limits.pattern));
            self.screens.set_timer(slot, connection, self.now + HELD_CHECK_INTERVAL);
            if can_give && connection.outbox.replies.len() == 0 && !connection.is_blocked() {
                self.screens.enqueue(slot, connection);
            }
            return;
        }
        let changes = connection.outbox.tidy_screen();
        if let Protocol::Client(session) = &mut connection.session {
            session.add_changes(changes);
            take_command(slot, connection).into_iter().for_each(|it| self.shared.control.send(it));
        }
        let (outbox, walker) = (&connection.outbox, self.screens.walker.as_ref());
        let can_give = walker.is_some_and(|walker| outbox.can_give_values(walker.values()));
        self.now = Time::now();
        // A full socket says when it has room.
        let due = if connection.is_blocked() { Time::NEVER } else { outbox.interval_due() };
        let check = if outbox.owes_values() { self.now + HELD_CHECK_INTERVAL } else { Time::NEVER };
        self.screens.set_timer(slot, connection, due.max(self.now + TICK).min(check));
        if can_give {
            self.screens.enqueue(slot, connection);
        }
    }

    /// Has the connections flushed whose time has come.
    pub(super) fn wake_screens(&mut self) {
        while let Some(&(due, slot)) = self.screens.timers.first().filter(|it| it.0 <= self.now) {
            self.screens.timers.remove(&(due, slot));
            find(&mut self.connections, slot)
                .into_iter()
                .for_each(|it| it.screen_timer = Time::NEVER);
            self.ready().insert(slot);
        }
    }

    /// Gives the next connection a few values. Returns whether there was one.
    pub(super) fn give_values(&mut self) -> bool {
        let Some(slot) = self.screens.ready.pop_front() else { return false };
        let Some((connection, walker)) =
            find(&mut self.connections, slot).zip(self.screens.walker.as_mut())
        else {
            return true;
        };
        connection.waits_for_values = false;
        let gave = match &mut connection.session {
            Protocol::Link(session) => session.give_values(walker, &mut connection.outbox.replies),
            _ => connection.outbox.give_values(walker),
        };
        let tries = &mut self.screens.locked_tries;
        *tries = if gave == Gave::Nothing { tries.saturating_add(1) } else { 0 };
        match gave {
            Gave::Nothing if *tries > LOCKED_TRIES_MAX => {
                self.screens.set_timer(slot, connection, self.now + TICK);
            }
            Gave::Nothing | Gave::Little => self.screens.enqueue(slot, connection),
            Gave::Enough => self.flush(slot),
        }
        gave != Gave::Nothing
    }
}
