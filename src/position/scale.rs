//! What a numbering's numbers count, and how they compare.
//!
//! The engine orders a feed's messages by one integer. Where a sender numbers packets, that is the
//! packet's number followed by the message's **place** in it. Marks at the end of the numbering say
//! how to read it: `/~16` for numbers that wrap at 16 bits, and `#` for packets.

const PLACE_BITS: u32 = 16;
/// The place of a message that is all of its packet.
pub(crate) const WHOLE_PACKET: u16 = u16::MAX;

const WRAP_MARK: u8 = b'~';
const PACKETS_MARK: u8 = b'#';

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scale {
    /// The width at which the numbers wrap, or 0 if they never do.
    wrap_bits: u8,
    counts_packets: bool,
}

impl Scale {
    /// Numbers too wide to leave room for a place are too wide to wrap.
    pub(crate) fn new(highest: u64, counts_packets: bool) -> Self {
        let bits = u64::BITS - highest.leading_zeros();
        Self {
            wrap_bits: if bits < u64::BITS - PLACE_BITS { bits as u8 } else { 0 },
            counts_packets,
        }
    }

    #[inline]
    pub(crate) fn of(numbering: &[u8]) -> Self {
        let rest = numbering.strip_suffix(&[PACKETS_MARK]);
        let wrap_bits = match *rest.unwrap_or(numbering) {
            [.., WRAP_MARK, tens @ b'1'..=b'4', units @ b'0'..=b'9'] => {
                10 * (tens - b'0') + units - b'0'
            }
            _ => 0,
        };
        Self {
            wrap_bits: wrap_bits.min((u64::BITS - PLACE_BITS - 1) as u8),
            counts_packets: rest.is_some(),
        }
    }

    /// Appends its marks to a numbering that has no channel.
    pub(crate) fn write_marks(self, out: &mut Vec<u8>) {
        if self != Self::default() {
            out.extend_from_slice(b" /");
        }
        if self.wraps() {
            out.extend([WRAP_MARK, b'0' + self.wrap_bits / 10, b'0' + self.wrap_bits % 10]);
        }
        out.extend(self.counts_packets.then_some(PACKETS_MARK));
    }

    #[inline]
    pub(crate) fn wraps(self) -> bool {
        self.wrap_bits != 0
    }

    /// Whether an outage may well last for whole rounds.
    #[cfg(feature = "streams")]
    pub(crate) fn wraps_often(self) -> bool {
        (1..32).contains(&self.wrap_bits)
    }

    #[inline]
    pub(crate) fn counts_packets(self) -> bool {
        self.counts_packets
    }

    /// The sequence of the message at this place under a sender's number.
    #[inline]
    pub(crate) fn join(self, number: u64, place: u16) -> u64 {
        if self.counts_packets { number << PLACE_BITS | u64::from(place) } else { number }
    }

    /// The sender's number, and the place if the message is only a part of what that counts.
    #[inline]
    pub(crate) fn split(self, sequence: u64) -> (u64, Option<u16>) {
        match self.counts_packets {
            true => {
                (sequence >> PLACE_BITS, Some(sequence as u16).filter(|&it| it != WHOLE_PACKET))
            }
            false => (sequence, None),
        }
    }

    /// Whether no message can come before this sequence.
    pub(crate) fn is_first(self, sequence: u64) -> bool {
        matches!(self.split(sequence), (0 | 1, None | Some(0)))
    }

    /// How far one sequence is after another: where numbers wrap, by the shorter way round.
    #[inline]
    pub(crate) fn distance(self, from: u64, to: u64) -> i128 {
        if !self.wraps() {
            return i128::from(to) - i128::from(from);
        }
        let unused_bits =
            u64::BITS - u32::from(self.wrap_bits) - u32::from(self.counts_packets) * PLACE_BITS;
        ((to.wrapping_sub(from) << unused_bits).cast_signed() >> unused_bits).into()
    }

    /// The same for two of the sender's numbers.
    pub(crate) fn numbers_between(self, from: u64, to: u64) -> i128 {
        Self { counts_packets: false, ..self }.distance(from, to)
    }

    /// The sender's number that comes so many after another.
    pub(crate) fn number_after(self, number: u64, count: u64) -> u64 {
        let sum = number.saturating_add(count);
        if self.wraps() { sum & ((1 << self.wrap_bits) - 1) } else { sum }
    }

    /// The first of the sender's numbers that may have a message after this one.
    pub(crate) fn first_open(self, sequence: u64) -> u64 {
        let (number, place) = self.split(sequence);
        self.number_after(number, place.is_none().into())
    }

    /// How many of the sender's numbers may have a message between these two.
    pub(crate) fn numbers_missing(self, had: u64, next: u64) -> u64 {
        let (number, place) = self.split(next);
        let end = self.number_after(number, place.is_some_and(|it| it > 0).into());
        let count = self.numbers_between(self.first_open(had), end);
        if self.distance(had, next) == 1 { 0 } else { count.max(0) as u64 }
    }
}

/// Splits a position's channel into what its numbering has of that, and the place that follows.
#[inline]
pub(super) fn split_place(channel: &[u8]) -> Option<(&[u8], u16)> {
    let end = memchr::memrchr(PACKETS_MARK, channel).map_or(channel.len(), |mark| mark + 1);
    let (channel, digits) = channel.split_at(end);
    let place =
        if digits.is_empty() { WHOLE_PACKET } else { str::from_utf8(digits).ok()?.parse().ok()? };
    Some((channel, place))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_read_back() {
        for (highest, counts_packets, text) in [
            (u64::MAX, false, "f S"),
            (u64::MAX, true, "f S /#"),
            (u32::MAX.into(), false, "f S /~32"),
            (u16::MAX.into(), true, "f S /~16#"),
        ] {
            let (scale, mut numbering) = (Scale::new(highest, counts_packets), b"f S".to_vec());
            scale.write_marks(&mut numbering);
            assert_eq!((&numbering[..], Scale::of(&numbering)), (text.as_bytes(), scale));
        }
        assert_eq!(Scale::of(b"iex 7 0x8003/16"), Scale::default());
    }

    #[test]
    fn order_holds_across_a_wrap() {
        let scale = Scale::new(u16::MAX.into(), true);
        let (last, first) = (scale.join(65_535, 3), scale.join(0, 0));
        assert!(scale.distance(last, first) > 0 && scale.distance(first, last) < 0);
        assert_eq!(Scale::default().distance(u64::MAX, 0), -i128::from(u64::MAX));
    }

    #[test]
    fn a_packet_that_may_lack_a_message_counts_as_missing() {
        let scale = Scale::new(u16::MAX.into(), true);
        for (had, next, missing) in [
            ((65_535, WHOLE_PACKET), (0, WHOLE_PACKET), (0, 0)),
            ((65_535, WHOLE_PACKET), (2, 0), (0, 2)),
            ((5, 1), (5, 2), (5, 0)),
            ((5, 1), (6, 0), (5, 1)),
            ((5, WHOLE_PACKET), (6, 1), (6, 1)),
        ] {
            let (had, next) = (scale.join(had.0, had.1), scale.join(next.0, next.1));
            assert_eq!((scale.first_open(had), scale.numbers_missing(had, next)), missing);
        }
    }
}
