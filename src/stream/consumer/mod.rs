//! A consumer: a position in a stream, the messages that await acknowledgement, and who gets them.

mod ack;
mod config;
mod deliver;
mod filter_index;
mod losses;
mod pending_acks;
mod pull;
mod push;
mod rules;
mod saved;
mod set;
mod turn;
mod undelivered;

use std::mem;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) use self::ack::Ack;
pub(super) use self::config::Config;
use self::deliver::{Envelope, Pause};
use self::losses::Losses;
use self::pending_acks::PendingAcks;
use self::pull::{Pull, Pulls};
use self::push::Push;
pub(super) use self::set::Consumers;
pub(super) use self::turn::Turn;
use self::undelivered::Undelivered;
use super::error::{Error, Result};
use super::headers::Status;
use super::time::{AT_ONCE, Now};
use super::{Host, store};
use crate::nats::time::timestamp;
use crate::router::Requester;
use crate::sys::clock::Time;

pub(super) const DELETED: &str = "409 Consumer Deleted";

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Sequences {
    consumer_seq: u64,
    stream_seq: u64,
}

enum Mode {
    Pull(Pulls),
    Push(Push),
}

impl Mode {
    fn has_interest(&self) -> bool {
        match self {
            Self::Pull(pulls) => pulls.len() > 0,
            Self::Push(push) => push.is_bound,
        }
    }
}

pub(super) struct Consumer {
    pub(super) config: Config,
    /// The [`Requester`] that made it, or last changed what it delivers or where. A push consumer
    /// delivers with that user's permissions.
    owner: String,
    created: u64,
    undelivered: Undelivered,
    pending_acks: PendingAcks,
    /// The last delivery's consumer sequence, and the last first delivery's stream sequence.
    delivered: Sequences,
    losses: Losses,
    mode: Mode,
    envelope: Envelope,
    pause: Pause,
    /// When it next has work, unless something happens before.
    due: Time,
    last_used: Time,
    /// When a replay at the original pace began, and the time of its first message.
    replay_start: Option<(Time, u64)>,
    /// When to save its progress; never, if all of that is saved.
    save_at: Time,
    needs_snapshot: bool,
    /// It has logged that permissions hold it up.
    has_warned: bool,
}

impl Consumer {
    pub(super) fn create(
        config: Config,
        owner: String,
        log: &mut store::Stream,
        now: Now,
        host: &mut dyn Host,
    ) -> Result<Self> {
        let (stream_seq, horizon) = Undelivered::start(&config, log)?;
        let delivered = Sequences { consumer_seq: 0, stream_seq };
        let mut this = Self::new(log.name(), config, delivered, horizon, now);
        this.owner = owner;
        this.losses = Losses::at_start(&this.config, stream_seq, log.totals().first_seq);
        this.bind(host).map_err(Error::bad_consumer)?;
        this.undelivered.count(log, stream_seq)?;
        this.save_snapshot(log)?;
        Ok(this)
    }

    fn new(stream: &str, config: Config, delivered: Sequences, horizon: u64, now: Now) -> Self {
        Self {
            owner: String::new(),
            created: now.wall,
            undelivered: Undelivered::new(&config, delivered.stream_seq, horizon),
            pending_acks: PendingAcks::default(),
            delivered,
            losses: Losses::new(delivered.stream_seq),
            mode: match config.is_push() {
                true => Mode::Push(Push::new(stream, &config.name)),
                false => Mode::Pull(Pulls::default()),
            },
            envelope: Envelope::new(stream, &config.name),
            pause: Pause::NoInterest,
            due: AT_ONCE,
            last_used: now.time,
            replay_start: None,
            save_at: Time::NEVER,
            needs_snapshot: true,
            has_warned: false,
            config,
        }
    }

    pub(super) fn is_owned_by(&self, requester: Requester<'_>) -> bool {
        Requester(self.owner.as_bytes()).user() == requester.user()
    }

    pub(super) fn renew_owner(&mut self, log: &mut store::Stream, host: &dyn Host) {
        let owner = host.owner(Requester(self.owner.as_bytes()));
        if owner != self.owner {
            self.owner = owner;
            self.renew_address();
            // If this fails, the next save of its progress tries again.
            _ = self.save_snapshot(log);
        }
    }

    fn renew_address(&mut self) {
        if let Mode::Push(push) = &mut self.mode {
            push.address = [&*self.config.deliver_subject, " ", &self.owner].concat().into_bytes();
        }
    }

    /// Has a push consumer watch for subscribers to its subject.
    pub(super) fn bind(&mut self, host: &mut dyn Host) -> std::result::Result<(), String> {
        self.renew_address();
        if let Mode::Push(push) = &mut self.mode {
            let group = Some(&*self.config.deliver_group).filter(|group| !group.is_empty());
            push.has_subscriber = host.watch(&self.config.deliver_subject, group)?;
            push.is_bound = false;
        }
        Ok(())
    }

