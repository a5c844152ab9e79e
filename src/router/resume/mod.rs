//! Gives a subscription what it missed after a position, from the history, and then hands it over
//! to the producers.
//!
//! While it resumes it is **muted**: producers skip it for every message that has a position. The
//! history is its only buffer, so it reads at its own pace. Once it is near the end, its client's
//! rings are held, the control thread ends the muting at some generation, and it reads what was
//! routed before that one. Each message thus takes exactly one path.
//!
//! Resumes at the same place form a [`Convoy`], which matches each message once for all. The last
//! convoy gets half of the steps, and so gathers up those ahead of it.

mod convoy;
mod feed_plan;
mod fetch;
mod plan;
mod request;
#[expect(clippy::module_inception)]
mod resume;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashMap;
use smallvec::SmallVec;

use self::convoy::{Convoy, MEMBER_BYTES, Scratch};
use self::feed_plan::Search;
pub(crate) use self::fetch::{Fetch, Page, PageEnd, PageRequest};
pub(crate) use self::request::{AnswerAddress, HandOver, ResumeEvent};
pub(super) use self::request::{EventKind, Muted, NAMED, OTHER, Recipient, Request, WHOLE_LINK};
use self::resume::{Resume, Stage};
use super::fanout::RouterCounters;
use super::table::RoutingTable;
use crate::history::{Index, Offset, Overrun, Track};
use crate::ring::Slot;
use crate::sys::clock::Time;

/// A resume is handed over when no more than this much of the history is left.
const HAND_OVER_BYTES_MAX: u64 = 256 << 10;
/// How often one that waits for a position looks again.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What the pages of a thread's resumes have together, and each at least and at most.
const PAGES_BYTES: usize = 16 << 20;
const PAGE_BYTES: (usize, usize) = (8 << 10, 256 << 10);
/// How many pages one link may wait for.
const FETCHES_MAX: usize = 4096;

/// What a resume needs of its client's connection, in order.
pub(crate) enum Output {
    /// It goes behind all that is queued. It is empty for a request without a reply subject.
    Answer(Vec<u8>),
    Frames {
        frames: Vec<u8>,
        messages: u64,
    },
    /// A client that cannot be told of a loss that is its own must be closed.
    Notice {
        json: Vec<u8>,
        is_own: bool,
    },
    /// It has had all from before one of its requests.
    CaughtUp,
    /// Hold the rings, and pass this on to the control thread.
    Hold(HandOver),
    Release,
    /// Pass this on to the control thread.
    Fetch(PageRequest),
}

/// All the resumes of one thread.
pub(crate) struct Resumes {
    routing: Arc<RoutingTable>,
    counters: Arc<RouterCounters>,
    index: Index,
    /// Each of these is in one of the next three.
    members: HashMap<Slot, Vec<Muted>, ahash::RandomState>,
    /// Those that look for positions: from when, and once the index has reached these heads.
    placing: VecDeque<(Time, Vec<Offset>, Box<Resume>)>,
    convoys: BTreeMap<(Track, Offset), Convoy>,
    /// Those that wait for their clients, or for the control thread.
    parked: HashMap<Slot, SmallVec<[Box<Resume>; 1]>, ahash::RandomState>,
    /// These wait for the last lap of an earlier resume of the same subscription.
    queued: Vec<ResumeEvent>,
    /// The pages that links wait for, and whether each link has room for its next.
    fetches: LinkedHashMap<Slot, (VecDeque<Box<Fetch>>, bool), ahash::RandomState>,
    outputs: LinkedHashMap<Slot, Vec<Output>, ahash::RandomState>,
    steps: u64,
    /// The convoy that last had a turn in its order.
    turn: (Track, Offset),
    scratch: Box<Scratch>,
}

impl Resumes {
    /// `counters` are those of the thread that runs it.
    pub(crate) fn new(routing: Arc<RoutingTable>, counters: Arc<RouterCounters>) -> Self {
        let tracks = (0..routing.history.tracks()).filter(|&it| RoutingTable::is_feed_track(it));
        let index = Index::new(Arc::clone(&routing.history), tracks);
        let (members, placing, convoys, parked, queued, fetches, outputs, steps, turn, scratch) =
            Default::default();
        Self {
            routing,
            counters,
            index,
            members,
            placing,
            convoys,
            parked,
            queued,
            fetches,
            outputs,
            steps,
            turn,
            scratch,
        }
    }

