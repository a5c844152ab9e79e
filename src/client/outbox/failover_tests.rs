//! Clients that go back and forth between two servers on one feed, at any moment and at any pace.
//!
//! The servers lag, lose packets of their own, and are killed. Whatever the order in which their
//! threads run, a client has each of its messages once and in order, or a notice in its place.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{self, Sender};
use fastrand::Rng;

use super::Outbox;
use super::tests::Socket;
use crate::history::{Fields, History, Record, Retention, Stamp};
use crate::label::{Pattern, PatternLimits};
use crate::nats::jetstream::HOOKS;
use crate::position::{POSITION_HEADER, Position};
use crate::remote::parser::{self, Operation};
use crate::ring::{Doorbell, LossCause, Readers, Rings, Sizes};
use crate::router::{
    ClientId, Edit, HandOver, LossNotice, Message, Move, Output, Registry, RegistryLimits,
    ResumeEvent, Resumes, Router, RoutingTable, SlowPath, Subscribe, TargetKind,
};
use crate::sys::clock::Time;

const FEEDS: [&str; 2] = ["f", "g"];
const LABELS: [&str; 5] = ["a.x", "a.y", "b.x", "b.y", "c.z"];
/// Some of these match a label in two ways.
const SELECTIONS: [&[&str]; 5] = [&["**"], &["a.*", "*.x"], &["b.y"], &["a.*", "*.x"], &["none"]];

fn label(feed: usize, sequence: u64) -> &'static str {
    LABELS[Rng::with_seed(sequence * 2 + feed as u64).usize(..LABELS.len())]
}

struct Server {
    registry: Registry,
    /// Each reads one feed.
    routers: [Router; 2],
    /// The next number of each.
    next: [u64; 2],
    readers: Readers,
    slow_path: SlowPath,
    moves: Sender<(ClientId, Move)>,
    resumes: Resumes,
    events: VecDeque<ResumeEvent>,
    hand_overs: Vec<HandOver>,
    now: Time,
}

#[derive(Default)]
struct Client {
    /// With the number of its server.
    connection: Option<(usize, Outbox)>,
    socket: Socket,
    patterns: Vec<Pattern>,
    positions: [Option<Position>; 2],
    /// For each feed, the numbers that notices have covered.
    reported: [Vec<Range<u64>>; 2],
    messages: usize,
}

struct World {
    random: Rng,
    history_chunks: usize,
    is_lossy: bool,
    /// The next number of each feed.
    sent: [u64; 2],
    servers: [Server; 2],
    clients: Vec<Client>,
}

impl Server {
    fn start(history_chunks: usize, next: [u64; 2]) -> Self {
        let sizes = Sizes {
            lanes: 2,
            slots: 512,
            client_bytes: 8 << 20,
            total_bytes: 64 << 20,
            prefault_bytes: 0,
        };
        let Rings { fabric, mut writers, readers } = Rings::new(sizes, Vec::new()).unwrap();
        let age = Duration::from_secs(86_400);
        let retention = Retention { age, chunks: history_chunks, chunk_bytes: 4096 };
        let history = History::new(retention, RoutingTable::tracks_for(2)).unwrap();
        let routing =
            Arc::new(RoutingTable::new(fabric, history, Doorbell::new(None), 4096, HOOKS).unwrap());
        let (pattern, (moves, receiver)) = (PatternLimits::default(), channel::unbounded());
        let limits = RegistryLimits {
            pattern,
            patterns_per_client: 9,
            globs_per_anchor: 9,
            pattern_bytes: usize::MAX,
        };
        Self {
            registry: Registry::new(routing.clone(), limits),
            routers: [(); 2]
                .map(|()| Router::new(routing.clone(), writers.open().unwrap(), Arc::default())),
            next,
            readers,
            slow_path: SlowPath::new(routing.clone(), Arc::default(), receiver, pattern),
            moves,
            resumes: Resumes::new(routing, Arc::default()),
            events: VecDeque::new(),
            hand_overs: Vec::new(),
            now: Time::now(),
        }
    }

