//! Moves subscriptions between the producers' trie and the [slow path](crate::router::SlowPath).
//!
//! A detached subscription is in a second trie, for the few messages whose fate depends on their
//! matches, such as requests.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use super::Registry;
use crate::label::{Pattern, PatternLimits, ShortBytes, Step};
use crate::ring::Slot;
use crate::router::interest::Interest;
use crate::router::removal_queue::RemovalQueue;
use crate::router::slow_path::{
    Credit, Detachment, Direction, Form, Limit, LimitedTarget, Move, Selection, Sid, Wanted,
};
use crate::router::subscription::Subscription;
use crate::router::target::{Egress, TargetId, TargetKind};
use crate::router::trie::{Builder, Trie};

/// A subscription moves in one step, so one with more patterns than this stays. It costs a
/// producer no more than one frame for each message.
const PATTERNS_MAX: usize = 4096;
/// How many patterns move between other work, at least.
const TURN_PATTERNS: usize = 512;

pub(super) struct Detached {
    pub(super) builder: Builder,
    pub(super) removals: RemovalQueue,
    /// The subscriptions in it that have not ended.
    count: usize,
    /// Those that should perhaps change paths, by the client's wish at the time of their turn.
    queue: VecDeque<(Slot, Vec<ShortBytes>)>,
    pub(super) last: Detachment,
    /// The targets that were given a limit while they were detached.
    limited: HashMap<TargetId, Arc<LimitedTarget>>,
    /// Those of them that no producer can see any more.
    unseen: Vec<Arc<LimitedTarget>>,
    // What has moved since the last publication.
    begun: BTreeMap<Slot, (Detachment, HashMap<Selection, Vec<Sid>>)>,
    new_limits: BTreeMap<(Slot, Detachment), HashMap<ShortBytes, Arc<LimitedTarget>>>,
    left: BTreeMap<(Slot, Detachment), Vec<ShortBytes>>,
}

impl Detached {
    pub(super) fn new() -> Self {
        let mut builder = Builder::new();
        builder.globs_per_anchor_max = usize::MAX;
        let (removals, queue, limited, unseen, begun, new_limits, left) = Default::default();
        Self {
            builder,
            removals,
            count: 0,
            queue,
            last: 0,
            limited,
            unseen,
            begun,
            new_limits,
            left,
        }
    }

    pub(super) fn trie(&self) -> Option<Trie> {
        (self.count > 0).then(|| self.builder.trie())
    }

    pub(super) fn enqueue(&mut self, slot: Slot, sid: &ShortBytes) {
        match self.queue.back_mut() {
            Some((last, sids)) if *last == slot => sids.push(sid.clone()),
            _ => self.queue.push_back((slot, vec![sid.clone()])),
        }
    }

    /// Notes that a subscription has gone back, or has ended.
    pub(super) fn leave(&mut self, slot: Slot, detachment: Detachment, sid: &[u8]) {
        self.left.entry((slot, detachment)).or_default().push(sid.into());
    }

    /// Takes targets that no producer can see, and returns those that no slow path counts in, of
    /// these and of earlier ones.
    pub(super) fn reusable(&mut self, mut targets: Vec<TargetId>) -> Vec<TargetId> {
        if !self.limited.is_empty() {
            targets.retain(|id| self.limited.remove(id).map(|it| self.unseen.push(it)).is_none());
        }
        targets.extend(self.unseen.extract_if(.., |it| Arc::get_mut(it).is_some()).map(|it| it.id));
        targets
    }

    /// The slow path hears of a client's end from whoever runs it.
    pub(super) fn forget(&mut self, slot: Slot) {
        self.begun.remove(&slot);
        self.new_limits.retain(|&(other, _), _| other != slot);
        self.left.extract_if((slot, 0)..=(slot, Detachment::MAX), |_, _| true).for_each(drop);
    }
}

impl Registry {
    /// Begins to take a client off the fast path. Returns whether it has anything to move.
    pub(crate) fn detach_client(&mut self, slot: Slot) -> bool {
        let (Some(client), targets) = (self.clients.get_mut(&slot), &self.routing.targets) else {
            return false;
        };
        // One that has never matched costs nothing where it is.
        let has_matched = |id| targets.get(id).has_delivered() || self.following.is_muted(slot, id);
        let is_worth_moving =
            |it: &Subscription| it.detachment == 0 && may_detach(it) && has_matched(it.target);
        let found = client.subscriptions.iter().filter(|(_, it)| is_worth_moving(it));
        let sids: Vec<_> = found.map(|(sid, _)| sid.clone()).collect();
        let has_any = !sids.is_empty();
        client.is_detached |= has_any;
        client.has_been_detached |= has_any;
        self.detached.queue.extend(has_any.then_some((slot, sids)));
        has_any
    }

    /// Begins to put a client back on the fast path.
    pub(crate) fn attach_client(&mut self, slot: Slot) {
        let sids = self.detached_sids(slot);
        self.detached.queue.push_back((slot, sids));
        self.client(slot).is_detached = false;
    }

