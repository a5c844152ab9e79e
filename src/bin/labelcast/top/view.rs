//! What is said about a server, whether on a screen or in a snapshot.

use std::net::SocketAddr;
use std::time::Duration;

use labelcast::tooling::escape;
use labelcast::tooling::units::{format_bytes, format_nanoseconds};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::cell::{self, Cell};
use super::history::History;
use super::sample::{Client, Feed};
use super::table::{Column, Table};
use super::{peers, streams};

const FEED_COLUMNS: &[Column] = &[
    Column::text("FEED", 12, 0),
    Column::number("MESSAGES", 8, 1),
    Column::number("DATAGRAMS", 8, 9),
    Column::number("BYTES", 11, 8),
    Column::number("GAPS", 5, 3),
    Column::number("MISSED", 6, 6),
    Column::number("REPEATS", 6, 7),
    Column::number("KERNEL DROPS", 6, 4),
    Column::number("MALFORMED", 6, 5),
    Column::number("HEARD", 9, 2),
];

pub const CLIENT_COLUMNS: &[Column] = &[
    Column::text("CLIENT", 12, 0),
    Column::number("CID", 4, 4),
    Column::text("ADDRESS", 15, 7),
    Column::number("SUBS", 4, 8),
    Column::number("LAG", 10, 1),
    Column::text("OF BUFFER", 10, 5),
    Column::number("DELIVERIES", 8, 3),
    Column::number("DELIVERED", 6, 6),
    Column::number("LOST", 7, 2),
];

pub struct View {
    pub title: Line<'static>,
    pub summary: Vec<Line<'static>>,
    pub feeds: Table,
    pub links: Table,
    pub mounts: Table,
    pub streams: Table,
    pub clients: Table,
}

impl View {
    pub fn new(history: &History) -> Self {
        let sample = &history.latest;
        let mut feeds: Vec<_> =
            sample.feeds.feeds.iter().map(|feed| feed_row(history, feed)).collect();
        // A short screen must not hide the feed that is in trouble.
        feeds.sort_by_key(|row| !row.iter().any(cell::is_alarm));
        let clients = sample.clients.connections.iter().map(|client| {
            let mut earlier = history.previous.iter().flat_map(|it| &it.clients.connections);
            client_row(history, client, earlier.find(|other| other.cid == client.cid))
        });
        Self {
            title: title(history),
            summary: vec![traffic(history), latency(history), buffers(history)],
            feeds: Table { columns: FEED_COLUMNS, rows: feeds, total: sample.feeds.total },
            links: peers::links(history),
            mounts: peers::mounts(history),
            streams: streams::table(history),
            clients: Table {
                columns: CLIENT_COLUMNS,
                rows: clients.collect(),
                total: sample.clients.total,
            },
        }
    }
}

fn title(history: &History) -> Line<'static> {
    let server = &history.latest.server;
    let mut line = Line::from(vec![
        "labelcast ".bold(),
        cell::name(&server.version),
        "   ".into(),
        cell::name(&server.server_name).bold().cyan(),
        "   ".into(),
    ]);
    line.extend(figures([
        ("up", cell::name(&server.uptime)),
        ("clients", cell::count(history.latest.clients.total as u64)),
        ("subscriptions", cell::count(server.subscriptions)),
    ]));
    line
}

fn traffic(history: &History) -> Line<'static> {
    let figures = figures([
        ("in", cell::rate(history.server_trend(|server| server.in_msgs))),
        ("out", cell::rate(history.server_trend(|server| server.out_msgs))),
        ("lost", cell::faults(history.server_trend(|server| server.lost_msgs))),
        ("closed as slow", cell::faults(history.server_trend(|server| server.slow_consumers))),
    ]);
    headed("messages", figures)
}

fn latency(history: &History) -> Line<'static> {
    let Some(latency) = &history.latest.server.latency else {
        return headed("latency", ["nothing was delivered lately".dim()]);
    };
    let percentiles = [
        ("p50", latency.p50_ns),
        ("p90", latency.p90_ns),
        ("p99", latency.p99_ns),
        ("p99.9", latency.p999_ns),
        ("max", latency.max_ns),
    ];
    let shown = percentiles.map(|(name, time)| (name, format_nanoseconds(time as f64).into()));
    headed("latency", figures(shown))
}

fn buffers(history: &History) -> Line<'static> {
    let server = &history.latest.server;
    let [used, bar] = cell::fullness(server.buffered_bytes, server.max_buffered);
    let limit = format!(" of {}   ", format_bytes(server.max_buffered as f64));
    headed("buffers", [used, limit.dim(), bar])
}

fn headed(heading: &str, cells: impl IntoIterator<Item = Cell>) -> Line<'static> {
    [format!("{heading:10}").bold()].into_iter().chain(cells).collect()
}

fn figures<const N: usize>(figures: [(&'static str, Cell); N]) -> impl Iterator<Item = Cell> {
    figures.into_iter().flat_map(|(name, value)| [name.dim(), " ".into(), value, "   ".into()])
}

fn feed_row(history: &History, feed: &Feed) -> Vec<Cell> {
    let before = history
        .previous
        .as_ref()
        .and_then(|previous| previous.feeds.feeds.iter().find(|other| other.name == feed.name));
    let trend = |counter| history.trend(feed, before, counter);
    vec![
        cell::name(&feed.name),
        cell::rate(trend(|feed| feed.messages)),
        cell::rate(trend(|feed| feed.datagrams)),
        cell::byte_rate(trend(|feed| feed.bytes)),
        cell::faults(trend(|feed| feed.gaps)),
        cell::faults(trend(|feed| feed.gap_messages)),
        if feed.repeats == 0 { cell::count(0).dim() } else { cell::count(feed.repeats) },
        cell::faults(trend(|feed| feed.kernel_drops)),
        cell::faults(trend(|feed| feed.malformed.values().copied().fold(0, u64::saturating_add))),
        cell::silence(feed.silence_ms.map(Duration::from_millis)),
    ]
}

pub fn client_row(history: &History, client: &Client, before: Option<&Client>) -> Vec<Cell> {
    let trend = |counter| history.trend(client, before, counter);
    let [lag, bar] = cell::fullness(client.pending_bytes, history.latest.server.max_pending);
    vec![
        client.name.as_deref().map_or_else(cell::unknown, cell::name),
        client.cid.to_string().into(),
        match client.pid {
            Some(pid) => format!("{} pid {pid}", escape::printable_message(&client.r#type)).into(),
            None => SocketAddr::new(client.ip, client.port).to_string().into(),
        },
        cell::count(client.subscriptions),
        lag,
        bar,
        cell::rate(trend(|client| client.out_msgs)),
        cell::count(client.out_msgs),
        cell::faults(trend(|client| client.lost_msgs)),
    ]
}
