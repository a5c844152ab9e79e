//! What becomes of a message that carries one of a stream's subjects.

use serde_json::json;

use super::error::{Error, Result};
use super::holes::Arrival;
use super::json::{encode, excerpt};
use super::pending_replies::Reply;
use super::recording::Stream;
use super::store::{self, Filter, Purge, id_in};
use super::{Host, subject};
use crate::label::{has_wildcard, subject_steps};
use crate::router::{Message, Requester, header_fields};

/// What a publish's headers ask for. Each is empty if it is absent.
#[derive(Default)]
struct PublishOptions<'a> {
    stream: &'a [u8],
    last_seq: &'a [u8],
    last_subject_seq: &'a [u8],
    last_id: &'a [u8],
    rollup: &'a [u8],
}

impl<'a> PublishOptions<'a> {
    const UNSUPPORTED: [&'static str; 5] = [
        "Nats-Batch-Id",
        "Nats-Expected-Last-Subject-Sequence-Subject",
        "Nats-Incr",
        "Nats-Schedule",
        "Nats-TTL",
    ];

    fn read(block: &'a [u8], label: &[u8]) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in header_fields(block) {
            let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
            if let Some(name) = Self::UNSUPPORTED.into_iter().find(|name| is(name))
                && !is_neutral(name, value, label)
            {
                let text = format!("labelcast does not support the header {name}; leave it out");
                return Err(Error::bad_request(text));
            }
            let known = [
                ("Nats-Expected-Stream", &mut options.stream),
                ("Nats-Expected-Last-Sequence", &mut options.last_seq),
                ("Nats-Expected-Last-Subject-Sequence", &mut options.last_subject_seq),
                ("Nats-Expected-Last-Msg-Id", &mut options.last_id),
                ("Nats-Rollup", &mut options.rollup),
            ];
            if let Some((_, term)) = known.into_iter().find(|(name, _)| is(name))
                && term.is_empty()
            {
                *term = value;
            }
        }
        Ok(options)
    }
}

enum Stored {
    Now(u64),
    Before(u64),
}

