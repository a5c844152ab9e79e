//! Which of a stream's holes go with each of a consumer's deliveries.
//!
//! A delivery tells of the holes since the message that was sent before it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::config::{Config, DeliverPolicy};
use super::pending_acks::PendingAcks;
use crate::stream::json::is_default;

pub(super) struct Losses {
    /// The last message that was sent for the first time. One that was withheld does not count.
    pub(super) last_sent: u64,
    /// For each message that told of holes and may come again, the one that was sent before it.
    previous: BTreeMap<u64, u64>,
    /// The saved state has the entries up to this sequence.
    saved_through: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SavedLosses {
    /// Absent if it is the last that was delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_sent: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    after_holes: Vec<(u64, u64)>,
}

impl Losses {
    pub(super) fn new(last_sent: u64) -> Self {
        Self { last_sent, previous: BTreeMap::new(), saved_through: 0 }
    }

    /// For a new consumer, which begins after `delivered`. What is missing before the stream's first
    /// message concerns it only if it asked to start there.
    pub(super) fn at_start(config: &Config, delivered: u64, first_seq: u64) -> Self {
        Self::new(match config.deliver_policy {
            DeliverPolicy::ByStartSequence => config.opt_start_seq.saturating_sub(1),
            _ => delivered.max(first_seq.saturating_sub(1)),
        })
    }

    /// The message that was sent before this one, if there were holes between them.
    pub(super) fn previous(&self, seq: u64) -> Option<u64> {
        self.previous.get(&seq).copied()
    }

    /// Says that a message which awaits its acknowledgement has holes before it.
    pub(super) fn remember(&mut self, seq: u64, previous: u64, pending: &PendingAcks) {
        if self.previous.len() > 2 * pending.len() {
            self.previous.retain(|&seq, _| pending.deliveries(seq) > 0);
        }
        self.previous.insert(seq, previous);
    }

    /// What differs from the saved state, or all of it. It is then taken to be saved.
    pub(super) fn take_unsaved(
        &mut self,
        wants_all: bool,
        delivered: u64,
        pending: &PendingAcks,
    ) -> SavedLosses {
        let saved_through = std::mem::replace(&mut self.saved_through, delivered);
        let from = if wants_all { 0 } else { saved_through.saturating_add(1) };
        let new = self.previous.range(from..).filter(|(seq, _)| pending.deliveries(**seq) > 0);
        SavedLosses {
            last_sent: Some(self.last_sent).filter(|&last_sent| last_sent != delivered),
            after_holes: new.map(|(&seq, &previous)| (seq, previous)).collect(),
        }
    }

    pub(super) fn restore(&mut self, saved: SavedLosses, delivered: u64) {
        self.last_sent = saved.last_sent.unwrap_or(delivered);
        self.previous.extend(saved.after_holes);
    }
}
