//! The workloads: who subscribes to what, and how fast messages come.

use std::ops::RangeInclusive;
use std::time::Duration;

/// A subscriber connects under this name followed by its number.
pub const SUBSCRIBER_NAME_PREFIX: &str = "bench-subscriber-";
/// Every label holds its own number, in this many digits.
pub const LABEL_DIGITS: usize = 7;

/// A workload's name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// 100 clients and 100,000 labels, each subscribed once
    Select,
    /// Select, with one message in each of a feed's datagrams
    Sparse,
    /// 100 clients and 1,000,000 labels, a tenth of them subscribed
    Sift,
    /// Select, with 10,000 SUBs and 10,000 UNSUBs a second
    Churn,
    /// 100 clients and 1,000 labels, each subscribed by 20 clients
    Fanout,
    /// One client and one label
    Pipe,
    /// Select, with uneven labels of 2 to 10 segments and payloads of 16 B to 1 KiB
    Mixed,
    /// 10 clients and 10,000 labels, with payloads of 1,300 B, which nearly fill a datagram
    Mtu,
    /// 10 clients and 10,000 labels, with payloads of 4 KiB
    Large,
    /// 10 clients and 10,000 labels, timed at 20,000 messages a second
    Latency,
    /// 10 clients and 10,000 labels, timed at 100,000 messages a second
    Calm,
    /// Calm, with 50 more clients that subscribe to everything and never read
    Stalled,
}

/// What labels look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelStyle {
    /// `md.v3.s0000123.quote`.
    Quotes,
    /// Words of any length. One of them, never the first, ends in the label's only digits.
    Uneven,
}

/// When messages are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// As fast as they are delivered, with at most this many in flight.
    Window(usize),
    /// This many a second, whatever the server does, and each is timed.
    Rate(u32),
}

/// Everything that decides a run's traffic.
#[derive(Clone, Debug)]
pub struct Workload {
    pub preset: Preset,
    pub clients: u32,
    pub labels: u32,
    pub label_style: LabelStyle,
    /// One label in this many has subscribers.
    pub subscribed_one_in: u32,
    /// How many clients subscribe to such a label.
    pub fanout: u32,
    pub payload_bytes: RangeInclusive<usize>,
    /// The most messages that share one of a feed's datagrams.
    pub per_datagram: u16,
    pub pace: Pace,
    /// Short-lived subscriptions made, and ended, each second.
    pub churn_rate: u32,
    pub stalled_clients: u32,
    /// Traffic that is checked but not measured.
    pub warm_up: Duration,
    pub duration: Duration,
    pub seed: u64,
}

impl Preset {
    /// The workload as it is without overrides.
    pub fn workload(self) -> Workload {
        let select = Workload {
            preset: self,
            clients: 100,
            labels: 100_000,
            label_style: LabelStyle::Quotes,
            subscribed_one_in: 1,
            fanout: 1,
            payload_bytes: 64..=64,
            per_datagram: u16::MAX,
            pace: Pace::Window(16_384),
            churn_rate: 0,
            stalled_clients: 0,
            // The history takes its memory meanwhile.
            warm_up: Duration::from_secs(3),
            duration: Duration::from_secs(3),
            seed: 1,
        };
        let small = Workload { clients: 10, labels: 10_000, ..select.clone() };
        let timed = |rate| Workload {
            pace: Pace::Rate(rate),
            warm_up: Duration::from_millis(500),
            duration: Duration::from_secs(5),
            ..small.clone()
        };
        match self {
            Self::Select => select,
            Self::Sparse => Workload { per_datagram: 1, ..select },
            Self::Sift => Workload { labels: 1_000_000, subscribed_one_in: 10, ..select },
            Self::Churn => Workload { churn_rate: 10_000, ..select },
            Self::Fanout => {
                Workload { labels: 1_000, fanout: 20, pace: Pace::Window(8_192), ..select }
            }
            Self::Pipe => Workload { clients: 1, labels: 1, ..select },
            Self::Mixed => {
                Workload { label_style: LabelStyle::Uneven, payload_bytes: 16..=1024, ..select }
            }
            Self::Mtu => Workload { payload_bytes: 1300..=1300, ..small },
            Self::Large => Workload { payload_bytes: 4096..=4096, ..small },
            Self::Latency => timed(20_000),
            Self::Calm => timed(100_000),
            // A stalled client is no trouble to the server until its kernel buffers are full.
            Self::Stalled => Workload {
                stalled_clients: 50,
                warm_up: Duration::from_millis(1600),
                ..timed(100_000)
            },
        }
    }
}

impl std::fmt::Display for Preset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Workload {
    /// How labels are dealt to clients.
    pub fn assignment(&self) -> Assignment {
        let subscribed_labels = self.labels.div_ceil(self.subscribed_one_in);
        Assignment { subscribed_labels, fanout: self.fanout, clients: self.clients }
    }
}

/// Which clients subscribe to which label. Each uses the label's number as the sid.
#[derive(Clone, Copy)]
pub struct Assignment {
    /// Labels numbered from here up have no subscribers.
    pub subscribed_labels: u32,
    fanout: u32,
    clients: u32,
}

impl Assignment {
    /// The clients that subscribe to the label with this number, dealt round in turn.
    #[inline]
    pub fn of(self, label: u32) -> impl Iterator<Item = usize> {
        let size = if label < self.subscribed_labels { self.fanout as usize } else { 0 };
        let clients = self.clients as usize;
        let first = label as usize * size % clients;
        (first..first + size)
            .map(move |index| if index < clients { index } else { index - clients })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subscriptions_are_dealt_evenly() {
        for (preset, each) in [(Preset::Select, 1000), (Preset::Sift, 1000), (Preset::Fanout, 200)]
        {
            let workload = preset.workload();
            let mut held = [0; 100];
            for label in 0..workload.labels {
                workload.assignment().of(label).for_each(|client| held[client] += 1);
            }
            assert_eq!(held, [each; 100], "{preset}");
        }
    }

    #[test]
    fn a_labels_subscribers_wrap_round_the_clients() {
        let workload = Workload { clients: 4, fanout: 3, ..Preset::Fanout.workload() };
        assert_eq!(workload.assignment().of(1).collect::<Vec<_>>(), [3, 0, 1]);
    }
}
