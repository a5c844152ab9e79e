//! `/links`, which lists routes and leaf links in order of age, and their metrics.

use std::net::SocketAddr;

use serde::Serialize;

use super::listing::Listing;
use super::metrics::{Exposition, Metric};
use super::query::{BadQuery, Query};
use super::routes::Response;
use super::stats::Stats;
use crate::link::stats::{CLOSED_REASONS, Dialling, LinkKind, LinkStats, TOTALS};
use crate::nats::time::{age, timestamp_micros, uptime};
use crate::supervisor::lock;

const LEVELS: [Metric<LinkStats>; 4] = [
    ("links", "Links that are up.", |_| 1),
    ("link_pending_bytes", "The backlog of links.", |it| it.connection.lag_bytes() as u64),
    ("link_subscriptions", "Interest that links announced.", |it| {
        it.connection.subscriptions.get()
    }),
    ("link_announcements", "Interest announced to links.", |it| it.announced.get()),
];

#[derive(Serialize)]
struct Linkz<'a> {
    cluster: Option<&'a str>,
    #[serde(flatten)]
    links: Listing<'a, Link>,
    dialling: Vec<Dialling>,
}

#[derive(Serialize)]
struct Link {
    id: u64,
    kind: &'static str,
    name: String,
    server_id: String,
    cluster: String,
    version: String,
    address: SocketAddr,
    dialled: bool,
    tls: bool,
    start: String,
    uptime: String,
    pending_bytes: usize,
    in_msgs: u64,
    out_msgs: u64,
    in_bytes: u64,
    out_bytes: u64,
    subscriptions: u64,
    announced: u64,
}

pub(super) fn describe(stats: &Stats, query: Query<'_>) -> Result<Response, BadQuery> {
    let kind = query.choice("kind", &LinkKind::ALL.map(|kind| (kind.name(), kind)))?;
    let mut links: Vec<_> = lock(&stats.links.list).open.values().cloned().collect();
    links.retain(|link| kind.is_none_or(|kind| kind == link.kind));
    let links = Listing::new(stats, "links", query, &links, |link| Link::new(link))?;
    let dialling = lock(&stats.links.dialling).clone();
    Ok(Response::json(&Linkz { cluster: stats.server.cluster.as_deref(), links, dialling }))
}

impl Link {
    fn new(link: &LinkStats) -> Self {
        let (connection, traffic) = (&link.connection, &link.connection.traffic);
        Self {
            id: connection.id,
            kind: link.kind.name(),
            name: connection.name.clone(),
            server_id: link.server_id.clone(),
            cluster: link.cluster.clone(),
            version: connection.version.clone(),
            address: connection.peer.address(),
            dialled: link.is_dialled,
            tls: connection.is_encrypted,
            start: timestamp_micros(connection.connected),
            uptime: uptime(age(connection.connected)),
            pending_bytes: connection.lag_bytes(),
            in_msgs: traffic.messages_in.get(),
            out_msgs: traffic.delivered.get(),
            in_bytes: traffic.bytes_in.get(),
            out_bytes: traffic.bytes_out.get(),
            subscriptions: connection.subscriptions.get(),
            announced: link.announced.get(),
        }
    }
}

/// By kind alone, so that no peer can add a series.
pub(super) fn write_metrics(stats: &Stats, out: &mut Exposition) {
    let list = lock(&stats.links.list).clone();
    let of_kind = |kind| list.open.values().filter(move |link| link.kind == kind);
    for (name, help, level) in LEVELS {
        let mut family = out.gauge(name, help);
        for kind in LinkKind::ALL {
            family.sample(&[("kind", kind.name())], of_kind(kind).map(|it| level(it)).sum::<u64>());
        }
    }
    for (index, (name, help, total)) in TOTALS.into_iter().enumerate() {
        let mut family = out.counter(name, help);
        for kind in LinkKind::ALL {
            let present: u64 = of_kind(kind).map(|link| total(&link.connection)).sum();
            family.sample(&[("kind", kind.name())], list.past[kind as usize][index] + present);
        }
    }
    let mut family = out.counter("links_closed_total", "Links lost.");
    for kind in LinkKind::ALL {
        for (reason, count) in CLOSED_REASONS.into_iter().zip(list.closed[kind as usize]) {
            family.sample(&[("kind", kind.name()), ("reason", reason)], count);
        }
    }
    let missing = lock(&stats.links.dialling).iter().filter(|peer| peer.configured).count();
    out.gauge("links_missing", "Configured routes and hubs without a link.").sample(&[], missing);
    out.counter("links_refused_total", "Peers turned away during their handshakes.")
        .sample(&[], stats.links.refused.get());
    out.counter(
        "link_messages_discarded_total",
        "Messages from links that were over a limit here.",
    )
    .sample(&[], stats.links.discarded.get());
}
