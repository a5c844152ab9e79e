//! Clients that stall, change their subscriptions, and move between the paths at any moment,
//! against a list of all that each has matched.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{self, Sender};
use fastrand::Rng;

use super::{Flushed, Outbox};
use crate::history::{Fields, History, Record, Retention};
use crate::label::{Pattern, PatternLimits};
use crate::nats::jetstream::HOOKS;
use crate::remote::parser::{self, Operation};
use crate::ring::{Doorbell, LossCause, Rings, Sizes, Slot};
use crate::router::{
    ClientId, Edit, Ingress, LossNotice, Message, Move, Registry, RegistryLimits, Router,
    RouterCounters, RoutingTable, SlowPath, Subscribe, TargetKind,
};
use crate::sys::clock::Time;

const LABELS: [&str; 5] = ["a.x", "a.y", "b.x", "b.y", "in"];
const PATTERNS: [&str; 6] = [">", "a.*", "*.x", "b.y", "a.>", "in"];
const CLIENTS: Slot = 4;
/// The first router's feed, and what is published on each of the two.
const SOURCES: usize = 3;

/// Takes only so many more bytes.
#[derive(Default)]
pub(super) struct Socket {
    pub(super) written: Vec<u8>,
    pub(super) room: usize,
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(self.room);
        self.room -= count;
        self.written.extend_from_slice(&bytes[..count]);
        if count == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(count) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Client {
    socket: Socket,
    /// By sid: its subject, and then its tagged patterns.
    subscriptions: BTreeMap<u32, Vec<&'static str>>,
    /// The numbers of the messages that it has matched, each with the sid.
    matched: HashSet<(usize, u32)>,
    /// For each `PONG`, how many messages had been sent.
    pings: Vec<usize>,
}

struct World {
    random: Rng,
    routing: Arc<RoutingTable>,
    registry: Registry,
    routers: [Router; 2],
    slow_path: SlowPath,
    slow_counters: Arc<RouterCounters>,
    moves: Sender<(ClientId, Move)>,
    clients: Vec<(Outbox, Client)>,
    /// By number: its source, its label, and whether it is a request.
    sent: Vec<(usize, &'static str, bool)>,
    last_sid: u32,
    now: Time,
}

fn conflates(slot: Slot) -> bool {
    slot == 0
}

impl World {
    fn new(seed: u64, client_bytes: usize, history_chunks: usize) -> Self {
        let (lanes, slots, total_bytes) = (2, CLIENTS as usize, 64 << 20);
        let sizes = Sizes { lanes, slots, client_bytes, total_bytes, prefault_bytes: 0 };
        let Rings { fabric, mut writers, mut readers } = Rings::new(sizes, Vec::new()).unwrap();
        let retention = Retention { age: Duration::MAX, chunks: history_chunks, chunk_bytes: 4096 };
        let history = History::new(retention, RoutingTable::tracks_for(lanes)).unwrap();
        let routing = RoutingTable::new(fabric, history, Doorbell::new(None), 4096, HOOKS);
        let routing = Arc::new(routing.unwrap());
        let pattern = PatternLimits::default();
        let limits = RegistryLimits {
            pattern,
            patterns_per_client: 1000,
            globs_per_anchor: 4,
            pattern_bytes: usize::MAX,
        };
        let (moves, receiver) = channel::unbounded();
        let client = |id| (Outbox::new(id, readers.open().unwrap()), Client::default());
        let slow_counters = Arc::<RouterCounters>::default();
        let mut world = Self {
            random: Rng::with_seed(seed),
            registry: Registry::new(routing.clone(), limits),
            routers: [(); 2]
                .map(|()| Router::new(routing.clone(), writers.open().unwrap(), Arc::default())),
            slow_path: SlowPath::new(routing.clone(), slow_counters.clone(), receiver, pattern),
            slow_counters,
            routing,
            moves,
            clients: (0..CLIENTS.into()).map(client).collect(),
            sent: Vec::new(),
            last_sid: 0,
            now: Time::default(),
        };
        for slot in 0..CLIENTS {
            world.subscribe(slot, if conflates(slot) { "$LC.loss.conflate" } else { "$LC.loss" });
            world.clients[slot as usize].1.subscriptions.clear();
        }
        world.control();
        world
    }

