//! Reports as a table, a row at a time.

use labelcast::tooling::load::report::Report;
use labelcast::tooling::units::{format_bytes, format_nanoseconds, format_rate};

/// The groups of columns that the runs will fill.
#[derive(Clone, Copy)]
pub struct Table {
    pub has_process: bool,
    pub has_latency: bool,
}

impl Table {
    pub fn heading(self) -> String {
        self.line(
            "workload",
            ["messages", "deliveries"].map(String::from),
            ["msg by CPU", "dlv by CPU", "peak RSS"].map(|title| Some(title.into())),
            ["p50", "p90", "p99", "p99.9", "max"].map(|title| Some(title.into())),
        )
    }

    pub fn row(self, report: &Report) -> String {
        let wall = [report.wall.messages_per_second, report.wall.deliveries_per_second];
        let process = [
            report.cpu.map(|cpu| format_rate(cpu.messages_per_second)),
            report.cpu.map(|cpu| format_rate(cpu.deliveries_per_second)),
            report.peak_rss_bytes.map(|bytes| format_bytes(bytes as f64)),
        ];
        let latency = report.latency_ns.map_or_else(Default::default, |ns| {
            [ns.p50, ns.p90, ns.p99, ns.p99_9, ns.max].map(|ns| Some(format_nanoseconds(ns as f64)))
        });
        self.line(&report.workload.to_string(), wall.map(format_rate), process, latency)
    }

    fn line(
        self,
        name: &str,
        wall: [String; 2],
        process: [Option<String>; 3],
        latency: [Option<String>; 5],
    ) -> String {
        let wall = wall.into_iter().map(|cell| (Some(cell), 12));
        let process = process.into_iter().filter(|_| self.has_process).map(|cell| (cell, 12));
        let latency = latency.into_iter().filter(|_| self.has_latency).map(|cell| (cell, 9));
        wall.chain(process).chain(latency).fold(format!("{name:8}"), |line, (cell, width)| {
            format!("{line}{:>width$}", cell.as_deref().unwrap_or("-"))
        })
    }
}