    /// When a [step](Self::step) next has something to do, unless a client is woken.
    #[inline]
    pub(crate) fn due(&self) -> Time {
        match self.convoys.is_empty() && self.outputs.is_empty() && self.next_fetch().is_none() {
            true => self.placing.front().map_or(Time::NEVER, |first| first.0),
            false => Time::default(),
        }
    }

    #[inline]
    pub(crate) fn has(&self, slot: Slot) -> bool {
        !self.members.is_empty() && self.members.contains_key(&slot)
            || !self.fetches.is_empty() && self.fetches.contains_key(&slot)
    }

    pub(crate) fn handle(&mut self, ResumeEvent { muted, generation, kind }: ResumeEvent) {
        if let EventKind::Fetch(fetch) = kind {
            return self.add_fetch(muted.slot, fetch);
        }
        let resume = match (self.remove(muted), kind) {
            (Some(resume), kind) if matches!(resume.stage, Stage::Finishing { .. }) => {
                self.queued.push(ResumeEvent { muted, generation, kind });
                resume
            }
            (None, EventKind::Request(request)) => {
                self.members.entry(muted.slot).or_default().push(muted);
                Resume::new(muted, generation, *request)
            }
            (None, _) => return,
            (Some(mut resume), kind) => {
                match kind {
                    EventKind::Request(request) => resume.add(*request),
                    EventKind::Page(number, page) if number == resume.number => {
                        resume.add_page(*page)
                    }
                    EventKind::End => {
                        resume.stage = Stage::Finishing { generation };
                        resume.begin_lap(&self.routing.history.heads());
                    }
                    EventKind::Page(..) | EventKind::Fetch(_) => {}
                }
                resume
            }
        };
        self.park(resume, true);
    }

    /// Says that a client has taken what it was given, and has room for more, and whether
    /// its answers have gone out.
    pub(crate) fn wake(&mut self, slot: Slot, is_answered: bool) {
        if self.outputs.contains_key(&slot) {
            return;
        }
        self.fetches.get_mut(&slot).into_iter().for_each(|(_, has_room)| *has_room = true);
        for mut resume in self.parked.remove(&slot).unwrap_or_default() {
            resume.follows_answer &= !is_answered;
            self.dispatch(resume);
        }
    }

    /// Ends the resumes of a client that is going.
    pub(crate) fn forget(&mut self, slot: Slot) {
        let all = self.members.get(&slot).cloned().unwrap_or_default();
        all.into_iter().for_each(|muted| drop(self.remove(muted)));
        self.members.remove(&slot);
        self.parked.remove(&slot);
        self.queued.retain(|event| event.slot() != slot);
        self.fetches.remove(&slot);
        self.outputs.remove(&slot);
    }

    /// What a client is to be given. Its resume then waits to be [woken](Self::wake).
    pub(crate) fn take_outputs(&mut self) -> Option<(Slot, Vec<Output>)> {
        self.outputs.pop_front()
    }

    /// Does a few microseconds' work, and returns whether there was any.
    pub(crate) fn step(&mut self, now: Time) -> bool {
        self.steps += 1;
        let is_alone = self.convoys.is_empty() && self.placing.front().is_none_or(|it| it.0 > now);
        if let Some(slot) = self.next_fetch().filter(|_| is_alone || self.steps.is_multiple_of(5)) {
            self.step_fetch(slot, now);
            return true;
        }
        let may_place = self.placing.front().is_some_and(|first| first.0 <= now);
        if may_place && (!self.steps.is_multiple_of(3) || self.convoys.is_empty()) {
            self.place_next(now);
            return true;
        }
        let next = self.convoys.range((Bound::Excluded(self.turn), Bound::Unbounded)).next();
        let has_turn = self.steps.is_multiple_of(2);
        let Some((&key, _)) = next.filter(|_| has_turn).or(self.convoys.first_key_value()) else {
            return false;
        };
        let reached = self.advance(key);
        self.turn = if has_turn { reached } else { self.turn };
        true
    }

    #[inline]
    fn next_fetch(&self) -> Option<Slot> {
        self.fetches.iter().find_map(|(&slot, &(_, has_room))| has_room.then_some(slot))
    }

