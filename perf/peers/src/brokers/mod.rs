//! labelcast's server beside other brokers, with the sides taking turns.

#[cfg(feature = "aeron")]
pub mod aeron;
mod generator;
mod job;
mod peer;
mod testbed;
#[cfg(feature = "zenoh")]
mod zenoh;
#[cfg(feature = "zeromq")]
mod zeromq;

use std::time::Instant;

use clap::ValueEnum;

pub use self::job::Job;
pub use self::testbed::Testbed;
use self::testbed::{Measured, Overrun, Placement, SlowSetup};
use crate::table::{Metric, Section};
use labelcast::tooling::load::workload::{Pace, Preset, Workload};
use labelcast_perf::metric::Unit;

/// What a peer gets if it cannot subscribe to a workload's labels in time.
const FEWER_LABELS: u32 = 1000;

const BY_CPU: Metric = Metric("Messages for each second of the broker's CPU time", Unit::PerSecond);
const BY_WALL_CLOCK: Metric = Metric("By the wall clock, with a core each", Unit::PerSecond);
const MEMORY: Metric = Metric("Peak memory, with a core each", Unit::Bytes);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, serde::Serialize, serde::Deserialize)]
pub enum Side {
    /// labelcast, fed MoldUDP64
    Labelcast,
    /// The same, with its clients in shared memory
    Shm,
    /// labelcast, fed over its own protocol as the peers are
    LabelcastPub,
    /// A Zenoh router
    Zenoh,
    /// A ZeroMQ XSUB/XPUB proxy
    Zeromq,
    /// A relay on Aeron that does no matching; needs AERON=1
    Aeron,
}

impl Side {
    pub fn is_labelcast(&self) -> bool {
        matches!(self, Self::Labelcast | Self::Shm | Self::LabelcastPub)
    }

    fn has_feed(self) -> bool {
        matches!(self, Self::Labelcast | Self::Shm)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Labelcast => "labelcast",
            Self::Shm => "labelcast, by shared memory",
            Self::LabelcastPub => "labelcast, by `PUB`",
            Self::Zenoh => "Zenoh",
            Self::Zeromq => "ZeroMQ",
            Self::Aeron => "Aeron relay",
        }
    }

    /// Why it cannot run this workload in any form.
    fn obstacle(self, workload: &Workload) -> Option<&'static str> {
        match self {
            Self::Zenoh if !cfg!(feature = "zenoh") => {
                Some("not run, for want of the feature `zenoh`")
            }
            Self::Zeromq if !cfg!(feature = "zeromq") => {
                Some("not run, for want of the feature `zeromq`")
            }
            Self::Aeron if !cfg!(feature = "aeron") => {
                Some("not run, for want of the feature `aeron`, which AERON=1 turns on")
            }
            Self::Aeron if workload.churn_rate > 0 => {
                Some("not run, since it has no labels to subscribe to")
            }
            Self::Zenoh if workload.subscribed_one_in > 1 => Some(
                "not run, since its publishers drop what nobody wants before the router sees it",
            ),
            _ => None,
        }
    }

    /// How what it runs differs from this workload.
    fn departure(self, workload: &Workload) -> Option<&'static str> {
        match self {
            Self::Zeromq if workload.labels > 1 => Some(
                "it matches only prefixes, so a pattern with an inner `*` is given as its one label",
            ),
            Self::Shm => Some("its clients read shared memory, whereas the peers' read sockets"),
            Self::Aeron => Some(
                "Aeron has no labels or broker, so this relay does no matching; its memory counts \
                 each log buffer twice, for driver and client",
            ),
            _ => None,
        }
    }
}

pub fn versions() -> Vec<String> {
    vec![
        #[cfg(feature = "zenoh")]
        zenoh::version(),
        #[cfg(feature = "zeromq")]
        zeromq::version(),
        #[cfg(feature = "aeron")]
        aeron::version(),
    ]
}

/// The figures of some workloads, as they are gathered.
pub struct Comparison<'a> {
    testbed: &'a Testbed<'a>,
    sides: &'a [Side],
    runs: u32,
    pub section: Section,
    pub own_failures: usize,
    /// A side, and a workload whose subscriptions it could not take in time.
    too_many: Vec<(Side, Workload)>,
    /// Peers that could not finish a run of the present case, and are not given another.
    overrun: Vec<Side>,
}

