//! Turns messages and notices into lines, and writes them a batch at a time.

use std::io::{self, StdoutLock, Write};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use labelcast::tooling::escape::{printable_json, push_json_string, push_text};
use serde_json::{Map, Value};

use super::place::{self, Place};
use super::remark;
use crate::client::{LOSS_LABEL, Message};
use crate::exit::OutputFailed;

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
}

pub struct Printer {
    format: Format,
    /// How many more messages are wanted, if there is a limit.
    remaining: Option<u64>,
    lines: Vec<u8>,
    /// Held while there are `lines`, which makes a signal wait for them.
    stdout: Option<StdoutLock<'static>>,
}

impl Printer {
    pub fn new(format: Format, count: Option<u64>) -> Self {
        Self { format, remaining: count, lines: Vec::new(), stdout: None }
    }

    pub fn is_done(&self) -> bool {
        self.remaining == Some(0)
    }

    pub fn remaining(&self) -> Option<u64> {
        self.remaining
    }

    /// A recorded message has a `sequence` in its stream.
    pub fn message(&mut self, message: &Message<'_>, sequence: Option<u64>) {
        self.remaining = self.remaining.map(|count| count - 1);
        match self.format {
            Format::Text => push_text_line(self.lines(), message),
            Format::Json => push_json_line(self.lines(), message, sequence),
        }
    }

    /// The client asks for positions in any case, so that it can resume.
    pub fn live_message(&mut self, message: &Message<'_>, shows_position: bool) {
        if message.headers.is_empty() {
            return self.message(message, None);
        }
        let (place, others) = (Place::of(message, shows_position), place::other_headers(message));
        let mut bare = *message;
        bare.headers = &others;
        let (format, start) = (self.format, self.lines().len());
        self.message(&bare, None);
        match format {
            Format::Text => place.prefix_text(self.lines(), start),
            Format::Json => place.extend_json(self.lines()),
        }
    }

    pub fn notice(&mut self, json: &[u8]) -> Result<()> {
        let notice: Map<String, Value> =
            serde_json::from_slice(json).context("the server sent a malformed loss notice")?;
        match self.format {
            Format::Text => {
                // On a terminal, the notice then appears where the messages are missing.
                self.flush()?;
                remark(format_args!("{}", describe(&notice)));
            }
            Format::Json => {
                let line = serde_json::json!({ "label": LOSS_LABEL, "loss": notice });
                writeln!(self.lines(), "{}", printable_json(&line.to_string()))?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), OutputFailed> {
        let Some(mut stdout) = self.stdout.take() else { return Ok(()) };
        let outcome = stdout.write_all(&self.lines).and_then(|()| stdout.flush());
        self.lines.clear();
        outcome.map_err(OutputFailed)
    }

    fn lines(&mut self) -> &mut Vec<u8> {
        self.stdout.get_or_insert_with(|| io::stdout().lock());
        &mut self.lines
    }
}

fn push_text_line(out: &mut Vec<u8>, message: &Message<'_>) {
    push_text(out, message.label);
    out.push(b' ');
    push_text(out, message.payload);
    out.push(b'\n');
}

fn push_json_line(out: &mut Vec<u8>, message: &Message<'_>, sequence: Option<u64>) {
    push_json_member(out, "{\"label", message.label);
    if let Some(sequence) = sequence {
        out.extend_from_slice(b",\"sequence\":");
        out.extend_from_slice(itoa::Buffer::new().format(sequence).as_bytes());
    }
    if let Some(reply) = message.reply {
        push_json_member(out, ",\"reply", reply);
    }
    if !message.headers.is_empty() {
        push_json_member(out, ",\"headers", message.headers);
    }
    push_json_member(out, ",\"payload", message.payload);
    out.extend_from_slice(b"}\n");
}

/// `opening` runs to the end of the key, which gains `_base64` if the value is not UTF-8.
fn push_json_member(out: &mut Vec<u8>, opening: &str, value: &[u8]) {
    out.extend_from_slice(opening.as_bytes());
    if let Ok(text) = str::from_utf8(value) {
        out.extend_from_slice(b"\":");
        push_json_string(out, text);
    } else {
        out.extend_from_slice(b"_base64\":");
        push_json_string(out, &BASE64_STANDARD.encode(value));
    }
}

fn describe(notice: &Map<String, Value>) -> String {
    let text = |key| notice.get(key).and_then(Value::as_str);
    let number = |key| notice.get(key).and_then(Value::as_u64);
    let feed = text("feed").map_or("a feed".to_owned(), |name| format!("feed {name}"));
    let unit =
        if notice.get("unit").is_some_and(|it| it == "packets") { "packets" } else { "messages" };
    match (text("cause"), number("messages").or(number("datagrams"))) {
        (Some("slow"), Some(count)) => format!("lost {count} messages by reading too slowly"),
        (Some("conflated"), Some(count)) => {
            format!("conflated {count} messages, keeping the newest of each label")
        }
        (Some("outage"), _) => {
            let named = |kind| Some(format!(" of {kind} {}", text(kind)?));
            let place = named("mount").or_else(|| named("link")).unwrap_or_default();
            format!("an outage{place}; messages may be lost")
        }
        (Some("expired"), Some(count)) => {
            format!("lost {count} {unit} of {feed} that were older than the server's history")
        }
        (Some("unrecorded"), Some(count)) => format!("the stream did not record {count} messages"),
        (Some("unrecorded"), None) => "the stream's server was down; messages may be lost".into(),
        (Some("unkept"), _) => "some last values are missing or out of date".into(),
        (Some("gap"), Some(count)) => format!("lost {count} {unit} in a gap on {feed}"),
        (Some("overrun"), Some(count)) => format!("lost {count} datagrams in an overrun of {feed}"),
        (Some("unverified"), Some(count)) => {
            format!("dropped {count} old datagrams of {feed} that may not have been copies")
        }
        (Some("unlabelled"), Some(count)) => {
            format!("{count} messages of {feed} had no known symbol, and may have been missed")
        }
        (Some("reset"), _) => format!("a sender on {feed} restarted; messages may be lost"),
        _ => format!("loss: {}", Value::from(notice.clone())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_every_part_of_a_message() {
        let headers = b"NATS/1.0\r\nA: 1\r\n\r\n";
        let mut message = Message::new(b"a", 0, b"\xff");
        (message.reply, message.headers) = (Some(&b"b"[..]), headers);
        let mut line = Vec::new();
        push_json_line(&mut line, &message, None);
        assert_eq!(
            str::from_utf8(&line).unwrap().trim_end(),
            r#"{"label":"a","reply":"b","headers":"NATS/1.0\r\nA: 1\r\n\r\n","payload_base64":"/w=="}"#
        );
    }

    #[test]
    fn merged_and_unknown_notices_are_described_too() {
        let described = |json| describe(&serde_json::from_str(json).unwrap());
        assert_eq!(
            described(r#"{"cause":"gap","messages":7}"#),
            "lost 7 messages in a gap on a feed"
        );
        assert_eq!(
            described(r#"{"cause":"outage","mount":"site.ny"}"#),
            "an outage of mount site.ny; messages may be lost"
        );
        assert_eq!(described(r#"{"cause":"new"}"#), r#"loss: {"cause":"new"}"#);
    }
}
