//! One client's wishes for last values, and when its rings may be read meanwhile.
//!
//! The rings wait while values are owed, since they have what is newer. A round is let through if
//! they may also have something older, or if they are filling up. The keeper must then catch up with
//! that round, so that a walk passes over every label that the round had news of.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use crate::ring::Slot;
use crate::router::{Ask, LastValues, Message, Slice, Walker};

/// What an ask takes besides its patterns.
const ASK_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Asks {
    queue: VecDeque<Pending>,
    /// The memory of those in the queue.
    pub(super) bytes: usize,
    /// Rounds up to this one may begin.
    may_begin: u64,
    /// The keeper has all that the rounds up to this one had, once it has passed `generation`.
    synced_round: u64,
    generation: u64,
    /// The keeper wakes the client when it has passed this generation.
    awaited: u64,
}

pub(super) struct Pending {
    pub(super) ask: Box<Ask>,
    /// Its holder's, to say where the answer goes.
    pub(super) place: usize,
    /// The round that must come first, or 0.
    round: u64,
    pub(super) sent: u64,
    /// 0 once its subscription has ended.
    pub(super) limit: u64,
}

/// How far a client's rings have been read.
#[derive(Clone, Copy)]
pub(super) struct Rounds {
    pub(super) begun: u64,
    pub(super) is_in_round: bool,
    /// Some of what they had still waits, and new frames would overtake it.
    pub(super) has_leftovers: bool,
}

pub(super) enum Step {
    /// The rings must be read first.
    Round,
    /// The keeper must catch up first.
    Keeper,
    /// The keeper is writing.
    Locked,
    Sliced,
    Done(Pending),
}

impl Asks {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Takes one whose generation is in force.
    pub(super) fn push(&mut self, ask: Box<Ask>, rounds: Rounds, place: usize) {
        self.bytes += ASK_BYTES + ask.walk.bytes();
        let round = if ask.is_fresh { 0 } else { rounds.begun + 1 };
        self.queue.push_back(Pending { ask, place, round, sent: 0, limit: u64::MAX });
    }

    /// Gives a subscription no more than so many values in all. If it is still owed any, returns
    /// how many it has had.
    pub(super) fn limit(&mut self, sid: &[u8], values: u64) -> Option<u64> {
        let mut sent = None;
        for pending in self.queue.iter_mut().filter(|it| *it.ask.sid == *sid && it.limit > 0) {
            pending.limit = values;
            *sent.get_or_insert(0) += pending.sent;
        }
        sent
    }

    /// Whether the next round must wait.
    pub(super) fn holds(&self, rounds_begun: u64) -> bool {
        !self.queue.is_empty() && rounds_begun >= self.may_begin
    }

    /// Lets one more round through, for rings that would overflow before the values are done.
    pub(super) fn relieve(&mut self, rounds: Rounds) {
        if !rounds.is_in_round {
            self.may_begin = rounds.begun + 1;
        }
    }

    /// Whether a [step](Self::step) would get anywhere.
    pub(super) fn can_step(&self, rounds: Rounds, values: &LastValues) -> bool {
        !self.queue.is_empty() && !self.waits_for_round(rounds) && values.has_passed(self.awaited)
    }

    /// Gives `take` the first ask's next few values, with their headers. There must be an ask.
    pub(super) fn step(
        &mut self,
        rounds: Rounds,
        (walker, slot): (&mut Walker, Slot),
        mut take: impl FnMut(&Ask, &Message<'_>),
    ) -> Step {
        self.may_begin = self.may_begin.max(self.queue[0].round);
        if self.waits_for_round(rounds) {
            return Step::Round;
        }
        let values = walker.values();
        if self.synced_round < self.may_begin {
            (self.may_begin, self.synced_round) = (rounds.begun, rounds.begun);
            self.generation = values.order_generation(walker.routing());
        }
        let generation = self.generation.max(self.queue[0].ask.walk.until());
        if !values.has_passed(generation) {
            if std::mem::replace(&mut self.awaited, generation) != generation {
                values.wake_when_passed(generation, slot);
            }
            return Step::Keeper;
        }
        values.seeds.note_giving();
        let Pending { ask, sent, limit, .. } = &mut self.queue[0];
        let (mut walk, before, mut block) = (std::mem::take(&mut ask.walk), *sent, Vec::new());
        let slice = walker.slice(&mut walk, slot, |value, age| {
            if sent < limit {
                *sent += 1;
                value.write_value_headers(age, ask.takes_positions, &mut block);
                take(ask, &value.with_headers(&block));
            }
        });
        ask.walk = walk;
        walker.values().counters.sent.fetch_add(*sent - before, Relaxed);
        match slice {
            Slice::Locked if sent < limit => Step::Locked,
            Slice::Partly if sent < limit => Step::Sliced,
            _ => {
                self.bytes -= ASK_BYTES + ask.walk.bytes();
                Step::Done(self.queue.pop_front().expect("it was just read"))
            }
        }
    }

    fn waits_for_round(&self, Rounds { begun, is_in_round, has_leftovers }: Rounds) -> bool {
        self.synced_round < self.may_begin
            && (begun < self.may_begin || is_in_round || has_leftovers)
    }
}
