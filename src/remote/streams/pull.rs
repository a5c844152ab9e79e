//! Asks a pull consumer for one batch at a time. It has no socket.

use std::time::Duration;

use serde_json::{Value, json};

use super::error::StreamError;
use super::info::ConsumerInfo;
use crate::escape::printable_message;
use crate::remote::Message;

/// Few enough to be dealt with before they are delivered again.
const BATCH_MAX: u64 = 256;
/// Well under what a server lets a client lag by.
const BATCH_BYTES_MAX: u64 = 16 << 20;
pub(super) const EXPIRY: Duration = Duration::from_secs(3);

pub(super) struct Puller {
    inbox: String,
    batch_max: u64,
    bytes_max: u64,
    expiry_ns: u64,
    /// Numbers the reply subjects, so that a status of an earlier pull cannot end this one.
    pulls: u64,
    open: Option<PendingPull>,
    /// The next message alone is over `bytes_max`.
    is_blocked: bool,
}

/// What is left of a pull.
struct PendingPull {
    messages: u64,
    bytes: u64,
}

impl Puller {
    pub(super) fn new(inbox: &str, consumer: &ConsumerInfo) -> Self {
        let within = |key, most: u64| consumer.limit(key).map_or(most, |limit| limit.min(most));
        Self {
            inbox: format!("{inbox}.pull"),
            batch_max: within("max_batch", BATCH_MAX),
            bytes_max: within("max_bytes", BATCH_BYTES_MAX),
            expiry_ns: within("max_expires", EXPIRY.as_nanos() as u64),
            pulls: 0,
            open: None,
            is_blocked: false,
        }
    }

    pub(super) fn subscription(&self) -> String {
        format!("{}.*", self.inbox)
    }

    /// The reply subject and the body of the next pull, unless one is open.
    pub(super) fn next_request(&mut self, wanted: u64) -> Option<(String, Value)> {
        if self.open.is_some() || wanted == 0 {
            return None;
        }
        self.pulls += 1;
        let mut request = json!({ "batch": 1, "expires": self.expiry_ns });
        self.open = Some(if std::mem::take(&mut self.is_blocked) {
            PendingPull { messages: 1, bytes: u64::MAX }
        } else {
            let (messages, bytes) = (wanted.min(self.batch_max), self.bytes_max);
            request["batch"] = messages.into();
            request["max_bytes"] = bytes.into();
            PendingPull { messages, bytes }
        });
        Some((self.reply(), request))
    }

    /// A pull that is filled ends without a status.
    pub(super) fn on_delivery(&mut self, message: &Message<'_>) {
        let Some(pending) = &mut self.open else { return };
        let parts = [message.label, message.reply.unwrap_or(b""), message.headers, message.payload];
        pending.messages -= 1;
        pending.bytes =
            pending.bytes.saturating_sub(parts.iter().map(|part| part.len() as u64).sum());
        if pending.messages == 0 || pending.bytes == 0 {
            self.open = None;
        }
    }

    /// Fails if pulling again cannot help.
    pub(super) fn on_status(
        &mut self,
        label: &[u8],
        code: u16,
        text: &str,
        consumer: &str,
    ) -> Result<(), StreamError> {
        if label != self.reply().as_bytes() {
            return Ok(());
        }
        let Some(pending) = self.open.take() else { return Ok(()) };
        match (code, text.to_ascii_lowercase().as_str()) {
            (404 | 408, _) | (409, "batch completed" | "leadership change") => {}
            (409, "message size exceeds maxbytes") => {
                self.is_blocked = pending.bytes == self.bytes_max
            }
            (409, "consumer deleted") => return Err(StreamError::NoConsumer(consumer.to_owned())),
            // The server may be stopping. If it stays silent, the consumer is looked up.
            (409, "server shutdown") | (503, _) => self.open = Some(pending),
            _ => {
                return Err(StreamError::Refused {
                    code,
                    err_code: 0,
                    description: printable_message(text),
                });
            }
        }
        Ok(())
    }

    /// Gives up a pull that should have ended by now.
    pub(super) fn abandon(&mut self) {
        self.open = None;
    }

    fn reply(&self) -> String {
        format!("{}.{}", self.inbox, self.pulls)
    }
}
