//! The metrics of the server as a whole.

use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use super::exposition::{Exposition, Seconds};
use crate::monitor::stats::Stats;

const QUANTILES: [f64; 5] = [0.5, 0.9, 0.99, 0.999, 1.0];

pub(super) fn write(stats: &Stats, out: &mut Exposition) {
    write_server(stats, out);
    write_messages(stats, out);
    write_history(stats, out);
    write_last_values(stats, out);
    write_latency(stats, out);
    write_connections(stats, out);
    write_trie(stats, out);
}

fn write_server(stats: &Stats, out: &mut Exposition) {
    let server = &stats.server;
    let identity = [("name", server.name.as_str()), ("version", env!("CARGO_PKG_VERSION"))];
    out.gauge("server_info", "Always 1, with the name and the version.").sample(&identity, 1);
    let started = server.started.duration_since(UNIX_EPOCH).unwrap_or_default();
    out.gauge("start_time_seconds", "The Unix time of the start.").sample(&[], started.as_secs());
    out.counter("reloads_total", "Reloads that took effect.")
        .sample(&[], stats.control.reloads.get());
    out.counter("reload_failures_total", "Reloads that failed.")
        .sample(&[], stats.reload_failures.get());
    out.gauge("last_reload_failed", "1 from a reload that fails until one takes effect.")
        .sample(&[], u8::from(stats.has_reload_failed.load(Relaxed)));
    out.gauge("ready", "1 if /readyz answers 200.")
        .sample(&[], u8::from(crate::monitor::health::unreadiness(stats).is_none()));
    for (name, help, value) in [
        (
            "lame_duck",
            "Whether clients are being sent away.",
            server.is_lame_duck.load(Relaxed).into(),
        ),
        ("buffered_bytes", "Memory of all clients' backlogs.", stats.fabric.bytes_in_use()),
        ("total_buffer_bytes", "The limit on all backlogs together.", server.total_buffer),
        ("client_buffer_bytes", "The limit on one client's backlog.", server.client_buffer),
    ] {
        out.gauge(name, help).sample(&[], value);
    }
}

fn write_messages(stats: &Stats, out: &mut Exposition) {
    let mut count = |name, help, value: u64| out.counter(name, help).sample(&[], value);
    let messages = stats.routed(|router| &router.messages);
    count("messages_total", "Messages routed, from feeds and publishers.", messages);
    let matches = stats.routed(|router| &router.matched) + stats.last_values.sent.load(Relaxed);
    count("matches_total", "Deliveries owed: made, lost, conflated, cancelled or queued.", matches);
    count("deliveries_total", "Deliveries made.", stats.deliveries());
    let lost = stats.deliveries_lost();
    count("deliveries_lost_total", "Deliveries lost by clients that were slow or left.", lost);
    let conflated = stats.deliveries_conflated();
    count("deliveries_conflated_total", "Deliveries replaced by newer ones.", conflated);
    let unthrottled = stats.traffic(|worker| &worker.unthrottled)
        + stats.throttled_locally.unthrottled.load(Relaxed);
    count(
        "interval_overflows_total",
        "Deliveries that an interval had no room to hold.",
        unthrottled,
    );
    let cancelled = stats.routed(|router| &router.cancelled);
    count("deliveries_cancelled_total", "Matches that were past an UNSUB limit.", cancelled);
    let read = stats.traffic(|worker| &worker.bytes_in);
    count("read_bytes_total", "Bytes read from clients.", read);
    let written = stats.bytes_out();
    count("written_bytes_total", "Bytes written to clients.", written);
    let denied = stats.traffic(|worker| &worker.denied);
    count("publishes_denied_total", "Publishes that permissions refused.", denied);
    let pauses = stats.traffic(|worker| &worker.pauses);
    count("publisher_pauses_total", "Times that a publisher waited for a subscriber.", pauses);
}

