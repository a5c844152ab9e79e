//! Every run of one job, with the sides taking turns.

use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressStyle};
use labelcast::tooling::load::report::Report;
use labelcast::tooling::load::workload::Preset;

use crate::extractor::{self, Extractor};
use crate::job::Job;
use crate::record::{Case, Record};
use crate::side::{NATS_CANDIDATES, NatsSettings, Side};
use crate::tally::{SHARED_SERVER, Tally};
use crate::testbed::{Placement, Testbed};

/// What to run, and what to report of it.
pub struct Comparison {
    pub case: Case,
    pub job: Job,
    /// Those that are worth running. The user may choose fewer.
    pub sides: Vec<Side>,
    pub placements: Vec<Placement>,
    pub extractors: Vec<Extractor>,
    /// Whether nats-server's settings are chosen by trial.
    pub has_trials: bool,
    pub remark: Option<&'static str>,
}

impl Comparison {
    pub fn new(testbed: &Testbed, case: Case, job: Job, sides: &[Side]) -> Self {
        Self {
            case,
            sides: sides.iter().copied().filter(|side| side.can_run(&job.workload)).collect(),
            placements: if job.is_timed() {
                testbed.if_possible(Placement::CoreEach)
            } else {
                testbed.placements()
            },
            extractors: extractor::usual(&job),
            has_trials: false,
            remark: None,
            job,
        }
    }

    pub fn of_preset(testbed: &Testbed, preset: Preset) -> Self {
        let sides = [Side::Labelcast, Side::Shm, Side::LabelcastPub, Side::Nats, Side::Floor];
        let plain = Self::new(testbed, Case::whole(preset), Job::new(preset, &[]), &sides);
        Self { has_trials: !testbed.settings.no_trials, ..plain }
    }

    /// Runs each side `runs` times in each placement. They alternate, so that a slow spell of the
    /// machine falls on all alike, unless the job is so large that a side's runs share one server.
    /// `calm` is what a stalled workload is held against.
    pub fn run(
        &self,
        testbed: &Testbed,
        chosen: &[Side],
        runs: u32,
        calm: &[Record],
    ) -> Vec<Record> {
        let Some(&first_placement) = self.placements.first() else { return Vec::new() };
        let sides: Vec<Side> =
            self.sides.iter().copied().filter(|it| chosen.contains(it)).collect();
        if sides.is_empty() {
            return Vec::new();
        }
        let (servers, runs_each) = if self.job.has_slow_set_up() { (1, runs) } else { (runs, 1) };
        let progress = self.progress_bar(servers as usize * self.placements.len() * sides.len());
        let mut tally = Tally::new(self.case.clone(), sides.clone(), runs);
        for remark in self.remark.into_iter().chain((runs_each > 1).then_some(SHARED_SERVER)) {
            tally.remark(remark);
        }

        let nats_settings = if self.has_trials && sides.contains(&Side::Nats) {
            progress.set_message("trying nats-server's settings");
            self.best_nats_settings(testbed, first_placement, &mut tally)
        } else {
            self.job.likely_nats_settings()
        };
        tally.note_nats_settings(nats_settings);
        for placement in (0..servers).flat_map(|_| self.placements.iter().copied()) {
            for &side in &sides {
                progress.set_message(side.to_string());
                let reports = testbed.run(side, &self.job, placement, nats_settings, runs_each);
                for latency in reports.iter().flatten().filter_map(|report| report.latency_ns) {
                    tally.add_curve(side, latency.curve);
                }
                let is_first = placement == first_placement;
                let samples =
                    reports.map(|it| extractor::read(&self.extractors, &it, placement, is_first));
                tally.add(side, placement, samples);
                progress.inc(1);
            }
        }
        progress.finish_and_clear();
        tally.summarise(calm)
    }

    /// Tries each candidate once. The trials are not among the runs that are reported, since the
    /// best of several is a biased sample.
    fn best_nats_settings(
        &self,
        testbed: &Testbed,
        placement: Placement,
        tally: &mut Tally,
    ) -> NatsSettings {
        let mut trials = Vec::new();
        for settings in NATS_CANDIDATES {
            match testbed.run(Side::Nats, &self.job, placement, settings, 1) {
                Ok(reports) => trials.extend(reports.iter().map(|it| (cost(it), settings))),
                Err(error) => tally.add_failure(Side::Nats, placement, Some(settings), &error),
            }
        }
        trials.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map_or(&[], |(_, settings)| settings)
    }

    /// It is drawn only between runs, and so disturbs none.
    fn progress_bar(&self, servers: usize) -> ProgressBar {
        if !io::stderr().is_terminal() {
            return ProgressBar::hidden();
        }
        let Case { workload, point } = &self.case;
        let style = ProgressStyle::with_template("{prefix:24} {bar:32} {pos}/{len} {msg}");
        ProgressBar::new(servers as u64)
            .with_style(style.expect("the template is valid"))
            .with_prefix(format!("{workload} {}", point.as_deref().unwrap_or_default()))
    }
}

/// Lower is better. For latency, the median and the tail weigh the same.
fn cost(report: &Report) -> f64 {
    match report.latency_ns {
        Some(latency) => latency.p50 as f64 * latency.p99 as f64,
        None => report.cpu.unwrap_or(report.wall).messages_per_second.recip(),
    }
}
