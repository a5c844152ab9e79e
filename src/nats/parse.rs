//! The grammar of what a client sends.

use super::Violation;
use super::tokeniser::{
    Body, Fields, Parsed, SizeLimits, TokenError, Tokeniser, is_blank, number, operation_name,
};
use crate::router::Message;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Operation<'a> {
    Connect {
        json: &'a [u8],
    },
    Ping,
    Pong,
    /// `INFO` or `+OK`, which only a server has reason to send.
    Ignored,
    Subscribe {
        subject: &'a [u8],
        queue_group: Option<&'a [u8]>,
        sid: &'a [u8],
    },
    /// `after` is 0 to end the subscription at once.
    Unsubscribe {
        sid: &'a [u8],
        after: u64,
    },
    Publish {
        message: Message<'a>,
        is_hpub: bool,
    },
}

#[inline]
pub(crate) fn parse(input: &[u8], limits: SizeLimits) -> Parsed<Operation<'_>, Violation> {
    match parse_plain_publish(input, limits) {
        Some(parsed) => Ok(Some(parsed)),
        None => parse_any(input, limits),
    }
}

/// `PUB subject size`. It agrees with [`parse_any`] whenever it succeeds.
#[inline]
fn parse_plain_publish(input: &[u8], limits: SizeLimits) -> Option<(Operation<'_>, usize)> {
    let mut tokens = Tokeniser::new(input);
    tokens.exactly(b"PUB ")?;
    let message = Message::plain(tokens.plain_subject()?, tokens.plain_payload(limits)?);
    Some((Operation::Publish { message, is_hpub: false }, tokens.bytes_taken()))
}

fn parse_any(input: &[u8], limits: SizeLimits) -> Parsed<Operation<'_>, Violation> {
    let mut tokens = Tokeniser::new(input);
    let Some(line) = tokens.line(limits.line_bytes + 2)? else { return Ok(None) };
    if line.len() > limits.line_bytes {
        return Err(Violation::LineTooLong);
    }
    // A name ends with its letters, as in `CONNECT{}`. Its first byte may be a sign.
    let letters = line.iter().skip(1).take_while(|byte| byte.is_ascii_alphabetic()).count();
    let (name, arguments) = line.split_at(line.len().min(1 + letters));
    let (is_separated, fields) = (arguments.first().is_some_and(is_blank), Fields::new(arguments));
    let operation = match &*operation_name(name) {
        name @ (b"PUB" | b"HPUB") if is_separated => {
            let is_hpub = name == b"HPUB";
            let Some(message) = message(fields, is_hpub, &mut tokens, limits)? else {
                return Ok(None);
            };
            Operation::Publish { message, is_hpub }
        }
        b"SUB" if is_separated => subscribe(fields)?,
        b"UNSUB" if is_separated => unsubscribe(fields)?,
        b"PING" => Operation::Ping,
        b"PONG" => Operation::Pong,
        b"CONNECT" => Operation::Connect { json: arguments },
        b"INFO" => Operation::Ignored,
        b"+OK" if arguments.is_empty() => Operation::Ignored,
        b"-ERR" if is_separated || arguments.is_empty() => return Err(Violation::ClientError),
        _ => return Err(Violation::UnknownOperation),
    };
    Ok(Some((operation, tokens.bytes_taken())))
}

/// `SUBJECT [REPLY] [HEADER_BYTES] TOTAL_BYTES`, and the body.
fn message<'a>(
    mut fields: Fields<'a>,
    has_header_size: bool,
    tokens: &mut Tokeniser<'a>,
    limits: SizeLimits,
) -> Result<Option<Message<'a>>, TokenError> {
    let (label, total_bytes) = (fields.first()?, number(fields.last()?)?);
    let header_bytes = if has_header_size { number(fields.last()?)? } else { 0 };
    let reply = fields.first().unwrap_or_default();
    fields.end()?;
    let body = tokens.body(header_bytes, total_bytes, limits.payload_bytes)?;
    Ok(body.map(|Body { headers, payload }| Message {
        reply,
        headers,
        ..Message::plain(label, payload)
    }))
}

