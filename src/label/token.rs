//! The syntax of a glob. Checking, matching and indexing all read it through [`split_token`], so
//! they cannot disagree about what a glob means.

use std::iter;
use std::ops::RangeInclusive;

use super::error::GlobError;

/// The smallest part of a glob that has a meaning.
#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    /// A byte that stands for itself, whether or not it was escaped.
    Byte(u8),
    /// `?`: any one byte.
    AnyByte,
    /// `[...]`: one byte of those listed, or of those not listed.
    Set(Set<'a>),
    /// `*`: zero or more bytes.
    Star,
}

impl Token<'_> {
    /// The byte, unless this is a wildcard.
    pub(super) fn literal(self) -> Option<u8> {
        match self {
            Self::Byte(byte) => Some(byte),
            _ => None,
        }
    }

    /// Whether this token can stand for `byte`.
    pub(super) fn accepts(self, byte: u8) -> bool {
        match self {
            Self::Byte(literal) => literal == byte,
            Self::Set(set) => set.ranges().any(|range| range.contains(&byte)) != set.negated,
            Self::AnyByte | Self::Star => true,
        }
    }
}

/// Takes the first token off `glob`. Gives `None` once `glob` is empty.
#[inline]
pub(super) fn split_token(glob: &[u8]) -> Result<Option<(Token<'_>, &[u8])>, GlobError> {
    Ok(Some(match glob {
        [] => return Ok(None),
        [b'\\'] => return Err(GlobError::TrailingBackslash),
        [b'*', rest @ ..] => (Token::Star, rest),
        [b'?', rest @ ..] => (Token::AnyByte, rest),
        [b'[', rest @ ..] => split_set(rest).ok_or(GlobError::UnclosedSet)?,
        [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (Token::Byte(*byte), rest),
    }))
}

/// A bracket expression.
#[derive(Clone, Copy)]
pub(super) struct Set<'a> {
    negated: bool,
    /// The text between the brackets, less the mark of negation.
    members: &'a [u8],
}

impl Set<'_> {
    /// Refuses the sets that are well-formed but would not mean what their author thinks.
    pub(super) fn check(self) -> Result<(), GlobError> {
        if self.has_named_class() {
            return Err(GlobError::NamedClass);
        }
        if self.ranges().any(|range| range.is_empty()) {
            return Err(GlobError::BackwardRange);
        }
        Ok(())
    }

    /// The listed bytes, with a single one as a range of one.
    fn ranges(self) -> impl Iterator<Item = RangeInclusive<u8>> {
        let mut members = self.members;
        iter::from_fn(move || {
            let (low, after_low) = split_member(members)?;
            // A `-` with nothing after it is a member, not half of a range.
            let range_end = after_low.strip_prefix(b"-").and_then(split_member);
            let (high, rest) = range_end.unwrap_or((low, after_low));
            members = rest;
            Some(low..=high)
        })
    }

    /// Looks for `[:name:]` or `[=name=]`, whose `]` will have been taken as the end of the set.
    fn has_named_class(self) -> bool {
        let [body @ .., mark @ (b':' | b'=')] = self.members else { return false };
        iter::successors(Some(body), |text| Some(split_member(text)?.1))
            .any(|text| text.starts_with(&[b'[', *mark]))
    }
}

/// Takes a set off the text that follows its `[`. Gives `None` if it is never closed.
fn split_set(text: &[u8]) -> Option<(Token<'_>, &[u8])> {
    let (negated, body) = match text {
        [b'!' | b'^', body @ ..] => (true, body),
        body => (false, body),
    };
    let mut rest = body;
    loop {
        // A member comes before the test for `]`, which is what makes a leading `]` literal.
        (_, rest) = split_member(rest)?;
        if let [b']', after_set @ ..] = rest {
            let members = &body[..body.len() - rest.len()];
            return Some((Token::Set(Set { negated, members }), after_set));
        }
    }
}

fn split_member(members: &[u8]) -> Option<(u8, &[u8])> {
    match members {
        [b'\\', byte, rest @ ..] | [byte, rest @ ..] => Some((*byte, rest)),
        [] => None,
    }
}
