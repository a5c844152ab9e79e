//! Label templates, which build a label from a message's own bytes: `iex.{ascii:0:1}`.
//!
//! A field's value is never empty and never holds a dot or a wildcard. So if a template gives a
//! valid label when every field is `_`, which parsing checks, it gives one for every message.

use std::num::NonZeroU16;

use super::label::INBOX_PREFIX;
use super::text::{ABSENT, trim_padding, write_escaped, write_exact};
use super::{Integer, Malformed, check_feed_label};
use crate::feed::{FeedError, FeedLimits};
use crate::label::LABEL_BYTES_CEILING;

#[derive(Clone, Debug)]
pub(crate) struct Template {
    /// The literal text before the first field.
    head: Box<[u8]>,
    parts: Box<[Part]>,
    /// The length of the label in which every field is absent.
    shortest_bytes: usize,
    segments: usize,
}

/// A field, and the literal text after it.
#[derive(Clone, Debug)]
struct Part {
    field: Field,
    /// Where the field ends in the shortest label.
    field_end_min: usize,
    literal: Box<[u8]>,
}

#[derive(Clone, Copy, Debug)]
enum Field {
    Ascii { offset: u16, length: NonZeroU16 },
    Number { integer: Integer, mask: u64 },
    CommaSeparated { index: u16 },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TemplateError {
    #[error("start it with literal text, as in `iex.{{ascii:0:1}}`")]
    NoHead,
    #[error("its braces do not pair up")]
    UnpairedBrace,
    #[error(
        "{0:?} is not a field; use ascii:OFFSET:LENGTH, field:N, TYPE:OFFSET or \
         TYPE:OFFSET:MASK, where TYPE is {types}",
        types = Integer::TYPES
    )]
    BadField(String),
    #[error("shorten it to {LABEL_BYTES_CEILING} bytes or fewer")]
    TooLong,
    #[error(transparent)]
    BadLabel(#[from] Malformed),
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, TemplateError> {
        let mut pieces = text.split('{');
        let head = parse_literal(pieces.next().unwrap_or_default())?;
        if head.is_empty() {
            return Err(TemplateError::NoHead);
        }

        let mut shortest_label = head.to_vec();
        let mut parts = Vec::new();
        for piece in pieces {
            let (field, literal) = piece.split_once('}').ok_or(TemplateError::UnpairedBrace)?;
            let field = Field::parse(field).ok_or_else(|| TemplateError::BadField(field.into()))?;
            let literal = parse_literal(literal)?;
            shortest_label.push(ABSENT);
            let field_end_min = shortest_label.len();
            shortest_label.extend_from_slice(&literal);
            parts.push(Part { field, field_end_min, literal });
        }

        let shortest_bytes = shortest_label.len();
        if shortest_bytes > LABEL_BYTES_CEILING {
            return Err(TemplateError::TooLong);
        }
        // The limits are not known yet: `check_within` applies them.
        let roomy = FeedLimits {
            label_bytes: shortest_bytes,
            label_segments: shortest_bytes,
            ..FeedLimits::default()
        };
        check_feed_label(&shortest_label, &roomy)?;
        // A message could complete `_IN{ascii:0:3}.x` to the reserved prefix.
        let inbox = &INBOX_PREFIX[..INBOX_PREFIX.len() - 1];
        if !parts.is_empty() && head.len() < inbox.len() && inbox.starts_with(&head) {
            return Err(Malformed::LabelReserved.into());
        }

        let segments = shortest_label.split(|&byte| byte == b'.').count();
        Ok(Self { head, parts: parts.into(), shortest_bytes, segments })
    }

    pub(crate) fn check_within(&self, limits: FeedLimits) -> Result<(), FeedError> {
        let check = |unit, needed, limit| {
            if needed <= limit {
                Ok(())
            } else {
                Err(FeedError::LabelOverLimit { unit, needed, limit })
            }
        };
        check("bytes", self.shortest_bytes, limits.label_bytes)?;
        check("segments", self.segments, limits.label_segments)
    }

    /// Writes the message's label, of at most `bytes_max`, and returns its length.
    #[inline]
    pub(crate) fn write(
        &self,
        message: &[u8],
        bytes_max: usize,
        label: &mut [u8; LABEL_BYTES_CEILING],
    ) -> usize {
        let spare_bytes = bytes_max.saturating_sub(self.shortest_bytes);
        let mut length = write_literal(&self.head, label);
        for part in &self.parts {
            // A field may not take the room that the rest of the template needs.
            let room = &mut label[length..part.field_end_min + spare_bytes];
            length += part.field.write(message, room).unwrap_or_else(|| {
                room[0] = ABSENT;
                1
            });
            length += write_literal(&part.literal, &mut label[length..]);
        }
        length
    }
}

