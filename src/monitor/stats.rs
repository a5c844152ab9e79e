//! Everything that an engine counts. Reading it takes nothing from the threads that write it:
//! no receiver or worker ever waits for one of these locks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crossbeam::utils::CachePadded;

use super::inquiry::Inquiry;
use super::latency::Latency;
use crate::client::local::ThrottledCounters;
use crate::client::{ClientStats, Departure, RefusedCounters, ServerInfo, Traffic};
use crate::counter::Counter;
use crate::feed::FeedList;
use crate::history::History;
use crate::link::stats::LinksStats;
use crate::mailbox::Mailbox;
use crate::mount::stats::MountList;
use crate::relay::stats::RelayList;
use crate::ring::Fabric;
use crate::router::{LastValues, LastValuesCounters, RouterCounters, RoutingTable};
use crate::stream::stats::StoreStats;
use crate::supervisor::{Supervisor, lock};

const DEPARTURES_KEPT: usize = 256;

#[derive(Default)]
pub(crate) struct ControlCounters {
    /// Connections and in-process subscribers.
    pub(crate) clients: Counter,
    pub(crate) accepted: Counter,
    pub(crate) closed_by_peer: Counter,
    pub(crate) closed_slow: Counter,
    pub(crate) closed_for_violation: Counter,
    pub(crate) closed_stale: Counter,
    pub(crate) closed_lame_duck: Counter,
    pub(crate) closed_revoked: Counter,
    pub(crate) refused_changes: Counter,
    pub(crate) reloads: Counter,
    /// Clients that are on the slow path now, and the times that one has been put there.
    pub(crate) detached: Counter,
    /// The feeds that are left to a senior twin now.
    pub(crate) standing_by: Counter,
    pub(crate) detachments: Counter,
    pub(crate) patterns: Counter,
    pub(crate) trie_bytes: Counter,
    pub(crate) generations: Counter,
    /// From taking up a batch of changes to publishing it: the last, the longest, and the sum.
    pub(crate) publish_nanos: Counter,
    pub(crate) publish_nanos_max: Counter,
    pub(crate) publish_nanos_sum: Counter,
    /// Messages dropped from the backlogs of subscribers, and of clients that have gone.
    pub(crate) dropped: Counter,
}

pub(crate) struct Stats {
    pub(crate) server: Arc<ServerInfo>,
    pub(crate) feeds: Arc<FeedList>,
    /// By id. The control thread waits for this lock, so hold it only to copy the list.
    pub(crate) clients: Mutex<BTreeMap<u64, Arc<ClientStats>>>,
    /// Oldest first.
    pub(super) departures: Mutex<VecDeque<Departure>>,
    pub(crate) links: Arc<LinksStats>,
    pub(crate) store: Arc<StoreStats>,
    pub(crate) mounts: Arc<MountList>,
    pub(crate) relays: RelayList,
    pub(crate) last_values: Arc<LastValuesCounters>,
    pub(crate) latency: Mutex<Latency>,
    /// By lane.
    pub(crate) routers: Vec<Arc<RouterCounters>>,
    /// What the library's subscribers matched and lost while they were detached.
    pub(crate) local_slow_path: Arc<RouterCounters>,
    /// By lane.
    pub(crate) workers: Vec<CachePadded<Traffic>>,
    pub(crate) control: CachePadded<ControlCounters>,
    pub(crate) refused: Arc<RefusedCounters>,
    /// Messages taken by in-process subscribers, on any thread.
    pub(crate) delivered_locally: Arc<CachePadded<AtomicU64>>,
    pub(crate) throttled_locally: Arc<ThrottledCounters>,
    /// Reloads that have failed, and whether the last one did.
    pub(crate) reload_failures: Counter,
    pub(crate) has_reload_failed: AtomicBool,
    /// When the last one that succeeded ended.
    pub(crate) reloaded: Mutex<Option<Instant>>,
    pub(crate) may_show_subscriptions: AtomicBool,
    pub(super) inquiries: Mailbox<Inquiry>,
    pub(super) fabric: Arc<Fabric>,
    pub(super) history: Arc<History>,
    pub(super) values: Option<Arc<LastValues>>,
    pub(super) supervisor: Supervisor,
}

impl Stats {
    pub(crate) fn new(
        server: Arc<ServerInfo>,
        routing: &RoutingTable,
        lanes: usize,
        inquiries: Mailbox<Inquiry>,
        supervisor: Supervisor,
    ) -> Self {
        Self {
            server,
            feeds: Arc::default(),
            clients: Mutex::default(),
            departures: Mutex::default(),
            links: Arc::default(),
            store: Arc::default(),
            mounts: Arc::default(),
            relays: RelayList::default(),
            last_values: routing
                .last_values
                .as_ref()
                .map(|it| it.counters.clone())
                .unwrap_or_default(),
            latency: Mutex::default(),
            routers: (0..lanes).map(|_| Arc::default()).collect(),
            local_slow_path: Arc::default(),
            workers: (0..lanes).map(|_| CachePadded::default()).collect(),
            control: CachePadded::default(),
            refused: Default::default(),
            delivered_locally: Arc::default(),
            throttled_locally: Arc::default(),
            reload_failures: Counter::default(),
            has_reload_failed: AtomicBool::new(false),
            reloaded: Mutex::default(),
            values: routing.last_values.clone(),
            may_show_subscriptions: AtomicBool::new(false),
            inquiries,
            fabric: Arc::clone(&routing.fabric),
            history: Arc::clone(&routing.history),
            supervisor,
        }
    }

    pub(crate) fn note_departure(&self, departure: Departure) {
        let mut departures = lock(&self.departures);
        if departures.len() == DEPARTURES_KEPT {
            departures.pop_front();
        }
        departures.push_back(departure);
    }

    pub(super) fn shows_subscriptions(&self) -> bool {
        self.may_show_subscriptions.load(Relaxed)
    }
}
