//! `/streams`, and the streams' metrics.

use serde::Serialize;

use super::listing::Listing;
use super::metrics::{Exposition, Metric};
use super::query::{BadQuery, Query};
use super::routes::Response;
use super::stats::Stats;
use crate::stream::stats::StreamStats;

#[derive(Serialize)]
struct Stream<'a> {
    name: &'a str,
    #[serde(flatten)]
    stats: &'a StreamStats,
}

pub(super) fn describe(stats: &Stats, query: Query<'_>) -> Result<Response, BadQuery> {
    let all = stats.store.read();
    let listing =
        Listing::new(stats, "streams", query, &all, |(name, stats)| Stream { name, stats })?;
    Ok(Response::json(&listing))
}

const METRICS: [Metric<StreamStats>; 10] = [
    ("stream_messages", "Messages held.", |stream| stream.messages),
    ("stream_bytes", "Bytes of messages held.", |stream| stream.bytes),
    ("stream_subjects", "Subjects that have a message.", |stream| stream.subjects),
    ("stream_consumers", "Consumers.", |stream| stream.consumers),
    ("stream_failing", "1 while it cannot write to its disk.", |stream| stream.failing.into()),
    ("stream_recorded_total", "Messages ever stored.", |stream| stream.last_seq),
    ("stream_missed_total", "Messages that it ever failed to record.", |stream| stream.missed),
    ("stream_refused_total", "Publishes that it answered with an error.", |stream| stream.refused),
    ("stream_fetched_total", "Messages that it read from the history.", |stream| stream.fetched),
    ("stream_notices_total", "Loss notices that it put in holes.", |stream| stream.notices),
];

pub(super) fn write_metrics(stats: &Stats, out: &mut Exposition) {
    let streams = stats.store.read();
    let rows: Vec<_> = streams.iter().map(|(name, stats)| (&**name, stats)).collect();
    out.table(&METRICS, "stream", &rows);
}
