//! The tables of other servers: links and mounts. Those that are down come first.

use ratatui::style::Stylize;

use super::cell::{self, Cell};
use super::history::History;
use super::sample::{Dialling, Link, Mount};
use super::table::{Column, Table};

const LINK_COLUMNS: &[Column] = &[
    Column::text("LINK", 12, 0),
    Column::text("KIND", 5, 4),
    Column::text("CLUSTER", 7, 6),
    Column::text("STATE", 5, 1),
    Column::number("IN", 8, 3),
    Column::number("OUT", 8, 2),
    Column::number("WANTS", 5, 8),
    Column::number("LAG", 10, 5),
    Column::text("OF BUFFER", 10, 9),
    Column::text("ADDRESS OR ERROR", 15, 7),
];

const MOUNT_COLUMNS: &[Column] = &[
    Column::text("MOUNT", 12, 0),
    Column::text("STATE", 5, 1),
    Column::number("MESSAGES", 8, 2),
    Column::number("BYTES", 11, 6),
    Column::number("PATTERNS", 5, 5),
    Column::number("OUTAGES", 5, 3),
    Column::number("REFUSED", 5, 7),
    Column::text("URL OR ERROR", 15, 4),
];

pub fn links(history: &History) -> Table {
    let links = &history.latest.links;
    let missing = links.dialling.iter().map(dialling_row);
    let mut rows: Vec<_> =
        missing.chain(links.links.iter().map(|it| link_row(history, it))).collect();
    rows.sort_by_key(|row| !row.iter().any(cell::is_alarm));
    Table { columns: LINK_COLUMNS, rows, total: links.total + links.dialling.len() }
}

pub fn mounts(history: &History) -> Table {
    let mounts = &history.latest.mounts;
    let mut rows: Vec<_> = mounts.mounts.iter().map(|it| mount_row(history, it)).collect();
    rows.sort_by_key(|row| !row.iter().any(cell::is_alarm));
    Table { columns: MOUNT_COLUMNS, rows, total: mounts.total }
}

fn link_row(history: &History, link: &Link) -> Vec<Cell> {
    let mut earlier = history.previous.iter().flat_map(|previous| &previous.links.links);
    let before = earlier.find(|other| other.id == link.id);
    let trend = |counter| history.trend(link, before, counter);
    let [lag, bar] = cell::fullness(link.pending_bytes, history.latest.server.max_pending);
    vec![
        cell::name(&link.name),
        cell::name(&link.kind),
        cell::name(&link.cluster),
        "up".green(),
        cell::rate(trend(|link| link.in_msgs)),
        cell::rate(trend(|link| link.out_msgs)),
        cell::count(link.subscriptions),
        lag,
        bar,
        link.address.to_string().into(),
    ]
}

fn dialling_row(peer: &Dialling) -> Vec<Cell> {
    let state = if peer.configured { "down".red().bold() } else { "down".yellow() };
    let mut row = vec![cell::name(&peer.url), cell::name(&peer.kind), cell::unknown(), state];
    row.resize(LINK_COLUMNS.len() - 1, cell::unknown());
    row.push(peer.error.as_deref().map_or_else(cell::unknown, cell::remark));
    row
}

fn mount_row(history: &History, mount: &Mount) -> Vec<Cell> {
    let mut earlier = history.previous.iter().flat_map(|previous| &previous.mounts.mounts);
    let before = earlier.find(|other| other.prefix == mount.prefix);
    let trend = |counter| history.trend(mount, before, counter);
    let state = cell::name(&mount.state);
    vec![
        cell::name(&mount.prefix),
        match mount.state.as_str() {
            "up" => state.green(),
            "connecting" => state.yellow(),
            _ => state.red().bold(),
        },
        cell::rate(trend(|mount| mount.messages)),
        cell::byte_rate(trend(|mount| mount.bytes)),
        cell::count(mount.subscriptions),
        cell::faults(trend(|mount| mount.outages)),
        cell::faults(trend(|mount| mount.refusals)),
        cell::remark(mount.error.as_ref().unwrap_or(&mount.url)),
    ]
}
