//! One subscription's way through the history, from its request until it is live.

use std::time::Duration;

use super::Output;
use super::feed_plan::Search;
use super::fetch::{Page, PageRequest};
use super::plan::Plan;
use super::request::{AnswerAddress, Muted, Recipient, Request};
use crate::history::{Entry, Offset, Track};
use crate::position::PUBLISHED_HEADER;
use crate::router::frame;
use crate::router::loss::LossNotice;
use crate::router::message::Message;
use crate::sys::clock::Time;

/// An answer waits no longer for linked servers. What they say later, only listeners hear.
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(1);

/// A request that has yet to be answered.
struct Unanswered {
    address: Option<AnswerAddress>,
    due: Time,
    notices: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// It is a link whose peer has yet to say where it was.
    Expecting,
    /// Producers skip it.
    Muted,
    /// It has asked to be handed over, and reads nothing until it knows at which generation.
    HandingOver,
    /// It is owed only what was routed before this generation.
    Finishing { generation: u64 },
}

pub(super) struct Resume {
    pub(super) muted: Muted,
    /// That of its last request.
    pub(super) number: u64,
    pub(super) recipient: Recipient,
    pub(super) plan: Plan,
    pub(super) stage: Stage,
    /// Whether it has had its client's rings held.
    pub(super) holds: bool,
    /// It waits for its answer to go out, behind all that its client had been queued.
    pub(super) follows_answer: bool,
    /// What is left of a pass over all tracks, from the back.
    pub(super) lap: Vec<(Track, Offset)>,
    unanswered: Option<Unanswered>,
    /// It has something new to look for, or to answer with.
    pub(super) must_place: bool,
    /// That of a link's request, until it is placed.
    since: Option<Time>,
    /// That of a queue's request, for its answer.
    published_at: Option<Time>,
    /// How many requests wait for the end of its next lap.
    requests: u32,
    /// The message that it was last given, which may match it again in another way.
    pub(super) last: Option<(Track, Offset)>,
    pub(super) frames: Vec<u8>,
    pub(super) messages: u64,
    /// These come before the frames.
    outputs: Vec<Output>,
}

impl Resume {
    pub(super) fn new(muted: Muted, generation: u64, request: Request) -> Box<Self> {
        let mut this = Box::new(Self {
            muted,
            number: request.number,
            recipient: request.recipient.clone(),
            plan: Plan::new(generation, &request.heads),
            stage: Stage::Muted,
            holds: false,
            follows_answer: false,
            lap: Vec::new(),
            unanswered: None,
            must_place: false,
            since: None,
            published_at: None,
            requests: 0,
            last: None,
            frames: Vec::new(),
            messages: 0,
            outputs: Vec::new(),
        });
        this.add(request);
        this
    }

    pub(super) fn add(&mut self, request: Request) {
        if request.is_placeholder {
            self.stage = Stage::Expecting;
            return;
        }
        (self.number, self.stage, self.last) = (request.number, Stage::Muted, None);
        let (address, due) = (request.answer, Time::now() + ANSWER_WAIT_MAX);
        self.unanswered = Some(Unanswered { address, due, notices: Vec::new() });
        (self.since, self.must_place) = (request.since, true);
        self.published_at = request.published_at;
        self.requests += u32::from(!self.is_link());
        self.plan.add(request.positions, request.named);
        self.lap.clear();
        self.release();
        if request.has_missed {
            self.frames.extend_from_slice(b"MISSED\r\n");
        }
    }

    fn is_link(&self) -> bool {
        matches!(self.recipient, Recipient::Link(_))
    }

    pub(super) fn is_answered(&self) -> bool {
        self.unanswered.is_none()
    }

