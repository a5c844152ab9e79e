//! The registry's part in last values and intervals. Whoever reads a client's rings does the rest.

use std::fmt;
use std::time::Duration;

use super::{Registry, SubscribeError};
use crate::label::{Pattern, ShortBytes, Step};
use crate::ring::Slot;
use crate::router::interest::Interest;
use crate::router::journal::Journal;
use crate::router::last_values::{Scope, ValueWalk};
use crate::router::subjects::{Prefix, split_pattern};
use crate::router::subscribe_options::SubscribeOptions;
use crate::router::subscription::{Edit, Subscribe, Subscription};
use crate::router::target::{Egress, TargetKind};

/// What a change asks of the reader of its client's rings, once it is in force.
#[derive(Debug)]
pub(crate) enum Order {
    Values(Box<Ask>),
    /// Zero ends the interval.
    Every {
        sid: ShortBytes,
        interval: Duration,
    },
    /// An `UNSUB` with a count. If the subscription has an interval, only the reader can apply it.
    Limit {
        sid: ShortBytes,
        messages: u64,
    },
    End {
        sid: ShortBytes,
    },
}

/// A subscription's wish for last values.
pub(crate) struct Ask {
    pub(crate) sid: ShortBytes,
    pub(crate) walk: ValueWalk,
    /// Nothing older than its values can be on the way to the subscription.
    pub(crate) is_fresh: bool,
    pub(crate) takes_headers: bool,
    pub(crate) takes_positions: bool,
    /// The subject and the sid of the answer that follows the values.
    pub(crate) answer: Option<[Box<[u8]>; 2]>,
}

impl fmt::Debug for Ask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ask").field("sid", &self.sid).finish_non_exhaustive()
    }
}

impl Registry {
    /// Those of the last change. Its caller takes them at once.
    pub(crate) fn take_orders(&mut self) -> Vec<Order> {
        std::mem::take(&mut self.orders)
    }

    /// Whether any of a client's subscriptions has an interval.
    pub(crate) fn is_throttled(&self, slot: Slot) -> bool {
        self.clients.get(&slot).is_some_and(|client| client.throttled > 0)
    }

    /// An [`edit`](Self::edit) that acts on the options `last` and `every` too.
    pub(crate) fn edit_with(
        &mut self,
        slot: Slot,
        sid: &[u8],
        tag: &[u8],
        edit: Edit,
        options: &SubscribeOptions,
    ) -> Result<(), SubscribeError> {
        if options.last && self.routing.last_values.is_none() {
            return Err(SubscribeError::NoLastValues);
        }
        let found = self.clients.get(&slot).and_then(|client| client.subscriptions.get(sid));
        let Some(subscription) = found else { return Ok(()) };
        let has_limit = subscription.extras.as_ref().is_some_and(|extras| extras.limit != 0);
        if has_limit && options.every.is_some_and(|interval| !interval.is_zero()) {
            return Err(SubscribeError::IntervalAfterLimit);
        }
        let ask = match &edit {
            Edit::Add(patterns) | Edit::Set(patterns) if options.last => {
                self.ask_for_new(subscription, sid, (tag, patterns), options)
            }
            _ => None,
        };
        self.edit(slot, sid, tag, edit)?;
        options.every.into_iter().for_each(|interval| self.set_interval(slot, sid, interval));
        if ask.is_some() {
            self.mark_ordered(slot, sid);
        }
        self.orders.extend(ask);
        Ok(())
    }

    /// Counts last values among a subscription's deliveries.
    pub(crate) fn count_values(&mut self, slot: Slot, sid: &[u8], values: u64) {
        if let Some(&mut Subscription { target, .. }) = self.live(slot, sid) {
            self.routing.targets.get(target).add_deliveries(values);
            self.live(slot, sid);
        }
    }

    /// Ends a subscription whose reader has counted it out, unless the producers have already.
    pub(crate) fn end_spent_screen(&mut self, slot: Slot, sid: ShortBytes) {
        self.end(slot, &sid);
        self.orders.push(Order::End { sid });
    }

    /// Refuses a `SUB` whose prefix asks for what it cannot have.
    pub(super) fn check_prefix(&self, request: &Subscribe) -> Result<(), SubscribeError> {
        match prefix_of(request) {
            Prefix::Match => Ok(()),
            _ if request.queue_group.is_some() => Err(SubscribeError::GroupedScreen),
            Prefix::Last if self.routing.last_values.is_none() => Err(SubscribeError::NoLastValues),
            Prefix::Last | Prefix::Every(_) => Ok(()),
        }
    }

