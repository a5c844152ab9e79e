//! Replies that wait until the change that they report is on disk.

use std::collections::VecDeque;

use serde_json::json;

use super::Host;
use super::error::Error;
use super::headers::Status;
use super::json::encode;
use super::store::Lsn;
use crate::router::Message;

/// The format in which a client expects its reply, and so also an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplyFormat {
    Json,
    /// A stored message as it is, or a status.
    Direct,
    /// Confirms an acknowledgement. Any message counts as success, so no error is sent.
    AckConfirmation,
}

impl ReplyFormat {
    pub(super) fn send_error(self, inbox: &[u8], error: &Error, host: &mut dyn Host) {
        match self {
            Self::Json => {
                host.send(&Message::plain(inbox, &encode(&json!({"error": error, "seq": 0}))));
            }
            Self::Direct => {
                Status::new(format_args!("{} {}", error.code, error.description)).send(inbox, host);
            }
            Self::AckConfirmation => {}
        }
    }
}

pub(super) struct Reply<'a> {
    pub(super) format: ReplyFormat,
    /// Its label is the client's inbox.
    pub(super) message: Message<'a>,
    /// The label of the stored message that it reveals, or empty.
    pub(super) about: &'a [u8],
}

impl<'a> Reply<'a> {
    pub(super) fn json(inbox: &'a [u8], body: &'a [u8]) -> Self {
        Self { format: ReplyFormat::Json, message: Message::plain(inbox, body), about: b"" }
    }

    pub(super) fn send(&self, host: &mut dyn Host) {
        const DENIED: Error =
            Error::forbidden("this user may not subscribe to the message's subject");
        if self.about.is_empty() {
            host.send(&self.message);
        } else if !host.send_about(&self.message, self.about) {
            self.fail(&DENIED, host);
        }
    }

    /// Sends an error instead.
    pub(super) fn fail(&self, error: &Error, host: &mut dyn Host) {
        self.format.send_error(self.message.label, error, host);
    }
}

struct Entry {
    lsn: Lsn,
    format: ReplyFormat,
    /// The lengths of the inbox, the headers, the payload, and the label that is revealed.
    lengths: [u32; 4],
}

/// A queue in one buffer, so that a publish costs no allocation.
#[derive(Default)]
pub(super) struct PendingReplies {
    entries: VecDeque<Entry>,
    bytes: Vec<u8>,
}

impl PendingReplies {
    /// What an empty queue keeps of its buffer.
    const SPARE_BYTES_MAX: usize = 1 << 20;

    pub(super) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn push(&mut self, lsn: Lsn, Reply { format, message, about }: Reply<'_>) {
        let lengths = [message.label, message.headers, message.payload, about].map(|part| {
            self.bytes.extend_from_slice(part);
            part.len() as u32
        });
        self.entries.push_back(Entry { lsn, format, lengths });
    }

    pub(super) fn release(&mut self, is_safe: impl Fn(Lsn) -> bool, host: &mut dyn Host) {
        self.take_while(is_safe, |reply| reply.send(host));
    }

    /// Sends an error in place of each answer.
    pub(super) fn fail(&mut self, error: &Error, host: &mut dyn Host) {
        self.take_while(|_| true, |reply| reply.fail(error, host));
    }

    fn take_while(&mut self, is_due: impl Fn(Lsn) -> bool, mut visit: impl FnMut(Reply<'_>)) {
        let mut taken = 0;
        while let Some(entry) = self.entries.pop_front_if(|entry| is_due(entry.lsn)) {
            let [label, headers, payload, about] = entry.lengths.map(|length| {
                taken += length as usize;
                &self.bytes[taken - length as usize..taken]
            });
            let message = Message::plain(label, payload).with_headers(headers);
            visit(Reply { format: entry.format, message, about });
        }
        self.bytes.drain(..taken);
        if self.entries.is_empty() && self.bytes.capacity() > Self::SPARE_BYTES_MAX {
            *self = Self::default();
        }
    }
}
