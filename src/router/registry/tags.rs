//! Tagged patterns, and the subscriptions on which requests about them are answered.

use std::cmp::Reverse;

use super::{Registry, SubscribeError};
use crate::label::{has_empty_segment, has_wildcard};
use crate::ring::Slot;
use crate::router::interest::{Interest, covers};
use crate::router::subscription::{Edit, Extras, Subscription, name_bytes};
use crate::router::target::{Allowance, Egress, TargetId};

const ANSWER_CANDIDATES_MAX: usize = 1024;

impl Registry {
    /// The sid of a literal subscription to `subject` without a queue group. Of several, the one
    /// that has tags already.
    pub(crate) fn response_queue(&mut self, slot: Slot, subject: &[u8]) -> Option<Box<[u8]>> {
        let rank = |subscription: &Subscription| {
            let is_fit = *subscription.subject == *subject && subscription.queue_group().is_none();
            is_fit.then(|| subscription.has_tags())
        };
        self.best_own_match(slot, subject, rank).filter(|_| !has_wildcard(subject))
    }

    /// The one of the client's own sids that takes an answer on `subject`: the most specific, so
    /// that an inbox comes before a `>`. The answer is counted as a delivery.
    pub(crate) fn claim_answer(&mut self, slot: Slot, subject: &[u8]) -> Option<Box<[u8]>> {
        if !self.may_receive(slot, subject) {
            return None;
        }
        let rank = |subscription: &Subscription| {
            let shared_bytes =
                subscription.subject.iter().zip(subject).take_while(|(a, b)| a == b).count();
            covers(&subscription.subject, subject).then(|| {
                (shared_bytes, subscription.queue_group().is_none(), subscription.has_tags())
            })
        };
        let sid = self.best_own_match(slot, subject, rank)?;
        let target = self.live(slot, &sid)?.target;
        let allowance = self.routing.targets.get(target).count_shared();
        self.live(slot, &sid);
        (allowance != Allowance::Spent).then_some(sid)
    }

    /// Changes a tag's patterns, wholly or not at all.
    pub(crate) fn edit(
        &mut self,
        slot: Slot,
        sid: &[u8],
        tag: &[u8],
        edit: Edit,
    ) -> Result<(), SubscribeError> {
        let Some(subscription) = self.client(slot).subscriptions.get(sid) else { return Ok(()) };
        let target = subscription.target;
        let (added, removed) = edit.difference(subscription.texts(tag));
        self.check_room(slot, added.len(), removed.len())?;
        self.reselect(slot, sid);
        self.following.note_edit(slot, target);
        self.routing.targets.get(target).add_flags(Egress::ONCE);
        // Removals come first, so that a `set` can use the room that they make.
        removed.iter().for_each(|text| self.detach(slot, sid, target, &self.reparse(text)));
        for (done, pattern) in added.iter().enumerate() {
            if let Err(error) = self.attach(slot, sid, target, &Interest::of_pattern(pattern)) {
                for pattern in &added[..done] {
                    self.detach(slot, sid, target, &Interest::of_pattern(pattern));
                }
                for text in &removed {
                    self.reattach(slot, sid, target, &self.reparse(text));
                }
                return Err(error);
            }
        }
        let (kind, limits) =
            (self.routing.targets.get(target).egress().kind(), self.limits.pattern);
        for pattern in &added {
            self.journal.record(true, || Interest::of_pattern(pattern), None, kind);
        }
        for text in &removed {
            self.journal.record(false, || Interest::of_accepted_pattern(text, limits), None, kind);
        }
        let subscription =
            self.client(slot).subscriptions.get_mut(sid).expect("it was found above");
        let Extras { tags, tagged_patterns, .. } = subscription.extras();
        *tagged_patterns = *tagged_patterns + added.len() - removed.len();
        let texts = tags.entry(tag.into()).or_default();
        let was_empty = texts.is_empty();
        removed.iter().for_each(|text| _ = texts.remove(text));
        texts.extend(added.iter().map(|pattern| pattern.as_str().into()));
        let is_empty = texts.is_empty();
        if is_empty {
            tags.remove(tag);
        }
        self.builder.charge(usize::from(!is_empty) * name_bytes(tag));
        self.builder.refund(usize::from(!was_empty) * name_bytes(tag));
        Ok(())
    }

    /// A tag's patterns, sorted by their bytes.
    pub(crate) fn list(&self, slot: Slot, sid: &[u8], tag: &[u8]) -> Vec<&str> {
        let subscription = self.clients.get(&slot).and_then(|client| client.subscriptions.get(sid));
        let texts = subscription.and_then(|subscription| subscription.texts(tag));
        texts.into_iter().flatten().map(|text| &**text).collect()
    }

    /// Of the client's sids that a message on `subject` would reach, the one of highest rank.
    fn best_own_match<R: Ord>(
        &mut self,
        slot: Slot,
        subject: &[u8],
        rank: impl Fn(&Subscription) -> Option<R>,
    ) -> Option<Box<[u8]>> {
        let subscriptions =
            &self.clients.get(&slot).filter(|_| !has_empty_segment(subject))?.subscriptions;
        let tries = [Some(self.builder.trie()), self.detached.trie()];
        let targets = &self.routing.targets;
        let (mut ids, mut sid) = (Vec::new(), Vec::new());
        tries.iter().flatten().for_each(|trie| self.walk.add_values(trie, subject, &mut ids));
        let is_own = |id| targets.get(id).egress().slot() == slot;
        self.memberships.sets().expand(targets, &mut ids, usize::MAX, is_own);
        ids.retain(|&id| {
            let (target, egress) = (targets.get(id), targets.get(id).egress());
            egress.slot() == slot && !egress.has(Egress::DEAD) && !target.is_spent()
        });
        // Each costs a lookup, and a client may have a million subscriptions to one subject.
        let ranked = ids.into_iter().take(ANSWER_CANDIDATES_MAX).filter_map(|id| {
            targets.copy_sid(id, &mut sid);
            let (sid, subscription) = subscriptions.get_key_value(&sid[..])?;
            Some((rank(subscription)?, Reverse(id), sid))
        });
        ranked.max().map(|(.., sid)| sid[..].into())
    }

    pub(super) fn reparse(&self, text: &str) -> Interest {
        Interest::of_accepted_pattern(text, self.limits.pattern)
    }

    /// Puts back what was there a moment ago.
    fn reattach(&mut self, slot: Slot, sid: &[u8], target: TargetId, interest: &Interest) {
        // A subscription that came back from the slow path may have been past the limit.
        let limit = std::mem::replace(&mut self.builder.globs_per_anchor_max, usize::MAX);
        self.try_attach(slot, sid, target, interest).expect("there is no limit");
        self.builder.globs_per_anchor_max = limit;
    }

    fn detach(&mut self, slot: Slot, sid: &[u8], target: TargetId, interest: &Interest) {
        self.changed = true;
        match interest {
            Interest::Labels(alternatives) => self.builder.remove(alternatives, target),
            Interest::Losses => {
                let listeners = &mut self.client(slot).listeners;
                if let Some((sid, reasons @ 2..)) = listeners.remove_entry(sid) {
                    listeners.insert(sid, reasons - 1);
                }
                self.listeners_changed.insert(slot);
            }
        }
        self.client(slot).patterns -= 1;
        self.patterns -= 1;
    }
}
