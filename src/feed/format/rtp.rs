//! RTP, as RFC 3550 has it. Two lines of it are SMPTE 2022-7.

use super::{
    Delivery, Description, Format, Malformed, Packet, Role, Sequencing, Session, Split, field,
};

const HEADER_BYTES: usize = 12;
const SEQUENCE_AT: usize = 2;
const SSRC_AT: usize = 8;
const WORD_BYTES: usize = 4;

const VERSION: u8 = 2;
const HAS_PADDING: u8 = 0x20;
const HAS_EXTENSION: u8 = 0x10;
const CSRC_COUNT: u8 = 0x0F;
const PAYLOAD_TYPE: u8 = 0x7F;

/// RTCP may share the port, and has these in the second byte.
const RTCP_TYPES: std::ops::RangeInclusive<u8> = 200..=207;
const RTCP_SSRC_AT: usize = 4;

/// The options of an `rtp` feed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Rtp {
    pub split: Option<Split>,
    pub payload_type: Option<u8>,
}

impl Rtp {
    /// Whether a packet has all that its header and the split promise.
    pub(crate) fn check(self, packet: &[u8]) -> Result<(), Malformed> {
        self.split.unwrap_or(Split::WHOLE).for_each(payload(packet)?, |_| {})
    }
}

impl Format for Rtp {
    fn sequencing(&self) -> Sequencing {
        Sequencing::packets(0..=u16::MAX.into())
    }

    /// The header stays with the payload, since only its timestamp tells one silence from another.
    fn packet<'a>(&mut self, datagram: &'a [u8]) -> Result<Packet<'a>, Malformed> {
        let packet = Packet::new(datagram, 0, Split::WHOLE)?;
        let ignored = Packet { role: Role::Ignored, ..packet };
        let short = |_| Malformed::ShortHeader;
        let [flags, kind] = field(datagram, 0).map_err(short)?;
        if flags >> 6 != VERSION {
            return Err(Malformed::ImpossibleField);
        } else if RTCP_TYPES.contains(&kind) {
            return Ok(if *self == Self::default() { packet } else { ignored });
        }
        let ssrc = u32::from_be_bytes(field(datagram, SSRC_AT).map_err(short)?);
        if self.payload_type.is_some_and(|wanted| wanted != kind & PAYLOAD_TYPE) {
            return Ok(ignored);
        }
        let number = u16::from_be_bytes(field(datagram, SEQUENCE_AT)?);
        packet.under(Session::Ssrc(ssrc)).numbered(number.into(), 1)
    }

    fn message(&mut self, packet: &[u8], delivery: &mut Delivery<'_>) -> Result<(), Malformed> {
        let is_rtcp = RTCP_TYPES.contains(&packet[1]);
        let (kind, ssrc_at) =
            if is_rtcp { (packet[1], RTCP_SSRC_AT) } else { (packet[1] & PAYLOAD_TYPE, SSRC_AT) };
        let ssrc = u32::from_be_bytes(field(packet, ssrc_at)?);
        let description = Description::new().type_number(kind.into()).id(ssrc.into());
        let payload = if is_rtcp { packet } else { payload(packet)? };
        match self.split {
            Some(split) => {
                split.for_each(payload, |record| delivery.deliver_part(description, record))
            }
            None => {
                delivery.deliver(description);
                Ok(())
            }
        }
    }
}

fn payload(packet: &[u8]) -> Result<&[u8], Malformed> {
    let flags = packet[0];
    let mut start = HEADER_BYTES + WORD_BYTES * usize::from(flags & CSRC_COUNT);
    if flags & HAS_EXTENSION != 0 {
        start += WORD_BYTES * (1 + usize::from(u16::from_be_bytes(field(packet, start + 2)?)));
    }
    let padded = packet.get(start..).ok_or(Malformed::ShortMessage)?;
    if flags & HAS_PADDING == 0 {
        return Ok(padded);
    }
    // The count of padding includes itself.
    let padding =
        padded.last().map(|&count| usize::from(count)).filter(|it| (1..=padded.len()).contains(it));
    Ok(&padded[..padded.len() - padding.ok_or(Malformed::ImpossibleLength)?])
}
