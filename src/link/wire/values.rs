//! A page of a linked server's last values.

use std::time::Duration;

use super::pages::LIMITS;
use super::parse::{number, parse};
use super::{Dialect, Fault, Operation};
use crate::nats::tokeniser::{Fields, Tokeniser};
use crate::position::is_numbering;
use crate::router::Message;

/// What follows a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValuesEnd {
    More,
    Whole,
    /// Nothing, though some labels have had messages that it cannot give.
    Partial,
}

/// `VALUES END BYTES`, and then each value's age as 64 bits of nanoseconds, and its frame.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ValuesPage<'a> {
    pub(crate) end: ValuesEnd,
    pub(crate) body: &'a [u8],
}

impl<'a> ValuesPage<'a> {
    /// A longer value could take its page past what a peer reads.
    pub(crate) const VALUE_BYTES_MAX: usize = LIMITS.payload_bytes / 2;
    const ENDS: [(ValuesEnd, &'static str); 3] =
        [(ValuesEnd::More, "more"), (ValuesEnd::Whole, "whole"), (ValuesEnd::Partial, "partial")];

    pub(super) fn parse(
        mut fields: Fields<'_>,
        tokens: &mut Tokeniser<'a>,
    ) -> Result<Option<Self>, Fault> {
        let (name, bytes) = (fields.first()?, number(fields.first()?)?);
        let end = Self::ENDS.into_iter().find(|it| it.1.as_bytes() == name);
        let (end, _) = end.ok_or(Fault::BadArguments)?;
        let body = tokens.body(0, bytes, LIMITS.payload_bytes)?;
        Ok(body.map(|body| Self { end, body: body.payload }))
    }

    pub(crate) fn frame(&self) -> Vec<u8> {
        let line = format!("VALUES {} {}\r\n", Self::ENDS[self.end as usize].1, self.body.len());
        [line.as_bytes(), self.body, b"\r\n"].concat()
    }

    /// Returns whether a link can carry it.
    pub(crate) fn add(body: &mut Vec<u8>, value: &Message<'_>, age: Duration) -> bool {
        let start = body.len();
        body.extend(u64::try_from(age.as_nanos()).unwrap_or(u64::MAX).to_le_bytes());
        let fits = value.content_bytes() <= Self::VALUE_BYTES_MAX && value.write_for_leaf(body);
        if !fits {
            body.truncate(start);
        }
        fits
    }

    pub(crate) fn read(&self, mut take: impl FnMut(&Message<'_>, Duration)) -> Result<(), Fault> {
        let mut rest = self.body;
        while !rest.is_empty() {
            let (age, frame) = rest.split_first_chunk().ok_or(Fault::BadArguments)?;
            let Some((Operation::Message(delivery), length)) = parse(frame, Dialect::Leaf, LIMITS)?
            else {
                return Err(Fault::BadArguments);
            };
            let origin = delivery.message.origin;
            if origin.is_some() && !is_numbering(origin.numbering) {
                return Err(Fault::BadPosition);
            }
            take(&delivery.message, Duration::from_nanos(u64::from_le_bytes(*age)));
            rest = &frame[length..];
        }
        Ok(())
    }
}
