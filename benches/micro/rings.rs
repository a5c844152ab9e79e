//! Filling and draining rings, on one thread.

use std::hint::black_box;
use std::ops::ControlFlow;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput};
use labelcast::{Config, Engine, Message};

use crate::ring::{Fabric, Reader, Sizes, Slot, Writer};
use crate::{PAYLOAD, quote_label};

const BATCH: usize = 16;

/// A payload copied into each ring, beside one that is stored once and shared. The reader copies
/// each frame out, as the kernel would.
pub fn ring(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ring");
    for (bytes, fan_out) in [(64, 1), (64, 1000), (4096, 1), (4096, 1000)] {
        let sizes =
            Sizes { lanes: 1, slots: fan_out, client_bytes: 64 << 20, total_bytes: 1 << 30 };
        let fabric = Arc::new(Fabric::new(sizes, Vec::new()).unwrap());
        let mut writer = Writer::new(Arc::clone(&fabric), 0).unwrap();
        let slots = 0..fan_out as Slot;
        let mut readers: Vec<_> =
            slots.clone().map(|slot| Reader::new(Arc::clone(&fabric), slot)).collect();
        let (head, payload, mut out) = ([b'h'; 36], vec![b'x'; bytes], Vec::new());
        group.throughput(Throughput::Elements((BATCH * fan_out) as u64));
        for (name, shared) in [("copied", false), ("shared", true)] {
            group.bench_function(
                BenchmarkId::new(name, format!("{bytes}B/{fan_out}")),
                |bencher| {
                    bencher.iter(|| {
                        for _ in 0..BATCH {
                            let mut parcel = shared.then(|| writer.wrap(&[&payload]).unwrap());
                            assert!(slots.clone().all(|slot| match &mut parcel {
                                Some(parcel) => writer.push_shared(slot, &[&head], parcel),
                                None => writer.push(slot, &[&head, &payload]),
                            }));
                            parcel.into_iter().for_each(|parcel| writer.unwrap(parcel));
                        }
                        writer.commit();
                        readers.iter_mut().for_each(|reader| drain(reader, &mut out));
                    });
                },
            );
        }
    }
}

fn drain(reader: &mut Reader, out: &mut Vec<u8>) {
    out.clear();
    reader.begin_round();
    reader.peek(|bytes| {
        out.extend_from_slice(bytes);
        ControlFlow::Continue(())
    });
    reader.consume(black_box(out).len(), |_, _| {});
    assert_eq!(reader.report(|_| {}), ControlFlow::Break(true));
}

/// The library's whole way: check, match, encode, commit and receive.
pub fn embedded(criterion: &mut Criterion) {
    let engine = Engine::start(Config::new()).unwrap();
    let (mut publisher, mut subscriber) =
        (engine.publisher().unwrap(), engine.subscriber().unwrap());
    subscriber.add("", ["md.>"]).unwrap();
    let label = quote_label(1);
    let mut group = criterion.benchmark_group("embedded");
    for batch in [1, 64] {
        let messages = vec![Message::new(&label, &PAYLOAD); batch];
        group.throughput(Throughput::Elements(batch as u64));
        group.bench_function(BenchmarkId::from_parameter(batch), |bencher| {
            bencher.iter(|| {
                publisher.publish_all(&messages).unwrap();
                assert!((0..batch).all(|_| black_box(subscriber.try_recv().unwrap()).is_some()));
            });
        });
    }
}
