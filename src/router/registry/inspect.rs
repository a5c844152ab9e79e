//! Copies of subscriptions, for the monitor. Changes wait meanwhile, so each answer is bounded.

use std::ops::Range;

use super::Registry;
use crate::ring::Slot;
use crate::router::subscription::Subscription;
use crate::router::target::{Egress, TargetId, TargetKind};

/// What a pattern takes beside its text.
const PATTERN_OVERHEAD_BYTES: usize = 48;

pub(crate) struct SubscriptionView {
    pub(crate) slot: Slot,
    pub(crate) kind: TargetKind,
    pub(crate) sid: String,
    pub(crate) subject: String,
    pub(crate) queue_group: Option<String>,
    /// What it has matched. A link's are not counted.
    pub(crate) messages: u64,
    /// The number of messages after which it ends.
    pub(crate) limit: Option<u64>,
    pub(crate) is_detached: bool,
    pub(crate) has_interval: bool,
    pub(crate) pattern_count: usize,
    /// Those of its patterns that were asked for and had room, by tag.
    pub(crate) tags: Vec<(String, Vec<String>)>,
}

/// A subscription that has not ended, by its place in the table of targets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Found {
    pub(crate) slot: Slot,
    target: TargetId,
}

/// Which of each subscription's tagged patterns to copy, and the room that is left in the answer.
pub(crate) struct Allowance {
    wanted: Range<usize>,
    patterns_left: usize,
    pub(crate) bytes_left: usize,
}

impl Allowance {
    /// For the texts of one answer. The subscription that reaches it is the last.
    pub(crate) const BYTES_MAX: usize = 4 << 20;

    pub(crate) fn new(wanted: Range<usize>, patterns_max: usize, bytes_max: usize) -> Self {
        Self { wanted, patterns_left: patterns_max, bytes_left: bytes_max }
    }
}

impl Registry {
    /// The subscriptions that match a label, on either path and whatever their users may receive,
    /// in order of slot.
    pub(crate) fn find_matches(&mut self, label: &[u8]) -> Vec<Found> {
        let (targets, mut ids) = (&self.routing.targets, Vec::new());
        let tries = [Some(self.builder.trie()), self.detached.trie()];
        tries.iter().flatten().for_each(|trie| self.walk.add_values(trie, label, &mut ids));
        self.memberships.sets().expand(targets, &mut ids, usize::MAX, |_| true);
        let found = ids.into_iter().filter_map(|id| {
            let (target, egress) = (targets.get(id), targets.get(id).egress());
            let is_live = !egress.has(Egress::DEAD) && !target.is_spent();
            is_live.then(|| Found { slot: egress.slot(), target: id })
        });
        let mut found: Vec<_> = found.collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    pub(crate) fn view(&self, found: Found, room: &mut Allowance) -> Option<SubscriptionView> {
        let mut sid = Vec::new();
        self.routing.targets.copy_sid(found.target, &mut sid);
        let subscription = self.clients.get(&found.slot)?.subscriptions.get(&sid[..])?;
        Some(self.copy(found.slot, &sid, subscription, room))
    }

    /// Part of a client's subscriptions. Their order holds for as long as it adds and ends none.
    pub(crate) fn views(
        &self,
        slot: Slot,
        wanted: Range<usize>,
        room: &mut Allowance,
    ) -> Vec<SubscriptionView> {
        let Some(client) = self.clients.get(&slot) else { return Vec::new() };
        let subscriptions = client.subscriptions.iter().skip(wanted.start).take(wanted.len());
        let copies = subscriptions.map_while(|(sid, subscription)| {
            (room.bytes_left > 0).then(|| self.copy(slot, sid, subscription, room))
        });
        copies.collect()
    }

    fn copy(
        &self,
        slot: Slot,
        sid: &[u8],
        subscription: &Subscription,
        room: &mut Allowance,
    ) -> SubscriptionView {
        let (target, extras) =
            (self.routing.targets.get(subscription.target), subscription.extras.as_deref());
        let (kind, limit) = (target.egress().kind(), extras.map_or(0, |extras| extras.limit));
        let tags = copy_tags(subscription, room);
        let texts = [sid, &subscription.subject, subscription.queue_group().unwrap_or_default()];
        room.bytes_left = room.bytes_left.saturating_sub(texts.iter().map(|it| it.len()).sum());
        SubscriptionView {
            slot,
            kind,
            sid: text(sid),
            subject: text(&subscription.subject),
            queue_group: subscription.queue_group().map(text),
            messages: if kind == TargetKind::Link { 0 } else { target.deliveries(limit) },
            limit: (limit > 0).then_some(limit.cast_unsigned()),
            is_detached: subscription.detachment != 0,
            has_interval: subscription.is_throttled(),
            pattern_count: extras.map_or(0, |extras| extras.tagged_patterns),
            tags,
        }
    }
}

fn copy_tags(subscription: &Subscription, room: &mut Allowance) -> Vec<(String, Vec<String>)> {
    let (mut to_skip, mut to_take, mut tags) =
        (room.wanted.start, room.wanted.len().min(room.patterns_left), Vec::new());
    for (tag, texts) in subscription.extras.iter().flat_map(|extras| &extras.tags) {
        if to_take == 0 || room.bytes_left == 0 {
            break;
        }
        if to_skip >= texts.len() {
            to_skip -= texts.len();
            continue;
        }
        let copies =
            texts.iter().skip(std::mem::take(&mut to_skip)).take(to_take).map_while(|it| {
                let has_room = room.bytes_left > 0;
                room.bytes_left = room.bytes_left.saturating_sub(PATTERN_OVERHEAD_BYTES + it.len());
                has_room.then(|| it.to_string())
            });
        let copies: Vec<_> = copies.collect();
        to_take -= copies.len();
        room.patterns_left -= copies.len();
        room.bytes_left = room.bytes_left.saturating_sub(tag.len());
        tags.push((text(tag), copies));
    }
    tags
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
