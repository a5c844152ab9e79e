//! `/connz`: the connected clients.

use std::cmp::Reverse;
use std::net::IpAddr;

use serde::Serialize;

use super::inquiry::Selection;
use super::listing::Listing;
use super::query::Query;
use super::routes::{Failure, Response};
use super::stats::Stats;
use super::subsz::{self, Subscription, Wanted};
use crate::client::ClientStats;
use crate::nats::time::{age, timestamp_micros, uptime};
use crate::router::Allowance;
use crate::supervisor::lock;

/// What the clients of one answer share of subscriptions, and of tagged patterns. `/subsz` has the rest.
const LISTED_MAX: usize = 1 << 15;
const CLIENT_LISTED_MAX: usize = 1024;

/// The client with the largest rank comes first, and equals stay in order of id.
type Rank = fn(&ClientStats) -> [u64; 2];

const SORTS: [(&str, Rank); 10] = [
    ("cid", |_| [0, 0]),
    ("start", |_| [0, 0]),
    ("pending", |client| [client.lag_bytes() as u64, client.lost()]),
    ("lost", |client| [client.lost(), client.lag_bytes() as u64]),
    ("cost", |client| [client.cost_thousandths.get(), 0]),
    ("subs", |client| [client.subscriptions.get(), 0]),
    ("msgs_to", |client| [client.delivered(), 0]),
    ("msgs_from", |client| [client.traffic.messages_in.get(), 0]),
    ("bytes_to", |client| [client.bytes_out(), 0]),
    ("bytes_from", |client| [client.traffic.message_bytes_in.get(), 0]),
];

#[derive(Serialize)]
struct Connz<'a> {
    #[serde(flatten)]
    connections: Listing<'a, Connection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subscriptions_hidden: Option<&'static str>,
}

#[derive(Serialize)]
struct Connection {
    // As in nats-server.
    cid: u64,
    kind: &'static str,
    r#type: &'static str,
    ip: IpAddr,
    port: u16,
    start: String,
    uptime: String,
    pending_bytes: usize,
    in_msgs: u64,
    out_msgs: u64,
    in_bytes: u64,
    out_bytes: u64,
    subscriptions: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    lang: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    authorized_user: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list_detail: Vec<Subscription>,

    // Our own.
    /// Of a client at the local socket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<i32>,
    tls: bool,
    detached: bool,
    cost: f64,
    lost_msgs: u64,
    conflated_msgs: u64,
    publishes_denied: u64,
    publisher_pauses: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    refusals: Vec<String>,
}

pub(super) fn describe(stats: &Stats, query: Query<'_>) -> Result<Response, Failure> {
    let mut clients = stats.read_clients();
    if let Some(id) = query.number("cid")? {
        clients.retain(|client| client.id == id);
    }
    if let Some(user) = query.text("user") {
        clients.retain(|client| client.user.as_ref() == Some(&user));
    }
    if let Some(name) = query.text("client") {
        clients.retain(|client| client.is_called(&name));
    }
    // Closed connections are not kept, and the open ones must not pass for them.
    query.choice("state", &[("open", ()), ("any", ()), ("all", ())])?;
    if let Some(rank) = query.choice("sort", &SORTS)? {
        // The counters keep moving, and a sort needs keys that hold still.
        clients.sort_by_cached_key(|client| Reverse(rank(client)));
    }
    let mut connections =
        Listing::new(stats, "connections", query, &clients, |it| Connection::new(it))?;
    let (wanted, is_shown) = (subsz::wanted(query)?, stats.shows_subscriptions());
    if let Some(wanted) = wanted.filter(|_| is_shown) {
        add_subscriptions(stats, connections.entries(), wanted)?;
    }
    let subscriptions_hidden = (wanted.is_some() && !is_shown).then_some(subsz::HIDDEN);
    Ok(Response::json(&Connz { connections, subscriptions_hidden }))
}

/// It asks for one client at a time, so that changes never wait long.
fn add_subscriptions(
    stats: &Stats,
    connections: &mut [Connection],
    wanted: Wanted,
) -> Result<(), Failure> {
    let share = (LISTED_MAX / connections.len().max(1)).min(CLIENT_LISTED_MAX);
    let mut bytes_left = Allowance::BYTES_MAX;
    for (clients_left, connection) in (1..=connections.len()).rev().zip(connections) {
        let Some(client) = stats.read_client(connection.cid) else { continue };
        let patterns = 0..if wanted == Wanted::Detail { share } else { 0 };
        if wanted == Wanted::Detail {
            connection.refusals = lock(&client.refusals).iter().map(ToString::to_string).collect();
        }
        let bytes = bytes_left / clients_left;
        let allowance = Allowance::new(patterns, share, bytes);
        let selection =
            Selection { client: Some(client), label: None, subscriptions: 0..share, allowance };
        let listed = subsz::list(stats, selection)?;
        bytes_left -= bytes - listed.bytes_left;
        let entries = listed.into_entries();
        match wanted {
            Wanted::Subjects => {
                connection.subscriptions_list = entries.into_iter().map(|it| it.subject).collect()
            }
            Wanted::Detail => connection.subscriptions_list_detail = entries,
        }
    }
    Ok(())
}

impl Connection {
    fn new(client: &ClientStats) -> Self {
        let traffic = &client.traffic;
        Self {
            cid: client.id,
            kind: "Client",
            r#type: match (client.shares_memory, client.is_websocket) {
                (true, _) => "shm",
                (_, true) => "websocket",
                _ => "nats",
            },
            ip: client.peer.address().ip().to_canonical(),
            port: client.peer.address().port(),
            start: timestamp_micros(client.connected),
            uptime: uptime(age(client.connected)),
            pending_bytes: client.lag_bytes(),
            in_msgs: traffic.messages_in.get(),
            out_msgs: client.delivered(),
            in_bytes: traffic.message_bytes_in.get(),
            out_bytes: client.bytes_out(),
            subscriptions: client.subscriptions.get(),
            name: client.name.clone(),
            lang: client.lang.clone(),
            version: client.version.clone(),
            authorized_user: client.user.clone(),
            subscriptions_list: Vec::new(),
            subscriptions_list_detail: Vec::new(),
            refusals: Vec::new(),
            pid: client.peer.pid(),
            tls: client.is_encrypted,
            detached: client.is_detached(),
            cost: client.cost(),
            lost_msgs: client.lost(),
            conflated_msgs: client.traffic.conflated.get(),
            publishes_denied: traffic.denied.get(),
            publisher_pauses: traffic.pauses.get(),
        }
    }
}
