//! Clients that ask for last values and intervals at any moment, on any path and at any pace,
//! against a list of all that was published.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{self, Sender};
use fastrand::Rng;

use super::Outbox;
use super::tests::Socket;
use crate::client::request::Request;
use crate::client::{Change, Replies};
use crate::history::{Fields, History, Record, Retention};
use crate::label::{Pattern, PatternLimits};
use crate::nats::jetstream::HOOKS;
use crate::remote::parser::{self, Operation};
use crate::ring::{Doorbell, Rings, Sizes, Slot};
use crate::router::{
    ClientId, Ingress, Keeper, LastValues, Message, Move, Registry, RegistryLimits, Router,
    RoutingTable, SlowPath, Subscribe, TargetKind, Walker,
};
use crate::sys::clock::Time;

/// More than a slice has. Label `n` comes from source `n % 3`: a feed, or either router's publisher.
const LABELS: usize = 300;
const PATTERNS: [&str; 6] = ["**", "a.*", "*.1*", "b.7", "a.2*", "b.>"];
const CLIENTS: Slot = 4;
const LISTENER: u64 = 1;
const INBOX: u64 = 2;
const QUEUE: u64 = 3;

fn label(number: usize) -> String {
    format!("{}.{number}", ["a", "b"][number % 2])
}

fn conflates(slot: Slot) -> bool {
    slot == 0
}

#[derive(Default)]
struct Subscription {
    /// Those that came with last values.
    asked: Vec<Pattern>,
    has_had_interval: bool,
    /// By label: the number of its newest message so far.
    newest: HashMap<usize, usize>,
}

#[derive(Default)]
struct Client {
    socket: Socket,
    subscriptions: HashMap<u64, Subscription>,
    /// Sent, and not yet made.
    changes: VecDeque<Change>,
    /// Made, each with its generation.
    applied: VecDeque<(u64, Replies)>,
    /// For each answer to come: the pattern if it asked for values, and what was committed before.
    answers: VecDeque<(Option<Pattern>, Vec<usize>)>,
    tags: usize,
    values: usize,
}

struct World {
    random: Rng,
    registry: Registry,
    routers: [Router; 2],
    slow_path: SlowPath,
    moves: Sender<(ClientId, Move)>,
    keeper: Keeper,
    walker: Walker,
    clients: Vec<(Outbox, Client)>,
    /// By label: how many messages it has had, which also numbers them from 1.
    sent: Vec<usize>,
    committed: Vec<usize>,
    now: Time,
}

impl World {
    fn new(seed: u64, client_bytes: usize) -> Self {
        let (lanes, slots, total_bytes) = (2, CLIENTS as usize, 64 << 20);
        let sizes = Sizes { lanes, slots, client_bytes, total_bytes, prefault_bytes: 0 };
        let Rings { fabric, mut writers, mut readers } = Rings::new(sizes, Vec::new()).unwrap();
        let retention = Retention { age: Duration::MAX, chunks: 512, chunk_bytes: 4096 };
        let history = History::new(retention, RoutingTable::tracks_for(lanes)).unwrap();
        let mut routing =
            RoutingTable::new(fabric, history, Doorbell::new(None), 4096, HOOKS).unwrap();
        routing.last_values = LastValues::new(vec![">".parse().unwrap()], 1 << 20).map(Arc::new);
        let (routing, pattern) = (Arc::new(routing), PatternLimits::default());
        let limits = RegistryLimits {
            pattern,
            patterns_per_client: 1000,
            globs_per_anchor: 1000,
            pattern_bytes: usize::MAX,
        };
        let (moves, receiver) = channel::unbounded();
        let client = |id| (Outbox::new(id, readers.open().unwrap()), Client::default());
        let mut world = Self {
            random: Rng::with_seed(seed),
            registry: Registry::new(routing.clone(), limits),
            routers: [(); 2]
                .map(|()| Router::new(routing.clone(), writers.open().unwrap(), Arc::default())),
            slow_path: SlowPath::new(routing.clone(), Arc::default(), receiver, pattern),
            moves,
            keeper: Keeper::new(&routing).unwrap(),
            walker: Walker::new(&routing).unwrap(),
            clients: (0..CLIENTS.into()).map(client).collect(),
            sent: vec![0; LABELS],
            committed: vec![0; LABELS],
            now: Time::default(),
        };
        for slot in 0..CLIENTS {
            let policy = if conflates(slot) { "$LC.loss.conflate" } else { "$LC.loss" };
            for (sid, subject) in [(LISTENER, policy), (INBOX, "_INBOX"), (QUEUE, "_INBOX_q")] {
                world.subscribe(slot, sid, subject, Subscription::default());
            }
        }
        world
    }

