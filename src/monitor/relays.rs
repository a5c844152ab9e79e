//! `/relays`, and the relays' metrics.

use serde::Serialize;

use super::listing::Listing;
use super::metrics::{Exposition, Metric};
use super::query::{BadQuery, Query};
use super::routes::Response;
use super::stats::Stats;
use crate::relay::stats::RelayStats;
use crate::supervisor::lock;

const METRICS: [Metric<RelayStats>; 8] = [
    ("relay_messages_total", "Messages sent.", |it| it.messages.get()),
    ("relay_bytes_total", "Bytes of their payloads.", |it| it.bytes.get()),
    ("relay_lost_total", "Messages that it was too slow for, or too large.", |it| it.lost.get()),
    ("relay_skipped_total", "Numbers left out, for any loss.", |it| it.skipped.get()),
    ("relay_send_failures_total", "Datagrams that no line took.", |it| it.send_failures.get()),
    ("relay_line_failures_total", "Datagrams that one line refused.", |it| it.line_failures.get()),
    ("relay_requests_answered_total", "Re-requests answered.", |it| it.requests_answered.get()),
    ("relay_requests_unanswered_total", "Those that were not.", |it| it.requests_unanswered.get()),
];

#[derive(Serialize)]
struct Relay<'a> {
    #[serde(flatten)]
    stats: &'a RelayStats,
    pending_bytes: usize,
}

pub(super) fn describe(stats: &Stats, query: Query<'_>) -> Result<Response, BadQuery> {
    let relays = lock(&stats.relays).clone();
    Ok(Response::json(&Listing::new(stats, "relays", query, &relays, |relay| Relay {
        stats: relay,
        pending_bytes: stats.fabric.bytes_held(relay.slot),
    })?))
}

pub(super) fn write_metrics(stats: &Stats, out: &mut Exposition) {
    let relays = lock(&stats.relays).clone();
    let rows: Vec<_> = relays.iter().map(|relay| (relay.name.as_str(), &**relay)).collect();
    out.table(&METRICS, "relay", &rows);
}
