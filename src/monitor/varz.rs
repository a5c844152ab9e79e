//! `/varz`: the server as a whole.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::stats::Stats;
use crate::link::stats::LinkKind;
use crate::nats::time::{age, timestamp_micros, uptime};
use crate::sys::host::number_after;

#[derive(Serialize)]
pub(super) struct Varz<'a> {
    // As in nats-server.
    server_id: &'a str,
    server_name: &'a str,
    version: &'static str,
    proto: u8,
    host: Option<IpAddr>,
    port: Option<u16>,
    auth_required: bool,
    tls_required: bool,
    max_connections: usize,
    max_control_line: usize,
    max_payload: usize,
    max_pending: usize,
    start: String,
    now: String,
    uptime: String,
    mem: Option<usize>,
    connections: usize,
    total_connections: u64,
    routes: usize,
    leafnodes: usize,
    subscriptions: u64,
    in_msgs: u64,
    out_msgs: u64,
    in_bytes: u64,
    out_bytes: u64,
    slow_consumers: u64,

    // Our own.
    lame_duck: bool,
    feeds: usize,
    lost_msgs: u64,
    conflated_msgs: u64,
    buffered_bytes: usize,
    max_buffered: usize,
    latency: Option<Percentiles>,
    trie: Trie,
    connections_refused: BTreeMap<&'static str, u64>,
    connections_closed: BTreeMap<&'static str, u64>,
    requests_refused: u64,
    publishes_denied: u64,
    publisher_pauses: u64,
    reloads: u64,
    reload_failures: u64,
    last_reload_failed: bool,
}

#[derive(Serialize)]
struct Percentiles {
    deliveries: u64,
    p50_ns: u64,
    p90_ns: u64,
    p99_ns: u64,
    p999_ns: u64,
    max_ns: u64,
}

#[derive(Serialize)]
struct Trie {
    bytes: u64,
    generations: u64,
    last_publish_ns: u64,
    max_publish_ns: u64,
}

pub(super) fn describe(stats: &Stats) -> Varz<'_> {
    let (server, control, feeds) = (&stats.server, &stats.control, stats.feeds.read());
    Varz {
        server_id: &server.id,
        server_name: &server.name,
        version: env!("CARGO_PKG_VERSION"),
        proto: 1,
        host: server.address.map(|address| address.ip()),
        port: server.address.map(|address| address.port()),
        auth_required: server.auth_required.load(Relaxed),
        tls_required: server.tls_required.load(Relaxed),
        max_connections: server.max_connections,
        max_control_line: server.max_control_line,
        max_payload: server.max_payload,
        max_pending: server.client_buffer,
        start: timestamp_micros(server.started),
        now: timestamp_micros(SystemTime::now()),
        uptime: uptime(age(server.started)),
        mem: number_after("/proc/self/status", "VmRSS:").map(|kib| kib << 10),
        connections: stats.connection_count(),
        total_connections: control.accepted.get(),
        routes: stats.links.count(|kind| kind == LinkKind::Route),
        leafnodes: stats.links.count(|kind| kind != LinkKind::Route),
        subscriptions: control.patterns.get(),
        in_msgs: stats.routed(|router| &router.messages),
        out_msgs: stats.deliveries(),
        in_bytes: stats.feeds.total_bytes() + stats.traffic(|worker| &worker.message_bytes_in),
        out_bytes: stats.bytes_out(),
        slow_consumers: control.closed_slow.get(),

        lame_duck: server.is_lame_duck.load(Relaxed),
        feeds: feeds.len(),
        lost_msgs: stats.deliveries_lost(),
        conflated_msgs: stats.deliveries_conflated(),
        buffered_bytes: stats.fabric.bytes_in_use(),
        max_buffered: server.total_buffer,
        latency: Percentiles::of(&stats.read_latency().recent),
        trie: Trie {
            bytes: control.trie_bytes.get(),
            generations: control.generations.get(),
            last_publish_ns: control.publish_nanos.get(),
            max_publish_ns: control.publish_nanos_max.get(),
        },
        connections_refused: stats.refused_by_reason().collect(),
        connections_closed: stats.closed_by_reason().collect(),
        requests_refused: control.refused_changes.get(),
        publishes_denied: stats.traffic(|worker| &worker.denied),
        publisher_pauses: stats.traffic(|worker| &worker.pauses),
        reloads: control.reloads.get(),
        reload_failures: stats.reload_failures.get(),
        last_reload_failed: stats.has_reload_failed.load(Relaxed),
    }
}

impl Percentiles {
    fn of(nanoseconds: &Histogram<u64>) -> Option<Self> {
        (!nanoseconds.is_empty()).then(|| Self {
            deliveries: nanoseconds.len(),
            p50_ns: nanoseconds.value_at_quantile(0.5),
            p90_ns: nanoseconds.value_at_quantile(0.9),
            p99_ns: nanoseconds.value_at_quantile(0.99),
            p999_ns: nanoseconds.value_at_quantile(0.999),
            max_ns: nanoseconds.max(),
        })
    }
}
