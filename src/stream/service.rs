//! Every stream of a server.

use std::collections::BTreeMap;

use super::consumer::Turn;
use super::recording::Stream;
use super::settings::ServiceLimits;
use super::stats::StreamStats;
use super::store::{self, Storage, Store};
use super::time::Now;
use super::{Host, subject};
use crate::ring::LossCause;
use crate::router::{LossNotice, Message};
use crate::sys::clock::Time;

/// What one turn delivers, in all and for one consumer.
const TURN_BYTES: usize = 2 << 20;
const SHARE_BYTES_MAX: usize = 256 << 10;
/// With this much waiting for a sync, a stream takes no more, and its ring bears the backlog.
const PENDING_REPLY_BYTES_MAX: usize = 8 << 20;

pub(crate) struct Streams {
    pub(super) settings: ServiceLimits,
    pub(super) streams: BTreeMap<String, Stream>,
    pub(super) store: Store,
    pub(super) requests: u64,
    pub(super) failed_requests: u64,
    /// How many consumers used up their share of the last turn.
    busy_consumers: usize,
    /// The total of all streams. What has been freed since the last turn may still count.
    usage: Usage,
}

/// What streams hold in memory, under limits that they share.
#[derive(Clone, Copy, Default)]
struct Usage {
    ids: u64,
    subject_bytes: u64,
}

impl Usage {
    fn with(self, stream: &Stream) -> Self {
        Self {
            ids: self.ids + stream.log.id_count(),
            subject_bytes: self.subject_bytes + stream.log.subject_bytes(),
        }
    }

    fn without(self, stream: &Stream) -> Self {
        Self {
            ids: self.ids.saturating_sub(stream.log.id_count()),
            subject_bytes: self.subject_bytes.saturating_sub(stream.log.subject_bytes()),
        }
    }
}

/// How much of a shared limit one stream may take. An eighth of what the others leave is held back,
/// so that a busy stream cannot starve the quiet ones.
fn share_of(limit: u64, others: u64) -> u64 {
    let left = limit.saturating_sub(others);
    left - left / 8
}

impl Streams {
    pub(crate) fn recover(
        store: Store,
        logs: Vec<store::Stream>,
        settings: ServiceLimits,
        now: Now,
    ) -> Result<Self, String> {
        let mut streams = BTreeMap::new();
        for log in logs {
            let name = log.name().to_owned();
            let stream = Stream::recover(log, now).map_err(|cause| in_stream(&name, &cause))?;
            streams.insert(name, stream);
        }
        let usage = streams.values().fold(Usage::default(), Usage::with);
        Ok(Self {
            settings,
            streams,
            store,
            requests: 0,
            failed_requests: 0,
            busy_consumers: 0,
            usage,
        })
    }

    /// Puts the recovered streams' subjects in force, and looks for their consumers' subscribers.
    pub(crate) fn resume(&mut self, host: &mut dyn Host) -> Result<(), String> {
        self.streams.iter_mut().try_for_each(|(name, stream)| {
            let recording = host.record(name, &stream.config.subjects);
            recording
                .and_then(|()| stream.consumers.values_mut().try_for_each(|it| it.bind(host)))
                .map_err(|cause| in_stream(name, &cause))
        })
    }

    /// Must follow a start and each reload, so that a user who is restricted and later removed
    /// does not leave consumers that are unrestricted.
    pub(crate) fn renew_owners(&mut self, host: &dyn Host) {
        for Stream { log, consumers, .. } in self.streams.values_mut() {
            consumers.values_mut().for_each(|consumer| consumer.renew_owner(log, host));
        }
    }

    /// Whether a stream is too far ahead of its disk to be given more.
    pub(crate) fn is_congested(&self, name: &str) -> bool {
        self.streams
            .get(name)
            .is_some_and(|stream| stream.pending_replies.bytes() >= PENDING_REPLY_BYTES_MAX)
    }

