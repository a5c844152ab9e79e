//! The table of streams. Those that are failing or have missed messages come first.

use std::collections::HashMap;

use labelcast::tooling::units::format_bytes;
use ratatui::style::Stylize;

use super::cell::{self, Cell};
use super::history::History;
use super::sample::Stream;
use super::table::{Column, Table};

const COLUMNS: &[Column] = &[
    Column::text("STREAM", 12, 0),
    Column::text("HEALTH", 7, 1),
    Column::number("RECORDED", 8, 3),
    Column::number("MESSAGES", 8, 4),
    Column::number("SIZE", 10, 5),
    Column::number("CONSUMERS", 5, 7),
    Column::number("MISSED", 6, 2),
    Column::number("REFUSED", 6, 6),
];

pub fn table(history: &History) -> Table {
    let earlier = history.previous.iter().flat_map(|previous| &previous.streams.streams);
    let earlier: HashMap<_, _> = earlier.map(|stream| (&stream.name, stream)).collect();
    let mut streams: Vec<_> = history.latest.streams.streams.iter().collect();
    streams.sort_by_key(|stream| stream.missed == 0);
    let mut rows: Vec<_> =
        streams.iter().map(|it| row(history, it, earlier.get(&it.name).copied())).collect();
    rows.sort_by_key(|row| !row.iter().any(cell::is_alarm));
    Table { columns: COLUMNS, rows, total: history.latest.streams.total }
}

fn row(history: &History, stream: &Stream, before: Option<&Stream>) -> Vec<Cell> {
    let trend = |counter| history.trend(stream, before, counter);
    let missed = cell::faults(trend(|stream| stream.missed));
    vec![
        cell::name(&stream.name),
        match (stream.failing, stream.missed) {
            (true, _) => "failing".red().bold(),
            (false, 1..) => Cell::styled("missed", missed.style),
            (false, 0) => "ok".green(),
        },
        cell::rate(trend(|stream| stream.last_seq)),
        cell::count(stream.messages),
        format_bytes(stream.bytes as f64).into(),
        cell::count(stream.consumers),
        missed,
        // Its publisher was told, and many refusals are the ordinary outcome of a condition.
        if stream.refused == 0 { cell::count(0).dim() } else { cell::count(stream.refused) },
    ]
}
