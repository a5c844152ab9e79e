//! The patterns of subscriptions that have ended, which leave the trie a few at a time.
//!
//! Their targets are marked dead and get nothing, so a client with a million patterns can go
//! without holding up anyone else's change.

use std::collections::VecDeque;

use super::interest::Interest;
use super::journal::Journal;
use super::members::Leftover;
use super::subscription::{Extras, Subscription};
use super::target::{TargetId, Targets};
use super::trie::Builder;
use crate::label::PatternLimits;

type Texts = Box<dyn Iterator<Item = Box<str>> + Send>;

#[derive(Default)]
pub(super) struct RemovalQueue {
    subscriptions: VecDeque<Subscription>,
    /// The tagged patterns that are left of the subscription that is being removed.
    present: Option<(TargetId, Texts)>,
}

impl RemovalQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.subscriptions.is_empty() && self.present.is_none()
    }

    pub(super) fn push(&mut self, subscription: Subscription) {
        self.subscriptions.push_back(subscription);
    }

    /// Removes one pattern. Adds to `unnamed` the targets that the trie no longer names.
    pub(super) fn remove_one(
        &mut self,
        builder: &mut Builder,
        limits: PatternLimits,
        (journal, targets): (&mut Journal, &Targets),
        unnamed: &mut Vec<TargetId>,
    ) {
        let (mut queue_group, mut leftover) = (None, Leftover::OwnTarget);
        let (target, interest) = match &mut self.present {
            Some((target, texts)) => match texts.next() {
                Some(text) => (*target, Interest::of_accepted_pattern(&text, limits)),
                None => return unnamed.extend(self.present.take().map(|(target, _)| target)),
            },
            None => {
                let Some(Subscription { target, subject, mut extras, .. }) =
                    self.subscriptions.pop_front()
                else {
                    return;
                };
                if let Some(extras) = &mut extras {
                    (queue_group, leftover) = (extras.queue_group.take(), extras.leftover);
                }
                let texts =
                    |extras: Box<Extras>| Box::new(extras.tags.into_values().flatten()) as Texts;
                self.present = extras.map(|extras| (target, texts(extras)));
                (target, Interest::of_subject(&subject, limits).expect("it was accepted before"))
            }
        };
        if let Interest::Labels(alternatives) = &interest {
            match leftover {
                Leftover::OwnTarget => builder.remove(alternatives, target),
                Leftover::Nothing => {}
                Leftover::Set(set) => {
                    builder.remove(alternatives, set);
                    unnamed.push(set);
                }
            }
        }
        let kind = targets.get(target).egress().kind();
        journal.record(false, || interest, queue_group.as_deref(), kind);
        unnamed.extend(self.present.is_none().then_some(target));
    }
}
