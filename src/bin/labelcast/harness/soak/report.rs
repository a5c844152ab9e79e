//! What the soak prints: a row of progress now and then, and a summary.

use std::io::{self, Write};
use std::time::Duration;

use labelcast::tooling::units::format_bytes;

use super::labels::Source;
use super::model::DeliveryCounts;
use super::rounds::Soak;
use super::traffic::SourceCounts;
use crate::harness::network::Network;

pub fn introduce(seed: u64, clients: usize, duration: Duration, network: &Network) {
    let route = match network {
        Network::Private => "multicast, in a network namespace of its own".to_owned(),
        Network::Host { why } => format!("unicast on loopback, {why}"),
    };
    let duration = humantime::format_duration(duration);
    say(&format!("Seed {seed}: {clients} clients for {duration}. The feeds are {route}.\n"));
    say_row([
        "time",
        "messages",
        "delivered",
        "reported",
        "connections",
        "pool",
        "memory",
        "descriptors",
    ]);
}

pub fn show_progress(soak: &Soak, elapsed: Duration) {
    let (counts, reading) = (soak.clients.counts(), soak.footprint.last);
    say_row([
        format!("{}:{:02}", elapsed.as_secs() / 60, elapsed.as_secs() % 60),
        total(soak, |source| source.messages).to_string(),
        counts.delivered.to_string(),
        counts.reported().to_string(),
        soak.clients.events.connections.to_string(),
        format_bytes(reading.pool_bytes as f64),
        format_bytes(reading.memory_bytes as f64),
        reading.descriptors.to_string(),
    ]);
}

pub fn summarize(soak: &Soak) {
    let Soak { topology, round, clients, stream, footprint, .. } = soak;
    let DeliveryCounts {
        matched,
        raced,
        delivered,
        slow,
        conflated,
        uncounted,
        pure_conflations,
        ..
    } = clients.counts();
    let [warm, peak, allowed] =
        [footprint.warm_bytes, footprint.peak_bytes, footprint.allowed_bytes()]
            .map(|bytes| format_bytes(bytes as f64));
    let memory = match footprint.peak_bytes {
        0 => format!("{warm} in the warm-up, which did not end"),
        _ => format!("{warm} in the warm-up, at most {peak} after it, {allowed} allowed"),
    };
    let events = &clients.events;
    say("");
    for (topic, text) in [
        ("sent", format!("{} messages, {round} rounds", total(soak, |source| source.messages))),
        (
            "feeds",
            format!(
                "{} gaps, {} messages in them, {} datagrams lost on one line of two",
                total(soak, |source| source.gaps),
                total(soak, |source| source.gap_messages),
                soak.traffic.counts[Source::Dual as usize].line_losses
            ),
        ),
        (
            "clients",
            format!(
                "{} connections, {} changes, {} stalls, {} closed as slow",
                events.connections, events.changes, events.stalls, events.closed_as_slow
            ),
        ),
        (
            "crowd",
            format!(
                "{} never read, {} rejoined after a stall, {} careless readers",
                clients.non_readers.connections, events.rejoined, events.careless
            ),
        ),
        ("matched", format!("{matched} deliveries, {raced} in a race with a change")),
        (
            "of those",
            format!(
                "{delivered} delivered, {slow} reported slow, {conflated} reported conflated, \
                 {uncounted} beyond a lower bound, {} cut off with their connections",
                events.cut_off
            ),
        ),
        ("conflation", format!("{pure_conflations} catch-ups ended on every label's newest")),
        (
            "stream",
            format!(
                "{} consumed in {} visits, {} redelivered",
                stream.consumed, stream.visits, stream.redelivered
            ),
        ),
        ("servers", format!("{} leaf kills, {} reloads", topology.leaf_kills, topology.reloads)),
        (
            "failover",
            format!(
                "{} twin kills, {} received through them",
                topology.failover.kills,
                topology.failover.received()
            ),
        ),
        ("memory", memory),
        (
            "descriptors",
            format!(
                "{} at first, {} at last",
                footprint.idle.descriptors, footprint.last.descriptors
            ),
        ),
    ] {
        say(&format!("{topic:12} {text}"));
    }
}

/// The verdict is the exit status, so a reader that has gone must not end the soak as a success.
pub fn say(line: &str) {
    _ = writeln!(io::stdout(), "{line}");
}

fn say_row(cells: [impl AsRef<str>; 8]) {
    say(&cells.map(|cell| format!("{:>12}", cell.as_ref())).concat()[5..]);
}

fn total(soak: &Soak, count: fn(&SourceCounts) -> u64) -> u64 {
    soak.traffic.counts.iter().map(count).sum()
}
