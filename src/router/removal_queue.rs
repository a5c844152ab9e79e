//! The patterns of subscriptions that have ended, which leave the trie a few at a time.
//!
//! Their targets are marked dead and get nothing, so a client with a million patterns can go
//! without holding up anyone else's change.

use std::collections::VecDeque;
use std::collections::hash_map::IntoValues;

use super::groups::Groups;
use super::interest::Interest;
use super::journal::Journal;
use super::members::Memberships;
use super::subscription::{BySid, Extras, Subscription};
use super::target::{TargetId, Targets};
use super::trie::Builder;
use crate::label::{PatternLimits, ShortBytes};

type Texts = Box<dyn Iterator<Item = Box<str>> + Send>;

#[derive(Default)]
pub(super) struct RemovalQueue {
    subscriptions: VecDeque<Subscription>,
    /// Those of clients that have gone. None is empty.
    tables: VecDeque<IntoValues<ShortBytes, Subscription>>,
    /// The tagged patterns that are left of the subscription that is being removed.
    present: Option<(TargetId, Texts)>,
}

impl RemovalQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.subscriptions.is_empty() && self.tables.is_empty() && self.present.is_none()
    }

    pub(super) fn push(&mut self, subscription: Subscription) {
        self.subscriptions.push_back(subscription);
    }

    pub(super) fn push_table(&mut self, table: BySid) {
        self.tables.extend((!table.is_empty()).then(|| table.into_values()));
    }

    fn pop(&mut self) -> Option<Subscription> {
        self.subscriptions.pop_front().or_else(|| {
            let subscription = self.tables.front_mut()?.next();
            self.tables.pop_front_if(|table| table.len() == 0);
            subscription
        })
    }

    /// Removes one pattern. Adds to `unnamed` the targets that the trie no longer names.
    pub(super) fn remove_one(
        &mut self,
        (builder, groups, memberships): (&mut Builder, &mut Groups, &mut Memberships),
        limits: PatternLimits,
        (journal, targets): (&mut Journal, &Targets),
        unnamed: &mut Vec<TargetId>,
    ) {
        let mut queue_group = None;
        let (target, interest) = match &mut self.present {
            Some((target, texts)) => {
                let Some(text) = texts.next() else {
                    return unnamed.extend(self.present.take().map(|(target, _)| target));
                };
                let interest = Interest::of_accepted_pattern(&text, limits);
                if let Interest::Labels(alternatives) = &interest {
                    builder.remove(alternatives, *target);
                }
                (*target, interest)
            }
            None => {
                let Some(subscription) = self.pop() else { return };
                let interest = Interest::of_subject(&subscription.subject, limits)
                    .expect("it was accepted before");
                if let Interest::Labels(alternatives) = &interest {
                    let ended = (&subscription, &alternatives[..]);
                    memberships.remove(ended, (builder, groups), targets, unnamed);
                }
                let Subscription { target, mut extras, .. } = subscription;
                queue_group = extras.as_mut().and_then(|extras| extras.queue_group.take());
                let texts =
                    |extras: Box<Extras>| Box::new(extras.tags.into_values().flatten()) as Texts;
                self.present = extras.map(|extras| (target, texts(extras)));
                (target, interest)
            }
        };
        let kind = targets.get(target).egress().kind();
        journal.record(false, || interest, queue_group.as_deref(), kind);
        unnamed.extend(self.present.is_none().then_some(target));
    }
}
