//! One client's places in the logs, and the frames that it is owed from them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::sync::Arc;

use smallvec::SmallVec;

use super::log::{Log, Totals};
use super::selection::{GroupId, Selection, Selections};
use super::sweep::Review;
use super::{ClientId, Credit, Detachment, Form, Limit, LimitedTarget, Sid};
use crate::history::{Offset, Track};
use crate::label::ShortBytes;
use crate::ring::{Mark, Slot};
use crate::router::fanout::RouterCounters;
use crate::router::frame;

/// A member's frames of one message are made at one time, so this bounds that work.
const MEMBER_SIDS_MAX: usize = 32;

/// Members that are owed nothing take time too.
const REPLAY_STEPS_MAX: usize = 512;

/// A place in each of a group's logs. A log that has begun since is at its start.
#[derive(Clone)]
struct Places(SmallVec<[Totals; 1]>);

impl Places {
    fn at_ends_of(logs: &[Log]) -> Self {
        Self(logs.iter().map(|log| log.totals).collect())
    }

    fn matched(&self) -> u64 {
        self.0.iter().map(|place| place.matched).sum()
    }

    fn get(&self, log: usize) -> Totals {
        self.0.get(log).copied().unwrap_or_default()
    }

    fn set(&mut self, log: usize, place: Totals) {
        self.0.resize(self.0.len().max(log + 1), Totals::default());
        self.0[log] = place;
    }
}

/// Some of a client's subscriptions that have one selection, and were detached together.
pub(super) struct Member {
    group: GroupId,
    detachment: Detachment,
    sids: Vec<Sid>,
    /// How many its group had matched when it joined.
    matched_before: u64,
    /// For each track, how far the scan had got then. It is owed nothing from before.
    starts: Arc<[Offset]>,
    cursors: Places,
    /// Where they left the slow path, if they have.
    ends: Option<Places>,
}

impl Member {
    /// The members begin at the ends of the logs.
    pub(super) fn join(
        selections: &mut Selections,
        selection: Selection,
        detachment: Detachment,
        starts: &Arc<[Offset]>,
        mut sids: Vec<Sid>,
    ) -> Vec<Self> {
        let group = selections.find_or_add(selection);
        let cursors = Places::at_ends_of(&selections.get(group).logs);
        let next = || {
            let sids = sids.split_off(sids.len().saturating_sub(MEMBER_SIDS_MAX));
            let (matched_before, cursors) = (cursors.matched(), cursors.clone());
            (!sids.is_empty()).then_some(Self {
                group,
                detachment,
                sids,
                matched_before,
                starts: Arc::clone(starts),
                cursors,
                ends: None,
            })
        };
        std::iter::from_fn(next).collect()
    }

    /// What it has yet to have of one of its group's logs.
    fn span(&self, index: usize, log: &Log) -> (Totals, Totals) {
        (self.cursors.get(index), self.ends.as_ref().map_or(log.totals, |ends| ends.get(index)))
    }

    /// Whether it may be owed something from before a mark.
    fn is_owed_before(&self, mark: Mark, logs: &[Log]) -> bool {
        let mut all = logs.iter().enumerate().filter(|(_, log)| log.track == mark.track);
        let span = all.next().map(|(index, log)| self.span(index, log));
        self.starts[mark.track] < mark.offset
            && span.is_some_and(|(from, to)| from.matched < to.matched)
    }

    /// Counts what it has matched against the limits of its subscriptions. Returns how many more
    /// deliveries are past them.
    fn count_against_limits(&mut self, logs: &[Log]) -> u64 {
        let in_logs = || logs.iter().map(|log| log.totals.matched).sum();
        let matched = self.ends.as_ref().map_or_else(in_logs, Places::matched);
        let passed = self.passed();
        let limits = self.sids.iter_mut().filter_map(|sid| sid.limit.as_mut());
        limits.map(|limit| limit.count(matched - self.matched_before, passed)).sum()
    }

    /// How many of its messages lie behind its cursors.
    fn passed(&self) -> u64 {
        self.cursors.matched() - self.matched_before
    }

