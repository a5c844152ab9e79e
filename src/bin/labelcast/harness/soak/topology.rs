//! The servers under test: a hub with the feeds and the store, and a leaf of it, and twins.

use std::net::SocketAddr;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use labelcast::Feed;
use labelcast::remote::Credentials;
use labelcast::tooling::monitor::MonitorUrl;
use labelcast::tooling::process::Signal;
use tempfile::TempDir;

use super::crowd;
use super::failover::FailoverCheck;
use super::labels::Source;
use super::server::Server;
use super::wait;
use crate::client::Endpoint;
use crate::harness::network::Network;

/// Far more than a round sends, so that a client that keeps up has no excuse to lose anything.
const CLIENT_BUFFER_BYTES: u64 = 3 << 20;

/// What the pool has for each of the crowd. It is too little for a stall, but so much more than a
/// round that a client that keeps up is never the one furthest behind when the pool runs short.
const CROWD_BUFFER_BYTES: u64 = 512 << 10;

/// The history is full before the warm-up ends. It outlasts a short stall, but not a long one.
const HISTORY_BUFFER_BYTES: u64 = 8 << 20;

/// The host may be busy, so no thread is pinned, and no client is closed for taking its time.
pub const COMMON_SETTINGS: &str = r#"
    cores = "none"
    connect_timeout = "10m"
    ping_interval = "5s"
    max_pings_out = 1000000
"#;

/// The part of the hub's `/varz` that is checked.
#[derive(serde::Deserialize)]
pub struct Varz {
    pub connections: u64,
    pub subscriptions: u64,
    pub buffered_bytes: u64,
    reloads: u64,
    feeds: u64,
}

pub struct Topology {
    pub hub: Server,
    hub_address: SocketAddr,
    pub monitor: MonitorUrl,
    /// Where in the hub's memory its buffers are.
    pub pool: Range<u64>,
    pub leaf: Option<(Server, SocketAddr)>,
    pub leaf_kills: u64,
    pub reloads: u64,
    pub failover: FailoverCheck,
    settings: Settings,
    // Last, so that the servers have ended when it is removed.
    directory: TempDir,
}

struct Settings {
    /// The URLs of the dual feed, the single one, and a silent one that reloads add and remove.
    feeds: [String; 3],
    clients: usize,
    password: String,
    total_buffer_bytes: u64,
}

impl Topology {
    /// Starts the hub and the twins.
    pub fn open(network: &Network, clients: usize) -> Result<Self> {
        let directory = create_directory()?;
        let [a, b, single, spare, twin_a, twin_b] = network.feed_addresses();
        let iface = network.feed_option().map_or(String::new(), |option| format!("&{option}"));
        let crowd = crowd::size(clients);
        let settings = Settings {
            feeds: [
                format!("mold://{a}?name=dual&b={b}&gap_wait=20ms{iface}"),
                // The wait covers a kernel that lets one datagram overtake another.
                format!("mold://{single}?name=single&gap_wait=20ms{iface}"),
                format!("udp://{spare}?name=spare{iface}"),
            ],
            clients: clients + crowd,
            password: (0..24).map(|_| fastrand::alphanumeric()).collect(),
            // Small enough for stalls to fill. Its last quarter still holds a round for every client.
            total_buffer_bytes: (16 << 20)
                + clients as u64 * (40 << 10)
                + crowd as u64 * CROWD_BUFFER_BYTES,
        };
        fs::write(directory.path().join("hub.toml"), settings.for_hub(false))?;
        let mut hub = Server::start("hub", directory.path())?;
        let hub_address = hub.address("listening")?;
        let monitor = hub.address("monitoring")?.into();
        let leaf_settings = settings.for_leaf(hub.address("accepting leaves")?);
        fs::write(directory.path().join("leaf.toml"), leaf_settings)?;
        Ok(Self {
            pool: hub.process()?.memory_map()?.reservation(settings.total_buffer_bytes),
            hub,
            hub_address,
            monitor,
            leaf: None,
            leaf_kills: 0,
            reloads: 0,
            failover: FailoverCheck::begin(network, [twin_a, twin_b], directory.path())
                .context("the twins")?,
            settings,
            directory,
        })
    }

    pub fn feed(&self, source: Source) -> Result<Feed> {
        Ok(self.settings.feeds[source as usize].parse()?)
    }

    /// The hub, for a user without permissions.
    pub fn hub_endpoint(&self) -> Endpoint {
        self.settings.as_user("free", self.hub_address)
    }

