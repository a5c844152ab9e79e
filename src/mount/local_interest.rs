//! Every pattern that anyone here has, so that a connection made later can be told of them.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use ahash::HashMap;

use crate::label::Step;
use crate::link::Probe;

pub(super) type Steps = Arc<[Step]>;

#[derive(Default)]
pub(super) struct LocalInterest {
    /// Of the mounts that this server's messages can reach.
    probes: HashMap<Steps, usize>,
    patterns: HashMap<Steps, usize>,
}

impl LocalInterest {
    /// Returns whether this was the pattern's first holder, or its last.
    pub(super) fn count(&mut self, steps: &Steps, begins: bool) -> bool {
        let is_probe = Probe::recognise(steps).is_some();
        let counts = if is_probe { &mut self.probes } else { &mut self.patterns };
        match (counts.entry(Arc::clone(steps)), begins) {
            (Entry::Vacant(entry), true) => _ = entry.insert(1),
            (Entry::Occupied(entry), false) if *entry.get() == 1 => _ = entry.remove(),
            (Entry::Occupied(mut entry), _) => {
                *entry.get_mut() = if begins { entry.get() + 1 } else { entry.get() - 1 };
                return false;
            }
            (Entry::Vacant(_), false) => return false,
        }
        true
    }

    pub(super) fn probes(&self) -> impl Iterator<Item = &Steps> {
        self.probes.keys()
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &Steps> {
        self.patterns.keys()
    }
}
