//! Clients in the engine's own process: the library's subscribers, and the recorders of streams.
//!
//! Their calls wait for the control thread, which never waits for them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam::utils::CachePadded;

use super::inbox::{Batch, SharedInbox};
use super::local_slow_path::LocalSlowPath;
use crate::error::Error;
use crate::label::{Pattern, PatternLimits};
use crate::mailbox::{Done, Mailbox};
use crate::ring::{Fabric, Slot};
use crate::router::{Edit, Order, SubscribeOptions, TargetKind, Watch};
use crate::supervisor::{Supervisor, lock};

/// To the control thread, which answers once the change holds on every thread.
pub(crate) enum LocalCommand {
    Open {
        kind: TargetKind,
        done: Done<(Slot, SharedInbox)>,
    },
    Edit {
        slot: Slot,
        tag: String,
        edit: Edit,
        options: SubscribeOptions,
        done: Done<Vec<Order>>,
    },
    /// Replaces a recorder's patterns. The answer is the first generation of the trie with them.
    #[cfg_attr(not(feature = "streams"), expect(dead_code))]
    Record {
        slot: Slot,
        patterns: Vec<Pattern>,
        done: Done<u64>,
    },
    /// Is answered once every batch that a producer had begun is committed.
    #[cfg_attr(not(feature = "streams"), expect(dead_code))]
    AwaitBatches {
        done: Done<()>,
    },
    List {
        slot: Slot,
        tag: String,
        done: Done<Vec<String>>,
    },
    Close {
        slot: Slot,
    },
    #[cfg_attr(not(feature = "streams"), expect(dead_code))]
    Watch {
        watch: Arc<Watch>,
        done: Done<()>,
    },
    #[cfg_attr(not(feature = "streams"), expect(dead_code))]
    Unwatch {
        watch: Arc<Watch>,
    },
}

/// What the intervals of the library's subscribers have done, on any thread.
#[derive(Default)]
pub(crate) struct ThrottledCounters {
    pub skipped: AtomicU64,
    pub unthrottled: AtomicU64,
}

/// What every local client is handed.
pub(crate) struct Context {
    pub pattern_limits: PatternLimits,
    pub fabric: Arc<Fabric>,
    pub slow_path: Arc<LocalSlowPath>,
    /// The messages that they have taken, on any thread.
    pub delivered: Arc<CachePadded<AtomicU64>>,
    pub throttled: Arc<ThrottledCounters>,
    pub control: Mailbox<LocalCommand>,
    pub supervisor: Supervisor,
}

impl Context {
    pub(crate) fn ask<T>(&self, command: impl FnOnce(Done<T>) -> LocalCommand) -> Result<T, Error> {
        self.control.ask(&self.supervisor, command)
    }
}

/// A slot with one subscription, whose patterns have tags. Dropping it frees the slot.
pub(crate) struct LocalClient {
    pub context: Arc<Context>,
    pub slot: Slot,
    pub inbox: SharedInbox,
}

impl LocalClient {
    pub(crate) fn open(context: &Arc<Context>, kind: TargetKind) -> Result<Self, Error> {
        let (slot, inbox) = context.ask(|done| LocalCommand::Open { kind, done })?;
        Ok(Self { context: Arc::clone(context), slot, inbox })
    }

    pub(crate) fn edit(&self, tag: &str, edit: Edit) -> Result<(), Error> {
        self.edit_with(tag, edit, SubscribeOptions::new()).map(drop)
    }

    pub(crate) fn edit_with(
        &self,
        tag: &str,
        edit: Edit,
        options: SubscribeOptions,
    ) -> Result<Vec<Order>, Error> {
        let (slot, tag) = (self.slot, tag.to_owned());
        self.context.ask(|done| LocalCommand::Edit { slot, tag, edit, options, done })
    }

    pub(crate) fn list(&self, tag: &str) -> Result<Vec<String>, Error> {
        let (slot, tag) = (self.slot, tag.to_owned());
        self.context.ask(|done| LocalCommand::List { slot, tag, done })
    }

    /// The bytes that it has yet to take, on both paths.
    pub(crate) fn lag_bytes(&self) -> usize {
        let fabric = &self.context.fabric;
        let deferred = fabric.is_detached(self.slot).then(|| lock(&self.inbox).deferred_bytes());
        fabric.ring_bytes(self.slot) + deferred.unwrap_or(0)
    }

    /// Asks to be told of the next message, on either path. Look once more before sleeping.
    pub(crate) fn arm(&self) {
        self.context.fabric.arm(self.slot);
        // A detachment that begins later wakes it.
        if self.context.fabric.is_detached(self.slot) {
            self.context.slow_path.arm(self.slot);
        }
    }

    /// Refills an empty batch, unless nothing is committed.
    pub(crate) fn refill(&self, batch: &mut Batch) {
        let taken = lock(&self.inbox).refill(batch);
        if taken > 0 {
            self.context.delivered.fetch_add(taken, Relaxed);
        }
    }
}

impl Drop for LocalClient {
    fn drop(&mut self) {
        self.context.control.send(LocalCommand::Close { slot: self.slot });
    }
}