    fn send_change(&mut self, slot: Slot, change: Change) {
        let (outbox, client) = &mut self.clients[slot as usize];
        outbox.note_batch(change.may_ask_for_screen());
        client.changes.push_back(change);
    }

    fn subscribe(&mut self, slot: Slot, sid: u64, subject: &str, subscription: Subscription) {
        self.clients[slot as usize].1.subscriptions.insert(sid, subscription);
        let (sid, subject) = (sid.to_string().as_bytes().into(), subject.as_bytes().into());
        let kind = TargetKind::Client;
        let request =
            Subscribe { sid, subject, queue_group: None, kind, headers: true, echo: true };
        self.send_change(slot, Change::Subscribe { request, verbose: false });
    }

    fn ask(&mut self, slot: Slot) {
        let (text, client) = (PATTERNS[self.random.usize(..6)], &mut self.clients[slot as usize].1);
        // An interval that never ends by itself keeps the run repeatable.
        let (pattern, is_throttled) = (text.parse::<Pattern>().unwrap(), self.random.u8(..4) == 0);
        if self.random.bool() && client.subscriptions.len() < 6 {
            let prefix = if is_throttled { "$LC.every.1h" } else { "$LC.last" };
            let (sid, asked) = (client.subscriptions.len() as u64 + 1, vec![pattern]);
            let new = Subscription { asked, has_had_interval: is_throttled, ..Default::default() };
            return self.subscribe(slot, sid, &format!("{prefix}.{text}"), new);
        }
        // A session keeps a request back until earlier changes are in force.
        if client.changes.len() + client.applied.len() > 0 {
            return;
        }
        let (queue, asks) =
            (client.subscriptions.get_mut(&QUEUE).unwrap(), self.random.u8(..4) > 0);
        let is_throttled = is_throttled && slot % 2 == 1;
        queue.asked.extend(asks.then(|| pattern.clone()));
        queue.has_had_interval |= is_throttled;
        client.answers.push_back((asks.then_some(pattern), self.committed.clone()));
        client.tags += 1;
        let headers = format!(
            "NATS/1.0\r\nResponse-Queue: _INBOX_q\r\n{}{}\r\n",
            if asks { "LC-Last: on\r\n" } else { "" },
            [&["", "LC-Every: off\r\n"][..], &["LC-Every: 1h\r\n"; 2]][usize::from(is_throttled)]
                [self.random.usize(..2)]
        );
        let subject = format!("$LC.add.{}", client.tags);
        let message = Message::new(&subject, text.as_bytes()).with_reply("_INBOX");
        let request = Request::new(&message.with_headers(headers.as_bytes()), true);
        self.send_change(slot, Change::Request(Box::new(request)));
    }

    fn publish(&mut self) {
        let labels = if self.random.bool() { LABELS } else { 12 };
        let number = self.random.usize(..labels);
        self.sent[number] += 1;
        let (label, payload) = (label(number), self.sent[number].to_string());
        let router = &mut self.routers[number % 3 / 2];
        router.begin_turn();
        if number.is_multiple_of(3) {
            let fields = Fields::plain(label.as_bytes(), payload.as_bytes());
            router.feed_track().append(Record::Message(fields), 0).unwrap();
            router.route_backlog(u64::MAX);
        } else {
            router.route_from(&[Message::new(&label, payload.as_bytes())], &Ingress::ENGINE);
        }
    }

    fn commit(&mut self, router: usize) {
        self.routers[router].commit();
        for number in (0..LABELS).filter(|number| number % 3 / 2 == router) {
            self.committed[number] = self.sent[number];
        }
    }

    fn control(&mut self) {
        let mut made = Vec::new();
        for (slot, (_, client)) in (0..).zip(&mut self.clients) {
            let (Some(change), mut replies) = (client.changes.pop_front(), Replies::default())
            else {
                continue;
            };
            change.apply(&mut self.registry, slot, &mut replies).unwrap();
            made.push((slot, replies));
        }
        self.registry.tidy();
        let generation = self.registry.publish(
            |slot, listeners| self.clients[slot as usize].0.set_listeners(listeners),
            |slot, change| self.moves.send((slot.into(), change)).unwrap(),
        );
        for (slot, replies) in made {
            self.clients[slot as usize].1.applied.push_back((generation, replies));
        }
        let in_force = self.registry.reclaim();
        for (outbox, client) in &mut self.clients {
            if let Some((_, replies)) = client.applied.pop_front_if(|it| it.0 <= in_force) {
                outbox.take_applied(replies);
            }
        }
    }

