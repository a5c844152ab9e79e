//! Mounts: other brokers, whose labels appear here under a prefix.
//!
//! One thread, `lc-mounts`, is a client of them all and routes what they send. The control thread
//! sends it the patterns that begin and end, and never waits for it. An engine that has had no
//! mount has no such thread.

mod active;
mod agent;
mod connection;
mod dial;
mod importer;
mod local_interest;
mod loop_check;
mod refusals;
mod remote_interest;
mod requests;
mod resume;
mod settings;
pub(crate) mod spelling;
pub(crate) mod stats;
mod subscriptions;
mod turn;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel;
use mio::{Poll, Waker};

use self::active::Resources;
use self::agent::{MountAgent, MountCommand, WAKER};
use self::importer::Importer;
pub use self::settings::{Mount, MountError};
use self::stats::MountList;
use crate::client::ServerInfo;
use crate::error::Error;
use crate::mailbox::Mailbox;
use crate::nats::SizeLimits;
use crate::ring::Writers;
use crate::router::{InterestChange, Router, RouterCounters, RoutingTable};
use crate::supervisor::Supervisor;

/// Takes the patterns that begin and end in one turn of the control thread.
pub(crate) type InterestMailbox = Mailbox<Vec<InterestChange>>;

/// What mounts are handed.
pub(crate) struct Context {
    pub limits: SizeLimits,
    /// How long a mount may be down and still be repaired.
    pub history: Duration,
    pub server: Arc<ServerInfo>,
    pub routing: Arc<RoutingTable>,
    pub lane: Writers,
    pub router_counters: Arc<RouterCounters>,
    pub stats: Arc<MountList>,
    /// Has the control thread tell of every pattern, and then of each change.
    pub control: Mailbox<InterestMailbox>,
    pub supervisor: Supervisor,
}

/// The engine's hold on its mounts.
pub(crate) struct Mounts {
    context: Context,
    running: Option<(Mailbox<MountCommand>, JoinHandle<()>)>,
}

impl Mounts {
    pub(crate) fn new(context: Context) -> Self {
        Self { context, running: None }
    }

    /// Starts the thread, if these mounts are the first. Installing them then cannot fail.
    pub(crate) fn prepare(&mut self, mounts: &[Mount]) -> Result<(), Error> {
        if mounts.is_empty() || self.running.is_some() {
            return Ok(());
        }
        let Context {
            limits,
            history,
            server,
            routing,
            lane,
            router_counters,
            stats,
            control,
            supervisor,
        } = &mut self.context;
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let registry = poll.registry().try_clone()?;
        // The lane opens only once, so that comes after all else that can fail.
        let (start, started) = channel::bounded(1);
        let thread =
            supervisor.spawn("lc-mounts", move || _ = started.recv().map(MountAgent::run))?;
        let router = Router::new(Arc::clone(routing), lane.open()?, Arc::clone(router_counters));
        let resources = Resources {
            server_id: server.id.clone(),
            server_name: server.name.clone(),
            history: *history,
            registry,
            waker: Arc::clone(&waker),
            interest: Default::default(),
            importer: Importer::new(router, *limits),
            supervisor: supervisor.clone(),
        };
        let (mailbox, received) = Mailbox::with_waker(&waker);
        let agent = MountAgent::new(poll, received, resources, Arc::clone(stats));
        supervisor.wake_on_phase(&waker);
        _ = start.send(agent);
        control.send(mailbox.map(MountCommand::Interest));
        self.running = Some((mailbox, thread));
        Ok(())
    }

    /// Makes these the mounts, and closes those whose sub-brokers are no longer trusted. It does
    /// not wait for any to connect.
    pub(crate) fn install(&self, mounts: &[Mount]) {
        if let Some((mailbox, _)) = &self.running {
            // The files are read here, so that no mount's messages wait for a disk.
            #[cfg(feature = "tls")]
            for mount in mounts {
                for (twin, server) in mount.servers.iter().enumerate() {
                    if let Some(trusted) =
                        server.requires_tls.then(|| server.authorities()).flatten()
                    {
                        let (mount, verifier) =
                            (Box::new(mount.clone()), trusted.server_verifier());
                        mailbox.send(MountCommand::Review(mount, twin, verifier));
                    }
                }
            }
            let (done, installed) = channel::bounded(1);
            mailbox.send(MountCommand::Install { mounts: mounts.to_vec(), done });
            _ = installed.recv();
        }
    }

    /// Call once the engine is draining.
    pub(crate) fn stop(&mut self) {
        if let Some((_, thread)) = self.running.take() {
            _ = thread.join();
        }
    }
}