    fn receive(&mut self, feed: usize, messages: u64, is_lost: bool) {
        let (router, first) = (&mut self.routers[feed], self.next[feed]);
        self.next[feed] += messages;
        if is_lost {
            let (feed, session) = (Some(FEEDS[feed].into()), Some("S".into()));
            let gap = LossNotice {
                feed,
                session,
                first: Some(first),
                ..LossNotice::new(LossCause::Gap, messages)
            };
            assert!(router.append_notice(&gap));
        } else {
            let track = router.feed_track();
            track.set_time(Time::now());
            track.set_numbering(format!("{} S", FEEDS[feed]).as_bytes());
            track.set_stamp(Stamp { sequence: first, read_at: Time::now().0, ..Stamp::default() });
            for sequence in first..first + messages {
                let payload = sequence.to_string();
                let fields = Fields::plain(label(feed, sequence).as_bytes(), payload.as_bytes());
                track.append(Record::Message(fields), 0).unwrap();
            }
        }
        while router.has_backlog() {
            router.begin_turn();
            router.route_backlog(u64::MAX);
        }
    }
}

impl Client {
    fn connect(&mut self, number: usize, server: &mut Server) {
        let reader = server.readers.open().unwrap();
        let (slot, registry) = (reader.slot(), &mut server.registry);
        for (sid, subject) in [("1", "$LC.loss"), ("2", "in")] {
            let (sid, subject) = (sid.as_bytes().into(), subject.as_bytes().into());
            let kind = TargetKind::Client;
            let request =
                Subscribe { sid, subject, queue_group: None, kind, headers: true, echo: true };
            registry.subscribe(slot, &request).unwrap();
        }
        registry.edit(slot, b"2", b"", Edit::Set(self.patterns.clone())).unwrap();
        registry.set_positions(slot, b"2", true);
        let after = self.positions.iter().flatten().cloned().collect();
        registry.resume(slot, b"2", (b"", &self.patterns), after, None);
        (self.connection, self.socket) =
            (Some((number, Outbox::new(slot.into(), reader))), Socket::default());
    }

    fn read(&mut self) {
        let (bytes, mut used) = (std::mem::take(&mut self.socket.written), 0);
        while let Some((Operation::Message(frame), length)) = parser::parse(&bytes[used..]).unwrap()
        {
            used += length;
            if frame.label == b"$LC.loss" {
                let notice: LossNotice<'_> = serde_json::from_slice(frame.payload).unwrap();
                assert!(matches!(notice.cause, LossCause::Gap | LossCause::Expired), "{notice:?}");
                let feed = FEEDS.iter().position(|it| notice.feed.as_deref() == Some(it)).unwrap();
                self.reported[feed]
                    .push(notice.first.unwrap()..notice.first.unwrap() + notice.amount());
                continue;
            }
            let text =
                Message::new("", b"").with_headers(frame.headers).fields(POSITION_HEADER).next();
            let position: Position = str::from_utf8(text.unwrap()).unwrap().parse().unwrap();
            let feed = FEEDS.iter().position(|it| position.feed() == *it).unwrap();
            let (sequence, is_message) = (position.sequence(), frame.label != b"$LC.position");
            let last = self.positions[feed].replace(position).unwrap().sequence();
            assert!(sequence + u64::from(!is_message) > last, "{sequence} came after {last}");
            self.check_nothing_missed(feed, last + 1..sequence + u64::from(!is_message));
            if is_message {
                assert!(self.wants(feed, sequence));
                assert_eq!(frame.payload, sequence.to_string().as_bytes());
                self.messages += 1;
            }
        }
        self.socket.written = bytes[used..].to_vec();
    }

    fn wants(&self, feed: usize, sequence: u64) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(label(feed, sequence)))
    }

    fn check_nothing_missed(&self, feed: usize, numbers: Range<u64>) {
        for sequence in numbers.filter(|&sequence| self.wants(feed, sequence)) {
            let is_reported = self.reported[feed].iter().any(|range| range.contains(&sequence));
            assert!(is_reported, "{sequence} of {} was lost silently", FEEDS[feed]);
        }
    }
}

