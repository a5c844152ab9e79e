//! Collects one case's samples and failures, and reduces them to medians, spreads and ratios.

use anyhow::{Error, Result};
use labelcast::tooling::load::report::Curve;
use labelcast_perf::metric::{Metric, median};

use crate::record::{self, Case, Failure, Figure, Record};
use crate::side::{NatsSettings, Side};
use crate::testbed::Placement;

/// What one run measured, or several that shared a server.
pub type Samples = Vec<(Metric, f64)>;

pub const SHARED_SERVER: &str = "each side's runs followed one another on one server";

pub struct Tally {
    case: Case,
    pub sides: Vec<Side>,
    pub runs: u32,
    samples: Vec<(Side, Metric, f64)>,
    /// Every record but the figures.
    notes: Vec<Record>,
}

impl Tally {
    pub fn new(case: Case, sides: Vec<Side>, runs: u32) -> Self {
        Self { case, sides, runs, samples: Vec::new(), notes: Vec::new() }
    }

    /// Runs each side once in each placement. A side that has failed takes no further part.
    pub fn once(
        &mut self,
        placements: &[Placement],
        mut run: impl FnMut(Side, Placement) -> Result<Samples>,
    ) {
        for &placement in placements {
            for side in self.sides.clone() {
                if !self.has_failed(side) {
                    self.add(side, placement, run(side, placement));
                }
            }
        }
    }

    /// The same for each run, so that a slow spell of the machine falls on all sides alike.
    pub fn alternate(
        &mut self,
        placements: &[Placement],
        mut run: impl FnMut(Side, Placement) -> Result<Samples>,
    ) {
        (0..self.runs).for_each(|_| self.once(placements, &mut run));
    }

    pub fn add(&mut self, side: Side, placement: Placement, outcome: Result<Samples>) {
        match outcome {
            Ok(samples) => {
                self.samples.extend(samples.into_iter().map(|(metric, it)| (side, metric, it)));
            }
            Err(error) => self.add_failure(side, placement, None, &error),
        }
    }

    pub fn add_failure(
        &mut self,
        side: Side,
        placement: Placement,
        trial_of: Option<NatsSettings>,
        error: &Error,
    ) {
        let (case, trial_of, cause) =
            (self.case.clone(), trial_of.map(owned), format!("{error:#}"));
        self.notes.push(Record::Failure(Failure { case, side, placement, trial_of, cause }));
    }

    pub fn add_curve(&mut self, side: Side, curve: Curve) {
        let (case, percentiles_ns) = (self.case.clone(), Box::new(curve));
        self.notes.push(Record::Curve { case, side, percentiles_ns });
    }

    pub fn remark(&mut self, text: &str) {
        self.notes.push(Record::Remark { case: self.case.clone(), text: text.to_owned() });
    }

    /// Does nothing unless nats-server takes part.
    pub fn note_nats_settings(&mut self, settings: NatsSettings) {
        if self.sides.contains(&Side::Nats) {
            let (case, settings) = (self.case.clone(), owned(settings));
            self.notes.push(Record::NatsSettings { case, settings });
        }
    }

    /// `calm` holds the figures that a stalled workload is held against.
    pub fn summarise(self, calm: &[Record]) -> Vec<Record> {
        let mut metrics: Vec<Metric> = Vec::new();
        for &(_, metric, _) in &self.samples {
            if metrics.iter().all(|known| known.key != metric.key) {
                metrics.push(metric);
            }
        }
        let cells = metrics.iter().flat_map(|metric| self.sides.iter().map(move |it| (metric, it)));
        let figures = cells.filter_map(|(metric, side)| self.figure(*metric, *side, calm));
        let mut records: Vec<Record> = figures.map(Record::Figure).collect();
        records.extend(self.notes);
        records
    }

    fn has_failed(&self, side: Side) -> bool {
        self.notes.iter().any(|note| matches!(note, Record::Failure(it) if it.side == side))
    }

    /// There is none for a side without a sample.
    fn figure(&self, metric: Metric, side: Side, calm: &[Record]) -> Option<Figure> {
        let samples = |side| {
            let own = self.samples.iter().filter(move |it| it.0 == side && it.1.key == metric.key);
            own.map(|&(_, _, value)| value)
        };
        let own_median = median(samples(side))?;
        let ratio_to = |other: Option<f64>| Some(own_median / other.filter(|it| *it > 0.0)?);
        let own_calm = record::figures(calm).find(|it| it.side == side && it.metric == metric.key);
        Some(Figure {
            case: self.case.clone(),
            metric: metric.key.to_owned(),
            title: metric.title.to_owned(),
            unit: metric.unit,
            side,
            median: own_median,
            min: samples(side).reduce(f64::min)?,
            max: samples(side).reduce(f64::max)?,
            samples: samples(side).collect(),
            ratio_to_nats: ratio_to(median(samples(Side::Nats))),
            ratio_to_floor: ratio_to(median(samples(Side::Floor))),
            ratio_to_own_calm: ratio_to(own_calm.map(|figure| figure.median)),
        })
    }
}

fn owned(settings: NatsSettings) -> Vec<String> {
    settings.iter().map(ToString::to_string).collect()
}
