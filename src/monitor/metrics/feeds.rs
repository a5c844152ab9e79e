//! Each feed's metrics.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::exposition::{Exposition, Seconds};
use crate::counter::Counter;
use crate::feed::{FeedCounters, LineCounters};
use crate::monitor::stats::Stats;
use crate::supervisor::lock;

type Metric = (&'static str, &'static str, fn(&FeedCounters) -> &Counter);

const COUNTERS: [Metric; 20] = [
    ("feed_datagrams_total", "Datagrams read.", |feed| &feed.datagrams),
    ("feed_bytes_total", "Bytes of UDP payload read.", |feed| &feed.bytes),
    ("feed_messages_total", "Messages routed.", |feed| &feed.messages),
    ("feed_heartbeats_total", "Heartbeats and ends of session.", |feed| &feed.heartbeats),
    ("feed_repeats_total", "Messages dropped as repeats.", |feed| &feed.repeats),
    ("feed_unverified_total", "Datagrams dropped without proof.", |feed| &feed.unverified),
    ("feed_gaps_total", "Holes that were never filled.", |feed| &feed.gaps),
    ("feed_gap_messages_total", "Messages missing in those gaps.", |feed| &feed.gap_messages),
    ("feed_resets_total", "New sessions and restarts.", |feed| &feed.resets),
    ("feed_kernel_drops_total", "Datagrams that the kernel dropped.", |feed| &feed.kernel_drops),
    ("feed_bad_checksums_total", "AF_XDP frames with a bad checksum.", |feed| &feed.bad_checksums),
    ("feed_bad_headers_total", "AF_XDP frames with a bad header.", |feed| &feed.bad_headers),
    ("feed_senders_forgotten_total", "Sessions displaced.", |feed| &feed.senders_forgotten),
    ("feed_rerequests_total", "Requests sent to the request server.", |feed| &feed.rerequests),
    ("feed_recovered_total", "Messages that its replies supplied.", |feed| &feed.recovered),
    ("feed_reorder_overflows_total", "Holes given up early.", |feed| &feed.reorder_overflows),
    ("feed_ignored_total", "Datagrams that the options leave out.", |feed| &feed.ignored),
    ("feed_unlabelled_total", "Messages without their symbol.", |feed| &feed.unlabelled),
    ("feed_symbols_forgotten_total", "Symbols displaced.", |feed| &feed.symbols_forgotten),
    ("feed_orders_forgotten_total", "Live orders displaced.", |feed| &feed.orders_forgotten),
];

const GAUGES: [Metric; 2] = [
    ("feed_symbols", "Symbols that have been learnt.", |feed| &feed.symbols),
    ("feed_orders", "Live orders that are followed.", |feed| &feed.orders),
];

type LineMetric = (&'static str, &'static str, fn(&LineCounters) -> &Counter);

const LINE_COUNTERS: [LineMetric; 3] = [
    ("feed_line_datagrams_total", "Datagrams read on one line.", |line| &line.datagrams),
    ("feed_line_xdp_datagrams_total", "Datagrams read by AF_XDP.", |line| &line.xdp_datagrams),
    ("feed_line_rejoins_total", "Times that a line was joined again.", |line| &line.rejoins),
];

pub(super) fn write(stats: &Stats, out: &mut Exposition) {
    let feeds = stats.feeds.read();
    for (name, help, counter) in COUNTERS {
        let mut family = out.counter(name, help);
        for feed in &feeds {
            family.sample(&[("feed", &feed.name)], counter(&feed.counters).get());
        }
    }

    for (name, help, value) in GAUGES {
        let mut family = out.gauge(name, help);
        for feed in &feeds {
            family.sample(&[("feed", &feed.name)], value(&feed.counters).get());
        }
    }

    let lines = || {
        feeds.iter().flat_map(|feed| {
            feed.lines().map(|(line, _, counters)| {
                ([("feed", feed.name.as_str()), ("line", line.name())], counters)
            })
        })
    };
    for (name, help, counter) in LINE_COUNTERS {
        let mut family = out.counter(name, help);
        for (labels, line) in lines() {
            family.sample(&labels, counter(line).get());
        }
    }

    let mut family = out.gauge("feed_line_silent", "1 if a line is silent beyond max_silence.");
    for (labels, line) in lines() {
        family.sample(&labels, u8::from(line.is_silent.load(Relaxed)));
    }

    let mut family = out.gauge("feed_line_xdp_queues", "Queues that a line reads by AF_XDP.");
    for ([feed, name], line) in lines() {
        if let Some(xdp) = lock(&line.xdp_mode).as_ref() {
            let mode = ("mode", if xdp.native { "native" } else { "generic" });
            let zero_copy = ("zero_copy", if xdp.zero_copy { "true" } else { "false" });
            family.sample(&[feed, name, mode, zero_copy], xdp.queues);
        }
    }

    let mut family = out.counter("feed_malformed_total", "Datagrams and messages skipped.");
    for feed in &feeds {
        for (reason, count) in feed.counters.malformed_by_reason() {
            family.sample(&[("feed", &feed.name), ("reason", reason)], count);
        }
    }

    let mut family = out.gauge("feed_buffer_bytes", "The receive buffer that the kernel granted.");
    for feed in &feeds {
        family.sample(&[("feed", &feed.name)], feed.buffer_bytes);
    }

    // Infinite rather than absent, so that one alert also catches a feed that never began.
    let mut family = out.gauge("feed_silence_seconds", "Time since the last datagram.");
    for feed in &feeds {
        let silence = feed.counters.silence(Instant::now());
        let seconds = silence.map_or(f64::INFINITY, |silence| silence.as_secs_f64());
        family.sample(&[("feed", &feed.name)], Seconds(seconds));
    }
}
