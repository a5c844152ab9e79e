//! The local members of a queue group on one subject, which the trie holds as one value.
//!
//! That value is the target of a set. A producer finds the set in its snapshot and draws a member
//! by index, so a message costs the same however many there are. A member that is alone on its
//! subject needs no set, and the trie holds its own target.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::by_slot::BySlot;
use super::groups::{GroupNumber, Groups};
use super::interest::Interest;
use super::subscription::Subscription;
use super::target::{Egress, Target, TargetId, TargetPool, Targets};
use super::trie::Builder;
use crate::label::Step;

/// A change to a published set copies one chunk, and a pointer for each of the others.
const CHUNK_MEMBERS: usize = 512;
/// A smaller set is quickly searched for a member that has not ended.
const PURGED_MEMBERS_MIN: usize = 64;
/// What is kept for a member beside its subject, at most.
const MEMBER_BYTES: usize = 256;

/// One version of a set's members.
#[derive(Clone, Default)]
pub(super) struct MemberSet {
    chunks: Vec<Arc<Vec<TargetId>>>,
    len: usize,
}

impl MemberSet {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> TargetId {
        self.chunks[index / CHUNK_MEMBERS][index % CHUNK_MEMBERS]
    }

    fn iter(&self) -> impl Iterator<Item = TargetId> {
        self.chunks.iter().flat_map(|chunk| chunk.iter().copied())
    }

    fn push(&mut self, member: TargetId) {
        self.chunks.resize_with((self.len + 1).div_ceil(CHUNK_MEMBERS), Arc::default);
        Arc::make_mut(&mut self.chunks[self.len / CHUNK_MEMBERS]).push(member);
        self.len += 1;
    }

    /// Returns the member that takes the index over, unless it was the last.
    fn swap_remove(&mut self, index: usize) -> Option<TargetId> {
        self.len -= 1;
        let last = Arc::make_mut(&mut self.chunks[self.len / CHUNK_MEMBERS]).pop()?;
        self.chunks.truncate(self.len.div_ceil(CHUNK_MEMBERS));
        (index < self.len).then(|| {
            Arc::make_mut(&mut self.chunks[index / CHUNK_MEMBERS])[index % CHUNK_MEMBERS] = last;
            last
        })
    }
}

/// One version of all sets, by their numbers. A clone is cheap.
#[derive(Clone, Default)]
pub(super) struct MemberSets(BySlot<MemberSet>);

impl MemberSets {
    /// The set that a target stands for, if it does and that has members.
    #[inline]
    pub(super) fn of(&self, target: &Target) -> Option<&MemberSet> {
        let set = target.egress().is_member_set().then(|| self.0.get(number_of(target)));
        set.flatten().filter(|set| set.len > 0)
    }

    /// Replaces each set among `ids` with up to `members_max` of those that `keep` accepts.
    pub(super) fn expand(
        &self,
        targets: &Targets,
        ids: &mut Vec<TargetId>,
        members_max: usize,
        mut keep: impl FnMut(TargetId) -> bool,
    ) {
        for index in (0..ids.len()).rev() {
            let target = targets.get(ids[index]);
            if target.egress().is_member_set() {
                ids.swap_remove(index);
                if let Some(set) = self.of(target) {
                    ids.extend(set.iter().filter(|&id| keep(id)).take(members_max));
                }
            }
        }
    }
}

/// A queue group's local members on one subject. One that has ended stays until the removal queue
/// comes to it, and producers pass it over.
enum Members {
    One(TargetId),
    Set(Box<SetRecord>),
}

struct SetRecord {
    target: TargetId,
    /// Each member's index in the set.
    indexes: HashMap<TargetId, u32, ahash::RandomState>,
    /// Those, and the ones that were [purged](Memberships::purge) and have yet to leave.
    members: usize,
}

/// Keeps the sets. The control thread owns it.
#[derive(Default)]
pub(super) struct Memberships {
    by_subject: HashMap<(GroupNumber, Box<[u8]>), Members, ahash::RandomState>,
    /// Members that stayed in the trie, because there was no target for a set.
    strays: HashSet<TargetId>,
    sets: MemberSets,
    free_numbers: Vec<u32>,
    numbers_used: u32,
}

impl Memberships {
    pub(super) fn sets(&self) -> &MemberSets {
        &self.sets
    }

    pub(super) fn shrink(&mut self) {
        self.by_subject.shrink_to(2 * self.by_subject.len());
        for members in self.by_subject.values_mut() {
            if let Members::Set(record) = members {
                record.indexes.shrink_to(2 * record.indexes.len());
            }
        }
        if self.free_numbers.len() == self.numbers_used as usize {
            (self.sets, self.free_numbers, self.numbers_used) = Default::default();
        }
    }

