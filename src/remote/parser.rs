//! The grammar of what a server sends to a client.

use std::time::{Duration, SystemTime};

use crate::nats::tokeniser::{
    Body, Fields, Parsed, SizeLimits, TokenError, Tokeniser, number, operation_name,
};
use crate::position::{POSITION_HEADER, PUBLISHED_HEADER, Position, TIME_HEADER};
use crate::router::{LOSS_SUBJECT, Loss};

/// Generous, since INFO lists every server of a cluster.
pub(super) const LINE_MAX_BYTES: usize = 1 << 20;
const LIMITS: SizeLimits =
    SizeLimits { line_bytes: LINE_MAX_BYTES - 1, payload_bytes: u32::MAX as usize };

/// One thing that a server said.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Operation<'a> {
    Message(Message<'a>),
    /// A JSON object.
    Info(&'a [u8]),
    Ping,
    Pong,
    Ok,
    /// The reason, without its quotes.
    Err(&'a [u8]),
}

/// A delivery, borrowed from the client's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<'a> {
    /// Its subject.
    pub label: &'a [u8],
    /// The subscription that it matched.
    pub sid: u64,
    /// Where an answer should go.
    pub reply: Option<&'a [u8]>,
    /// The whole block from `NATS/1.0` on, or nothing.
    pub headers: &'a [u8],
    /// The body.
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    /// One without a reply subject or headers.
    pub fn new(label: &'a [u8], sid: u64, payload: &'a [u8]) -> Self {
        Self { label, sid, reply: None, headers: b"", payload }
    }

    /// The code and the text that follow `NATS/1.0`, if any do.
    pub fn status(&self) -> Option<(u16, &'a str)> {
        let line = self.headers.strip_prefix(b"NATS/1.0 ")?.split(|&byte| byte == b'\r').next()?;
        let (code, text) = str::from_utf8(line).ok()?.trim().split_at_checked(3)?;
        Some((code.parse().ok()?, text.trim_start()))
    }

    /// The first value of the header with this name, in any case.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        let mut fields =
            str::from_utf8(self.headers).ok()?.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    /// Its place in its feed, if it came from one to a queue that has positions.
    pub fn position(&self) -> Option<Position> {
        self.header(POSITION_HEADER)?.parse().ok()
    }

    /// When the kernel of the feed's server received its datagram, if it has a position.
    pub fn received_at(&self) -> Option<SystemTime> {
        let since_1970 = Duration::from_nanos(self.header(TIME_HEADER)?.parse().ok()?);
        SystemTime::UNIX_EPOCH.checked_add(since_1970)
    }

    /// How old it was when it was sent, if it is a last value and not a live message.
    pub fn age(&self) -> Option<Duration> {
        self.header("LC-Age")?.parse().ok().map(Duration::from_millis)
    }

    /// The `LC-Published` of the answer to a resume.
    pub(crate) fn published_ago(&self) -> Option<Duration> {
        self.header(PUBLISHED_HEADER)?.parse().ok().map(Duration::from_millis)
    }

    /// What was lost, if it is a notice, which has the label `$LC.loss`. A notice with a cause
    /// that this release does not know gives `None`.
    pub fn loss(&self) -> Option<Loss> {
        let is_notice = self.label == LOSS_SUBJECT.as_bytes();
        is_notice.then(|| serde_json::from_slice(self.payload).ok().map(Loss))?
    }
}

/// Why bytes are not the NATS protocol.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// A line starts with no verb of the protocol.
    #[error("an unknown operation")]
    UnknownOperation,
    /// A line is over 1 MiB.
    #[error("a control line without an end")]
    EndlessLine,
    /// A MSG or HMSG line does not parse.
    #[error("a message with bad fields")]
    BadFields,
    /// No line end follows a payload.
    #[error("a payload that does not end where its size says")]
    WrongSize,
    /// The greeting is missing, or is not the JSON expected.
    #[error("no valid INFO")]
    NoInfo,
    /// It is missing, or has a layout that this release does not know.
    #[error("no shared memory that this release can read")]
    BadSegment,
}

