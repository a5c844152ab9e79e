//! What the engine's own threads and handles have in common. A feature never sees it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::commands::Command;
use super::publisher::PublisherLanes;
use super::tasks::TaskWakers;
use crate::auth::SharedSecurity;
use crate::client::{acceptor, local};
use crate::config::Config;
use crate::mailbox::Mailbox;
use crate::monitor::Stats;
use crate::net::ConnectionLimit;
use crate::ring::{Fabric, Writer, Writers};
use crate::router::{ClientId, Move, Router, RoutingTable};
use crate::supervisor::{Phase, Supervisor};
use crate::sys::shared::MemoryFile;
use crate::{link, mount};

pub(super) struct Shared {
    pub(super) config: Config,
    pub(super) routing: Arc<RoutingTable>,
    pub(super) stats: Arc<Stats>,
    pub(super) publisher_lanes: Mutex<PublisherLanes>,
    pub(super) tasks: TaskWakers,
    /// Where the store hears of its streams' messages.
    pub(super) store_wake_queue: usize,
    pub(super) connection_limit: ConnectionLimit,
    pub(super) local_clients: Arc<local::Context>,
    /// For the slow path of the library's subscribers.
    pub(super) local_moves: Mailbox<(ClientId, Move)>,
    pub(super) security: SharedSecurity,
    pub(super) control: Mailbox<Command>,
    pub(super) supervisor: Supervisor,
}

impl Shared {
    pub(super) fn fabric(&self) -> &Fabric {
        &self.routing.fabric
    }

    pub(super) fn router(&self, writer: Writer) -> Router {
        let counters = Arc::clone(&self.stats.routers[writer.lane()]);
        Router::new(Arc::clone(&self.routing), writer, counters)
    }

    /// Has the threads that sleep on doorbells, and then the subscribers, look at the phase.
    pub(super) fn wake_threads(&self, phase: Phase) {
        self.routing.control.ring();
        self.routing.last_values.iter().for_each(|values| values.doorbell.ring());
        self.fabric().wake_queues().iter().for_each(|queue| queue.doorbell.ring());
        if phase >= Phase::Stopped {
            self.tasks.wake_all(self.fabric(), &self.supervisor);
        }
    }

    pub(super) fn wake_store(&self) {
        self.fabric().wake_queues()[self.store_wake_queue].doorbell.ring();
    }

    /// Shows the monitor what new connections must now do, and warns if that is nothing.
    pub(super) fn note_security(&self) {
        let security = self.security.load();
        self.stats.server.auth_required.store(security.access.is_required(), Relaxed);
        self.stats.server.tls_required.store(security.tls.is_required, Relaxed);
        self.config.warn_if_exposed(&security);
    }
}

/// What each feature is handed.
impl Shared {
    pub(super) fn for_acceptor(&self, liveness: Option<MemoryFile>) -> acceptor::Context {
        acceptor::Context {
            limits: self.config.size_limits(),
            tls_timeout: self.config.tls_timeout,
            connect_timeout: self.config.connect_timeout,
            connection_limit: self.connection_limit.clone(),
            server: Arc::clone(&self.stats.server),
            security: Arc::clone(&self.security),
            refused: Arc::clone(&self.stats.refused),
            fabric: Arc::clone(&self.routing.fabric),
            liveness,
            control: self.control.map(Command::Admit),
            supervisor: self.supervisor.clone(),
        }
    }

    pub(super) fn for_links(&self) -> link::agent::Context {
        link::agent::Context {
            settings: self.config.link_settings(),
            limits: self.config.link_size_limits(),
            connect_timeout: self.config.connect_timeout,
            server: Arc::clone(&self.stats.server),
            security: Arc::clone(&self.security),
            stats: Arc::clone(&self.stats.links),
            feeds: Arc::clone(&self.stats.feeds),
            control: self.control.map(Command::Link),
            supervisor: self.supervisor.clone(),
        }
    }

    /// Theirs is the last lane.
    pub(super) fn for_mounts(&self, lane: Writers) -> mount::Context {
        mount::Context {
            limits: self.config.size_limits(),
            history: self.config.history,
            server: Arc::clone(&self.stats.server),
            routing: Arc::clone(&self.routing),
            lane,
            router_counters: Arc::clone(&self.stats.routers[self.stats.routers.len() - 1]),
            stats: Arc::clone(&self.stats.mounts),
            control: self.control.map(Command::FollowInterest),
            supervisor: self.supervisor.clone(),
        }
    }

    #[cfg(feature = "streams")]
    pub(super) fn for_streams(
        &self,
        declarations: crossbeam::channel::Receiver<super::Declaration>,
    ) -> crate::stream::agent::Context {
        crate::stream::agent::Context {
            clients: Arc::clone(&self.local_clients),
            client_buffer: self.config.client_buffer,
            total_buffer: self.config.total_buffer,
            history: Arc::clone(&self.routing.history),
            feeds: Arc::clone(&self.stats.feeds),
            wake_queue: self.store_wake_queue,
            security: Arc::clone(&self.security),
            stats: Arc::clone(&self.stats.store),
            declarations,
        }
    }
}
