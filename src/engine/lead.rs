//! Keeps a receiver from filling the pool faster than the workers can look at it.
//!
//! Until a worker has written to its clients, nobody knows which of them read, so a pool that
//! filled meanwhile would cost them all their messages. The feed waits in the history instead.

use std::sync::Arc;

use crossbeam::utils::CachePadded;

use crate::counter::Counter;
use crate::ring::{Fabric, Lane};
use crate::router::Router;

/// The round that is under way may have begun too early.
const ROUNDS_TO_COVER: u64 = 2;

/// For each thread of the dataplane, how many rounds of writes it has ended.
pub(super) type Rounds = Arc<[CachePadded<Counter>]>;

pub(super) struct Lead {
    rounds: Rounds,
    lane: Lane,
    /// The rounds, and the blocks that the router had taken, when its present allowance began.
    rounds_before: Box<[u64]>,
    blocks_before: u64,
}

impl Lead {
    pub(super) fn new(rounds: &Rounds, lane: Lane) -> Self {
        let rounds_before = vec![0; rounds.len()].into();
        Self { rounds: Arc::clone(rounds), lane, rounds_before, blocks_before: 0 }
    }

    #[inline]
    pub(super) fn note_round(&self) {
        self.rounds[self.lane].add(1);
    }

    /// Whether the router must wait for another thread's writes, which it then asks for. It never
    /// must while half of the pool is free.
    #[inline]
    pub(super) fn is_too_long(&mut self, router: &Router, fabric: &Fabric) -> bool {
        if router.blocks_taken() - self.blocks_before < u64::from(fabric.blocks() / 16) {
            return false;
        }
        let is_behind = |&lane: &Lane| {
            lane != self.lane
                && self.rounds[lane].get() < self.rounds_before[lane] + ROUNDS_TO_COVER
        };
        let behind = (0..self.rounds.len()).find(is_behind).filter(|_| fabric.is_pool_half_full());
        match behind {
            Some(lane) => fabric.wake_queues()[lane].doorbell.ring(),
            None => {
                let rounds = self.rounds_before.iter_mut().zip(&*self.rounds);
                rounds.for_each(|(before, now)| *before = now.get());
                self.blocks_before = router.blocks_taken();
            }
        }
        behind.is_some()
    }
}