impl Malformed {
    pub(super) fn cure(&self) -> &'static str {
        match self {
            Self::BadSegment => "use a client of the server's own release, or nats://",
            _ => "check that the URL names its client port",
        }
    }
}

impl From<TokenError> for Malformed {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::LineTooLong => Self::EndlessLine,
            TokenError::BadFields | TokenError::PayloadTooLarge => Self::BadFields,
            TokenError::UnendedPayload => Self::WrongSize,
        }
    }
}

#[inline]
pub(crate) fn parse(input: &[u8]) -> Parsed<Operation<'_>, Malformed> {
    match parse_plain_message(input) {
        Some((message, bytes)) => Ok(Some((Operation::Message(message), bytes))),
        None => parse_any(input),
    }
}

/// `MSG` without headers. It agrees with [`parse_any`] whenever it succeeds.
#[inline(always)]
pub(super) fn parse_plain_message(input: &[u8]) -> Option<(Message<'_>, usize)> {
    let mut tokens = Tokeniser::new(input);
    tokens.exactly(b"MSG ")?;
    let (label, sid) = (tokens.plain_subject()?, tokens.plain_number()? as u64);
    tokens.exactly(b" ")?;
    let reply = tokens.plain_subject();
    let message = Message { reply, ..Message::new(label, sid, tokens.plain_payload(LIMITS)?) };
    Some((message, tokens.bytes_taken()))
}

fn parse_any(input: &[u8]) -> Parsed<Operation<'_>, Malformed> {
    let mut tokens = Tokeniser::new(input);
    let line = tokens.line(LIMITS.line_bytes + 2)?;
    let Some(mut fields) = line.map(Fields::new) else { return Ok(None) };
    let operation = match &*operation_name(fields.first_with_cr()) {
        name @ (b"MSG" | b"HMSG") => match message(fields, name == b"HMSG", &mut tokens)? {
            Some(message) => Operation::Message(message),
            None => return Ok(None),
        },
        b"PING" => Operation::Ping,
        b"PONG" => Operation::Pong,
        b"INFO" => Operation::Info(fields.rest()),
        b"+OK" => Operation::Ok,
        b"-ERR" => Operation::Err(fields.unquoted()),
        _ => return Err(Malformed::UnknownOperation),
    };
    Ok(Some((operation, tokens.bytes_taken())))
}

