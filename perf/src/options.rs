//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, value_parser};

use crate::choice::Choice;
use crate::scenario::Neighbours;
use crate::side::Side;
use crate::testbed::Placement;

/// Compare labelcast with nats-server and with the floor, side by side
///
/// Throughput is measured twice: by the server's CPU time, with the server and the load generator
/// taking turns on one core, and by the wall clock with a core each. Sweeps take the first alone.
/// Latency has a core each. A run counts only if every message arrived in order. Each gets a fresh
/// server, unless that needs a million subscriptions or 10,000 clients.
/// Streams are kept under TMPDIR, which should be on the disk of interest, with 10 GB free.
///
/// Nothing is compiled if PERF_HARNESS names the `perf` that `cargo build --release --workspace`
/// makes. It runs the labelcast that is beside it.
///
/// The exit status is 1 if a run failed, unless it was nats-server's, which is only reported.
#[derive(Parser)]
#[command(name = "perf/run", bin_name = "perf/run")]
pub struct Options {
    /// What to run [default: all]; stalled brings calm with it
    #[arg(value_name = "WORKLOAD")]
    pub workloads: Vec<Choice>,
    /// Runs of each side; use fewer than three only to try things out
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    pub runs: u32,
    /// What to compare, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    pub sides: Vec<Side>,
    #[command(flatten)]
    pub settings: Settings,
    /// Serve with another build of labelcast
    #[arg(long, value_name = "PATH")]
    pub labelcast: Option<PathBuf>,
    /// Make the load with another build's `labelcast bench`
    #[arg(long, value_name = "PATH")]
    pub generator: Option<PathBuf>,
    /// Print JSON objects, one a line
    #[arg(long)]
    pub json: bool,
    /// Measure nothing, and take the results that --json printed into these files
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "workloads")]
    pub from: Vec<PathBuf>,
    /// Draw throughput.svg from subscriptions, and latency.svg from stalled, in this directory
    #[arg(long, value_name = "DIR")]
    pub plots: Option<PathBuf>,
}

/// What bears on how each workload is run.
#[derive(Args, Clone)]
pub struct Settings {
    /// The measured length of a run [default: 3; 5 for latency; 0.7 in sweeps; 1 to 3 for others]
    #[arg(long, value_name = "S", value_parser = parse_seconds)]
    pub seconds: Option<Duration>,
    /// Measure throughput in only one way
    #[arg(long)]
    pub placement: Option<Placement>,
    /// Save the four trials of nats-server's settings, as sweeps always do: its cache of matches
    /// is then on if all the labels fit in it
    #[arg(long)]
    pub no_trials: bool,
    /// Run only these cases of crowd, careless or resume-crowd, such as drop-1000, with any size
    #[arg(long = "case", value_name = "CASE", value_delimiter = ',', requires = "workloads")]
    pub cases: Vec<Neighbours>,
    /// Where iex-tops.pcap.gz is [default: ../shared/captures, from the package's root]
    #[arg(long, value_name = "DIR")]
    pub captures: Option<PathBuf>,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.001 to 86400")
}
