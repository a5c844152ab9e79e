//! A stream of part of the traffic, and a durable consumer that must get all of it in order.
//! Other consumers are idle, and must know how much awaits them.

use std::collections::{HashMap, VecDeque};

use anyhow::{Context, Result, ensure};
use labelcast::remote::{Delivery, Durable, Start, StreamConfig, StreamState, Streams};

use super::labels::{Filter, Label};
use super::traffic::{Burst, Sent, Traffic};
use super::wait::{self, TICK};
use crate::client::Endpoint;

const STREAM: &str = "SOAK";
const CONSUMER: &str = "reader";
/// Several times what is recorded while the consumer is away.
const MESSAGES_MAX: u64 = 4000;
/// While it is there, the consumer stays this close, so the disk has a round or two for a sync.
const LAG_MESSAGES_MAX: usize = 150;

pub struct StreamCheck {
    server: Endpoint,
    streams: Streams,
    filter: Filter,
    consumer: Option<Durable>,
    /// The one label of each idle consumer, by its name.
    idle: HashMap<String, Label>,
    /// For each source, what the consumer has yet to get. Their order in the stream is the server's.
    owed: [VecDeque<Sent>; 3],
    /// The last that the consumer got, as many as the stream keeps.
    newest: VecDeque<Sent>,
    pub consumed: u64,
    pub redelivered: u64,
    pub visits: u64,
}

impl StreamCheck {
    pub fn begin(server: Endpoint, idle_consumers: usize) -> Result<Self> {
        let filter = Filter::first_venue();
        let mut config = StreamConfig::new(STREAM, [&filter.text]);
        config.max_messages = Some(MESSAGES_MAX);
        let mut streams = connect(&server)?;
        streams.create(&config)?;
        streams.create_durable(STREAM, CONSUMER, &filter.text, Start::First)?;
        let labels = Label::all().filter(|it| filter.matches(*it) && it.clustered() == *it);
        let labels = labels.collect::<Vec<_>>().into_iter().cycle();
        let idle: HashMap<_, _> =
            (0..idle_consumers).map(|number| format!("idle-{number}")).zip(labels).collect();
        for (name, label) in &idle {
            streams.create_durable(STREAM, name, &label.to_string(), Start::First)?;
        }
        Ok(Self {
            idle,
            streams,
            consumer: None,
            server,
            filter,
            owed: <_>::default(),
            newest: VecDeque::new(),
            consumed: 0,
            redelivered: 0,
            visits: 0,
        })
    }

    pub fn expect(&mut self, burst: &Burst) {
        for &sent in burst.arrivals.iter().filter(|sent| self.filter.matches(sent.label)) {
            self.owed[sent.label.source() as usize].push_back(sent);
        }
    }

    /// Has the consumer keep up, after coming back if it was away.
    pub fn keep_up(&mut self, traffic: &Traffic) -> Result<()> {
        self.consume(LAG_MESSAGES_MAX, traffic)
    }

    /// Has the consumer catch up and leave, and checks what the stream then says of itself.
    pub fn leave(&mut self, traffic: &Traffic) -> Result<()> {
        self.consume(0, traffic)?;
        self.consumer.take().map(Durable::close).transpose()?;
        let StreamState { messages, first_sequence, last_sequence, .. } =
            self.streams.info(STREAM)?.state;
        let (last, kept) = (self.consumed, self.newest.len() as u64);
        ensure!(
            (messages, first_sequence, last_sequence) == (kept, last + 1 - kept, last),
            "it should hold the last {kept} of {last} messages, but holds {messages}, from \
             {first_sequence} to {last_sequence}"
        );
        let mut kept_on = HashMap::<Label, u64>::new();
        self.newest.iter().for_each(|sent| *kept_on.entry(sent.label).or_default() += 1);
        wait::retry(|| {
            for consumer in self.streams.consumers(STREAM)? {
                let (name, left) = (consumer.name, consumer.pending + consumer.unacknowledged);
                let due = *self.idle.get(&name).and_then(|label| kept_on.get(label)).unwrap_or(&0);
                ensure!(left == due, "it has {left} messages for consumer {name}, not {due}");
            }
            Ok(())
        })
    }

    pub fn has_consumer(&self) -> bool {
        self.consumer.is_some()
    }

    /// After [`Self::leave`]: a new consumer must find just the newest messages.
    pub fn replay(&self, traffic: &Traffic) -> Result<()> {
        let mut streams = connect(&self.server)?;
        streams.create_durable(STREAM, "latecomer", &self.filter.text, Start::First)?;
        let mut consumer = streams.subscribe(STREAM, "latecomer", &self.filter.text)?;
        for (sent, sequence) in
            self.newest.iter().zip(self.consumed + 1 - self.newest.len() as u64..)
        {
            let delivery = next(&mut consumer, sequence)?;
            let found = (delivery.sequence, traffic.recognise(&delivery.label, &delivery.payload)?);
            ensure!(found == (sequence, *sent), "its replay differs at sequence {sequence}");
            consumer.ack([&delivery])?;
        }
        Ok(consumer.close()?)
    }

    fn consume(&mut self, lag_messages: usize, traffic: &Traffic) -> Result<()> {
        self.visits += u64::from(self.consumer.is_none());
        let mut consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None => connect(&self.server)?.subscribe(STREAM, CONSUMER, &self.filter.text)?,
        };
        let mut taken = Vec::new();
        while self.owed.iter().map(VecDeque::len).sum::<usize>() > lag_messages {
            let delivery = next(&mut consumer, self.consumed + 1)?;
            self.check(&delivery, traffic)?;
            taken.push(delivery);
            if taken.len() >= LAG_MESSAGES_MAX {
                consumer.ack(&std::mem::take(&mut taken))?;
            }
        }
        consumer.ack(&taken)?;
        self.consumer = Some(consumer);
        Ok(())
    }

    fn check(&mut self, delivery: &Delivery, traffic: &Traffic) -> Result<()> {
        let Delivery { sequence, attempt, label, payload, .. } = delivery;
        // That is its right, if this host has held an acknowledgement up for long enough.
        if *attempt > 1 && *sequence <= self.consumed {
            self.redelivered += 1;
            return Ok(());
        }
        self.consumed += 1;
        ensure!(*sequence == self.consumed, "sequence {sequence} came for {}", self.consumed);
        let sent @ Sent { number, label } = traffic.recognise(label, payload)?;
        let due = self.owed[label.source() as usize].pop_front();
        let due = due.with_context(|| format!("it has message {number} ({label}), a stray"))?;
        ensure!(sent == due, "it has message {number} ({label}) in place of {}", due.number);
        if self.newest.len() as u64 == MESSAGES_MAX {
            self.newest.pop_front();
        }
        self.newest.push_back(sent);
        Ok(())
    }
}

fn connect(server: &Endpoint) -> Result<Streams> {
    wait::retry(|| Ok(Streams::connect(server, "soak-streams")?))
}

fn next(consumer: &mut Durable, sequence: u64) -> Result<Delivery> {
    let mut delivery = None;
    wait::try_until(|| {
        delivery = consumer.recv_timeout(TICK)?;
        Ok(delivery.is_some())
    })?;
    delivery.with_context(|| format!("sequence {sequence} never came"))
}
