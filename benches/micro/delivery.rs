//! From a publisher through the rings to subscribers, on one thread: check, match, encode, commit
//! and receive.

use std::hint::black_box;

use criterion::{Bencher, BenchmarkId, Criterion, Throughput};
use labelcast::tooling::load::labels::quote_label;
use labelcast::{Config, Engine, Event, Message, Publisher, Subscriber};

use crate::PAYLOAD;

/// Short and long payloads, to one subscriber and to a thousand.
pub fn fan_out(criterion: &mut Criterion) {
    const BATCH: usize = 16;

    let mut group = criterion.benchmark_group("fan_out");
    for subscribers in [1, 1000] {
        let mut handles = None;
        group.throughput(Throughput::Elements((BATCH * subscribers) as u64));
        for bytes in [64, 4096] {
            let payload = vec![b'x'; bytes];
            group.bench_function(BenchmarkId::new(format!("{bytes}B"), subscribers), |bencher| {
                // Made on first use, so that a filter skips it.
                let handles = handles.get_or_insert_with(|| Handles::new(subscribers));
                handles.measure(bencher, &payload, BATCH);
            });
        }
    }
}

/// A lone message, and a full batch.
pub fn embedded(criterion: &mut Criterion) {
    let mut handles = Handles::new(1);
    let mut group = criterion.benchmark_group("embedded");
    for batch in [1, 64] {
        group.throughput(Throughput::Elements(batch as u64));
        group.bench_function(BenchmarkId::from_parameter(batch), |bencher| {
            handles.measure(bencher, &PAYLOAD, batch);
        });
    }
}

struct Handles {
    publisher: Publisher,
    subscribers: Vec<Subscriber>,
    _engine: Engine,
}

impl Handles {
    fn new(subscribers: usize) -> Self {
        let engine = Engine::start(Config::new()).unwrap();
        let subscribers: Vec<_> = (0..subscribers).map(|_| engine.subscriber().unwrap()).collect();
        subscribers.iter().for_each(|subscriber| subscriber.add("", ["md.>"]).unwrap());
        Self { publisher: engine.publisher().unwrap(), subscribers, _engine: engine }
    }

    fn measure(&mut self, bencher: &mut Bencher<'_>, payload: &[u8], batch: usize) {
        let label = quote_label(1);
        let messages = vec![Message::new(&label, payload); batch];
        bencher.iter(|| {
            self.publisher.publish_all(&messages).unwrap();
            for subscriber in &mut self.subscribers {
                for _ in 0..batch {
                    assert!(matches!(
                        black_box(subscriber.try_recv()),
                        Ok(Some(Event::Message(_)))
                    ));
                }
            }
        });
    }
}
