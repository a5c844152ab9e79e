//! Pages of this server's history, for the resumes of linked servers.
//!
//! A server keeps only those of a link's messages that somebody there wanted. So a resume there
//! fetches what follows its position from the server that reads the feed, a page at a time. Each
//! page is a request of its own, and leaves nothing behind here.

use arrayvec::ArrayVec;

use super::feed_plan::{self, Search};
use super::request::Muted;
use crate::history::{Cursor, History, Item, Offset, Place, Starts};
use crate::label::Step;
use crate::position::Position;
use crate::ring::LossCause;
use crate::router::frame::END;
use crate::router::link_frame::{Envelope, LinkForm};
use crate::router::loss::LossNotice;
use crate::router::message::Message;
use crate::router::trie::{Builder, LABELS_MAX, Trie, Walk};

/// What follows a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PageEnd {
    /// Another page.
    More,
    /// Only messages that the link brings anyway.
    Last,
    /// Nothing yet, as that server is behind the position or out of reach.
    Later,
    /// Nothing, as the position cannot be placed.
    Unknown,
}

impl PageEnd {
    pub(crate) const NAMES: [(Self, &str); 4] = [
        (Self::More, "more"),
        (Self::Last, "last"),
        (Self::Later, "later"),
        (Self::Unknown, "unknown"),
    ];

    /// `PAGE ID END BYTES [NOTICE]`, and then frames and `LOSS` lines as a link has them.
    pub(crate) fn frame(self, id: u64, notice: &[u8], body: &[u8]) -> Vec<u8> {
        let line = format!("PAGE {id} {} {} ", Self::NAMES[self as usize].1, body.len());
        [line.as_bytes(), notice, END, body, END].concat()
    }
}

/// A page as a resume takes it.
pub(crate) struct Page {
    pub(crate) end: PageEnd,
    /// Of what cannot be had.
    pub(crate) notice: Option<LossNotice<'static>>,
    /// Local frames. One without a position is a notice.
    pub(crate) frames: Vec<u8>,
}

impl Page {
    pub(crate) fn later() -> Self {
        Self { end: PageEnd::Later, notice: None, frames: Vec::new() }
    }

    pub(crate) fn unknown(position: &Position) -> Self {
        Self {
            end: PageEnd::Unknown,
            notice: Some(feed_plan::notice(LossCause::Reset, position)),
            frames: Vec::new(),
        }
    }
}

/// A resume's request for a page, to the control thread.
pub(crate) struct PageRequest {
    pub(crate) muted: Muted,
    /// That of the resume's last request.
    pub(in crate::router) number: u64,
    pub(crate) position: Position,
    pub(crate) bytes: usize,
}

/// A page that is being made for a link.
pub(crate) struct Fetch {
    id: u64,
    position: Position,
    bytes_max: usize,
    trie: Trie,
    /// Where the tracks ended when it was asked for.
    pub(super) heads: Vec<Offset>,
    /// What is left to read, from the back. `None` until its position has been placed.
    starts: Option<Starts>,
    notice: Vec<u8>,
    body: Vec<u8>,
    /// Whether it has passed a message of the feed, and whether it has taken one.
    has_read: bool,
    has_begun: bool,
}

impl Fetch {
    pub(crate) fn new(
        id: u64,
        position: Position,
        bytes_max: usize,
        alternatives: &[Vec<Step>],
    ) -> Self {
        let mut builder = Builder::new();
        builder.globs_per_anchor_max = usize::MAX;
        builder.insert(alternatives, 0).expect("it has no limit");
        let (heads, starts, notice, body, has_read, has_begun) = Default::default();
        Self {
            id,
            position,
            bytes_max,
            trie: builder.trie(),
            heads,
            starts,
            notice,
            body,
            has_read,
            has_begun,
        }
    }

    /// Does a little. Returns the page once it is done.
    pub(super) fn step(
        &mut self,
        history: &History,
        search: &mut Search<'_>,
        walk: &mut Walk,
    ) -> Option<Vec<u8>> {
        let end = match &mut self.starts {
            None if search.index.advance(&self.heads, search.now) => None,
            None => self.place(search),
            Some(_) if self.body.len() >= self.bytes_max && self.has_begun => Some(PageEnd::More),
            Some(starts) => match starts.pop() {
                Some((track, from)) if from.offset() < self.heads[track] => {
                    self.read(history, search, (track, from), walk)
                }
                Some(_) => None,
                None => Some(PageEnd::Last),
            },
        };
        end.map(|end| end.frame(self.id, &self.notice, &self.body))
    }

    /// The answer of a server that has too many to make.
    pub(super) fn put_off(self) -> Vec<u8> {
        PageEnd::Later.frame(self.id, b"", b"")
    }

    fn place(&mut self, search: &mut Search<'_>) -> Option<PageEnd> {
        let (place, notice) = feed_plan::find(&self.position, search);
        self.notice = notice.map(|it| it.to_json()).unwrap_or_default();
        match place {
            Place::Ahead | Place::Empty => Some(PageEnd::Later),
            Place::Unknown => Some(PageEnd::Unknown),
            place => {
                self.starts = Some(place.into_starts().into_iter().rev().collect());
                None
            }
        }
    }

    fn read(
        &mut self,
        history: &History,
        search: &mut Search<'_>,
        (track, from): (usize, Cursor),
        walk: &mut Walk,
    ) -> Option<PageEnd> {
        let pinned = match history.read(track, from) {
            Ok(pinned) => pinned?,
            // The next request finds out what has gone.
            Err(overrun) => {
                search.index.forget_before(track, overrun.resume_at);
                return Some(PageEnd::More);
            }
        };
        let (mut entries, mut batch) = (pinned.entries(), ArrayVec::<_, LABELS_MAX>::new());
        let (feed, mut notice) = (self.position.origin().feed(), None);
        for entry in entries.by_ref().take(LABELS_MAX) {
            notice = match entry.item {
                Item::Message(fields, origin) => {
                    self.has_read |= origin.feed() == feed;
                    batch.extend(
                        (origin.feed() == feed).then(|| Message::of_history(fields, origin)),
                    );
                    continue;
                }
                Item::Hole => Some(feed_plan::notice(LossCause::Expired, &self.position)),
                Item::Notice(body) => LossNotice::read_record(body)
                    .filter(|it| it.feed_key().as_deref() == Some(feed))
                    .and_then(|it| if self.has_read { Some(it) } else { it.after(&self.position) }),
            };
            break;
        }
        walk.run(&self.trie, &batch, |message| message.label);
        for (_, message) in batch.iter().enumerate().filter(|(index, _)| walk.matched(*index)) {
            self.has_begun = true;
            Envelope::blank(LinkForm::Leaf).with_feed_parts(message, false, |parts| {
                parts.iter().for_each(|part| self.body.extend_from_slice(part));
            });
        }
        self.body.extend(notice.iter().flat_map(|it| [&b"LOSS "[..], &it.to_json(), END].concat()));
        self.starts.get_or_insert_default().push((track, entries.cursor()));
        None
    }
}
