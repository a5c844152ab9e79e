//! Memory, and the time from starting a server until it reports its whole stream.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use labelcast_perf::metric::Metric;

use super::publish;
use super::store::{Durability, Running, Store};
use crate::tally::Tally;
use crate::testbed::{Placement, Testbed};

/// Published before each crash but the first, so that no saved state is up to date.
const TOP_UP: u64 = 10_000;

struct Size {
    messages: u64,
    storing: Metric,
    after_crash: Metric,
    after_stop: Metric,
    restarted: Metric,
}

const SIZES: [Size; 2] = [
    Size {
        messages: 1_000_000,
        storing: Metric::size("1m_storing_peak_rss_bytes", "1 M messages: peak memory, storing"),
        after_crash: Metric::time("1m_after_crash_ns", "1 M messages: start after SIGKILL"),
        after_stop: Metric::time("1m_after_stop_ns", "1 M messages: start after SIGTERM"),
        restarted: Metric::size("1m_start_peak_rss_bytes", "1 M messages: peak memory, starting"),
    },
    Size {
        messages: 10_000_000,
        storing: Metric::size("10m_storing_peak_rss_bytes", "10 M messages: peak memory, storing"),
        after_crash: Metric::time("10m_after_crash_ns", "10 M messages: start after SIGKILL"),
        after_stop: Metric::time("10m_after_stop_ns", "10 M messages: start after SIGTERM"),
        restarted: Metric::size("10m_start_peak_rss_bytes", "10 M messages: peak memory, starting"),
    },
];

/// A store is filled only once, which takes most of the time. Its files stay in the page cache.
pub fn compare(testbed: &Testbed, tally: &mut Tally) {
    let placements = testbed.placements();
    let placements = &placements[placements.len() - 1..];
    for size in SIZES {
        let mut stores = Vec::new();
        tally.once(placements, |side, placement| {
            let (store, mut running) =
                Store::create(testbed, side, Durability::Interval, placement)?;
            publish::fill(testbed, &mut running, size.messages, placement)?;
            stores.push((side, store, size.messages));
            Ok(vec![(size.storing, peak_memory(&running)?)])
        });
        tally.alternate(placements, |side, placement| {
            let (_, store, stored) =
                stores.iter_mut().find(|it| it.0 == side).context("no store")?;
            let (running, after_crash) = timed_start(store, *stored, placement)?;
            let memory = peak_memory(&running)?;
            running.server.stop()?;
            let (mut running, after_stop) = timed_start(store, *stored, placement)?;
            let memory = memory.max(peak_memory(&running)?);
            *stored += TOP_UP;
            publish::fill(testbed, &mut running, *stored, placement)?;
            Ok(vec![
                (size.after_crash, after_crash),
                (size.after_stop, after_stop),
                (size.restarted, memory),
            ])
        });
    }
}

/// The server, and the nanoseconds that it took.
fn timed_start(store: &Store<'_>, expected: u64, placement: Placement) -> Result<(Running, f64)> {
    let started = Instant::now();
    let mut running = store.serve(placement)?;
    let stored = running.stored()?;
    ensure!(stored == expected, "it has {stored} messages of the {expected} acknowledged");
    Ok((running, started.elapsed().as_nanos() as f64))
}

fn peak_memory(running: &Running) -> Result<f64> {
    Ok(running.server.process()?.peak_rss_bytes()? as f64)
}
