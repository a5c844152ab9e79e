//! Turns a subscriber's messages into a feed, and its losses into gaps.

use std::io;
use std::sync::Arc;

use super::Destination;
use super::stats::RelayStats;
use crate::error::Error;
use crate::feed::{FeedSendError, FeedSender};
use crate::ring::LossCause;
use crate::router::{Loss, Message};

/// Dropping it ends the session.
pub(crate) struct Outlet {
    sender: FeedSender,
    /// The session, if it is random, and so can be no other sender's.
    own_session: Option<String>,
    stats: Arc<RelayStats>,
}

impl Outlet {
    pub(crate) fn open(to: &Destination, stats: Arc<RelayStats>) -> Result<Self, Error> {
        let mut settings = to.sender.clone().announce_start();
        let own_session = settings.choose_session();
        let sender = settings.open().map_err(|error| unusable(to, error))?;
        Ok(Self { sender, own_session, stats })
    }

    /// Finds out whether its lines can be opened, and sends nothing.
    pub(crate) fn try_lines(to: &Destination) -> Result<(), Error> {
        let opened = to.sender.open_socket().and_then(|_| to.sender.open_b_socket());
        opened.map(drop).map_err(|error| unusable(to, error))
    }

    pub(crate) fn try_request_address(to: &Destination) -> Result<(), Error> {
        to.sender.try_request_address().map_err(|error| unusable(to, error))
    }

    /// The message goes out when its datagram is full, or at the next [`flush`](Self::flush).
    #[inline]
    pub(crate) fn handle_message(&mut self, &Message { payload, origin, .. }: &Message<'_>) {
        if self.own_session.as_ref().is_some_and(|own| own.as_bytes() == origin.session()) {
            tracing::warn!(
                relay = self.stats.name,
                "a relay's own output has come back through a link, and is not sent again; keep its \
                 patterns from matching the labels that other servers give to its output"
            );
            return;
        }
        match self.sender.queue_unchecked(payload) {
            Err(FeedSendError::TooLarge { bytes, max_bytes }) => {
                tracing::warn!(
                    relay = self.stats.name,
                    bytes,
                    max_bytes,
                    "a relay skipped a message that no datagram holds; narrow its pattern"
                );
                self.stats.lost.add(1);
                self.skip(1);
            }
            outcome => {
                self.stats.messages.add(1);
                self.stats.bytes.add(payload.len() as u64);
                self.note(outcome);
            }
        }
    }

    /// Only of its own losses does it know how many messages matched. Any other leaves out as many
    /// numbers as the notice counts.
    pub(crate) fn handle_loss(&mut self, loss: &Loss) {
        let messages = loss.0.amount();
        if loss.cause() == LossCause::Slow {
            self.stats.lost.add(messages);
            tracing::warn!(
                relay = self.stats.name,
                messages,
                "a relay fell behind, and lost messages; narrow its pattern, or raise client_buffer"
            );
        }
        self.skip(messages.clamp(1, u32::MAX.into()) as u32);
    }

    pub(crate) fn flush(&mut self) {
        let outcome = self.sender.flush();
        self.note(outcome);
    }

    /// Shows what the sender's own threads have counted.
    pub(crate) fn update_stats(&self) {
        let counts = self.sender.counts();
        self.stats.line_failures.set(counts.line_failures);
        self.stats.requests_answered.set(counts.requests_answered);
        self.stats.requests_unanswered.set(counts.requests_unanswered);
    }

    fn skip(&mut self, numbers: u32) {
        self.flush();
        self.sender.skip(numbers);
        self.stats.skipped.add(numbers.into());
    }

    #[inline]
    fn note(&self, outcome: Result<(), FeedSendError>) {
        if let Err(error) = outcome {
            self.stats.send_failures.add(1);
            tracing::warn!(relay = self.stats.name, %error, "a relay cannot send; check its interface and its route");
        }
    }
}

fn unusable(to: &Destination, error: FeedSendError) -> Error {
    let cause = match error {
        FeedSendError::Open { error, .. } => error.to_string(),
        other => other.to_string(),
    };
    io::Error::other(format!("relay {:?}: {cause}", to.name())).into()
}