impl Field {
    fn parse(text: &str) -> Option<Self> {
        match *text.split(':').collect::<Vec<_>>() {
            ["ascii", offset, length] => {
                Some(Self::Ascii { offset: offset.parse().ok()?, length: length.parse().ok()? })
            }
            ["field", index] => Some(Self::CommaSeparated { index: index.parse().ok()? }),
            [type_name, offset] => {
                Some(Self::Number { integer: Integer::parse(type_name, offset)?, mask: u64::MAX })
            }
            [type_name, offset, mask] => {
                let integer = Integer::parse(type_name, offset)?;
                let mask = match mask.strip_prefix("0x") {
                    Some(hex) => u64::from_str_radix(hex, 16).ok()?,
                    None => mask.parse().ok()?,
                };
                (mask <= integer.value_max()).then_some(Self::Number { integer, mask })
            }
            _ => None,
        }
    }

    /// Writes the value and returns its length, unless it is absent or does not fit.
    #[inline]
    fn write(self, message: &[u8], room: &mut [u8]) -> Option<usize> {
        match self {
            Self::Ascii { offset, length } => {
                let text = message.get(usize::from(offset)..)?.get(..usize::from(length.get()))?;
                write_escaped(trim_padding(text), room)
            }
            Self::Number { integer, mask } => {
                let mut digits = itoa::Buffer::new();
                write_exact(digits.format(integer.read(message)? & mask).as_bytes(), room)
            }
            Self::CommaSeparated { index } => {
                write_escaped(message.split(|&byte| byte == b',').nth(index.into())?, room)
            }
        }
    }
}

fn parse_literal(text: &str) -> Result<Box<[u8]>, TemplateError> {
    if text.contains('}') { Err(TemplateError::UnpairedBrace) } else { Ok(text.as_bytes().into()) }
}

