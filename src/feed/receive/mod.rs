//! The agent that reads feeds. All of it but a [`Change`] is the fast path.

mod loss_log;
mod membership;
mod reader;
mod staging;
pub(crate) mod xdp;

use std::collections::VecDeque;
use std::io;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam::channel;
pub(crate) use loss_log::LossLog;
pub(crate) use membership::Feeds;
use mio::{Registry, Token, Waker};
use reader::{INPUTS, Input, Reader};
use staging::TurnContext;
pub(crate) use xdp::site::xdp_obstacles;
use xdp::{Bypass, Rings, Turn};

use super::tables::saved::Page;
use super::{FeedStats, Line};
use crate::error::explain;
use crate::mailbox::Done;
use crate::router::Router;
use crate::supervisor::lock;
use crate::sys::deadline::Deadline;
use crate::sys::udp::DatagramBatch;

/// The poll's tokens from here on are the feeds'. Those below are the slots of connections.
pub(crate) const FIRST_FEED_TOKEN: usize = 1 << 24;

const BATCH_DATAGRAMS_MAX: usize = 64;
/// While batches come back full, a turn takes more before clients are written to. Each write then
/// carries more, which is how a thread that has fallen behind catches up. Within these bounds it
/// takes a batch for each two clients, whose writes then cost about a fifth as much as the reading.
const TURN_BATCHES: RangeInclusive<usize> = 16..=64;
/// After so many matches, a turn routes no more, and only empties the sockets into the history.
pub(crate) const TURN_MATCHES_MAX: u64 = 16 << 10;
/// With up to this many feeds, a thread that spins reads their sockets without the poll, which
/// makes the kernel do more for each datagram and costs the thread one more system call.
const UNPOLLED_FEEDS_MAX: usize = 2;
/// Enough to empty a socket before it is closed. The limit is for one that is still being filled.
const LAST_BATCHES_MAX: usize = 1024;
/// The number that stands for all of a thread's AF_XDP sockets, above that of any input.
const RINGS: usize = 1 << 24;

/// A change to what a receiver reads.
enum Change {
    Feeds {
        /// Its present readers stay if their feeds are among these.
        keep: Vec<Arc<FeedStats>>,
        new: Vec<Reader>,
        /// To be woken when a silent line gets a datagram.
        watchdog: Arc<Waker>,
    },
    /// Gives one line another socket, or none.
    Socket { feed: Arc<FeedStats>, line: Line, input: Box<Input> },
    /// A port has opened more queues.
    Queues,
    /// A port has lately left datagrams to the kernel, which may have lost them without a sign.
    Overdue,
    /// Turns a page of a feed's tables into the next. Nobody else holds its lock meanwhile.
    Export { feed: Arc<FeedStats>, page: Arc<Mutex<Page>> },
}

pub(crate) struct Request {
    change: Change,
    /// Takes the readers that did not stay, to close them on another thread.
    done: Done<Vec<Reader>>,
}

pub(crate) struct Receiver {
    requests: channel::Receiver<Request>,
    feeds: Readers,
    watchdog: Option<Arc<Waker>>,
}

/// An input's number is its reader's index times [`INPUTS`], plus its own.
struct Readers {
    readers: Vec<Reader>,
    /// The readable inputs, in the order of their turns.
    readable: VecDeque<usize>,
    datagrams: DatagramBatch,
    rings: Rings,
    are_rings_queued: bool,
    spins: bool,
    /// The first timer of any reader. There is none while no hole is open.
    due: Deadline,
}

impl Receiver {
    pub(crate) fn new(requests: channel::Receiver<Request>, spins: bool) -> Self {
        let feeds = Readers {
            readers: Vec::new(),
            readable: VecDeque::new(),
            datagrams: DatagramBatch::new(BATCH_DATAGRAMS_MAX),
            rings: Rings::default(),
            are_rings_queued: false,
            spins,
            due: Deadline::default(),
        };
        Self { requests, feeds, watchdog: None }
    }

    pub(crate) fn on_readable(&mut self, input: usize) {
        self.feeds.enqueue(input);
    }

    /// Follows each poll, for the sockets that the poll does not cover.
    pub(crate) fn on_polled(&mut self) {
        if !self.feeds.are_polled() {
            for reader in 0..self.feeds.readers.len() {
                if !self.feeds.readers[reader].is_xdp {
                    self.feeds.enqueue(reader * INPUTS);
                }
            }
        }
        if self.feeds.spins && !self.feeds.rings.is_empty() {
            self.feeds.enqueue(RINGS);
        }
    }

    pub(crate) fn has_feeds(&self) -> bool {
        !self.feeds.readers.is_empty()
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.feeds.readable.is_empty() || !self.requests.is_empty()
    }