    fn subscribe(&mut self, slot: Slot, subject: &'static str) {
        self.last_sid += 1;
        let request = Subscribe {
            sid: self.last_sid.to_string().as_bytes().into(),
            subject: subject.as_bytes().into(),
            queue_group: None,
            kind: TargetKind::Client,
            headers: true,
            echo: true,
        };
        self.registry.subscribe(slot, &request).unwrap();
        self.clients[slot as usize].1.subscriptions.insert(self.last_sid, vec![subject]);
    }

    /// Subscribes a client to `a.*`, and detaches it once `publish` has given it a match.
    fn detach_after(&mut self, slot: Slot, publish: impl FnOnce(&mut Self)) {
        self.subscribe(slot, "a.*");
        self.control();
        publish(self);
        assert!(self.registry.detach_client(slot));
        self.control();
    }

    fn control(&mut self) {
        self.registry.tidy();
        self.registry.publish(
            |slot, listeners| self.clients[slot as usize].0.set_listeners(listeners),
            |slot, change| self.moves.send((slot.into(), change)).unwrap(),
        );
        self.registry.reclaim();
    }

    /// Routes the feed's backlog too, so that the model knows which subscriptions it met.
    fn commit(&mut self) {
        while self.routers[0].has_backlog() {
            self.routers[0].begin_turn();
            self.routers[0].route_backlog(u64::MAX);
        }
        self.routers.iter_mut().for_each(Router::commit);
    }

    fn change(&mut self, slot: Slot) {
        self.commit();
        let subscriptions = &mut self.clients[slot as usize].1.subscriptions;
        let sid = self.random.choice(subscriptions.keys().copied().collect::<Vec<_>>());
        let pattern = self.random.choice(PATTERNS).unwrap();
        match (self.random.u8(..4), sid) {
            (0, Some(sid)) => {
                subscriptions.remove(&sid);
                self.registry.unsubscribe(slot, sid.to_string().as_bytes(), 0);
            }
            (1, Some(sid)) if subscriptions[&sid][0] == "in" => {
                let texts = vec!["in", pattern, self.random.choice(PATTERNS).unwrap()];
                let edit = Edit::Set(texts[1..].iter().map(|it| it.parse().unwrap()).collect());
                self.registry.edit(slot, sid.to_string().as_bytes(), b"tag", edit).unwrap();
                subscriptions.insert(sid, texts);
            }
            // More than one member's worth.
            (2, None) => (0..40).for_each(|_| self.subscribe(slot, pattern)),
            _ => self.subscribe(slot, pattern),
        }
        self.control();
    }

    fn send(&mut self) {
        let (number, source) = (self.sent.len(), self.random.usize(..SOURCES));
        let label = self.random.choice(LABELS).unwrap();
        // The longest does not fit in a chunk.
        let padding = self.random.choice([0, 0, 0, 0, 20, 20, 300, 1500, 5000]).unwrap();
        let payload = format!("{number} {}", " ".repeat(padding));
        let is_request = source > 0 && self.random.u8(..8) == 0;
        let message = Message::new(label, payload.as_bytes());
        if source > 0 {
            let message = if is_request { message.with_reply("r") } else { message };
            self.routers[source - 1].route_from(&[message], &Ingress::ENGINE);
        } else {
            let fields = Fields::plain(message.label, message.payload);
            if self.routers[0].feed_track().append(Record::Message(fields), 0).is_none() {
                self.commit();
                self.routers[0].route_unappended(message);
            }
        }
        self.sent.push((source, label, is_request));
        let is_match = |text: &&str| Pattern::parse(text).unwrap().matches(label);
        let matching: Vec<_> = PATTERNS.into_iter().filter(is_match).collect();
        for (_, client) in &mut self.clients {
            let all = client.subscriptions.iter();
            let sids = all.filter(|(_, texts)| texts.iter().any(|it| matching.contains(it)));
            client.matched.extend(sids.map(|(&sid, _)| (number, sid)));
        }
    }

