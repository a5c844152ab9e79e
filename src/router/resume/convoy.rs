//! Resumes that have reached the same place in a track, and read on together.

use std::collections::HashMap;

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::plan::{FETCHED, Owed};
use super::request::{Muted, OTHER, Recipient, WHOLE_LINK};
use super::resume::Resume;
use crate::history::{Cursor, Entry, Item, Offset, Overrun, Track};
use crate::position::{HeaderWriter, Position};
use crate::ring::LossCause;
use crate::router::frame;
use crate::router::link_frame::Envelope;
use crate::router::loss::LossNotice;
use crate::router::message::Message;
use crate::router::rules::Checker;
use crate::router::subjects::LOSS_SUBJECT;
use crate::router::table::{RoutingTable, Snapshot};
use crate::router::target::{Allowance, Egress, TargetId};
use crate::router::topology::Location;
use crate::router::trie::{LABELS_MAX, Trie, Walk};

/// A batch is cut to have about this many matches, which keeps a step short.
const BATCH_MATCHES: usize = 96;
/// What the members of a convoy gather between them before it is written.
const GATHER_BYTES: usize = 1 << 20;
pub(super) const MEMBER_BYTES: std::ops::RangeInclusive<usize> = 8 << 10..=64 << 10;

pub(super) struct Convoy {
    pub(super) track: Track,
    pub(super) cursor: Cursor,
    /// Where its members turn to their other tracks.
    pub(super) until: Offset,
    pub(super) members: HashMap<Muted, Box<Resume>, ahash::RandomState>,
    batch_max: usize,
}

/// What a step needs, kept from one to the next.
#[derive(Default)]
pub(super) struct Scratch {
    pub(super) walks: [Walk; 2],
    named_walk: Walk,
    matches: Vec<TargetId>,
    values: Vec<u32>,
    checker: Checker,
    headers: HeaderWriter,
    /// The members that have something to write before the convoy moves on.
    pub(super) full: Vec<Muted>,
}

impl Convoy {
    pub(super) fn new(track: Track, cursor: Cursor) -> Self {
        Self { track, cursor, until: 0, members: HashMap::default(), batch_max: 1 }
    }

    /// Serves one batch or one notice, and goes no further than `limit`.
    pub(super) fn step(
        &mut self,
        routing: &RoutingTable,
        limit: Offset,
        scratch: &mut Scratch,
    ) -> Result<(), Overrun> {
        let from = self.cursor;
        let Some(pinned) = routing.history.read(self.track, from)? else {
            self.cursor = Cursor::at(limit);
            return Ok(());
        };
        let (mut entries, mut batch) = (pinned.entries(), ArrayVec::<_, LABELS_MAX>::new());
        let snapshot = routing.enter();
        self.cursor = loop {
            let entry = (batch.len() < self.batch_max).then(|| entries.next()).flatten();
            let Some(entry) = entry else { break entries.cursor() };
            match entry.item {
                _ if entry.offset >= limit => break from.moved_to(entry.offset),
                Item::Message(fields, origin) => {
                    batch.push((Message::of_history(fields, origin), entry))
                }
                _ if !batch.is_empty() => break from.moved_to(entry.offset),
                _ => {
                    self.tell(&entry, &snapshot, scratch);
                    break entries.cursor();
                }
            }
        };
        if let Some(end) = self.serve(&batch, routing, &snapshot, scratch) {
            self.cursor = from.moved_to(end);
        }
        routing.leave(snapshot);
        // Only what describes later messages lies between.
        self.cursor = self.cursor.moved_to(self.cursor.offset().min(limit));
        Ok(())
    }

    /// Serves a resume one batch or one notice of a page that it has.
    pub(super) fn step_page(
        mut resume: Box<Resume>,
        routing: &RoutingTable,
        scratch: &mut Scratch,
    ) -> Box<Resume> {
        let Some((feed, page, mut served)) = resume.plan.take_page() else { return resume };
        let (muted, mut batch) = (resume.muted, ArrayVec::<_, LABELS_MAX>::new());
        while served < page.frames.len() && !batch.is_full() {
            let (message, length) = frame::read_local(&page.frames[served..]);
            let (offset, end) = (served as Offset, (served + length) as Offset);
            if !message.origin.is_some() && !batch.is_empty() {
                break;
            }
            served += length;
            if !message.origin.is_some() {
                let notice = serde_json::from_slice(message.payload);
                resume.add_notice(
                    &notice.unwrap_or_else(|_| LossNotice::new(LossCause::Outage, 0)),
                    false,
                );
                break;
            }
            batch.push((message, Entry { item: Item::Hole, generation: 0, via: 0, offset, end }));
        }
        let (mut this, snapshot) = (Self::new(FETCHED, Cursor::default()), routing.enter());
        resume.last = None;
        this.members.insert(muted, resume);
        if let Some(end) = this.serve(&batch, routing, &snapshot, scratch) {
            served = end as usize;
        }
        routing.leave(snapshot);
        scratch.full.clear();
        let last = batch.iter().rfind(|(_, entry)| entry.end as usize <= served);
        let last =
            last.map(|(it, _)| (Position::new(it.origin, Some(it.check())), it.origin.received_ns));
        let mut resume = this.members.remove(&muted).expect("it was just inserted");
        drop(batch);
        resume.plan.return_page((feed, page, served), last);
        resume
    }