impl Stream {
    /// Stores a message if it may be stored, and queues the answer. `room` is what is left of the
    /// store's limit on bytes.
    pub(super) fn record(
        &mut self,
        message: &Message<'_>,
        wall: u64,
        room: &mut u64,
        host: &dyn Host,
    ) {
        let is_answered = !self.config.no_ack && subject::is_answerable(message.reply);
        let arrival = match message.origin {
            origin if origin.is_some() => Arrival::Feed(origin),
            _ if is_answered => Arrival::Acknowledged,
            _ => Arrival::Published,
        };
        let outcome = self.store(message, arrival, wall, room, host);
        if !is_answered {
            // A sealed stream is complete, so what it leaves out is not missing.
            if let Err(error) = outcome
                && !self.config.sealed
            {
                self.count_missed(1, error.description);
            }
            return;
        }
        self.ack.truncate(self.ack_prefix_bytes);
        let refusal;
        let answer = match outcome {
            Ok(Stored::Now(seq) | Stored::Before(seq)) => {
                self.ack.extend_from_slice(itoa::Buffer::new().format(seq).as_bytes());
                if matches!(outcome, Ok(Stored::Before(_))) {
                    self.ack.extend_from_slice(br#","duplicate":true"#);
                }
                self.ack.push(b'}');
                &self.ack
            }
            Err(error) => {
                self.refused += 1;
                refusal = encode(&json!({"error": error, "stream": self.config.name, "seq": 0}));
                &refusal
            }
        };
        self.pending_replies.push(self.log.lsn(), Reply::json(message.reply, answer));
    }

    fn store(
        &mut self,
        message: &Message<'_>,
        arrival: Arrival<'_>,
        wall: u64,
        room: &mut u64,
        host: &dyn Host,
    ) -> Result<Stored> {
        let &Message { label, headers, payload, .. } = message;
        if self.config.sealed {
            return Err(Error::SEALED);
        }
        let (mut id, mut digest, mut rollup) = (&b""[..], None, None);
        if !headers.is_empty() {
            let options = PublishOptions::read(headers, label)?;
            if !options.stream.is_empty() && options.stream != self.config.name.as_bytes() {
                return Err(Error::fixed(400, 10060, "expected stream does not match"));
            }
            id = id_in(headers);
            digest = self.log.digest(id);
            if let Some(seq) = digest.and_then(|digest| self.log.seq_of_id(digest)) {
                return Ok(Stored::Before(seq));
            }
            self.check_expectations(&options, message)?;
            rollup = self.rollup(options.rollup, message, host)?;
        }
        let size = headers.len() + payload.len();
        if usize::try_from(self.config.max_msg_size).is_ok_and(|limit| size > limit) {
            return Err(Error::fixed(400, 10054, "message size exceeds maximum allowed"));
        }
        let headers = match &mut self.position_headers {
            Some(block) => message.with_position_headers(block).headers,
            None => headers,
        };
        let left = room.checked_sub((label.len() + headers.len() + payload.len()) as u64).ok_or(
            Error::fixed(
                503,
                10023,
                "the store is full; remove messages, or raise max_file_store or max_memory_store",
            ),
        )?;
        let Self { log, holes, .. } = self;
        let mut prepared = Ok(());
        if !holes.is_ready_for(arrival, log) {
            // Or a stream that refuses every message would write a hole for each.
            prepared = log.check_append(label, headers, payload);
            prepared = prepared.and_then(|()| holes.prepare(arrival, log, host));
        }
        let appended =
            prepared.and_then(|()| log.append_with_id(label, headers, payload, wall, digest));
        let seq = appended.map_err(|it| self.refusal(&it))?;
        self.holes.on_append(arrival, seq);
        (*room, self.is_refusing) = (left, false);
        id.clone_into(&mut self.last_id);
        self.consumers.on_append(seq, label);
        if let Some(filter) = rollup {
            self.log.purge(&filter, Purge::Below(seq))?;
        }
        Ok(Stored::Now(seq))
    }

    /// Logs the first of a run of messages that the disk refuses.
    #[cold]
    fn refusal(&mut self, error: &store::Error) -> Error {
        let reported = Error::unlogged(error);
        if reported == Error::STORE_FAILED && !std::mem::replace(&mut self.is_refusing, true) {
            tracing::error!(stream = self.config.name, "a stream cannot record: {error}");
        }
        reported
    }

    fn check_expectations(
        &mut self,
        options: &PublishOptions<'_>,
        message: &Message<'_>,
    ) -> Result<()> {
        let expect = |text: &[u8], last: u64| {
            let is_met = str::from_utf8(text).is_ok_and(|text| text.parse() == Ok(last));
            let unmet = || Error::new(400, 10071, format!("wrong last sequence: {last}"));
            if is_met { Ok(()) } else { Err(unmet()) }
        };
        if !options.last_subject_seq.is_empty() {
            expect(
                options.last_subject_seq,
                self.log.last_seq(&as_filter(message.label)?)?.unwrap_or(0),
            )?;
        }
        if !options.last_seq.is_empty() {
            expect(options.last_seq, self.log.totals().last_seq)?;
        }
        if !options.last_id.is_empty() && !self.is_last_id(options.last_id) {
            // The id is part of a message that this user might not be allowed to see.
            let is_hidden = Requester::split(message.reply).1.is_restricted();
            let last = String::from_utf8_lossy(if is_hidden { b"" } else { &self.last_id });
            return Err(Error::new(400, 10070, format!("wrong last msg ID: {}", excerpt(&last))));
        }
        Ok(())
    }

    /// The window still knows the id of a last message that has been removed.
    fn is_last_id(&self, id: &[u8]) -> bool {
        let seq = || self.log.seq_of_id(self.log.digest(id)?);
        id == self.last_id || seq() == Some(self.log.totals().last_seq)
    }

    /// Which earlier messages a publish replaces.
    fn rollup(
        &self,
        scope: &[u8],
        message: &Message<'_>,
        host: &dyn Host,
    ) -> Result<Option<Filter>> {
        let refuse = |text| Err(Error::fixed(500, 10111, text));
        let (_, requester) = Requester::split(message.reply);
        let may_publish_all = || {
            host.permissions(requester).is_some_and(|permissions| {
                let subjects = || self.config.subjects.iter().map(String::as_bytes);
                permissions.publish.is_none_or(|rules| subjects().all(|it| rules.permit_all(it)))
            })
        };
        match &*scope.to_ascii_lowercase() {
            b"" => Ok(None),
            _ if !self.config.allow_rollup_hdrs => refuse("rollup not permitted"),
            _ if requester.only_reads() => Err(Error::READ_ONLY),
            // The publisher's own server has checked that it may publish all that this matches.
            b"sub" => as_filter(message.label).map(Some),
            b"all" if may_publish_all() => Ok(Some(Filter::default())),
            b"all" => Err(Error::forbidden(
                "a rollup of all needs permission to publish to all of the stream's subjects",
            )),
            _ => refuse("rollup value invalid; use sub or all"),
        }
    }
}

/// As in nats-server, a header that is about a publish's subject reads its wildcards as such.
fn as_filter(label: &[u8]) -> Result<Filter> {
    match has_wildcard(label) && subject_steps(label).is_none() {
        true => Err(Error::bad_request("this header needs a subject with no token after '>'")),
        false => Ok(Filter::new([label])),
    }
}

/// Whether a header asks for nothing that leaving it out would not.
fn is_neutral(name: &str, value: &[u8], label: &[u8]) -> bool {
    match name {
        _ if value.is_empty() => true,
        "Nats-TTL" => matches!(value, b"0" | b"0s"),
        "Nats-Expected-Last-Subject-Sequence-Subject" => value == label,
        _ => false,
    }
}
