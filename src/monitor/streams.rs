//! `/streams`, and the streams' metrics.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use serde::Serialize;

use super::metrics::Exposition;
use super::query::{BadQuery, Page, Query};
use super::stats::Stats;
use super::time::timestamp;

/// What the store shows of itself. The lock is held only to copy.
#[derive(Default)]
pub(crate) struct StoreStats(Mutex<BTreeMap<Arc<str>, StreamStats>>);

#[derive(Clone, Copy, Serialize)]
pub(crate) struct StreamStats {
    pub(crate) storage: &'static str,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) subjects: u64,
    pub(crate) first_seq: u64,
    pub(crate) last_seq: u64,
    pub(crate) consumers: u64,
    pub(crate) missed: u64,
    pub(crate) refused: u64,
    pub(crate) failing: bool,
}

impl StoreStats {
    #[cfg(feature = "streams")]
    pub(crate) fn show(&self, name: &str, stats: StreamStats) {
        let mut streams = self.lock();
        match streams.get_mut(name) {
            Some(shown) => *shown = stats,
            None => _ = streams.insert(name.into(), stats),
        }
    }

    #[cfg(feature = "streams")]
    pub(crate) fn hide(&self, name: &str) {
        self.lock().remove(name);
    }

    fn read(&self) -> Vec<(Arc<str>, StreamStats)> {
        self.lock().iter().map(|(name, stats)| (Arc::clone(name), *stats)).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Arc<str>, StreamStats>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Serialize)]
pub(super) struct Streamz<'a> {
    server_id: &'a str,
    now: String,
    num_streams: usize,
    #[serde(flatten)]
    page: Page,
    streams: Vec<Stream>,
}

#[derive(Serialize)]
struct Stream {
    name: String,
    #[serde(flatten)]
    stats: StreamStats,
}

pub(super) fn describe<'a>(stats: &'a Stats, query: Query<'_>) -> Result<Streamz<'a>, BadQuery> {
    let all = stats.store.read();
    let page = Page::new(query, all.len())?;
    let streams: Vec<_> = page
        .of(&all)
        .map(|(name, stats)| Stream { name: name.to_string(), stats: *stats })
        .collect();
    let now = timestamp(SystemTime::now());
    Ok(Streamz { server_id: &stats.server.id, now, num_streams: streams.len(), page, streams })
}

type Metric = (&'static str, &'static str, fn(&StreamStats) -> u64);

/// Those whose names end in `_total` are counters, and the rest gauges.
const METRICS: [Metric; 8] = [
    ("stream_messages", "Messages held.", |stream| stream.messages),
    ("stream_bytes", "Bytes of messages held.", |stream| stream.bytes),
    ("stream_subjects", "Subjects that have a message.", |stream| stream.subjects),
    ("stream_consumers", "Consumers.", |stream| stream.consumers),
    ("stream_failing", "1 while it cannot write to its disk.", |stream| stream.failing.into()),
    ("stream_recorded_total", "Messages ever stored.", |stream| stream.last_seq),
    ("stream_missed_total", "Messages that it ever failed to record.", |stream| stream.missed),
    ("stream_refused_total", "Publishes that it answered with an error.", |stream| stream.refused),
];

pub(super) fn write_metrics(stats: &Stats, out: &mut Exposition) {
    let streams = stats.store.read();
    for (name, help, value) in METRICS.into_iter().filter(|_| !streams.is_empty()) {
        let is_counter = name.ends_with("_total");
        let mut family = if is_counter { out.counter(name, help) } else { out.gauge(name, help) };
        for (stream, stats) in &streams {
            family.sample(&[("stream", stream)], value(stats));
        }
    }
}
