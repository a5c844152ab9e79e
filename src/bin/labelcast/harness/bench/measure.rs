//! The runs of one workload: connect, and then warm up, measure and report for each.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use labelcast::Feed;
use labelcast::tooling::load::generator::{self, Generator};
use labelcast::tooling::load::labels::Labels;
use labelcast::tooling::load::report::{FedBy, Rates, Report};
use labelcast::tooling::load::schedule::{LatencyRecorder, Schedule};
use labelcast::tooling::load::sender::MoldSender;
use labelcast::tooling::load::workload::{Pace, Workload};
use labelcast::tooling::process::Process;

use crate::client::{self, Endpoint};

/// The server under test.
pub struct Target<'a> {
    pub server: &'a Endpoint,
    pub feed: Option<&'a Feed>,
    pub process: Option<Process>,
    /// How long it may owe something and give nothing.
    pub timeout: Duration,
}

/// The clocks and counters at one moment.
struct Reading {
    wall: Instant,
    cpu: Option<Duration>,
    messages: u64,
    deliveries: u64,
    changes: Option<u64>,
}

impl Target<'_> {
    /// The runs share their connections and subscriptions.
    pub fn measure(
        &self,
        workload: &Workload,
        runs: u32,
        progress_bar: &ProgressBar,
    ) -> Result<Vec<Report>> {
        let labels = Labels::new(workload);
        let feed = self.feed.map(|feed| MoldSender::open(feed).context("cannot send to --feed"));
        let feed = feed.transpose()?.map(|feed| feed.per_datagram(workload.per_datagram));
        let before = self.cpu_time()?;
        let connect = |name: &str| client::connect(self.server, name);
        let mut generator =
            Generator::start(workload, &labels, connect, feed, self.timeout, progress_bar)?;
        let set_up = self.cpu_time()?.zip(before).map(|(end, start)| end.saturating_sub(start));
        let reports = (0..runs).map(|_| self.run(workload, &labels, &mut generator, set_up));
        let reports = reports.collect::<Result<_>>()?;
        generator.finish()?;
        Ok(reports)
    }

    fn run(
        &self,
        workload: &Workload,
        labels: &Labels,
        generator: &mut Generator<'_>,
        set_up: Option<Duration>,
    ) -> Result<Report> {
        let (window, start) = match workload.pace {
            Pace::Window(wanted) => {
                let window = generator::window(workload, labels, wanted);
                generator.saturate(window, Instant::now() + workload.warm_up)?;
                // With nothing in flight at either end, the CPU time is that of these messages.
                generator.settle()?;
                let start = self.read(generator)?;
                generator.saturate(window, start.wall + workload.duration)?;
                (Some(window), start)
            }
            Pace::Rate(per_second) => {
                let now = Instant::now();
                let schedule = Schedule::new(now, per_second).after(generator.sent());
                generator.latencies = Some(LatencyRecorder::new(schedule, workload.warm_up));
                generator.follow(schedule, now + workload.warm_up)?;
                let start = self.read(generator)?;
                generator.follow(schedule, start.wall + workload.duration)?;
                (None, start)
            }
        };
        generator.settle()?;
        let end = self.read(generator)?;
        let peak_rss_bytes = self.process.as_ref().map(Process::peak_rss_bytes).transpose();
        let latency_ns = generator.latencies.as_ref().and_then(LatencyRecorder::percentiles);

        let (messages, deliveries) =
            (end.messages - start.messages, end.deliveries - start.deliveries);
        let rates = |time| Rates::new(messages, deliveries, time);
        let cpu_time = end.cpu.zip(start.cpu).map(|(end, start)| end.saturating_sub(start));
        anyhow::ensure!(cpu_time != Some(Duration::ZERO), "--pid did no work; give the server's");
        Ok(Report {
            workload: workload.preset,
            fed_by: if self.feed.is_some() { FedBy::Mold } else { FedBy::Pub },
            clients: workload.clients,
            labels: workload.labels,
            fanout: workload.fanout,
            seed: workload.seed,
            window,
            messages,
            deliveries,
            subscription_changes: end.changes.zip(start.changes).map(|(end, start)| end - start),
            wall: rates(end.wall - start.wall),
            cpu: cpu_time.map(rates),
            set_up_cpu_seconds: set_up.map(|time| time.as_secs_f64()),
            peak_rss_bytes: peak_rss_bytes.context("cannot read the memory use of --pid")?,
            latency_ns,
        })
    }

    fn cpu_time(&self) -> Result<Option<Duration>> {
        let time = self.process.as_ref().map(Process::cpu_time).transpose();
        time.context("cannot read the CPU time of --pid")
    }

    fn read(&self, generator: &Generator<'_>) -> Result<Reading> {
        let cpu = self.cpu_time()?;
        Ok(Reading {
            wall: Instant::now(),
            cpu,
            messages: generator.sent(),
            deliveries: generator.delivered(),
            changes: generator.changes(),
        })
    }
}
