//! Reads metrics from the load generator's reports.

use labelcast::tooling::load::report::Report;
use labelcast_perf::metric::{self, Metric};

use crate::job::Job;
use crate::tally::Samples;
use crate::testbed::Placement;

/// A metric, and how it is read.
#[derive(Clone, Copy)]
pub struct Extractor {
    metric: Metric,
    source: Source,
    read: fn(&Report) -> Option<f64>,
}

#[derive(Clone, Copy)]
enum Source {
    /// Each run in this placement.
    Run(Placement),
    /// Each server in a comparison's first placement, however many runs it served.
    Server,
}

const MESSAGES_BY_CPU: Extractor = Extractor {
    metric: metric::MESSAGES_BY_CPU,
    source: Source::Run(Placement::OneCore),
    read: |report| Some(report.cpu?.messages_per_second),
};
const MESSAGES_BY_WALL: Extractor = Extractor {
    metric: Metric::rate("messages_per_second", "messages by wall clock"),
    source: Source::Run(Placement::CoreEach),
    read: |report| Some(report.wall.messages_per_second),
};
const DELIVERIES_BY_CPU: Extractor = Extractor {
    metric: Metric::rate("deliveries_per_cpu_second", "deliveries by server CPU"),
    read: |report| Some(report.cpu?.deliveries_per_second),
    ..MESSAGES_BY_CPU
};
const DELIVERIES_BY_WALL: Extractor = Extractor {
    metric: Metric::rate("deliveries_per_second", "deliveries by wall clock"),
    read: |report| Some(report.wall.deliveries_per_second),
    ..MESSAGES_BY_WALL
};
pub const MESSAGES_BY_CPU_APART: Extractor = Extractor {
    metric: Metric::rate("messages_per_cpu_second_apart", "messages by server CPU, a core each"),
    source: Source::Run(Placement::CoreEach),
    ..MESSAGES_BY_CPU
};
/// On veth the kernel's receiving is charged to the sender, so this shows work that only moves.
pub const MESSAGES_BY_ALL_CPU: Extractor = Extractor {
    metric: Metric::rate("messages_per_core_second", "messages by the CPU of server and generator"),
    source: Source::Run(Placement::OneCore),
    ..MESSAGES_BY_WALL
};
/// Changes fall due by the wall clock, so a server that uses less of its core gets more of them.
const CHANGES_BY_CPU: Extractor = Extractor {
    metric: Metric::rate("changes_per_cpu_second", "SUBs and UNSUBs by server CPU"),
    read: |report| Some(report.subscription_changes? as f64 / report.cpu?.seconds),
    ..MESSAGES_BY_CPU
};
const P50: Extractor = Extractor {
    metric: Metric::time("p50_ns", "latency, p50"),
    source: Source::Run(Placement::CoreEach),
    read: |report| Some(report.latency_ns?.p50 as f64),
};
const P99: Extractor = Extractor {
    metric: Metric::time("p99_ns", "latency, p99"),
    read: |report| Some(report.latency_ns?.p99 as f64),
    ..P50
};
const P99_9: Extractor = Extractor {
    metric: Metric::time("p99_9_ns", "latency, p99.9"),
    read: |report| Some(report.latency_ns?.p99_9 as f64),
    ..P50
};
const PEAK_MEMORY: Extractor = Extractor {
    metric: metric::PEAK_MEMORY,
    source: Source::Server,
    read: |report| Some(report.peak_rss_bytes? as f64),
};
pub const SET_UP: Extractor = Extractor {
    metric: Metric::time("set_up_cpu_ns", "server CPU to connect and subscribe all"),
    source: Source::Server,
    read: |report| Some(report.set_up_cpu_seconds? * 1e9),
};

/// What is reported of every job like this one.
pub fn usual(job: &Job) -> Vec<Extractor> {
    match job.workload.fanout {
        _ if job.is_timed() => vec![P50, P99, P99_9, PEAK_MEMORY],
        1 => vec![MESSAGES_BY_CPU, CHANGES_BY_CPU, MESSAGES_BY_WALL, PEAK_MEMORY],
        _ => vec![DELIVERIES_BY_CPU, DELIVERIES_BY_WALL, PEAK_MEMORY],
    }
}

/// `reports` are of one server, and `is_first` says whether its placement is the first.
pub fn read(
    extractors: &[Extractor],
    reports: &[Report],
    placement: Placement,
    is_first: bool,
) -> Samples {
    let samples = extractors.iter().flat_map(|extractor| {
        let reports = match extractor.source {
            Source::Run(wanted) if wanted == placement => reports,
            Source::Server if is_first => &reports[reports.len().saturating_sub(1)..],
            _ => &[],
        };
        reports.iter().filter_map(extractor.read).map(|value| (extractor.metric, value))
    });
    samples.collect()
}
