//! What the server has to say to a client, apart from routed messages.

use crate::router::Order;

/// Replies in order. From the first barrier on, they wait for the messages queued before them.
#[derive(Debug, Default)]
pub(crate) struct Replies {
    prompt: Vec<u8>,
    held: Vec<u8>,
    /// What the changes that they answer ask of the outbox.
    pub(super) orders: Vec<Order>,
}

impl Replies {
    /// Adds a reply that may overtake queued messages, though not earlier replies.
    pub(crate) fn push(&mut self, reply: &[u8]) {
        let queue = if self.held.is_empty() { &mut self.prompt } else { &mut self.held };
        queue.extend_from_slice(reply);
    }

    /// Where to write a reply that must follow every message that is queued now.
    pub(crate) fn barrier(&mut self) -> &mut Vec<u8> {
        &mut self.held
    }

    /// All the replies, unless some are behind a barrier.
    pub(crate) fn unbarred(&mut self) -> Option<&mut Vec<u8>> {
        self.held.is_empty().then_some(&mut self.prompt)
    }

    pub(crate) fn append(&mut self, later: Self) {
        self.push(&later.prompt);
        join(&mut self.held, later.held);
    }

    pub(crate) fn len(&self) -> usize {
        self.prompt.len() + self.held.len()
    }

    /// The replies that go before the queued messages.
    pub(super) fn take_prompt(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.prompt)
    }
}

/// Appends, without a copy where it can: the answer to a `list` may be very long.
pub(super) fn join(bytes: &mut Vec<u8>, more: Vec<u8>) {
    if bytes.is_empty() { *bytes = more } else { bytes.extend_from_slice(&more) }
}
