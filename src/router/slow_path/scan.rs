//! Follows the history, and hands each message to the selections that it matches.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::{Direction, SlowPath};
use crate::history::{Cursor, Item, Offset, Overrun, Track};
use crate::router::message::Message;
use crate::router::trie::LABELS_MAX;

/// A batch is cut to have about this many matches, which keeps a step short.
const BATCH_MATCHES: usize = 32;

impl SlowPath {
    /// How many bytes of the history it has yet to scan.
    fn unscanned_bytes(&self) -> u64 {
        if self.serves_nobody() {
            return 0;
        }
        let behind = |(track, scanned)| self.routing.history.head(track).saturating_sub(scanned);
        self.scanned.iter().map(Cursor::offset).enumerate().map(behind).sum()
    }

    /// Whether a [scan](Self::scan) is likely to find work. While a move waits to be in force, it
    /// may not be.
    pub(crate) fn can_scan(&self) -> bool {
        match self.pending.front() {
            Some(pending) => pending.change.generation <= self.routing.in_force(),
            None => !self.moves.is_empty() || self.unscanned_bytes() > 0,
        }
    }

    /// Whether it lags so far that it must have its share of a busy thread, or be overrun.
    pub(crate) fn is_at_risk(&self) -> bool {
        self.unscanned_bytes() > self.routing.history.bytes_max() as u64 / 16
    }

    /// Whether a move has come, and has yet to take effect.
    pub(crate) fn has_moves(&self) -> bool {
        !self.pending.is_empty() || !self.moves.is_empty()
    }

    /// Scans one batch of each track, or else applies one move. Returns whether it could do either.
    pub(crate) fn scan(&mut self) -> bool {
        // In this order, the heads cover every generation before the one in force, and every move
        // of a generation that they cover has come.
        let in_force = self.routing.in_force();
        for (track, head) in self.heads.iter_mut().enumerate() {
            *head = self.routing.history.head(track);
        }
        self.receive_moves();
        if self.serves_nobody() {
            return false;
        }
        let next_move = self.pending.front().map(|pending| pending.change.generation);
        let mut has_advanced = false;
        for track in 0..self.heads.len() {
            if self.scanned[track].offset() < self.heads[track] {
                has_advanced |= self.scan_track(track, next_move);
            }
        }
        if !has_advanced
            && let Some(pending) = self.pending.pop_front_if(|it| it.change.generation <= in_force)
        {
            self.apply(pending);
            return true;
        }
        has_advanced
    }

    /// Stops short of the generation `until`. Returns whether it got any further.
    fn scan_track(&mut self, track: Track, until: Option<u64>) -> bool {
        let (history, from) = (Arc::clone(&self.routing.history), self.scanned[track]);
        let pinned = match history.read(track, from) {
            Ok(Some(pinned)) => pinned,
            Ok(None) => return false,
            Err(Overrun { resume_at }) => {
                self.scanned[track] = Cursor::at(resume_at);
                self.note_overrun(track, resume_at);
                return true;
            }
        };
        let (mut batch, mut entries) = (ArrayVec::<_, LABELS_MAX>::new(), pinned.entries());
        self.scanned[track] = loop {
            let Some(entry) = (batch.len() < self.batch_max).then(|| entries.next()).flatten()
            else {
                break entries.cursor();
            };
            if until.is_some_and(|it| entry.is_since(it)) || entry.end > self.heads[track] {
                break from.moved_to(entry.offset);
            }
            if let Item::Message(fields, origin) = entry.item {
                batch.push((Message::of_history(fields, origin), entry.offset));
            }
        };
        if let Some(selections) = self.selections.as_mut().filter(|_| !batch.is_empty()) {
            let (matches, deliveries) = selections.take(track, &batch);
            self.counters.matched.add(deliveries);
            if self.routing.pool_needs_control() {
                self.routing.control.ring();
            }
            self.batch_max = (BATCH_MATCHES * batch.len() / matches.max(1)).clamp(1, LABELS_MAX);
        }
        self.scanned[track].offset() != from.offset()
    }

    /// Nobody can tell what the records held, so every client may have missed some.
    #[cold]
    fn note_overrun(&mut self, track: Track, resume_at: Offset) {
        self.counters.history_overruns.add(1);
        for pending in &mut self.pending {
            if let Direction::Detach { heads, .. } = &pending.change.direction {
                pending.may_have_missed |= heads[track] < resume_at;
            }
        }
        let Some(selections) = self.selections.as_deref_mut() else { return };
        self.clients.values_mut().for_each(|client| client.note_overrun(selections));
    }
}
