//! The reasons for which a feed's bytes are skipped.

use crate::label::{LABEL_BYTES_MAX, SEGMENTS_MAX};

/// What was wrong with a datagram, or with the label of one message in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("the datagram is shorter than its header")]
    ShortHeader,
    #[error("a message runs past the end of the datagram")]
    ShortMessage,
    #[error("a record's length does not cover its own length field")]
    ImpossibleLength,
    #[error("bytes follow the last message")]
    TrailingBytes,
    #[error("the sequence number overflows")]
    SequenceOverflow,
    #[error("a label may have at most {LABEL_BYTES_MAX} bytes")]
    LabelTooLong,
    #[error("a label may have at most {SEGMENTS_MAX} segments")]
    LabelTooDeep,
    #[error("a label may not be empty or have an empty segment")]
    LabelEmptySegment,
    #[error("a label may not have `*` or `>` as a segment")]
    LabelWildcard,
    #[error("a label may not have white space or control bytes")]
    LabelControlByte,
    #[error("a label must be UTF-8")]
    LabelNotUtf8,
    #[error("a feed's label may not start with `$` or `_INBOX.`")]
    LabelReserved,
    #[error("the labelling function panicked")]
    LabelPanic,
    #[error("a reply came from a host other than the request server")]
    StrayReply,
}

impl Malformed {
    /// Every reason with its name in metrics, at the index that `as usize` gives it.
    pub(crate) const ALL: [(Self, &str); 14] = [
        (Self::ShortHeader, "short_header"),
        (Self::ShortMessage, "short_message"),
        (Self::ImpossibleLength, "impossible_length"),
        (Self::TrailingBytes, "trailing_bytes"),
        (Self::SequenceOverflow, "sequence_overflow"),
        (Self::LabelTooLong, "label_too_long"),
        (Self::LabelTooDeep, "label_too_deep"),
        (Self::LabelEmptySegment, "label_empty_segment"),
        (Self::LabelWildcard, "label_wildcard"),
        (Self::LabelControlByte, "label_control_byte"),
        (Self::LabelNotUtf8, "label_not_utf8"),
        (Self::LabelReserved, "label_reserved"),
        (Self::LabelPanic, "label_panic"),
        (Self::StrayReply, "stray_reply"),
    ];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_has_its_own_index_and_name() {
        for (index, (reason, name)) in Malformed::ALL.into_iter().enumerate() {
            assert_eq!(reason as usize, index);
            assert!(Malformed::ALL[..index].iter().all(|&(_, other)| other != name));
        }
    }
}
