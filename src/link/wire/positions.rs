//! Reads what only labelcasts say to each other. `router/link_positions.rs` describes it.

use std::time::Duration;

use super::parse::number;
use super::{Delivery, Fault, Operation};
use crate::label::{has_empty_segment, is_short_and_valid};
use crate::nats::tokeniser::{Fields, Parsed, SizeLimits};
use crate::position::{Origin, Position};
use crate::router::{FeedFrameHeader, Message};

/// A peer's `RESUME`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ResumeLine {
    /// How long before this link it last heard from this server or its twin, if it has lost a link to either.
    pub(crate) silence: Option<Duration>,
    /// That was before its history begins, so it could not tell a replay's copies, and wants none.
    pub(crate) has_outstayed: bool,
    pub(crate) positions: Vec<Position>,
}

impl ResumeLine {
    pub(super) fn parse(mut fields: Fields<'_>) -> Result<Self, Fault> {
        let (digits, has_outstayed) = match fields.first()? {
            [b'>', digits @ ..] => (digits, true),
            digits => (digits, false),
        };
        let silence =
            (digits != b"-").then(|| number(digits)).transpose()?.map(Duration::from_millis);
        let texts = fields.rest().split(|&byte| byte == b',').filter(|text| !text.is_empty());
        Ok(Self {
            silence,
            has_outstayed,
            positions: texts.map(position).collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn line(&self) -> Vec<u8> {
        let silence = self.silence.map_or_else(|| "-".to_owned(), |it| it.as_millis().to_string());
        let positions: Vec<_> = self.positions.iter().map(Position::to_string).collect();
        let mark = if self.has_outstayed { ">" } else { "" };
        format!("RESUME {mark}{silence} {}\r\n", positions.join(",")).into_bytes()
    }
}

pub(super) fn progress(mut fields: Fields<'_>) -> Result<Operation<'_>, Fault> {
    let received_ns = crate::nats::tokeniser::number(fields.first()?)?;
    Ok(Operation::Progress { position: Box::new(position(fields.rest())?), received_ns })
}

pub(super) fn position(text: &[u8]) -> Result<Position, Fault> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Fault::BadPosition)
}

/// The numbering is not checked, since it seldom differs from the last frame's.
#[inline]
pub(super) fn feed_frame(input: &[u8], limits: SizeLimits) -> Parsed<Operation<'_>, Fault> {
    let Some((header, mut rest)) = input.split_at_checked(size_of::<FeedFrameHeader>()) else {
        return Ok(None);
    };
    let header: FeedFrameHeader = bytemuck::pod_read_unaligned(header);
    let payload_bytes = u32::from_le(header.payload_bytes) as usize;
    let short =
        [header.numbering_bytes, header.cluster_bytes, header.queues_bytes, header.label_bytes];
    let short = short.map(|length| usize::from(u16::from_le(length)));
    if payload_bytes > limits.payload_bytes {
        return Err(Fault::PayloadTooLarge);
    }
    if rest.len() < short.iter().sum::<usize>() + payload_bytes + 2 {
        return Ok(None);
    }
    let mut take = |length| rest.split_off(..length).expect("it was measured");
    let ([numbering, cluster, queues, label], payload) =
        (short.map(&mut take), take(payload_bytes));
    if take(2) != b"\r\n" {
        return Err(Fault::UnendedPayload);
    }
    // These go into other frames' lines as they are.
    let has_break = |field: &[u8]| {
        field.iter().fold(false, |any, byte| any | matches!(byte, b' ' | b'\t' | b'\r' | b'\n'))
    };
    let is_label = is_short_and_valid(label) || !has_break(label) && !has_empty_segment(label);
    if numbering.is_empty() || !is_label || has_break(cluster) || label[0] == b'$' {
        return Err(Fault::BadPosition);
    }
    let (sequence, received_ns) = (u64::from_le(header.sequence), u64::from_le(header.received_ns));
    let message = Message {
        origin: Origin { numbering, sequence, received_ns },
        ..Message::plain(label, payload)
    };
    let delivery =
        Delivery { message, origin: cluster, queues, is_for_groups: header.is_for_groups != 0 };
    Ok(Some((Operation::Message(delivery), input.len() - rest.len())))
}
