//! The servers under test: a hub with the feeds and the store, and a leaf of it.

use std::fs::{self, DirBuilder};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use labelcast::Feed;
use labelcast::remote::Credentials;
use serde::de::DeserializeOwned;

use super::labels::Source;
use super::memory::MemoryMap;
use super::patience::Patience;
use super::server::Server;
use crate::client::Endpoint;
use crate::demo::Network;
use crate::top::MonitorUrl;

/// Far more than a round sends, so that a client that keeps up has no excuse to lose anything.
const CLIENT_BUFFER_BYTES: u64 = 3 << 20;

/// The host may be busy, so no thread is pinned, and no client is closed for taking its time.
const COMMON_SETTINGS: &str = r#"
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

pub struct Site<'a> {
    patience: Patience<'a>,
    pub hub: Server<'a>,
    hub_address: SocketAddr,
    monitor: MonitorUrl,
    /// Where in the hub's memory its buffers are.
    pub pool: Range<u64>,
    pub leaf: Option<(Server<'a>, SocketAddr)>,
    pub leaf_kills: u64,
    pub reloads: u64,
    settings: Settings,
    // Last, so that the servers have ended when it is removed.
    directory: Directory,
}

struct Settings {
    /// The URLs of the dual feed, the single one, and a silent one that reloads add and remove.
    feeds: [String; 3],
    clients: usize,
    password: String,
    total_buffer_bytes: u64,
}

struct Directory(PathBuf);

impl<'a> Site<'a> {
    /// Starts the hub.
    pub fn open(network: &Network, clients: usize, patience: Patience<'a>) -> Result<Self> {
        let directory = Directory::create()?;
        let [a, b, single, spare] = line_addresses(network)?;
        let iface = if matches!(network, Network::Private) { "&iface=lo" } else { "" };
        let settings = Settings {
            feeds: [
                format!("mold://{a}?name=dual&b={b}&gap_wait=20ms{iface}"),
                // The wait covers a kernel that lets one datagram overtake another.
                format!("mold://{single}?name=single&gap_wait=20ms{iface}"),
                format!("udp://{spare}?name=spare{iface}"),
            ],
            clients,
            password: (0..24).map(|_| fastrand::alphanumeric()).collect(),
            // Small enough for stalls to fill. Its last quarter still holds a round for every client.
            total_buffer_bytes: (16 << 20) + clients as u64 * (40 << 10),
        };
        fs::write(directory.0.join("hub.toml"), settings.for_hub(false))?;
        let mut hub = Server::start("hub", &directory.0, patience)?;
        let hub_address = hub.address("listening")?;
        let monitor = hub.address("monitoring")?.to_string().parse().map_err(anyhow::Error::msg)?;
        let leaf_settings = settings.for_leaf(hub.address("accepting leaves")?);
        fs::write(directory.0.join("leaf.toml"), leaf_settings)?;
        Ok(Self {
            patience,
            pool: MemoryMap::read(hub.pid())?.reservation(settings.total_buffer_bytes),
            hub,
            hub_address,
            monitor,
            leaf: None,
            leaf_kills: 0,
            reloads: 0,
            settings,
            directory,
        })
    }

    /// What the hub's monitor says.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.monitor.get(path)
    }

    pub fn feed(&self, source: Source) -> Result<Feed> {
        Ok(self.settings.feeds[source as usize].parse()?)
    }

    /// The hub, for a user without permissions.
    pub fn hub_entrance(&self) -> Endpoint {
        self.settings.as_user("free", self.hub_address)
    }

    /// How a client gets in, unless its server is down. Reloads change a guarded user's permissions.
    pub fn entrance(&self, is_on_leaf: bool, is_guarded: bool) -> Option<Endpoint> {
        match (is_on_leaf, is_guarded) {
            (true, _) => self.leaf.as_ref().map(|&(_, address)| address.into()),
            (false, true) => Some(self.settings.as_user("guarded", self.hub_address)),
            (false, false) => Some(self.hub_entrance()),
        }
    }

    pub fn start_leaf(&mut self) -> Result<Endpoint> {
        let mut leaf = Server::start("leaf", &self.directory.0, self.patience)?;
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
        fs::write(self.directory.0.join("hub.toml"), self.settings.for_hub(self.is_altered()))?;
        self.hub.signal(libc::SIGHUP)
    }

    pub fn await_reload(&self) -> Result<()> {
        let expected = (self.reloads, 2 + u64::from(self.is_altered()));
        self.patience.retry(|| {
            let Varz { reloads, feeds, .. } = self.get("/varz")?;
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

    pub fn last_words(&mut self) -> String {
        self.servers().map(Server::last_words).collect::<Vec<_>>().join("\n")
    }

    fn servers(&mut self) -> impl Iterator<Item = &mut Server<'a>> {
        [&mut self.hub].into_iter().chain(self.leaf.as_mut().map(|(leaf, _)| leaf))
    }
}

impl Settings {
    /// Several threads of each kind, so that they race.
    fn for_hub(&self, is_altered: bool) -> String {
        let Self { feeds, clients, password, total_buffer_bytes } = self;
        // Room for those that are leaving, but not for places that are never given back.
        let max_connections = 2 * clients + 100;
        let feeds = &feeds[..2 + usize::from(is_altered)];
        let permissions = if is_altered { r#"subscribe = { deny = ["secret.>"] }"# } else { "" };
        format!(
            r#"
            {COMMON_SETTINGS}
            feeds = {feeds:?}
            monitor = "127.0.0.1:0"
            max_connections = {max_connections}
            receivers = 2
            workers = 2
            client_buffer = {CLIENT_BUFFER_BYTES}
            total_buffer = {total_buffer_bytes}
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
        format!("{COMMON_SETTINGS}leaves = [\"nats://free:{}@{hub}\"]\n", self.password)
    }

    fn as_user(&self, name: &str, server: SocketAddr) -> Endpoint {
        let user = Credentials::User { name: name.to_owned(), password: self.password.clone() };
        Endpoint::from(server).with_credentials(user)
    }
}

/// Groups only in a network of the soak's own.
fn line_addresses(network: &Network) -> io::Result<[SocketAddr; 4]> {
    let mut addresses = [1, 2, 3, 4].map(|group| SocketAddr::from(([239, 1, 1, group], 5000)));
    if let Network::Host { .. } = network {
        let mut held = Vec::new();
        for address in &mut addresses {
            *address = held.push_mut(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?).local_addr()?;
        }
    }
    Ok(addresses)
}

impl Directory {
    fn create() -> Result<Self> {
        let path = env::temp_dir().join(format!("labelcast-soak-{:08x}", fastrand::u32(..)));
        DirBuilder::new().mode(0o700).create(&path).with_context(|| {
            format!("cannot make {}; set TMPDIR to a writable directory", path.display())
        })?;
        Ok(Self(path))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}
