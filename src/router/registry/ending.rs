//! Ends subscriptions, and queues their patterns for removal from the trie.

use super::Registry;
use super::copies::COPIES_MAX;
use crate::ring::Slot;
use crate::router::subscription::Subscription;
use crate::router::target::Egress;

impl Registry {
    pub(super) fn end(&mut self, slot: Slot, sid: &[u8]) {
        let client = self.clients.entry(slot).or_default();
        let Some(subscription) = client.subscriptions.remove(sid) else { return };
        let patterns = 1 + subscription.extras.as_ref().map_or(0, |extras| extras.tagged_patterns);
        client.patterns -= patterns;
        client.throttled -= usize::from(subscription.is_throttled());
        client.copies.remove(&subscription.subject);
        if client.has_been_detached && client.subscriptions.len() == COPIES_MAX as usize {
            for (sid, other) in &mut client.subscriptions {
                if std::mem::take(&mut other.is_surplus) {
                    self.detached.enqueue(slot, sid);
                }
            }
        }
        self.patterns -= patterns;
        self.listeners_changed.extend(client.listeners.remove(sid).map(|_| slot));
        if subscription.detachment != 0 {
            self.detached.leave(slot, subscription.detachment, sid);
        }
        self.following.end(slot, subscription.target);
        self.retire(subscription);
    }

    pub(super) fn retire(&mut self, subscription: Subscription) {
        self.mark_ended(&subscription);
        match subscription.detachment {
            0 => self.removals.push(subscription),
            _ => self.detached.removals.push(subscription),
        }
    }

    pub(super) fn mark_ended(&mut self, subscription: &Subscription) {
        let target = self.routing.targets.get(subscription.target);
        target.add_flags(Egress::DEAD);
        self.leave_group(subscription.queue_group(), target.egress().is_link());
        self.watches.touch(&subscription.subject);
        self.builder.refund(subscription.name_bytes());
        if subscription.detachment != 0 {
            self.refund_detached(subscription);
        }
        self.changed = true;
    }

    pub(super) fn leave_group(&mut self, name: Option<&[u8]>, is_link: bool) {
        let Some(name) = name else { return };
        self.dropped_targets.extend(self.groups.leave(name, !is_link, &self.routing.targets));
        self.changed = true;
    }
}
