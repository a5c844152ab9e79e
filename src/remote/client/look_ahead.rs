//! Looks at the input without holding a borrow of it, for a [`Subscriber`](crate::remote::Subscriber).

use std::ops::Range;

use super::Client;
use crate::remote::parser::{self, Operation};
use crate::remote::queue::rejection;
use crate::remote::{Error, Message};

/// Where a message lies, until the client next reads or finds one. A loop cannot return a message
/// from one turn and read in another, but it can return this.
pub(in crate::remote) enum Found {
    Input {
        sid: u64,
        label: Range<usize>,
        reply: Range<usize>,
        body: [Range<usize>; 2],
    },
    /// One of the client's own notices.
    Notice {
        sid: u64,
    },
}

impl Found {
    #[inline(always)]
    fn in_input(message: &Message<'_>, input: *const u8) -> Self {
        let &Message { label, sid, reply, headers, payload } = message;
        let place = |field: &[u8]| {
            let start = if field.is_empty() { 0 } else { field.as_ptr().addr() - input.addr() };
            start..start + field.len()
        };
        let (label, reply) = (place(label), place(reply.unwrap_or_default()));
        Self::Input { sid, label, reply, body: [place(headers), place(payload)] }
    }
}

impl Client {
    /// As [`next_message`](Self::next_message), for a client without failover.
    #[inline(always)]
    pub(in crate::remote) fn find_message(&mut self) -> Result<Option<Found>, Error> {
        let input = self.input.as_ptr_range();
        if let Some((message, bytes)) =
            parser::parse_plain_message(&self.input[self.unparsed.clone()])
            && self.subscriptions.see_plain(message.label, message.sid)
        {
            self.unparsed.start += bytes;
            return Ok(Some(Found::in_input(&message, input.start)));
        }
        if self.unparsed.is_empty() && !self.subscriptions.has_notice() {
            return Ok(None);
        }
        Ok(self.next_message()?.map(|message| match input.contains(&message.label.as_ptr()) {
            true => Found::in_input(&message, input.start),
            false => Found::Notice { sid: message.sid },
        }))
    }

    #[inline(always)]
    pub(in crate::remote) fn message_at(&self, found: &Found) -> Message<'_> {
        match found {
            Found::Notice { sid } => self.subscriptions.shown_notice(*sid),
            Found::Input { sid, label, reply, body: [headers, payload] } => {
                let field = |place: &Range<usize>| &self.input[place.clone()];
                Message {
                    reply: Some(field(reply)).filter(|reply| !reply.is_empty()),
                    headers: field(headers),
                    ..Message::new(field(label), *sid, field(payload))
                }
            }
        }
    }

    /// Keeps a request from being sent to another server. So many `later` ones of its queue follow it.
    pub(in crate::remote) fn foresee_rejection(&mut self, sid: u64, later: usize) {
        if let Some(queue) = self.subscriptions.queues.get_mut(&sid) {
            queue.foresee_rejection(later);
        }
    }

    /// The body or the error of a queue's next answer, among what has been read and not yet taken or
    /// looked at. The outer error is the connection's.
    pub(in crate::remote) fn look_ahead_for_answer(
        &mut self,
        sid: u64,
    ) -> Result<Option<Result<Vec<u8>, Error>>, Error> {
        let inbox = self.subscriptions.queues[&sid].inbox.as_bytes();
        self.looked_at = self.looked_at.max(self.unparsed.start);
        while let Some((operation, bytes)) =
            parser::parse(&self.input[self.looked_at..self.unparsed.end])
                .map_err(Error::Malformed)?
        {
            self.looked_at += bytes;
            match operation {
                Operation::Message(answer) if answer.sid == sid && answer.label == inbox => {
                    return Ok(Some(rejection(&answer).map(|()| answer.payload.to_vec())));
                }
                Operation::Err(reason) if reason.starts_with(b"Authorization") => {
                    return Err(Error::refusal(reason));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}
