//! Each stream's tap, and the requests that wait for it to be read.
//!
//! A client that publishes and then asks about the stream expects to find its messages there. The
//! two travel by different rings, so the request waits for a round of the stream's tap that began
//! after the request was read.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::intake::Refilled;
use super::tap::Tap;
use crate::client::inbox::Batch;
use crate::ring::Slot;
use crate::router::Message;

pub(super) struct Deferred {
    round: u64,
    /// The subject, the reply subject and the body.
    parts: [Box<[u8]>; 3],
}

impl Deferred {
    pub(super) fn message(&self) -> Message<'_> {
        let [label, reply, payload] = &self.parts;
        Message { reply, ..Message::plain(label, payload) }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.parts.iter().map(|part| part.len()).sum::<usize>()
    }
}

pub(super) struct Recorder {
    name: Arc<str>,
    pub(super) tap: Tap,
    deferred: VecDeque<Deferred>,
    /// Its last batch was empty, so the wake queue will hear of its next message.
    is_drained: bool,
    is_queued: bool,
}

impl Recorder {
    /// Returns the memory that the request takes.
    pub(super) fn defer(&mut self, request: &Message<'_>) -> usize {
        let parts = [request.label, request.reply, request.payload].map(Box::from);
        self.deferred.push_back_mut(Deferred { round: self.tap.next_round(), parts }).bytes()
    }

    pub(super) fn take_due(&mut self, even_if_early: bool) -> Option<Deferred> {
        self.deferred.pop_front_if(|request| even_if_early || self.tap.has_read(request.round))
    }

    /// Refills an empty batch, unless nothing is left. Its losses follow its messages.
    pub(super) fn take(&mut self, batch: &mut Batch) -> Option<Refilled> {
        let refilled = self.tap.refill(batch);
        self.is_drained = batch.is_empty() && refilled != Refilled::FromHistory;
        (!self.is_drained).then_some(refilled)
    }
}

#[derive(Default)]
pub(super) struct Recorders {
    by_name: HashMap<Arc<str>, Recorder>,
    names: HashMap<Slot, Arc<str>>,
    /// Those that may have work.
    busy: Vec<Arc<str>>,
}

impl Recorders {
    pub(super) fn get(&mut self, name: &str) -> Option<&mut Recorder> {
        self.by_name.get_mut(name)
    }

    pub(super) fn add(&mut self, name: &str, tap: Tap) {
        let (name, deferred) = (Arc::<str>::from(name), VecDeque::new());
        self.names.insert(tap.slot(), Arc::clone(&name));
        let recorder =
            Recorder { name: Arc::clone(&name), tap, deferred, is_drained: false, is_queued: true };
        self.busy.push(Arc::clone(&name));
        self.by_name.insert(name, recorder);
    }

    /// Returns the requests that waited for it.
    pub(super) fn remove(&mut self, name: &str) -> VecDeque<Deferred> {
        let Some(recorder) = self.by_name.remove(name) else { return VecDeque::new() };
        self.names.remove(&recorder.tap.slot());
        recorder.deferred
    }

    /// Gives a recorder a part in the next turn.
    pub(super) fn wake(&mut self, name: &str) -> Option<&mut Recorder> {
        let recorder = self.by_name.get_mut(name)?;
        recorder.is_drained = false;
        if !std::mem::replace(&mut recorder.is_queued, true) {
            self.busy.push(Arc::clone(&recorder.name));
        }
        Some(recorder)
    }

    pub(super) fn wake_slot(&mut self, slot: Slot) {
        if let Some(name) = self.names.get(&slot).cloned() {
            self.wake(&name);
        }
    }

    /// Each must be [requeued](Self::requeue) after its work.
    pub(super) fn take_busy(&mut self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.busy)
    }

    /// Keeps a recorder for the next turn, if it has more to do.
    pub(super) fn requeue(&mut self, name: &str) {
        let Some(recorder) = self.by_name.get_mut(name) else { return };
        recorder.is_queued = !recorder.is_drained || !recorder.deferred.is_empty();
        if recorder.is_queued {
            self.busy.push(Arc::clone(&recorder.name));
        }
    }

    pub(super) fn busy(&self) -> impl Iterator<Item = &str> {
        self.busy.iter().map(|name| &**name)
    }

    /// For each, the round that will cover all that has been routed to it by now.
    pub(super) fn next_rounds(&self) -> Vec<(Arc<str>, u64)> {
        self.by_name.iter().map(|(name, it)| (Arc::clone(name), it.tap.next_round())).collect()
    }
}
