//! Reads back the headers that a labelcast writes on a feed's message, without allocating.

use super::scale::split_place;
use super::{POSITION_HEADER, Scale, TIME_HEADER};

/// The two headers of a message that came straight from a feed, or of a `$LC.position`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp<'a> {
    /// The whole of `LC-Position`.
    pub(crate) position: &'a [u8],
    /// `FEED SESSION`.
    names: &'a [u8],
    /// With its leading blank, or empty.
    channel: &'a [u8],
    pub(crate) sequence: u64,
    pub(crate) received_ns: u64,
}

impl<'a> Stamp<'a> {
    /// Takes only a block with those two and no other. A last value and a stored message have
    /// more, and their positions say nothing of how far their reader has come.
    #[inline]
    pub(crate) fn parse(block: &'a [u8]) -> Option<Self> {
        let value =
            |line: &'a [u8], name: &str| line.strip_prefix(name.as_bytes())?.strip_prefix(b": ");
        let rest = value(block.strip_prefix(b"NATS/1.0\r\n")?, POSITION_HEADER)?;
        let (position, rest) = rest.split_at(memchr::memchr(b'\r', rest)?);
        let time = value(rest.strip_prefix(b"\r\n")?, TIME_HEADER)?.strip_suffix(b"\r\n\r\n")?;
        if !position.iter().fold(true, |fits, &it| fits & matches!(it, b' '..=b'~') & (it != b','))
        {
            return None;
        }
        let (names, rest) = position.split_at(memchr::memchr_iter(b' ', position).nth(1)?);
        let (sequence, rest) = split_field(rest);
        let channel = Some(split_field(rest).0).filter(|field| field.contains(&b'/'));
        let (channel, place) = split_place(channel.unwrap_or_default())?;
        let sequence = Scale::of(channel).join(number(&sequence[1..])?, place);
        Some(Self { position, names, channel, sequence, received_ns: number(time)? })
    }

    /// Whether no message of its numbering can have come before it.
    pub(crate) fn is_first(&self) -> bool {
        Scale::of(self.channel).is_first(self.sequence)
    }

    /// Appends its numbering, as the server that has this mount names it.
    #[inline]
    pub(crate) fn write_mounted_numbering(&self, prefix: &str, out: &mut Vec<u8>) {
        super::origin::write_mounted(prefix, self.names, out);
        out.extend_from_slice(self.channel);
    }

    /// The last field, which a server always writes.
    pub(crate) fn check(&self) -> Option<u32> {
        let digits = self.position.rsplit(|&byte| byte == b' ').next()?;
        u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    }

    /// Still encoded.
    #[inline]
    pub(crate) fn feed(&self) -> &'a [u8] {
        super::origin::feed_of(self.names)
    }
}

/// Splits after the first field, which keeps the blank before it.
fn split_field(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().skip(1).position(|&it| it == b' ').map_or(text.len(), |at| at + 1))
}

fn number(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::position::Origin;

    #[test]
    fn what_a_server_writes_reads_back() {
        for numbering in ["iex 11 0x8003/1", "site/px -", "cme - /~32#"] {
            let origin =
                Origin { numbering: numbering.as_bytes(), sequence: 7, received_ns: u64::MAX };
            let mut block = Vec::new();
            origin.write_headers(1, b"", &mut block);
            let Stamp { names, channel, sequence, received_ns, .. } = Stamp::parse(&block).unwrap();
            let numbering = &[names, channel].concat();
            assert_eq!(Origin { numbering, sequence, received_ns }, origin);
            assert!((0..block.len()).all(|end| Stamp::parse(&block[..end]).is_none()));
        }
    }

    #[test]
    fn any_other_block_is_no_stamp() {
        for fields in [
            "LC-Position: f S 1\r\nLC-Time: 1\r\nLC-Age: 1",
            "Nats-Stream: S\r\nLC-Position: f S 1\r\nLC-Time: 1",
            "LC-Position: f S\r\nLC-Time: 1",
            "LC-Position: f S \r\nLC-Time: 1",
            "LC-Position: f S 1x\r\nLC-Time: 1",
            "LC-Position: f,g S 1\r\nLC-Time: 1",
            "LC-Position: f\nA: S 1\r\nLC-Time: 1",
            "LC-Position: f S 1\r\nLC-Time: 18446744073709551616",
        ] {
            assert_eq!(
                Stamp::parse(format!("NATS/1.0\r\n{fields}\r\n\r\n").as_bytes()),
                None,
                "{fields}"
            );
        }
    }
}
