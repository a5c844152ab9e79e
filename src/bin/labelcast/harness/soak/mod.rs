//! `labelcast soak`: real servers under a long, seeded, unkind load, checked against a model.

mod barrier;
mod behaviour;
mod client;
mod clients;
mod crowd;
mod failover;
mod footprint;
mod labels;
mod model;
mod report;
mod rounds;
mod senders;
mod server;
mod stream;
mod timeline;
mod topology;
mod traffic;
mod wait;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use labelcast::tooling::units::parse_duration;

use self::rounds::Soak;
use self::topology::Topology;
use super::network::Network;
use crate::signals;

/// A round that is over sooner waits, which keeps the load moderate.
const ROUND_TIME_MIN: Duration = Duration::from_millis(100);
const PROGRESS_ROWS: u32 = 20;
const PROGRESS_INTERVAL: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));
/// Besides one for each client.
const SPARE_DESCRIPTORS: u64 = 100;

/// Run servers under a long and unkind load, and check every message against a model
///
/// A hub and a leaf get feeds with loss, clients that come, go, stall and change their
/// subscriptions, a stalled crowd, careless clients, a stream, kills and reloads. Twins are killed
/// in turn under clients that resume. The soak fails
/// unless each client gets, or is told that it lost, exactly what it matched, and the hub's memory
/// and descriptors stay flat. It needs no set-up or privilege, and sends nothing beyond this host.
#[derive(clap::Args)]
pub struct Args {
    /// How long to run; it always takes the 10s or more in which each kind of event happens once
    #[arg(long, default_value = "20m", value_parser = parse_duration)]
    duration: Duration,
    /// How many regular clients there are at a time; the crowd has as many again, up to 1000
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    clients: u16,
    /// Decides the messages, the losses and what the clients do [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Send the feeds by unicast on loopback, without trying to make a network namespace
    #[arg(long)]
    unicast: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let needed =
        u64::from(args.clients) + crowd::size(args.clients.into()) as u64 + SPARE_DESCRIPTORS;
    let allowed = rlimit::increase_nofile_limit(u64::MAX)?;
    ensure!(
        allowed >= needed,
        "the soak needs {needed} open files, but may have {allowed}; raise `ulimit -Hn`, or lower \
         --clients"
    );
    let network = Network::choose(args.unicast)?;
    signals::catch()?;
    report::introduce(seed, args.clients.into(), args.duration, &network);
    let outcome = Topology::open(&network, args.clients.into()).and_then(|mut topology| {
        let outcome = Soak::new(&mut topology, args.clients.into(), seed)
            .and_then(|soak| run_and_summarize(soak, args.duration));
        outcome.map_err(|cause| anyhow!("{cause:#}\n{}", topology.diagnosis()))
    });
    // The servers and their files are gone by now.
    signals::reraise();
    outcome.with_context(|| {
        format!("the soak failed with --seed {seed} --clients {}", args.clients)
    })?;
    report::say("\nEvery check held.");
    Ok(())
}

fn run_and_summarize(mut soak: Soak, duration: Duration) -> Result<()> {
    let outcome = run_rounds(&mut soak, duration)
        .with_context(|| format!("in round {}", soak.round))
        .and_then(|()| soak.finish().context("at the end"));
    report::summarize(&soak);
    outcome
}

fn run_rounds(soak: &mut Soak, duration: Duration) -> Result<()> {
    let interval = (duration / PROGRESS_ROWS).clamp(PROGRESS_INTERVAL.0, PROGRESS_INTERVAL.1);
    let (start, mut next_row) = (Instant::now(), interval);
    while start.elapsed() < duration || soak.round < timeline::CYCLE_ROUNDS {
        let began = Instant::now();
        let is_warm = start.elapsed() >= duration / 5 && soak.round >= timeline::WARM_UP_ROUNDS_MIN;
        soak.run_round(is_warm)?;
        thread::sleep(ROUND_TIME_MIN.saturating_sub(began.elapsed()));
        if start.elapsed() >= next_row {
            report::show_progress(soak, start.elapsed());
            next_row += interval;
        }
    }
    Ok(())
}
