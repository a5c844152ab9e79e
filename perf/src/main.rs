//! Compares labelcast with nats-server and with the floor, side by side. Start it with `perf/run`.

mod certificate;
mod choice;
mod comparison;
mod extractor;
mod far_host;
mod floor;
mod job;
mod options;
mod output;
mod plot;
mod record;
mod scenario;
mod side;
mod sweep;
mod tally;
mod testbed;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use labelcast::tooling::load::workload::Preset;
use labelcast::tooling::namespace;
use labelcast_perf::hardware::Hardware;

use crate::choice::{Choice, name_of};
use crate::comparison::Comparison;
use crate::options::Options;
use crate::output::Output;
use crate::record::{Conditions, Record};
use crate::side::{Programs, Side};
use crate::testbed::Testbed;

fn main() -> ExitCode {
    // Sweeps have thousands of connections, in the floor too. A shortfall shows as a failed run.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let outcome = if env::args().nth(1).as_deref() == Some(floor::COMMAND) {
        floor::serve(&floor::Options::parse_from(env::args().skip(1)))
    } else {
        run(&Options::parse())
    };
    labelcast_perf::exit_code("perf", outcome)
}

fn run(options: &Options) -> Result<()> {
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
    let harness = env::current_exe().context("cannot find this executable")?;
    let or_built =
        |path: &Option<PathBuf>| path.clone().unwrap_or(harness.with_file_name("labelcast"));
    let programs = Programs {
        labelcast: or_built(&options.labelcast),
        generator: or_built(&options.generator),
        nats_server: env::var_os("NATS_SERVER").unwrap_or("nats-server".into()).into(),
        harness,
    };
    let (sides, runs) = (labelcast_perf::named_or_all(&options.sides), options.runs);
    let peer = sides.contains(&Side::Nats).then(|| programs.nats_server_version()).transpose()?;
    let testbed = Testbed::new(programs, options.settings.clone(), multicast)?;
    let Testbed { server_core, generator_core, .. } = testbed;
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
                Comparison::of_preset(&testbed, preset).run(&testbed, &sides, runs, calm)
            }
            Choice::Sweep(sweep) => sweep.run(&testbed, &sides, runs),
            Choice::Scenario(scenario) => scenario.run(&testbed, &sides, runs)?,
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