    /// Counts what a subscription matched on the slow path among its deliveries.
    pub(crate) fn credit(&mut self, &Credit { slot, detachment, ref sid, messages }: &Credit) {
        // The sid, and even the slot, may be another subscription's by now.
        let is_same =
            |it: &&mut Subscription| detachment.wrapping_sub(it.born_after).cast_signed() > 0;
        if let Some(&mut Subscription { target, .. }) = self.live(slot, sid).filter(is_same) {
            self.routing.targets.get(target).add_deliveries(messages);
            self.live(slot, sid);
        }
    }

    /// Has the slow path apply a subscription's limit, if it is there. Then it stays there.
    pub(super) fn limit_if_detached(&mut self, slot: Slot, sid: &[u8]) {
        let found = self.clients.get_mut(&slot).and_then(|it| it.subscriptions.get_mut(sid));
        let Some(subscription) = found.filter(|it| it.detachment != 0) else { return };
        subscription.extras().is_limited_on_slow_path = true;
        let (id, routing) = (subscription.target, Arc::clone(&self.routing));
        let Detached { limited, new_limits, .. } = &mut self.detached;
        let target = limited.entry(id).or_insert_with(|| Arc::new(LimitedTarget { routing, id }));
        let targets = new_limits.entry((slot, subscription.detachment)).or_default();
        targets.insert(sid.into(), Arc::clone(target));
    }

    pub(crate) fn is_moving(&self) -> bool {
        !self.detached.queue.is_empty()
    }

    /// Moves about `patterns` more than one turn's worth.
    pub(super) fn move_some(&mut self, patterns: usize) {
        let mut moved = 0;
        while moved < TURN_PATTERNS + patterns
            && let Some((slot, sids)) = self.detached.queue.front_mut()
        {
            let (slot, Some(sid)) = (*slot, sids.pop()) else {
                self.detached.queue.pop_front();
                continue;
            };
            let should_detach = self.clients.get(&slot).is_some_and(|client| {
                client.is_detached || client.subscriptions.get(&sid).is_some_and(must_stay)
            });
            moved += 1 + match should_detach {
                true => self.detach_subscription(slot, &sid),
                false => self.attach_subscription(slot, &sid),
            };
        }
    }

    /// For a change to what a subscription selects. It is on the fast path for the change, and
    /// leaves again afterwards if its client is detached.
    pub(super) fn reselect(&mut self, slot: Slot, sid: &[u8]) {
        if self.attach_subscription(slot, sid) > 0 {
            self.detached.enqueue(slot, &sid.into());
        }
    }

    /// Does so for the clients that have begun or ceased to conflate.
    pub(super) fn follow_policies(&mut self) {
        for slot in self.listeners_changed.clone() {
            let Some(client) = self.clients.get_mut(&slot) else { continue };
            let conflates = client.listeners().conflates;
            if std::mem::replace(&mut client.conflates, conflates) != conflates {
                self.reselect_all(slot);
            }
        }
    }

    /// The same for all of a client's subscriptions.
    pub(super) fn reselect_all(&mut self, slot: Slot) {
        self.detached_sids(slot).iter().for_each(|sid| self.reselect(slot, sid));
    }

    /// The moves that take effect in the generation that is about to be published.
    pub(super) fn take_moves(&mut self, generation: u64, mut send: impl FnMut(Slot, Move)) {
        let (history, mut heads) = (&self.routing.history, None);
        for (slot, (detachment, subscriptions)) in std::mem::take(&mut self.detached.begun) {
            self.routing.fabric.begin_detachment(slot);
            let all = || history.heads().into();
            let heads = Arc::clone(heads.get_or_insert_with(all));
            let subscriptions = subscriptions.into_iter().collect();
            let direction = Direction::Detach { heads, subscriptions };
            send(slot, Move { generation, slot, detachment, direction });
        }
        for ((slot, detachment), targets) in std::mem::take(&mut self.detached.new_limits) {
            let direction = Direction::Limit { targets };
            send(slot, Move { generation, slot, detachment, direction });
        }
        for ((slot, detachment), sids) in std::mem::take(&mut self.detached.left) {
            send(slot, Move { generation, slot, detachment, direction: Direction::Leave { sids } });
        }
    }

    fn detached_sids(&self, slot: Slot) -> Vec<ShortBytes> {
        let client = self.clients.get(&slot).filter(|client| client.has_been_detached);
        let all = client.into_iter().flat_map(|client| &client.subscriptions);
        all.filter(|(_, it)| it.detachment != 0).map(|(sid, _)| sid.clone()).collect()
    }

