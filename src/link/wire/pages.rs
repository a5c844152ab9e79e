//! A request for a page of a linked server's history, and the page.

use super::parse::{number, parse};
use super::positions::position;
use super::{Dialect, Fault, Operation};
use crate::nats::tokeniser::{Fields, SizeLimits, Tokeniser};
use crate::position::{Position, is_numbering};
use crate::router::{LOSS_SUBJECT, Message, Page, PageEnd, frame};

/// What may be asked for. A page may pass it by a batch of messages.
const PAGE_BYTES_MAX: usize = 1 << 20;
pub(super) const LIMITS: SizeLimits = SizeLimits { line_bytes: 64 << 10, payload_bytes: 8 << 20 };

/// `FETCH ID HOPS BYTES POSITION,SUBJECT...`
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct FetchLine {
    pub(crate) id: u64,
    /// How many servers have passed it on.
    pub(crate) hops: u64,
    pub(crate) bytes: usize,
    pub(crate) position: Position,
    /// With spaces between them.
    pub(crate) subjects: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct OwnedPage {
    pub(crate) id: u64,
    pub(crate) end: PageEnd,
    pub(crate) notice: Vec<u8>,
    pub(crate) body: Vec<u8>,
}

impl FetchLine {
    pub(super) fn parse(mut fields: Fields<'_>) -> Result<Self, Fault> {
        let mut next = || number(fields.first()?);
        let (id, hops, bytes) = (next()?, next()?, next()?.min(PAGE_BYTES_MAX as u64) as usize);
        let mut parts = fields.rest().splitn(2, |&byte| byte == b',');
        let position = position(parts.next().unwrap_or_default())?;
        Ok(Self { id, hops, bytes, position, subjects: parts.next().unwrap_or_default().to_vec() })
    }

    pub(crate) fn line(&self) -> Vec<u8> {
        let Self { id, hops, bytes, position, subjects } = self;
        [format!("FETCH {id} {hops} {bytes} {position},").as_bytes(), subjects, b"\r\n"].concat()
    }
}

impl OwnedPage {
    pub(super) fn parse(
        mut fields: Fields<'_>,
        tokens: &mut Tokeniser<'_>,
    ) -> Result<Option<Self>, Fault> {
        let (id, name, bytes) =
            (number(fields.first()?)?, fields.first()?, number(fields.first()?)?);
        let (end, _) = PageEnd::NAMES
            .into_iter()
            .find(|it| it.1.as_bytes() == name)
            .ok_or(Fault::BadArguments)?;
        let body = tokens.body(0, bytes, LIMITS.payload_bytes)?;
        Ok(body.map(|body| Self {
            id,
            end,
            notice: fields.rest().to_vec(),
            body: body.payload.to_vec(),
        }))
    }

    /// `None` unless it has only notices and messages of the feed that was asked for.
    pub(crate) fn read(&self, asked: &Position) -> Option<Page> {
        let (mut frames, mut rest, mut numbering) = (Vec::new(), &self.body[..], &b""[..]);
        while !rest.is_empty() {
            let (operation, length) = parse(rest, Dialect::Leaf, LIMITS).ok()??;
            let message = match operation {
                Operation::Message(delivery) if delivery.message.origin.is_some() => {
                    let origin = delivery.message.origin;
                    let is_known =
                        std::mem::replace(&mut numbering, origin.numbering) == origin.numbering;
                    (is_known || is_numbering(numbering) && origin.feed() == asked.origin().feed())
                        .then_some(delivery.message)?
                }
                Operation::Loss(json) => Message::new(LOSS_SUBJECT, json),
                _ => return None,
            };
            frame::write_local(&mut frames, &message);
            rest = &rest[length..];
        }
        let notice = (!self.notice.is_empty()).then(|| serde_json::from_slice(&self.notice));
        Some(Page { end: self.end, notice: notice.transpose().ok()?, frames })
    }
}
