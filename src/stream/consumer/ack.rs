//! What a client says of a message that it was delivered.

use std::time::Duration;

use serde::Deserialize;

use super::Consumer;
use super::config::AckPolicy;
use crate::stream::time::{AT_ONCE, span};
use crate::sys::clock::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::stream) enum Ack<'a> {
    /// It was dealt with, or never will be.
    Done,
    /// The same, with a pull.
    Next(&'a [u8]),
    /// It is to come again after this long.
    Again(Duration),
    InProgress,
}

impl<'a> Ack<'a> {
    pub(in crate::stream) fn parse(body: &'a [u8]) -> Option<Self> {
        match body {
            b"" | b"+ACK" | b"+OK" | [b'+', b'T', b'E', b'R', b'M', ..] => Some(Self::Done),
            b"+WPI" => Some(Self::InProgress),
            [b'+', b'N', b'X', b'T', pull @ ..] => Some(Self::Next(pull)),
            [b'-', b'N', b'A', b'K', rest @ ..] => {
                Some(Self::Again(delay(rest).unwrap_or_default()))
            }
            _ => None,
        }
    }
}

/// Either `{"delay":NANOSECONDS}` or such as `5s`.
fn delay(text: &[u8]) -> Option<Duration> {
    #[derive(Deserialize)]
    struct Body {
        delay: i64,
    }

    match text.trim_ascii() {
        b"" => None,
        json @ [b'{', ..] => span(serde_json::from_slice::<Body>(json).ok()?.delay),
        words => humantime::parse_duration(str::from_utf8(words).ok()?).ok(),
    }
}

impl Consumer {
    /// Returns whether that finished with a message which was awaited.
    pub(in crate::stream) fn acknowledge(&mut self, seq: u64, ack: Ack<'_>, now: Time) -> bool {
        (self.last_used, self.due) = (now, AT_ONCE);
        let wait = match (ack, self.ledger.deliveries(seq)) {
            (Ack::Done | Ack::Next(_), _) => {
                let is_finished = match self.config.ack_policy {
                    AckPolicy::All => self.ledger.settle_below(seq.saturating_add(1)),
                    _ => self.ledger.settle(seq),
                };
                if is_finished {
                    self.note_progress(now);
                }
                return is_finished;
            }
            (_, 0) => return false,
            (Ack::Again(delay), _) => delay,
            (Ack::InProgress, deliveries) => self.config.patience(deliveries),
        };
        self.ledger.reschedule(seq, now + wait);
        false
    }
}
