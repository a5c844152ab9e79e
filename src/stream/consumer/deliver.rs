//! Choosing a consumer's next message, and sending it.

use std::mem;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::config::{AckPolicy, ReplayPolicy};
use super::{Consumer, Mode, Sequences, Turn};
use crate::router::{LOSS_HEADER, Message, Requester};
use crate::stream::headers::{self, Status};
use crate::stream::holes::told_between;
use crate::stream::json::excerpt;
use crate::stream::store;
use crate::sys::clock::Time;

/// Longer than it can take to learn that a subscriber has gone.
const FORBIDDEN_WARNING_DELAY: Duration = Duration::from_secs(1);

/// Whether a client would take a message now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    Ready,
    /// It has yet to read what it was sent.
    SlowClient,
    None,
}

/// Why a consumer has stopped delivering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pause {
    /// It has had its share of the turn.
    Yielding,
    /// It has no pull or subscriber, or waits for flow control.
    NoInterest,
    /// It has no message to deliver.
    Drained,
    /// It has more, but too much is unacknowledged.
    MaxAckPending,
    /// Its next message is not on disk yet.
    Syncing,
    /// Its client has had no room since then.
    SlowClient(Time),
    /// Its next message is due then, at the original pace.
    Paced(Time),
    Unreadable,
}

/// The parts of a delivery that are not stored.
pub(super) struct Envelope {
    /// `$JS.ACK.STREAM.CONSUMER`, and then what is particular to one delivery.
    reply: Vec<u8>,
    prefix_bytes: usize,
    headers: Vec<u8>,
}

impl Envelope {
    pub(super) fn new(stream: &str, consumer: &str) -> Self {
        let reply = format!("$JS.ACK.{stream}.{consumer}").into_bytes();
        Self { prefix_bytes: reply.len(), reply, headers: Vec::new() }
    }

    /// The message, less its inbox, and its size as a pull's `max_bytes` counts it.
    fn wrap<'a>(
        &'a mut self,
        stored: &store::Message<'a>,
        numbers: [u64; 5],
        is_headers_only: bool,
        losses: Option<&[u8]>,
    ) -> (Message<'a>, usize) {
        self.reply.truncate(self.prefix_bytes);
        for number in numbers {
            self.reply.push(b'.');
            self.reply.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
        // The router shows clients what follows the `@` in place of the inbox.
        self.reply.push(b'@');
        self.reply.extend_from_slice(stored.subject);
        let (mut headers, mut payload) = (stored.headers, stored.payload);
        if is_headers_only || losses.is_some() {
            let (mut digits, mut added) = (itoa::Buffer::new(), ArrayVec::<_, 2>::new());
            if is_headers_only {
                added.push(("Nats-Msg-Size", digits.format(payload.len()).as_bytes()));
                payload = b"";
            }
            added.extend(losses.map(|json| (LOSS_HEADER, json)));
            headers::extend(&mut self.headers, headers, &added);
            headers = &self.headers;
        }
        let size = self.reply.len() - "@".len() + headers.len() + payload.len();
        (Message { reply: &self.reply, headers, ..Message::plain(b"", payload) }, size)
    }
}

pub(super) fn heartbeat(delivered: Sequences) -> Status {
    Status::new("100 Idle Heartbeat")
        .with("Nats-Last-Consumer", delivered.consumer_seq)
        .with("Nats-Last-Stream", delivered.stream_seq)
}

impl Consumer {
    /// Delivers until something stops it.
    pub(super) fn deliver(
        &mut self,
        log: &mut store::Stream,
        turn: &mut Turn<'_>,
    ) -> store::Result<Pause> {
        if !self.mode.has_interest() {
            return Ok(Pause::NoInterest);
        }
        self.undelivered.count(log, self.delivered.stream_seq)?;
        let (now, mut sent_bytes) = (turn.now.time, 0);
        let mut next_hole = self.next_hole(log);
        while sent_bytes < turn.share_bytes {
            let overdue = self.pending_acks.next_overdue();
            match overdue {
                Some(_) => {}
                None if self.undelivered.pending() == 0 => return Ok(Pause::Drained),
                None if self.pending_acks.len() >= self.config.ack_pending_max() => {
                    return Ok(Pause::MaxAckPending);
                }
                None if self.undelivered.next_seq() > log.safe_seq() => return Ok(Pause::Syncing),
                None => {}
            }
            let readiness = match &mut self.mode {
                Mode::Pull(pulls) => pulls.readiness(turn.host),
                Mode::Push(push) => push.readiness(turn.host),
            };
            match (readiness, self.pause) {
                (Readiness::Ready, _) => {}
                (Readiness::None, _) => return Ok(Pause::NoInterest),
                (Readiness::SlowClient, Pause::SlowClient(since)) if sent_bytes == 0 => {
                    if since + FORBIDDEN_WARNING_DELAY <= now {
                        self.warn_if_forbidden(turn);
                    }
                    return Ok(self.pause);
                }
                (Readiness::SlowClient, _) => return Ok(Pause::SlowClient(now)),
            }
            if let Some(seq) = overdue {
                let losses = self.losses.previous(seq).and_then(|it| told_between(log, it, seq));
                match log.get(seq)? {
                    Some(stored) => {
                        sent_bytes +=
                            self.send_again(&stored, losses.as_deref(), turn).unwrap_or(0);
                    }
                    None => _ = self.pending_acks.settle(seq),
                }
            } else {
                let Some(stored) = self.undelivered.peek(log)? else { break };
                if let Some(due) = self.original_time(&stored, now).filter(|&due| due > now) {
                    return Ok(Pause::Paced(due));
                }
                if stored.seq < next_hole {
                    sent_bytes += self.send_first(&stored, None, turn).unwrap_or(0);
                } else {
                    let seq = stored.seq;
                    sent_bytes += self.send_after_holes(seq, log, turn)?;
                    next_hole = self.next_hole(log);
                }
            }
            self.note_progress(now);
        }
        Ok(Pause::Yielding)
    }

