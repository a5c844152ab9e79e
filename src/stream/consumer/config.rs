//! A consumer's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::nats::time::parse_timestamp;
use crate::stream::error::{Error, Result};
use crate::stream::json::{Object, is_default};
use crate::stream::subject;
use crate::stream::time::{Now, duration};

pub(super) const SECOND: i64 = 1_000_000_000;
/// What "no limit" on unacknowledged messages comes to.
pub(super) const ACK_PENDING_MAX: i64 = 1 << 20;

const UNSUPPORTED: &[&str] = &[
    "direct",
    "pause_until",
    "priority_groups",
    "priority_policy",
    "priority_timeout",
    "rate_limit_bps",
    "sample_freq",
];

/// Durations are nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::stream) struct Config {
    #[serde(skip_serializing_if = "is_default")]
    pub(in crate::stream) durable_name: String,
    pub(in crate::stream) name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) description: String,
    pub(super) deliver_policy: DeliverPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) opt_start_seq: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) opt_start_time: String,
    pub(super) ack_policy: AckPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) ack_wait: i64,
    pub(super) max_deliver: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) backoff: Vec<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(in crate::stream) filter_subject: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(in crate::stream) filter_subjects: Vec<String>,
    pub(super) replay_policy: ReplayPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) max_waiting: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) max_ack_pending: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) idle_heartbeat: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) flow_control: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) headers_only: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) max_batch: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) max_expires: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) max_bytes: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) deliver_subject: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) deliver_group: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) inactive_threshold: i64,
    pub(super) num_replicas: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(in crate::stream) mem_storage: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) metadata: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum DeliverPolicy {
    #[default]
    All,
    Last,
    New,
    ByStartSequence,
    ByStartTime,
    LastPerSubject,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AckPolicy {
    #[default]
    None,
    All,
    Explicit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ReplayPolicy {
    #[default]
    Instant,
    Original,
}

impl Config {
    pub(in crate::stream) fn read(mut object: Object, now: Now) -> Result<Self> {
        // A pause that is over asks for nothing.
        object.drop_time_until("pause_until", now.wall);
        object.refuse(UNSUPPORTED, Error::bad_consumer)?;
        object.read()
    }

    /// Fills in the defaults. A setting that is zero or less is one that was left out.
    pub(in crate::stream) fn apply_defaults(&mut self) {
        if self.deliver_policy != DeliverPolicy::ByStartTime && self.start_time() == Some(0) {
            self.opt_start_time.clear();
        }
        self.ack_wait = self.backoff.first().copied().unwrap_or(self.ack_wait);
        let (has_acks, is_pull) = (self.ack_policy != AckPolicy::None, !self.is_push());
        let only_if = |applies, default| if applies { default } else { 0 };
        // Here "no limit" is not the default.
        let ack_pending = if self.max_ack_pending < 0 { -1 } else { only_if(has_acks, 1000) };
        let defaults = [
            (&mut self.max_deliver, -1),
            (&mut self.max_waiting, only_if(is_pull, 512)),
            (&mut self.ack_wait, only_if(has_acks, 30 * SECOND)),
            (&mut self.max_ack_pending, ack_pending),
            (&mut self.inactive_threshold, only_if(self.durable_name.is_empty(), 5 * SECOND)),
            (&mut self.idle_heartbeat, 0),
            (&mut self.max_batch, 0),
            (&mut self.max_bytes, 0),
            (&mut self.max_expires, 0),
        ];
        for (setting, default) in defaults {
            if *setting <= 0 {
                *setting = default;
            }
        }
    }

    pub(super) fn is_push(&self) -> bool {
        !self.deliver_subject.is_empty()
    }

    /// An empty list selects everything.
    pub(super) fn filters(&self) -> &[String] {
        match self.filter_subject.is_empty() {
            true => &self.filter_subjects,
            false => std::slice::from_ref(&self.filter_subject),
        }
    }

    pub(super) fn start_time(&self) -> Option<u64> {
        parse_timestamp(&self.opt_start_time)
    }

    pub(super) fn ack_pending_max(&self) -> usize {
        (if self.max_ack_pending > 0 { self.max_ack_pending } else { ACK_PENDING_MAX }) as usize
    }

    /// How long a message that has been delivered this often may go unacknowledged.
    pub(super) fn ack_wait_after(&self, deliveries: u64) -> Duration {
        let step = self.backoff.get(deliveries as usize - 1).or(self.backoff.last());
        duration(*step.unwrap_or(&self.ack_wait)).unwrap_or_default()
    }

    /// Whether a stream with these subjects would record what this delivers.
    pub(in crate::stream) fn delivers_to_any(&self, subjects: &[String]) -> bool {
        self.is_push() && subjects.iter().any(|it| subject::overlap(it, &self.deliver_subject))
    }
}
