//! The grammar of routes and leaf links.

use super::{
    ACCOUNT, Announcement, Dialect, Fault, FetchLine, OwnedPage, ResumeLine, ValuesPage, positions,
};
use crate::label::has_empty_segment;
use crate::nats::tokeniser::{
    self, Body, Fields, Parsed, SizeLimits, TokenError, Tokeniser, operation_name,
};
use crate::position::Position;
use crate::router::{FEED_FRAME_MARK, Message, is_control};

/// A link's lines list queue groups and the addresses of a whole cluster.
const LINE_BYTES_MIN: usize = 64 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Operation<'a> {
    Info(&'a [u8]),
    Connect(&'a [u8]),
    Ping,
    Pong,
    /// The text of an `-ERR`, without its quotes.
    Error(&'a [u8]),
    /// `+OK`, a line for another account, or a message that may not be routed.
    Ignored,
    Interest(Announcement<'a>),
    Message(Delivery<'a>),
    // The rest only labelcasts say.
    Progress {
        position: Box<Position>,
        received_ns: u64,
    },
    Loss(&'a [u8]),
    Resume(Box<ResumeLine>),
    /// With a feed, or nothing.
    Missed(&'a [u8]),
    Resumed,
    Fetch(Box<FetchLine>),
    Page(Box<OwnedPage>),
    Sums(&'a [u8]),
    /// With subjects.
    Last(&'a [u8]),
    Values(ValuesPage<'a>),
    More,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Delivery<'a> {
    pub(crate) message: Message<'a>,
    /// The cluster of the leaf from which a route had it, or empty.
    pub(crate) origin: &'a [u8],
    /// The queue groups to serve, separated by blanks.
    pub(crate) queues: &'a [u8],
    /// It is for nobody else.
    pub(crate) is_for_groups: bool,
}

#[inline]
pub(crate) fn parse(
    input: &[u8],
    dialect: Dialect,
    limits: SizeLimits,
) -> Parsed<Operation<'_>, Fault> {
    if input.first() == Some(&FEED_FRAME_MARK) {
        return positions::feed_frame(input, limits);
    }
    match parse_plain_message(input, dialect, limits) {
        Some(parsed) => Ok(Some(parsed)),
        None => parse_any(input, dialect, limits),
    }
}

/// A label and a size alone. It agrees with [`parse_any`] whenever it succeeds.
#[inline]
pub(super) fn parse_plain_message(
    input: &[u8],
    dialect: Dialect,
    limits: SizeLimits,
) -> Option<(Operation<'_>, usize)> {
    let mut tokens = Tokeniser::new(input);
    match dialect {
        Dialect::Leaf => tokens.exactly(b"LMSG ")?,
        _ => tokens.exactly(b"RMSG $G ")?,
    }
    let label = tokens.plain_subject()?;
    let payload = tokens.plain_payload(SizeLimits { line_bytes: LINE_BYTES_MIN, ..limits })?;
    let delivery = Delivery {
        message: Message::plain(label, payload),
        origin: b"",
        queues: b"",
        is_for_groups: false,
    };
    is_routable(label).then_some((Operation::Message(delivery), tokens.bytes_taken()))
}

pub(super) fn parse_any(
    input: &[u8],
    dialect: Dialect,
    limits: SizeLimits,
) -> Parsed<Operation<'_>, Fault> {
    let mut tokens = Tokeniser::new(input);
    let line_bytes = limits.line_bytes.max(LINE_BYTES_MIN);
    let Some(mut fields) = tokens.line(line_bytes + 2)?.map(Fields::new) else { return Ok(None) };
    let is_route = dialect != Dialect::Leaf;
    let form = |has_origin| Form { has_origin, has_account: is_route };
    let operation = match &*operation_name(fields.first().unwrap_or_default()) {
        b"RMSG" | b"RS+" | b"RS-" if !is_route => return Err(Fault::UnknownOperation),
        // nats-server lets a client publish to such a subject, and here it would be two fields.
        b"LMSG" | b"RMSG" | b"HMSG" if fields.has_cr() => return Err(Fault::BadSubject),
        name @ (b"LMSG" | b"RMSG" | b"HMSG") => {
            let has_origin = is_route && name == b"LMSG";
            let has_header_size = has_origin || name == b"HMSG";
            match message(fields, form(has_origin), has_header_size, &mut tokens, limits)? {
                Some(operation) => operation,
                None => return Ok(None),
            }
        }
        b"LS+" => interest(fields, form(is_route), true)?,
        b"LS-" => interest(fields, form(dialect == Dialect::Route), false)?,
        b"RS+" => interest(fields, form(false), true)?,
        b"RS-" => interest(fields, form(false), false)?,
        b"PING" => Operation::Ping,
        b"PONG" => Operation::Pong,
        b"INFO" => Operation::Info(fields.rest()),
        b"CONNECT" => Operation::Connect(fields.rest()),
        b"AT" => positions::progress(fields)?,
        b"LOSS" => Operation::Loss(fields.rest()),
        b"RESUME" => Operation::Resume(Box::new(ResumeLine::parse(fields)?)),
        b"MISSED" => Operation::Missed(fields.rest()),
        b"RESUMED" => Operation::Resumed,
        b"SUMS" => Operation::Sums(fields.rest()),
        b"FETCH" => Operation::Fetch(Box::new(FetchLine::parse(fields)?)),
        b"PAGE" => match OwnedPage::parse(fields, &mut tokens)? {
            Some(page) => Operation::Page(Box::new(page)),
            None => return Ok(None),
        },
        b"LAST" => Operation::Last(fields.rest()),
        b"VALUES" => match ValuesPage::parse(fields, &mut tokens)? {
            Some(page) => Operation::Values(page),
            None => return Ok(None),
        },
        b"MORE" => Operation::More,
        b"+OK" => Operation::Ignored,
        b"-ERR" => Operation::Error(fields.unquoted()),
        _ => return Err(Fault::UnknownOperation),
    };
    Ok(Some((operation, tokens.bytes_taken())))
}

/// Which fields come before a line's subject.
#[derive(Clone, Copy)]
struct Form {
    has_origin: bool,
    has_account: bool,
}

impl Form {
    /// Takes the origin and the account. Gives the origin if the account is ours.
    fn take<'a>(self, fields: &mut Fields<'a>) -> Result<Option<&'a [u8]>, TokenError> {
        let origin = if self.has_origin { fields.first()? } else { b"" };
        Ok((!self.has_account || fields.first()? == ACCOUNT).then_some(origin))
    }
}

/// `SUBJECT [REPLY, or + REPLY QUEUES, or | QUEUES] [HEADER_BYTES] TOTAL_BYTES`, and the body.
fn message<'a>(
    mut fields: Fields<'a>,
    form: Form,
    has_header_size: bool,
    tokens: &mut Tokeniser<'a>,
    limits: SizeLimits,
) -> Result<Option<Operation<'a>>, TokenError> {
    let none: &[u8] = b"";
    let (origin, label) = (form.take(&mut fields)?, fields.first()?);
    let total_bytes = number(fields.last()?)?;
    let header_bytes = if has_header_size { number(fields.last()?)? } else { 0 };
    let (reply, queues) = match (fields.first().unwrap_or(none), fields.rest()) {
        (reply, b"") => (reply, none),
        (b"|", queues) => (none, queues),
        (b"+", _) => (fields.first()?, fields.rest()),
        _ => return Err(TokenError::BadFields),
    };
    let body = tokens.body(header_bytes, total_bytes, limits.payload_bytes)?;
    Ok(body.map(|Body { headers, payload }| match origin {
        Some(origin) if is_routable(label) => {
            let message = Message { reply, headers, ..Message::plain(label, payload) };
            Operation::Message(Delivery { message, origin, queues, is_for_groups: false })
        }
        _ => Operation::Ignored,
    }))
}

/// `SUBJECT [QUEUE [WEIGHT]]`. Only a line that adds has a weight.
fn interest(mut fields: Fields<'_>, form: Form, adds: bool) -> Result<Operation<'_>, TokenError> {
    let (origin, subject) = (form.take(&mut fields)?, fields.first()?);
    let queue = fields.first().unwrap_or_default();
    let weight = if adds && !queue.is_empty() { number(fields.first()?)? } else { adds.into() };
    let weight = u32::try_from(weight).map_err(|_| TokenError::BadFields)?;
    fields.end()?;
    let announce = |origin| Operation::Interest(Announcement { origin, subject, queue, weight });
    Ok(origin.map_or(Operation::Ignored, announce))
}

#[inline]
fn is_routable(label: &[u8]) -> bool {
    !has_empty_segment(label) && !is_control(label)
}

/// Servers write signed 64-bit numbers, which have 19 digits at most.
#[inline]
pub(super) fn number(field: &[u8]) -> Result<u64, TokenError> {
    if field.len() <= 19 { tokeniser::number(field) } else { Err(TokenError::BadFields) }
}

impl From<TokenError> for Fault {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::LineTooLong => Self::LineTooLong,
            TokenError::BadFields => Self::BadArguments,
            TokenError::PayloadTooLarge => Self::PayloadTooLarge,
            TokenError::UnendedPayload => Self::UnendedPayload,
        }
    }
}
