//! The control thread's part in what NATS clients subscribe to.

use std::time::Instant;

use super::backlog::SLICE_MAX;
use super::{Completion, Control, client_log};
use crate::client::{Change, ClientStats, Refusal, Replies};
use crate::engine::commands::WorkerCommand;
use crate::engine::shared::Shared;
use crate::link::interest::QUEUE_ENTRY_BYTES_MAX;
use crate::nats;
use crate::ring::Slot;
use crate::router::Registry;

impl Control {
    /// A few changes are made at once, ahead of other clients' long batches.
    pub(super) fn take_changes(&mut self, slot: Slot, changes: Vec<Change>) {
        let Some(record) = self.connections.get(&slot) else { return };
        if changes.len() > SLICE_MAX || self.backlog.has(slot) {
            return self.backlog.push(slot, changes);
        }
        let mut replies = Replies::default();
        let changes = &mut changes.into_iter();
        apply(&mut self.registry, &self.shared, &record.stats, changes, &mut replies);
        self.acknowledge(slot, replies);
    }

    /// Takes at least one turn, so that a stream of other commands cannot starve the backlog.
    pub(super) fn apply_backlog(&mut self, deadline: Instant) {
        while !self.backlog.is_empty() {
            let completed = self.backlog.take_turn(|slot, changes, replies| {
                let client = &self.connections[&slot].stats;
                apply(&mut self.registry, &self.shared, client, changes, replies);
            });
            if let Some((slot, replies)) = completed {
                self.acknowledge(slot, replies);
            }
            if Instant::now() >= deadline {
                return;
            }
        }
    }

    /// Has the workers told of the resumes that begin and end in the generation just published.
    pub(super) fn pass_on_resumes(&mut self) {
        let events = self.registry.take_resume_events();
        if events.is_empty() {
            return;
        }
        let sends = events.into_iter().filter_map(|mut event| {
            event.mark_feeds(|position| self.shared.stats.feeds.reads(position));
            let worker = self.connections.get(&event.slot())?.worker;
            Some(Completion::Send { worker, command: WorkerCommand::Resume(event) })
        });
        self.unpublished.splice(..0, sends);
    }

    pub(super) fn acknowledge(&mut self, slot: Slot, replies: Replies) {
        let worker = self.connections[&slot].worker;
        let command = WorkerCommand::Applied { slot, replies };
        self.unpublished.push(Completion::Send { worker, command });
    }
}

fn check_fit_for_links(change: &Change) -> Result<(), Refusal> {
    if let Change::Subscribe { request, .. } = change
        && let Some(group) = &request.queue_group
        && request.subject.len() + group.len() > QUEUE_ENTRY_BYTES_MAX
    {
        let cause = format!(
            "on a server with links, a queue group and its subject may have \
             {QUEUE_ENTRY_BYTES_MAX} bytes together; shorten them"
        );
        return Err(Refusal::of_subscription(&request.subject, cause));
    }
    Ok(())
}

fn apply(
    registry: &mut Registry,
    shared: &Shared,
    client: &ClientStats,
    changes: &mut dyn Iterator<Item = Change>,
    replies: &mut Replies,
) {
    for change in changes {
        client_log::change(client, &change);
        let fit = if shared.config.has_links() { check_fit_for_links(&change) } else { Ok(()) };
        let fit = fit.inspect_err(|_| replies.push(nats::INVALID_SUBJECT));
        if let Err(refusal) = fit.and_then(|()| change.apply(registry, client.slot, replies)) {
            shared.stats.control.refused_changes.add(1);
            client_log::refusal(client, &refusal);
            client.note_refusal(refusal);
        }
    }
    client.subscriptions.set(registry.patterns_of(client.slot) as u64);
}
