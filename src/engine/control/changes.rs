//! The control thread's part in what NATS clients subscribe to.

use std::time::Instant;

use super::backlog::SLICE_MAX;
use super::{Completion, Control};
use crate::client::{Change, ClientStats, Replies};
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

fn is_too_long_for_links(change: &Change) -> bool {
    let Change::Subscribe { request, .. } = change else { return false };
    let group = request.queue_group.as_ref();
    group.is_some_and(|group| request.subject.len() + group.len() > QUEUE_ENTRY_BYTES_MAX)
}

fn apply(
    registry: &mut Registry,
    shared: &Shared,
    client: &ClientStats,
    changes: &mut dyn Iterator<Item = Change>,
    replies: &mut Replies,
) {
    for change in changes {
        let is_accepted = if shared.config.has_links() && is_too_long_for_links(&change) {
            tracing::warn!(
                peer = %client.peer,
                "refused a SUB: on a server with links, a queue group and its subject may have \
                 {QUEUE_ENTRY_BYTES_MAX} bytes together; shorten them"
            );
            replies.push(nats::INVALID_SUBJECT);
            false
        } else {
            change.apply(registry, client.slot, client.peer, replies)
        };
        shared.stats.control.refused_changes.add((!is_accepted).into());
    }
    client.subscriptions.set(registry.patterns_of(client.slot) as u64);
}
