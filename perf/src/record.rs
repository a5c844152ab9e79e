//! Results as `--json` writes them and `--from` reads them. Tables and plots need nothing else.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use labelcast::tooling::load::report::Curve;
use labelcast_perf::hardware::Hardware;
use labelcast_perf::metric::Unit;
use serde::{Deserialize, Serialize};

use crate::side::Side;
use crate::testbed::Placement;

/// One line of JSON.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Record {
    Conditions(Conditions),
    Figure(Figure),
    /// One timed run's latencies.
    Curve {
        #[serde(flatten)]
        case: Case,
        side: Side,
        percentiles_ns: Box<Curve>,
    },
    /// What nats-server ran with.
    NatsSettings {
        #[serde(flatten)]
        case: Case,
        settings: Vec<String>,
    },
    /// How a case departs from the usual method.
    Remark {
        #[serde(flatten)]
        case: Case,
        text: String,
    },
    Failure(Failure),
}

/// What holds for every workload that follows.
#[derive(Serialize, Deserialize)]
pub struct Conditions {
    pub multicast: bool,
    pub peer: Option<String>,
    pub runs: u32,
    pub server_core: usize,
    pub generator_core: Option<usize>,
    #[serde(flatten)]
    pub hardware: Hardware,
}

/// A workload, or one point of a sweep.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    pub workload: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub point: Option<String>,
}

/// One side's figure for one metric. Each ratio is its median over another median.
#[derive(Serialize, Deserialize)]
pub struct Figure {
    #[serde(flatten)]
    pub case: Case,
    pub metric: String,
    pub title: String,
    pub unit: Unit,
    pub side: Side,
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// One for each run that counts, in the order run.
    pub samples: Vec<f64>,
    pub ratio_to_nats: Option<f64>,
    pub ratio_to_floor: Option<f64>,
    pub ratio_to_own_calm: Option<f64>,
}

/// A run that does not count.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    #[serde(flatten)]
    pub case: Case,
    pub side: Side,
    pub placement: Placement,
    /// Set if the run was a trial of these settings for nats-server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial_of: Option<Vec<String>>,
    pub cause: String,
}

impl Case {
    pub fn whole(workload: impl ToString) -> Self {
        Self { workload: workload.to_string(), point: None }
    }
}

impl Record {
    /// `None` for the conditions.
    pub fn workload(&self) -> Option<&str> {
        match self {
            Self::Conditions(_) => None,
            Self::Figure(Figure { case, .. })
            | Self::Curve { case, .. }
            | Self::NatsSettings { case, .. }
            | Self::Remark { case, .. }
            | Self::Failure(Failure { case, .. }) => Some(&case.workload),
        }
    }
}

pub fn figures(records: &[Record]) -> impl Iterator<Item = &Figure> {
    records.iter().filter_map(|record| match record {
        Record::Figure(figure) => Some(figure),
        _ => None,
    })
}

pub fn read(path: &Path) -> Result<Vec<Record>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
    let parse = |(number, line)| {
        serde_json::from_str(line)
            .with_context(|| format!("line {number} of {path:?} is not from `perf/run --json`"))
    };
    (1..).zip(text.lines()).map(parse).collect()
}