    pub(super) fn update(
        &mut self,
        config: Config,
        requester: String,
        log: &mut store::Stream,
        now: Now,
        host: &mut dyn Host,
    ) -> Result<()> {
        self.config.check_update(&config)?;
        let is_moved = config.deliver_subject != self.config.deliver_subject
            || config.deliver_group != self.config.deliver_group;
        if is_moved && matches!(&self.mode, Mode::Push(push) if (push.has_subscriber)()) {
            let text = "consumer name already in use, and its deliver subject has a subscriber";
            return Err(Error::fixed(400, 10013, text));
        }
        let is_refiltered = config.filters() != self.config.filters();
        let is_taken_over = is_moved || is_refiltered && config.is_push();
        let owner = if is_taken_over { requester } else { self.owner.clone() };
        let old = (mem::replace(&mut self.config, config), mem::replace(&mut self.owner, owner));
        if let Err(error) = self.save_snapshot(log) {
            (self.config, self.owner) = old;
            return Err(error.into());
        }
        if is_refiltered {
            self.undelivered =
                Undelivered::new(&self.config, self.delivered.stream_seq, self.undelivered.horizon);
        }
        (self.last_used, self.due) = (now.time, AT_ONCE);
        if is_taken_over { self.bind(host).map_err(Error::bad_consumer) } else { Ok(()) }
    }

    fn on_append(&mut self, seq: u64, subject: &[u8]) {
        if self.undelivered.on_append(seq, subject) && self.pause == Pause::Drained {
            self.due = AT_ONCE;
        }
    }

    fn on_removal(&mut self, seq: u64, subject: &[u8]) {
        self.undelivered.on_removal(seq, subject);
        if self.pending_acks.settle(seq) {
            self.note_progress(AT_ONCE);
            self.due = AT_ONCE;
        } else if self.undelivered.pending() == 0
            && matches!(self.pause, Pause::MaxAckPending | Pause::Paced(_))
        {
            // A `no_wait` pull has nothing left to stay for.
            self.due = AT_ONCE;
        }
    }

    /// A removed message from `first_seq` on is noticed only when it is due for redelivery.
    fn on_many_removals(&mut self, first_seq: u64) {
        if self.undelivered.is_known_empty() && self.pending_acks.len() == 0 {
            return;
        }
        self.undelivered.invalidate();
        if self.pending_acks.settle_below(first_seq) {
            self.note_progress(AT_ONCE);
        }
        self.due = AT_ONCE;
    }

    pub(super) fn pull(
        &mut self,
        inbox: &[u8],
        body: &[u8],
        log: &mut store::Stream,
        now: Time,
        host: &mut dyn Host,
    ) {
        (self.last_used, self.due) = (now, AT_ONCE);
        if let Err(line) = self.admit(inbox, body, log, now, host) {
            Status::new(line).send(inbox, host);
        }
    }

    fn admit(
        &mut self,
        inbox: &[u8],
        body: &[u8],
        log: &mut store::Stream,
        now: Time,
        host: &mut dyn Host,
    ) -> std::result::Result<(), String> {
        self.expire(now);
        let Mode::Pull(pulls) = &mut self.mode else {
            return Err("409 Consumer is push based".to_owned());
        };
        let pull = Pull::parse(inbox, body, &self.config, now)?;
        let counted = self.undelivered.count(log, self.delivered.stream_seq);
        counted.map_err(|error| format!("500 {}", Error::from(error).description))?;
        let available = self.undelivered.pending() + self.pending_acks.overdue() as u64;
        Ok(pulls.admit(pull, available, &self.config, host)?)
    }

    pub(super) fn resume(&mut self, flow_control_id: &str) {
        if let Mode::Push(push) = &mut self.mode {
            push.resume(flow_control_id);
            self.due = AT_ONCE;
        }
    }

    fn expire(&mut self, now: Time) {
        if self.pending_acks.expire(now, self.config.max_deliver.try_into().unwrap_or(u64::MAX)) {
            self.note_progress(now);
        }
    }

    pub(super) fn delete(&mut self, log: &mut store::Stream, host: &mut dyn Host) {
        self.end_pulls(DELETED, host);
        if !self.config.mem_storage {
            log.forget(&self.config.name);
        }
    }

    pub(super) fn stop(&mut self, log: &mut store::Stream, host: &mut dyn Host) {
        // The sync that follows reports a disk that fails.
        _ = self.save_progress(log);
        self.end_pulls("409 Server Shutdown", host);
    }

    pub(super) fn end_pulls(&mut self, status: &str, host: &mut dyn Host) {
        if let Mode::Pull(pulls) = &mut self.mode {
            pulls.end_all(status, host);
        }
    }

    pub(super) fn info(
        &mut self,
        log: &mut store::Stream,
        now: Now,
        host: &mut dyn Host,
    ) -> Result<Value> {
        self.undelivered.count(log, self.delivered.stream_seq)?;
        let ack_floor =
            self.pending_acks.oldest().map_or(self.delivered, |[stream, consumer, _]| Sequences {
                consumer_seq: consumer - 1,
                stream_seq: stream - 1,
            });
        let mut info = json!({
            "stream_name": log.name(),
            "name": self.config.name,
            "created": timestamp(self.created),
            "config": self.config,
            "delivered": self.delivered,
            "ack_floor": ack_floor,
            "num_ack_pending": self.pending_acks.len(),
            "num_redelivered": self.pending_acks.redelivered(),
            "num_waiting": 0,
            "num_pending": self.undelivered.pending(),
            "ts": timestamp(now.wall),
        });
        match &mut self.mode {
            Mode::Pull(pulls) => {
                pulls.drop_abandoned(host);
                info["num_waiting"] = pulls.len().into();
            }
            Mode::Push(push) if (push.has_subscriber)() => info["push_bound"] = true.into(),
            Mode::Push(_) => {}
        }
        Ok(info)
    }
}
