//! Starts, reloads and stops the features, wires them together, and holds none of its own.
//!
//! Each role is an agent with a bounded `run_once`. A dataplane thread steps a receiver, a worker
//! or both; every other thread steps one agent.

mod commands;
mod connection;
mod control;
mod dataplane;
mod lead;
#[cfg(test)]
mod panic_tests;
mod publisher;
mod relays;
mod reload;
mod revocation;
mod shared;
mod start;
mod subscriber;
mod tasks;
mod worker;

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use self::commands::Command;
pub use self::publisher::Publisher;
use self::relays::Relays;
use self::shared::Shared;
pub use self::subscriber::{Event, Subscriber};
use crate::config::Config;
use crate::error::Error;
use crate::feed::Feeds;
use crate::mailbox::{Done, Mailbox};
use crate::mount::Mounts;
use crate::remote::StreamConfig;
use crate::supervisor::{Phase, lock};

type Declaration = (Vec<StreamConfig>, Done<()>);

/// A running engine: its feeds, its listeners and their threads.
///
/// It installs no signal handler and no logger; it logs through `tracing`. Dropping it stops it.
/// So does a panic in any of its threads; see [`health`](Self::health).
///
/// ```
/// use labelcast::{Config, Engine};
///
/// let engine = Engine::start(Config::new().listen("127.0.0.2:0".parse()?))?;
/// let address = engine.client_address().expect("it has a listener");
/// std::net::TcpStream::connect(address)?;
///
/// engine.stop()?;
/// Engine::start(Config::new().listen(address))?; // The address is free again.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Engine {
    shared: Arc<Shared>,
    /// The settings of the last reload. Its lock also keeps reloads apart.
    applied: Mutex<Config>,
    feeds: Mutex<Feeds>,
    mounts: Mutex<Mounts>,
    relays: Mutex<Relays>,
    /// Takes the streams that the settings declare.
    store: Option<Mailbox<Declaration>>,
    /// Of the threads that admit connections, which must hear of a reload.
    acceptors: Vec<Arc<mio::Waker>>,
    monitor_address: Option<SocketAddr>,
    cluster_address: Option<SocketAddr>,
    leaf_address: Option<SocketAddr>,
    dataplane: Vec<JoinHandle<()>>,
    /// The threads that the dataplane relies on until it has stopped.
    support: Vec<JoinHandle<()>>,
    monitor: Option<JoinHandle<()>>,
}

impl Engine {
    /// Joins the feeds, then opens the listeners, then starts the threads.
    pub fn start(config: Config) -> Result<Self, Error> {
        start::start(config)
    }

    /// Where NATS clients connect. Useful when the configured port was 0.
    pub fn client_address(&self) -> Option<SocketAddr> {
        self.shared.stats.server.address
    }

    /// Where clients connect by WebSocket.
    pub fn websocket_address(&self) -> Option<SocketAddr> {
        self.shared.stats.server.websocket_address
    }

    /// Where clients on this host connect, as `shm://PATH`.
    pub fn local_path(&self) -> Option<&Path> {
        self.shared.config.local_listen.as_deref()
    }

    /// Where the monitor answers HTTP.
    pub fn monitor_address(&self) -> Option<SocketAddr> {
        self.monitor_address
    }

    /// Where the cluster's other members connect.
    pub fn cluster_address(&self) -> Option<SocketAddr> {
        self.cluster_address
    }

    /// Where leaves connect.
    pub fn leaf_address(&self) -> Option<SocketAddr> {
        self.leaf_address
    }

    /// Makes a subscriber, which has no patterns yet. It counts as a connection.
    pub fn subscriber(&self) -> Result<Subscriber, Error> {
        Subscriber::open(Arc::clone(&self.shared))
    }

    /// Makes a publisher. Make one for each thread that publishes.
    pub fn publisher(&self) -> Result<Publisher, Error> {
        Publisher::open(Arc::clone(&self.shared))
    }

    /// The number of NATS connections.
    pub fn connections(&self) -> usize {
        lock(&self.shared.stats.clients).len()
    }

    /// Fails with [`Error::Panicked`] once one of the engine's threads has panicked.
    ///
    /// The engine has then stopped itself: its ports and connections close, `/healthz` answers
    /// 503, and subscribers and publishers get the same error. To wait for that, wait on a
    /// [`Subscriber`] without patterns.
    pub fn health(&self) -> Result<(), Error> {
        self.shared.supervisor.health()
    }

    /// Closes the client port and tells clients to move elsewhere. After the grace period it
    /// closes those that remain, a few at a time. Stop the engine once it has no
    /// [`connections`](Self::connections).
    pub fn begin_lame_duck(&self) {
        self.shared.stats.server.is_lame_duck.store(true, Relaxed);
        self.shared.supervisor.enter(Phase::LameDuck);
        self.shared.control.send(Command::BeginLameDuck);
    }

    /// Sends clients what is queued for them, closes every socket and joins every thread. A
    /// client that takes nothing for a second is not waited for, nor any for more than ten. A
    /// look-up of a route's or a hub's name cannot be interrupted, and is waited for; that of a
    /// mount's name is left to end by itself.
    ///
    /// Dropping the engine does the same. Only this returns its final [`health`](Self::health).
    pub fn stop(self) -> Result<(), Error> {
        let shared = Arc::clone(&self.shared);
        drop(self);
        shared.supervisor.health()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        lock(&self.feeds).save();
        self.shared.supervisor.enter(Phase::Draining);
        lock(&self.mounts).stop();
        join(self.dataplane.drain(..));
        self.shared.supervisor.enter(Phase::Stopped);
        join(self.support.drain(..));
        self.shared.supervisor.enter(Phase::Gone);
        lock(&self.relays).join();
        join(self.monitor.take());
    }
}

/// The supervisor has their panics already.
fn join(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| drop(thread.join()));
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("client_address", &self.client_address())
            .field("monitor_address", &self.monitor_address)
            .finish_non_exhaustive()
    }
}