    /// Takes a subscription that has just entered the trie. If its group has other local members
    /// on its subject, it leaves the trie for their set.
    pub(super) fn join(
        &mut self,
        (subscription, interest): (&Subscription, &Interest),
        (builder, groups): (&mut Builder, &mut Groups),
        (pool, targets): (&mut TargetPool, &Targets),
    ) {
        let (Some(key), Interest::Labels(steps)) = (key_of(subscription, targets), interest) else {
            return;
        };
        let (group, member) = (key.0, subscription.target);
        builder.charge(MEMBER_BYTES + key.1.len());
        let members = match self.by_subject.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Members::One(member));
                return;
            }
        };
        let mut joining = [None, Some(member)];
        if let Members::One(first) = *members {
            let Some(target) = pool.create(targets, Egress::MEMBER_SET, group, b"") else {
                self.strays.insert(member);
                return;
            };
            // Producers read the group's name through the set, even once all its members have ended.
            groups.join(subscription.queue_group().unwrap_or_default(), false, (pool, targets));
            let number = self.free_numbers.pop().unwrap_or(self.numbers_used);
            self.numbers_used = self.numbers_used.max(number + 1);
            targets.get(target).set_words([number.into(), 0]);
            self.sets.0.set(number, Some(Arc::default()));
            builder.insert(steps, target).expect("the pattern is in the trie already");
            let record = SetRecord { target, indexes: HashMap::default(), members: 0 };
            (*members, joining[0]) = (Members::Set(Box::new(record)), Some(first));
        }
        let Members::Set(record) = members else { unreachable!("it was made above") };
        let set = self.sets.0.make_mut(number_of(targets.get(record.target)));
        for member in joining.into_iter().flatten() {
            builder.remove(steps, member);
            record.indexes.insert(member, set.len() as u32);
            record.members += 1;
            set.push(member);
        }
    }

    /// Takes the subject of a subscription that has ended out of the trie, or the subscription out
    /// of its set. Adds to `unnamed` what a set that ends with it leaves unused.
    pub(super) fn remove(
        &mut self,
        (subscription, steps): (&Subscription, &[Vec<Step>]),
        (builder, groups): (&mut Builder, &mut Groups),
        targets: &Targets,
        unnamed: &mut Vec<TargetId>,
    ) {
        let member = subscription.target;
        let Some(key) = key_of(subscription, targets) else { return builder.remove(steps, member) };
        builder.refund(MEMBER_BYTES + key.1.len());
        if self.strays.remove(&member) {
            return builder.remove(steps, member);
        }
        let Entry::Occupied(mut entry) = self.by_subject.entry(key) else {
            unreachable!("every other member has an entry")
        };
        let Members::Set(record) = entry.get_mut() else {
            entry.remove();
            return builder.remove(steps, member);
        };
        let number = number_of(targets.get(record.target));
        if let Some(index) = record.indexes.remove(&member) {
            let moved = self.sets.0.make_mut(number).swap_remove(index as usize);
            record.indexes.extend(moved.map(|moved| (moved, index)));
        }
        record.members -= 1;
        if record.members == 0 {
            builder.remove(steps, record.target);
            self.sets.0.set(number, None);
            self.free_numbers.push(number);
            // A set may begin with an ended member of a group whose number has been reused. That
            // one is removed first, so the last has the name.
            let name = subscription.queue_group().unwrap_or_default();
            unnamed.extend(groups.leave(name, false, targets).into_iter().chain([record.target]));
            entry.remove();
        }
    }

    /// Drops the ended members of each large set that has many. Until their turns came, a producer
    /// would have to search the set for every message.
    pub(super) fn purge(&mut self, targets: &Targets) {
        let is_live = |id: &TargetId| !targets.get(*id).egress().has(Egress::DEAD);
        for members in self.by_subject.values_mut() {
            if let Members::Set(record) = members
                && record.indexes.len() >= PURGED_MEMBERS_MIN
                && let number = number_of(targets.get(record.target))
                && let Some(old) = self.sets.0.get(number)
                && old.iter().filter(is_live).count() < old.len() - old.len() / 4
            {
                let mut set = MemberSet::default();
                old.iter().filter(is_live).for_each(|member| set.push(member));
                record.indexes = set.iter().zip(0..).collect();
                self.sets.0.set(number, Some(Arc::new(set)));
            }
        }
    }
}

/// `None` unless it is a local member of a queue group.
fn key_of(subscription: &Subscription, targets: &Targets) -> Option<(GroupNumber, Box<[u8]>)> {
    let target = targets.get(subscription.target);
    let is_local_member = target.egress().has(Egress::GROUPED) && !target.egress().is_link();
    is_local_member.then(|| (target.group(), subscription.subject.clone()))
}

#[inline]
fn number_of(set: &Target) -> u32 {
    set.words()[0] as u32
}