    /// Looks for its positions, and answers its request with what cannot be had. It may ask for a
    /// page of `page_bytes`.
    pub(super) fn place(&mut self, search: &mut Search<'_>, page_bytes: usize) {
        self.must_place = false;
        let earlier = match (&self.recipient, self.since.take()) {
            (Recipient::Link(end), Some(since)) => self.plan.go_back(end.location, since, search),
            _ => Vec::new(),
        };
        // A link's peer knows copies when it sees them, and so need not wait.
        let notices = self.plan.place(search, !self.is_link());
        earlier.into_iter().chain(notices).for_each(|it| self.add_own_notice(&it));
        if let Some(position) = self.plan.next_fetch(search.now) {
            self.push(Output::Fetch(PageRequest {
                muted: self.muted,
                number: self.number,
                position,
                bytes: page_bytes,
            }));
        }
        let answer = self.unanswered.take_if(|it| self.plan.has_heard() || it.due <= search.now);
        let Some(Unanswered { address, notices, .. }) = answer else { return };
        if self.is_link() {
            return self.frames.extend_from_slice(b"RESUMED\r\n");
        }
        let (body, mut frame) = (notices.join(&b'\n'), Vec::new());
        if let Some((subject, sid)) = address {
            let ago = self.published_at.map(|at| at.until(Time::now()).as_millis());
            let headers = ago
                .map(|ms| format!("NATS/1.0\r\n{PUBLISHED_HEADER}: {ms}\r\n\r\n"))
                .unwrap_or_default();
            let answer = Message::plain(&subject, &body).with_headers(headers.as_bytes());
            frame::write_nats(&mut frame, &answer, &sid, true);
        }
        self.push(Output::Answer(frame));
        self.follows_answer = true;
    }

    pub(super) fn add_page(&mut self, page: Page) {
        self.plan.add_page(page).iter().for_each(|notice| self.add_own_notice(notice));
        self.must_place = true;
    }

    /// One of what it cannot have. It goes into the answer too, if that is still to come.
    pub(super) fn add_own_notice(&mut self, notice: &LossNotice<'_>) {
        let answer = self.unanswered.as_mut().filter(|it| it.address.is_some());
        let is_answered = answer.map(|answer| answer.notices.push(notice.to_json())).is_some();
        self.add_notice(notice, !is_answered);
    }

    /// Whether an entry may be its concern at all.
    #[inline]
    pub(super) fn takes(&self, track: Track, entry: &Entry<'_>) -> bool {
        self.last != Some((track, entry.offset))
            && !matches!(self.stage, Stage::Finishing { generation } if entry.is_since(generation))
    }

    pub(super) fn begin_lap(&mut self, heads: &[Offset]) {
        self.lap = self.plan.order.iter().rev().map(|&track| (track, heads[track])).collect();
    }

    /// The track that it is to read, and how far.
    pub(super) fn leg(&mut self) -> Option<(Track, Offset)> {
        let cursors = &self.plan.cursors;
        while self.lap.pop_if(|(track, until)| cursors[*track].offset() >= *until).is_some() {}
        self.lap.last().copied()
    }

    pub(super) fn end_lap(&mut self) {
        for _ in 0..std::mem::take(&mut self.requests) {
            self.push(Output::CaughtUp);
        }
    }

    pub(super) fn release(&mut self) {
        if std::mem::take(&mut self.holds) {
            self.push(Output::Release);
        }
    }

    pub(super) fn add_notice(&mut self, notice: &LossNotice<'_>, is_own: bool) {
        let Recipient::Link(end) = &self.recipient else {
            return self.push(Output::Notice { json: notice.to_json(), is_own });
        };
        let mut add = |parts: &[&[u8]]| self.frames.extend(parts.concat());
        match is_own {
            true => add(&[b"MISSED ", &notice.feed_key().unwrap_or_default(), b"\r\n"]),
            false => end.with_notice_parts(&notice.to_json(), add),
        }
    }

    pub(super) fn push(&mut self, output: Output) {
        self.end_frames();
        self.outputs.push(output);
    }

    pub(super) fn take_outputs(&mut self) -> Vec<Output> {
        self.end_frames();
        std::mem::take(&mut self.outputs)
    }

    fn end_frames(&mut self) {
        if !self.frames.is_empty() {
            let (frames, messages) =
                (std::mem::take(&mut self.frames), std::mem::take(&mut self.messages));
            self.outputs.push(Output::Frames { frames, messages });
        }
    }
}
