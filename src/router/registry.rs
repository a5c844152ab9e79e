//! Who subscribes to what. The control thread owns it, and is the trie's only writer.

mod copies;
mod detach;
mod ending;
mod error;
mod inspect;
mod links;
mod release;
mod resume;
mod screens;
mod tags;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use self::copies::Copies;
use self::detach::Detached;
pub(crate) use self::error::SubscribeError;
pub(crate) use self::inspect::{Allowance, Found, SubscriptionView};
pub(crate) use self::links::LinkInterest;
use self::release::Release;
use self::resume::{FOLLOWERS_MAX, Following};
pub(crate) use self::screens::{Ask, Order};
use super::annotations::is_reserved_group;
use super::by_slot::BySlot;
use super::groups::Groups;
use super::interest::Interest;
use super::journal::{InterestChange, Journal};
use super::link_positions::LinkEnd;
use super::loss::Listeners;
use super::members::Memberships;
use super::removal_queue::RemovalQueue;
use super::rules::{Checker, Permissions, Rules};
use super::slow_path::Move;
use super::standby::Standby;
use super::subjects::{CONFLATE_SUBJECT, LOSS_SUBJECT, split_pattern};
use super::subscription::{BySid, Subscribe, Subscription};
use super::table::{Retired, RoutingTable, Snapshot};
use super::target::{Egress, TargetId, TargetKind, TargetPool};
use super::trie::{Builder, Garbage, MatcherFull, Walk};
use super::watches::{Watch, Watches};
use crate::label::{Pattern, PatternLimits, Step};
use crate::ring::Slot;

/// Each of a client's listeners gets its own copy of every notice, and a worker writes them.
const LISTENERS_MAX: usize = 1024;
/// How many patterns of ended subscriptions are removed between other work, at least.
const TURN_REMOVALS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) struct RegistryLimits {
    pub(crate) pattern: PatternLimits,
    /// Subscriptions and tagged patterns together.
    pub(crate) patterns_per_client: usize,
    pub(crate) globs_per_anchor: usize,
    /// The memory for all clients' patterns together.
    pub(crate) pattern_bytes: usize,
}

#[derive(Default)]
struct Client {
    subscriptions: BySid,
    /// Subscriptions and tagged patterns.
    patterns: usize,
    /// The sids that get loss notices, each with its number of reasons to.
    listeners: BTreeMap<Box<[u8]>, u32>,
    permissions: Permissions,
    /// A link's target for when the engine has no others.
    reserve: Option<TargetId>,
    /// As of the last [`tidy`](Registry::tidy).
    conflates: bool,
    /// Its subscriptions are on the slow path, or on their way there.
    is_detached: bool,
    has_been_detached: bool,
    copies: Copies,
    /// Its subscriptions that have an interval.
    throttled: usize,
}

impl Client {
    fn listeners(&self) -> Listeners {
        let mut subscriptions =
            self.listeners.keys().filter_map(|sid| self.subscriptions.get(&**sid));
        let conflates =
            subscriptions.any(|subscription| *subscription.subject == *CONFLATE_SUBJECT);
        Listeners { sids: self.listeners.keys().cloned().collect(), conflates }
    }
}

pub(crate) struct Registry {
    routing: Arc<RoutingTable>,
    limits: RegistryLimits,
    builder: Builder,
    detached: Detached,
    following: Following,
    walk: Walk,
    checker: Checker,
    rules: BySlot<Rules>,
    users: BySlot<str>,
    removals: RemovalQueue,
    release: Release,
    /// Patterns added since the last [`tidy`](Self::tidy), which removes at least as many.
    attached: usize,
    targets: TargetPool,
    clients: HashMap<Slot, Client, ahash::RandomState>,
    groups: Groups,
    memberships: Memberships,
    watches: Watches,
    journal: Journal,
    orders: Vec<Order>,
    listeners: Arc<[Slot]>,
    listening_links: Arc<[LinkEnd]>,
    notes_publishing: bool,
    standby: (u64, Arc<[Standby]>),
    /// Clients whose listeners have changed since the last publication.
    listeners_changed: BTreeSet<Slot>,
    dropped_targets: Vec<TargetId>,
    retired: Retired<([Garbage; 2], Vec<TargetId>)>,
    patterns: usize,
    changed: bool,
}