fn write_history(stats: &Stats, out: &mut Exposition) {
    out.gauge("history_bytes", "Memory of the history.").sample(&[], stats.history.bytes_in_use());
    out.gauge("history_buffer_bytes", "The limit on that.").sample(&[], stats.history.bytes_max());
    out.gauge(
        "routing_delay_seconds",
        "How long the oldest unrouted message of any feed has waited.",
    )
    .sample(&[], Seconds::from_nanos(stats.backlog().as_nanos() as u64));
    out.gauge("clients_detached", "Clients on the slow path.")
        .sample(&[], stats.control.detached.get());
    out.counter("detachments_total", "Times that a client was put on the slow path.")
        .sample(&[], stats.control.detachments.get());
    out.counter("history_overruns_total", "Times that the slow path fell out of the history.")
        .sample(&[], stats.routed(|router| &router.history_overruns));
    out.counter("deliveries_resumed_total", "Deliveries that resumes were given from the history.")
        .sample(&[], stats.routed(|router| &router.resumed));
    out.counter(
        "link_copies_dropped_total",
        "Links' messages that were proven to be copies, and dropped.",
    )
    .sample(&[], stats.routed(|router| &router.copies));
    out.counter("twin_proofs_total", "Feed messages that a senior twin proved to have had too.")
        .sample(&[], stats.routed(|router| &router.proven));
    out.gauge("feeds_standing_by", "Feeds whose queue groups and nats-servers are left to a twin.")
        .sample(&[], stats.control.standing_by.get());
}

fn write_last_values(stats: &Stats, out: &mut Exposition) {
    let counters = &stats.last_values;
    out.gauge("last_values", "Labels that have a last value.").sample(&[], counters.values.get());
    out.gauge("last_values_bytes", "Memory of the last values.").sample(&[], counters.bytes.get());
    out.gauge("last_values_buffer_bytes", "The limit on that.")
        .sample(&[], counters.bytes_max.get());
    out.counter("last_values_sent_total", "Last values given to those who asked.")
        .sample(&[], counters.sent.load(Relaxed));
    out.counter("last_values_unkept_total", "Messages that did not fit among the last values.")
        .sample(&[], counters.unkept.get());
    out.counter(
        "last_values_overruns_total",
        "Times that the last values fell out of the history.",
    )
    .sample(&[], counters.overruns.get());
}

fn write_latency(stats: &Stats, out: &mut Exposition) {
    let latency = stats.read_latency();
    let help = "From receive to write; the quantiles are of the last 10 to 20 seconds.";
    let mut family = out.summary("latency_seconds", help);
    for quantile in QUANTILES {
        let value = match latency.recent.is_empty() {
            true => Seconds(f64::NAN),
            false => Seconds::from_nanos(latency.recent.value_at_quantile(quantile)),
        };
        family.sample(&[("quantile", &quantile.to_string())], value);
    }
    family.totals(Seconds(latency.sum_seconds), latency.count);
}

fn write_connections(stats: &Stats, out: &mut Exposition) {
    let control = &stats.control;
    out.gauge("clients", "Connections and in-process subscribers.")
        .sample(&[], control.clients.get());
    out.counter("connections_accepted_total", "Connections accepted.")
        .sample(&[], control.accepted.get());
    let mut family = out.counter("connections_refused_total", "Connections turned away.");
    for (reason, count) in stats.refused_by_reason() {
        family.sample(&[("reason", reason)], count);
    }
    let mut family = out.counter("connections_closed_total", "Connections ended.");
    for (reason, count) in stats.closed_by_reason() {
        family.sample(&[("reason", reason)], count);
    }
    out.counter("requests_refused_total", "SUBs and tagged requests refused.")
        .sample(&[], control.refused_changes.get());
}

fn write_trie(stats: &Stats, out: &mut Exposition) {
    let control = &stats.control;
    let generations = control.generations.get();
    out.gauge("subscriptions", "Subscriptions and tagged patterns.")
        .sample(&[], control.patterns.get());
    out.gauge("trie_bytes", "Memory of the current trie.").sample(&[], control.trie_bytes.get());
    out.counter("trie_generations_total", "Versions of the trie published.")
        .sample(&[], generations);
    out.summary("trie_publish_seconds", "From taking up changes to publishing their trie.")
        .totals(Seconds::from_nanos(control.publish_nanos_sum.get()), generations);
    out.gauge("trie_publish_max_seconds", "The longest that it has taken.")
        .sample(&[], Seconds::from_nanos(control.publish_nanos_max.get()));
}
