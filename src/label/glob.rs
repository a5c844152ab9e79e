//! glob(7) on the bytes of one segment.

use std::{fmt, iter};

use super::error::GlobError;
use super::step::Step;
use super::token::{Token, split_token};

/// The checked text of a glob that has at least one wildcard, and is not just `*`.
///
/// The text is the compiled form: a table can store it as plain bytes, and pass those to
/// [`glob_matches`].
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Glob(Box<[u8]>);

impl Glob {
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The bytes before, between and after the wildcards, which every match has in this order. It
    /// starts with the first run and ends with the last. Any of them may be empty.
    pub(crate) fn literal_runs(&self) -> Vec<Vec<u8>> {
        let (mut runs, mut run) = (Vec::new(), Vec::new());
        for token in self.tokens() {
            match token.literal() {
                Some(byte) => run.push(byte),
                None => runs.push(std::mem::take(&mut run)),
            }
        }
        runs.push(run);
        runs
    }

    fn tokens(&self) -> impl Iterator<Item = Token<'_>> {
        let first = split_token(&self.0).ok().flatten();
        iter::successors(first, |(_, rest)| split_token(rest).ok()?).map(|(token, _)| token)
    }
}

impl fmt::Debug for Glob {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "\"{}\"", self.0.escape_ascii())
    }
}

/// Compiles a non-empty glob without dots to the cheapest step that means the same.
pub(super) fn compile(glob: &[u8]) -> Result<Step, GlobError> {
    if glob == b"*" {
        return Ok(Step::Any);
    }
    let mut literal = Vec::with_capacity(glob.len());
    let mut has_wildcard = false;
    let mut unread = glob;
    while let Some((token, rest)) = split_token(unread)? {
        match token {
            Token::Byte(byte) => literal.push(byte),
            Token::Star if rest.starts_with(b"*") => return Err(GlobError::PartialDoubleStar),
            Token::Set(set) => set.check()?,
            Token::Star | Token::AnyByte => {}
        }
        has_wildcard |= token.literal().is_none();
        unread = rest;
    }
    Ok(if has_wildcard { Step::Glob(Glob(glob.into())) } else { Step::Literal(literal.into()) })
}

/// Whether `glob`, the text of a [`Glob`], matches the whole of `segment`.
///
/// Takes at worst time proportional to the product of their lengths, and no memory.
pub(crate) fn glob_matches(mut glob: &[u8], mut segment: &[u8]) -> bool {
    // Where to resume if the latest `*` has taken too little. Earlier stars need no second try:
    // whatever more they could take, the latest can take instead.
    let mut after_star = None;
    loop {
        let Ok(next) = split_token(glob) else { return false };
        match (next, segment) {
            (None, []) | (Some((Token::Star, [])), _) => return true,
            (Some((Token::Star, rest)), _) => {
                glob = rest;
                after_star = Some((glob, segment));
            }
            (Some((token, rest)), [byte, unread @ ..]) if token.accepts(*byte) => {
                (glob, segment) = (rest, unread);
            }
            _ => {
                let Some((rest, [_, unread @ ..])) = after_star else { return false };
                (glob, segment) = (rest, unread);
                after_star = Some((glob, segment));
            }
        }
    }
}
