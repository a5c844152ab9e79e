//! What a consumer keeps in its stream's log: a snapshot, and a journal of its progress since.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::losses::{Losses, SavedLosses};
use super::pending_acks::SavedAck;
use super::{Config, Consumer, Sequences};
use crate::stream::json::encode;
use crate::stream::recording::{SAVED_VERSION, read_saved};
use crate::stream::store::{self, SavedConsumer};
use crate::stream::time::Now;
use crate::sys::clock::Time;

/// How long progress goes unsaved, unless a client asks for an acknowledgement to be confirmed.
/// A crash may repeat that much.
const SAVE_DELAY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Snapshot<'a> {
    version: u32,
    created: u64,
    config: Cow<'a, Config>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    owner: Cow<'a, str>,
    horizon: u64,
    progress: Progress,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    delivered: Sequences,
    pending: Vec<SavedAck>,
    #[serde(flatten)]
    losses: SavedLosses,
}

impl Progress {
    /// Sequences start at 1, and what is counted up must have room to grow.
    fn is_possible(&self) -> bool {
        const COUNT_MAX: u64 = u64::MAX / 2;
        let is_ack =
            |ack: &SavedAck| ack[2] == 0 || ack.iter().all(|it| (1..COUNT_MAX).contains(it));
        self.delivered.consumer_seq < COUNT_MAX && self.pending.iter().all(is_ack)
    }
}

impl Consumer {
    pub(in crate::stream) fn recover(
        stream: &str,
        saved: &SavedConsumer,
        now: Now,
    ) -> Result<Self, String> {
        let Snapshot { created, config, owner, horizon, progress, .. } =
            read_saved(&saved.snapshot)?;
        let (mut delivered, mut pending) = (progress.delivered, BTreeMap::new());
        let mut losses = Losses::new(0);
        let journal = saved.journal.iter().map(|entry| serde_json::from_slice(entry));
        for progress in [Ok(progress)].into_iter().chain(journal) {
            let progress: Progress =
                progress.map_err(|error| format!("its progress cannot be read: {error}"))?;
            if !progress.is_possible() {
                return Err("its progress has a count that no consumer can reach".to_owned());
            }
            delivered = progress.delivered;
            losses.restore(progress.losses, delivered.stream_seq);
            pending.extend(progress.pending.into_iter().map(|ack| (ack[0], ack)));
        }
        let mut this = Self::new(stream, config.into_owned(), delivered, horizon, now);
        (this.created, this.owner, this.losses) = (created, owner.into_owned(), losses);
        for ack @ [_, _, deliveries] in pending.into_values().filter(|ack| ack[2] > 0) {
            this.pending_acks.add(ack, now.time + this.config.ack_wait_after(deliveries));
        }
        Ok(this)
    }

    pub(super) fn note_progress(&mut self, now: Time) {
        if self.save_at == Time::NEVER && !self.config.mem_storage {
            self.save_at = now + SAVE_DELAY;
        }
    }

    pub(in crate::stream) fn save_progress(
        &mut self,
        log: &mut store::Stream,
    ) -> store::Result<()> {
        if self.save_at == Time::NEVER {
            return Ok(());
        }
        if !self.needs_snapshot {
            let entry = encode(&self.take_progress(false));
            // An entry that fails leaves a hole in the journal, which only a snapshot mends.
            self.needs_snapshot = true;
            self.needs_snapshot = log.journal(&self.config.name, &entry)?;
        }
        if self.needs_snapshot {
            self.save_snapshot(log)?;
        }
        self.save_at = Time::NEVER;
        Ok(())
    }

    pub(super) fn save_snapshot(&mut self, log: &mut store::Stream) -> store::Result<()> {
        if !self.config.mem_storage {
            let (progress, config) = (self.take_progress(true), Cow::Borrowed(&self.config));
            let (version, created, horizon) =
                (SAVED_VERSION, self.created, self.undelivered.horizon);
            let owner = Cow::Borrowed(&*self.owner);
            let snapshot = encode(&Snapshot { version, created, config, owner, horizon, progress });
            let outcome = log.save(&self.config.name, &snapshot);
            self.needs_snapshot = outcome.is_err();
            outcome?;
        }
        Ok(())
    }

    fn take_progress(&mut self, wants_all: bool) -> Progress {
        let Self { delivered, pending_acks, .. } = self;
        let pending = pending_acks.take_unsaved(wants_all, delivered.stream_seq);
        let losses = self.losses.take_unsaved(wants_all, delivered.stream_seq, pending_acks);
        Progress { delivered: *delivered, pending, losses }
    }
}