    fn flush(&mut self, slot: Slot, room: usize) {
        let (outbox, client) = &mut self.clients[slot as usize];
        client.socket.room = room;
        let flushed = outbox.flush(&mut client.socket, &mut Vec::new(), &mut self.slow_path);
        outbox.apply_slow_policy(flushed.unwrap(), &mut self.slow_path).unwrap();
        outbox.tidy_screen();
        client.read(slot);
    }

    fn sweep(&mut self) {
        self.now = self.now + Duration::from_secs(1);
        if let Some(review) = self.slow_path.sweep(self.now) {
            assert!(self.clients[review.slot as usize].0.take_review(&review, &mut self.slow_path));
        }
    }

    fn step(&mut self) {
        let (slot, room) = (self.random.u32(..CLIENTS), self.random.usize(..4) * 1500);
        match self.random.u16(..1000) {
            0..300 => (0..self.random.u8(..12)).for_each(|_| self.publish()),
            300..420 => self.commit(slot as usize % 2),
            420..500 => self.control(),
            500..540 => self.keeper.run_once(),
            540..680 => _ = self.clients[slot as usize].0.give_values(&mut self.walker),
            680..860 => self.flush(slot, room),
            860..950 => (0..8).for_each(|_| _ = self.slow_path.scan()),
            950..975 => self.sweep(),
            975..990 => self.ask(slot),
            990..994 => _ = self.registry.detach_client(slot),
            _ => self.registry.attach_client(slot),
        }
    }

    /// Lets everything run until each client has the newest of all that it has asked for.
    fn finish(&mut self) {
        for _ in 0..500 {
            (0..2).for_each(|router| self.commit(router));
            self.control();
            self.keeper.run_once();
            while self.slow_path.scan() {}
            for slot in 0..CLIENTS {
                self.clients[slot as usize].0.end_intervals();
                self.clients[slot as usize].0.give_values(&mut self.walker);
                self.flush(slot, usize::MAX);
            }
            let is_done = |(outbox, client): &(Outbox, Client)| {
                let mut all = client.subscriptions.values();
                client.answers.is_empty()
                    && !outbox.has_screen()
                    && all.all(|it| it.asked.iter().all(|pattern| it.has(pattern, &self.sent)))
            };
            if self.clients.iter().all(is_done) {
                return;
            }
        }
        panic!("a client never got the newest of some label");
    }
}

impl Subscription {
    fn has(&self, pattern: &Pattern, numbers: &[usize]) -> bool {
        let is_behind = |number| self.newest.get(&number).copied().unwrap_or(0) < numbers[number];
        !(0..LABELS).any(|number| is_behind(number) && pattern.matches(&label(number)))
    }
}

impl Client {
    fn read(&mut self, slot: Slot) {
        let (bytes, mut used) = (std::mem::take(&mut self.socket.written), 0);
        while let Some((Operation::Message(frame), length)) = parser::parse(&bytes[used..]).unwrap()
        {
            used += length;
            let text = str::from_utf8(frame.payload).unwrap();
            if frame.sid == LISTENER {
                assert!(conflates(slot) && text.contains("conflated"), "{text}");
            } else if frame.label == b"_INBOX" {
                assert_eq!((frame.sid, text), (INBOX, ""));
                let (pattern, committed) = self.answers.pop_front().unwrap();
                let queue = &self.subscriptions[&QUEUE];
                let is_exempt = conflates(slot) || queue.has_had_interval;
                assert!(is_exempt || pattern.is_none_or(|it| queue.has(&it, &committed)));
            } else {
                let subscription = self.subscriptions.get_mut(&frame.sid).unwrap();
                let (label, number) =
                    (str::from_utf8(&frame.label[2..]).unwrap(), text.parse().unwrap());
                let is_value = Message::new("", b"").with_headers(frame.headers).age().is_some();
                self.values += usize::from(is_value);
                let Some(last) = subscription.newest.insert(label.parse().unwrap(), number) else {
                    continue;
                };
                // Only a queue that asks again may have a value twice.
                let may_repeat = frame.sid == QUEUE && is_value;
                let may_skip = conflates(slot) || subscription.has_had_interval;
                let is_next = number == last + 1 || may_skip && number > last;
                assert!(
                    is_next || may_repeat && number == last,
                    "{number} of {label} after {last}"
                );
            }
        }
        self.socket.written = bytes[used..].to_vec();
    }
}

#[test]
fn each_label_begins_with_its_last_value_and_never_goes_back() {
    let mut values = 0;
    for seed in 0..std::env::var("SEEDS").map_or(40, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        // The smaller is soon a quarter full, and then rounds are let through.
        let mut world = World::new(seed, [8 << 20, 768 << 10][seed as usize % 2]);
        (0..3000).for_each(|_| world.step());
        world.finish();
        values += world.clients.iter().map(|(_, client)| client.values).sum::<usize>();
    }
    assert!(values > 10_000, "{values}");
}