    /// When a message is due, if it is older than the consumer and replayed at the original pace.
    fn original_time(&mut self, stored: &store::Message<'_>, now: Time) -> Option<Time> {
        if self.config.replay_policy == ReplayPolicy::Instant || stored.time > self.created {
            return None;
        }
        let (began, first_time) = *self.replay_start.get_or_insert((now, stored.time));
        Some(began + Duration::from_nanos(stored.time.saturating_sub(first_time)))
    }

    /// The first sequence whose delivery would tell of a hole.
    fn next_hole(&self, log: &store::Stream) -> u64 {
        let mut holes = log.holes_from(self.losses.last_sent.saturating_add(1));
        holes.next().map_or(u64::MAX, |hole| hole.first)
    }

    /// `seq` is that of the next message. Returns the size of what it sent.
    #[cold]
    fn send_after_holes(
        &mut self,
        seq: u64,
        log: &mut store::Stream,
        turn: &mut Turn<'_>,
    ) -> store::Result<usize> {
        let previous = self.losses.last_sent;
        let losses = told_between(log, previous, seq);
        let Some(stored) = self.undelivered.peek(log)? else { return Ok(0) };
        let size = self.send_first(&stored, losses.as_deref(), turn);
        if self.pending_acks.deliveries(seq) > 0 {
            self.losses.remember(seq, previous, &self.pending_acks);
        }
        Ok(size.unwrap_or(0))
    }

    fn send_first(
        &mut self,
        stored: &store::Message<'_>,
        losses: Option<&[u8]>,
        turn: &mut Turn<'_>,
    ) -> Option<usize> {
        let consumer_seq = self.delivered.consumer_seq + 1;
        let size = self.send(stored, [1, self.undelivered.pending() - 1], losses, turn)?;
        if self.delivered.consumer_seq == consumer_seq {
            self.losses.last_sent = stored.seq;
        }
        self.undelivered.take();
        self.delivered.stream_seq = stored.seq;
        if self.config.ack_policy != AckPolicy::None {
            let deadline = turn.now.time + self.config.ack_wait_after(1);
            self.pending_acks.add([stored.seq, consumer_seq, 1], deadline);
        }
        Some(size)
    }

    fn send_again(
        &mut self,
        stored: &store::Message<'_>,
        losses: Option<&[u8]>,
        turn: &mut Turn<'_>,
    ) -> Option<usize> {
        let deliveries = self.pending_acks.deliveries(stored.seq) + 1;
        let size = self.send(stored, [deliveries, self.undelivered.pending()], losses, turn)?;
        let deadline = turn.now.time + self.config.ack_wait_after(deliveries);
        self.pending_acks.repeat(stored.seq, deadline);
        Some(size)
    }

    /// Returns the size of what it sent or withheld, or `None` if that was too much for the pull
    /// whose turn it was.
    fn send(
        &mut self,
        stored: &store::Message<'_>,
        [deliveries, pending]: [u64; 2],
        losses: Option<&[u8]>,
        turn: &mut Turn<'_>,
    ) -> Option<usize> {
        let numbers =
            [deliveries, stored.seq, self.delivered.consumer_seq + 1, stored.time, pending];
        let (message, size) = self.envelope.wrap(stored, numbers, self.config.headers_only, losses);
        let inbox = match &self.mode {
            Mode::Push(push) => &push.address[..],
            Mode::Pull(pulls) => pulls.first_inbox(),
        };
        // It takes no consumer sequence and no part of a pull, or the client would see a loss.
        if turn.host.withholds(inbox, stored.subject) {
            self.warn_of_withholding(stored.subject);
            return Some(size);
        }
        match &mut self.mode {
            Mode::Push(push) => push.send(&message, size, &self.config, turn.now.time, turn.host),
            Mode::Pull(pulls) => {
                pulls.send(&message, size, turn.now.time, turn.host).then_some(())?;
            }
        }
        self.delivered.consumer_seq += 1;
        Some(size)
    }

    fn warn_if_forbidden(&mut self, turn: &mut Turn<'_>) {
        if !self.has_warned && matches!(&self.mode, Mode::Push(it) if it.is_forbidden(turn.host)) {
            self.has_warned = true;
            tracing::warn!(
                consumer = self.config.name,
                user = &*Requester(self.owner.as_bytes()).name(),
                "a consumer's user may not publish to its deliver subject, where only others \
                 subscribe; allow that, or have the subscriber make the consumer"
            );
        }
    }

    /// A withheld message stays unacknowledged, for a client that may see it. So with
    /// `max_ack_pending` of them, the consumer stops.
    #[cold]
    fn warn_of_withholding(&mut self, subject: &[u8]) {
        if self.config.ack_policy != AckPolicy::None && !mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                consumer = self.config.name,
                subject = excerpt(&String::from_utf8_lossy(subject)),
                "a consumer's client may not be sent a message, which stays unacknowledged; \
                 narrow the consumer's filter, or widen the permissions of its client or its maker"
            );
        }
    }
}