    fn flush(&mut self, slot: Slot, room: usize) -> Flushed {
        let (outbox, client) = &mut self.clients[slot as usize];
        client.socket.room = room;
        let flushed = outbox.flush(&mut client.socket, &mut Vec::new(), &mut self.slow_path);
        outbox.apply_slow_policy(flushed.unwrap(), &mut self.slow_path).unwrap();
        flushed.unwrap()
    }

    fn sweep(&mut self) {
        self.now = self.now + Duration::from_secs(1);
        if let Some(review) = self.slow_path.sweep(self.now) {
            assert!(self.clients[review.slot as usize].0.take_review(&review, &mut self.slow_path));
        }
    }

    fn step(&mut self) {
        let slot = self.random.u32(..CLIENTS);
        match self.random.u8(..16) {
            0..5 => (0..self.random.u8(1..6)).for_each(|_| self.send()),
            5 => self.routers[self.random.usize(..2)].commit(),
            6 => {
                self.routers[0].begin_turn();
                self.routers[0].route_backlog(self.random.u64(..20));
            }
            7 => self.change(slot),
            8 if self.random.u8(..3) > 0 => _ = self.registry.detach_client(slot),
            8 => self.registry.attach_client(slot),
            9 => self.control(),
            10..12 => (0..self.random.u8(..8)).for_each(|_| _ = self.slow_path.scan()),
            12 => (0..self.random.u8(..12)).for_each(|_| self.sweep()),
            13 if self.random.u8(..4) == 0 => {
                self.commit();
                let (outbox, client) = &mut self.clients[slot as usize];
                outbox.replies.barrier().extend_from_slice(crate::nats::PONG);
                client.pings.push(self.sent.len());
            }
            // As when the pool runs short.
            14 if self.routing.fabric.client_bytes() < 1 << 20 && self.random.u8(..8) == 0 => {
                self.clients[slot as usize].0.drop_deferred(&mut self.slow_path);
            }
            _ => {
                let room = self.random.choice([0, 10, 3000, 1 << 20]).unwrap();
                self.flush(slot, room);
            }
        }
    }

    /// Has every client rejoin the fast path, and read all that it is owed.
    fn settle(&mut self) {
        (0..CLIENTS).for_each(|slot| self.registry.attach_client(slot));
        for _ in 0..100_000 {
            self.commit();
            self.control();
            while self.slow_path.scan() {}
            self.sweep();
            let busy = (0..CLIENTS).filter(|&slot| self.flush(slot, usize::MAX) != Flushed::All);
            if busy.count() == 0 && self.slow_path.is_idle() {
                assert!((0..CLIENTS).all(|slot| !self.routing.fabric.is_detached(slot)));
                return assert_eq!(self.routing.fabric.bytes_in_use(), 0);
            }
        }
        panic!("it never settled");
    }

