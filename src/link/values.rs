//! How a link that comes up passes on the last values that it will not bring as live messages.
//!
//! Each value's age is counted up to the request, and so whatever the link brings live after that is
//! newer than all of them.

use std::sync::Arc;
use std::time::Duration;

use super::widen::spell_within;
use super::wire::{Fault, ValuesEnd, ValuesPage};
use crate::client::{Gave, Replies};
use crate::label::PatternLimits;
use crate::ring::Slot;
use crate::router::{LastValues, Scope, Seed, Slice, ValueWalk, Walker};
use crate::sys::clock::Time;

const PAGE_BYTES: usize = 64 << 10;
/// So many pages may be on their way.
const WINDOW_PAGES: u32 = 16;
/// A request with more asks for every label, and the keeper picks its own.
const SUBJECT_BYTES_MAX: usize = 32 << 10;

/// The end that asks.
pub(super) struct Taker {
    seed: Seed,
    /// Its `LAST`.
    request: Vec<u8>,
    /// `None` until that has been sent for the present fetch.
    asked_at: Option<Time>,
    /// When that fetch's last page came, and whether it had all, until the fetch is settled.
    end: Option<(Time, bool)>,
    /// Its peer has had news since that fetch began.
    must_repeat: bool,
    /// The pages for which it has yet to ask for another.
    unanswered: u32,
}

/// The end that has been asked.
pub(super) struct Giver {
    subjects: Vec<u8>,
    asked_at: Time,
    stage: Stage,
    walk: ValueWalk,
    page: Vec<u8>,
    window: u32,
    has_skipped: bool,
}

/// What a giver waits for, so that no older message follows a value.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// For the link's resume to end.
    Resume,
    /// For the keeper to have all that was routed until then.
    Keeper,
    /// For the link to have been sent what it had at this time.
    Drain(Time),
    Giving,
}

/// What a giver needs to know of its link.
pub(super) struct LinkState {
    pub(super) slot: Slot,
    pub(super) is_to_leaf: bool,
    /// Its interest or its resume is still being worked on.
    pub(super) is_busy: bool,
    pub(super) drained_at: Time,
}

impl Taker {
    pub(super) fn new(values: &Arc<LastValues>, is_hub: bool) -> Self {
        let subjects = spell_within(&values.alternatives(), SUBJECT_BYTES_MAX);
        let request = [b"LAST ", &subjects[..], b"\r\n"].concat();
        let seed = Seed::new(values, is_hub);
        Self { seed, request, asked_at: None, end: None, must_repeat: false, unanswered: 0 }
    }

    /// Asks for what the keeper has room for.
    pub(super) fn ask(&mut self, now: Time, replies: &mut Replies) {
        if self.seed.is_fetching() && self.asked_at.is_none() {
            self.asked_at = Some(now);
            replies.push(&self.request);
        }
        if self.unanswered > 0 && self.seed.has_room() {
            replies.push(&b"MORE\r\n".repeat(std::mem::take(&mut self.unanswered) as usize));
        }
    }

    pub(super) fn has_more_to_ask(&self) -> bool {
        let is_unasked = self.seed.is_fetching() && self.asked_at.is_none();
        self.unanswered > 0 || is_unasked || self.end.is_some()
    }

    /// Ends a fetch once the link `has_decided` what it brought up to the last page. Until then a
    /// message that is older than one of the values may yet be routed.
    pub(super) fn settle(&mut self, has_decided: impl FnOnce(Time) -> bool) {
        if let Some((_, is_whole)) = self.end.take_if(|end| has_decided(end.0)) {
            self.seed.finish(is_whole);
            self.asked_at = None;
            if self.must_repeat {
                self.repeat();
            }
        }
    }

    /// Fetches again, because its peer has values that it has not sent.
    pub(super) fn repeat(&mut self) {
        self.must_repeat = self.seed.is_fetching();
        if !self.must_repeat {
            self.seed.begin();
        }
    }

    /// For a peer that has none to give.
    pub(super) fn finish(&mut self) {
        self.seed.finish(true);
    }

    pub(super) fn take(&mut self, page: &ValuesPage<'_>, now: Time) -> Result<(), Fault> {
        let before = self.asked_at.ok_or(Fault::UnknownOperation)?.before(Duration::from_nanos(1));
        page.read(|value, age| self.seed.offer(value, age, before))?;
        self.seed.note_progress();
        self.unanswered = WINDOW_PAGES.min(self.unanswered + 1);
        if page.end != ValuesEnd::More {
            (self.end, self.unanswered) = (Some((now, page.end == ValuesEnd::Whole)), 0);
        }
        Ok(())
    }
}

impl Giver {
    pub(super) fn new(subjects: &[u8], asked_at: Time) -> Self {
        Self {
            asked_at,
            subjects: subjects.to_vec(),
            stage: Stage::Resume,
            walk: ValueWalk::default(),
            page: Vec::new(),
            window: WINDOW_PAGES,
            has_skipped: false,
        }
    }

    pub(super) fn allow_more(&mut self) {
        self.window = WINDOW_PAGES.min(self.window + 1);
    }

    /// Whether only its peer can get it any further.
    pub(super) fn waits_for_peer(&self) -> bool {
        self.window == 0
    }

    /// Whether it can [give](Self::give) now.
    pub(super) fn prepare(
        &mut self,
        link: &LinkState,
        walker: &Walker,
        limits: PatternLimits,
    ) -> bool {
        let (values, routing) = (walker.values(), walker.routing());
        // A member waits for hubs alone, so that no two wait for each other.
        let waits = || (link.is_to_leaf || values.seeds.lack_a_hub()) && values.seeds.are_awaited();
        if self.stage == Stage::Resume && !link.is_busy && !waits() {
            link.is_to_leaf.then(|| values.seeds.note_giving());
            let scope = Scope::of_subjects(&std::mem::take(&mut self.subjects), limits);
            self.walk = ValueWalk::new(scope, values.order_generation(routing));
            values.wake_when_passed(self.walk.until(), link.slot);
            self.stage = Stage::Keeper;
        }
        self.stage = match self.stage {
            Stage::Keeper if values.has_passed(self.walk.until()) => Stage::Drain(Time::now()),
            Stage::Drain(since) if link.drained_at > since => Stage::Giving,
            stage => stage,
        };
        self.stage == Stage::Giving && self.window > 0
    }

    /// Adds a few values to a page. Returns `None` after the last page.
    pub(super) fn give(
        &mut self,
        slot: Slot,
        walker: &mut Walker,
        replies: &mut Replies,
    ) -> Option<Gave> {
        if self.stage != Stage::Giving || self.window == 0 || replies.len() > 0 {
            return Some(Gave::Enough);
        }
        let waited = self.asked_at.until(Time::now());
        let end = match walker.slice(&mut self.walk, slot, |value, age| {
            self.has_skipped |= !ValuesPage::add(&mut self.page, value, age.saturating_sub(waited))
        }) {
            Slice::Locked => return Some(Gave::Nothing),
            Slice::Partly if self.page.len() < PAGE_BYTES => return Some(Gave::Little),
            Slice::Partly => ValuesEnd::More,
            Slice::Done if self.has_skipped || self.walk.notice().is_some() => ValuesEnd::Partial,
            Slice::Done => ValuesEnd::Whole,
        };
        replies.push(&ValuesPage { end, body: &self.page }.frame());
        self.page.clear();
        self.window -= 1;
        (end == ValuesEnd::More).then_some(Gave::Enough)
    }
}
