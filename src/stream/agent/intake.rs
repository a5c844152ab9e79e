//! All that was routed to a recorder, in order: from its rings, or else from the history.

use std::sync::Mutex;

use super::fetch::Fetch;
use super::selection::Selection;
use crate::client::inbox::recorder::Break;
use crate::client::inbox::{Batch, Inbox};
use crate::history::{Cursor, History};
use crate::supervisor::lock;

#[derive(Default)]
pub(super) struct Intake {
    pub(super) selection: Selection,
    /// With the round in which its loss was met. Nothing more is taken until it is finished.
    fetch: Option<(u64, Fetch)>,
    /// For each track, where the last fetch ended.
    cursors: Vec<Cursor>,
}

/// Where the messages of a batch came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Refilled {
    /// This many. The batch is empty only if nothing is left.
    FromRings(u64),
    /// Even if the batch is empty, more may be waiting.
    FromHistory,
}

impl Intake {
    /// Refills an empty batch, whose losses follow its messages.
    pub(super) fn refill(
        &mut self,
        inbox: &Mutex<Inbox>,
        history: &History,
        batch: &mut Batch,
    ) -> Refilled {
        batch.clear();
        if self.fetch.is_none() {
            let (taken, next) = lock(inbox).refill_recorder(batch);
            match next {
                Some((round, Break::Lost(stretch))) => {
                    self.cursors.resize(history.tracks(), Cursor::default());
                    self.fetch = Some((round, Fetch::new(&stretch, &self.cursors)));
                }
                Some((_, Break::Notice(loss))) => batch.losses.push_back(loss),
                None => {}
            }
            if self.fetch.is_none() {
                return Refilled::FromRings(taken);
            }
        }
        let finished = self.fetch.take_if(|(_, it)| it.step(history, &self.selection, batch));
        for (track, cursor) in finished.iter().flat_map(|(_, fetch)| fetch.cursors()) {
            self.cursors[track] = cursor;
        }
        Refilled::FromHistory
    }

    /// Whether that round has been taken, to its end.
    pub(super) fn has_read(&self, inbox: &Mutex<Inbox>, round: u64) -> bool {
        self.fetch.as_ref().is_none_or(|(met_in, _)| *met_in > round) && lock(inbox).has_read(round)
    }
}