impl Registry {
    pub(crate) fn new(routing: Arc<RoutingTable>, limits: RegistryLimits) -> Self {
        let mut builder = Builder::new();
        builder.globs_per_anchor_max = limits.globs_per_anchor;
        builder.limit_memory(limits.pattern_bytes);
        Self {
            routing,
            limits,
            builder,
            detached: Detached::new(),
            following: Following::default(),
            checker: Checker::default(),
            rules: BySlot::default(),
            users: BySlot::default(),
            removals: RemovalQueue::default(),
            release: Release::default(),
            attached: 0,
            walk: Walk::default(),
            targets: TargetPool::default(),
            clients: HashMap::default(),
            groups: Groups::default(),
            memberships: Memberships::default(),
            watches: Watches::default(),
            journal: Journal::default(),
            orders: Vec::new(),
            listeners: Arc::new([]),
            listening_links: Arc::new([]),
            notes_publishing: false,
            standby: Default::default(),
            listeners_changed: BTreeSet::new(),
            dropped_targets: Vec::new(),
            retired: Retired::new(),
            patterns: 0,
            changed: false,
        }
    }

    pub(crate) fn limits(&self) -> RegistryLimits {
        self.limits
    }

    /// Subscriptions and tagged patterns, of all clients.
    pub(crate) fn patterns(&self) -> usize {
        self.patterns
    }

    pub(crate) fn patterns_of(&self, slot: Slot) -> usize {
        self.clients.get(&slot).map_or(0, |client| client.patterns)
    }

    pub(crate) fn subscriptions_of(&self, slot: Slot) -> usize {
        self.clients.get(&slot).map_or(0, |client| client.subscriptions.len())
    }

    pub(crate) fn trie_bytes(&self) -> usize {
        self.builder.bytes() + self.detached.builder.bytes()
    }

    /// From now on, records every pattern that begins or ends.
    pub(crate) fn keep_journal(&mut self) {
        self.journal.open();
    }

    /// A beginning for every pattern of the subscriptions that have not ended.
    pub(crate) fn present_interest(&self) -> Vec<InterestChange> {
        let mut journal = Journal::default();
        journal.open();
        self.record_kept_patterns(&mut journal);
        for subscription in self.clients.values().flat_map(|client| client.subscriptions.values()) {
            let kind = self.routing.targets.get(subscription.target).egress().kind();
            let own = Interest::of_subject(&subscription.subject, self.limits.pattern);
            let own = own.expect("it was accepted before");
            journal.record(true, || own, subscription.queue_group(), kind);
            let tagged = subscription.tagged_texts();
            tagged.for_each(|text| journal.record(true, || self.reparse(text), None, kind));
        }
        journal.take()
    }

    /// What has begun and ended since the last call. What a `set` adds comes before what it removes.
    pub(crate) fn take_journal(&mut self) -> Vec<InterestChange> {
        self.journal.take()
    }

    /// The rules for receiving hold for the client's present subscriptions too.
    pub(crate) fn set_permissions(&mut self, slot: Slot, permissions: Permissions) {
        let client = self.clients.entry(slot).or_default();
        let (was_guarded, is_guarded) =
            (client.permissions.subscribe.is_some(), permissions.subscribe.is_some());
        if is_guarded && !was_guarded {
            let targets = client.subscriptions.values().map(|subscription| subscription.target);
            targets.for_each(|id| self.routing.targets.get(id).add_flags(Egress::GUARDED));
        }
        if is_guarded || was_guarded {
            self.rules.set(slot, permissions.subscribe.clone());
            self.changed = true;
        }
        if client.permissions.user != permissions.user {
            self.users.set(slot, permissions.user.clone());
            self.changed = true;
        }
        client.permissions = permissions;
        if is_guarded || was_guarded {
            self.reselect_all(slot);
        }
    }

    pub(crate) fn may_publish(&mut self, slot: Slot, subject: &[u8]) -> bool {
        let rules = self.clients.get(&slot).and_then(|client| client.permissions.publish.as_ref());
        rules.is_none_or(|rules| self.checker.permits(rules, subject))
    }

    pub(crate) fn may_receive(&mut self, slot: Slot, label: &[u8]) -> bool {
        self.rules.get(slot).is_none_or(|rules| self.checker.permits(rules, label))
    }

    /// Whether the client may receive anything that a pattern matches.
    pub(crate) fn may_use(&mut self, slot: Slot, pattern: &Pattern) -> bool {
        self.rules.get(slot).is_none_or(|rules| rules.may_permit_some(pattern.alternatives()))
    }

