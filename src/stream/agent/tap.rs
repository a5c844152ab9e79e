//! The store's inputs from the router: each stream's messages, and interest in push consumers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Context;
use crate::client::inbox::Batch;
use crate::client::local::{self, LocalClient, LocalCommand};
use crate::error::Error;
use crate::label::Pattern;
use crate::ring::Slot;
use crate::router::{Edit, TargetKind, Watch};
use crate::supervisor::lock;

/// The reading end of the rings that carry one stream's subjects.
pub(super) struct Tap(LocalClient);

impl Tap {
    pub(super) fn open(context: &Context) -> Result<Self, Error> {
        let client = LocalClient::open(&context.clients, TargetKind::Recorder)?;
        context.clients.fabric.assign(client.slot, Some(context.wake_queue));
        Ok(Self(client))
    }

    pub(super) fn slot(&self) -> Slot {
        self.0.slot
    }

    /// Replaces the NATS subjects in one step, which holds on every thread on return.
    pub(super) fn set_subjects(&self, subjects: &[String]) -> Result<(), Error> {
        let limits = self.0.context.pattern_limits;
        let patterns = subjects.iter().map(|subject| Pattern::from_subject(subject, limits));
        let edit = Edit::Set(patterns.collect::<Result<_, _>>()?);
        self.0.edit("", edit)
    }

    /// Refills an empty batch. If it stays empty, the wake queue will hear of the next message.
    pub(super) fn refill(&self, batch: &mut Batch) {
        self.0.context.fabric.arm(self.slot());
        self.0.refill(batch);
    }

    /// The number of a round of reading that will cover all that has been routed here by now.
    pub(super) fn next_round(&self) -> u64 {
        lock(&self.0.inbox).next_round()
    }

    /// Whether that round has been taken, to its end.
    pub(super) fn has_read(&self, round: u64) -> bool {
        lock(&self.0.inbox).has_read(round)
    }

    /// The reply subjects of publishes that were given up with a backlog, and are owed an error.
    pub(super) fn take_refused(&self) -> Vec<Box<[u8]>> {
        lock(&self.0.inbox).take_refused()
    }
}

/// Watches whether anyone subscribes to a push consumer's subject.
pub(super) struct InterestWatch {
    clients: Arc<local::Context>,
    watch: Arc<Watch>,
}

impl InterestWatch {
    pub(super) fn new(
        context: &Context,
        subject: &[u8],
        queue_group: Option<&[u8]>,
        news: &Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let watch = Arc::new(Watch::new(subject, queue_group, Arc::clone(news)));
        context.clients.ask(|done| LocalCommand::Watch { watch: Arc::clone(&watch), done })?;
        Ok(Self { clients: Arc::clone(&context.clients), watch })
    }

    pub(super) fn has_interest(&self) -> bool {
        self.watch.has_interest()
    }
}

impl Drop for InterestWatch {
    fn drop(&mut self) {
        self.clients.control.send(LocalCommand::Unwatch { watch: Arc::clone(&self.watch) });
    }
}
