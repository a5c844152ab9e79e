//! A client with a response queue that takes positions, and the check of every message that it gets.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use labelcast::tooling::load::labels::quote_label;
use labelcast::tooling::load::traffic::read_stamp;
use memchr::memchr;

use super::load::{LABELS, Messages};

pub const PAYLOAD_BYTES: usize = 64;
pub const HANDSHAKE: &[u8] =
    b"CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB queue 1\r\nPING\r\n";

/// A pattern, and what it selects of the [`Messages`] that are numbered from 0.
pub struct Selection {
    pub pattern: String,
    /// The number of each message, and that of its label.
    messages: Vec<(u32, u16)>,
    labels: Vec<String>,
    payload: Vec<u8>,
}

impl Selection {
    pub fn everything(sent: u64) -> Self {
        let labels = (0..LABELS as u32).map(quote_label).collect();
        Self { messages: drawn(sent).collect(), ..Self::empty("md.>".to_owned(), labels) }
    }

    /// One for each label.
    pub fn each_label(sent: u64) -> Vec<Self> {
        let labels = (0..LABELS as u32).map(quote_label);
        let mut all: Vec<_> = labels.map(|it| Self::empty(it.clone(), vec![it])).collect();
        drawn(sent).for_each(|(number, label)| all[usize::from(label)].messages.push((number, 0)));
        all
    }

    fn empty(pattern: String, labels: Vec<String>) -> Self {
        let payload = (b'a'..=b'z').cycle().take(PAYLOAD_BYTES).collect();
        Self { pattern, messages: Vec::new(), labels, payload }
    }

    pub fn expect_from(&self, first: u64) -> Expected<'_> {
        let skipped = self.messages.partition_point(|it| u64::from(it.0) < first);
        Expected { selection: self, rest: &self.messages[skipped..], last_number: 0 }
    }
}

fn drawn(sent: u64) -> impl Iterator<Item = (u32, u16)> {
    let mut messages = Messages::new(PAYLOAD_BYTES);
    (0..sent as u32).map(move |number| (number, messages.draw_label() as u16))
}

/// The messages that a client is still owed.
pub struct Expected<'a> {
    selection: &'a Selection,
    rest: &'a [(u32, u16)],
    pub last_number: u64,
}

impl Expected<'_> {
    pub fn next_number(&self) -> Option<u64> {
        self.rest.first().map(|it| it.0.into())
    }

    /// Returns the message's number.
    #[inline]
    pub fn accept(&mut self, label: &[u8], payload: &[u8]) -> Result<u64> {
        let &(number, own_label) = self.rest.split_off_first().context("a message too many")?;
        let (number, stamp) = (u64::from(number), read_stamp(payload));
        ensure!(stamp == Some(number), "message {stamp:?} came in place of {number}");
        let is_intact = label == self.selection.labels[usize::from(own_label)].as_bytes()
            && payload[size_of::<u64>()..] == self.selection.payload[size_of::<u64>()..];
        ensure!(is_intact, "message {number} came with its label or payload changed");
        self.last_number = number;
        Ok(number)
    }
}

/// How the positions of a feed begin. Its sender numbers message 0 as 1.
pub fn numbering(feed: SocketAddr, session: &[u8]) -> String {
    format!("{feed} {} ", session.escape_ascii())
}

/// It parses for itself, since a general client is slower than the server.
pub struct Follower<'a, S> {
    pub socket: S,
    pub expected: Expected<'a>,
    /// What precedes the sequence in each message's headers, or `None` if they have none.
    header_start: Option<String>,
    unparsed: Vec<u8>,
    pub is_answered: bool,
}

impl<'a, S: Read + Write> Follower<'a, S> {
    /// Takes a socket that has sent the [`HANDSHAKE`].
    pub fn new(socket: S, expected: Expected<'a>) -> Self {
        Self { socket, expected, header_start: None, unparsed: Vec::new(), is_answered: false }
    }

    /// Asks for the messages from the number `first` on.
    pub fn resume(&mut self, numbering: &str, first: u64) -> Result<()> {
        self.ask(&format!("LC-After: {numbering}{first}"), Some(numbering))
    }

    /// Asks for live messages, with their positions if it is given their numbering.
    pub fn follow(&mut self, numbering: Option<&str>) -> Result<()> {
        self.ask(numbering.map_or("LC-Positions: off", |_| "LC-Positions: on"), numbering)
    }

