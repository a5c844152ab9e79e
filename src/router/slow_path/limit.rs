//! `UNSUB` limits that come while a subscription is detached.
//!
//! Until the scan has caught up, nobody knows how many messages such a subscription has matched, so
//! a producer could not tell when to stop. It therefore stays on the slow path, which counts its
//! matches in the same target as the producers do.

use std::sync::Arc;

use crate::router::table::RoutingTable;
use crate::router::target::TargetId;

/// A target with a limit. The registry does not reuse it while the slow path shares this.
pub(in crate::router) struct LimitedTarget {
    pub(in crate::router) routing: Arc<RoutingTable>,
    pub(in crate::router) id: TargetId,
}

pub(in crate::router) struct Limit {
    target: Arc<LimitedTarget>,
    /// How many of its member's messages the target has counted.
    counted: u64,
    /// It may have so many of them, from the first.
    granted: u64,
}

impl Limit {
    pub(in crate::router) fn new(target: Arc<LimitedTarget>) -> Box<Self> {
        Box::new(Self { target, counted: 0, granted: 0 })
    }

    /// Takes how many messages its member has matched in all, and how many of those it has passed.
    /// Returns how many more are now known to be past the limit.
    pub(super) fn count(&mut self, matched: u64, passed: u64) -> u64 {
        let surplus = self.counted - self.granted;
        let new = matched - std::mem::replace(&mut self.counted, matched);
        if new > 0 {
            let LimitedTarget { routing, id } = &*self.target;
            let target = routing.targets.get(*id);
            self.granted += target.claim_deliveries(new);
            if target.is_spent() {
                routing.spent.insert(*id);
                routing.control.ring();
            }
        }
        // It may have passed them before it had a limit.
        if self.counted == new {
            self.granted = self.granted.max(passed);
        }
        self.counted - self.granted - surplus
    }

    /// How many more it may have, once its member has passed so many.
    pub(super) fn left(&self, passed: u64) -> u64 {
        self.granted.saturating_sub(passed)
    }
}
