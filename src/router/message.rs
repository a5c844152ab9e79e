//! A borrowed message.

use std::borrow::Cow;
use std::fmt;
use std::time::{Duration, SystemTime};

use super::last_values::AGE_HEADER;
use crate::history::Fields;
use crate::position::{Origin, Position};

/// A label and a payload, and perhaps a reply subject and headers. One from a feed also has a
/// position, which `==` ignores and publishing leaves behind.
///
/// ```
/// use labelcast::Message;
///
/// let message = Message::new("md.AAPL.trade", b"187.25").with_reply("inbox.1");
/// assert_eq!(message.label(), "md.AAPL.trade");
/// assert_eq!(message.reply().as_deref(), Some("inbox.1"));
/// ```
#[derive(Clone, Copy, Eq)]
pub struct Message<'a> {
    pub(crate) label: &'a [u8],
    /// Empty without one.
    pub(crate) reply: &'a [u8],
    /// Empty without any.
    pub(crate) headers: &'a [u8],
    pub(crate) payload: &'a [u8],
    pub(crate) origin: Origin<'a>,
}

impl<'a> Message<'a> {
    /// A message without a reply subject or headers. It is checked when it is published.
    pub fn new(label: &'a str, payload: &'a [u8]) -> Self {
        Self::plain(label.as_bytes(), payload)
    }

    #[inline]
    pub(crate) fn plain(label: &'a [u8], payload: &'a [u8]) -> Self {
        Self { label, reply: b"", headers: b"", payload, origin: Origin::NONE }
    }

    #[inline]
    pub(crate) fn of_history(fields: Fields<'a>, origin: Origin<'a>) -> Self {
        let Fields { label, reply, headers, payload } = fields;
        Self { label, reply, headers, payload, origin }
    }

    #[inline]
    pub(crate) fn history_fields(&self) -> Fields<'a> {
        let &Self { label, reply, headers, payload, .. } = self;
        Fields { label, reply, headers, payload }
    }

    /// That of its position, which it must have.
    #[inline]
    pub(crate) fn check(&self) -> u32 {
        self.origin.check(self.label, self.payload)
    }

    /// The same message with `LC-Position` and `LC-Time` among its headers, if it has a position.
    /// They are written to `block`.
    #[inline]
    pub(crate) fn with_position_headers<'b>(&self, block: &'b mut Vec<u8>) -> Message<'b>
    where
        'a: 'b,
    {
        if !self.origin.is_some() {
            return *self;
        }
        block.clear();
        self.origin.write_headers(self.check(), self.headers, block);
        Message { headers: block, ..*self }
    }

    /// Whether it is as a feed gave it: with a position, and no reply subject or headers.
    #[inline]
    pub(crate) fn is_of_feed(&self) -> bool {
        self.origin.is_some() && self.reply.len() + self.headers.len() == 0
    }

    /// What `max_payload` limits.
    #[inline]
    pub(crate) fn content_bytes(&self) -> usize {
        self.headers.len() + self.payload.len()
    }

    /// The values of the headers that have this name, in any case.
    pub(crate) fn fields(&self, name: &'static str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        header_values(self.headers, name)
    }

    /// Adds the subject on which the sender wants an answer.
    #[must_use]
    pub fn with_reply(self, reply: &'a str) -> Self {
        Self { reply: reply.as_bytes(), ..self }
    }

    /// Adds a NATS header block, such as `b"NATS/1.0\r\nKey: value\r\n\r\n"`.
    #[must_use]
    pub fn with_headers(self, headers: &'a [u8]) -> Self {
        Self { headers, ..self }
    }

    /// The label. It is borrowed, unless a NATS client published one that is not UTF-8.
    #[inline]
    pub fn label(&self) -> Cow<'a, str> {
        // The strict check is several times faster.
        str::from_utf8(self.label)
            .map_or_else(|_| String::from_utf8_lossy(self.label), Cow::Borrowed)
    }

    /// The label exactly as it was published.
    pub fn label_bytes(&self) -> &'a [u8] {
        self.label
    }

    /// The subject on which the sender wants an answer.
    pub fn reply(&self) -> Option<Cow<'a, str>> {
        (!self.reply.is_empty()).then(|| String::from_utf8_lossy(self.reply))
    }

    /// The NATS header block, unparsed.
    pub fn headers(&self) -> Option<&'a [u8]> {
        (!self.headers.is_empty()).then_some(self.headers)
    }

    /// The body.
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Its place in its feed, if it came from one. This allocates, so a caller that needs only the
    /// number should take the [`sequence`](Self::sequence).
    pub fn position(&self) -> Option<Position> {
        self.origin.is_some().then(|| Position::new(self.origin, Some(self.check())))
    }

    /// The sequence number of its [position](Self::position).
    pub fn sequence(&self) -> Option<u64> {
        self.origin.is_some().then(|| self.origin.number())
    }

    /// When the kernel received its datagram, if it came from a feed.
    pub fn received_at(&self) -> Option<SystemTime> {
        let since_1970 = Duration::from_nanos(self.origin.received_ns);
        self.origin.is_some().then(|| SystemTime::UNIX_EPOCH + since_1970)
    }

    /// How old it was when it was sent, in whole milliseconds, if it is a
    /// [last value](crate::SubscribeOptions::last). A live message has no age.
    pub fn age(&self) -> Option<Duration> {
        let digits = str::from_utf8(self.fields(AGE_HEADER).next()?).ok()?;
        digits.parse().ok().map(Duration::from_millis)
    }
}

impl PartialEq for Message<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.history_fields() == other.history_fields()
    }
}

/// The names and values in a header block.
pub(crate) fn header_fields(block: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    block.split(|&byte| byte == b'\n').skip(1).filter_map(|line| {
        let (name, rest) = line.split_at(memchr::memchr(b':', line)?);
        Some((name.trim_ascii(), rest[1..].trim_ascii()))
    })
}

/// The values of a block's headers that have this name, in any case.
pub(crate) fn header_values<'a>(
    block: &'a [u8],
    name: &'static str,
) -> impl Iterator<Item = &'a [u8]> {
    let named = header_fields(block).filter(|(key, _)| key.eq_ignore_ascii_case(name.as_bytes()));
    named.map(|(_, value)| value)
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("label", &self.label())
            .field("reply", &self.reply())
            .field("headers", &format_args!("\"{}\"", self.headers.escape_ascii()))
            .field("payload", &format_args!("\"{}\"", self.payload.escape_ascii()))
            .field("position", &self.position().map(|it| it.to_string()))
            .finish()
    }
}