    /// A sid that is in use is no error: the first subscription stands.
    pub(crate) fn subscribe(
        &mut self,
        slot: Slot,
        request: &Subscribe,
    ) -> Result<(), SubscribeError> {
        let &Subscribe { ref sid, ref subject, ref queue_group, kind, headers, echo } = request;
        if self.live(slot, sid).is_some() {
            return Ok(());
        }
        if queue_group.as_deref().is_some_and(is_reserved_group) {
            return Err(SubscribeError::ReservedGroup);
        }
        let interest = Interest::of_subject(subject, self.limits.pattern)?;
        // As in NATS, a plain subject must itself be permitted, wildcards and all.
        let is_permitted = self.rules.get(slot).is_none_or(|rules| match &interest {
            Interest::Losses => self.checker.permits(rules, LOSS_SUBJECT.as_bytes()),
            Interest::Labels(steps) if split_pattern(subject).is_some() => {
                rules.may_permit_some(steps)
            }
            Interest::Labels(_) => self.checker.permits(rules, subject),
        });
        // A link's interest is taken as it comes, and only its messages are checked.
        let is_link = kind == TargetKind::Link;
        if !is_permitted && !is_link {
            let rules = self.rules.get(slot);
            let is_partly =
                rules.is_some_and(|it| it.may_permit_some(&interest.into_alternatives()));
            return Err(match is_partly {
                true => SubscribeError::PartlyPermitted(String::from_utf8_lossy(subject).into()),
                false => SubscribeError::NotPermitted,
            });
        }
        self.check_prefix(request)?;
        // A link speaks for many clients, and its own table bounds what it may have.
        if !is_link {
            self.check_room(slot, 1, 0)?;
        }
        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        let flags = Egress::kind_bits(kind)
            | flag(headers, Egress::HEADERS)
            | flag(!echo, Egress::NO_ECHO)
            | flag(self.rules.get(slot).is_some(), Egress::GUARDED)
            | flag(interest.can_repeat(), Egress::ONCE)
            | flag(queue_group.is_some(), Egress::GROUPED);
        let group = match queue_group {
            Some(name) => {
                let pool = (&mut self.targets, &self.routing.targets);
                self.groups.join(name, !is_link, pool).ok_or(SubscribeError::Subscriptions)?
            }
            None => 0,
        };
        let target = self.targets.create(&self.routing.targets, (slot, flags), group, sid);
        let attached = target.ok_or(SubscribeError::Subscriptions).and_then(|target| {
            self.attach(slot, sid, target, &interest)
                .inspect_err(|_| self.targets.recycle(&self.routing.targets, target))?;
            Ok(target)
        });
        let target = attached.inspect_err(|_| self.leave_group(queue_group.as_deref(), is_link))?;
        let client = self.clients.entry(slot).or_default();
        let is_surplus =
            kind == TargetKind::Client && client.copies.add(subject, client.subscriptions.len());
        client.has_been_detached |= is_surplus;
        let mut subscription = Subscription {
            is_surplus,
            target,
            detachment: 0,
            born_after: self.detached.last,
            subject: subject.clone(),
            extras: None,
        };
        if queue_group.is_some() {
            subscription.extras().queue_group.clone_from(queue_group);
            let pool = (&mut self.targets, &self.routing.targets);
            let editors = (&mut self.builder, &mut self.groups);
            self.memberships.join((&subscription, &interest), editors, pool);
        }
        self.builder.charge(subscription.name_bytes());
        self.client(slot).subscriptions.insert(sid.clone(), subscription);
        if is_surplus {
            self.detached.enqueue(slot, sid);
        }
        self.watches.touch(subject);
        self.follow_prefix(slot, request, &interest);
        self.journal.record(true, || interest, queue_group.as_deref(), kind);
        Ok(())
    }

    /// Ends a subscription once it has had `after` messages in all. An unknown sid is no error.
    pub(crate) fn unsubscribe(&mut self, slot: Slot, sid: &[u8], after: u64) {
        if self.follow_unsubscribe(slot, sid, after) {
            return;
        }
        let Some(subscription) = self.live(slot, sid) else { return };
        if after == 0 {
            return self.end(slot, sid);
        }
        let limit = after.min(1 << 62) as i64;
        let before = std::mem::replace(&mut subscription.extras().limit, limit);
        let id = subscription.target;
        self.routing.targets.get(id).move_limit(limit - before);
        // The wait for this generation is what lets every producer see the limit.
        self.changed = true;
        self.limit_if_detached(slot, sid);
        self.live(slot, sid);
    }

