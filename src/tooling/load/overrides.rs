//! The flags that change a workload.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use clap::value_parser;

use super::traffic::STAMP_BYTES;
use super::workload::{LABEL_DIGITS, Pace, Preset, Workload};
use crate::tooling::units::parse_duration;

const LABELS_MAX: i64 = 10i64.pow(LABEL_DIGITS as u32);
const PAYLOAD_MAX: ByteSize = ByteSize::mib(8);

#[derive(clap::Args)]
#[command(next_help_heading = "Changing the workloads")]
pub struct Overrides {
    /// How long to measure, after warming up [default: 3s, or 5s if timed]
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Clients that subscribe and read
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_536))]
    clients: Option<u32>,
    /// Labels to draw messages from
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=LABELS_MAX))]
    labels: Option<u32>,
    /// Clients for each subscribed label
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    fanout: Option<u32>,
    /// Payload size, such as 64, or a range to draw from, such as 16..1KiB
    #[arg(long, value_name = "SIZE", value_parser = parse_sizes)]
    payload: Option<RangeInclusive<usize>>,
    /// The most messages in one of the feed's datagrams [default: as many as fit in 1,472 bytes]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    per_datagram: Option<u16>,
    /// Messages a second, each timed; this makes any workload a timed one
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Decides the labels, patterns and messages [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Overrides {
    pub fn apply(&self, preset: Preset) -> Result<Workload, String> {
        let base = preset.workload();
        let clients = self.clients.unwrap_or(base.clients);
        let fanout = self.fanout.unwrap_or(base.fanout);
        if fanout > clients {
            return Err(format!(
                "{preset}: a fan-out of {fanout} needs as many clients, not {clients}; \
                 raise --clients or lower --fanout"
            ));
        }
        Ok(Workload {
            clients,
            fanout,
            // A very short run is only a trial.
            warm_up: self
                .duration
                .map_or(base.warm_up, |it| base.warm_up.min(it.saturating_mul(5))),
            duration: self.duration.unwrap_or(base.duration),
            labels: self.labels.unwrap_or(base.labels),
            payload_bytes: self.payload.clone().unwrap_or(base.payload_bytes),
            per_datagram: self.per_datagram.unwrap_or(base.per_datagram),
            pace: self.rate.map_or(base.pace, Pace::Rate),
            seed: self.seed.unwrap_or(base.seed),
            ..base
        })
    }
}

fn parse_sizes(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    match (least.parse(), most.parse()) {
        (Ok(ByteSize(least)), Ok(ByteSize(most)))
            if [STAMP_BYTES as u64, least, most, PAYLOAD_MAX.0].is_sorted() =>
        {
            Ok(least as usize..=most as usize)
        }
        _ => Err(format!("expected SIZE or LEAST..MOST, from {STAMP_BYTES} B to {PAYLOAD_MAX}")),
    }
}
