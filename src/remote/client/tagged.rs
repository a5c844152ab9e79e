//! Tagged subscriptions.

use super::{Client, check_field};
use crate::position::Position;
use crate::remote::Error;
use crate::remote::queue::{Action, Queue, Request};
use crate::router::SubscribeOptions;

impl Client {
    /// Queues a request that makes these the patterns of a tag, which may be empty, on the response
    /// queue `sid`. The first request for a `sid` makes the queue. A message comes there once,
    /// however many patterns match it, and `$LC.loss` among them asks for notices.
    ///
    /// The patterns are in force once a later PING is answered. If the server rejects them, nothing
    /// changes, and [`Client::next_message`] gives [`Error::Rejected`]. If `options` resume and that
    /// cannot be whole, the queue gets [notices](crate::remote::Message::loss) even if it did not ask.
    pub fn set_patterns(
        &mut self,
        sid: u64,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        options: &SubscribeOptions,
    ) -> Result<(), Error> {
        self.edit(sid, Request::new(Action::Set, tag, patterns, options)).map(drop)
    }

    /// The same, but the tag keeps the patterns that it has.
    pub fn add_patterns(
        &mut self,
        sid: u64,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        options: &SubscribeOptions,
    ) -> Result<(), Error> {
        self.edit(sid, Request::new(Action::Add, tag, patterns, options)).map(drop)
    }

    /// Queues a request that takes the patterns with the same text from a tag.
    pub fn remove_patterns(
        &mut self,
        sid: u64,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), Error> {
        self.edit(sid, Request::new(Action::Remove, tag, patterns, &SubscribeOptions::new()))
            .map(drop)
    }

    /// How far a response queue has been read, in each feed. It is fresher than the last message's
    /// position, since the server also tells of feeds that have moved on without a match. Hand it
    /// to [`SubscribeOptions::after`] to resume in another process.
    pub fn positions(&self, sid: u64) -> Vec<Position> {
        self.subscriptions.queues.get(&sid).map_or_else(Vec::new, |it| it.bookmarks.positions())
    }

    /// Queues the SUB of a response queue, unless it has one.
    pub(in crate::remote) fn open_queue(&mut self, sid: u64) {
        let queue = self.take_queue(sid);
        self.subscriptions.queues.insert(sid, queue);
    }

    fn take_queue(&mut self, sid: u64) -> Queue {
        self.subscriptions.queues.remove(&sid).unwrap_or_else(|| {
            let queue = Queue::new();
            self.queue_subscription(queue.inbox.as_bytes(), None, sid);
            queue
        })
    }

    /// Returns how many answers will come, of which the last is the request's own.
    pub(in crate::remote) fn edit(
        &mut self,
        sid: u64,
        mut request: Request,
    ) -> Result<usize, Error> {
        if !self.is_labelcast {
            return Err(Error::NotLabelcast);
        }
        if !request.tag.is_empty() {
            check_field(request.tag.as_bytes())?;
        }
        request.options.check().map_err(|reason| Error::Rejected { code: 400, reason })?;
        if self.failover.is_some() && request.action != Action::Remove {
            request.options.positions = Some(true);
        }
        let (bytes, max_bytes) = (request.bytes(), self.max_payload_bytes);
        if bytes > max_bytes {
            return Err(Error::PayloadTooLarge { bytes, max_bytes });
        }
        let (mut queue, first) = (self.take_queue(sid), request.listening_first());
        let answers = 1 + usize::from(first.is_some());
        for request in first.into_iter().chain([request]) {
            self.queue_tagged(&request, &queue);
            queue.sent(request);
        }
        self.subscriptions.queues.insert(sid, queue);
        Ok(answers)
    }

    pub(super) fn queue_tagged(&mut self, request: &Request, queue: &Queue) {
        let (subject, headers, body) =
            (request.subject(), request.options.header_block(), request.body());
        self.queue_request(subject.as_bytes(), queue.inbox.as_bytes(), &headers, body.as_bytes());
    }

    /// For fields that are known to hold no white space. `headers` is a whole block, or empty.
    pub(crate) fn queue_request(
        &mut self,
        subject: &[u8],
        reply: &[u8],
        headers: &str,
        body: &[u8],
    ) {
        let total_bytes = headers.len() + body.len();
        let (verb, sizes) = match headers.len() {
            0 => ("PUB ", format!(" {total_bytes}\r\n")),
            header_bytes => ("HPUB ", format!(" {header_bytes} {total_bytes}\r\n")),
        };
        self.queue([verb.as_bytes(), subject, b" ", reply, sizes.as_bytes()]);
        self.queue([headers.as_bytes(), body, b"\r\n"]);
    }
}