/// `SUBJECT [QUEUE_GROUP] SID`
fn subscribe(mut fields: Fields<'_>) -> Result<Operation<'_>, TokenError> {
    let (subject, sid, queue_group) = (fields.first()?, fields.last()?, fields.first().ok());
    fields.end()?;
    Ok(Operation::Subscribe { subject, queue_group, sid })
}

/// `SID [COUNT]`
fn unsubscribe(mut fields: Fields<'_>) -> Result<Operation<'_>, TokenError> {
    let sid = fields.first()?;
    // nats-server takes a count that it cannot read for none.
    let after = fields.first().and_then(number).unwrap_or(0);
    fields.end()?;
    Ok(Operation::Unsubscribe { sid, after })
}

/// The lengths of the payload and of the whole operation, for input that [`parse`] has found
/// incomplete. `None` if it still lacks the end of its control line.
pub(crate) fn announced_sizes(input: &[u8]) -> Option<(usize, usize)> {
    let mut tokens = Tokeniser::new(input);
    let line = tokens.line(input.len()).ok()??;
    let payload_bytes = Fields::new(line).last().and_then(number).ok()? as usize;
    Some((payload_bytes, tokens.bytes_taken() + payload_bytes + 2))
}

impl From<TokenError> for Violation {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::LineTooLong => Self::LineTooLong,
            TokenError::BadFields => Self::BadArguments,
            TokenError::PayloadTooLarge => Self::PayloadTooLarge,
            TokenError::UnendedPayload => Self::UnknownOperation,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: SizeLimits = SizeLimits { line_bytes: 40, payload_bytes: 20 };

    #[test]
    fn an_incomplete_publish_announces_its_sizes() {
        assert_eq!(announced_sizes(b"PUB a 10\r\nab\n"), Some((10, 22)));
        assert_eq!(announced_sizes(b"hpub a b 12 100 \n"), Some((100, 119)));
        assert_eq!(announced_sizes(b"PUB a 10"), None);
    }

    #[test]
    fn each_operation_is_incomplete_until_its_last_byte() {
        let publish = |message, is_hpub| Operation::Publish { message, is_hpub };
        let plain = Message::new("some.long.label", b"hi");
        let headers = b"NATS/1.0\r\n\r\n";
        let cases = [
            ("ping\n", Operation::Ping),
            ("PONG\r\n", Operation::Pong),
            ("CONNECT {}\r\n", Operation::Connect { json: b" {}" }),
            (
                "Sub \t a.* 1\r\n",
                Operation::Subscribe { subject: b"a.*", queue_group: None, sid: b"1" },
            ),
            (
                "SUB a q x\r\n",
                Operation::Subscribe { subject: b"a", queue_group: Some(b"q"), sid: b"x" },
            ),
            ("UNSUB 1\r\n", Operation::Unsubscribe { sid: b"1", after: 0 }),
            ("UNSUB 1 5\r\n", Operation::Unsubscribe { sid: b"1", after: 5 }),
            ("PUB some.long.label 2\r\nhi\r\n", publish(plain, false)),
            ("pub some.long.label  r 2\nhi\r\n", publish(plain.with_reply("r"), false)),
            (
                "HPUB some.long.label 12 14\r\nNATS/1.0\r\n\r\nhi\r\n",
                publish(plain.with_headers(headers), true),
            ),
        ];
        for (text, operation) in cases {
            for cut in 0..text.len() {
                assert_eq!(parse(&text.as_bytes()[..cut], LIMITS), Ok(None), "{text:?} at {cut}");
            }
            let followed = format!("{text}PING\r\nPING\r\n");
            assert_eq!(parse(followed.as_bytes(), LIMITS), Ok(Some((operation, text.len()))));
        }
    }

    #[test]
    fn violations_keep_their_reasons() {
        let cases = [
            ("\r\n", Violation::UnknownOperation),
            ("PUBLISH a 0\r\n", Violation::UnknownOperation),
            ("PUB a 1\r\nxy\r\n", Violation::UnknownOperation),
            ("-err 'a'\r\n", Violation::ClientError),
            ("PUB a 21\r\n", Violation::PayloadTooLarge),
            ("PUB a -1\r\n", Violation::BadArguments),
            ("PUB a 99999999999999999999\r\n", Violation::BadArguments),
            ("HPUB a 3 2\r\n", Violation::BadArguments),
            ("SUB a\r\n", Violation::BadArguments),
            ("SUB a b c d e\r\n", Violation::BadArguments),
            (&"x".repeat(42), Violation::LineTooLong),
        ];
        for (text, violation) in cases {
            assert_eq!(parse(text.as_bytes(), LIMITS), Err(violation), "{text:?}");
        }
    }

    #[test]
    fn the_fast_path_agrees_with_the_general_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut fast_hits = 0;
        for _ in 0..50_000 {
            let (label, size) = ("é".repeat(random.usize(0..20)), random.usize(0..24));
            let text = format!("PUB {label} {size}\r\n{}\r\nPING\r\n", "x".repeat(size));
            let mut bytes = text.into_bytes();
            for _ in 0..random.usize(0..3) {
                let at = random.usize(..bytes.len());
                bytes[at] = random.choice(*b" \t\r\n\x0009a!\xff").unwrap();
            }
            fast_hits += usize::from(parse_plain_publish(&bytes, LIMITS).is_some());
            assert_eq!(
                parse(&bytes, LIMITS),
                parse_any(&bytes, LIMITS),
                "{}",
                bytes.escape_ascii()
            );
        }
        assert!(fast_hits > 10_000);
    }
}