/// `SUBJECT SID [REPLY] [HEADER_BYTES] TOTAL_BYTES`, and the body.
fn message<'a>(
    mut fields: Fields<'a>,
    has_header_size: bool,
    tokens: &mut Tokeniser<'a>,
) -> Result<Option<Message<'a>>, TokenError> {
    // nats-server lets a client put a carriage return anywhere in a subject.
    let (label, sid) = (fields.first_with_cr(), number(fields.first()?)?);
    let total_bytes = number(fields.last()?)?;
    let header_bytes = if has_header_size { number(fields.last()?)? } else { 0 };
    let reply = Some(fields.first_with_cr()).filter(|reply| !reply.is_empty());
    fields.end()?;
    let body = tokens.body(header_bytes, total_bytes, LIMITS.payload_bytes)?;
    Ok(body.map(|Body { headers, payload }| Message { label, sid, reply, headers, payload }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn examples() -> Vec<(&'static [u8], Operation<'static>)> {
        let plain = Message { label: b"a.b", sid: 7, reply: None, headers: b"", payload: b"x\r\n" };
        let asking = Message { reply: Some(b"42"), ..plain };
        let headers = b"NATS/1.0\r\n\r\n";
        vec![
            (b"MSG a.b 7 3\r\nx\r\n\r\n", Operation::Message(plain)),
            (b"msg\t a.b  7\t3 \nx\r\n\r\n", Operation::Message(plain)),
            (b"MSG a.b 7 42 3\r\nx\r\n\r\n", Operation::Message(asking)),
            (
                b"MSG \x0ca\x0c 7 \x0cr\x0cs\x0c 3\r\nx\r\n\r\n",
                Operation::Message(Message {
                    label: b"\x0ca\x0c",
                    reply: Some(b"\x0cr\x0cs\x0c"),
                    ..plain
                }),
            ),
            (
                b"MSG \ra\rb 7 r\rs 3\r\nx\r\n\r\n",
                Operation::Message(Message { label: b"\ra\rb", reply: Some(b"r\rs"), ..plain }),
            ),
            (b"MSG a.b 7 0\r\n\r\n", Operation::Message(Message { payload: b"", ..plain })),
            (
                b"HMSG a.b 7 12 15\r\nNATS/1.0\r\n\r\nx\r\n\r\n",
                Operation::Message(Message { headers, ..plain }),
            ),
            (
                b"HMSG a.b 7 42 12 15\r\nNATS/1.0\r\n\r\nx\r\n\r\n",
                Operation::Message(Message { headers, ..asking }),
            ),
            (b"INFO {\"a\": 1} \r\n", Operation::Info(b"{\"a\": 1}")),
            (b"PING\r\n", Operation::Ping),
            (b"pong\n", Operation::Pong),
            (b"+OK\r\n", Operation::Ok),
            (b"-ERR 'Stale Connection'\r\n", Operation::Err(b"Stale Connection")),
        ]
    }

    #[test]
    fn takes_one_operation_and_no_more() {
        for (wire, operation) in examples() {
            let followed = [wire, b"PING\r\n"].concat();
            assert_eq!(parse(&followed), Ok(Some((operation, wire.len()))));
        }
    }

    #[test]
    fn waits_for_the_last_byte() {
        for (wire, _) in examples() {
            for length in 0..wire.len() {
                assert_eq!(parse(&wire[..length]), Ok(None), "{}", wire.escape_ascii());
            }
        }
    }

    #[test]
    fn the_fast_path_agrees_with_the_general_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut fast_hits = 0;
        for _ in 0..30_000 {
            let (reply, size) = (random.choice(["", "r.s ", "42 "]).unwrap(), random.usize(0..24));
            let text = format!("MSG a.é 17 {reply}{size}\r\n{}\r\nPING\r\n", "x".repeat(size));
            let mut bytes = text.into_bytes();
            for _ in 0..random.usize(0..3) {
                let at = random.usize(..bytes.len());
                bytes[at] = random.choice(*b" \t\r\n\x0009a\xff").unwrap();
            }
            fast_hits += usize::from(parse_plain_message(&bytes).is_some());
            assert_eq!(parse(&bytes), parse_any(&bytes), "{}", bytes.escape_ascii());
        }
        assert!(fast_hits > 10_000);
    }

    #[test]
    fn says_what_is_malformed() {
        for (wire, reason) in [
            ("HTTP/1.1 400 Bad Request\r\n", Malformed::UnknownOperation),
            ("\r\n", Malformed::UnknownOperation),
            ("MSG \r\n", Malformed::BadFields),
            ("MSG a 1\r\n", Malformed::BadFields),
            ("MSG a 1 -1\r\n", Malformed::BadFields),
            ("MSG a 1 b c 0\r\n\r\n", Malformed::BadFields),
            ("MSG a 1 99999999999999999999999\r\n", Malformed::BadFields),
            ("HMSG a 1 5 4\r\n", Malformed::BadFields),
            ("MSG a 1 1\r\nxy\r\n", Malformed::WrongSize),
            (&"x".repeat(LINE_MAX_BYTES + 1), Malformed::EndlessLine),
        ] {
            assert_eq!(parse(wire.as_bytes()), Err(reason), "{wire:.40}");
        }
    }
}
