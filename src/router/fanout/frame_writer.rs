//! Encodes one target's frame of a message into its ring.

use std::sync::Arc;

use super::{Ingress, RouterCounters};
use crate::position::{HeaderWriter, Origin};
use crate::ring::{Lane, Slot, Writer};
use crate::router::annotations::Annotations;
use crate::router::frame::{self, END, PlainFrame};
use crate::router::link_frame::Envelope;
use crate::router::link_positions::{LinkEnd, short_feed_frame_len, write_short_feed_frame};
use crate::router::message::Message;
use crate::router::requester::Requester;
use crate::router::table::RoutingTable;
use crate::router::target::{Allowance, Egress, TargetId, TargetKind};

pub(super) struct FrameWriter {
    pub(super) routing: Arc<RoutingTable>,
    pub(super) counters: Arc<RouterCounters>,
    pub(super) writer: Writer,
    pub(super) lane: Lane,
    pub(super) text: Vec<u8>,
    pub(super) position_headers: PositionHeaders,
    /// Whether the present message's payload is worth sharing.
    pub(super) share: bool,
    pub(super) control_has_work: bool,
    /// A link for each message of this batch that was too large for it.
    pub(super) too_large_for: Vec<LinkEnd>,
    /// A recorder had no room for the present message, whose publisher waits for an answer.
    pub(super) owes_answer: bool,
}

/// The present message's, written once for all who take them.
#[derive(Default)]
pub(super) struct PositionHeaders {
    pub(super) writer: HeaderWriter,
    pub(super) is_current: bool,
}

impl FrameWriter {
    /// The common case, and no more: a client takes every `MSG` of this subscription, and this
    /// lane counts them. Returns whether that was so.
    #[inline(always)]
    pub(super) fn deliver_plain(&mut self, id: TargetId, frame: &PlainFrame<'_>) -> bool {
        let target = self.routing.targets.get(id);
        let (egress, sid) = (target.egress(), target.short_sid());
        let is_common = !egress.has(Egress::CONDITIONAL)
            && egress.is_plain()
            && target.count_as_owner(egress, self.lane);
        if is_common {
            match self.writer.reserve(egress.slot(), frame.len(sid)) {
                Some(space) => frame.write(sid, space),
                None => self.counters.dropped.add(1),
            }
        }
        is_common
    }

    /// The same for a message's only match, which may also be a response queue or a subscriber. It
    /// must not be muted.
    #[inline(always)]
    pub(super) fn deliver_lone(
        &mut self,
        id: TargetId,
        frame: &PlainFrame<'_>,
        origin: &Origin<'_>,
    ) -> bool {
        let target = self.routing.targets.get(id);
        let (egress, sid) = (target.egress(), target.short_sid());
        if egress.has(Egress::CONDITIONAL & !Egress::ONCE) {
            return false;
        }
        let is_queued = if egress.is_plain() {
            if target.takes_positions() || !target.count_as_owner(egress, self.lane) {
                return false;
            }
            let space = self.writer.reserve(egress.slot(), frame.len(sid));
            space.map(|space| frame.write(sid, space)).is_some()
        } else {
            let bytes = frame.local_len(origin).filter(|_| egress.kind() == TargetKind::Subscriber);
            let Some(bytes) = bytes.filter(|_| target.count_as_owner(egress, self.lane)) else {
                return false;
            };
            let space = self.writer.reserve(egress.slot(), bytes);
            space.map(|space| frame.write_local(origin, space)).is_some()
        };
        if !is_queued {
            self.counters.dropped.add(1);
        }
        true
    }

