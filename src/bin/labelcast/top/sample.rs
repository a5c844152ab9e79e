//! One reading of the monitor: the parts of its JSON that are shown.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use anyhow::Result;
use labelcast::tooling::monitor::MonitorUrl;
use serde::Deserialize;

use super::client::Opened;

/// More than a tall terminal has room for.
const CLIENTS_MAX: usize = 128;

pub struct Sample {
    pub taken: Instant,
    pub server: Server,
    pub feeds: Feeds,
    pub links: Links,
    pub mounts: Mounts,
    pub streams: Streams,
    pub clients: Clients,
    pub opened: Option<Opened>,
}

impl Sample {
    /// `client` is the one to open.
    pub fn read(monitor: &MonitorUrl, client: Option<&str>) -> Result<Self> {
        Ok(Self {
            server: monitor.get("/varz")?,
            taken: Instant::now(),
            feeds: monitor.get("/feeds")?,
            links: monitor.get("/links")?,
            mounts: monitor.get("/mounts")?,
            streams: Streams::read(monitor)?,
            clients: monitor.get(&format!("/connz?sort=pending&limit={CLIENTS_MAX}"))?,
            opened: client.map(|client| Opened::read(monitor, client)).transpose()?,
        })
    }
}

#[derive(Default, Deserialize)]
pub struct Server {
    pub server_id: String,
    pub server_name: String,
    pub version: String,
    pub uptime: String,
    pub subscriptions: u64,
    pub in_msgs: u64,
    pub out_msgs: u64,
    pub lost_msgs: u64,
    pub slow_consumers: u64,
    pub max_pending: u64,
    pub buffered_bytes: u64,
    pub max_buffered: u64,
    pub latency: Option<Latency>,
}

#[derive(Deserialize)]
pub struct Latency {
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    pub max_ns: u64,
}

#[derive(Default, Deserialize)]
pub struct Feeds {
    pub total: usize,
    pub feeds: Vec<Feed>,
}

#[derive(Default, Deserialize)]
pub struct Feed {
    pub name: String,
    pub datagrams: u64,
    pub bytes: u64,
    pub messages: u64,
    pub gaps: u64,
    pub gap_messages: u64,
    pub repeats: u64,
    pub kernel_drops: u64,
    pub malformed: BTreeMap<String, u64>,
    pub silence_ms: Option<u64>,
}

#[derive(Default, Deserialize)]
pub struct Links {
    pub total: usize,
    pub links: Vec<Link>,
    pub dialling: Vec<Dialling>,
}

#[derive(Deserialize)]
pub struct Link {
    pub id: u64,
    pub kind: String,
    pub name: String,
    pub cluster: String,
    pub address: SocketAddr,
    pub pending_bytes: u64,
    pub in_msgs: u64,
    pub out_msgs: u64,
    pub subscriptions: u64,
}

#[derive(Deserialize)]
pub struct Dialling {
    pub kind: String,
    pub url: String,
    pub configured: bool,
    pub error: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Mounts {
    pub total: usize,
    pub mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
pub struct Mount {
    pub prefix: String,
    pub url: String,
    pub state: String,
    pub error: Option<String>,
    pub subscriptions: u64,
    pub messages: u64,
    pub bytes: u64,
    pub refusals: u64,
    pub outages: u64,
}

#[derive(Default, Deserialize)]
pub struct Streams {
    pub total: usize,
    pub streams: Vec<Stream>,
}

impl Streams {
    /// Reads every page, since the stream that is in trouble may be on the last.
    fn read(monitor: &MonitorUrl) -> Result<Self> {
        let mut all: Self = monitor.get("/streams")?;
        while all.streams.len() < all.total {
            let page: Self = monitor.get(&format!("/streams?offset={}", all.streams.len()))?;
            if page.streams.is_empty() {
                break;
            }
            all.streams.extend(page.streams);
        }
        all.total = all.streams.len();
        Ok(all)
    }
}

#[derive(Default, Deserialize)]
pub struct Stream {
    pub name: String,
    pub messages: u64,
    pub bytes: u64,
    pub last_seq: u64,
    pub consumers: u64,
    pub missed: u64,
    pub refused: u64,
    pub failing: bool,
}

#[derive(Default, Deserialize)]
pub struct Clients {
    pub total: usize,
    pub connections: Vec<Client>,
}

#[derive(Deserialize)]
pub struct Client {
    pub cid: u64,
    pub name: Option<String>,
    pub ip: IpAddr,
    pub port: u16,
    #[serde(default)]
    pub r#type: String,
    pub pid: Option<i32>,
    pub subscriptions: u64,
    pub pending_bytes: u64,
    pub out_msgs: u64,
    pub lost_msgs: u64,
}