    /// For each subscription, how many of the next `count` messages are within its limit.
    fn within_limits(&self, count: u64) -> impl Iterator<Item = u64> {
        let passed = self.passed();
        let limits = self.sids.iter().map(|sid| sid.limit.as_ref());
        limits.map(move |limit| limit.map_or(count, |limit| limit.left(passed).min(count)))
    }

    /// The deliveries that it has had neither a frame nor a notice of.
    fn owed(&self, logs: &[Log]) -> u64 {
        self.lost(logs, true)
    }

    /// Those of them for which it will get no frame, at least.
    fn lost(&self, logs: &[Log], has_dropped: bool) -> u64 {
        let (mut matched, mut kept) = (0, 0);
        for (index, log) in logs.iter().enumerate() {
            let (from, to) = self.span(index, log);
            matched += to.matched - from.matched;
            kept += if has_dropped { 0 } else { to.stored - from.stored };
        }
        self.within_limits(matched).map(|owed| owed.saturating_sub(kept)).sum()
    }

    /// Those of them that newer ones have replaced, at least.
    fn conflated(&self, logs: &[Log]) -> u64 {
        let replaced = logs.iter().enumerate().map(|(index, log)| {
            let (from, to) = self.span(index, log);
            (to.stored - from.stored).saturating_sub(log.entries)
        });
        match replaced.sum::<u64>() {
            0 => 0,
            count => count * self.sids.iter().filter(|sid| sid.limit.is_none()).count() as u64,
        }
    }
}

/// What a call to replay did. The notices belong before the frames.
#[derive(Default)]
pub(crate) struct Replayed {
    pub(crate) messages: u64,
    pub(crate) conflated: u64,
    /// Those of them that an interval would have skipped too.
    pub(crate) throttled: u64,
    pub(crate) lost: u64,
    /// Those of each that no [`Review`] has counted.
    pub(crate) newly_conflated: u64,
    pub(crate) newly_lost: u64,
    /// More may have been lost.
    pub(crate) is_inexact: bool,
    /// Nothing more is owed from before the mark.
    pub(crate) is_done: bool,
}

/// The members that are owed something of one track, by the offset of what is next for each.
struct Merge {
    track: Track,
    /// It knows of everything before this offset.
    scanned: Offset,
    queue: BinaryHeap<Reverse<(Offset, usize)>>,
}

#[derive(Default, PartialEq)]
struct Skipped {
    lost: u64,
    /// Reviews have counted all of these.
    conflated: u64,
}

pub(super) struct Client {
    slot: Slot,
    counters: Arc<RouterCounters>,
    members: Vec<Member>,
    merge: Option<Merge>,
    detachments: u32,
    /// It has lost all from its cursors on, up to the time that it next reads.
    has_dropped: bool,
    /// The history was overrun, and it has yet to be told.
    pub(super) may_have_missed: bool,
    /// The losses that reviews have counted, and of which it has yet to be told.
    counted_lost: u64,
    /// The same for what was replaced beyond its cursors.
    counted_conflated: u64,
    /// What lies behind its cursors, and of which it has yet to be told.
    skipped: Skipped,
    /// Some of its subscriptions have had limits.
    has_limits: bool,
}

impl Client {
    pub(super) fn new(slot: Slot, counters: Arc<RouterCounters>) -> Self {
        Self {
            slot,
            counters,
            members: Vec::new(),
            merge: None,
            detachments: 0,
            has_dropped: false,
            may_have_missed: false,
            counted_lost: 0,
            counted_conflated: 0,
            skipped: Skipped::default(),
            has_limits: false,
        }
    }

    pub(super) fn members(&self) -> usize {
        self.members.len()
    }

    /// Takes the members of one detachment.
    pub(super) fn add(&mut self, selections: &mut Selections, members: Vec<Member>) {
        for member in &members {
            let group = selections.get(member.group);
            group.members += 1;
            group.sids += member.sids.len();
            group.readers += usize::from(!self.has_dropped);
            self.has_limits |= member.sids.iter().any(|sid| sid.limit.is_some());
        }
        self.members.extend(members);
        self.detachments += 1;
    }

