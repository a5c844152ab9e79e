//! Streams, as tables for people.

use std::io::{self, Write};

use labelcast::remote::{ConsumerInfo, Storage, StreamConfig, StreamInfo, StreamState};
use labelcast::tooling::escape::printable;
use labelcast::tooling::units::format_bytes;

use crate::table::Column::{Number, Text};
use crate::table::{render, render_untitled};

pub fn streams(out: &mut dyn Write, streams: &[StreamInfo]) -> io::Result<()> {
    if streams.is_empty() {
        return writeln!(out, "no streams; make one with `labelcast stream add NAME SUBJECT`");
    }
    let columns = [
        Text("STREAM"),
        Text("STORAGE"),
        Number("MESSAGES"),
        Number("SIZE"),
        Text("HEALTH"),
        Number("CONSUMERS"),
        Text("RECORDS"),
    ];
    let rows = streams.iter().map(|StreamInfo { config, state, .. }| {
        [
            config.name.clone(),
            storage(config),
            state.messages.to_string(),
            size(state.bytes),
            health(state),
            state.consumer_count.to_string(),
            config.subjects.join(" "),
        ]
    });
    write!(out, "{}", render(columns, rows.map(escaped)))
}

pub fn info(out: &mut dyn Write, info: &StreamInfo, consumers: &[ConsumerInfo]) -> io::Result<()> {
    let StreamInfo { config, state, .. } = info;
    let end = |sequence, time| match (state.messages, time) {
        (1.., Some(time)) => format!("{sequence} at {}", humantime::format_rfc3339_nanos(time)),
        _ => "-".to_owned(),
    };
    let rows = [
        ("stream", config.name.clone()),
        ("health", health(state)),
        ("records", config.subjects.join(" ")),
        ("storage", storage(config)),
        ("limits", limits(config)),
        ("messages", state.messages.to_string()),
        ("size", size(state.bytes)),
        ("subjects", state.subject_count.to_string()),
        ("first", end(state.first_sequence, state.first_time())),
        ("last", end(state.last_sequence, state.last_time())),
    ];
    let positions = config.keeps_positions().then(|| ("positions", "stored".to_owned()));
    let rows =
        rows.into_iter().chain(positions).map(|(name, value)| escaped([name.to_owned(), value]));
    write!(out, "{}", render_untitled([Text(""); 2], rows))?;
    if consumers.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let columns = [
        Text("CONSUMER"),
        Text("KIND"),
        Number("PENDING"),
        Number("UNACKNOWLEDGED"),
        Text("FILTER"),
    ];
    let rows = consumers.iter().map(|consumer| {
        let filters = consumer.filters();
        [
            consumer.name.clone(),
            if consumer.is_push() { "push" } else { "pull" }.to_owned(),
            consumer.pending.to_string(),
            consumer.unacknowledged.to_string(),
            if filters.is_empty() { ">".to_owned() } else { filters.join(" ") },
        ]
    });
    write!(out, "{}", render(columns, rows.map(escaped)))
}

pub fn subjects(out: &mut dyn Write, info: &StreamInfo) -> io::Result<()> {
    let subjects = info.state.subjects.iter();
    let rows = subjects.map(|(subject, count)| [subject.clone(), count.to_string()]);
    write!(out, "{}", render([Text("SUBJECT"), Number("MESSAGES")], rows.map(escaped)))
}

fn health(state: &StreamState) -> String {
    match (state.failing, state.missed) {
        (false, 0) => "ok".to_owned(),
        (false, missed) => format!("missed {missed}"),
        (true, 0) => "failing".to_owned(),
        (true, missed) => format!("failing, missed {missed}"),
    }
}

fn storage(config: &StreamConfig) -> String {
    if config.storage == Storage::Memory { "memory" } else { "file" }.to_owned()
}

fn size(bytes: u64) -> String {
    format_bytes(bytes as f64)
}

fn limits(config: &StreamConfig) -> String {
    let limits = [
        config.max_messages.map(|count| format!("{count} messages")),
        config.max_messages_per_subject.map(|count| format!("{count} per subject")),
        config.max_bytes.map(size),
        config.max_age.map(|age| humantime::format_duration(age).to_string()),
    ];
    let limits = limits.into_iter().flatten().reduce(|all, next| format!("{all}, {next}"));
    limits.unwrap_or_else(|| "none".to_owned())
}

/// Every cell comes from the network.
fn escaped<const N: usize>(row: [String; N]) -> [String; N] {
    row.map(|cell| printable(&cell))
}
