//! What a client says of a message that it was delivered.

use std::time::Duration;

use serde::Deserialize;

use super::Consumer;
use super::config::AckPolicy;
use crate::stream::time::{AT_ONCE, duration};
use crate::sys::clock::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::stream) enum Ack<'a> {
    /// `+ACK` or `+TERM`: it was dealt with, or never will be.
    Done,
    /// `+NXT`: the same, with a pull.
    Next(&'a [u8]),
    /// `-NAK`: it is to come again after this long.
    Nak(Duration),
    /// `+WPI`: its `ack_wait` starts again.
    InProgress,
}

impl<'a> Ack<'a> {
    pub(in crate::stream) fn parse(body: &'a [u8]) -> Option<Self> {
        match body {
            b"" | b"+ACK" | b"+OK" | [b'+', b'T', b'E', b'R', b'M', ..] => Some(Self::Done),
            b"+WPI" => Some(Self::InProgress),
            [b'+', b'N', b'X', b'T', pull @ ..] => Some(Self::Next(pull)),
            [b'-', b'N', b'A', b'K', rest @ ..] => Some(Self::Nak(delay(rest).unwrap_or_default())),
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
        json @ [b'{', ..] => duration(serde_json::from_slice::<Body>(json).ok()?.delay),
        words => humantime::parse_duration(str::from_utf8(words).ok()?).ok(),
    }
}

impl Consumer {
    /// Returns whether this settled a message that awaited acknowledgement.
    pub(in crate::stream) fn acknowledge(&mut self, seq: u64, ack: Ack<'_>, now: Time) -> bool {
        (self.last_used, self.due) = (now, AT_ONCE);
        let wait = match (ack, self.pending_acks.deliveries(seq)) {
            (Ack::Done | Ack::Next(_), _) => {
                let is_finished = match self.config.ack_policy {
                    AckPolicy::All => self.pending_acks.settle_below(seq.saturating_add(1)),
                    _ => self.pending_acks.settle(seq),
                };
                if is_finished {
                    self.note_progress(now);
                }
                return is_finished;
            }
            (_, 0) => return false,
            (Ack::Nak(delay), _) => delay,
            (Ack::InProgress, deliveries) => self.config.ack_wait_after(deliveries),
        };
        self.pending_acks.reschedule(seq, now + wait);
        false
    }
}