    /// The limits cover all that the subscriptions have matched here, replayed or not.
    pub(super) fn limit(
        &mut self,
        selections: &mut Selections,
        detachment: Detachment,
        targets: &HashMap<ShortBytes, Arc<LimitedTarget>>,
    ) {
        let members = self.members.iter_mut();
        for member in members.filter(|it| it.detachment == detachment && it.ends.is_none()) {
            for sid in member.sids.iter_mut().filter(|sid| sid.limit.is_none()) {
                sid.limit = targets.get(&sid.bytes).cloned().map(Limit::new);
            }
        }
        self.has_limits = true;
        self.count_against_limits(selections);
    }

    fn count_against_limits(&mut self, selections: &mut Selections) {
        if !self.has_limits {
            return;
        }
        let (mut surplus, mut lost) = (0, 0);
        for member in &mut self.members {
            let logs = &selections.get(member.group).logs;
            surplus += member.count_against_limits(logs);
            lost += member.lost(logs, self.has_dropped);
        }
        // Those that a review counted as lost before there was a limit stay so.
        let counted = self.counted_lost.saturating_sub(self.lost_in_all(lost));
        self.counted_lost -= counted;
        self.counters.cancelled.add(surplus.saturating_sub(counted));
    }

    /// Takes the sum of what its members have [lost](Member::lost).
    fn lost_in_all(&self, by_members: u64) -> u64 {
        let conflated = if self.has_dropped { self.counted_conflated } else { 0 };
        self.skipped.lost + by_members.saturating_sub(conflated)
    }