    fn add_fetch(&mut self, slot: Slot, mut fetch: Box<Fetch>) {
        let (fetches, _) = self.fetches.entry(slot).or_insert_with(|| (VecDeque::new(), true));
        if fetches.len() == FETCHES_MAX {
            return self.emit(slot, vec![Output::Frames { frames: fetch.put_off(), messages: 0 }]);
        }
        fetch.heads = self.routing.history.heads();
        fetches.push_back(fetch);
    }

    /// Links take turns of one page.
    fn step_fetch(&mut self, slot: Slot, now: Time) {
        let RoutingTable { board, history, .. } = &*self.routing;
        let search = &mut Search { index: &mut self.index, board, history_age: history.age(), now };
        let fetch = self.fetches.get_mut(&slot).and_then(|(fetches, _)| fetches.front_mut());
        let Some(frames) =
            fetch.and_then(|it| it.step(history, search, &mut self.scratch.walks[0]))
        else {
            return;
        };
        if let Some((mut fetches, _)) = self.fetches.remove(&slot) {
            fetches.pop_front();
            self.fetches.extend((!fetches.is_empty()).then_some((slot, (fetches, false))));
        }
        self.emit(slot, vec![Output::Frames { frames, messages: 0 }]);
    }

    fn place_next(&mut self, now: Time) {
        if self.placing.front().is_some_and(|(_, heads, _)| self.index.advance(heads, now)) {
            return;
        }
        let Some((.., mut resume)) = self.placing.pop_front() else { return };
        if resume.is_answered() && !resume.follows_answer && resume.plan.has_page() {
            resume = Convoy::step_page(resume, &self.routing, &mut self.scratch);
            if resume.plan.has_page() && resume.frames.len() < *MEMBER_BYTES.end() {
                return self.placing.push_front((
                    Time::default(),
                    vec![0; self.routing.history.tracks()],
                    resume,
                ));
            }
        }
        let (board, history_age) = (&self.routing.board, self.routing.history.age());
        let page_bytes = (PAGES_BYTES / self.members.len()).clamp(PAGE_BYTES.0, PAGE_BYTES.1);
        resume.place(&mut Search { index: &mut self.index, board, history_age, now }, page_bytes);
        resume.begin_lap(&self.routing.history.heads());
        self.park(resume, false);
    }

    /// Steps a convoy, and returns where it has got to.
    fn advance(&mut self, key: (Track, Offset)) -> (Track, Offset) {
        let mut convoy = self.convoys.remove(&key).expect("it was just found");
        let ahead = self.convoys.range(key..(key.0, convoy.until)).next();
        let limit = ahead.map_or(convoy.until, |(next, _)| next.1);
        let stepped = convoy.step(&self.routing, limit, &mut self.scratch);
        let (track, cursor) = (convoy.track, convoy.cursor);
        let mut leaving: Vec<_> =
            self.scratch.full.drain(..).filter_map(|muted| convoy.members.remove(&muted)).collect();
        if stepped.is_err() || cursor.offset() >= convoy.until {
            leaving.extend(convoy.members.drain().map(|(_, resume)| resume));
        }
        if !convoy.members.is_empty() {
            self.merge(convoy);
        }
        if let Err(Overrun { resume_at }) = stepped {
            self.index.forget_before(track, resume_at);
        }
        for mut resume in leaving {
            resume.plan.cursors[track] = cursor;
            if let Err(Overrun { resume_at }) = stepped {
                let notices = resume.plan.skip(track, resume_at, &self.routing.board);
                notices.iter().for_each(|notice| resume.add_own_notice(notice));
                self.placing.push_front((Time::default(), self.routing.history.heads(), resume));
            } else {
                self.park(resume, false);
            }
        }
        (track, cursor.offset())
    }

    fn merge(&mut self, mut convoy: Convoy) {
        let key = (convoy.track, convoy.cursor.offset());
        if let Some(mut other) = self.convoys.remove(&key) {
            if other.members.len() > convoy.members.len() {
                std::mem::swap(&mut convoy.members, &mut other.members);
            }
            convoy.members.extend(other.members);
            convoy.until = convoy.until.max(other.until);
        }
        self.convoys.insert(key, convoy);
    }

