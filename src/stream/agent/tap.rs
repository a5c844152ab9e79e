//! The store's inputs from the router: each stream's messages, and interest in push consumers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Context;
use super::intake::{Intake, Refilled};
use crate::client::inbox::Batch;
use crate::client::local::{self, LocalClient, LocalCommand};
use crate::error::Error;
use crate::history::History;
use crate::label::Pattern;
use crate::ring::Slot;
use crate::router::{TargetKind, Watch};
use crate::supervisor::lock;

/// The reading end of the rings that carry one stream's subjects.
pub(super) struct Tap {
    client: LocalClient,
    history: Arc<History>,
    intake: Intake,
}

impl Tap {
    pub(super) fn open(context: &Context) -> Result<Self, Error> {
        let client = LocalClient::open(&context.clients, TargetKind::Recorder)?;
        context.clients.fabric.assign(client.slot, Some(context.wake_queue));
        Ok(Self { client, history: Arc::clone(&context.history), intake: Intake::default() })
    }

    pub(super) fn slot(&self) -> Slot {
        self.client.slot
    }

    /// Replaces the NATS subjects in one step, which holds on every thread on return.
    pub(super) fn set_subjects(&mut self, subjects: &[String]) -> Result<(), Error> {
        let LocalClient { context, slot, .. } = &self.client;
        let patterns = subjects.iter().map(|it| Pattern::from_subject(it, context.pattern_limits));
        let patterns: Vec<_> = patterns.collect::<Result<_, _>>()?;
        let record = |done| LocalCommand::Record { slot: *slot, patterns: patterns.clone(), done };
        let generation = context.ask(record)?;
        self.intake.selection.add(patterns, generation, &self.history);
        Ok(())
    }

    /// Refills an empty batch. If the rings leave it empty, the wake queue will hear of the next
    /// message.
    pub(super) fn refill(&mut self, batch: &mut Batch) -> Refilled {
        let LocalClient { context, slot, inbox } = &self.client;
        context.fabric.arm(*slot);
        let refilled = self.intake.refill(inbox, &self.history, batch);
        if let Refilled::FromRings(taken @ 1..) = refilled {
            context.delivered.fetch_add(taken, Relaxed);
        }
        refilled
    }

    /// The number of a round of reading that will cover all that has been routed here by now.
    pub(super) fn next_round(&self) -> u64 {
        lock(&self.client.inbox).next_round()
    }

    /// Whether that round has been taken, to its end.
    pub(super) fn has_read(&self, round: u64) -> bool {
        self.intake.has_read(&self.client.inbox, round)
    }

    /// The reply subjects of publishes that were given up with a backlog, and are owed an error.
    pub(super) fn take_refused(&self) -> Vec<Box<[u8]>> {
        lock(&self.client.inbox).take_refused()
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