    /// The subscriptions match no more, and are still owed what they have matched.
    pub(super) fn leave(
        &mut self,
        selections: &mut Selections,
        detachment: Detachment,
        leaving: &HashSet<ShortBytes>,
        credits: &mut Vec<Credit>,
    ) {
        self.count_against_limits(selections);
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            if member.detachment != detachment || member.ends.is_some() {
                continue;
            }
            let sids: Vec<_> =
                member.sids.extract_if(.., |it| leaving.contains(&it.bytes)).collect();
            let group = selections.get(member.group);
            let ends = Places::at_ends_of(&group.logs);
            let (slot, messages) = (self.slot, ends.matched() - member.matched_before);
            let credit = |sid: &Sid| Credit { slot, detachment, sid: sid.bytes.clone(), messages };
            credits.extend(sids.iter().filter(|it| messages > 0 && it.limit.is_none()).map(credit));
            let ends = Some(ends);
            group.sids -= sids.len();
            if member.sids.is_empty() {
                group.readers -= usize::from(!self.has_dropped);
                (member.sids, member.ends) = (sids, ends);
            } else if !sids.is_empty() {
                group.members += 1;
                let (starts, cursors) = (Arc::clone(&member.starts), member.cursors.clone());
                let part = Member { sids, ends, starts, cursors, ..*member };
                self.members.push(part);
                self.merge = None;
            }
        }
    }

    pub(super) fn drop_backlog(&mut self, selections: &mut Selections) {
        if !std::mem::replace(&mut self.has_dropped, true) {
            self.matching().for_each(|member| selections.get(member.group).readers -= 1);
        }
    }

    /// Loses what it is owed so far, but nothing that comes later.
    pub(super) fn skip_backlog(&mut self, selections: &mut Selections) {
        self.count_against_limits(selections);
        self.drop_backlog(selections);
        self.resume(selections);
    }

    pub(super) fn note_overrun(&mut self, selections: &mut Selections) {
        let conflates = |member: &Member| selections.get(member.group).selection.conflates;
        self.may_have_missed |= self.members.iter().any(|member| member.ends.is_none());
        // The notice comes next, so it would be out of place before a backlog.
        if self.may_have_missed && !self.members.iter().any(conflates) {
            self.drop_backlog(selections);
        }
    }

    /// Returns how many messages it never got, that had not been counted as lost.
    pub(super) fn close(mut self, selections: &mut Selections) -> u64 {
        self.count_against_limits(selections);
        self.drop_backlog(selections);
        let mut owed = 0;
        for member in &self.members {
            let group = selections.get(member.group);
            group.members -= 1;
            group.sids -= if member.ends.is_none() { member.sids.len() } else { 0 };
            owed += member.owed(&group.logs);
        }
        self.lost_in_all(owed).saturating_sub(self.counted_lost)
    }

    /// `None` if it has dropped its backlog, and has lost some.
    pub(super) fn lag_bytes(&self, selections: &mut Selections) -> Option<usize> {
        let mut bytes = 0;
        for member in &self.members {
            let logs = &selections.get(member.group).logs;
            if self.has_dropped && member.owed(logs) > 0 {
                return None;
            }
            let spans = logs.iter().enumerate().map(|(index, log)| member.span(index, log));
            bytes += spans.map(|(from, to)| to.bytes - from.bytes).sum::<u64>() as usize
                * member.sids.len();
        }
        Some(bytes)
    }

    /// Measures its lag, tells the logs what it still needs, and drops the members that are done.
    pub(super) fn review(&mut self, id: ClientId, selections: &mut Selections) -> Review {
        self.count_against_limits(selections);
        let (mut lag_bytes, mut lost, mut conflated, members) = (0u64, 0, 0, self.members.len());
        self.members.retain(|member| {
            let (group, sids) = (selections.get(member.group), member.sids.len() as u64);
            lost += member.lost(&group.logs, self.has_dropped);
            conflated += if self.has_dropped { 0 } else { member.conflated(&group.logs) };
            for (index, log) in group.logs.iter_mut().enumerate() {
                let (from, to) = member.span(index, log);
                if !self.has_dropped && to.stored > from.stored {
                    log.keep(from.matched, member.ends.as_ref().map(|_| to.matched));
                    lag_bytes += (to.bytes - from.bytes).min(log.bytes as u64) * sids;
                }
            }
            let is_done = member.ends.is_some() && member.owed(&group.logs) == 0;
            group.members -= usize::from(is_done);
            !is_done
        });
        if self.members.len() != members {
            self.merge = None;
        }
        let is_done =
            self.members.is_empty() && !self.may_have_missed && self.skipped == Skipped::default();
        let lost = self.lost_in_all(lost);
        let newly_conflated = conflated.saturating_sub(self.counted_conflated);
        self.counted_conflated += newly_conflated;
        Review {
            client: id,
            slot: self.slot,
            lag_bytes: lag_bytes as usize,
            newly_lost: lost - std::mem::replace(&mut self.counted_lost, lost),
            newly_conflated,
            has_lost: lost > 0 || self.may_have_missed,
            ended_detachments: if is_done { self.detachments } else { 0 },
        }
    }

    /// The logs have all of the track up to `scanned`, which is not before the mark.
    pub(super) fn replay(
        &mut self,
        selections: &mut Selections,
        until: Mark,
        scanned: Offset,
        out: &mut Vec<u8>,
        bytes_max: usize,
    ) -> Replayed {
        self.count_against_limits(selections);
        if self.has_dropped && self.has_lost_only_after(until, selections) {
            return Replayed { is_done: true, ..Replayed::default() };
        }
        let is_inexact = std::mem::take(&mut self.may_have_missed);
        if self.has_dropped {
            self.resume(selections);
        }
        let skipped = std::mem::take(&mut self.skipped);
        let mut replayed = Replayed { is_inexact, lost: skipped.lost, ..Replayed::default() };
        let is_current = |it: &Merge| it.track == until.track && it.scanned >= until.offset;
        let mut merge = self.merge.take().filter(is_current).unwrap_or_else(|| {
            let starts = self.members.iter().map(|member| member.starts[until.track]);
            let queue = starts.zip(0..).map(Reverse).collect();
            Merge { track: until.track, scanned, queue }
        });
        for _ in 0..REPLAY_STEPS_MAX {
            if out.len() >= bytes_max {
                break;
            }
            let next = merge.queue.peek_mut().filter(|next| next.0.0 < until.offset);
            let Some(mut next) = next else {
                replayed.is_done = true;
                break;
            };
            let Reverse((offset, member)) = *next;
            match self.members[member].step(selections, until.track, offset, out, &mut replayed) {
                Step::NextAt(offset) => *next = Reverse((offset, member)),
                Step::Done => _ = std::collections::binary_heap::PeekMut::pop(next),
                Step::NoticeFirst => break,
            }
        }
        self.merge = Some(merge);
        replayed.newly_lost = uncounted(replayed.lost, &mut self.counted_lost);
        replayed.newly_conflated = uncounted(replayed.conflated, &mut self.counted_conflated);
        replayed.conflated += skipped.conflated;
        replayed
    }

    /// The last frames from before a detachment have marks too, and no notice may overtake them.
    fn has_lost_only_after(&self, mark: Mark, selections: &mut Selections) -> bool {
        let mut has_lost = false;
        for member in &self.members {
            let logs = &selections.get(member.group).logs;
            if member.is_owed_before(mark, logs) {
                return false;
            }
            has_lost |= member.owed(logs) > 0;
        }
        has_lost
    }

    /// Moves to the ends of the logs.
    fn resume(&mut self, selections: &mut Selections) {
        (self.has_dropped, self.merge) = (false, None);
        let mut owed = 0;
        for member in &mut self.members {
            let group = selections.get(member.group);
            owed += member.owed(&group.logs);
            member.cursors = member.ends.clone().unwrap_or_else(|| Places::at_ends_of(&group.logs));
            group.readers += usize::from(member.ends.is_none());
        }
        let conflated = std::mem::take(&mut self.counted_conflated).min(owed);
        self.skipped.conflated += conflated;
        self.skipped.lost += owed - conflated;
    }

    fn matching(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.ends.is_none())
    }
}

