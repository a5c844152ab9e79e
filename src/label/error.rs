//! Why a pattern was refused, in words that are safe to put in a header or a log.

use std::fmt::{self, Write};

use thiserror::Error;

/// Why some text is not a [`Pattern`](super::Pattern).
///
/// The message names the cause and its cure. It is one short line of printable ASCII, whatever
/// the text held.
///
/// ```
/// let error = labelcast::Pattern::parse("eq.[AB").unwrap_err();
/// assert_eq!(
///     error.to_string(),
///     r"segment `[AB` has an unclosed `[`; close it with `]`, or write `\[` for the character",
/// );
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[error(transparent)]
#[non_exhaustive]
pub struct PatternError(#[from] Cause);

impl PatternError {
    /// Whether the pattern was refused for its size, as opposed to being malformed.
    ///
    /// ```
    /// use labelcast::Pattern;
    ///
    /// assert!(Pattern::parse(&"a".repeat(2000)).unwrap_err().is_over_limit());
    /// assert!(!Pattern::parse("a..b").unwrap_err().is_over_limit());
    /// ```
    pub fn is_over_limit(&self) -> bool {
        matches!(
            self.0,
            Cause::TooLong { .. }
                | Cause::TooManySegments { .. }
                | Cause::TooManyDoubleStars { .. }
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Error)]
pub(super) enum Cause {
    #[error("the pattern has {count} bytes but the limit is {limit}; shorten it")]
    TooLong { count: usize, limit: usize },
    #[error("the pattern has {count} segments but the limit is {limit}; use fewer")]
    TooManySegments { count: usize, limit: usize },
    #[error("the pattern has {count} `**` but the limit is {limit}; use fewer")]
    TooManyDoubleStars { count: usize, limit: usize },

    #[error("pattern {pattern} has an empty segment; put a name or `*` there, or drop a dot")]
    EmptySegment { pattern: Excerpt },
    #[error(
        "pattern {pattern} has the white space or control byte {byte:#04x}; \
         remove it, or write `%{byte:02X}` if the label does"
    )]
    SpaceOrControl { pattern: Excerpt, byte: u8 },
    #[error("pattern {pattern} has `>` before its last segment; write `**` to skip segments")]
    InnerRest { pattern: Excerpt },
    #[error("segment {segment} {error}")]
    Glob { segment: Excerpt, error: GlobError },

    #[error(
        "the signal filter is not valid JSON at column {column}; write one object such as \
         {{\"path\":\"a/b\"}}, or `\\{{` to start a pattern with the character"
    )]
    InvalidJson { column: usize },
    #[error("the signal filter has the unknown key {key}; use method, path, property or pattern")]
    UnknownKey { key: Excerpt },
    #[error("the signal filter has the key {key} twice; give it once")]
    RepeatedKey { key: Excerpt },
    #[error("the signal filter's {key} is not a string; quote it, or leave it out")]
    NotAString { key: Excerpt },
    #[error("the signal filter's method is empty; name one, or leave it out to take them all")]
    EmptyMethod,
    #[error(
        "the signal filter's {key} {path} has an empty segment; \
         remove the leading, trailing or doubled `/`"
    )]
    EmptyPathSegment { key: &'static str, path: Excerpt },
}

/// What is wrong with one segment. Each message continues a sentence that quotes the segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub(super) enum GlobError {
    #[error("has `**` beside other text; give `**` a segment of its own, or write `*`")]
    PartialDoubleStar,
    #[error(r"ends with `\`; remove it, or write `\\` for the character")]
    TrailingBackslash,
    #[error("escapes a dot, but a dot always ends a segment; write `%2E` if the label does")]
    EscapedDot,
    #[error(r"has an unclosed `[`; close it with `]`, or write `\[` for the character")]
    UnclosedSet,
    #[error("has an unclosed `[`, since a dot always ends a segment; put `]` before the dot")]
    SetOpenAtDot,
    #[error("has a named class, which is not supported; list the bytes, as in `[0-9]`")]
    NamedClass,
    #[error("has a range that runs backwards; put the lower byte first, or `-` last")]
    BackwardRange,
    #[error(
        "has a dot, space or control byte in `[...]`, but the label has three bytes, `%XX`, \
         for it; move it out of the brackets"
    )]
    ReservedByteInSet,
}

impl GlobError {
    pub(super) fn within(self, segment: &str) -> Cause {
        Cause::Glob { segment: Excerpt::of(segment), error: self }
    }
}

/// The start of some text from a user. Displays in backquotes, with `\xNN` for each byte that is
/// not printable ASCII.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Excerpt {
    start: Box<str>,
    is_cut: bool,
}

impl Excerpt {
    const BYTES_MAX: usize = 48;

    pub(super) fn of(text: &str) -> Self {
        let start = &text[..text.floor_char_boundary(Self::BYTES_MAX)];
        Self { start: start.into(), is_cut: start.len() < text.len() }
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_char('`')?;
        for byte in self.start.bytes() {
            match byte {
                // Unlike `escape_ascii`, this leaves `\` single, as the user wrote it.
                b' '..=b'~' => formatter.write_char(char::from(byte))?,
                _ => write!(formatter, "\\x{byte:02x}")?,
            }
        }
        formatter.write_str(if self.is_cut { "`..." } else { "`" })
    }
}