    /// How long the thread may sleep if no socket becomes ready.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.feeds.due.timeout()
    }

    /// Takes a batch from each readable socket in turn, and runs the timers that are due. Unless
    /// the rings [should be drained](Router::should_drain), it routes some of the backlog too. It
    /// calls `flush` when a batch is too much for the history and the rings to take whole. Returns
    /// whether a datagram was found to have been dropped.
    pub(crate) fn run_once(
        &mut self,
        registry: &Registry,
        router: &mut Router,
        flush: &mut dyn FnMut(),
    ) -> bool {
        let request = if self.requests.is_empty() { None } else { self.requests.try_recv().ok() };
        if let Some(Request { change: Change::Feeds { watchdog, .. }, .. }) = &request {
            self.watchdog = Some(Arc::clone(watchdog));
        }
        let watchdog = self.watchdog.as_deref();
        let context = &mut TurnContext { router, flush, watchdog, has_dropped: false };
        if let Some(Request { change, done }) = request {
            let retired = self.feeds.change(change, registry, context);
            _ = done.send(retired.map_err(|error| explain(error, "cannot poll a feed", "")));
        }
        let matches = self.feeds.read(context);
        self.feeds.run_timers(context);
        route(context.router, matches);
        context.router.commit();
        context.router.report_backlog();
        context.has_dropped
    }

    /// Reports every hole and passes on what waited, since nothing more will be read.
    pub(crate) fn finish(&mut self, router: &mut Router, flush: &mut dyn FnMut()) {
        let context = &mut TurnContext { router, flush, watchdog: None, has_dropped: false };
        self.feeds.readers.iter_mut().for_each(|reader| reader.finish(context));
    }
}

impl Readers {
    /// Only the poll knows which input was ready first. Always starting with a feed's A line
    /// would let its new session turn the old one's last packets on the B line into a gap.
    fn are_polled(&self) -> bool {
        !self.spins
            || self.readers.len() > UNPOLLED_FEEDS_MAX
            || self.readers.iter().any(Reader::has_several_inputs)
    }

    fn register(&self, input: usize, registry: &Registry) -> io::Result<()> {
        // With AF_XDP a socket gets next to nothing, so polling it is what costs least.
        if !self.are_polled() && !self.readers[input / INPUTS].is_xdp {
            return Ok(());
        }
        self.readers[input / INPUTS].inputs[input % INPUTS]
            .register(registry, Token(FIRST_FEED_TOKEN + input))
    }

    fn enqueue(&mut self, input: usize) {
        if !std::mem::replace(self.is_queued(input), true) {
            self.readable.push_back(input);
        }
    }

    fn is_queued(&mut self, input: usize) -> &mut bool {
        match input {
            RINGS => &mut self.are_rings_queued,
            _ => &mut self.readers[input / INPUTS].inputs[input % INPUTS].is_queued,
        }
    }

    /// Returns how many matches it served.
    fn read(&mut self, context: &mut TurnContext<'_>) -> u64 {
        let mut matches = 0;
        for batches in 0..*TURN_BATCHES.end() {
            let has_enough = 2 * batches >= context.router.clients_to_write()
                || matches >= TURN_MATCHES_MAX
                || context.router.should_drain();
            if batches >= *TURN_BATCHES.start() && has_enough {
                break;
            }
            let Some(input) = self.readable.pop_front() else { break };
            *self.is_queued(input) = false;
            if self.read_input(input, context) {
                self.enqueue(input);
            }
            matches += route(context.router, matches).min(TURN_MATCHES_MAX);
            context.router.commit_for_others();
            // Another batch would have to wait for room, while clients and a stop wait for it.
            if context.router.feed_track().is_full() {
                break;
            }
        }
        matches
    }

    /// Returns whether it may hold more.
    fn read_input(&mut self, input: usize, context: &mut TurnContext<'_>) -> bool {
        if input == RINGS {
            return self.with_rings(context, Rings::read);
        }
        let (index, input) = (input / INPUTS, input % INPUTS);
        let reader = &mut self.readers[index];
        if reader.inputs[input].bypass.is_some() {
            // A frame may be waiting for what the socket has, or the socket for a frame.
            self.enqueue(RINGS);
            return self.with_rings(context, |rings, turn| {
                rings.read_socket(index, Line::ALL[input], turn)
            });
        }
        let has_more = reader.read(input, &mut self.datagrams, context);
        self.due.bring_forward(reader.due().time());
        has_more
    }

    fn with_rings<T>(
        &mut self,
        context: &mut TurnContext<'_>,
        step: impl FnOnce(&mut Rings, &mut Turn<'_, '_>) -> T,
    ) -> T {
        let Self { rings, readers, datagrams, due, .. } = self;
        step(rings, &mut Turn { readers, datagrams, due, context })
    }