    /// Returns how many messages the client was told that it lost, and whether that was exact.
    fn check(&mut self, slot: Slot) -> (u64, bool) {
        let (outbox, client) = &mut self.clients[slot as usize];
        let (mut rest, mut pings) = (&client.socket.written[..], client.pings.iter());
        let (mut delivered, mut last) = (HashSet::new(), [0; SOURCES]);
        let (mut lost, mut conflated, mut is_exact, mut answered) = (0, 0, true, 0);
        while let Some((operation, length)) = parser::parse(rest).unwrap() {
            rest = &rest[length..];
            let Operation::Message(message) = operation else {
                answered = *pings.next().unwrap();
                continue;
            };
            if message.label == b"$LC.loss" {
                let notice: LossNotice<'_> = serde_json::from_slice(message.payload).unwrap();
                let total =
                    if notice.cause == LossCause::Slow { &mut lost } else { &mut conflated };
                *total += notice.amount();
                is_exact &= notice.exact.is_none();
                continue;
            }
            let text = |bytes| str::from_utf8(bytes).unwrap().trim_end();
            let key: (usize, u32) = (text(message.payload).parse().unwrap(), message.sid as u32);
            assert!(client.matched.contains(&key) && delivered.insert(key), "{key:?}");
            assert!(key.0 >= answered, "{key:?} came after the PONG");
            assert!(
                std::mem::replace(&mut last[self.sent[key.0].0], key.0) <= key.0,
                "{key:?} is late"
            );
        }
        assert_eq!((rest, pings.len()), (&[][..], 0));
        let (accounted, matched) =
            (delivered.len() as u64 + lost + conflated, client.matched.len() as u64);
        assert!(
            accounted == matched || accounted < matched && !is_exact,
            "{accounted} of {matched}"
        );
        assert!(conflates(slot) || conflated == 0);
        let counts = outbox.take_counts();
        let dropped = counts.dropped + self.routing.fabric.dropped(slot);
        assert_eq!(
            (counts.delivered, dropped, counts.conflated),
            (delivered.len() as u64, lost, conflated)
        );

        // Sources are not ordered among themselves, so any one's newest may be the last.
        let mut newest = HashMap::<_, [Option<usize>; SOURCES]>::new();
        for &(number, sid) in client.matched.iter().filter(|_| lost == 0 && is_exact) {
            let (source, label, is_request) = self.sent[number];
            assert!(!is_request || delivered.contains(&(number, sid)), "a request was replaced");
            // A subscription that has ended, or has been edited, is owed no newest.
            if !is_request && client.subscriptions.get(&sid).is_some_and(|it| it.len() == 1) {
                let known = &mut newest.entry((sid, label)).or_default()[source];
                *known = Some(number).max(*known);
            }
        }
        for ((sid, label), numbers) in newest {
            let has_any = numbers.into_iter().flatten().any(|it| delivered.contains(&(it, sid)));
            assert!(has_any, "{sid} lacks the newest {label}");
        }
        (lost, is_exact)
    }
}

/// Returns what [`World::check`] did for each client of each seed.
fn simulate(client_bytes: usize, history_chunks: usize) -> Vec<(u64, bool)> {
    let run = |seed| {
        println!("seed {seed}");
        let mut world = World::new(seed, client_bytes, history_chunks);
        // With a crowd, requests take the slow path too.
        (0..seed % 4 / 3 * 40).for_each(|_| world.subscribe(0, "a.*"));
        world.control();
        (0..500).for_each(|_| world.step());
        world.settle();
        (0..CLIENTS).map(|slot| world.check(slot)).collect::<Vec<_>>()
    };
    (0..40).flat_map(run).collect()
}

#[test]
fn with_room_nothing_is_lost_on_either_path_or_between_them() {
    assert!(simulate(32 << 20, 256).into_iter().all(|outcome| outcome == (0, true)));
}

#[test]
fn past_the_client_buffer_every_loss_is_counted_exactly() {
    let outcomes = simulate(32 << 10, 256);
    assert!(outcomes.iter().all(|&(_, is_exact)| is_exact));
    assert!(outcomes.iter().any(|&(lost, _)| lost > 0));
}

#[test]
fn a_scan_that_is_overrun_says_that_its_count_is_not_exact() {
    assert!(simulate(1 << 20, 4).into_iter().any(|(_, is_exact)| !is_exact));
}

#[test]
fn a_notice_follows_the_frames_that_were_routed_while_the_client_was_being_detached() {
    let mut world = World::new(0, 1 << 20, 16);
    let route = |world: &mut World, payload: &str| {
        world.routers[1].route_from(&[Message::new("a.x", payload.as_bytes())], &Ingress::ENGINE);
    };
    world.subscribe(1, "a.*");
    world.control();
    route(&mut world, "first");
    assert!(world.registry.detach_client(1));
    world.control();
    // The router still holds the trie from before.
    route(&mut world, "second");
    world.commit();
    world.control();
    route(&mut world, "lost");
    world.commit();
    while world.slow_path.scan() {}
    world.slow_path.drop_backlog(1);
    world.settle();

    let written = String::from_utf8_lossy(&world.clients[1].1.socket.written);
    let places = ["first", "second", "$LC.loss"].map(|text| written.find(text).unwrap());
    assert!(places.is_sorted() && !written.contains("lost\r"), "{written}");
}

#[test]
fn a_stalled_client_that_conflates_is_counted_at_once_and_gets_the_newest_after_a_drop() {
    let mut world = World::new(0, 1 << 20, 16);
    let publish = |world: &mut World, payloads: &[&str]| {
        for payload in payloads {
            let message = Message::new("a.x", payload.as_bytes());
            world.routers[1].route_all(&[message], &Ingress::ENGINE);
        }
        world.commit();
        world.control();
        while world.slow_path.scan() {}
        (0..10).for_each(|_| world.sweep());
        let counts = world.clients[0].0.take_counts();
        (counts.conflated, counts.dropped)
    };
    world.detach_after(0, |world| _ = publish(world, &["first"]));
    assert_eq!(publish(&mut world, &["old"; 5]), (4, 0));
    world.clients[0].0.drop_deferred(&mut world.slow_path);
    assert_eq!(publish(&mut world, &["old", "old", "newest"]), (2, 1));
    world.settle();

    let written = String::from_utf8_lossy(&world.clients[0].1.socket.written);
    let payloads: Vec<_> = written.lines().skip(1).step_by(2).collect();
    let notices = [r#"{"cause":"slow","messages":1}"#, r#"{"cause":"conflated","messages":6}"#];
    assert_eq!(payloads, ["first", notices[0], notices[1], "newest"]);
}

#[test]
fn a_limit_on_a_detached_subscription_gives_exactly_its_first_messages() {
    const LIMIT: usize = 10;
    // How many it matches on the slow path before the limit, and whether it has read those.
    for (before, has_read) in [(0, false), (6, false), (6, true), (9, true), (30, false)] {
        let (mut world, mut numbers) = (World::new(0, 1 << 20, 16), 0..);
        let mut publish = |world: &mut World, count| {
            for number in numbers.by_ref().take(count) {
                let payload = format!("{number:02}");
                let message = Message::new("a.x", payload.as_bytes());
                world.routers[1].route_all(&[message], &Ingress::ENGINE);
            }
            world.commit();
        };
        world.detach_after(1, |world| publish(world, 1));
        publish(&mut world, before);
        if has_read {
            while world.slow_path.scan() {}
            while world.flush(1, usize::MAX) != Flushed::All {}
        }
        let sid = world.last_sid;
        world.registry.unsubscribe(1, sid.to_string().as_bytes(), LIMIT as u64);
        world.registry.attach_client(1);
        world.control();
        publish(&mut world, 20);
        world.settle();

        let frames = (0..LIMIT).map(|number| format!("MSG a.x {sid} 2\r\n{number:02}\r\n"));
        let written = String::from_utf8_lossy(&world.clients[1].1.socket.written);
        assert_eq!(written, frames.collect::<String>(), "{before} {has_read}");
        assert_eq!(world.registry.patterns_of(1), 1, "only its listener is left");
        let (counts, counters) = (world.clients[1].0.take_counts(), &world.slow_counters);
        assert_eq!((counts.delivered, counts.dropped), (LIMIT as u64, 0));
        assert_eq!(1 + counters.matched.get(), counts.delivered + counters.cancelled.get());
    }
}

#[test]
fn a_dropped_backlog_is_lost_only_up_to_a_limit() {
    // How many it matches before the limit, and how many of all are then counted as lost.
    for (before, dropped) in [(0, 9), (6, 9), (30, 30)] {
        let mut world = World::new(0, 1 << 20, 16);
        let publish = |world: &mut World, count| {
            world.routers[1].route_all(&vec![Message::new("a.x", b"0"); count], &Ingress::ENGINE);
            world.commit();
            while world.slow_path.scan() {}
            (0..10).for_each(|_| world.sweep());
        };
        world.detach_after(1, |world| publish(world, 1));
        publish(&mut world, 0);
        world.slow_path.drop_backlog(1);
        publish(&mut world, before);
        world.registry.unsubscribe(1, world.last_sid.to_string().as_bytes(), 10);
        world.control();
        publish(&mut world, 20);
        world.settle();

        let written = String::from_utf8_lossy(&world.clients[1].1.socket.written).into_owned();
        assert_eq!(written.matches(r#""messages":9"#).count(), 1, "{written}");
        let (counts, counters) = (world.clients[1].0.take_counts(), &world.slow_counters);
        assert_eq!((counts.delivered, counts.dropped), (1, dropped));
        assert_eq!(counters.matched.get(), dropped + counters.cancelled.get());
    }
}

#[test]
fn messages_on_the_slow_path_count_towards_a_later_limit() {
    let mut world = World::new(0, 1 << 20, 16);
    let publish = |world: &mut World, count| {
        world.routers[1].route_all(&vec![Message::new("a.x", b"0"); count], &Ingress::ENGINE);
        world.commit();
    };
    world.detach_after(1, |world| publish(world, 1));
    publish(&mut world, 6);
    world.settle();
    world.slow_path.take_credits().iter().for_each(|credit| world.registry.credit(credit));
    world.registry.unsubscribe(1, world.last_sid.to_string().as_bytes(), 10);
    world.control();
    publish(&mut world, 20);
    world.settle();
    assert_eq!(world.clients[1].0.take_counts().delivered, 10);
}

#[test]
fn a_stalled_client_that_has_left_a_selection_holds_only_its_own_backlog() {
    let mut world = World::new(0, 1 << 20, 16);
    let publish = |world: &mut World| {
        world.routers[1].route_all(&[Message::new("a.x", &[0; 500]); 10], &Ingress::ENGINE);
        world.commit();
        world.control();
        while world.slow_path.scan() {}
        (0..20).for_each(|_| world.sweep());
        while world.flush(1, usize::MAX) != Flushed::All {}
    };
    [1, 2].into_iter().for_each(|slot| world.subscribe(slot, "a.*"));
    world.control();
    publish(&mut world);
    assert!(world.registry.detach_client(1) && world.registry.detach_client(2));
    (0..2).for_each(|_| publish(&mut world));
    world.registry.unsubscribe(2, world.last_sid.to_string().as_bytes(), 0);
    world.control();
    (0..100).for_each(|_| publish(&mut world));
    assert!(world.routing.fabric.bytes_in_use() < 50_000);
    world.settle();
    assert_eq!([1, 2].map(|slot| world.clients[slot].0.take_counts().delivered), [1030, 30]);
}

#[test]
fn an_edit_fails_cleanly_when_others_have_taken_a_detached_globs_room() {
    let mut world = World::new(0, 1 << 20, 16);
    let set = |glob: &str| Edit::Set(vec![glob.parse().unwrap()]);
    world.subscribe(1, "in");
    let sid = world.last_sid.to_string();
    world.registry.edit(1, sid.as_bytes(), b"", set("*Q?*")).unwrap();
    world.control();
    world.routers[1].route_all(&[Message::new("in", b"")], &Ingress::ENGINE);
    assert!(world.registry.detach_client(1));
    world.control();
    let others = ["$LC.match.?*Q*", "$LC.match.??*Q*", "$LC.match.???*Q*", "$LC.match.*Q??*"];
    others.into_iter().for_each(|subject| world.subscribe(2, subject));
    assert!(world.registry.edit(1, sid.as_bytes(), b"", set("*Q???*")).is_err());
    assert_eq!(world.registry.list(1, sid.as_bytes(), b""), ["*Q?*"]);
}