    /// For any target but a link. Returns whether it still wanted a message, even if it had no
    /// room for this one.
    #[inline(never)]
    pub(super) fn deliver(
        &mut self,
        id: TargetId,
        message: &Message<'_>,
        plain: Option<&PlainFrame<'_>>,
        ingress: &Ingress<'_>,
    ) -> bool {
        let target = self.routing.targets.get(id);
        let (egress, sid) = (target.egress(), target.short_sid());
        let allowance = target.count_delivery(egress, self.lane);
        if allowance != Allowance::Granted {
            self.routing.spent.insert(id);
            self.control_has_work = true;
            if allowance == Allowance::Spent {
                return false;
            }
        }
        let is_recorder = egress.kind() == TargetKind::Recorder;
        let is_fetchable = is_recorder && self.writer.is_kept && message.is_of_feed();
        let queued = match plain {
            _ if is_recorder && self.routing.hooks.needs_requester(message, ingress) => {
                self.push_with_requester(egress, message, ingress)
            }
            _ if is_fetchable => self.push_with_offset(egress.slot(), message, plain),
            _ if message.origin.is_some() && target.takes_positions() => {
                self.push_with_position(id, egress, message, plain)
            }
            Some(frame) if egress.is_plain() => self
                .writer
                .reserve(egress.slot(), frame.len(sid))
                .map(|space| frame.write(sid, space))
                .is_some(),
            Some(frame)
                if egress.kind() != TargetKind::Client
                    && let Some(bytes) = frame.local_len(&message.origin) =>
            {
                let space = self.writer.reserve(egress.slot(), bytes);
                space.map(|space| frame.write_local(&message.origin, space)).is_some()
            }
            _ => self.push_any(id, egress, message),
        };
        if !queued {
            self.counters.dropped.add(1);
            self.owes_answer |= is_recorder && !message.reply.is_empty();
            if is_fetchable {
                self.writer.extend_span(egress.slot());
            }
        }
        true
    }

    /// Gives a link its one copy. A message that is shown under another label crosses as it is.
    #[inline(never)]
    pub(super) fn forward(
        &mut self,
        id: TargetId,
        message: &Message<'_>,
        plain: Option<&PlainFrame<'_>>,
        ingress: &Ingress<'_>,
        (queues, is_for_groups): (&[u8], bool),
    ) {
        let target = self.routing.targets.get(id);
        let (egress, far_end) = (target.egress(), target.far_end());
        let annotations = match far_end.is_labelcast {
            true if self.routing.hooks.needs_requester(message, ingress) => ingress.annotations,
            true => Annotations { requester: Requester::default(), ..ingress.annotations },
            false => Annotations::NONE,
        };
        let (form, takes_headers) = (far_end.form, egress.has(Egress::HEADERS));
        let envelope =
            Envelope { form, takes_headers, origin: ingress.origin, queues, annotations };
        let queued = match plain {
            // The peer would close the link, and everyone behind it would lose messages.
            _ if message.content_bytes() > far_end.payload_bytes_max
                || !envelope.has_room_for(message) =>
            {
                self.routing.oversized.note(egress.slot());
                let (slot, location, takes_positions) =
                    (egress.slot(), target.location(), far_end.takes_positions);
                self.too_large_for.push(LinkEnd { slot, location, form, takes_positions });
                self.control_has_work = true;
                false
            }
            _ if far_end.takes_positions
                && message.origin.is_some()
                && envelope.is_blank()
                && !is_for_groups
                && let Some(bytes) = short_feed_frame_len(message) =>
            {
                let space = self.writer.reserve(egress.slot(), bytes);
                space.map(|space| write_short_feed_frame(message, space)).is_some()
            }
            _ if far_end.takes_positions && message.origin.is_some() => {
                self.store_if_shared(message);
                let push = |parts: &[&[u8]]| push(&mut self.writer, egress.slot(), parts);
                envelope.with_feed_parts(message, is_for_groups, push)
            }
            Some(frame) if envelope.is_blank() => self
                .writer
                .reserve(egress.slot(), frame.link_len(form))
                .map(|space| frame.write_to_link(form, space))
                .is_some(),
            _ => {
                self.store_if_shared(message);
                envelope.with_parts(message, |parts| push(&mut self.writer, egress.slot(), parts))
            }
        };
        if !queued {
            self.counters.dropped.add(1);
        }
    }

