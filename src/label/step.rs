//! The one form that every pattern syntax compiles to.

use smallvec::SmallVec;

use super::glob::{Glob, glob_matches};

/// A segment or a sid. Most are short, and then take no allocation.
pub(crate) type ShortBytes = SmallVec<[u8; 16]>;

/// What a pattern asks of the next segment, or segments, of a label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Step {
    /// One segment with exactly these bytes. Never empty, and never contains a dot.
    Literal(ShortBytes),
    /// `*`: any one segment.
    Any,
    /// One segment that the glob matches.
    Glob(Glob),
    /// An inner `**`: zero or more segments. Never last, and never two in a row.
    Skip,
    /// A last `**` or `>`: one or more segments. Only last, and never right after `Skip`.
    Rest,
}

impl Step {
    /// Whether `segment` can be one of those that this step takes.
    pub(super) fn accepts(&self, segment: &[u8]) -> bool {
        match self {
            Self::Literal(literal) => **literal == *segment,
            Self::Glob(glob) => glob_matches(glob.as_bytes(), segment),
            Self::Any | Self::Skip | Self::Rest => true,
        }
    }
}

/// Appends `step`, dropping a `Skip` before it that would add nothing to the meaning.
pub(super) fn push_step(steps: &mut Vec<Step>, step: Step) {
    if matches!(step, Step::Skip | Step::Rest) {
        steps.pop_if(|last| *last == Step::Skip);
    }
    steps.push(step);
}

/// Compiles the subject of a plain NATS `SUB`, in which only a whole `*` or `>` is special.
///
/// Gives `None` if a token is empty or follows `>`.
pub(crate) fn subject_steps(subject: &[u8]) -> Option<Vec<Step>> {
    let mut tokens = subject.split(|&byte| byte == b'.').peekable();
    let mut steps = Vec::with_capacity(8);
    while let Some(token) = tokens.next() {
        steps.push(match token {
            b"*" => Step::Any,
            b">" if tokens.peek().is_none() => Step::Rest,
            b">" | b"" => return None,
            literal => Step::Literal(ShortBytes::from_slice(literal)),
        });
    }
    Some(steps)
}

/// Writes steps in the full language.
pub(crate) fn spell(steps: &[Step]) -> Vec<u8> {
    let mut text = Vec::new();
    for step in steps {
        text.extend((!text.is_empty()).then_some(b'.'));
        match step {
            Step::Literal(segment) => {
                for byte in segment {
                    text.extend((br"\*?[".contains(byte) || **segment == *b">").then_some(b'\\'));
                    text.push(*byte);
                }
            }
            Step::Glob(glob) => text.extend(glob.as_bytes()),
            Step::Any => text.push(b'*'),
            Step::Skip | Step::Rest => text.extend(b"**"),
        }
    }
    // Or it would be read as a signal filter.
    if text.starts_with(b"{") {
        text.insert(0, b'\\');
    }
    text
}

/// Whether `steps` take the whole of `label`.
///
/// This is [`glob_matches`] one level up, with segments for bytes and `Skip` for `*`.
pub(crate) fn steps_match(mut steps: &[Step], label: &[u8]) -> bool {
    let mut segments = label.split(|&byte| byte == b'.');
    let mut after_skip = None;
    loop {
        if let [Step::Skip, rest @ ..] = steps {
            steps = rest;
            after_skip = Some((steps, segments.clone()));
        }
        match (steps, segments.next()) {
            ([], None) | ([Step::Rest], Some(_)) => return true,
            (_, None) => return false,
            ([step, rest @ ..], Some(segment)) if step.accepts(segment) => steps = rest,
            (_, Some(_)) => {
                let Some((rest, unskipped)) = &mut after_skip else { return false };
                unskipped.next();
                (steps, segments) = (rest, unskipped.clone());
            }
        }
    }
}
