//! A recorder that lags, behind a real router, rings and history, compared with a list of all that
//! was routed to it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;

use super::intake::{Intake, Refilled};
use crate::client::inbox::{Batch, Inbox};
use crate::history::{Fields, History, Record, Retention, Stamp};
use crate::label::Pattern;
use crate::nats::jetstream::HOOKS;
use crate::position::Origin;
use crate::ring::{Doorbell, LossCause, Rings, Sizes, Slot};
use crate::router::{
    Edit, Ingress, LOSS_SUBJECT, LossNotice, Message, Registry, RegistryLimits, Router,
    RoutingTable, Subscribe, TargetKind,
};
use crate::sys::clock::Time;

const LABELS: [&str; 3] = ["a", "b", "c"];

/// Each has a number, which rises in the order of routing.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Feed,
    Gap,
    Published,
    /// The same as the first two, from another server.
    ImportedFeed,
    ImportedGap,
}

impl Kind {
    /// Order is kept only among those of one lane and one sender.
    fn sender(self) -> usize {
        match self {
            Self::Feed | Self::Gap => 0,
            Self::ImportedFeed | Self::ImportedGap => 1,
            Self::Published => 2,
        }
    }

    fn is_gap(self) -> bool {
        matches!(self, Self::Gap | Self::ImportedGap)
    }
}

struct World {
    rng: Rng,
    registry: Registry,
    routers: Vec<Router>,
    history: Arc<History>,
    slot: Slot,
    inbox: Mutex<Inbox>,
    intake: Intake,
    subjects: Vec<&'static str>,
    /// The lane and the kind of each number, if it was routed to the recorder.
    routed: Vec<Option<(usize, Kind)>>,
    /// Each number that came, with the messages and the gaps that had been given up by then.
    taken: Vec<(usize, [u64; 2])>,
    given_up: [u64; 2],
    fetched: usize,
}

impl World {
    fn new(seed: u64, lanes: usize, chunks: usize) -> Self {
        let sizes = Sizes {
            lanes,
            slots: 1,
            client_bytes: 32 << 10,
            total_bytes: 1 << 20,
            prefault_bytes: 0,
        };
        let Rings { fabric, mut writers, mut readers } = Rings::new(sizes, Vec::new()).unwrap();
        let retention = Retention { age: Duration::MAX, chunks, chunk_bytes: 16 << 10 };
        let history = History::new(retention, RoutingTable::tracks_for(lanes)).unwrap();
        let routing = RoutingTable::new(fabric, history, Doorbell::new(None), 16, HOOKS).unwrap();
        let routing = Arc::new(routing);
        let limits = RegistryLimits {
            pattern: Default::default(),
            patterns_per_client: usize::MAX,
            globs_per_anchor: 256,
            pattern_bytes: usize::MAX,
        };
        let (mut registry, reader) =
            (Registry::new(Arc::clone(&routing), limits), readers.open().unwrap());
        let (sid, subject, kind) = (Default::default(), Box::default(), TargetKind::Recorder);
        let request =
            Subscribe { sid, subject, queue_group: None, kind, headers: true, echo: true };
        registry.subscribe(reader.slot(), &request).unwrap();
        let router = |_| Router::new(Arc::clone(&routing), writers.open().unwrap(), Arc::default());
        let mut this = Self {
            rng: Rng::with_seed(seed),
            registry,
            routers: (0..lanes).map(router).collect(),
            history: Arc::clone(&routing.history),
            slot: reader.slot(),
            inbox: Mutex::new(Inbox::for_recorder(reader)),
            intake: Intake::default(),
            subjects: Vec::new(),
            routed: Vec::new(),
            taken: Vec::new(),
            given_up: [0; 2],
            fetched: 0,
        };
        this.change_subjects();
        this
    }

    fn change_subjects(&mut self) {
        self.subjects = self.rng.choose_multiple(LABELS, 2);
        let texts = self.subjects.iter().chain([&LOSS_SUBJECT]);
        let patterns: Vec<_> = texts.map(|text| Pattern::parse(text).unwrap()).collect();
        self.registry.edit(self.slot, b"", b"", Edit::Set(patterns.clone())).unwrap();
        let generation = self.registry.publish(|_, _| {}, |_, _| {});
        self.registry.reclaim();
        self.intake.selection.add(patterns, generation, &self.history);
    }

    fn route(&mut self, lane: usize, kind: Kind) {
        let (number, router) = (self.routed.len(), &mut self.routers[lane]);
        let label = self.rng.choice(LABELS).unwrap();
        let is_routed = kind.is_gap() || self.subjects.contains(&label);
        self.routed.push(is_routed.then_some((lane, kind)));
        let bytes = if self.rng.u8(..20) == 0 { self.rng.usize(..6000) } else { 100 };
        let payload = format!("{number:<bytes$}");
        router.begin_turn();
        router.feed_track().set_time(Time::now());
        match kind {
            Kind::Feed => {
                let track = router.feed_track();
                track.set_numbering(b"f S");
                track.set_stamp(Stamp { sequence: number as u64, ..Stamp::default() });
                let fields = Fields::plain(label.as_bytes(), payload.as_bytes());
                assert!(track.append(Record::Message(fields), 0).is_some());
            }
            Kind::Gap => {
                let first = Some(number as u64);
                assert!(
                    router
                        .append_notice(&LossNotice { first, ..LossNotice::new(LossCause::Gap, 1) })
                );
            }
            Kind::ImportedFeed => {
                let origin = Origin { numbering: b"g S", sequence: number as u64, received_ns: 1 };
                let message = Message { origin, ..Message::new(label, payload.as_bytes()) };
                router.route_all(&[message], &Ingress { is_trusted: true, ..Ingress::ENGINE });
            }
            Kind::ImportedGap => {
                let (feed, first) = (Some("g".into()), Some(number as u64));
                router.announce(&LossNotice { feed, first, ..LossNotice::new(LossCause::Gap, 1) });
            }
            Kind::Published => {
                router.route_all(&[Message::new(label, payload.as_bytes())], &Ingress::ENGINE);
            }
        }
        router.route_backlog(u64::MAX);
        router.commit();
    }

