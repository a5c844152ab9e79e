//! Numbers for the names of queue groups, which is how producers tell them apart.
//!
//! Links name groups on the wire, so producers must be able to read a name. Each group has a
//! target that no trie holds, whose sid is the name, and its number is one more than that target's.

use std::collections::HashMap;

use super::target::{TargetId, TargetPool, Targets};

/// Never 0, which stands for no group.
pub(super) type GroupNumber = u32;

struct Group {
    name_target: TargetId,
    members: u32,
    /// Those that are clients, not links.
    local_members: u32,
}

#[derive(Default)]
pub(super) struct Groups(HashMap<Box<[u8]>, Group>);

impl Groups {
    /// `None` if the targets have run out.
    pub(super) fn join(
        &mut self,
        name: &[u8],
        is_local: bool,
        (pool, targets): (&mut TargetPool, &Targets),
    ) -> Option<GroupNumber> {
        if !self.0.contains_key(name) {
            let name_target = pool.create(targets, (0, 0), 0, name)?;
            self.0.insert(name.into(), Group { name_target, members: 0, local_members: 0 });
        }
        let group = self.0.get_mut(name)?;
        group.members += 1;
        group.local_members += u32::from(is_local);
        targets.get(group.name_target).set_words([group.local_members.into(), 0]);
        Some(group.name_target + 1)
    }

    pub(super) fn shrink(&mut self) {
        self.0.shrink_to(2 * self.0.len());
    }

    /// After the last member, returns a target to recycle once no producer can read it.
    pub(super) fn leave(
        &mut self,
        name: &[u8],
        is_local: bool,
        targets: &Targets,
    ) -> Option<TargetId> {
        let group = self.0.get_mut(name)?;
        group.members -= 1;
        group.local_members -= u32::from(is_local);
        targets.get(group.name_target).set_words([group.local_members.into(), 0]);
        if group.members > 0 { None } else { self.0.remove(name).map(|group| group.name_target) }
    }
}

/// Replaces the contents of `name`.
pub(super) fn copy_name(targets: &Targets, group: GroupNumber, name: &mut Vec<u8>) {
    targets.copy_sid(group - 1, name);
}

pub(super) fn has_local_members(targets: &Targets, group: GroupNumber) -> bool {
    targets.get(group - 1).words()[0] > 0
}
