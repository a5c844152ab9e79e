//! The label: the name that a message travels under.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use super::escape::{escape_segment, is_space_or_control, path_segments};
use crate::sys::vector::{bytes_equal_to, bytes_up_to};

/// The most bytes in a label, dots included.
pub(crate) const LABEL_BYTES_MAX: usize = 1024;
/// The most that a server's limit on a label's bytes can be set to.
pub(crate) const LABEL_BYTES_CEILING: usize = 4096;
/// The most segments in a label.
pub(crate) const SEGMENTS_MAX: usize = 64;

/// A message's name: non-empty segments joined by dots, such as `iex.T.AAPL`.
///
/// A label has at most 1,024 bytes and 64 segments, and no ASCII white space or control bytes.
/// Case matters.
///
/// ```
/// use labelcast::{Label, LabelError};
///
/// let label: Label = "iex.T.AAPL".parse()?;
/// assert_eq!(label.as_str(), "iex.T.AAPL");
/// assert_eq!("iex..AAPL".parse::<Label>(), Err(LabelError::EmptySegment));
/// # Ok::<(), LabelError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label(Box<str>);

impl Label {
    /// Builds the label of a device tree's signal from its `/`-separated path and its method.
    ///
    /// The root's path is `""`. In each segment, and in the method, `.`, `%`, space and control
    /// bytes become `%XX`.
    ///
    /// # Errors
    ///
    /// If the method or a segment of the path is empty, or the label would be over a limit.
    ///
    /// ```
    /// use labelcast::Label;
    ///
    /// assert_eq!(Label::signal("foo/bar1/alarm", "chng")?.as_str(), "foo.bar1.alarm.chng");
    /// assert_eq!(Label::signal("pump 1/v2.0", "chng")?.as_str(), "pump%201.v2%2E0.chng");
    /// assert_eq!(Label::signal("", "chng")?.as_str(), "chng");
    /// # Ok::<(), labelcast::LabelError>(())
    /// ```
    pub fn signal(path: &str, method: &str) -> Result<Self, LabelError> {
        let segments: Vec<_> = path_segments(path).chain([method]).map(escape_segment).collect();
        segments.join(".").parse()
    }

    /// The label's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The segments from first to last, with any `%XX` left as it is.
    ///
    /// ```
    /// let label: labelcast::Label = "eq.BRK%2EA".parse()?;
    /// assert!(label.segments().eq(["eq", "BRK%2EA"]));
    /// # Ok::<(), labelcast::LabelError>(())
    /// ```
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &str> + Clone {
        self.0.split('.')
    }
}

impl FromStr for Label {
    type Err = LabelError;

    fn from_str(text: &str) -> Result<Self, LabelError> {
        check_label(text.as_bytes())?;
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

impl AsRef<str> for Label {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Label {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// Why some text is not a [`Label`].
///
/// ```
/// use labelcast::{Label, LabelError};
///
/// let parsed = "eq.BRK A".parse::<Label>();
/// assert!(matches!(parsed, Err(LabelError::SpaceOrControl { byte: b' ', .. })));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LabelError {
    /// The text is empty, starts or ends with a dot, or has two dots in a row.
    #[error("the label has an empty segment; give every segment at least one byte")]
    EmptySegment,
    /// The text has ASCII white space or a control byte.
    #[error(
        "the label has the white space or control byte {byte:#04x}; \
         remove it, or write it as %{byte:02X}"
    )]
    #[non_exhaustive]
    SpaceOrControl {
        /// The first such byte.
        byte: u8,
    },
    /// The text has more than 1,024 bytes.
    #[error("the label has {bytes} bytes but the limit is {LABEL_BYTES_MAX}; shorten it")]
    #[non_exhaustive]
    TooLong {
        /// How many it has.
        bytes: usize,
    },
    /// The text has more than 64 segments.
    #[error("the label has {segments} segments but the limit is {SEGMENTS_MAX}; use fewer")]
    #[non_exhaustive]
    TooManySegments {
        /// How many it has.
        segments: usize,
    },
}

/// Whether the text is empty, begins or ends with a dot, or has two in a row.
#[inline]
pub(crate) fn has_empty_segment(text: &[u8]) -> bool {
    let [first, rest @ ..] = text else { return true };
    // Without an early exit, so that the compiler can vectorise it.
    let has_pair =
        text.iter().zip(rest).fold(false, |found, (&a, &b)| found | (a == b'.') & (b == b'.'));
    has_pair || *first == b'.' || text.ends_with(b".")
}

/// Whether a segment is `*` or `>`.
pub(crate) fn has_wildcard(subject: &[u8]) -> bool {
    subject.split(|&byte| byte == b'.').any(|segment| matches!(segment, b"*" | b">"))
}

/// Checks a label's shape and limits without allocating. Bytes outside ASCII pass unexamined, so
/// a caller that needs UTF-8 checks for it.
#[inline]
pub(crate) fn check_label(label: &[u8]) -> Result<(), LabelError> {
    if is_short_and_valid(label) { Ok(()) } else { check_each_byte(label) }
}

/// Tests sixteen bytes at a time. A segment and its dot take two bytes, so a label this short
/// cannot have too many.
#[inline]
pub(crate) fn is_short_and_valid(label: &[u8]) -> bool {
    const WINDOW: usize = size_of::<u128>();
    if !(WINDOW..=2 * SEGMENTS_MAX).contains(&label.len()) {
        return false;
    }
    let faults = |start: usize| {
        let chunk = u128::from_le(bytemuck::pod_read_unaligned(&label[start..start + WINDOW]));
        let dots = bytes_equal_to(chunk, b'.');
        bytes_up_to(chunk, b' ') | bytes_equal_to(chunk, 0x7f) | dots & dots >> 1
    };
    let (last_start, mut start) = (label.len() - WINDOW, 0);
    let mut found = faults(last_start);
    while start < last_start {
        // Windows overlap, so that one of them has each pair of neighbours.
        (found, start) = (found | faults(start), start + WINDOW - 1);
    }
    found == 0 && label[0] != b'.' && label[label.len() - 1] != b'.'
}

fn check_each_byte(label: &[u8]) -> Result<(), LabelError> {
    if label.len() > LABEL_BYTES_MAX {
        return Err(LabelError::TooLong { bytes: label.len() });
    }
    let mut segments = 1;
    let mut at_segment_start = true;
    for &byte in label {
        if is_space_or_control(byte) {
            return Err(LabelError::SpaceOrControl { byte });
        }
        let is_dot = byte == b'.';
        if is_dot && at_segment_start {
            return Err(LabelError::EmptySegment);
        }
        segments += usize::from(is_dot);
        at_segment_start = is_dot;
    }
    if at_segment_start {
        return Err(LabelError::EmptySegment);
    }
    if segments > SEGMENTS_MAX {
        return Err(LabelError::TooManySegments { segments });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_check_finds_a_fault_in_any_place() {
        let faults: [&[u8]; 7] = [b".", b"..", b" ", b"\0", b"\x7f", b"!", b"\x80"];
        for (length, fault) in (16..=2 * SEGMENTS_MAX).flat_map(|it| faults.map(|by| (it, by))) {
            for at in 0..=length - fault.len() {
                let mut label = vec![b'a'; length];
                label[at..at + fault.len()].copy_from_slice(fault);
                assert_eq!(
                    is_short_and_valid(&label),
                    check_each_byte(&label).is_ok(),
                    "{label:?}"
                );
            }
        }
    }
}
