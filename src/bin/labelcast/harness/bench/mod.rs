//! `labelcast bench`: a load generator for any server that speaks the NATS protocol.

mod feed;
mod measure;
mod table;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use labelcast::tooling::load::overrides::Overrides;
use labelcast::tooling::load::workload::{Pace, Preset, Workload};
use labelcast::tooling::process::Process;
use labelcast::tooling::units::parse_duration;

use self::feed::FeedTarget;
use self::measure::Target;
use self::table::Table;
use crate::client::{DEFAULT_URL, SecurityFlags};
use crate::exit::{BadUsage, OutputFailed};

/// Measure the throughput or latency of any NATS-protocol server
///
/// A run fails unless every message reaches every subscriber once, intact and in order.
///
/// Timed workloads send on a schedule and time each delivery from when its message was due. They
/// spin, so give this command and the server a core each. The others keep a window of messages in
/// flight; for them, a server's feed needs a socket buffer of 4 MiB (see net.core.rmem_max).
#[derive(clap::Args)]
pub struct Args {
    /// What to run, in order
    #[arg(value_name = "WORKLOAD", required = true)]
    workloads: Vec<Preset>,
    /// The server to measure
    #[arg(long, value_name = "URL", default_value = DEFAULT_URL)]
    server: String,
    /// Send MoldUDP64 to this feed of the server's, instead of publishing
    ///
    /// For example mold://239.1.1.1:5000?iface=lo. Multicast goes out with a TTL of 0 on the
    /// interface that `iface` names, or else on loopback, so it never leaves this host.
    #[arg(long, value_name = "URL")]
    feed: Option<FeedTarget>,
    /// The server's process: also report rates by its CPU time, and its peak memory
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,
    /// Fail when the server owes messages and delivers none for this long
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration)]
    timeout: Duration,
    /// Measure each workload this many times, over the same connections and subscriptions
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Print a JSON object for each run, one a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    security: SecurityFlags,
}

pub fn run(args: &Args) -> Result<()> {
    let workloads = args.workloads.iter().map(|preset| args.overrides.apply(*preset));
    let workloads = workloads.collect::<Result<Vec<_>, _>>().map_err(BadUsage)?;
    let process = args.pid.map(Process::find).transpose();
    let server = args.security.endpoint(&args.server)?;
    let target = Target {
        server: &server,
        feed: args.feed.as_ref().map(|FeedTarget(feed)| feed),
        process: process.context("cannot watch --pid; give the id of a server on this host")?,
        timeout: args.timeout,
    };
    let table = Table {
        has_process: args.pid.is_some(),
        has_latency: workloads.iter().any(|workload| matches!(workload.pace, Pace::Rate(_))),
    };
    let mut heading = (!args.json).then(|| table.heading());
    for workload in &workloads {
        let reports = target.measure(workload, args.runs, &progress_bar(workload, args.runs));
        for report in reports.context(workload.preset)? {
            let row = if args.json { serde_json::to_string(&report)? } else { table.row(&report) };
            for line in heading.take().into_iter().chain([row]) {
                writeln!(io::stdout(), "{line}").map_err(OutputFailed)?;
            }
        }
    }
    Ok(())
}

/// A bar that counts milliseconds, shown only on a terminal.
fn progress_bar(workload: &Workload, runs: u32) -> ProgressBar {
    if !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg:8} {bar:40} {percent:>3}%");
    let bar = ProgressBar::new(((workload.warm_up + workload.duration) * runs).as_millis() as u64)
        .with_style(style.expect("the template is valid"))
        .with_message(workload.preset.to_string())
        .with_finish(ProgressFinish::AndClear);
    // Drawing from another thread keeps the terminal's delays out of the latencies.
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
