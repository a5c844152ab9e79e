//! Drives a workload through a peer's own client, as `labelcast bench` does through NATS's protocol.

use std::collections::VecDeque;
use std::str;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fastrand::Rng;
use labelcast::remote::Message;
use labelcast::tooling::load::churn;
use labelcast::tooling::load::generator::{BURSTS_PER_WINDOW, CATCH_UP_MAX};
use labelcast::tooling::load::labels::{Labels, subscriptions};
use labelcast::tooling::load::report::Rates;
use labelcast::tooling::load::schedule::{LatencyRecorder, Schedule};
use labelcast::tooling::load::traffic::{MessageSpec, Payloads, Traffic};
use labelcast::tooling::load::verifier::Verifier;
use labelcast::tooling::load::workload::{Pace, Workload};
use labelcast::tooling::process::Process;

use super::peer::{self, Delivery, Peer};
use super::testbed::Measured;

/// How long a broker may owe something and give nothing.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Generator<'a, P: Peer> {
    workload: &'a Workload,
    labels: &'a Labels,
    peer: P,
    traffic: Traffic,
    payloads: Payloads,
    checker: Checker<'a>,
    last_progress: Instant,
    rng: Rng,
    /// Oldest first.
    passing: VecDeque<P::Passing>,
    passing_made: u64,
    churn: Option<Schedule>,
}

impl<'a, P: Peer> Generator<'a, P> {
    /// Returns once the workload's subscriptions are in force.
    pub fn start(workload: &'a Workload, labels: &'a Labels, mut peer: P) -> Result<Self> {
        let mut rng = Rng::with_seed(workload.seed);
        for (client, number, pattern) in subscriptions(workload, labels, &mut rng) {
            peer.subscribe(client, &String::from_utf8(pattern)?, Some(text(labels, number)))?;
        }
        peer::await_subscriptions(&mut peer, 0..workload.clients as usize)?;
        peer.announce((0..workload.labels).map(|number| text(labels, number)))?;
        let now = Instant::now();
        Ok(Self {
            workload,
            labels,
            peer,
            traffic: Traffic::new(workload),
            payloads: Payloads::new(workload),
            checker: Checker { workload, verifier: Verifier::new(workload, labels), timer: None },
            last_progress: now,
            rng,
            passing: VecDeque::new(),
            passing_made: 0,
            churn: (workload.churn_rate > 0).then(|| Schedule::new(now, workload.churn_rate)),
        })
    }

    pub fn measure(&mut self, broker: &Process) -> Result<Measured> {
        let Workload { pace, warm_up, duration, clients, .. } = *self.workload;
        let read = |this: &Self| -> Result<_> {
            let delivered = this.checker.verifier.delivered();
            Ok((Instant::now(), broker.cpu_time()?, this.traffic.drawn(), delivered))
        };
        let start;
        match pace {
            Pace::Window(window) => {
                self.saturate(window as u64, Instant::now() + warm_up)?;
                // With nothing in flight at either end, the CPU time is that of these messages.
                self.settle()?;
                start = read(self)?;
                self.saturate(window as u64, start.0 + duration)?;
            }
            Pace::Rate(per_second) => {
                let began = Instant::now();
                let schedule = Schedule::new(began, per_second);
                self.checker.timer = Some(LatencyRecorder::new(schedule, warm_up));
                self.follow(schedule, began + warm_up)?;
                start = read(self)?;
                self.follow(schedule, began + warm_up + duration)?;
            }
        }
        self.settle()?;
        let end = read(self)?;
        // This brings out any duplicate that the broker still holds.
        peer::probe(&mut self.peer, 0..clients as usize, |stray| self.checker.accept(stray))?;

        let rates = |time| Rates::new(end.2 - start.2, end.3 - start.3, time);
        Ok(Measured {
            wall: rates(end.0 - start.0),
            cpu: rates(end.1 - start.1),
            peak_rss_bytes: broker.peak_rss_bytes()?,
            latency_ns: self
                .checker
                .timer
                .as_ref()
                .and_then(LatencyRecorder::percentiles)
                .map(Into::into),
        })
    }