    /// Acts on the prefix of a `SUB` that has been accepted.
    pub(super) fn follow_prefix(&mut self, slot: Slot, request: &Subscribe, interest: &Interest) {
        let (prefix, sid) = (prefix_of(request), &request.sid);
        if let Prefix::Every(interval) = prefix {
            self.set_interval(slot, sid, interval);
        }
        if let Interest::Labels(alternatives) = interest
            && prefix != Prefix::Match
            && self.routing.last_values.is_some()
        {
            self.mark_ordered(slot, sid);
            let ask = Ask { takes_headers: request.headers, ..self.ask(sid, alternatives) };
            self.orders.push(Order::Values(Box::new(ask)));
        }
    }

    /// Passes an `UNSUB` on to the reader. Returns whether that is all there is to do.
    pub(super) fn follow_unsubscribe(&mut self, slot: Slot, sid: &[u8], after: u64) -> bool {
        let extras = self.live(slot, sid).and_then(|it| it.extras.as_ref());
        let Some(extras) = extras.filter(|extras| extras.has_had_orders) else { return false };
        let (is_throttled, sid) = (extras.is_throttled, sid.into());
        self.orders.push(match after {
            0 => Order::End { sid },
            messages => Order::Limit { sid, messages },
        });
        is_throttled && after > 0
    }

    /// Whether a generation has been [ordered](crate::router::LastValues::order_generation).
    pub(super) fn owes_generation(&self) -> bool {
        let wanted = self.routing.last_values.as_ref().map_or(0, |it| it.wanted_generation());
        let published = self.retired.published(&self.routing);
        if wanted > published + 1 {
            self.routing.control.ring();
        }
        wanted > published
    }

    /// Other servers must send what is kept here, though no client may want it yet.
    pub(super) fn record_kept_patterns(&self, journal: &mut Journal) {
        for pattern in self.routing.last_values.iter().flat_map(|values| &values.patterns) {
            journal.record(true, || Interest::of_pattern(pattern), None, TargetKind::Subscriber);
        }
    }

    /// Puts them in the journal, for the links.
    pub(crate) fn announce_kept_patterns(&mut self) {
        let mut journal = std::mem::take(&mut self.journal);
        self.record_kept_patterns(&mut journal);
        self.journal = journal;
    }

    /// For those of the patterns that the tag does not have yet.
    fn ask_for_new(
        &self,
        subscription: &Subscription,
        sid: &[u8],
        (tag, patterns): (&[u8], &[Pattern]),
        options: &SubscribeOptions,
    ) -> Option<Order> {
        let (present, target) =
            (subscription.texts(tag), self.routing.targets.get(subscription.target));
        let is_new = |it: &&Pattern| !present.is_some_and(|texts| texts.contains(it.as_str()));
        let new = || patterns.iter().filter(is_new);
        new().next()?;
        let subject = String::from_utf8_lossy(&subscription.subject);
        let is_client = target.egress().kind() == TargetKind::Client;
        Some(Order::Values(Box::new(Ask {
            // The first edit gives it extras, and it keeps them.
            is_fresh: subscription.extras.is_none()
                && !subject.starts_with('$')
                && !new().any(|pattern| pattern.matches(&subject)),
            takes_headers: target.egress().has(Egress::HEADERS) || options.positions.is_some(),
            takes_positions: is_client && options.positions.unwrap_or(target.takes_positions()),
            ..self.ask(sid, new().flat_map(Pattern::alternatives))
        })))
    }

    /// For patterns that the next generation will have.
    fn ask<'a>(&self, sid: &[u8], alternatives: impl IntoIterator<Item = &'a Vec<Step>>) -> Ask {
        let generation = self.retired.published(&self.routing) + 1;
        Ask {
            sid: sid.into(),
            walk: ValueWalk::new(Scope::new(alternatives), generation),
            is_fresh: true,
            takes_headers: true,
            takes_positions: false,
            answer: None,
        }
    }

    fn set_interval(&mut self, slot: Slot, sid: &[u8], interval: Duration) {
        let Some(subscription) = self.mark_ordered(slot, sid) else { return };
        let is_throttled = !interval.is_zero();
        if std::mem::replace(&mut subscription.extras().is_throttled, is_throttled) != is_throttled
        {
            self.reselect(slot, sid);
            let throttled = &mut self.client(slot).throttled;
            *throttled = if is_throttled { *throttled + 1 } else { *throttled - 1 };
        }
        self.orders.push(Order::Every { sid: sid.into(), interval });
    }

    fn mark_ordered(&mut self, slot: Slot, sid: &[u8]) -> Option<&mut Subscription> {
        let subscription = self.clients.get_mut(&slot)?.subscriptions.get_mut(sid)?;
        subscription.extras().has_had_orders = true;
        Some(subscription)
    }
}

/// A link's peer gets no values and has no interval.
fn prefix_of(request: &Subscribe) -> Prefix {
    match split_pattern(&request.subject) {
        Some(Ok((prefix, _))) if request.kind == TargetKind::Client => prefix,
        _ => Prefix::Match,
    }
}
