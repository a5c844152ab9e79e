//! A server with a core free for its control thread, kept busy by a feed whose clients check it.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use labelcast::tooling::load::generator::Generator;
use labelcast::tooling::load::labels::Labels;
use labelcast::tooling::load::report::Percentiles;
use labelcast::tooling::load::schedule::{LatencyRecorder, Schedule};
use labelcast::tooling::load::workload::Pace;
use labelcast::tooling::monitor::MonitorUrl;
use labelcast_perf::metric::PEAK_MEMORY;
use serde_json::Value;

use super::load;
use crate::job::Job;
use crate::side::Side;
use crate::tally::{SHARED_SERVER, Samples, Tally};
use crate::testbed::{Placement, SET_UP_TIMEOUT, Testbed};

/// The feed's sender shares a core, so it sleeps this long between bursts instead of spinning.
const TICK: Duration = Duration::from_millis(1);

pub struct LoadedServer<'a> {
    pub address: SocketAddr,
    /// `None` unless the server has a feed.
    monitor: Option<SocketAddr>,
    generator: Generator<'a>,
    messages_per_second: u32,
}

/// Gives `measure` one server of each side, for all its runs. `job` must be a timed one.
pub fn compare(
    testbed: &Testbed,
    job: Job,
    tally: &mut Tally,
    measure: impl Fn(&mut LoadedServer<'_>, u32) -> Result<Samples> + Sync,
) {
    let Pace::Rate(messages_per_second) = job.workload.pace else { panic!("the job has no rate") };
    let (job, runs) = (Job { spins: false, ..job }, tally.runs);
    let (workload, nats_settings) = (&job.workload, job.likely_nats_settings());
    let labels = Labels::new(workload);
    let placements = testbed.if_possible(Placement::FreeCore);
    if placements.is_empty() || tally.sides.is_empty() {
        return;
    }
    tally.note_nats_settings(nats_settings);
    tally.remark(SHARED_SERVER);
    tally.once(&placements, |side: Side, placement| {
        let launch = testbed.plan(side, &job, placement, nats_settings)?;
        let server = testbed.launch(&launch, placement)?;
        let (address, monitor) = (launch.listen, side.has_feed().then_some(launch.monitor));
        let mut samples = testbed.generate(placement, || {
            let feed = launch.feed_url.as_deref().map(load::open_feed).transpose()?;
            let connect = |name: &str| load::connect_as(address, name);
            let bar = ProgressBar::hidden();
            let generator =
                Generator::start(workload, &labels, connect, feed, SET_UP_TIMEOUT, &bar)?;
            measure(&mut LoadedServer { address, monitor, generator, messages_per_second }, runs)
        })?;
        samples.push((PEAK_MEMORY, server.process()?.peak_rss_bytes()? as f64));
        Ok(samples)
    });
}

impl LoadedServer<'_> {
    /// Runs the feed while `task` runs on another thread. Returns the task's result and how late
    /// the feed's clients got their messages, or fails if they missed any.
    pub fn during<T: Send>(
        &mut self,
        task: impl FnOnce() -> Result<T> + Send,
    ) -> Result<(T, Percentiles)> {
        let generator = &mut self.generator;
        let schedule =
            Schedule::new(Instant::now(), self.messages_per_second).after(generator.sent());
        generator.latencies = Some(LatencyRecorder::new(schedule, Duration::ZERO));
        let outcome = thread::scope(|scope| {
            let task = scope.spawn(task);
            while !task.is_finished() {
                let now = Instant::now();
                generator.send_due(schedule, now)?;
                generator.receive(TICK)?;
                while let Some(rest) = TICK.checked_sub(now.elapsed()) {
                    generator.receive(rest)?;
                }
            }
            generator.settle()?;
            task.join().expect("the task does not panic")
        })?;
        let lateness = generator.latencies.as_ref().and_then(LatencyRecorder::percentiles);
        Ok((outcome, lateness.context("no message fell due")?))
    }

    /// Messages that the feed's clients have checked off so far.
    pub fn delivered(&self) -> u64 {
        self.generator.delivered()
    }

    /// Datagrams that the feed's socket has dropped so far, as the server tells it.
    pub fn feed_drops(&self) -> Result<Option<u64>> {
        let Some(monitor) = self.monitor else { return Ok(None) };
        let page: Value = MonitorUrl::from(monitor).get("/feeds")?;
        let drops = page["feeds"][0]["kernel_drops"].as_u64();
        drops.context("the monitor lists no feed").map(Some)
    }
}
