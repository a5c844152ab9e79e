//! Producers, consumers and a control thread, each on a real thread, for `scripts/sanitize` to
//! watch. They share no lock or channel, which would order what only the code under test should.

use std::ops::ControlFlow;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::{
    Ingress, Message, Registry, RegistryLimits, Router, RoutingTable, Subscribe, TargetKind, frame,
};
use crate::nats::jetstream::HOOKS;
use crate::ring::{Fabric, LossCause, Reader, Report, Rings, Sizes};

const LANES: usize = 2;
const LABELS: [&str; 4] = ["a.a", "a.b", "b.a", "b.b"];
const CLIENTS_IN_TURN: usize = 200;
/// A thread that sleeps looks up this often, in case the others have ended.
const SLEEP_MAX: Duration = Duration::from_millis(10);

/// A lane's message of that number. Some are short, some cross blocks, and some are shared.
fn content(lane: usize, number: u64) -> (&'static str, Vec<u8>) {
    let mut random = fastrand::Rng::with_seed(number * LANES as u64 + lane as u64);
    let mut payload = bytemuck::bytes_of(&[lane as u64, number]).to_vec();
    payload.resize(random.choice([16, 40, 300, 1500, 5000]).unwrap(), random.u8(..));
    (random.choice(LABELS).unwrap(), payload)
}

/// Returns how many messages it routed.
fn produce(mut router: Router, lane: usize, test: &Weak<()>) -> u64 {
    let (mut random, mut sent) = (fastrand::Rng::with_seed(lane as u64), 0);
    while test.strong_count() > 0 {
        router.begin_turn();
        for _ in 0..random.u8(1..8) {
            let (label, payload) = content(lane, sent);
            router.route_all(&[Message::new(label, &payload)], &Ingress::ENGINE);
            sent += 1;
        }
        router.commit();
        thread::yield_now();
    }
    sent
}

struct Client {
    reader: Reader,
    /// It wants the labels that begin with this.
    prefix: &'static str,
    next: [u64; LANES],
    received: u64,
    lost: u64,
}

impl Client {
    fn subscribe(reader: Reader, prefix: &'static str, registry: &mut Registry) -> Self {
        let (sid, subject) = (b"1"[..].into(), format!("{prefix}>").as_bytes().into());
        let request = Subscribe {
            sid,
            subject,
            queue_group: None,
            kind: TargetKind::Subscriber,
            headers: true,
            echo: true,
        };
        registry.subscribe(reader.slot(), &request).unwrap();
        registry.publish(|_, _| {}, |_, _| {});
        Self { reader, prefix, next: [0; LANES], received: 0, lost: 0 }
    }

    fn read_round(&mut self) {
        let mut frames = Vec::new();
        self.reader.begin_round();
        loop {
            self.reader.copy_frames(&mut frames, usize::MAX);
            let step = self.reader.report(|report| match report {
                Report::Lost(losses) => self.lost += losses[LossCause::Slow],
                Report::Notice(_) | Report::Mark(_) | Report::Remark(_) => unreachable!(),
            });
            if step == ControlFlow::Break(true) {
                break;
            }
        }
        let mut rest = &frames[..];
        while !rest.is_empty() {
            let (message, length) = frame::read_local(rest);
            self.check(&message);
            rest = &rest[length..];
        }
    }

    fn check(&mut self, message: &Message<'_>) {
        let [lane, number]: [u64; 2] = bytemuck::pod_read_unaligned(&message.payload[..16]);
        let (label, payload) = content(lane as usize, number);
        assert_eq!(*message, Message::new(label, &payload));
        assert!(label.starts_with(self.prefix), "{label} is not under {}", self.prefix);
        assert!(number >= std::mem::replace(&mut self.next[lane as usize], number + 1));
        self.received += 1;
    }

    fn wait_and_read(&mut self, fabric: &Fabric) {
        let before = self.received;
        self.reader.arm();
        self.read_round();
        if self.received == before {
            fabric.sleep(self.reader.slot(), SLEEP_MAX);
        }
    }

    fn consume(mut self, fabric: &Fabric, test: &Weak<()>) -> Self {
        let mut random = fastrand::Rng::with_seed(self.reader.slot().into());
        while test.strong_count() > 0 {
            self.wait_and_read(fabric);
            if random.u8(..8) == 0 {
                self.lost += self.reader.drop_backlog(&mut Vec::new()).losses[LossCause::Slow];
            }
        }
        self
    }
}

#[test]
fn every_message_is_accounted_for_while_tries_and_slots_are_replaced() {
    let (client_bytes, total_bytes) = (64 << 10, 512 << 10);
    let sizes = Sizes { lanes: LANES, slots: 3, client_bytes, total_bytes, prefault_bytes: 0 };
    let Rings { fabric, mut writers, mut readers } = Rings::new(sizes, Vec::new()).unwrap();
    let routing = RoutingTable::small(&fabric, 16, HOOKS);
    let limits = RegistryLimits {
        pattern: Default::default(),
        patterns_per_client: 1,
        globs_per_anchor: 0,
        pattern_bytes: usize::MAX,
    };
    let mut registry = Registry::new(Arc::clone(&routing), limits);
    // The threads end when this is dropped, as it is by a panic too.
    let running = Arc::new(());
    let test = Arc::downgrade(&running);

    let consumers = [(); 2].map(|()| {
        let client = Client::subscribe(readers.open().unwrap(), "", &mut registry);
        let (fabric, test) = (Arc::clone(&fabric), test.clone());
        thread::spawn(move || client.consume(&fabric, &test))
    });
    let producers: [_; LANES] = std::array::from_fn(|lane| {
        let router = Router::new(Arc::clone(&routing), writers.open().unwrap(), Arc::default());
        let test = test.clone();
        thread::spawn(move || produce(router, lane, &test))
    });
    let assert_producing = || assert!(!producers.iter().any(|it| it.is_finished()));

    // Each client in turn gets the same slot, and wants none of its predecessor's labels.
    for prefix in ["a.", "b."].into_iter().cycle().take(CLIENTS_IN_TURN) {
        let mut client = Client::subscribe(readers.open().unwrap(), prefix, &mut registry);
        while client.received == 0 {
            assert_producing();
            client.wait_and_read(&fabric);
        }
        registry.depart(client.reader.slot());
        registry.tidy();
        let generation = registry.publish(|_, _| {}, |_, _| {});
        routing.control.arm();
        while registry.reclaim() < generation {
            routing.control.sleep(Some(SLEEP_MAX));
            routing.control.arm();
        }
        readers.recycle(client.reader);
    }

    drop(running);
    let sent: u64 = producers.map(|producer| producer.join().unwrap()).iter().sum();
    for consumer in consumers {
        let mut client = consumer.join().unwrap();
        client.read_round();
        assert_eq!(client.received + client.lost, sent);
    }
    assert_eq!(fabric.bytes_in_use(), 0);
}
