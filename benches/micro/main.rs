//! Micro-benchmarks: `cargo bench`, or `cargo bench -- matcher` for one group.
//!
//! The crate's parts are private, so their sources are compiled into this program too.

mod codecs;
mod matching;
mod rings;

#[allow(unused)]
#[path = "../../src"]
mod source {
    pub mod counter;
    pub mod feed;
    pub mod label;
    pub mod nats;
    pub mod ring;
    pub mod router;
    pub mod sys;
}

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use source::{counter, feed, label, nats, ring, router, sys};

const PAYLOAD: [u8; 64] = [b'x'; 64];

fn quote_label(number: usize) -> String {
    format!("md.v{}.s{number:07}.quote", number % 8)
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    targets = matching::matcher, matching::trie_update, rings::ring, rings::embedded, codecs::codecs
}
criterion_main!(benches);
