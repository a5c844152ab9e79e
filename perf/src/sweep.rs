//! Series of workloads in which one thing changes. Most are variations of select.

use std::time::Duration;

use clap::ValueEnum;
use indicatif::HumanCount;
use labelcast::tooling::load::workload::Preset;

use crate::choice::name_of;
use crate::comparison::Comparison;
use crate::extractor;
use crate::job::Job;
use crate::record::{Case, Record};
use crate::side::Side::{self, Dedicated, Floor, Labelcast, LabelcastPub, Nats, Shm, Xdp, XdpShm};
use crate::testbed::Testbed;

/// The measured length of a run. There are many.
const DURATION: Duration = Duration::from_millis(700);
/// nats-server takes over a gigabyte for each million.
const NATS_SUBSCRIPTIONS_MAX: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Sweep {
    /// Select, with 1,000 to 10 million labels, each subscribed once
    Subscriptions,
    /// Select, with 10 to 10,000 clients
    Clients,
    /// Select, with payloads of 16 B to 64 KiB, which is more than a datagram holds
    Payloads,
    /// Select, with 4 messages in a datagram, instead of 16
    Datagrams,
    /// Select, with payloads of 64 B and 4 KiB, and every connection encrypted
    Tls,
    /// Select and fanout, with 1,000 clients that connect by WebSocket
    Websocket,
    /// Select and latency, with a receiver and a worker beside the thread that does both
    Threads,
    /// Sparse from beyond veth, by the socket and by AF_XDP
    Xdp,
}

impl Sweep {
    pub fn run(self, testbed: &Testbed, chosen: &[Side], runs: u32) -> Vec<Record> {
        let records = self.points(testbed).into_iter().flat_map(|mut point| {
            point.job.workload.duration = DURATION;
            point.run(testbed, chosen, runs, &[])
        });
        records.collect()
    }

    fn points(self, testbed: &Testbed) -> Vec<Comparison> {
        let case = |point: &str| Case { workload: name_of(self), point: Some(point.to_owned()) };
        let select = |flag: &str, value: &str, sides: &[Side]| {
            let job = Job::new(Preset::Select, &[flag, &value.replace(',', "")]);
            let mut point = Comparison::new(testbed, case(value), job, sides);
            point.placements.truncate(1);
            point
        };
        let grown = |flag, count: u64, sides: &[Side]| {
            let mut point = select(flag, &HumanCount(count).to_string(), sides);
            point.extractors.push(extractor::SET_UP);
            point
        };
        let all = [Labelcast, LabelcastPub, Nats, Floor];
        match self {
            Self::Subscriptions => Vec::from([3, 4, 5, 6, 7].map(|zeros| match 10u64.pow(zeros) {
                count @ ..=NATS_SUBSCRIPTIONS_MAX => grown("--labels", count, &all),
                count => Comparison {
                    remark: Some("nats-server and feeding by PUB are left out, to save minutes"),
                    ..grown("--labels", count, &[Labelcast, Floor])
                },
            })),
            Self::Clients => Vec::from(
                [10, 100, 1000, 10_000].map(|it| grown("--clients", it, &[Labelcast, Nats, Floor])),
            ),
            Self::Payloads => vec![
                select("--payload", "16 B", &all),
                select("--payload", "256 B", &all),
                select("--payload", "4 KiB", &all),
                select("--payload", "63 KiB", &[Labelcast, Floor]),
                select("--payload", "64 KiB", &[LabelcastPub, Nats]),
            ],
            Self::Datagrams => vec![select("--per-datagram", "4", &[Labelcast, Floor])],
            Self::Tls => Vec::from(["64 B", "4 KiB"].map(|size| {
                let mut point = select("--payload", size, &[Labelcast, LabelcastPub, Nats]);
                point.job.uses_tls = true;
                point
            })),
            Self::Websocket => Vec::from([Preset::Select, Preset::Fanout].map(|preset| {
                let job = Job { uses_websocket: true, ..Job::new(preset, &["--clients", "1000"]) };
                let sides = [Labelcast, LabelcastPub, Nats];
                let mut point = Comparison::new(testbed, case(&preset.to_string()), job, &sides);
                point.placements.truncate(1);
                point
            })),
            Self::Xdp => {
                let job = Job { crosses_veth: true, ..Job::new(Preset::Sparse, &[]) };
                let sides = [Labelcast, Xdp, Shm, XdpShm];
                let mut point = Comparison::new(testbed, case("sparse"), job, &sides);
                point.placements.truncate(1);
                point.extractors.push(extractor::MESSAGES_BY_ALL_CPU);
                vec![point]
            }
            Self::Threads => Vec::from([Preset::Select, Preset::Latency].map(|preset| {
                let mut job = Job::new(preset, &[]);
                // Threads that share a core cannot both spin, and the sides must idle alike.
                job.spins &= testbed.spare_core.is_some();
                let sides = [Labelcast, Dedicated];
                let mut point = Comparison::new(testbed, case(&preset.to_string()), job, &sides);
                point
                    .extractors
                    .extend((!point.job.is_timed()).then_some(extractor::MESSAGES_BY_CPU_APART));
                point
            })),
        }
    }
}