impl World {
    fn new(seed: u64, history_chunks: usize, is_lossy: bool) -> Self {
        let client = |texts: &[&str]| Client {
            patterns: texts.iter().map(|text| text.parse().unwrap()).collect(),
            positions: FEEDS.map(|feed| format!("{feed} S 0").parse().ok()),
            ..Client::default()
        };
        let servers = [(); 2].map(|()| Server::start(history_chunks, [1; 2]));
        let clients = SELECTIONS.into_iter().map(client).collect();
        Self {
            random: Rng::with_seed(seed),
            history_chunks,
            is_lossy,
            sent: [1; 2],
            servers,
            clients,
        }
    }

    fn step(&mut self) {
        let (number, feed, client) =
            (self.random.usize(..2), self.random.usize(..2), self.random.usize(..5));
        match self.random.u16(..1000) {
            0..100 => self.sent[feed] += self.random.u64(..30),
            100..300 => self.receive(number, feed),
            300..400 => self.servers[number].routers[feed].commit(),
            400..500 => self.control(number),
            500..750 => _ = self.work(number),
            750..950 => {
                let room = self.random.usize(..4000);
                self.write(client, room);
            }
            950..975 => self.tell_progress(number, feed),
            // The slow path has no numbers to give for what it loses.
            975..985 if self.history_chunks < 100 => {}
            975..985 => {
                if let Some((number, outbox)) = &self.clients[client].connection {
                    let (registry, slot) =
                        (&mut self.servers[*number].registry, outbox.reader().slot());
                    match feed {
                        0 => _ = registry.detach_client(slot),
                        _ => registry.attach_client(slot),
                    }
                }
            }
            985..999 => self.reconnect(client, number),
            // A server that starts late cannot give what came before.
            _ if self.is_lossy => {
                let moving =
                    |it: &&mut Client| it.connection.as_ref().is_some_and(|it| it.0 == number);
                let (left, right) = self.servers.split_at_mut(1);
                let twin = if number == 0 { &mut right[0] } else { &mut left[0] };
                self.clients.iter_mut().filter(moving).for_each(|it| it.connect(1 - number, twin));
                self.servers[number] = Server::start(self.history_chunks, self.sent);
            }
            _ => {}
        }
    }

    fn receive(&mut self, number: usize, feed: usize) {
        let server = &mut self.servers[number];
        let messages = (self.sent[feed] - server.next[feed]).min(self.random.u64(1..40));
        if messages > 0 {
            server.routers[feed].commit();
            server.receive(feed, messages, self.is_lossy && self.random.u8(..20) == 0);
        }
    }

    fn tell_progress(&mut self, number: usize, feed: usize) {
        let server = &mut self.servers[number];
        for _ in 0..32 {
            server.now = server.now + Duration::from_millis(32);
            server.routers[feed].report_progress(server.now);
        }
    }

    fn reconnect(&mut self, client: usize, number: usize) {
        if let Some((old, outbox)) = self.clients[client].connection.take() {
            let (server, slot) = (&mut self.servers[old], outbox.reader().slot());
            server.resumes.forget(slot);
            server.slow_path.forget(slot.into());
            server.registry.depart(slot);
        }
        self.clients[client].connect(number, &mut self.servers[number]);
    }

    fn control(&mut self, number: usize) {
        let Server { registry, routers, moves, events, hand_overs, .. } = &mut self.servers[number];
        hand_overs.drain(..).for_each(|hand_over| registry.hand_over(&hand_over));
        registry.tidy();
        let on_listeners = |slot, listeners| {
            if let Some(outbox) = outbox(&mut self.clients, number, slot) {
                outbox.set_listeners(listeners);
            }
        };
        registry.publish(on_listeners, |slot, change| moves.send((slot.into(), change)).unwrap());
        routers.iter_mut().for_each(Router::commit);
        registry.reclaim();
        for mut event in registry.take_resume_events() {
            event.mark_feeds(|_| true);
            events.push_back(event);
        }
    }