impl<'a> Comparison<'a> {
    pub fn new(testbed: &'a Testbed<'a>, sides: &'a [Side], runs: u32) -> Self {
        let section = Section::new("Brokers", sides.iter().map(|side| side.name()).collect(), runs);
        Self {
            testbed,
            sides,
            runs,
            section,
            own_failures: 0,
            too_many: Vec::new(),
            overrun: Vec::new(),
        }
    }

    pub fn add(&mut self, preset: Preset) {
        let workload = preset.workload();
        self.run(&workload, &preset.to_string(), self.sides);

        let mut sides = self.sides.to_vec();
        sides.retain(|side| {
            side.obstacle(&workload).is_none() && self.is_too_slow(*side, &workload)
        });
        if !sides.is_empty() && workload.labels > FEWER_LABELS {
            sides.splice(..0, self.sides.first().copied().filter(Side::is_labelcast));
            let case = format!("{preset}, cut to {FEWER_LABELS} labels");
            self.run(&Workload { labels: FEWER_LABELS, ..workload }, &case, &sides);
        }
    }

    fn is_too_slow(&self, side: Side, workload: &Workload) -> bool {
        let covers =
            |known: &Workload| known.labels <= workload.labels && known.fanout <= workload.fanout;
        self.too_many.iter().any(|(slow, known)| *slow == side && covers(known))
    }

    fn run(&mut self, workload: &Workload, case: &str, sides: &[Side]) {
        for side in sides {
            if let Some(text) = side.obstacle(workload).or(side.departure(workload)) {
                self.section.note(case, side.name(), text);
            }
            let is_batched = workload.preset == Preset::Sparse && !side.has_feed();
            if is_batched && side.obstacle(workload).is_none() {
                let text = "it reads no feed, so its publisher still batches as in select";
                self.section.note(case, side.name(), text);
            }
        }
        self.overrun.clear();
        let placements = match workload.pace {
            Pace::Window(_) => &[Placement::OneCore, Placement::CoreEach][..],
            Pace::Rate(_) => &[Placement::CoreEach],
        };
        for &placement in (0..self.runs).flat_map(|_| placements) {
            for &side in sides {
                let has_lost = self.is_too_slow(side, workload) || self.overrun.contains(&side);
                if side.obstacle(workload).is_none() && !has_lost {
                    self.run_once(workload, case, side, placement);
                }
            }
        }
        for &side in sides {
            if side.obstacle(workload).is_none() && self.is_too_slow(side, workload) {
                self.section.note(
                    case,
                    side.name(),
                    &SlowSetup(self.testbed.setup_limit).to_string(),
                );
            }
        }
    }

    fn run_once(&mut self, workload: &Workload, case: &str, side: Side, placement: Placement) {
        let started = Instant::now();
        match self.testbed.run(side, workload, placement) {
            Ok(measured) => self.record(case, side.name(), workload, placement, &measured),
            Err(error) if error.is::<SlowSetup>() => self.too_many.push((side, workload.clone())),
            Err(error) => {
                let text = format!("a run FAILED {placement}: {error:#}");
                self.section.note(case, side.name(), &text);
                if error.is::<Overrun>() {
                    self.overrun.push(side);
                }
                self.own_failures += usize::from(side.is_labelcast());
            }
        }
        eprintln!("{case}: {} {placement} took {:.1?}", side.name(), started.elapsed());
    }

    fn record(
        &mut self,
        case: &str,
        side: &'static str,
        workload: &Workload,
        placement: Placement,
        run: &Measured,
    ) {
        let (metric, rates) = match placement {
            Placement::OneCore => (BY_CPU, run.cpu),
            Placement::CoreEach => (BY_WALL_CLOCK, run.wall),
        };
        match &run.latency_ns {
            Some(latency) => self.section.record_latency(case, side, latency),
            None if workload.fanout == 1 => {
                self.section.record(metric, case, side, rates.messages_per_second);
            }
            None => {
                let case = format!("{case}, deliveries");
                self.section.record(metric, &case, side, rates.deliveries_per_second);
            }
        }
        if placement == Placement::CoreEach {
            self.section.record(MEMORY, case, side, run.peak_rss_bytes as f64);
        }
    }
}