    /// Where a client connects, unless its server is down. Reloads change a guarded user's permissions.
    pub fn endpoint(&self, is_on_leaf: bool, is_guarded: bool) -> Option<Endpoint> {
        match (is_on_leaf, is_guarded) {
            (true, _) => self.leaf.as_ref().map(|&(_, address)| address.into()),
            (false, true) => Some(self.settings.as_user("guarded", self.hub_address)),
            (false, false) => Some(self.hub_endpoint()),
        }
    }

    pub fn start_leaf(&mut self) -> Result<Endpoint> {
        let mut leaf = Server::start("leaf", self.directory.path())?;
        let address = leaf.address("listening")?;
        self.leaf = Some((leaf, address));
        Ok(address.into())
    }

    pub fn kill_leaf(&mut self) -> Result<()> {
        self.check_running()?;
        self.leaf = None;
        self.leaf_kills += 1;
        Ok(())
    }

    pub fn stop_leaf(&mut self) -> Result<()> {
        self.leaf.iter_mut().try_for_each(|(leaf, _)| leaf.stop())?;
        self.leaf = None;
        Ok(())
    }

    pub fn begin_reload(&mut self) -> Result<()> {
        self.reloads += 1;
        fs::write(
            self.directory.path().join("hub.toml"),
            self.settings.for_hub(self.is_altered()),
        )?;
        self.hub.signal(Signal::SIGHUP)
    }

    pub fn await_reload(&self) -> Result<()> {
        let expected = (self.reloads, 2 + u64::from(self.is_altered()));
        wait::retry(|| {
            let Varz { reloads, feeds, .. } = self.monitor.get("/varz")?;
            ensure!((reloads, feeds) == expected, "reload {} never took effect", self.reloads);
            Ok(())
        })
    }

    /// Whether the hub has the settings of every other reload.
    fn is_altered(&self) -> bool {
        !self.reloads.is_multiple_of(2)
    }

    pub fn check_running(&mut self) -> Result<()> {
        self.servers().try_for_each(Server::check_running)
    }

    pub fn diagnosis(&mut self) -> String {
        self.servers().map(Server::diagnosis).collect::<Vec<_>>().join("\n")
    }

    fn servers(&mut self) -> impl Iterator<Item = &mut Server> {
        [&mut self.hub]
            .into_iter()
            .chain(self.leaf.as_mut().map(|(leaf, _)| leaf))
            .chain(self.failover.servers())
    }
}

impl Settings {
    /// Several threads of each kind, so that they race.
    fn for_hub(&self, is_altered: bool) -> String {
        let Self { feeds, clients, password, total_buffer_bytes } = self;
        // Room for those that are leaving, but not for slots that are never given back.
        let max_connections = 2 * clients + 100;
        let feeds = &feeds[..2 + usize::from(is_altered)];
        let permissions = if is_altered { r#"subscribe = { deny = ["secret.>"] }"# } else { "" };
        format!(
            r#"
            {COMMON_SETTINGS}
            feeds = {feeds:?}
            listen = "127.0.0.1:0"
            monitor = "127.0.0.1:0"
            max_connections = {max_connections}
            receivers = 2
            workers = 2
            client_buffer = {CLIENT_BUFFER_BYTES}
            total_buffer = {total_buffer_bytes}
            history_buffer = {HISTORY_BUFFER_BYTES}
            store = "store"
            leaf_listen = "127.0.0.1:0"
            [[users]]
            name = "free"
            password = "{password}"
            [[users]]
            name = "guarded"
            password = "{password}"
            {permissions}
            "#
        )
    }

    fn for_leaf(&self, hub: SocketAddr) -> String {
        let leaves = [format!("nats://free:{}@{hub}", self.password)];
        format!("{COMMON_SETTINGS}listen = \"127.0.0.1:0\"\nleaves = {leaves:?}\n")
    }

    fn as_user(&self, name: &str, server: SocketAddr) -> Endpoint {
        let user = Credentials::User { name: name.to_owned(), password: self.password.clone() };
        Endpoint::from(server).with_credentials(user)
    }
}

/// Only its owner may read it, since the settings hold a password.
fn create_directory() -> Result<TempDir> {
    let private = fs::Permissions::from_mode(0o700);
    let made = tempfile::Builder::new().prefix("labelcast-soak-").permissions(private).tempdir();
    made.with_context(|| {
        let parent = env::temp_dir();
        format!("cannot make a directory in {}; set TMPDIR to a writable one", parent.display())
    })
}