    /// Takes messages that carry a stream's subjects.
    pub(crate) fn record<'a>(
        &mut self,
        name: &str,
        messages: impl Iterator<Item = Message<'a>>,
        now: Now,
        host: &dyn Host,
    ) {
        let mut room = match self.streams.get(name).map(|stream| &stream.config) {
            Some(config) if config.limits().max_bytes.is_none() => self.free_bytes(config.storage),
            _ => u64::MAX,
        };
        let Some(stream) = self.streams.get_mut(name) else { return };
        let others = self.usage.without(stream);
        stream.log.limit_ids(share_of(self.settings.max_message_ids, others.ids));
        stream.log.limit_subjects(share_of(self.settings.max_subject_bytes, others.subject_bytes));
        stream.expire_ids(now);
        // A subject that begins with a wildcard matches the API's too.
        for message in messages.filter(|message| !subject::is_reserved(message.label)) {
            stream.record(&message, now.wall, &mut room, host);
        }
        self.usage = others.with(stream);
        stream.notify_removals();
    }

    /// Takes a notice, in order with the stream's messages. `Slow` counts some that never came.
    pub(crate) fn note_loss(&mut self, name: &str, notice: LossNotice<'static>) {
        let Some(stream) = self.streams.get_mut(name) else { return };
        stream.has_new_stats = true;
        match notice {
            LossNotice {
                cause: LossCause::Slow,
                messages: Some(lost),
                mount: None,
                link: None,
                ..
            } => {
                let cause = "it fell behind by more than client_buffer or total_buffer, \
                             and the history did not have them";
                stream.count_missed(lost, cause.into());
            }
            LossNotice { cause: LossCause::Unkept, .. } => {}
            _ => stream.holes.note(notice, &stream.config),
        }
    }

    /// Says that so many of the messages which it was just given came from the history.
    pub(crate) fn count_fetched(&mut self, name: &str, messages: u64) {
        self.streams.get_mut(name).into_iter().for_each(|stream| stream.fetched += messages);
    }

    /// Commits, answers and delivers, a bounded amount for each stream and consumer. Returns when
    /// it must next be called. Call it also after any other method, when a sync ends, and when a
    /// push consumer gains or loses its subscribers.
    pub(crate) fn run_once(&mut self, now: Now, host: &mut dyn Host) -> Time {
        let mut turn = Turn {
            now,
            has_interest_news: host.take_interest_news(),
            host,
            share_bytes: (TURN_BYTES / self.busy_consumers.max(1)).min(SHARE_BYTES_MAX),
            max_answer_bytes: self.settings.max_answer_bytes,
            busy_consumers: 0,
            is_failing: false,
        };
        let next = self.streams.values_mut().map(|stream| stream.run_once(&mut turn)).min();
        self.busy_consumers = turn.busy_consumers;
        self.usage = self.streams.values().fold(Usage::default(), Usage::with);
        next.unwrap_or(Time::NEVER)
    }

    /// Visits the streams that may have changed since the last call.
    pub(crate) fn take_changed(&mut self, mut visit: impl FnMut(&str, StreamStats)) {
        for (name, stream) in &mut self.streams {
            if std::mem::take(&mut stream.has_new_stats) {
                visit(name, stream.stats());
            }
        }
    }

    /// Waits for a stream's disk, and sends the answers that waited for it.
    pub(crate) fn sync(&mut self, name: &str, host: &mut dyn Host) {
        if let Some(stream) = self.streams.get_mut(name) {
            stream.sync(host);
        }
    }

    /// Syncs everything, and answers all who wait.
    pub(crate) fn stop(&mut self, now: Now, host: &mut dyn Host) {
        self.streams.values_mut().for_each(|stream| stream.stop(now, host));
    }

    /// Writes checkpoints after a [`stop`](Self::stop), so that the next start is quick.
    pub(crate) fn close(mut self) {
        for (name, stream) in &mut self.streams {
            if let Err(error) = stream.log.close() {
                tracing::error!(stream = name, "a stream was not closed cleanly: {error}");
            }
        }
    }

    /// What is left of the limit on all streams of one kind.
    pub(super) fn free_bytes(&self, storage: Storage) -> u64 {
        let charged = || self.sum(storage, Stream::charged_bytes);
        self.settings.bytes_of(storage).map_or(u64::MAX, |limit| limit.saturating_sub(charged()))
    }

    pub(super) fn sum(&self, storage: Storage, measure: impl Fn(&Stream) -> u64) -> u64 {
        let of_kind = self.streams.values().filter(|stream| stream.config.storage == storage);
        of_kind.map(measure).fold(0, u64::saturating_add)
    }

    pub(super) fn consumer_count(&self) -> usize {
        self.streams.values().map(|stream| stream.consumers.len()).sum()
    }
}

fn in_stream(name: &str, cause: &str) -> String {
    format!("stream {name:?}: {cause}")
}
