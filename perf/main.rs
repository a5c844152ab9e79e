//! Compares labelcast with nats-server and with the floor, side by side. Start it with `perf/run`.

mod certificate;
mod choice;
mod client;
mod comparison;
mod floor;
mod gauge;
mod hardware;
mod job;
mod metric;
mod options;
mod output;
mod plot;
mod record;
mod rig;
mod scenario;
mod server;
mod side;
mod sweep;
mod sys;
mod tally;

/// The command's own files. The harness needs only part of each, and runs none of their tests.
#[allow(dead_code, unused_imports)]
#[path = "../src/bin/labelcast"]
mod command {
    pub mod capture;
    pub mod namespace;
    pub mod bench {
        pub mod churn;
        pub mod feed;
        pub mod fleet;
        pub mod generator;
        pub mod labels;
        pub mod mold;
        pub mod overrides;
        pub mod process;
        pub mod report;
        pub mod schedule;
        pub mod traffic;
        pub mod verifier;
        pub mod workload;
    }
}

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::choice::{Choice, name_of};
use crate::command::bench::{
    feed, fleet, generator, labels, mold, overrides, process, report, schedule, workload,
};
use crate::command::{capture, namespace};
use crate::comparison::Comparison;
use crate::hardware::Hardware;
use crate::options::Options;
use crate::output::Output;
use crate::record::{Conditions, Record};
use crate::rig::Rig;
use crate::side::{Programs, Side};
use crate::workload::Preset;

/// The labelcast that Cargo built with this harness.
const BUILT_LABELCAST: &str = env!("CARGO_BIN_EXE_labelcast");

fn main() -> ExitCode {
    // Sweeps have thousands of connections, in the floor too. A shortfall shows as a failed run.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let outcome = if env::args().nth(1).as_deref() == Some(floor::COMMAND) {
        floor::serve(&floor::Options::parse_from(env::args().skip(1)))
    } else {
        run(&Options::parse())
    };
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if !error.downcast_ref().is_some_and(is_closed_pipe) => {
            eprintln!("perf: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(options: &Options) -> Result<()> {
    if !options.bench {
        eprintln!("perf: not run as a test; use perf/run");
        return Ok(());
    }
    let output = if options.json { Output::Json } else { Output::Text };
    let mut records = Vec::new();
    for path in &options.from {
        records.extend(record::read(path)?);
    }
    if options.from.is_empty() {
        records = measure(options, output)?;
    } else {
        output.print(&records)?;
    }
    if let Some(directory) = &options.plots {
        plot::draw(&records, directory)?;
    }
    let is_own_failure =
        |it: &&Record| matches!(it, Record::Failure(run) if run.side != Side::Nats);
    let own_failures = records.iter().filter(is_own_failure).count();
    ensure!(own_failures == 0, "{own_failures} runs of labelcast or the floor failed");
    Ok(())
}

/// Prints each workload's results as soon as it has them, and returns them all.
fn measure(options: &Options, output: Output) -> Result<Vec<Record>> {
    let multicast = namespace::enter()
        .inspect_err(|cause| eprintln!("perf: no network namespace ({cause}), so no multicast"))
        .is_ok();
    let or_built = |path: &Option<PathBuf>| path.clone().unwrap_or(BUILT_LABELCAST.into());
    let programs = Programs {
        labelcast: or_built(&options.labelcast),
        generator: or_built(&options.generator),
        nats_server: env::var_os("NATS_SERVER").unwrap_or("nats-server".into()).into(),
        harness: env::current_exe().context("cannot find this executable")?,
    };
    let (sides, runs) = (options.sides(), options.runs);
    let peer = sides.contains(&Side::Nats).then(|| programs.nats_server_version()).transpose()?;
    let rig = Rig::new(programs, options.settings.clone(), multicast)?;
    let Rig { server_core, generator_core, .. } = rig;
    let hardware = Hardware::detect();
    let conditions = Conditions { multicast, peer, runs, server_core, generator_core, hardware };
    let mut records = vec![Record::Conditions(conditions)];
    output.print(&records)?;

    let mut previous = 0;
    for choice in choice::expand(&options.workloads) {
        let results = match choice {
            Choice::Live(preset) => {
                // Calm always comes just before stalled.
                let calm = if preset == Preset::Stalled { &records[previous..] } else { &[] };
                Comparison::of_preset(&rig, preset).run(&rig, &sides, runs, calm)
            }
            Choice::Sweep(sweep) => sweep.run(&rig, &sides, runs),
            Choice::Scenario(scenario) => scenario.run(&rig, &sides, runs)?,
            Choice::AllLive | Choice::AllScale | Choice::AllStreams => {
                unreachable!("groups have been expanded")
            }
        };
        if results.is_empty() {
            eprintln!("perf: {} was not run with these sides and cores", name_of(choice));
        }
        output.print(&results)?;
        previous = records.len();
        records.extend(results);
    }
    Ok(records)
}
