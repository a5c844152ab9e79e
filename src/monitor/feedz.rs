//! `/feeds`: the feeds, in the order in which they were given.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use serde::Serialize;

use super::query::{BadQuery, Page, Query};
use super::stats::{FeedStats, Stats};
use super::time::timestamp;

#[derive(Serialize)]
pub(super) struct Feedz<'a> {
    server_id: &'a str,
    now: String,
    num_feeds: usize,
    #[serde(flatten)]
    page: Page,
    feeds: Vec<Feed>,
}

#[derive(Serialize)]
struct Feed {
    name: String,
    address: SocketAddr,
    buffer_bytes: usize,
    silence_ms: Option<u128>,
    silent: bool,
    datagrams: u64,
    bytes: u64,
    messages: u64,
    heartbeats: u64,
    gaps: u64,
    gap_messages: u64,
    repeats: u64,
    resets: u64,
    kernel_drops: u64,
    senders_forgotten: u64,
    rerequests: u64,
    recovered: u64,
    reorder_overflows: u64,
    malformed: BTreeMap<&'static str, u64>,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    line: &'static str,
    address: SocketAddr,
    datagrams: u64,
    silence_ms: Option<u128>,
    silent: bool,
    rejoins: u64,
}

pub(super) fn describe<'a>(stats: &'a Stats, query: Query<'_>) -> Result<Feedz<'a>, BadQuery> {
    let feeds = stats.read_feeds();
    let page = Page::new(query, feeds.len())?;
    let feeds: Vec<_> = page.of(&feeds).map(|feed| Feed::new(feed)).collect();
    let now = timestamp(SystemTime::now());
    Ok(Feedz { server_id: &stats.server.id, now, num_feeds: feeds.len(), page, feeds })
}

impl Feed {
    fn new(feed: &FeedStats) -> Self {
        let counters = &feed.counters;
        let lines = feed.lines().map(|(line, address, counters)| Line {
            line: line.name(),
            address,
            datagrams: counters.datagrams.get(),
            silence_ms: counters.silence(Instant::now()).map(|silence| silence.as_millis()),
            silent: counters.is_alarmed.load(Relaxed),
            rejoins: counters.rejoins.get(),
        });
        let lines: Vec<_> = lines.collect();
        Self {
            name: feed.name.clone(),
            address: feed.address,
            buffer_bytes: feed.buffer_bytes,
            silence_ms: counters.silence(Instant::now()).map(|silence| silence.as_millis()),
            silent: lines.iter().all(|line| line.silent),
            datagrams: counters.datagrams.get(),
            bytes: counters.bytes.get(),
            messages: counters.messages.get(),
            heartbeats: counters.heartbeats.get(),
            gaps: counters.gaps.get(),
            gap_messages: counters.gap_messages.get(),
            repeats: counters.repeats.get(),
            resets: counters.resets.get(),
            kernel_drops: counters.kernel_drops.get(),
            senders_forgotten: counters.senders_forgotten.get(),
            rerequests: counters.rerequests.get(),
            recovered: counters.recovered.get(),
            reorder_overflows: counters.reorder_overflows.get(),
            malformed: counters.malformed_by_reason().collect(),
            lines,
        }
    }
}