    /// Returns whether more may be waiting.
    fn take(&mut self) -> bool {
        let mut batch = Batch::default();
        let is_fetched =
            self.intake.refill(&self.inbox, &self.history, &mut batch) == Refilled::FromHistory;
        let has_more = is_fetched || !batch.is_empty();
        for message in batch.take_messages() {
            let number = str::from_utf8(message.payload).unwrap().trim().parse().unwrap();
            let is_feed = matches!(self.routed[number], Some((_, Kind::Feed | Kind::ImportedFeed)));
            assert_eq!(message.sequence(), is_feed.then_some(number as u64));
            self.taken.push((number, self.given_up));
            self.fetched += usize::from(is_fetched);
        }
        for loss in batch.losses {
            match loss.first() {
                Some(number) => self.taken.push((number as usize, self.given_up)),
                None => {
                    self.given_up[usize::from(loss.cause() == LossCause::Gap)] += loss.0.amount()
                }
            }
        }
        has_more
    }

    fn step(&mut self) {
        let lane = self.rng.usize(..self.routers.len());
        match self.rng.u8(..100) {
            0..40 => {
                for _ in 0..self.rng.usize(..120) {
                    let kind = match self.rng.u8(..40) {
                        0 => Kind::Gap,
                        1 => Kind::ImportedGap,
                        2..5 => Kind::Published,
                        5..15 => Kind::ImportedFeed,
                        _ => Kind::Feed,
                    };
                    self.route(lane, kind);
                }
            }
            40..44 => _ = self.inbox.lock().unwrap().drop_backlog(),
            44 => self.change_subjects(),
            45..47 => {
                let round = self.inbox.lock().unwrap().next_round();
                while !self.intake.has_read(&self.inbox, round) {
                    self.take();
                }
                let routed = self.routed.iter().flatten().count();
                assert_eq!(self.taken.len() + self.given_up.iter().sum::<u64>() as usize, routed);
            }
            _ => _ = self.take(),
        }
    }

    /// Returns how many of the feeds' messages and notices never came.
    fn check(&self) -> usize {
        let mut has_come = vec![false; self.routed.len()];
        let mut last = vec![[None; 3]; self.routers.len()];
        for &(number, _) in &self.taken {
            let (lane, kind) = self.routed[number].expect("it was not routed to the recorder");
            assert!(
                last[lane][kind.sender()].replace(number) < Some(number),
                "{number} is out of order"
            );
            has_come[number] = true;
        }
        let missing: Vec<_> = (self.routed.iter().enumerate())
            .filter_map(|(number, it)| Some((number, it.filter(|_| !has_come[number])?)))
            .collect();
        let gaps = missing.iter().filter(|(_, (_, kind))| kind.is_gap()).count();
        assert_eq!(self.given_up, [missing.len() - gaps, gaps].map(|count| count as u64));

        // What a sender lost is told before anything more of that sender's.
        for &(number, given_up) in &self.taken {
            let (lane, kind) = self.routed[number].unwrap();
            let before = missing
                .iter()
                .take_while(|it| it.0 < number)
                .filter(|(_, it)| it.0 == lane && it.1.sender() == kind.sender());
            assert!(before.count() as u64 <= given_up.iter().sum(), "{number} came too early");
        }
        missing.iter().filter(|(_, (_, kind))| *kind != Kind::Published).count()
    }
}

/// Returns how much was read from the history, and how much of the feeds was gone from it.
fn simulate(chunks: usize) -> [usize; 2] {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(32), |seed| seed..seed + 1);
    seeds.fold([0; 2], |[fetched, gone], seed| {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed, 1 + seed as usize % 2, chunks);
            (0..300).for_each(|_| world.step());
            while world.take() {}
            [fetched + world.fetched, gone + world.check()]
        });
        outcome.unwrap_or_else(|_| panic!("replay with SEED={seed}"))
    })
}

#[test]
fn a_recorder_that_lags_misses_nothing_of_a_feed_that_the_history_has() {
    let [fetched, gone] = simulate(512);
    assert!(fetched > 0 && gone == 0, "{fetched} were fetched, and {gone} gone");
}

#[test]
fn what_the_history_has_overwritten_is_counted_exactly_and_at_its_place() {
    let [fetched, gone] = simulate(8);
    assert!(fetched > 0 && gone > 0, "{fetched} were fetched, and {gone} gone");
}
