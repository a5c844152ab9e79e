//! Reading feeds and the NATS protocol, and writing frames.

use std::hint::black_box;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use criterion::{Criterion, Throughput};

use crate::feed::{Arrival, Decoder, FeedLimits, Line, Notice, Released, Sink};
use crate::label::LABEL_BYTES_CEILING;
use crate::nats::{self, SizeLimits};
use crate::router::{Message, frame};
use crate::{PAYLOAD, quote_label};

/// As many as fit a datagram.
const MESSAGES: usize = 16;

struct Count {
    messages: usize,
    label: [u8; LABEL_BYTES_CEILING],
}

impl<'a> Sink<'a> for Count {
    fn message(&mut self, label: &'a [u8], payload: &'a [u8]) {
        black_box((label, payload));
        self.messages += 1;
    }

    fn labelled(
        &mut self,
        payload: &'a [u8],
        write_label: impl FnOnce(&mut [u8; LABEL_BYTES_CEILING]) -> Option<usize>,
    ) {
        black_box((write_label(&mut self.label), payload));
        self.messages += 1;
    }

    fn released(&mut self, messages: Released<'_>) {
        messages.pass_to(self);
    }

    fn notice(&mut self, _: Notice<'_>) {
        unreachable!("no packet is lost");
    }
}

pub fn codecs(criterion: &mut Criterion) {
    let labels: Vec<String> = (0..MESSAGES).map(quote_label).collect();
    let mut group = criterion.benchmark_group("codecs");

    let mut packet = [&b"SESSION001"[..], &[0; 8], &(MESSAGES as u16).to_be_bytes()].concat();
    for message in labels.iter().map(|label| [label.as_bytes(), b" ", &PAYLOAD].concat()) {
        packet.extend([&(message.len() as u16).to_be_bytes()[..], &message].concat());
    }
    // Each round sends two packets: these are their lines, and their places in the numbering.
    let in_order = &[(Line::A, 0), (Line::A, 1)][..];
    let cases = [
        ("mold", "", in_order),
        ("mold_template", "label=x.{ascii:4:1}.{ascii:6:8}", in_order),
        ("mold_with_gap_wait", "rerequest=127.0.0.1:2", in_order),
        ("mold_swapped", "gap_wait=1s", &[(Line::A, 1), (Line::A, 0)]),
        ("mold_two_lines", "b=127.0.0.1:2", &[in_order, &[(Line::B, 0), (Line::B, 1)]].concat()),
    ];
    group.throughput(Throughput::Elements(2 * MESSAGES as u64));
    for (name, options, round) in cases {
        let feed = format!("mold://127.0.0.1:1?{options}").parse().unwrap();
        let mut decoder = Decoder::new(&feed, Arc::default(), FeedLimits::default());
        let (source, now) = (SocketAddr::from(([127, 0, 0, 1], 1)), Instant::now());
        let mut sink = Count { messages: 0, label: [0; LABEL_BYTES_CEILING] };
        let heartbeat = crate::feed::heartbeat(*b"SESSION001", 1);
        decoder.decode(&heartbeat, &Arrival { line: Line::A, source, now }, &mut sink);
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let before = sink.messages;
                for &(line, place) in round {
                    let first = (before + place * MESSAGES + 1) as u64;
                    packet[10..18].copy_from_slice(&first.to_be_bytes());
                    decoder.decode(&packet, &Arrival { line, source, now }, &mut sink);
                }
                assert_eq!(sink.messages, before + 2 * MESSAGES);
            });
        });
    }
    group.throughput(Throughput::Elements(MESSAGES as u64));

    for (name, reply) in [("parse_pub", ""), ("parse_pub_with_reply", " _INBOX.abcdefgh.1")] {
        let publish =
            |label| [format!("PUB {label}{reply} 64\r\n").as_bytes(), &PAYLOAD, b"\r\n"].concat();
        let input: Vec<u8> = labels.iter().flat_map(publish).collect();
        let limits = SizeLimits { line_bytes: 4096, payload_bytes: 1 << 20 };
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let parse =
                    |used| black_box(nats::parse(&input[used..], limits)).unwrap().unwrap().1;
                assert_eq!((0..MESSAGES).fold(0, |used, _| used + parse(used)), input.len());
            });
        });
    }

    let mut out = Vec::new();
    group.bench_function("write_hmsg", |bencher| {
        bencher.iter(|| {
            out.clear();
            for label in &labels {
                let message =
                    Message::new(label, &PAYLOAD).with_headers(b"NATS/1.0\r\nKey: value\r\n\r\n");
                frame::write_nats(&mut out, black_box(&message), b"12345", true);
            }
        });
    });
}
