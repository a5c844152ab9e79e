//! Which settings a consumer may have, and which of them may change.

use super::config::{ACK_PENDING_MAX, AckPolicy, Config, DeliverPolicy, SECOND};
use crate::label::{check_label, has_wildcard};
use crate::nats::jetstream::is_name;
use crate::stream::error::{Error, Result, check_all};
use crate::stream::json::excerpt;
use crate::stream::{config, subject};

const WAITING_MAX: i64 = 1 << 16;

/// Each fault is a condition, an `err_code` and a description.
fn check_faults(faults: &[(bool, u16, &'static str)]) -> Result<()> {
    check_all(
        faults.iter().map(|&(is_faulty, code, text)| (is_faulty, Error::fixed(400, code, text))),
    )
}

impl Config {
    pub(in crate::stream) fn check(&self, stream: &config::Config) -> Result<()> {
        check_faults(&[
            (self.name.contains(['/', '\\']), 10127, subject::NAME_RULE),
            (!is_name(&self.name), 10103, subject::NAME_RULE),
            (
                !(0..=1).contains(&self.num_replicas),
                10126,
                "labelcast keeps one copy of a consumer; set num_replicas to 1",
            ),
            (self.backoff.iter().any(|&it| it <= 0), 10003, "each step of backoff must be over 0"),
            (
                (1..self.backoff.len() as i64).contains(&self.max_deliver),
                10116,
                "max_deliver cannot be less than the number of backoff values",
            ),
            (
                self.description.len() > config::DESCRIPTION_BYTES_MAX,
                10107,
                config::DESCRIPTION_RULE,
            ),
            (config::is_too_much_metadata(&self.metadata), 10135, config::METADATA_RULE),
            (
                self.max_ack_pending > ACK_PENDING_MAX,
                10121,
                "max_ack_pending is at most 1048576, which is what -1 gives",
            ),
        ])?;
        if self.is_push() { self.check_push(stream) } else { self.check_pull() }?;
        self.check_filters()?;
        self.check_start()
    }

    fn check_push(&self, stream: &config::Config) -> Result<()> {
        let subject = self.deliver_subject.as_bytes();
        check_faults(&[
            (has_wildcard(subject), 10079, "consumer deliver subject has wildcards"),
            (
                check_label(subject).is_err() || subject::is_reserved(subject),
                10112,
                "deliver_subject must be a valid subject, and not under $JS or $LC",
            ),
            (
                self.delivers_to_any(&stream.subjects),
                10081,
                "consumer deliver subject forms a cycle",
            ),
            (self.max_waiting != 0, 10080, "consumer in push mode can not set max waiting"),
            (
                self.max_ack_pending > 0 && self.ack_policy == AckPolicy::None,
                10082,
                "consumer requires ack policy for max ack pending",
            ),
            (
                (1..SECOND / 10).contains(&self.idle_heartbeat),
                10083,
                "consumer idle heartbeat needs to be >= 100ms",
            ),
            (
                self.flow_control && self.idle_heartbeat == 0,
                10108,
                "consumer with flow control also needs heartbeats",
            ),
        ])
    }

    fn check_pull(&self) -> Result<()> {
        check_faults(&[
            (self.max_waiting > WAITING_MAX, 10087, "max_waiting is at most 65536"),
            (
                self.idle_heartbeat > 0,
                10088,
                "consumer idle heartbeat requires a push based consumer",
            ),
            (self.flow_control, 10089, "consumer flow control requires a push based consumer"),
            (
                (1..SECOND / 1000).contains(&self.max_expires),
                10115,
                "consumer max request expires needs to be >= 1ms",
            ),
        ])
    }

    fn check_filters(&self) -> Result<()> {
        let filters = self.filters();
        check_faults(&[
            (
                !self.filter_subject.is_empty() && !self.filter_subjects.is_empty(),
                10136,
                "give filter_subject or filter_subjects, not both",
            ),
            (filters.iter().any(String::is_empty), 10139, "filter_subjects has an empty filter"),
            (filters.len() > subject::LIST_MAX, 10003, "a consumer has at most 1024 filters"),
        ])?;
        if let Some(filter) = filters.iter().find(|filter| !subject::is_valid(filter)) {
            return Err(Error::bad_stream(format!("invalid subject {:?}", excerpt(filter))));
        }
        subject::overlapping(filters).map_or(Ok(()), |(a, b)| {
            let text = format!("filter {:?} overlaps with {:?}", excerpt(a), excerpt(b));
            Err(Error::new(400, 10138, text))
        })
    }

    fn check_start(&self) -> Result<()> {
        let is = |policy| self.deliver_policy == policy;
        let has_time = !self.opt_start_time.is_empty();
        check_faults(&[
            (has_time && self.start_time().is_none(), 10025, "opt_start_time must be in RFC 3339"),
            (
                is(DeliverPolicy::ByStartSequence) != (self.opt_start_seq > 0),
                10094,
                "opt_start_seq and the deliver policy by_start_sequence need each other",
            ),
            (
                is(DeliverPolicy::ByStartTime) != has_time,
                10094,
                "opt_start_time and the deliver policy by_start_time need each other",
            ),
            (
                is(DeliverPolicy::LastPerSubject) && self.filters().is_empty(),
                10094,
                "the deliver policy last_per_subject needs a filter; > selects everything",
            ),
        ])
    }

    /// Each message of a work queue is for one consumer, which must acknowledge it.
    pub(in crate::stream) fn check_for_work_queue<'a>(
        &self,
        others: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<()> {
        let competes = |other: &Self| {
            let is_taken =
                |own: &String| other.filters().iter().any(|it| subject::overlap(it, own));
            other.filters().is_empty() || self.filters().iter().any(is_taken)
        };
        check_faults(&[
            (
                self.ack_policy != AckPolicy::Explicit,
                10098,
                "workqueue stream requires explicit ack",
            ),
            (
                self.filters().is_empty() && others.clone().next().is_some(),
                10099,
                "multiple non-filtered consumers not allowed on workqueue stream",
            ),
            (
                others.clone().any(competes),
                10100,
                "filtered consumer not unique on workqueue stream",
            ),
            (
                self.deliver_policy != DeliverPolicy::All,
                10101,
                "consumer must be deliver all on workqueue stream",
            ),
        ])
    }

    pub(super) fn check_update(&self, new: &Self) -> Result<()> {
        let changes = [
            (self.deliver_policy != new.deliver_policy, "deliver_policy"),
            (self.opt_start_seq != new.opt_start_seq, "opt_start_seq"),
            (self.start_time() != new.start_time(), "opt_start_time"),
            (self.ack_policy != new.ack_policy, "ack_policy"),
            (self.replay_policy != new.replay_policy, "replay_policy"),
            (self.is_push() != new.is_push(), "the choice of push or pull"),
            (self.idle_heartbeat != new.idle_heartbeat, "idle_heartbeat"),
            (self.flow_control != new.flow_control, "flow_control"),
            (self.max_waiting != new.max_waiting, "max_waiting"),
            (self.mem_storage != new.mem_storage, "mem_storage"),
        ];
        check_all(changes).map_err(|what| {
            Error::bad_consumer(format!("{what} can not be updated; make a new consumer"))
        })
    }
}
