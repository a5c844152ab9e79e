//! What a sender counts.

use crate::counter::Counter;

/// A [`FeedSender`](crate::FeedSender)'s totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeedSenderCounts {
    /// Re-requests that got a reply.
    pub requests_answered: u64,
    /// Re-requests that got none: malformed, for another session, or outside the history.
    pub requests_unanswered: u64,
    /// Times that replies reached their rate limit, and paused.
    pub reply_pauses: u64,
    /// Datagrams that one line refused, while the other took them.
    pub line_failures: u64,
}

#[derive(Debug, Default)]
pub(super) struct Counters {
    pub requests_answered: Counter,
    pub requests_unanswered: Counter,
    pub reply_pauses: Counter,
    /// Written under the wire's lock.
    pub line_failures: Counter,
}

impl Counters {
    pub(super) fn read(&self) -> FeedSenderCounts {
        FeedSenderCounts {
            requests_answered: self.requests_answered.get(),
            requests_unanswered: self.requests_unanswered.get(),
            reply_pauses: self.reply_pauses.get(),
            line_failures: self.line_failures.get(),
        }
    }
}
