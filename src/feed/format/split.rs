//! Cuts a datagram without sequence numbers into records.

use std::num::NonZeroU16;

use super::{Integer, Malformed};

/// The `split` option of a `udp` feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Split {
    /// The datagram is one message.
    Whole,
    Lines,
    Fixed(NonZeroU16),
    /// Each record holds its own whole length.
    Length(Integer),
}

impl Split {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match *text.split(':').collect::<Vec<_>>() {
            ["lines"] => Some(Self::Lines),
            ["fixed", bytes] => bytes.parse().ok().map(Self::Fixed),
            ["length", type_name, offset] => Integer::parse(type_name, offset).map(Self::Length),
            _ => None,
        }
    }

    /// Passes on each record, up to the first that is short or impossible.
    #[inline]
    pub(crate) fn for_each<'a>(
        self,
        mut bytes: &'a [u8],
        mut on_record: impl FnMut(&'a [u8]),
    ) -> Result<(), Malformed> {
        if self == Self::Whole {
            on_record(bytes);
            return Ok(());
        }
        while !bytes.is_empty() {
            let record;
            (record, bytes) = self.first_record(bytes)?;
            if !record.is_empty() {
                on_record(record);
            }
        }
        Ok(())
    }

    /// The first record, and what follows it.
    #[inline]
    fn first_record(self, bytes: &[u8]) -> Result<(&[u8], &[u8]), Malformed> {
        let length = match self {
            Self::Whole => bytes.len(),
            Self::Lines => return Ok(first_line(bytes)),
            Self::Fixed(length) => length.get().into(),
            Self::Length(field) => {
                let length = field.read(bytes).and_then(|length| usize::try_from(length).ok());
                let length = length.ok_or(Malformed::ShortMessage)?;
                if length < field.end() {
                    return Err(Malformed::ImpossibleLength);
                }
                length
            }
        };
        bytes.split_at_checked(length).ok_or(Malformed::ShortMessage)
    }
}

#[inline]
fn first_line(bytes: &[u8]) -> (&[u8], &[u8]) {
    let (line, rest) = match memchr::memchr(b'\n', bytes) {
        Some(end) => (&bytes[..end], &bytes[end + 1..]),
        None => (bytes, &[][..]),
    };
    (line.strip_suffix(b"\r").unwrap_or(line), rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(split: &str, bytes: &[u8], expected: &[&[u8]], fault: Option<Malformed>) {
        let mut records = Vec::new();
        let result = Split::parse(split).unwrap().for_each(bytes, |record| records.push(record));
        assert_eq!((&records[..], result.err()), (expected, fault));
    }

    #[test]
    fn lines_lose_their_ends_and_empty_ones_are_skipped() {
        check("lines", b"a\r\nb\r\nc", &[b"a", b"b", b"c"], None);
        check("lines", b"\n\r\na\rb\n\n", &[b"a\rb"], None);
    }

    #[test]
    fn a_short_record_ends_the_datagram() {
        check("fixed:2", b"aabb", &[b"aa", b"bb"], None);
        check("fixed:2", b"aab", &[b"aa"], Some(Malformed::ShortMessage));
        check("length:u16be:1", b"a\0\x04bc\0", &[b"a\0\x04b"], Some(Malformed::ShortMessage));
        check("length:u64le:0", &[0xFF; 9], &[], Some(Malformed::ShortMessage));
    }

    #[test]
    fn a_length_must_cover_its_own_field() {
        check("length:u8:1", b"a\x02b\x01", &[b"a\x02"], Some(Malformed::ImpossibleLength));
        check("length:u8:0", b"\0", &[], Some(Malformed::ImpossibleLength));
    }
}