    /// Gives a recorder a feed's message, which it can read again if its backlog is dropped.
    #[inline]
    fn push_with_offset(
        &mut self,
        slot: Slot,
        message: &Message<'_>,
        plain: Option<&PlainFrame<'_>>,
    ) -> bool {
        let mark = self.writer.mark;
        if let Some((plain, bytes)) =
            plain.and_then(|it| Some((it, it.local_len(&message.origin)?)))
        {
            let Some(space) = self.writer.reserve(slot, bytes) else { return false };
            plain.write_local(&message.origin, space);
            frame::set_offset(space, mark);
            return true;
        }
        self.store_if_shared(message);
        frame::with_offset_parts(message, mark, |parts| push(&mut self.writer, slot, parts))
    }

    /// Gives a recorder a message whose reply subject is a return address.
    #[inline(never)]
    fn push_with_requester(
        &mut self,
        egress: Egress,
        message: &Message<'_>,
        ingress: &Ingress<'_>,
    ) -> bool {
        self.store_if_shared(message);
        self.text.clear();
        for part in [message.reply, b" ", ingress.annotations.requester.0] {
            self.text.extend_from_slice(part);
        }
        frame::with_local_parts(&Message { reply: &self.text, ..*message }, |parts| {
            push(&mut self.writer, egress.slot(), parts)
        })
    }

    #[inline(never)]
    fn push_with_position(
        &mut self,
        id: TargetId,
        egress: Egress,
        message: &Message<'_>,
        plain: Option<&PlainFrame<'_>>,
    ) -> bool {
        let PositionHeaders { writer, is_current } = &mut self.position_headers;
        if !std::mem::replace(is_current, true) {
            writer.write(&message.origin, (message.label, message.payload), message.headers);
        }
        let (block, sid) = (writer.block(), self.routing.targets.get(id).short_sid());
        if let Some(frame) = plain.filter(|_| egress.is_plain())
            && let Some(bytes) = frame.len_with(sid, block)
        {
            let space = self.writer.reserve(egress.slot(), bytes);
            return space.map(|space| frame.write_with(sid, block, space)).is_some();
        }
        self.store_if_shared(message);
        self.routing.targets.copy_sid(id, &mut self.text);
        let block = self.position_headers.writer.block();
        frame::with_nats_parts(&message.with_headers(block), &self.text, true, |parts| {
            push(&mut self.writer, egress.slot(), parts)
        })
    }

    fn store_if_shared(&mut self, message: &Message<'_>) {
        if self.share && !self.writer.is_sharing() {
            self.writer.begin_sharing(&[message.payload, END]);
        }
    }

    #[inline(never)]
    fn push_any(&mut self, id: TargetId, egress: Egress, message: &Message<'_>) -> bool {
        let message = &match self.routing.hooks.shown(message) {
            // A recorder must get only the labels that it asked for, and must not answer these.
            Some(_) if egress.kind() == TargetKind::Recorder => Message { reply: b"", ..*message },
            Some(shown) => shown,
            None => *message,
        };
        self.store_if_shared(message);
        let push = |parts: &[&[u8]]| push(&mut self.writer, egress.slot(), parts);
        if egress.kind() != TargetKind::Client {
            return frame::with_local_parts(message, push);
        }
        self.routing.targets.copy_sid(id, &mut self.text);
        frame::with_nats_parts(message, &self.text, egress.has(Egress::HEADERS), push)
    }
}

/// The last two parts are the payload and its end, which a shared copy replaces.
fn push(writer: &mut Writer, slot: Slot, parts: &[&[u8]]) -> bool {
    match writer.is_sharing() {
        true => writer.push_shared(slot, parts, parts.len() - 2),
        false => writer.push(slot, parts),
    }
}