    /// Returns the end of the message after which it stopped, if it stopped early.
    fn serve(
        &mut self,
        batch: &[(Message<'_>, Entry<'_>)],
        routing: &RoutingTable,
        snapshot: &Snapshot,
        scratch: &mut Scratch,
    ) -> Option<Offset> {
        // The producers' tries would give a lone member everybody else's matches too.
        let lone = self.members.keys().next().filter(|_| self.members.len() == 1).copied();
        let lone = lone.and_then(|muted| Some((muted, snapshot.own_trie(muted)?)));
        let tries: SmallVec<[&Trie; 2]> = match lone {
            Some((_, own)) => [own].into_iter().collect(),
            None => [&snapshot.trie].into_iter().chain(&snapshot.detached).collect(),
        };
        for (walk, trie) in scratch.walks.iter_mut().zip(&tries) {
            walk.run(trie, batch, |(message, _)| message.label);
        }
        let (mut matches, mut stop) = (0, None);
        for (index, (message, entry)) in batch.iter().enumerate() {
            scratch.matches.clear();
            for (walk, trie) in scratch.walks.iter().zip(&tries) {
                match lone {
                    _ if !message.origin.is_some() || !walk.matched(index) => {}
                    Some((muted, _)) => scratch.matches.push(muted.target),
                    None => {
                        walk.collect(trie, index, &mut scratch.values);
                        scratch.matches.append(&mut scratch.values);
                    }
                }
            }
            if !scratch.matches.is_empty() {
                matches += scratch.matches.len();
                self.deliver(message, entry, routing, snapshot, scratch);
            }
            if !scratch.full.is_empty() || matches > 4 * BATCH_MATCHES {
                stop = Some(entry.end);
                break;
            }
        }
        if !batch.is_empty() {
            self.batch_max = (BATCH_MATCHES * batch.len() / matches.max(1)).clamp(1, LABELS_MAX);
        }
        stop
    }

    fn deliver(
        &mut self,
        message: &Message<'_>,
        entry: &Entry<'_>,
        routing: &RoutingTable,
        snapshot: &Snapshot,
        scratch: &mut Scratch,
    ) {
        let Scratch { named_walk, matches, values, checker, headers, full, .. } = scratch;
        let bytes_max =
            (GATHER_BYTES / self.members.len()).clamp(*MEMBER_BYTES.start(), *MEMBER_BYTES.end());
        let mut check = None;
        for &id in matches.iter() {
            let target = routing.targets.get(id);
            let egress = target.egress();
            let muted = Muted {
                slot: egress.slot(),
                target: if egress.is_link() { WHOLE_LINK } else { id },
            };
            let may_resume = match egress.is_link() {
                true => {
                    !egress.has(Egress::GROUPED)
                        && Location::from_bits(entry.via).reaches(target.location())
                }
                false => egress.has(Egress::ONCE),
            };
            let member = may_resume.then(|| self.members.get_mut(&muted)).flatten();
            let Some(member) = member.filter(|it| it.takes(self.track, entry)) else { continue };
            let is_owed = match member.plan.owed(self.track, entry, &message.origin) {
                Owed::No => false,
                Owed::Yes => true,
                ref owed @ (Owed::IfNamed(trie) | Owed::IfOther(trie)) => {
                    values.clear();
                    named_walk.add_values(trie, message.label, values);
                    !values.is_empty()
                        && values.contains(&OTHER) == matches!(owed, Owed::IfOther(_))
                }
            };
            let rules = snapshot.rules.get(muted.slot);
            if !is_owed
                || egress.has(Egress::DEAD)
                || rules.is_some_and(|rules| !checker.permits(rules, message.label))
            {
                continue;
            }
            let check = *check.get_or_insert_with(|| {
                headers.write(&message.origin, (message.label, message.payload), message.headers)
            });
            match &member.recipient {
                Recipient::Queue(sid) => {
                    let allowance = target.count_shared();
                    if allowance != Allowance::Granted {
                        routing.spent.insert(id);
                        routing.control.ring();
                    }
                    if allowance == Allowance::Spent {
                        continue;
                    }
                    frame::write_with_headers(&mut member.frames, message, sid, headers.block());
                }
                Recipient::Link(end) => {
                    let envelope = Envelope::blank(end.form);
                    if message.payload.len() > target.far_end().payload_bytes_max
                        || !envelope.has_room_for(message)
                    {
                        member.add_notice(&LossNotice::new(LossCause::Outage, 0), true);
                        continue;
                    }
                    envelope.with_feed_parts(message, false, |parts| {
                        parts.iter().for_each(|part| member.frames.extend_from_slice(part));
                    });
                }
            }
            member.plan.delivered(self.track, message.origin, check);
            (member.messages, member.last) =
                (member.messages + 1, Some((self.track, entry.offset)));
            full.extend((member.frames.len() >= bytes_max).then_some(muted));
        }
    }

    /// Gives the members a notice that lay among their messages.
    fn tell(&mut self, entry: &Entry<'_>, snapshot: &Snapshot, scratch: &mut Scratch) {
        let (stored, via) = match entry.item {
            Item::Notice(body) => {
                (LossNotice::read_record(body), LossNotice::split_record(body).via)
            }
            _ => (None, Location::LOCAL),
        };
        for (&muted, member) in &mut self.members {
            let rules = snapshot.rules.get(muted.slot);
            let notice = match &stored {
                _ if !member.takes(self.track, entry) => None,
                _ if matches!(member.recipient, Recipient::Link(end) if !via.reaches(end.location)) => {
                    None
                }
                Some(_)
                    if rules.is_some_and(|it| {
                        !scratch.checker.permits(it, LOSS_SUBJECT.as_bytes())
                    }) =>
                {
                    None
                }
                Some(notice) => member.plan.owed_notice(self.track, entry, notice),
                None => {
                    Some(LossNotice { messages: None, ..LossNotice::new(LossCause::Expired, 0) })
                }
            };
            if let Some(notice) = notice {
                member.add_notice(&notice, stored.is_none());
                scratch.full.push(muted);
            }
        }
    }
}
