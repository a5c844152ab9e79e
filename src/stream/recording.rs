//! One stream: its log, its consumers, and the answers that it owes.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Host;
use super::api::InfoScan;
use super::config::Config;
use super::consumer::{Consumer, Consumers, DELETED, Turn};
use super::error::{Error, Result};
use super::holes::Holes;
use super::json::{encode, excerpt};
use super::pending_replies::{PendingReplies, Reply};
use super::stats::StreamStats;
use super::store::{self, Storage, Store, Totals, id_in};
use super::time::{AT_ONCE, Now};
use crate::nats::time::timestamp;
use crate::sys::clock::Time;

/// The version of the JSON in which a stream and its consumers are saved.
pub(super) const SAVED_VERSION: u32 = 1;
/// How often missed messages are logged and saved, at most.
const REPORT_PERIOD: Duration = Duration::from_secs(1);
/// How often an idle stream wakes to free ids, at most.
const IDS_EXPIRY_PERIOD: Duration = Duration::from_secs(1);

const NOT_ERASED: Error = Error::fixed(
    503,
    10077,
    "the message is deleted but not yet erased; the server keeps trying, and its log says why",
);

/// What a stream's log keeps beside its messages.
#[derive(Serialize, Deserialize)]
struct Metadata<'a> {
    version: u32,
    created: u64,
    missed: u64,
    config: Cow<'a, Config>,
}

pub(super) struct Stream {
    pub(super) config: Config,
    created: u64,
    pub(super) log: store::Stream,
    pub(super) consumers: Consumers,
    pub(super) holes: Holes,
    /// If it keeps positions, where a message's headers are built.
    pub(super) position_headers: Option<Vec<u8>>,
    pub(super) pending_replies: PendingReplies,
    /// Replies that wait for an erasure. They are kept apart so that they delay no publish.
    pub(super) erasing: PendingReplies,
    pub(super) info_scans: VecDeque<InfoScan>,
    /// The `Nats-Msg-Id` of the last message, which may be none.
    pub(super) last_id: Vec<u8>,
    /// A publish's answer is built here, after a prefix that stays.
    pub(super) ack: Vec<u8>,
    pub(super) ack_prefix_bytes: usize,
    /// Messages that never reached it, or that it refused and could not answer.
    missed: u64,
    /// Publishes that it answered with an error, since the server started.
    pub(super) refused: u64,
    /// Messages that it read from the history, since the server started.
    pub(super) fetched: u64,
    /// Of the missed messages, those not yet logged, and why the last was missed.
    unreported: Option<(u64, Cow<'static, str>)>,
    next_report: Time,
    /// Its last commit failed.
    pub(super) is_failing: bool,
    /// The disk refused its last message, as a full one does.
    pub(super) is_refusing: bool,
    cannot_erase: bool,
    /// Its [`stats`](Self::stats) may have changed.
    pub(super) has_new_stats: bool,
}

impl Stream {
    pub(super) fn create(store: &Store, config: Config, now: Now) -> Result<Self> {
        let saved = Cow::Borrowed(&config);
        let metadata =
            Metadata { version: SAVED_VERSION, created: now.wall, missed: 0, config: saved };
        let log =
            store.create(&config.name, config.storage, config.limits(), &encode(&metadata))?;
        Ok(Self::new(log, metadata))
    }

    /// Its push consumers have yet to be [bound](Consumer::bind).
    pub(super) fn recover(log: store::Stream, now: Now) -> std::result::Result<Self, String> {
        let metadata: Metadata<'_> = read_saved(log.metadata())?;
        let mut this = Self::new(log, metadata);
        this.holes = Holes::recover(&this.log, &this.config);
        if let Err(error) = this.recover_ids(now) {
            // The server must start, or nobody could purge what is damaged.
            tracing::error!(stream = this.config.name, "a stream may store duplicates: {error}");
        }
        // Consumers count what is there, so they must not also hear of what recovery removed.
        this.notify_removals();
        for (name, saved) in this.log.saved() {
            let consumer = Consumer::recover(&this.config.name, saved, now)
                .map_err(|cause| format!("consumer {name:?}: {cause}"))?;
            this.consumers.insert(name.to_owned(), consumer);
        }
        Ok(this)
    }

    fn recover_ids(&mut self, now: Now) -> store::Result<()> {
        self.log.complete_ids(now.wall.saturating_sub(self.config.duplicate_window as u64))?;
        let last = self.log.get(self.log.totals().last_seq)?;
        self.last_id = last.map(|last| id_in(last.headers).to_vec()).unwrap_or_default();
        Ok(())
    }

    /// Moves the duplicate window on, and returns when there will be memory to free.
    pub(super) fn expire_ids(&mut self, now: Now) -> Option<Time> {
        let start = now.wall.saturating_sub(self.config.duplicate_window as u64);
        self.log.expire_ids(start).map(|oldest| match oldest.saturating_sub(start) {
            0 => AT_ONCE,
            nanos => now.time + Duration::from_nanos(nanos).max(IDS_EXPIRY_PERIOD),
        })
    }