    fn run_timers(&mut self, context: &mut TurnContext<'_>) {
        let Some(due) = self.due.time() else { return };
        let now = Instant::now();
        if due <= now {
            self.due = Deadline::default();
            // Besides their own timers, the rings may have what fills a hole.
            if !self.rings.is_empty() && self.read_input(RINGS, context) {
                self.enqueue(RINGS);
            }
            for reader in &mut self.readers {
                reader.run_timers(now, &mut self.datagrams, context);
                self.due.bring_forward(reader.due().time());
            }
        }
    }

    #[cold]
    fn change(
        &mut self,
        change: Change,
        registry: &Registry,
        context: &mut TurnContext<'_>,
    ) -> io::Result<Vec<Reader>> {
        match change {
            Change::Feeds { keep, new, .. } => self.set_feeds(&keep, new, registry, context),
            Change::Socket { feed, line, input: new } => {
                let (index, line) = (self.index_of(&feed)?, line as usize);
                let inputs = self.readers.iter().flat_map(|reader| &reader.inputs).enumerate();
                let others = inputs.filter(|&(number, _)| number != index * INPUTS + line);
                let kept = bypasses(others.map(|(_, input)| input).chain([&*new]));
                self.with_rings(context, |rings, turn| rings.withdraw(&kept, turn))?;
                let reader = &mut self.readers[index];
                reader.drain(line, &mut self.datagrams, context);
                self.due.bring_forward(reader.due().time());
                let input = &mut reader.inputs[line];
                input.deregister(registry);
                input.replace(*new);
                self.connect_rings(registry, context)?;
                self.register(index * INPUTS + line, registry)?;
                Ok(Vec::new())
            }
            Change::Queues => self.connect_rings(registry, context).map(|()| Vec::new()),
            Change::Overdue => {
                self.with_rings(context, Rings::give_up_overdue);
                Ok(Vec::new())
            }
            Change::Export { feed, page } => {
                let index = self.index_of(&feed)?;
                self.readers[index].decoder.tables().export(&mut lock(&page));
                Ok(Vec::new())
            }
        }
    }

    /// A thread that spins reads the rings without the poll, which spares the kernel a wake-up.
    fn connect_rings(
        &mut self,
        registry: &Registry,
        context: &mut TurnContext<'_>,
    ) -> io::Result<()> {
        let token = (!self.spins).then_some(Token(FIRST_FEED_TOKEN + RINGS));
        self.with_rings(context, |rings, turn| rings.connect(registry, token, turn))
    }

    fn index_of(&self, feed: &Arc<FeedStats>) -> io::Result<usize> {
        let is_it = |reader: &Reader| Arc::ptr_eq(&reader.stats, feed);
        self.readers.iter().position(is_it).ok_or(io::ErrorKind::NotFound.into())
    }

    fn set_feeds(
        &mut self,
        keep: &[Arc<FeedStats>],
        mut new: Vec<Reader>,
        registry: &Registry,
        context: &mut TurnContext<'_>,
    ) -> io::Result<Vec<Reader>> {
        let is_kept = |reader: &Reader| keep.iter().any(|stats| Arc::ptr_eq(stats, &reader.stats));
        let readers = self.readers.iter().filter(|reader| is_kept(reader)).chain(&new);
        let kept = bypasses(readers.flat_map(|reader| &reader.inputs));
        self.with_rings(context, |rings, turn| rings.withdraw(&kept, turn))?;
        // An input's token is its number, so all are registered afresh.
        let inputs = self.readers.iter().flat_map(|reader| &reader.inputs);
        inputs.for_each(|input| input.deregister(registry));
        let mut retired: Vec<_> = self.readers.extract_if(.., |reader| !is_kept(reader)).collect();
        for old in &mut retired {
            for reader in &mut new {
                if reader.predecessor.take_if(|stats| Arc::ptr_eq(stats, &old.stats)).is_some() {
                    reader.take_over(old, &mut self.datagrams, context);
                    self.due.bring_forward(reader.due().time());
                }
            }
            old.finish(context);
        }
        new.iter().for_each(|reader| context.router.prepare_feed(&reader.stats.name));
        self.readers.extend(new);
        self.readable = (0..self.readers.len() * INPUTS).chain([RINGS]).collect();
        self.are_rings_queued = true;
        let inputs = self.readers.iter_mut().flat_map(|reader| &mut reader.inputs);
        inputs.for_each(|input| input.is_queued = true);
        self.connect_rings(registry, context)?;
        (0..self.readers.len() * INPUTS).try_for_each(|input| self.register(input, registry))?;
        Ok(retired)
    }
}

fn bypasses<'a>(inputs: impl Iterator<Item = &'a Input>) -> Vec<Bypass> {
    inputs.filter_map(|input| input.bypass.clone()).collect()
}

/// Routes as much of the backlog as a turn may after so many `matches`. Returns how many more it
/// served.
#[inline]
fn route(router: &mut Router, matches: u64) -> u64 {
    match router.has_backlog() && !router.should_drain() {
        true => router.route_backlog(TURN_MATCHES_MAX.saturating_sub(matches)),
        false => 0,
    }
}