#[inline]
fn write_literal(literal: &[u8], room: &mut [u8]) -> usize {
    // Most are a lone dot, or the nothing after the last field: too little for a call to memcpy.
    match *literal {
        [] => {}
        [byte] => room[0] = byte,
        _ => room[..literal.len()].copy_from_slice(literal),
    }
    literal.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::label::LABEL_BYTES_MAX;

    fn label(template: &str, message: &[u8]) -> String {
        let mut label = [0; LABEL_BYTES_CEILING];
        let length = Template::parse(template).unwrap().write(message, LABEL_BYTES_MAX, &mut label);
        String::from_utf8(label[..length].to_vec()).unwrap()
    }

    #[test]
    fn text_is_trimmed_and_escaped() {
        assert_eq!(label("x.{ascii:0:1}.{ascii:1:8}", b"QBRK.A \0 "), "x.Q.BRK%2EA");
        assert_eq!(label("x.{ascii:0:7}", b" *>%\0\xFF$"), "x.%20%2A%3E%25%00%FF$");
        assert_eq!(label("x.{ascii:0:2}.{ascii:2:2}", b"_ __"), "x.%5F.__");
    }

    #[test]
    fn numbers_are_decimal() {
        let bytes = [1, 2, 3, 4, 5, 6, 7, 8];
        assert_eq!(label("x.{u8:7}.{u16be:0}.{u16le:0}", &bytes), "x.8.258.513");
        assert_eq!(label("x.{u32be:0}.{u32le:0}", &bytes), "x.16909060.67305985");
        assert_eq!(label("x{u64be:0}-{u64le:0}", &bytes), "x72623859790382856-578437695752307201");
        assert_eq!(label("x.{u16be:1:0x1fff}.{u8:0:15}", &[0x47, 0xE0, 101]), "x.101.7");
    }

    #[test]
    fn fields_are_separated_by_commas() {
        assert_eq!(label("x.{field:2}.{field:0}", b"!AIVDM,,1.5"), "x.1%2E5.!AIVDM");
    }

    #[test]
    fn an_absent_field_is_an_underscore() {
        assert_eq!(label("x.{ascii:0:2}.{ascii:2:3}.{u16be:3}.{u8:9}", b"  ab"), "x._._._._");
        assert_eq!(label("x.{field:1}.{field:3}", b"a,,b"), "x._._");
    }

    #[test]
    fn a_long_field_leaves_room_for_the_rest() {
        let template = "x.{field:0}.{u8:0}.z";
        let longest = "a".repeat(LABEL_BYTES_MAX - "x.._.z".len());
        assert_eq!(label(template, longest.as_bytes()), format!("x.{longest}._.z"));
        assert_eq!(label(template, format!("{longest}a").as_bytes()), "x._.97.z");
    }

    #[test]
    fn a_template_must_fit_the_limits() {
        let check = |label_bytes, label_segments| {
            let limits = FeedLimits { label_bytes, label_segments, senders: 1, proof_bytes: 0 };
            Template::parse("abc.{u8:0}.z").unwrap().check_within(limits)
        };
        assert_eq!(check(7, 3), Ok(()));
        assert_eq!(
            check(6, 3),
            Err(FeedError::LabelOverLimit { unit: "bytes", needed: 7, limit: 6 })
        );
        assert_eq!(
            check(7, 2),
            Err(FeedError::LabelOverLimit { unit: "segments", needed: 3, limit: 2 })
        );
        let endless = "a".repeat(LABEL_BYTES_CEILING + 1);
        assert_eq!(Template::parse(&endless).unwrap_err(), TemplateError::TooLong);
    }

    #[test]
    fn a_template_that_could_give_a_bad_label_is_refused() {
        let refusal = |text: &str| Template::parse(text).unwrap_err();
        assert_eq!(refusal("{u8:0}.x"), TemplateError::NoHead);
        for text in ["x.{u8:0", "x.u8:0}", "x.{u8:0}}", "x.{{u8:0}}"] {
            assert_eq!(refusal(text), TemplateError::UnpairedBrace, "{text}");
        }
        for field in ["", "u16:0", "u8", "u8:-1", "u8:0:0x100", "ascii:0", "ascii:0:0", "field:a"] {
            assert_eq!(refusal(&format!("x.{{{field}}}")), TemplateError::BadField(field.into()));
        }
        for (text, reason) in [
            ("x.{u8:0}.", Malformed::LabelEmptySegment),
            ("x.*.{u8:0}", Malformed::LabelWildcard),
            ("x {u8:0}", Malformed::LabelControlByte),
            ("${u8:0}", Malformed::LabelReserved),
            ("_INBOX.{u8:0}", Malformed::LabelReserved),
            ("_IN{ascii:0:3}.x", Malformed::LabelReserved),
        ] {
            assert_eq!(refusal(text), reason.into(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::feed::seeded())]

        #[test]
        fn every_message_gets_a_valid_label(
            template in "[a_*](\\.?[a*>]?\\{(ascii:[0-9]:[1-4][0-9]{0,2}|field:[0-2]|u64le:9)\\}){0,6}",
            message in prop::collection::vec(any::<u8>(), 0..500),
        ) {
            if Template::parse(&template).is_ok() {
                prop_assert_eq!(check_feed_label(label(&template, &message).as_bytes(), &FeedLimits::default()), Ok(()));
            }
        }
    }
}