    /// Returns how many patterns it moved.
    fn detach_subscription(&mut self, slot: Slot, sid: &ShortBytes) -> usize {
        let Some(client) = self.clients.get_mut(&slot) else { return 0 };
        let (rules, conflates) = (client.permissions.subscribe.clone(), client.conflates);
        let found = client.subscriptions.get_mut(sid);
        let Some(subscription) = found.filter(|it| it.detachment == 0 && may_detach(it)) else {
            return 0;
        };
        let (target, limits) = (self.routing.targets.get(subscription.target), self.limits.pattern);
        let egress = target.egress();
        let takes_positions = target.takes_positions() || egress.kind() != TargetKind::Client;
        let is_muted = self.following.is_muted(slot, subscription.target);
        let form = match egress.kind() {
            TargetKind::Client => Form::Nats { takes_headers: egress.has(Egress::HEADERS) },
            TargetKind::Subscriber => Form::Local,
            TargetKind::Recorder | TargetKind::Link => return 0,
        };
        let is_throttled = subscription.is_throttled();
        let conflates = conflates || is_throttled;
        let steps = all_steps(subscription, limits);
        if steps.is_empty() || self.detached.builder.is_full() {
            return 0;
        }
        let Detached { builder, count, last, limited, begun, .. } = &mut self.detached;
        builder.insert(&steps, subscription.target).expect("it has no limit");
        self.builder.remove(&steps, subscription.target);
        self.builder.charge(moved_bytes(subscription));
        let (detachment, selections) = begun.entry(slot).or_insert_with(|| {
            *last = last.checked_add(1).unwrap_or(1);
            (*last, HashMap::new())
        });
        for wanted in wanted_by(subscription, limits) {
            let limit = limited.get(&subscription.target).cloned().map(Limit::new);
            let sid = Sid { bytes: sid.clone(), form, limit };
            let selection = Selection {
                wanted,
                rules: rules.clone(),
                conflates,
                is_throttled,
                takes_positions,
                is_muted,
            };
            selections.entry(selection).or_default().push(sid);
        }
        (subscription.detachment, *count, self.changed) = (*detachment, *count + 1, true);
        steps.len()
    }

    /// Returns how many patterns it moved.
    pub(super) fn attach_subscription(&mut self, slot: Slot, sid: &[u8]) -> usize {
        let found = self.clients.get_mut(&slot).and_then(|it| it.subscriptions.get_mut(sid));
        let Some(subscription) = found.filter(|it| it.detachment != 0) else { return 0 };
        let steps = all_steps(subscription, self.limits.pattern);
        // It was admitted once, and others may have taken its room since.
        let limit = std::mem::replace(&mut self.builder.globs_per_anchor_max, usize::MAX);
        self.builder.insert(&steps, subscription.target).expect("there is no limit");
        self.builder.globs_per_anchor_max = limit;
        self.builder.refund(moved_bytes(subscription));
        self.detached.builder.remove(&steps, subscription.target);
        self.detached.count -= 1;
        self.detached.leave(slot, std::mem::take(&mut subscription.detachment), sid);
        self.changed = true;
        steps.len()
    }

    /// For a detached subscription that has ended.
    pub(super) fn refund_detached(&mut self, subscription: &Subscription) {
        self.builder.refund(moved_bytes(subscription));
        self.detached.count -= 1;
    }
}

/// A queue group's members share their messages, and one with a limit could never come back.
fn may_detach(subscription: &Subscription) -> bool {
    subscription.extras.as_ref().is_none_or(|extras| {
        extras.queue_group.is_none()
            && (extras.limit == 0 || extras.is_limited_on_slow_path)
            && extras.tagged_patterns <= PATTERNS_MAX
    })
}

/// Whether it belongs on the slow path even when its client does not.
fn must_stay(subscription: &Subscription) -> bool {
    subscription.is_surplus
        || subscription.extras.as_ref().is_some_and(|extras| extras.is_limited_on_slow_path)
}

/// All that it has in a trie.
pub(super) fn all_steps(subscription: &Subscription, limits: PatternLimits) -> Vec<Vec<Step>> {
    let own = Interest::of_subject(&subscription.subject, limits).expect("it was accepted before");
    let tagged =
        subscription.tagged_texts().map(|text| Interest::of_accepted_pattern(text, limits));
    std::iter::once(own).chain(tagged).flat_map(Interest::into_alternatives).collect()
}

/// About what it takes on the slow path. That still counts against the memory for patterns.
fn moved_bytes(subscription: &Subscription) -> usize {
    let lengths = subscription.tagged_texts().map(str::len).chain([subscription.subject.len()]);
    lengths.map(|bytes| 320 + 8 * bytes).sum()
}

/// A response queue's subject is its own, while many queues may have the same patterns. So the two
/// are separate selections, unless the patterns match the subject and would repeat its messages.
fn wanted_by(
    subscription: &Subscription,
    limits: PatternLimits,
) -> impl Iterator<Item = Wanted> + use<> {
    let texts: BTreeSet<&str> = subscription.tagged_texts().collect();
    let subject = String::from_utf8_lossy(&subscription.subject);
    let is_covered = texts
        .iter()
        .any(|text| Pattern::parse_within(text, limits).is_ok_and(|it| it.matches(&subject)));
    // The library's subscriber has no subject.
    let own =
        (!is_covered && !subject.is_empty()).then(|| Wanted::Subject(subscription.subject.clone()));
    let tagged =
        (!texts.is_empty()).then(|| Wanted::Patterns(texts.into_iter().map(Into::into).collect()));
    own.into_iter().chain(tagged)
}
