//! An engine without threads or sockets: one connection, and two others that watch what it routes.

use std::sync::Arc;

use super::wire::read_output;
use crate::client::{Flushed, Outbox, Replies, Stop};
use crate::label::PatternLimits;
use crate::link::wire::{self, Dialect};
use crate::nats::SizeLimits;
use crate::nats::jetstream;
use crate::remote::parser;
use crate::ring::{Rings, Sizes, Slot};
use crate::router::topology::Location;
use crate::router::{
    FarEnd, LinkForm, LinkInterest, Message, Registry, RegistryLimits, Router, RoutingTable,
    SlowPath, Subscribe, TargetKind,
};

/// Low, so that short inputs reach them.
pub(super) const LIMITS: SizeLimits = SizeLimits { line_bytes: 160, payload_bytes: 3000 };

pub(super) const CONNECTION: Slot = 0;
const WATCHING_CLIENT: Slot = 1;
const WATCHING_ROUTE: Slot = 2;
/// A label of one segment is left for nobody to want.
const WATCHED: &[u8] = b"*.>";

pub(super) struct Node {
    pub(super) routing: Arc<RoutingTable>,
    pub(super) registry: Registry,
    router: Router,
    slow_path: SlowPath,
    /// By slot, each with all that it has written.
    outboxes: [(Outbox, Vec<u8>); 3],
}

pub(super) fn rings() -> Rings {
    let sizes = Sizes {
        lanes: 1,
        slots: 3,
        client_bytes: 8 << 20,
        total_bytes: 32 << 20,
        prefault_bytes: 0,
    };
    Rings::new(sizes, Vec::new()).unwrap()
}

impl Node {
    pub(super) fn new() -> Self {
        let Rings { fabric, mut writers, mut readers } = rings();
        let routing = RoutingTable::small(&fabric, 1024, jetstream::HOOKS);
        let limits = RegistryLimits {
            pattern: PatternLimits::default(),
            patterns_per_client: 24,
            globs_per_anchor: 4,
            pattern_bytes: usize::MAX,
        };
        let mut node = Self {
            routing: routing.clone(),
            registry: Registry::new(routing.clone(), limits),
            slow_path: SlowPath::new(
                routing.clone(),
                Arc::default(),
                crossbeam::channel::never(),
                limits.pattern,
            ),
            router: Router::new(routing, writers.open().unwrap(), Arc::default()),
            outboxes: [0, 1, 2].map(|id| (Outbox::new(id, readers.open().unwrap()), Vec::new())),
        };
        let (sid, subject, kind) = (b"1"[..].into(), WATCHED.into(), TargetKind::Client);
        let request =
            Subscribe { sid, subject, queue_group: None, kind, headers: true, echo: true };
        node.registry.subscribe(WATCHING_CLIENT, &request).unwrap();
        let location = Location::route(b"");
        let wanted =
            LinkInterest { id: 1, subject: WATCHED, queue_group: b"", location, weight: 1 };
        let far_end = FarEnd {
            form: LinkForm::Route,
            is_labelcast: true,
            takes_positions: false,
            payload_bytes_max: usize::MAX,
        };
        node.registry.set_link_interest(WATCHING_ROUTE, (far_end, true), wanted).unwrap();
        node.put_in_force(Replies::default());
        node
    }

    /// Gives `turn` the input as it arrives, `piece_bytes` at a time. Returns how much it took, and
    /// why it took no more.
    pub(super) fn receive(
        &mut self,
        input: &[u8],
        piece_bytes: usize,
        mut turn: impl FnMut(&mut Self, &[u8]) -> (usize, Stop),
    ) -> (usize, Stop) {
        let (mut used, mut arrived) = (0, 0);
        loop {
            let (taken, stop) = turn(self, &input[used..arrived]);
            used += taken;
            match stop {
                Stop::Waiting => {}
                Stop::Incomplete if arrived < input.len() => {
                    arrived = input.len().min(arrived + piece_bytes);
                }
                stop => return (used, stop),
            }
        }
    }

    /// A worker's part of a turn.
    pub(super) fn route(
        &mut self,
        handle_bytes: impl FnOnce(&mut Router, &mut Replies) -> (usize, Stop),
    ) -> (usize, Stop) {
        self.router.begin_turn();
        let (taken, stop) = handle_bytes(&mut self.router, &mut self.outboxes[0].0.replies);
        self.router.commit();
        if taken > 0 {
            self.registry.tidy();
            self.flush();
        }
        (taken, stop)
    }

    /// The control thread's part, after a change.
    pub(super) fn put_in_force(&mut self, replies: Replies) {
        self.registry.tidy();
        let generation = self.registry.publish(|_, _| {}, |_, _| {});
        assert_eq!(self.registry.reclaim(), generation);
        self.outboxes[0].0.replies.append(replies);
        self.flush();
    }

    fn flush(&mut self) {
        for (outbox, written) in &mut self.outboxes {
            while outbox.flush(written, &mut Vec::new(), &mut self.slow_path).unwrap()
                != Flushed::All
            {}
        }
    }

    pub(super) fn written_to(&self, slot: Slot) -> &[u8] {
        &self.outboxes[slot as usize].1
    }

    pub(super) fn seen_by_client(&self) -> Vec<Message<'_>> {
        let message = |operation| match operation {
            parser::Operation::Message(parser::Message {
                label, reply, headers, payload, ..
            }) => Message {
                reply: reply.unwrap_or_default(),
                headers,
                ..Message::plain(label, payload)
            },
            other => panic!("{other:?}"),
        };
        let operations = read_output(self.written_to(WATCHING_CLIENT), parser::parse);
        operations.into_iter().map(message).collect()
    }

    pub(super) fn seen_by_route(&self) -> Vec<Message<'_>> {
        let message = |operation| match operation {
            wire::Operation::Message(delivery) => delivery.message,
            other => panic!("{other:?}"),
        };
        let parse = |bytes| wire::parse(bytes, Dialect::Route, LIMITS);
        read_output(self.written_to(WATCHING_ROUTE), parse).into_iter().map(message).collect()
    }
}

/// The two ways in which an input arrives: all at once, and a few bytes at a time.
pub(super) fn piece_sizes(input: &[u8]) -> [usize; 2] {
    [input.len(), 1 + input.len() / 64 + input.len() % 11]
}

/// Whether the watchers' subject matches a label that can be routed at all.
pub(super) fn is_watched(label: &[u8]) -> bool {
    let mut segments = label.split(|&byte| byte == b'.');
    label.contains(&b'.') && !label.starts_with(b"$LC.") && !segments.any(<[u8]>::is_empty)
}
