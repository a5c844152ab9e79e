//! `/feeds`: the feeds, in the order in which they were given.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use serde::Serialize;

use super::listing::Listing;
use super::query::{BadQuery, Query};
use super::routes::Response;
use super::stats::Stats;
use crate::feed::{self, FeedCounters, FeedStats, XdpMode};
use crate::supervisor::lock;

#[derive(Serialize)]
struct Feed<'a> {
    name: &'a str,
    address: SocketAddr,
    buffer_bytes: usize,
    silence_ms: Option<u128>,
    silent: bool,
    #[serde(flatten)]
    counters: &'a FeedCounters,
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
    xdp: Option<XdpMode>,
    xdp_datagrams: u64,
}

pub(super) fn describe(stats: &Stats, query: Query<'_>) -> Result<Response, BadQuery> {
    let feeds = stats.feeds.read();
    Ok(Response::json(&Listing::new(stats, "feeds", query, &feeds, |feed| Feed::new(feed))?))
}

impl<'a> Feed<'a> {
    fn new(feed: &'a FeedStats) -> Self {
        let counters = &feed.counters;
        let lines = feed.lines().map(|(line, address, counters)| Line {
            line: line.name(),
            address,
            datagrams: counters.datagrams.get(),
            silence_ms: counters.silence(Instant::now()).map(|silence| silence.as_millis()),
            silent: counters.is_silent.load(Relaxed),
            rejoins: counters.rejoins.get(),
            xdp: lock(&counters.xdp_mode).clone(),
            xdp_datagrams: counters.xdp_datagrams.get(),
        });
        let lines: Vec<_> = lines.collect();
        Self {
            name: &feed.name,
            address: feed.address,
            buffer_bytes: feed.buffer_bytes,
            silence_ms: counters.silence(Instant::now()).map(|silence| silence.as_millis()),
            silent: lines
                .iter()
                .all(|line| line.silent || line.line == feed::Line::Directory.name()),
            counters,
            malformed: counters.malformed_by_reason().collect(),
            lines,
        }
    }
}