    /// Keeps `window` messages in flight until `end`.
    fn saturate(&mut self, window: u64, end: Instant) -> Result<()> {
        let burst = window / BURSTS_PER_WINDOW;
        while Instant::now() < end {
            let oldest = self.checker.verifier.oldest_owed();
            let oldest = oldest.map_or(self.traffic.drawn(), |(_, draw)| draw.sequence);
            while self.traffic.drawn() + burst <= oldest + window {
                self.publish_drawn(burst - 1)?;
                // Only a delivery shows that the broker has consumed the messages before it.
                let last = self.traffic.draw_subscribed();
                self.publish(last)?;
                self.churn()?;
            }
            self.receive(true)?;
        }
        Ok(())
    }

    /// Sends every message that is due by `end`, each as soon as it is due and the peer takes it.
    fn follow(&mut self, schedule: Schedule, end: Instant) -> Result<()> {
        while self.traffic.drawn() < schedule.due_count(end) {
            let due = schedule.due_count(Instant::now().min(end)) - self.traffic.drawn();
            self.publish_drawn(due.min(CATCH_UP_MAX))?;
            self.receive(false)?;
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<()> {
        while !self.checker.verifier.is_settled() {
            self.receive(matches!(self.workload.pace, Pace::Window(_)))?;
        }
        Ok(())
    }

    fn publish_drawn(&mut self, count: u64) -> Result<()> {
        (0..count).try_for_each(|_| {
            let draw = self.traffic.draw();
            self.publish(draw)
        })
    }

    fn publish(&mut self, draw: MessageSpec) -> Result<()> {
        self.checker.verifier.expect(draw);
        self.peer.publish(Some(draw.label), self.labels.get(draw.label), self.payloads.render(draw))
    }

    /// Makes the passing subscriptions that have fallen due, and ends as many old ones.
    fn churn(&mut self) -> Result<()> {
        let due = self.churn.map_or(0, |schedule| schedule.due_count(Instant::now()));
        while self.passing_made < due {
            let client = (self.passing_made % u64::from(self.workload.clients)) as usize;
            let number = self.rng.u32(..self.workload.labels);
            let pattern = String::from_utf8(self.labels.pattern(number, &mut self.rng))?;
            let label = text(self.labels, number);
            self.passing.push_back(self.peer.begin_passing(client, &pattern, label)?);
            self.passing_made += 1;
            if self.passing.len() as u64 > churn::LIVE
                && let Some(oldest) = self.passing.pop_front()
            {
                self.peer.end_passing(oldest)?;
            }
        }
        Ok(())
    }

    fn receive(&mut self, may_sleep: bool) -> Result<()> {
        let before = self.checker.verifier.delivered();
        self.peer.receive(may_sleep, |delivery| self.checker.accept(delivery))?;
        let verifier = &self.checker.verifier;
        if verifier.delivered() > before || verifier.is_settled() {
            self.last_progress = Instant::now();
        } else if self.last_progress.elapsed() > TIMEOUT
            && let Some(shortfall) = verifier.shortfall()
        {
            bail!("{shortfall}; nothing arrived for {TIMEOUT:?}");
        }
        Ok(())
    }
}

/// Checks deliveries off, and times them if the workload is timed.
struct Checker<'a> {
    workload: &'a Workload,
    verifier: Verifier<'a>,
    timer: Option<LatencyRecorder>,
}

impl Checker<'_> {
    fn accept(&mut self, Delivery { client, label, payload, arrived }: Delivery<'_>) -> Result<()> {
        let number = peer::label_number(label).unwrap_or(u32::MAX);
        // Which messages reach a passing subscription is a race, so those are not checked.
        let is_passing = self.workload.churn_rate > 0
            && self.workload.assignment().of(number).all(|lasting| lasting != client);
        let is_late_probe = payload.is_empty();
        if !is_passing && !is_late_probe {
            let message = Message::new(label, number.into(), payload);
            let sequence = self.verifier.accept(client, &message)?;
            if let Some(timer) = &mut self.timer {
                timer.record(sequence, arrived);
            }
        }
        Ok(())
    }
}

fn text(labels: &Labels, number: u32) -> &str {
    str::from_utf8(labels.get(number)).expect("labels are ASCII")
}
