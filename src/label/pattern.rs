//! The full pattern language.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use super::error::{Cause, Excerpt, GlobError, PatternError};
use super::escape::is_space_or_control;
use super::name::{LABEL_BYTES_MAX, SEGMENTS_MAX};
use super::step::{Step, push_step, spell, steps_match};
use super::{glob, signal};

/// A selection of labels.
///
/// | Pattern | Matches |
/// | --- | --- |
/// | `a.*` | `a` and one more segment |
/// | `a.**` or `a.>` | `a` and one or more segments |
/// | `a.**.z` | `a`, zero or more segments, and `z` |
/// | `a.b*`, `a.?x`, `a.[b-d]`, `a.[!b]` | glob(7) on the bytes of one segment; `\` escapes |
/// | `{"path":"a/b","method":"chng"}` | the labels that [`Label::signal`] gives such signals |
///
/// Patterns compare, sort and hash by their text, so `a.**` and `a.>` are different patterns.
///
/// ```
/// use labelcast::Pattern;
///
/// let trades: Pattern = "**.T.[A-C]*".parse()?;
/// assert!(trades.matches("iex.T.AAPL"));
/// assert!(!trades.matches("iex.T.MSFT"));
///
/// let alarms: Pattern = r#"{"path":"foo","property":"alarm"}"#.parse()?;
/// assert!(alarms.matches("foo.bar1.alarm.chng"));
/// # Ok::<(), labelcast::PatternError>(())
/// ```
///
/// [`Label::signal`]: super::Label::signal
#[derive(Clone)]
pub struct Pattern {
    text: Box<str>,
    alternatives: Box<[Vec<Step>]>,
}

impl Pattern {
    /// Compiles `text`, which is a signal filter if it starts with `{`.
    ///
    /// # Errors
    ///
    /// If `text` is malformed, or has more than 1,024 bytes, 64 segments or eight `**`.
    ///
    /// ```
    /// use labelcast::Pattern;
    ///
    /// assert!(Pattern::parse("iex.**.AAPL").is_ok());
    /// assert!(Pattern::parse("iex.>.AAPL").is_err());
    /// ```
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        Self::parse_within(text, PatternLimits::default())
    }

    /// Like [`parse`](Self::parse), under the given limits.
    pub(crate) fn parse_within(text: &str, limits: PatternLimits) -> Result<Self, PatternError> {
        if text.len() > limits.bytes {
            return Err(Cause::TooLong { count: text.len(), limit: limits.bytes }.into());
        }
        let alternatives = if text.starts_with('{') {
            signal::compile(text, limits)?
        } else {
            vec![compile_dotted(text, limits)?]
        };
        Ok(Self { text: text.into(), alternatives: alternatives.into() })
    }

    /// The pattern with the meaning of a NATS subject, in which only a whole `*` or `>` is special.
    #[cfg(feature = "streams")]
    pub(crate) fn from_subject(subject: &str, limits: PatternLimits) -> Result<Self, PatternError> {
        let mut text = String::with_capacity(subject.len());
        for token in subject.split_inclusive('.') {
            let is_wildcard = matches!(token, "*" | "*.");
            for symbol in token.chars() {
                text.extend((!is_wildcard && "\\*?[{".contains(symbol)).then_some('\\'));
                text.push(symbol);
            }
        }
        Self::parse_within(&text, limits)
    }

    /// For steps that are part of another pattern's. The text may be over the limits.
    pub(super) fn from_steps(steps: &[Step]) -> Self {
        let text = String::from_utf8_lossy(&spell(steps)).into();
        Self { text, alternatives: [steps.to_vec()].into() }
    }

    /// The text as it was given.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether the pattern selects `label`. Text with an empty segment never matches.
    ///
    /// This does not allocate, and no pattern makes it take exponential time.
    ///
    /// ```
    /// let pattern = labelcast::Pattern::parse("a.**.z")?;
    /// assert!(pattern.matches("a.z") && pattern.matches("a.b.c.z"));
    /// assert!(!pattern.matches("a.z.b"));
    /// # Ok::<(), labelcast::PatternError>(())
    /// ```
    pub fn matches(&self, label: &str) -> bool {
        self.alternatives().iter().any(|steps| steps_match(steps, label.as_bytes()))
            && !label.split('.').any(str::is_empty)
    }

    /// The distinct step sequences, any one of which makes a match. Only a signal filter can have
    /// several, or none.
    pub(crate) fn alternatives(&self) -> &[Vec<Step>] {
        &self.alternatives
    }
}

/// Whether a text has more of the pattern language than a plain subject's wildcards.
pub(crate) fn is_glob(text: &str) -> bool {
    text.split('.').any(|segment| segment != "*" && segment.contains(['*', '?', '[', '{']))
}

fn compile_dotted(text: &str, limits: PatternLimits) -> Result<Vec<Step>, Cause> {
    if let Some(byte) = text.bytes().find(|&byte| is_space_or_control(byte)) {
        return Err(Cause::SpaceOrControl { pattern: Excerpt::of(text), byte });
    }
    let segments: Vec<_> = text.split('.').collect();
    limits.check_segments(&segments, 0)?;

    let mut steps = Vec::with_capacity(segments.len());
    for (index, &segment) in segments.iter().enumerate() {
        let is_last = index + 1 == segments.len();
        let step = match segment {
            "" => return Err(Cause::EmptySegment { pattern: Excerpt::of(text) }),
            "**" | ">" if is_last => Step::Rest,
            "**" => Step::Skip,
            ">" => return Err(Cause::InnerRest { pattern: Excerpt::of(text) }),
            _ => glob::compile(segment.as_bytes()).map_err(|error| match error {
                GlobError::TrailingBackslash if !is_last => GlobError::EscapedDot.within(segment),
                GlobError::UnclosedSet if !is_last => GlobError::SetOpenAtDot.within(segment),
                error => error.within(segment),
            })?,
        };
        push_step(&mut steps, step);
    }
    Ok(steps)
}

/// The most that one pattern may hold, counted as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PatternLimits {
    pub bytes: usize,
    pub segments: usize,
    pub double_stars: usize,
}

impl PatternLimits {
    /// Checks a pattern made of the segments `globs`, and `other_count` more that cannot be `**`.
    pub(super) fn check_segments(self, globs: &[&str], other_count: usize) -> Result<(), Cause> {
        let count = globs.len() + other_count;
        if count > self.segments {
            return Err(Cause::TooManySegments { count, limit: self.segments });
        }
        let count = globs.iter().filter(|&&glob| glob == "**").count();
        if count > self.double_stars {
            return Err(Cause::TooManyDoubleStars { count, limit: self.double_stars });
        }
        Ok(())
    }
}

impl Default for PatternLimits {
    fn default() -> Self {
        Self { bytes: LABEL_BYTES_MAX, segments: SEGMENTS_MAX, double_stars: 8 }
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        Self::parse(text)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.text)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Pattern").field(&self.text).finish()
    }
}

impl AsRef<str> for Pattern {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl Borrow<str> for Pattern {
    fn borrow(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Pattern {}

impl PartialOrd for Pattern {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Pattern {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text)
    }
}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}