    /// Ends all of a client's subscriptions. Its slot is free once the next generation is in force.
    pub(crate) fn depart(&mut self, slot: Slot) {
        let mut subscriptions = std::mem::take(&mut self.client(slot).subscriptions);
        self.set_permissions(slot, Permissions::default());
        self.release_reserve(slot);
        self.detached.forget(slot);
        self.following.forget(slot);
        self.set_link_listener(slot, None);
        let client = self.clients.remove(&slot).unwrap_or_default();
        self.patterns -= client.patterns;
        self.listeners_changed.extend((!client.listeners.is_empty()).then_some(slot));
        subscriptions.values().for_each(|subscription| self.mark_ended(subscription));
        // A million would take a second to queue one by one, so they stay in their table.
        if client.has_been_detached {
            let attached = subscriptions.extract_if(|_, it| it.detachment == 0);
            attached.for_each(|(_, subscription)| self.removals.push(subscription));
            self.detached.removals.push_table(subscriptions);
        } else {
            self.removals.push_table(subscriptions);
        }
        // Fewer are removed within a few turns.
        if client.patterns > 4 * TURN_REMOVALS {
            self.memberships.purge(&self.routing.targets);
        }
    }

    pub(crate) fn has_pending_removals(&self) -> bool {
        !self.removals.is_empty() || !self.detached.removals.is_empty()
    }

    /// Ends spent subscriptions, moves some between the paths, and takes some patterns of ended
    /// ones out of the tries.
    pub(crate) fn tidy(&mut self) {
        self.end_spent();
        self.follow_policies();
        let attached = std::mem::take(&mut self.attached);
        self.move_some(2 * attached);
        for _ in 0..TURN_REMOVALS + 2 * attached {
            let Detached { removals, builder, .. } = &mut self.detached;
            let mut queues =
                [(&mut self.removals, &mut self.builder), (removals, builder)].into_iter();
            let Some((removals, builder)) = queues.find(|(queue, _)| !queue.is_empty()) else {
                return;
            };
            self.changed = true;
            let journal = (&mut self.journal, &self.routing.targets);
            let editors = (builder, &mut self.groups, &mut self.memberships);
            removals.remove_one(editors, self.limits.pattern, journal, &mut self.dropped_targets);
        }
    }

    /// Ends the subscriptions that have had their last message.
    fn end_spent(&mut self) {
        let (routing, mut sid) = (Arc::clone(&self.routing), Vec::new());
        routing.spent.drain(|id| {
            // The number may be stale, but then its target is not spent, or has no subscription.
            if routing.targets.get(id).is_spent() {
                routing.targets.copy_sid(id, &mut sid);
                self.live(routing.targets.get(id).egress().slot(), &sid);
            }
        });
    }

    /// Makes the next [`publish`](Self::publish) a new generation, even if nothing has changed.
    pub(crate) fn force_generation(&mut self) {
        self.changed = true;
    }

    /// Publishes the changes made so far, and returns the generation that has them. First it
    /// tells `on_listeners` of each client whose loss listeners have changed, and `on_move` of the
    /// subscriptions that change paths.
    pub(crate) fn publish(
        &mut self,
        mut on_listeners: impl FnMut(Slot, Listeners),
        on_move: impl FnMut(Slot, Move),
    ) -> u64 {
        self.begin_release();
        if std::mem::take(&mut self.changed) | self.owes_generation() {
            let generation = self.retired.published(&self.routing) + 1;
            let changed = std::mem::take(&mut self.listeners_changed);
            if !changed.is_empty() {
                let unchanged = self.listeners.iter().filter(|slot| !changed.contains(slot));
                let mut listeners: Vec<Slot> = unchanged.copied().collect();
                for slot in changed {
                    let own = self.clients.get(&slot).map(Client::listeners).unwrap_or_default();
                    listeners.extend((!own.sids.is_empty()).then_some(slot));
                    on_listeners(slot, own);
                }
                self.listeners = listeners.into();
            }
            self.take_moves(generation, on_move);
            let (followers, muted, has_muted) = self.following.publish(&self.routing, generation);
            let garbage = [self.builder.seal(), self.detached.builder.seal()];
            let dropped = (garbage, std::mem::take(&mut self.dropped_targets));
            let snapshot = Snapshot {
                generation,
                detached: self.detached.trie(),
                trie: self.builder.trie(),
                member_sets: self.memberships.sets().clone(),
                listeners: Arc::clone(&self.listeners),
                listening_links: Arc::clone(&self.listening_links),
                notes_publishing: self.notes_publishing,
                standby: self.standby.clone(),
                followers,
                muted,
                has_muted,
                rules: self.rules.clone(),
                users: self.users.clone(),
            };
            self.retired.replace(&self.routing, snapshot, dropped);
            self.following.announce(&self.routing, generation);
            if self.routing.standby_version.swap(self.standby.0, Ordering::Release)
                != self.standby.0
            {
                self.routing.wake_producers();
            }
        }
        self.retired.published(&self.routing)
    }

