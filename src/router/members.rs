//! The local members of a queue group on one subject, which the trie holds as one value.
//!
//! That value is the target of a set. A producer finds the set in its snapshot and draws a member
//! by index, so a message costs the same however many there are. A member that is alone on its
//! subject needs no set, and the trie holds its own target.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::by_slot::BySlot;
use super::groups::GroupNumber;
use super::interest::Interest;
use super::subscription::Subscription;
use super::target::{Egress, Target, TargetId, TargetPool, Targets};
use super::trie::Builder;

/// A change to a published set copies one chunk, and a pointer for each of the others.
const CHUNK_MEMBERS: usize = 512;
/// What is kept for a member beside its subject, at most.
const MEMBER_BYTES: usize = 256;

/// One version of a set's members. It is never empty.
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
    /// The set that a target stands for, if it does.
    #[inline]
    pub(super) fn of(&self, target: &Target) -> Option<&MemberSet> {
        // The number of a set that has ended may be another's by now.
        let egress = target.egress();
        let is_live_set = egress.is_member_set() && !egress.has(Egress::DEAD);
        is_live_set.then(|| self.0.get(number_of(target))).flatten()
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

/// What the trie still holds for the subject of a subscription that has ended.
#[derive(Clone, Copy, Default)]
pub(super) enum Leftover {
    #[default]
    OwnTarget,
    /// It was in a set that has other members.
    Nothing,
    /// It was this set's last member.
    Set(TargetId),
}

/// A queue group's local members on one subject.
enum Members {
    One(TargetId),
    /// The set's target, and each member's index in the set.
    Set(TargetId, Box<Indexes>),
}

type Indexes = HashMap<TargetId, u32, ahash::RandomState>;

/// Keeps the sets. The control thread owns it.
#[derive(Default)]
pub(super) struct Memberships {
    by_subject: HashMap<(GroupNumber, Box<[u8]>), Members, ahash::RandomState>,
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
            if let Members::Set(_, indexes) = members {
                indexes.shrink_to(2 * indexes.len());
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
        subscription: &Subscription,
        interest: &Interest,
        builder: &mut Builder,
        (pool, targets): (&mut TargetPool, &Targets),
    ) {
        let (Some(key), Interest::Labels(steps)) = (key_of(subscription, targets), interest) else {
            return;
        };
        let (group, member, bytes) = (key.0, subscription.target, MEMBER_BYTES + key.1.len());
        let members = match self.by_subject.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Members::One(member));
                return builder.charge(bytes);
            }
        };
        let mut joining = [None, Some(member)];
        if let Members::One(first) = *members {
            // Without a target to spare the member stays in the trie, which is slower but right.
            let Some(id) = pool.create(targets, Egress::MEMBER_SET, group, b"") else { return };
            let number = self.free_numbers.pop().unwrap_or(self.numbers_used);
            self.numbers_used = self.numbers_used.max(number + 1);
            targets.get(id).set_words([number.into(), 0]);
            self.sets.0.set(number, Some(Arc::default()));
            builder.insert(steps, id).expect("the pattern is in the trie already");
            (*members, joining[0]) = (Members::Set(id, Box::default()), Some(first));
        }
        let Members::Set(id, indexes) = members else { unreachable!("it was made above") };
        let set = self.sets.0.make_mut(number_of(targets.get(*id)));
        for member in joining.into_iter().flatten() {
            builder.remove(steps, member);
            indexes.insert(member, set.len() as u32);
            set.push(member);
        }
        builder.charge(bytes);
    }

    /// Takes a subscription out of its set, if it is in one.
    pub(super) fn leave(
        &mut self,
        subscription: &Subscription,
        builder: &mut Builder,
        targets: &Targets,
    ) -> Leftover {
        let Some(key) = key_of(subscription, targets) else { return Leftover::OwnTarget };
        let (member, bytes) = (subscription.target, MEMBER_BYTES + key.1.len());
        let leftover = match self.by_subject.get_mut(&key) {
            Some(Members::One(only)) if *only == member => Leftover::OwnTarget,
            Some(Members::Set(id, indexes)) => {
                let Some(index) = indexes.remove(&member) else { return Leftover::OwnTarget };
                let (target, number) = (targets.get(*id), number_of(targets.get(*id)));
                let moved = self.sets.0.make_mut(number).swap_remove(index as usize);
                indexes.extend(moved.map(|moved| (moved, index)));
                if indexes.is_empty() {
                    target.add_flags(Egress::DEAD);
                    self.sets.0.set(number, None);
                    self.free_numbers.push(number);
                    Leftover::Set(*id)
                } else {
                    Leftover::Nothing
                }
            }
            _ => return Leftover::OwnTarget,
        };
        if !matches!(leftover, Leftover::Nothing) {
            self.by_subject.remove(&key);
        }
        builder.refund(bytes);
        leftover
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
