//! NMEA 0183, with or without tag blocks. Each line is a packet, which the [`Joiner`] finds and numbers.

mod ais;
mod joiner;

use ais::Ships;
pub(crate) use joiner::{Found, Joiner};

use super::{Delivery, Description, Format, Malformed, Packet, Sequencing, Split};
use crate::ring::LossCause;

pub(crate) const IEC_61162_450_HEADER: &[u8] = b"UdPbC\0";

/// IEC 61162-450 numbers each source's lines in the tag `n`. Some senders go on from 999 to 0, and
/// that line then passes as one without a number.
const LINE_NUMBERS: Sequencing = Sequencing::packets(1..=999);

#[derive(Default)]
pub(super) struct Nmea {
    ships: Ships,
}

/// A line's tag blocks, with their backslashes, and the sentence after them.
#[derive(Clone, Copy)]
struct Line<'a> {
    tags: &'a [u8],
    sentence: &'a [u8],
}

impl<'a> Line<'a> {
    /// `None` if it ends inside a tag block.
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut sentence = line;
        while let [b'\\', rest @ ..] = sentence {
            sentence = &rest[memchr::memchr(b'\\', rest)? + 1..];
        }
        Some(Self { tags: &line[..line.len() - sentence.len()], sentence })
    }

    /// The value of the last tag with this letter, which is the one that holds.
    fn tag(self, letter: u8) -> Option<&'a [u8]> {
        let mut tags = self.tags.rsplit(|byte| matches!(byte, b'\\' | b',' | b'*'));
        tags.find_map(|tag| tag.strip_prefix(&[letter, b':']))
    }

    fn number(self) -> Option<u64> {
        str::from_utf8(self.tag(b'n')?).ok()?.parse().ok().filter(|&it| LINE_NUMBERS.has(it))
    }

    /// One that is missing, or has yet to come whole, is not wrong.
    fn has_wrong_checksum(self) -> bool {
        let mut parts = self.sentence.get(1..).unwrap_or_default().splitn(2, |&byte| byte == b'*');
        let sum = parts.next().unwrap_or_default().iter().fold(0, |sum, byte| sum ^ byte);
        let value = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        parts.next().and_then(|rest| rest.get(..2)).is_some_and(|digits| value(digits) != Some(sum))
    }

    /// The sentence's fields, of which the first is its address.
    fn fields(self) -> impl Iterator<Item = &'a [u8]> {
        self.sentence.get(1..).unwrap_or_default().split(|byte| matches!(byte, b',' | b'*'))
    }
}

impl Format for Nmea {
    fn sequencing(&self) -> Sequencing {
        LINE_NUMBERS
    }

    fn packet<'a>(&mut self, line: &'a [u8]) -> Result<Packet<'a>, Malformed> {
        Packet::new(line, 0, Split::WHOLE)
    }

    fn message(&mut self, message: &[u8], delivery: &mut Delivery<'_>) -> Result<(), Malformed> {
        let line = Line::parse(message).ok_or(Malformed::ShortMessage)?;
        if !matches!(line.sentence, [] | [b'$' | b'!', ..]) {
            return Err(Malformed::ImpossibleField);
        }
        // A maker's own sentences have `P` in place of a talker.
        let address = line.fields().next().unwrap_or_default();
        let talker_bytes = if address.starts_with(b"P") { 1 } else { 2 };
        let (talker, kind) = address.split_at(talker_bytes.min(address.len()));
        let description = Description::new().talker(talker).type_text(kind);
        let description = match kind {
            b"VDM" | b"VDO" => self.ships.describe(line, delivery.sender(), description),
            _ => description,
        };
        delivery.deliver(description);
        Ok(())
    }

    fn interrupt(&mut self, _: LossCause) {
        self.ships = Ships::default();
    }
}
