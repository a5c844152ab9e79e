//! Compares labelcast with other brokers, channels and tries. Start it with `perf/peers/run`.

// Each peer uses only part of the code that drives them.
#[cfg_attr(not(all(feature = "zenoh", feature = "zeromq")), allow(dead_code))]
mod brokers;
mod embedded;
mod matchers;
mod pair;
mod processes;
mod table;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum, value_parser};
use labelcast::tooling::load::workload::Preset;
use labelcast::tooling::namespace;
use labelcast_perf::hardware::Hardware;
use labelcast_perf::named_or_all;

use crate::brokers::{Comparison, Job, Side, Testbed};

/// Compare labelcast with Zenoh, ZeroMQ, Aeron, iceoryx2, a crossbeam channel and other tries
///
/// The brokers are measured as perf/run measures nats-server, each through its own client. A run
/// counts only if every message arrived in order. docs/performance.md has each peer's settings.
/// The figures go to standard output as Markdown, and progress to standard error.
///
/// The exit status is 1 if a run of labelcast's failed. A peer's failure is only reported.
#[derive(Parser)]
#[command(name = "perf/peers/run", bin_name = "perf/peers/run")]
struct Options {
    /// What to run [default: all]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Choice>,
    /// The labelcast that serves, and generates its own load [default: target/release/labelcast]
    #[arg(long, value_name = "PATH", hide_default_value = true)]
    #[arg(default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/release/labelcast"))]
    labelcast: PathBuf,
    /// The brokers to compare, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    sides: Vec<Side>,
    /// Runs of each side; use fewer than three only to try things out
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// The measured length of a broker's timed run; its others take half, and the rest a quarter
    #[arg(long, value_name = "S", default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// How long a peer may take to subscribe, before it is tried with fewer labels
    #[arg(long, value_name = "S", default_value = "10", value_parser = parse_seconds)]
    setup_limit: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Choice {
    Select,
    Sparse,
    Sift,
    Churn,
    Fanout,
    Pipe,
    Latency,
    Calm,
    Stalled,
    Embedded,
    Processes,
    Matchers,
}

impl Choice {
    /// `None` for what needs no broker.
    fn preset(self) -> Option<Preset> {
        Preset::from_str(self.to_possible_value()?.get_name(), false).ok()
    }
}

/// One core for what is measured, and one for what drives it.
#[derive(Clone, Copy)]
struct Cores {
    server: usize,
    generator: usize,
}

impl Cores {
    /// The last two, since the first tends to take the most interrupts.
    fn choose() -> Result<Self> {
        match core_affinity::get_core_ids().unwrap_or_default()[..] {
            [.., generator, server] => Ok(Self { server: server.id, generator: generator.id }),
            _ => bail!("the comparisons need two cores; widen this process's affinity"),
        }
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0.01 to 3600")
}

fn main() -> ExitCode {
    let outcome = match (env::args().nth(1).as_deref(), env::args().nth(2)) {
        (Some(Job::COMMAND), Some(job)) => Job::run(&job),
        (Some(processes::Job::COMMAND), Some(job)) => processes::Job::run(&job),
        _ => compare(&Options::parse()),
    };
    labelcast_perf::exit_code("error", outcome)
}

fn compare(options: &Options) -> Result<()> {
    let (choices, sides) = (named_or_all(&options.workloads), named_or_all(&options.sides));
    let cores = Cores::choose()?;
    let has_brokers = choices.iter().any(|choice| choice.preset().is_some());
    if has_brokers {
        let (path, is_needed) = (options.labelcast.display(), sides.iter().any(Side::is_labelcast));
        ensure!(
            options.labelcast.is_file() || !is_needed,
            "there is no {path}; run `cargo build --release`, or give --labelcast"
        );
    }
    if has_brokers || choices.contains(&Choice::Processes) {
        namespace::enter().context("these comparisons need namespaces; try as root")?;
    }
    let testbed = Testbed {
        labelcast: &options.labelcast,
        cores,
        duration: options.seconds,
        setup_limit: options.setup_limit,
    };
    let peers = [brokers::versions(), processes::versions()].concat().join(", ");
    let (out, runs) = (&mut io::stdout(), options.runs);
    writeln!(out, "- Hardware: {}\n- Peers: {peers}", Hardware::detect())?;
    writeln!(out, "- Figures: the median of {runs} runs, with the least and the greatest")?;
    writeln!(out, "- Ahead: the first column against the best peer")?;

    let mut comparison = Comparison::new(&testbed, &sides, runs);
    choices.iter().filter_map(|choice| choice.preset()).for_each(|preset| comparison.add(preset));
    write!(out, "{}", comparison.section)?;
    let brief = options.seconds / 4;
    if choices.contains(&Choice::Embedded) {
        write!(out, "{}", embedded::compare(cores, runs, brief)?)?;
    }
    if choices.contains(&Choice::Processes) {
        write!(out, "{}", processes::compare(cores, runs, brief)?)?;
    }
    if choices.contains(&Choice::Matchers) {
        write!(out, "{}", matchers::compare(cores.server, runs, brief)?)?;
    }
    ensure!(comparison.own_failures == 0, "{} runs of labelcast failed", comparison.own_failures);
    Ok(())
}
