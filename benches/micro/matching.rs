//! Matching and changing the trie, from a thousand subscriptions to a million.

use std::cell::LazyCell;
use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use labelcast::Matcher;
use labelcast::tooling::load::labels::quote_label;

const SIZES: [u32; 4] = [1_000, 10_000, 100_000, 1_000_000];
const BATCH: usize = 64;

/// The subscription to a label in the end-to-end workloads: literal six times in ten.
fn pattern(number: u32) -> String {
    let (venue, symbol) = (number % 8, format!("s{number:07}"));
    match number % 10 {
        0..6 => quote_label(number),
        6..8 => format!("md.*.{symbol}.quote"),
        8 => format!("md.v{venue}.{symbol}.*"),
        _ => format!("md.v{venue}.{symbol}.>"),
    }
}

/// Labels in random order, enough that what they touch of a large trie does not stay in cache.
fn random_labels(size: u32) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..1 << 20).map(|_| quote_label(random.u32(..size))).collect()
}

pub fn matcher(criterion: &mut Criterion) {
    let glob: fn(u32) -> String = |number| format!("**.s{number:07}*.quote");
    let kinds = [
        ("batched", pattern as fn(u32) -> String, BATCH),
        ("single", pattern, 1),
        ("globs", glob, BATCH),
    ];
    let mut group = criterion.benchmark_group("matcher");
    for ((name, pattern, batch), size) in
        kinds.into_iter().flat_map(|kind| SIZES.map(|size| (kind, size)))
    {
        // Built on first use, so that a filter skips it.
        let setup = LazyCell::new(|| (filled_matcher(size, pattern), random_labels(size)));
        let mut next = 0;
        group.throughput(Throughput::Elements(batch as u64));
        group.bench_function(BenchmarkId::new(name, size), |bencher| {
            let (matcher, labels) = &*setup;
            bencher.iter(|| {
                let mut matches = 0;
                next = (next + batch) % labels.len();
                matcher.for_each_match(black_box(&labels[next..][..batch]), |_, ()| matches += 1);
                assert_eq!(matches, batch);
            });
        });
    }
}

/// Labels beside globs that match none of them: without a literal end, and with one prefix.
pub fn idle_globs(criterion: &mut Criterion) {
    let inner: fn(u32) -> String = |number| format!("md.*.*Q{number}*.quote");
    let prefixed: fn(u32) -> String = |number| format!("md.*.s0*{number}Q*.quote");
    let labels: Vec<_> = (0..BATCH as u32).map(|number| quote_label(number * 7919)).collect();
    let mut group = criterion.benchmark_group("idle_globs");
    group.throughput(Throughput::Elements(BATCH as u64));
    for (name, pattern) in [("inner", inner), ("prefixed", prefixed)] {
        for size in [250, 2_500, 25_000] {
            let matcher = LazyCell::new(|| filled_matcher(size, pattern));
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                let matcher = &*matcher;
                bencher.iter(|| matcher.for_each_match(black_box(&labels), |_, ()| unreachable!()));
            });
        }
    }
}

/// One pattern parsed, added and removed.
pub fn trie_update(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("trie_update");
    group.throughput(Throughput::Elements(2));
    for size in SIZES {
        let (mut matcher, mut random) = (None, fastrand::Rng::with_seed(1));
        group.bench_function(BenchmarkId::from_parameter(size), |bencher| {
            let matcher = matcher.get_or_insert_with(|| filled_matcher(size, pattern));
            bencher.iter(|| {
                let pattern = pattern(random.u32(size..10 * size)).parse().unwrap();
                let key = matcher.insert(pattern, ()).unwrap();
                matcher.remove(key).unwrap();
            });
        });
    }
}

fn filled_matcher(size: u32, pattern: fn(u32) -> String) -> Matcher<()> {
    let mut matcher = Matcher::new();
    for number in 0..size {
        matcher.insert(pattern(number).parse().unwrap(), ()).unwrap();
    }
    matcher
}