    fn new(log: store::Stream, metadata: Metadata<'_>) -> Self {
        let ack = [br#"{"stream":"#, &*encode(&metadata.config.name), br#","seq":"#].concat();
        Self {
            holes: Holes::new(&metadata.config.name),
            position_headers: metadata.config.keeps_positions().then(Vec::new),
            config: metadata.config.into_owned(),
            created: metadata.created,
            log,
            consumers: Consumers::default(),
            pending_replies: PendingReplies::default(),
            info_scans: VecDeque::new(),
            erasing: PendingReplies::default(),
            last_id: Vec::new(),
            ack_prefix_bytes: ack.len(),
            ack,
            missed: metadata.missed,
            refused: 0,
            fetched: 0,
            unreported: None,
            next_report: AT_ONCE,
            is_failing: false,
            is_refusing: false,
            cannot_erase: false,
            has_new_stats: true,
        }
    }

    pub(super) fn configure(&mut self, config: Config) -> store::Result<()> {
        let (created, missed, saved) = (self.created, self.missed, Cow::Borrowed(&config));
        let metadata = Metadata { version: SAVED_VERSION, created, missed, config: saved };
        self.log.configure(config.limits(), &encode(&metadata))?;
        self.position_headers = config.keeps_positions().then(Vec::new);
        self.config = config;
        self.notify_removals();
        Ok(())
    }

    pub(super) fn count_missed(&mut self, messages: u64, cause: Cow<'static, str>) {
        self.missed = self.missed.saturating_add(messages);
        if !self.config.sealed {
            self.holes.note_missed(messages);
        }
        let earlier = self.unreported.take().map_or(0, |(earlier, _)| earlier);
        self.unreported = Some((messages.saturating_add(earlier), cause));
        self.has_new_stats = true;
    }

    /// Sends a reply once all that has been done to the stream so far is on disk.
    pub(super) fn reply_when_safe(&mut self, reply: Reply<'_>) {
        self.pending_replies.push(self.log.lsn(), reply);
    }

    /// Tells the consumers which messages were removed. Call it after whatever may remove one.
    pub(super) fn notify_removals(&mut self) {
        let Self { log, consumers, .. } = self;
        if !log.take_removals(|seq, subject| consumers.on_removal(seq, subject)) {
            consumers.on_many_removals(log.totals().first_seq);
        }
        self.has_new_stats = true;
    }

    /// What it counts against the store's limit: its `max_bytes` if it has one, or else its size.
    pub(super) fn charged_bytes(&self) -> u64 {
        self.config.limits().max_bytes.unwrap_or_else(|| self.log.totals().bytes)
    }

    /// Does a bounded amount of whatever is due, and returns when more will be.
    pub(super) fn run_once(&mut self, turn: &mut Turn<'_>) -> Time {
        let now = turn.now;
        if self.log.next_expiry().is_some_and(|at| at <= now.wall) {
            if let Err(error) = self.log.expire(now.wall) {
                tracing::error!(stream = self.config.name, "a stream cannot expire: {error}");
            }
            self.notify_removals();
        }
        if now.time >= self.next_report {
            self.report_missed(now);
        }
        let ids = self.expire_ids(now);
        let holes = self.holes.run_once(&mut self.log, now.time);
        // First, so that the disk works while the consumers do.
        let committed = self.log.commit(now.instant);
        self.release_replies(committed, turn.host);
        let lsn = self.log.lsn();
        let mut next = self.run_consumers(turn);
        self.run_info_scan(turn);
        if !self.info_scans.is_empty() || self.log.lsn() != lsn {
            next = AT_ONCE;
        }
        let expiry = self.log.next_expiry().map(|at| {
            // Messages that expire close together go together.
            now.time + Duration::from_nanos(at.saturating_sub(now.wall).max(1_000_000))
        });
        let report = self.unreported.as_ref().map(|_| self.next_report);
        [expiry, ids, holes, report, self.log.deadline().map(Time::from)]
            .into_iter()
            .flatten()
            .fold(next, Time::min)
    }

    fn run_consumers(&mut self, turn: &mut Turn<'_>) -> Time {
        let stats = |consumers: &Consumers| (consumers.len(), consumers.is_any_stuck());
        let before = stats(&self.consumers);
        turn.is_failing = self.is_failing;
        let next = self.consumers.run_once(&mut self.log, turn);
        self.has_new_stats |= stats(&self.consumers) != before;
        next
    }

    pub(super) fn sync(&mut self, host: &mut dyn Host) {
        let outcome = self.log.sync();
        self.release_replies(outcome, host);
    }

    /// Sends the answers that have become safe, and after a failure, errors for the rest.
    fn release_replies(&mut self, outcome: store::Result<()>, host: &mut dyn Host) {
        self.pending_replies.release(|lsn| self.log.is_safe(lsn), host);
        self.erasing.release(|lsn| self.log.is_erased(lsn), host);
        if outcome.is_err() {
            self.pending_replies.fail(&Error::STORE_FAILED, host);
        }
        if outcome.is_err() || self.log.cannot_erase() {
            self.erasing.fail(&NOT_ERASED, host);
        }
        self.has_new_stats |= self.cannot_erase != self.log.cannot_erase();
        self.cannot_erase = self.log.cannot_erase();
        if self.is_failing != outcome.is_err() {
            (self.is_failing, self.has_new_stats) = (outcome.is_err(), true);
            let stream = &self.config.name;
            match outcome {
                Ok(()) => tracing::info!(stream, "a stream is recording again"),
                Err(error) => tracing::error!(stream, "a stream cannot record: {error}"),
            }
        }
    }

    fn report_missed(&mut self, now: Now) {
        let Some((messages, cause)) = self.unreported.take() else { return };
        let (stream, cause) = (&self.config.name, excerpt(&cause));
        tracing::warn!(stream, messages, cause, "a stream missed messages");
        self.next_report = now.time + REPORT_PERIOD;
        // If this fails, the count is saved by the next report, or at the stop.
        _ = self.configure(self.config.clone());
    }

    /// Syncs everything, and answers all who wait.
    pub(super) fn stop(&mut self, now: Now, host: &mut dyn Host) {
        self.report_missed(now);
        if read_saved::<Metadata<'_>>(self.log.metadata()).is_ok_and(|it| it.missed != self.missed)
        {
            _ = self.configure(self.config.clone());
        }
        self.holes.stop(&mut self.log, host);
        self.consumers.values_mut().for_each(|consumer| consumer.stop(&mut self.log, host));
        self.sync(host);
        self.fail_info_scans(&Error::fixed(503, 10008, "the server is stopping"), host);
    }

    /// Answers all who wait on a stream that has been deleted.
    pub(super) fn on_delete(mut self, host: &mut dyn Host) {
        self.pending_replies.fail(&Error::NO_STREAM, host);
        self.erasing.fail(&Error::NO_STREAM, host);
        self.fail_info_scans(&Error::NO_STREAM, host);
        self.consumers.values_mut().for_each(|consumer| consumer.end_pulls(DELETED, host));
    }

    /// The gaps between its first and last messages.
    pub(super) fn deleted(&self) -> u64 {
        match self.log.totals() {
            Totals { messages: 0, .. } => 0,
            // Counts that disagree with the segments are reported when a removal runs into them.
            totals => (totals.last_seq + 1 - totals.first_seq).saturating_sub(totals.messages),
        }
    }

    pub(super) fn info(&self, now: Now) -> Value {
        let totals = self.log.totals();
        let mut state = json!({
            "messages": totals.messages,
            "bytes": totals.bytes,
            "first_seq": totals.first_seq,
            "first_ts": timestamp(totals.first_time),
            "last_seq": totals.last_seq,
            "last_ts": timestamp(totals.last_time),
            "consumer_count": self.consumers.len(),
        });
        let optional = [
            ("num_subjects", totals.subjects),
            ("num_deleted", self.deleted()),
            ("missed", self.missed),
        ];
        for (key, count) in optional.into_iter().filter(|&(_, count)| count > 0) {
            state[key] = count.into();
        }
        if self.has_fault() {
            state["failing"] = true.into();
        }
        json!({
            "config": self.config.describe(),
            "created": timestamp(self.created),
            "state": state,
            "ts": timestamp(now.wall),
        })
    }

    pub(super) fn stats(&self) -> StreamStats {
        let Totals { messages, bytes, subjects, first_seq, last_seq, .. } = self.log.totals();
        StreamStats {
            storage: if self.config.storage == Storage::Memory { "memory" } else { "file" },
            messages,
            bytes,
            subjects,
            first_seq,
            last_seq,
            consumers: self.consumers.len() as u64,
            missed: self.missed,
            refused: self.refused,
            fetched: self.fetched,
            notices: self.holes.taken,
            failing: self.has_fault(),
        }
    }

    fn has_fault(&self) -> bool {
        self.is_failing || self.is_refusing || self.cannot_erase || self.consumers.is_any_stuck()
    }
}

/// Reads saved JSON, unless its `version` is a later one.
pub(super) fn read_saved<T: serde::de::DeserializeOwned>(
    json: &[u8],
) -> std::result::Result<T, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let unreadable = |error| format!("its saved settings cannot be read: {error}");
    match serde_json::from_slice(json).map_err(unreadable)? {
        Versioned { version: ..=SAVED_VERSION } => serde_json::from_slice(json).map_err(unreadable),
        Versioned { version } => {
            Err(format!("its settings have format version {version}; use a newer labelcast"))
        }
    }
}