    pub(crate) fn watch(&mut self, watch: Arc<Watch>) {
        self.watches.add(watch);
    }

    pub(crate) fn unwatch(&mut self, watch: &Arc<Watch>) {
        self.watches.remove(watch);
    }

    /// Brings the watches up to date with what has been published. Returns whether any changed.
    pub(crate) fn update_watches(&mut self) -> bool {
        let (mut has_news, mut ids, mut sid) = (false, Vec::new(), Vec::new());
        for (subject, watch) in self.watches.take_stale() {
            let tries = [Some(self.builder.trie()), self.detached.trie()];
            let targets = &self.routing.targets;
            ids.clear();
            tries.iter().flatten().for_each(|trie| self.walk.add_values(trie, &subject, &mut ids));
            // A set's members all have the same subject and group.
            let is_live = |id| !targets.get(id).egress().has(Egress::DEAD);
            self.memberships.sets().expand(targets, &mut ids, 1, is_live);
            has_news |= watch.set_interest(ids.iter().any(|&id| {
                targets.copy_sid(id, &mut sid);
                let client = self.clients.get(&targets.get(id).egress().slot());
                client.and_then(|client| client.subscriptions.get(&sid[..])).is_some_and(|found| {
                    found.subject == subject && found.queue_group() == watch.queue_group.as_deref()
                })
            }));
        }
        has_news
    }

    /// Reuses what no producer can see any more, and returns the generation that is in force.
    pub(crate) fn reclaim(&mut self) -> u64 {
        let mut unseen = Vec::new();
        while let Some(([garbage, detached], targets)) = self.retired.pop_unused() {
            self.builder.recycle(garbage);
            self.detached.builder.recycle(detached);
            unseen.extend(targets);
        }
        for id in self.detached.reusable(unseen) {
            self.targets.recycle(&self.routing.targets, id);
        }
        let in_force = self.retired.announce_in_force(&self.routing);
        self.finish_release(in_force);
        in_force
    }

    fn client(&mut self, slot: Slot) -> &mut Client {
        self.clients.entry(slot).or_default()
    }

    /// Finds a subscription, unless it has had its last message. Then it ends it.
    fn live(&mut self, slot: Slot, sid: &[u8]) -> Option<&mut Subscription> {
        let target = self.clients.get(&slot)?.subscriptions.get(sid)?.target;
        if self.routing.targets.get(target).is_spent() {
            self.end(slot, sid);
        }
        self.clients.get_mut(&slot)?.subscriptions.get_mut(sid)
    }

    fn check_room(
        &mut self,
        slot: Slot,
        added: usize,
        removed: usize,
    ) -> Result<(), SubscribeError> {
        let limit = self.limits.patterns_per_client;
        let fits = self.client(slot).patterns + added - removed <= limit;
        fits.then_some(()).ok_or(SubscribeError::Patterns(limit))
    }

    fn attach(
        &mut self,
        slot: Slot,
        sid: &[u8],
        target: TargetId,
        interest: &Interest,
    ) -> Result<(), SubscribeError> {
        let listeners = &self.client(slot).listeners;
        let is_full = listeners.len() >= LISTENERS_MAX && !listeners.contains_key(sid);
        let egress = self.routing.targets.get(target).egress();
        let is_plain_link = egress.is_link() && !egress.has(Egress::GROUPED);
        match interest {
            Interest::Losses if is_full => return Err(SubscribeError::Listeners),
            // It stands for all of a link's interest that there is no room for.
            Interest::Labels(all) if is_plain_link && *all == [[Step::Rest]] => {}
            Interest::Labels(_) if self.builder.is_full() => return Err(MatcherFull::Memory.into()),
            _ => {}
        }
        self.try_attach(slot, sid, target, interest)
    }

    fn try_attach(
        &mut self,
        slot: Slot,
        sid: &[u8],
        target: TargetId,
        interest: &Interest,
    ) -> Result<(), SubscribeError> {
        self.changed = true;
        match interest {
            Interest::Labels(alternatives) => self.builder.insert(alternatives, target)?,
            Interest::Losses => {
                *self.client(slot).listeners.entry(sid.into()).or_default() += 1;
                self.listeners_changed.insert(slot);
            }
        }
        self.client(slot).patterns += 1;
        self.attached += 1;
        self.patterns += 1;
        Ok(())
    }
}