/// How much of `amount` goes beyond what was `counted` ahead of time, which it uses up.
fn uncounted(amount: u64, counted: &mut u64) -> u64 {
    let used = amount.min(*counted);
    *counted -= used;
    amount - used
}

enum Step {
    /// The member has nothing before this offset.
    NextAt(Offset),
    Done,
    /// It has lost some, and that notice must follow the frames so far.
    NoticeFirst,
}

impl Member {
    /// Passes over what is missing, and writes the next message if it lies at `offset`.
    fn step(
        &mut self,
        selections: &mut Selections,
        track: Track,
        offset: Offset,
        out: &mut Vec<u8>,
        replayed: &mut Replayed,
    ) -> Step {
        let group = selections.get(self.group);
        group.sweeps_unread = 0;
        let Some(index) = group.logs.iter().position(|log| log.track == track) else {
            return Step::Done;
        };
        let log = &group.logs[index];
        let (mut at, end) = self.span(index, log);
        loop {
            let entry = log.first_in(at.matched..end.matched);
            let reached = entry.map_or(end, |entry| entry.before);
            let replaced = reached.stored - at.stored;
            let lost = reached.matched - at.matched - replaced;
            if lost > 0 && replayed.messages > 0 {
                return Step::NoticeFirst;
            }
            if lost + replaced > 0 {
                for missing in self.within_limits(lost + replaced) {
                    replayed.lost += missing.min(lost);
                    let conflated = missing.saturating_sub(lost);
                    replayed.conflated += conflated;
                    replayed.throttled += if group.selection.is_throttled { conflated } else { 0 };
                }
            }
            self.cursors.set(index, reached);
            let Some(entry) = entry else { return Step::Done };
            if entry.offset != offset {
                return Step::NextAt(entry.offset);
            }
            let (message, passed) = (entry.message(), self.passed());
            let mut block = Vec::new();
            for sid in &self.sids {
                if sid.limit.as_ref().is_some_and(|limit| limit.left(passed) == 0) {
                    continue;
                }
                replayed.messages += 1;
                match sid.form {
                    Form::Nats { takes_headers } => {
                        let message = message.with_position_headers(&mut block);
                        frame::write_nats(out, &message, &sid.bytes, takes_headers);
                    }
                    Form::Local => frame::write_local(out, &message),
                }
            }
            at = entry.after();
            self.cursors.set(index, at);
        }
    }
}