    fn ask(&mut self, header: &str, numbering: Option<&str>) -> Result<()> {
        self.header_start = numbering.map(|it| format!("NATS/1.0\r\nLC-Position: {it}"));
        let (block, pattern) =
            (format!("NATS/1.0\r\n{header}\r\n\r\n"), &self.expected.selection.pattern);
        let sizes = format!("{} {}", block.len(), block.len() + pattern.len());
        let request = format!("HPUB $LC.set queue {sizes}\r\n{block}{pattern}\r\n");
        Ok(self.socket.write_all(request.as_bytes())?)
    }

    /// Reads once, and returns how many bytes. It is 0 if the socket had none, or timed out.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let kept = self.unparsed.len();
        buffer[..kept].copy_from_slice(&self.unparsed);
        let bytes = match self.socket.read(&mut buffer[kept..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
            Ok(0) => bail!("the server closed the connection"),
            outcome => outcome?,
        };
        let mut rest = &buffer[..kept + bytes];
        while let Some(length) = self.take_operation(rest)? {
            rest = &rest[length..];
        }
        rest.clone_into(&mut self.unparsed);
        Ok(bytes)
    }

    /// Returns its length, if all of it is there.
    #[inline]
    fn take_operation(&mut self, input: &[u8]) -> Result<Option<usize>> {
        let Some(line_end) = memchr(b'\n', input) else { return Ok(None) };
        let (line, rest) = (input[..line_end].trim_ascii_end(), &input[line_end + 1..]);
        let (has_headers, mut fields) = match line {
            [b'H', b'M', b'S', b'G', b' ', fields @ ..] => (true, fields),
            [b'M', b'S', b'G', b' ', fields @ ..] => (false, fields),
            b"PING" => {
                return Ok(self.socket.write_all(b"PONG\r\n").map(|()| Some(line_end + 1))?);
            }
            b"PONG" | [b'I', b'N', b'F', b'O', ..] => return Ok(Some(line_end + 1)),
            _ => bail!("the server said {}", line.escape_ascii()),
        };
        let total = take_last_number(&mut fields)?;
        let header_bytes = if has_headers { take_last_number(&mut fields)? } else { 0 };
        let Some(body) = rest.get(..total + 2) else { return Ok(None) };
        let (headers, payload) =
            body[..total].split_at_checked(header_bytes).context("bad sizes")?;
        match fields.strip_suffix(b" 1").context("a message of another subscription")? {
            b"$LC.position" => {}
            b"queue" => {
                ensure!(total == 0, "the answer was {}", body.escape_ascii());
                self.is_answered = true;
            }
            label => {
                let number = self.expected.accept(label, payload)?;
                let has_position = self.has_position(headers, number);
                ensure!(has_position, "message {number} has {}", headers.escape_ascii());
            }
        }
        Ok(Some(line_end + 1 + body.len()))
    }

    #[inline]
    fn has_position(&self, headers: &[u8], number: u64) -> bool {
        let Some(start) = &self.header_start else { return headers.is_empty() };
        let mut digits = itoa::Buffer::new();
        let rest = headers.strip_prefix(start.as_bytes());
        let rest = rest.and_then(|it| it.strip_prefix(digits.format(number + 1).as_bytes()));
        rest.is_some_and(|it| it.starts_with(b" "))
    }
}

#[inline]
fn take_last_number(fields: &mut &[u8]) -> Result<usize> {
    let space = fields.iter().rposition(|byte| !byte.is_ascii_digit()).context("a bad line")?;
    let digits = fields[space + 1..].iter();
    *fields = &fields[..space];
    Ok(digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_message_passes_and_only_as_it_was_sent() {
        let mut source = Messages::new(PAYLOAD_BYTES);
        let owned = |(label, payload): (&[u8], &[u8])| (label.to_vec(), payload.to_vec());
        let sent: Vec<_> = (0..4).map(|number| owned(source.make(number))).collect();
        let selection = Selection::everything(4);
        let deliver = |first, label: usize, payload: usize| {
            selection.expect_from(first).accept(&sent[label].0, &sent[payload].1).ok()
        };
        assert_eq!(deliver(2, 2, 2), Some(2));
        assert_eq!([deliver(2, 1, 1), deliver(2, 3, 3), deliver(2, 1, 2)], [None; 3]);
        assert_eq!(deliver(4, 3, 3), None);
    }
}
