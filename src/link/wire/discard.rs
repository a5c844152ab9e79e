//! Reads past an operation that cannot be taken, without keeping it.
//!
//! A peer passes on whatever its own limits let a client send, so closing the link for that would
//! put the link at that client's mercy.

use super::Fault;
use crate::nats::tokeniser::{Fields, operation_name};

/// No server's `max_payload` is larger, even with the headers that a stream adds.
const PAYLOAD_BYTES_MAX: u64 = 65 << 20;
/// Enough of a line's end to hold a size.
const TAIL_BYTES: usize = 32;

pub(crate) enum Discard {
    Line { has_payload: bool },
    Payload { bytes_left: usize },
    Done,
}

impl Discard {
    /// For the operation that `input` starts with. `None` if no client could have caused its fault.
    pub(crate) fn after(fault: Fault, input: &[u8]) -> Option<Self> {
        if !matches!(fault, Fault::PayloadTooLarge | Fault::LineTooLong | Fault::BadSubject) {
            return None;
        }
        match &*operation_name(Fields::new(input).first().ok()?) {
            b"LMSG" | b"RMSG" | b"HMSG" => Some(Self::Line { has_payload: true }),
            b"LS+" | b"LS-" | b"RS+" | b"RS-" => Some(Self::Line { has_payload: false }),
            _ => None,
        }
    }

    /// Returns how much of `input` it has passed.
    pub(crate) fn advance(&mut self, input: &[u8]) -> Result<usize, Fault> {
        match *self {
            Self::Line { has_payload } => {
                let Some(newline) = memchr::memchr(b'\n', input) else {
                    return Ok(input.len().saturating_sub(TAIL_BYTES));
                };
                let line = &input[newline.saturating_sub(TAIL_BYTES)..newline];
                *self = match has_payload {
                    true => Self::Payload { bytes_left: payload_bytes(line)? + 2 },
                    false => Self::Done,
                };
                Ok(newline + 1 + self.advance(&input[newline + 1..])?)
            }
            Self::Payload { bytes_left } if input.len() < bytes_left => {
                *self = Self::Payload { bytes_left: bytes_left - input.len() };
                Ok(input.len())
            }
            Self::Payload { bytes_left } => {
                *self = Self::Done;
                Ok(bytes_left)
            }
            Self::Done => Ok(0),
        }
    }
}

fn payload_bytes(line: &[u8]) -> Result<usize, Fault> {
    match super::parse::number(Fields::new(line).last()?)? {
        bytes @ ..=PAYLOAD_BYTES_MAX => Ok(bytes as usize),
        _ => Err(Fault::PayloadTooLarge),
    }
}
