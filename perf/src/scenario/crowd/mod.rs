//! Crowd, careless and resume-crowd: what one healthy client gets of a feed, beside neighbours that
//! burden the server. Unlike elsewhere, a run in which messages go missing counts, and says how
//! many.

mod consumers;
mod healthy;
mod neighbours;
mod readers;
mod resumers;
mod run;
mod source;

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use labelcast::tooling::load::workload::Preset;
use labelcast::tooling::units::format_bytes;
use tempfile::TempDir;

use self::neighbours::Kind;
pub use self::neighbours::Neighbours;
use self::run::Run;
use super::Scenario;
use crate::choice::name_of;
use crate::job::Job;
use crate::record::{Case, Record};
use crate::side::{Launch, Side};
use crate::tally::{Samples, Tally};
use crate::testbed::{Placement, Testbed};

const DURATION: Duration = Duration::from_secs(3);
/// A server that buffers for each of thousands of clients could otherwise exhaust the host.
const MEMORY_MAX_BYTES: u64 = 8 << 30;
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub fn compare(testbed: &Testbed, scenario: Scenario, sides: &[Side], runs: u32) -> Vec<Record> {
    let new_tally = |neighbours: Neighbours| {
        let case = Case { workload: name_of(scenario), point: Some(neighbours.to_string()) };
        let sides = sides.iter().copied().filter(|side| neighbours.can_run(*side)).collect();
        (neighbours, Tally::new(case, sides, runs))
    };
    let mut tallies: Vec<_> = cases(testbed, scenario).into_iter().map(new_tally).collect();
    // The cases take turns too, so that a baseline is not measured in a spell of its own.
    let placements = testbed.if_possible(Placement::CoreEach);
    for _ in 0..runs {
        for (neighbours, tally) in &mut tallies {
            tally.once(&placements, |side, placement| run(testbed, *neighbours, side, placement));
        }
    }
    let mut results: Vec<(Neighbours, Vec<Record>)> = Vec::new();
    for (neighbours, mut tally) in tallies {
        if let Some(count) = neighbours.max_globs() {
            tally.remark(&format!("max_globs was raised to {count}"));
        }
        let baseline = results.iter().find(|(case, _)| neighbours.baseline() == Some(*case));
        let records = tally.summarise(baseline.map_or(&[], |(_, records)| records));
        results.push((neighbours, records));
    }
    results.into_iter().flat_map(|(_, records)| records).collect()
}

/// The chosen cases of the scenario, once each, and each after its baseline.
fn cases(testbed: &Testbed, scenario: Scenario) -> Vec<Neighbours> {
    let named = &testbed.settings.cases;
    let chosen = if named.is_empty() { Neighbours::usual() } else { named.clone() };
    let own = chosen.into_iter().filter(|case| case.is_part_of(scenario));
    let mut cases = Vec::new();
    for case in own.flat_map(|case| case.baseline().into_iter().chain([case])) {
        if !cases.contains(&case) {
            cases.push(case);
        }
    }
    cases
}

fn run(
    testbed: &Testbed,
    neighbours: Neighbours,
    side: Side,
    placement: Placement,
) -> Result<Samples> {
    // Of a job, a server takes only whether to spin and to use TLS, and pipe asks for neither.
    let (job, directory) = (Job::new(Preset::Pipe, &[]), TempDir::new_in(&testbed.scratch_dir)?);
    let launch = Launch {
        store: (neighbours.kind == Kind::Consumers).then_some(directory.path()),
        max_globs: neighbours.max_globs(),
        ..testbed.plan(side, &job, placement, &[])?
    };
    let server = testbed.launch(&launch, placement)?;
    let (watched, measured) = (server.process()?, server.process()?);
    let load = || Run::new(&launch, measured, neighbours)?.measure(testbed.duration_or(DURATION));
    thread::scope(|scope| {
        // Returning early ends the server, and with it the load.
        let mut server = server;
        let load = scope.spawn(|| testbed.generate(placement, load));
        while !load.is_finished() {
            server.check_alive()?;
            if watched.rss_bytes().is_ok_and(|bytes| bytes > MEMORY_MAX_BYTES) {
                bail!("the server took more than {}", format_bytes(MEMORY_MAX_BYTES as f64));
            }
            thread::sleep(MEMORY_CHECK_INTERVAL);
        }
        server.check_alive()?;
        server.end_and_settle()?;
        load.join().expect("the load does not panic")
    })
}
