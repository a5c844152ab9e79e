//! What the store has of the engine: a ring for each stream, and word of who subscribes.

use std::sync::Arc;

use crate::engine::error::Error;
use crate::engine::inbox::{Batch, SharedInbox};
use crate::engine::mail::Command;
use crate::engine::shared::{Shared, lock};
use crate::label::Pattern;
use crate::ring::{Desk, Slot};
use crate::router::{Edit, Format, Watch};

/// Its calls wait for the control thread, which never waits for the store.
pub(super) struct Port(pub(super) Arc<Shared>);

impl Port {
    /// Its ready set has the taps with news. Its doorbell also rings when a [`Binding`] changes,
    /// and when the engine enters a new phase.
    pub(super) fn desk(&self) -> &Desk {
        &self.0.fabric().desks()[self.0.store_desk]
    }

    pub(super) fn open_tap(&self) -> Result<Tap, Error> {
        let format = Format::Recorder;
        let (slot, inbox) = self.0.ask(|done| Command::OpenSubscriber { format, done })?;
        self.0.fabric().assign(slot, Some(self.0.store_desk));
        Ok(Tap { shared: Arc::clone(&self.0), slot, inbox })
    }

    pub(super) fn bind(
        &self,
        subject: &[u8],
        queue_group: Option<&[u8]>,
    ) -> Result<Binding, Error> {
        let watch = Arc::new(Watch::new(subject, queue_group));
        self.0.ask(|done| Command::Watch { watch: Arc::clone(&watch), done })?;
        Ok(Binding { shared: Arc::clone(&self.0), watch })
    }
}

/// The far end of the rings that carry one stream's subjects.
pub(super) struct Tap {
    shared: Arc<Shared>,
    pub(super) slot: Slot,
    inbox: SharedInbox,
}

impl Tap {
    /// Replaces the NATS subjects in one step, which holds on every thread on return.
    pub(super) fn set_subjects(&self, subjects: &[String]) -> Result<(), Error> {
        let limits = self.shared.config.registry_limits().pattern;
        let patterns = subjects.iter().map(|subject| Pattern::from_subject(subject, limits));
        let edit = Edit::Set(patterns.collect::<Result<_, _>>()?);
        self.shared.ask(|done| Command::Edit { slot: self.slot, tag: String::new(), edit, done })
    }

    /// Refills an empty batch. If it stays empty, the desk will hear of the next message.
    pub(super) fn refill(&self, batch: &mut Batch) {
        self.shared.fabric().arm(self.slot);
        let taken = lock(&self.inbox).refill(batch);
        self.shared.stats.count_local_deliveries(taken);
    }

    /// The number of a round of reading that will cover all that has been routed here by now.
    pub(super) fn next_round(&self) -> u64 {
        lock(&self.inbox).next_round()
    }

    /// Whether that round has been taken, to its end.
    pub(super) fn has_read(&self, round: u64) -> bool {
        lock(&self.inbox).has_read(round)
    }

    /// The reply subjects of publishes that were given up with a backlog, and are owed an error.
    pub(super) fn take_refused(&self) -> Vec<Box<[u8]>> {
        lock(&self.inbox).take_refused()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.shared.send(Command::CloseSubscriber { slot: self.slot });
    }
}

/// Whether anyone subscribes to a push consumer's subject.
pub(super) struct Binding {
    shared: Arc<Shared>,
    watch: Arc<Watch>,
}

impl Binding {
    pub(super) fn is_bound(&self) -> bool {
        self.watch.is_bound()
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        self.shared.send(Command::Unwatch { watch: Arc::clone(&self.watch) });
    }
}
