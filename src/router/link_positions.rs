//! How positions and notices cross a link.
//!
//! Between labelcasts, a feed's message is a binary frame, and the rest are lines:
//!
//! | Line | Says |
//! | --- | --- |
//! | `AT TIME POSITION` | a feed has got this far, and all that was wanted of it has been sent |
//! | `LOSS JSON` | a loss notice |
//! | `RESUME MILLISECONDS POSITION,...` | all interest has been sent. The sender wants what follows these positions, and last heard from this server that long before this link, or `-`. A `>` before the time says that it wants no other feed replayed |
//! | `MISSED FEED` | what was asked of that feed cannot all be had. Without a feed, other messages cannot |
//! | `FETCH ID HOPS BYTES POSITION,SUBJECT...` | the sender wants about that many bytes of what follows the position |
//! | `PAGE ID END BYTES NOTICE` | the answer, whose frames and lines follow |
//! | `LAST SUBJECT...` | the sender wants the last values of these, 16 pages at first |
//! | `VALUES END BYTES` | a page of them |
//! | `MORE` | the sender has room for another page |
//! | `SUMS FIRST CHECKS NUMBERING` | a senior twin has served these messages. `SUMS END` says that it is stopping, and has told of all |
//! | `RESUMED` | any `MISSED` that could be told at once has been sent |

use bytemuck::{Pod, Zeroable};

use super::frame::END;
use super::link_frame::{Envelope, LinkForm};
use super::message::Message;
use super::subjects::LOSS_SUBJECT;
use super::topology::{Location, Side};
use crate::position::Origin;
use crate::ring::{SHORT_FRAME_BYTES_MAX, Slot};
use crate::sys::memory::copy_short;

/// No line begins with it.
pub(crate) const FEED_FRAME_MARK: u8 = 2;

/// Begins a feed's message. Its five fields follow in this order, and then CR LF. All numbers are
/// little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct FeedFrameHeader {
    pub(crate) mark: u8,
    /// 1 if it is only for the queue groups that it names.
    pub(crate) is_for_groups: u8,
    pub(crate) numbering_bytes: u16,
    /// The leaf cluster that it came from.
    pub(crate) cluster_bytes: u16,
    pub(crate) queues_bytes: u16,
    pub(crate) label_bytes: u16,
    pub(crate) payload_bytes: u32,
    pub(crate) sequence: u64,
    pub(crate) received_ns: u64,
}

/// What a link's far end is told besides messages.
#[derive(Clone, Copy)]
pub(crate) struct LinkEnd {
    pub(crate) slot: Slot,
    pub(crate) location: Location,
    pub(crate) form: LinkForm,
    /// It is a labelcast that speaks all of the above. Any other gets notices as messages.
    pub(crate) takes_positions: bool,
}

impl FeedFrameHeader {
    #[inline]
    fn new(message: &Message<'_>, (cluster, queues): (&[u8], &[u8]), is_for_groups: bool) -> Self {
        let &Message { label, payload, origin, .. } = message;
        let length = |field: &[u8]| (field.len() as u16).to_le();
        Self {
            mark: FEED_FRAME_MARK,
            is_for_groups: is_for_groups.into(),
            numbering_bytes: length(origin.numbering),
            cluster_bytes: length(cluster),
            queues_bytes: length(queues),
            label_bytes: length(label),
            payload_bytes: (payload.len() as u32).to_le(),
            sequence: origin.sequence.to_le(),
            received_ns: origin.received_ns.to_le(),
        }
    }
}

/// The length of a feed's frame in a blank envelope, unless it is long.
#[inline]
pub(super) fn short_feed_frame_len(message: &Message<'_>) -> Option<usize> {
    let fields = message.origin.numbering.len() + message.label.len() + message.payload.len();
    Some(size_of::<FeedFrameHeader>() + fields + END.len())
        .filter(|it| *it <= SHORT_FRAME_BYTES_MAX)
}

/// Writes that frame, which is for everybody.
#[inline]
pub(super) fn write_short_feed_frame(message: &Message<'_>, mut out: &mut [u8]) {
    let mut put = |bytes: &[u8]| {
        copy_short(bytes, out.split_off_mut(..bytes.len()).expect("it was measured"));
    };
    put(bytemuck::bytes_of(&FeedFrameHeader::new(message, (b"", b""), false)));
    put(message.origin.numbering);
    put(message.label);
    put(message.payload);
    put(END);
}

impl Envelope<'_> {
    /// As [`with_parts`](Self::with_parts), for a message that has a position.
    #[inline]
    pub(super) fn with_feed_parts<R>(
        &self,
        message: &Message<'_>,
        is_for_groups: bool,
        use_parts: impl FnOnce(&[&[u8]]) -> R,
    ) -> R {
        let &Message { label, payload, origin, .. } = message;
        let cluster = if self.form == LinkForm::Route { self.origin } else { b"" };
        let header = FeedFrameHeader::new(message, (cluster, self.queues), is_for_groups);
        let header = bytemuck::bytes_of(&header);
        use_parts(&[header, origin.numbering, cluster, self.queues, label, payload, END])
    }
}

impl Message<'_> {
    /// Adds its frame as a labelcast's leaf link has it, unless its names are too long for that.
    pub(crate) fn write_for_leaf(&self, out: &mut Vec<u8>) -> bool {
        let envelope = Envelope::blank(LinkForm::Leaf);
        let write = |parts: &[&[u8]]| parts.iter().for_each(|part| out.extend_from_slice(part));
        match (envelope.has_room_for(self), self.origin.is_some()) {
            (false, _) => return false,
            (true, true) => envelope.with_feed_parts(self, false, write),
            (true, false) => envelope.with_parts(self, write),
        }
        true
    }
}

impl LinkEnd {
    /// Whether it leads to nats-servers that the cluster's other members have links to as well.
    pub(crate) fn is_shared(&self) -> bool {
        is_shared(self.location, self.takes_positions)
    }

    pub(crate) fn with_notice_parts<R>(
        &self,
        json: &[u8],
        use_parts: impl FnOnce(&[&[u8]]) -> R,
    ) -> R {
        match self.takes_positions {
            true => use_parts(&[b"LOSS ", json, END]),
            false => {
                Envelope::blank(self.form).with_parts(&Message::new(LOSS_SUBJECT, json), use_parts)
            }
        }
    }
}

#[inline]
pub(super) fn is_shared(location: Location, takes_positions: bool) -> bool {
    !takes_positions && matches!(location.side(), Side::Route | Side::Up)
}

pub(super) fn write_progress(origin: &Origin<'_>, check: Option<u32>, out: &mut Vec<u8>) {
    for part in ["AT ", itoa::Buffer::new().format(origin.received_ns), " "] {
        out.extend_from_slice(part.as_bytes());
    }
    origin.write_position(check, out);
    out.extend_from_slice(END);
}