    /// Has its client given what it has gathered. Without any it goes on, unless `must_wait`.
    fn park(&mut self, mut resume: Box<Resume>, must_wait: bool) {
        let (slot, outputs) = (resume.muted.slot, resume.take_outputs());
        if outputs.is_empty() && !must_wait {
            return self.dispatch(resume);
        }
        self.emit(slot, outputs);
        self.parked.entry(slot).or_default().push(resume);
    }

    fn emit(&mut self, slot: Slot, outputs: Vec<Output>) {
        for output in &outputs {
            if let &Output::Frames { messages, .. } = output {
                self.counters.matched.add(messages);
                self.counters.resumed.add(messages);
            }
        }
        self.outputs.entry(slot).or_insert_with(Vec::new).extend(outputs);
    }

    /// Sends it to whatever it has to do next.
    fn dispatch(&mut self, mut resume: Box<Resume>) {
        let can_read = resume.is_answered() && !resume.follows_answer;
        if resume.must_place || can_read && resume.stage == Stage::Muted && resume.plan.has_page() {
            let place = self.placing.partition_point(|other| other.0 == Time::default());
            return self
                .placing
                .insert(place, (Time::default(), self.routing.history.heads(), resume));
        }
        if matches!(resume.stage, Stage::Expecting | Stage::HandingOver) || resume.follows_answer {
            return self.parked.entry(resume.muted.slot).or_default().push(resume);
        }
        if let Some((track, until)) = resume.leg().filter(|_| can_read) {
            let cursor = resume.plan.cursors[track];
            let convoy = self.convoys.entry((track, cursor.offset()));
            let convoy = convoy.or_insert_with(|| Convoy::new(track, cursor));
            convoy.until = convoy.until.max(until);
            convoy.members.insert(resume.muted, resume);
            return;
        }
        let is_finishing = matches!(resume.stage, Stage::Finishing { .. });
        if can_read && (is_finishing || !resume.plan.is_fetching(Time::now())) {
            resume.end_lap();
        }
        if can_read && is_finishing {
            return self.finish(*resume);
        }
        let heads = self.routing.history.heads();
        let cursors = resume.plan.cursors.iter().map(|cursor| cursor.offset());
        let left: u64 = heads.iter().zip(cursors).map(|(head, at)| head.saturating_sub(at)).sum();
        if !can_read || !resume.plan.is_settled(&self.routing.board) {
            let outputs = resume.take_outputs();
            (!outputs.is_empty()).then(|| self.emit(resume.muted.slot, outputs));
            return self.placing.push_back((Time::now() + POLL_INTERVAL, heads, resume));
        }
        if left > HAND_OVER_BYTES_MAX {
            resume.begin_lap(&heads);
        } else {
            (resume.stage, resume.holds) = (Stage::HandingOver, true);
            resume.push(Output::Hold(HandOver { muted: resume.muted, number: resume.number }));
        }
        self.park(resume, false);
    }

    fn finish(&mut self, mut resume: Resume) {
        let slot = resume.muted.slot;
        self.members.entry(slot).or_default().retain(|&other| other != resume.muted);
        if self.members[&slot].is_empty() {
            self.members.remove(&slot);
        }
        resume.release();
        self.emit(slot, resume.take_outputs());
        let events: Vec<_> = self.queued.extract_if(.., |it| it.muted == resume.muted).collect();
        events.into_iter().for_each(|event| self.handle(event));
    }

    /// Takes a resume from wherever it is.
    fn remove(&mut self, muted: Muted) -> Option<Box<Resume>> {
        self.members.get(&muted.slot).filter(|all| all.contains(&muted))?;
        if let Some(parked) = self.parked.get_mut(&muted.slot)
            && let Some(index) = parked.iter().position(|resume| resume.muted == muted)
        {
            return Some(parked.swap_remove(index));
        }
        if let Some(index) = self.placing.iter().position(|(.., resume)| resume.muted == muted) {
            return self.placing.remove(index).map(|(.., resume)| resume);
        }
        let (&key, convoy) =
            self.convoys.iter_mut().find(|(_, it)| it.members.contains_key(&muted))?;
        let mut resume = convoy.members.remove(&muted)?;
        resume.plan.cursors[convoy.track] = convoy.cursor;
        if convoy.members.is_empty() {
            self.convoys.remove(&key);
        }
        Some(resume)
    }
}