    /// Returns whether there was anything to do.
    fn work(&mut self, number: usize) -> bool {
        let server = &mut self.servers[number];
        let mut has_worked = server.slow_path.scan();
        if let Some(event) = server.events.pop_front() {
            if outbox(&mut self.clients, number, event.slot()).is_some() {
                server.resumes.handle(event);
            }
            return true;
        }
        for _ in 0..self.random.usize(1..8) {
            while let Some((slot, outputs)) = server.resumes.take_outputs() {
                for mut output in outputs {
                    outbox(&mut self.clients, number, slot)
                        .unwrap()
                        .add_resumed(&mut output)
                        .unwrap();
                    if let Output::Hold(hand_over) = output {
                        server.hand_overs.push(hand_over);
                    }
                }
            }
            // Far enough ahead that no resume sleeps.
            has_worked |= server.resumes.step(Time::now() + Duration::from_millis(10));
        }
        has_worked
    }

    fn write(&mut self, client: usize, room: usize) {
        let client = &mut self.clients[client];
        let Some((number, outbox)) = &mut client.connection else { return };
        let server = &mut self.servers[*number];
        client.socket.room = room;
        outbox.flush(&mut client.socket, &mut Vec::new(), &mut server.slow_path).unwrap();
        if client.socket.room > 0 && outbox.catch_up_room() > 0 {
            server.resumes.wake(outbox.reader().slot(), outbox.has_answered_resumes());
        }
        client.read();
    }

    /// Lets everything run until each client is live, and knows where both feeds end.
    fn finish(&mut self) {
        self.is_lossy = false;
        self.sent = self.sent.map(|next| next + 1);
        for round in 0.. {
            assert!(round < 2000, "a client never caught up");
            for (number, feed) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                self.receive(number, feed);
                self.control(number);
                self.tell_progress(number, feed);
                (0..20).take_while(|_| self.work(number)).count();
            }
            (0..self.clients.len()).for_each(|client| self.write(client, usize::MAX));
            let is_done = |client: &Client| {
                let (number, outbox) = client.connection.as_ref().unwrap();
                client.positions.each_ref().map(|it| it.as_ref().unwrap().sequence() + 1)
                    == self.sent
                    && !self.servers[*number].resumes.has(outbox.reader().slot())
            };
            if self.clients.iter().all(is_done) {
                return;
            }
        }
    }
}

fn outbox(clients: &mut [Client], number: usize, slot: u32) -> Option<&mut Outbox> {
    let mut connections = clients.iter_mut().filter_map(|client| client.connection.as_mut());
    connections.find(|it| it.0 == number && it.1.reader().slot() == slot).map(|it| &mut it.1)
}

/// Returns how many messages and how many notices the clients got.
fn simulate(history_chunks: usize, is_lossy: bool) -> (usize, usize) {
    let (mut messages, mut notices) = (0, 0);
    for seed in 0..std::env::var("SEEDS").map_or(40, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        let mut world = World::new(seed, history_chunks, is_lossy);
        (0..SELECTIONS.len()).for_each(|client| world.reconnect(client, 0));
        (0..3000).for_each(|_| world.step());
        world.finish();
        messages += world.clients.iter().map(|client| client.messages).sum::<usize>();
        notices += world.clients.iter().flat_map(|it| &it.reported).map(Vec::len).sum::<usize>();
    }
    (messages, notices)
}

#[test]
fn with_enough_history_no_client_misses_anything() {
    assert!(matches!(simulate(512, false), (100_000.., 0)));
}

#[test]
fn what_a_server_lost_or_no_longer_has_is_reported() {
    for history_chunks in [6, 512] {
        assert!(matches!(simulate(history_chunks, true), (100_000.., 1000..)));
    }
}
