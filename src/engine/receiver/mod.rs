//! The agent that reads feeds. All of it but a [`Change`] is the fast path.

mod reader;
mod stage;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Sender};
use mio::net::UdpSocket;
use mio::{Registry, Token, Waker};
use reader::PORTS;
pub(super) use reader::Reader;
use stage::Outlet;

use super::config::Idle;
use super::dataplane::FIRST_FEED;
use crate::feed::{Due, Line};
use crate::label::LABEL_BYTES_CEILING;
use crate::monitor::FeedStats;
use crate::router::{LABELS_MAX, Router};
use crate::sys::udp::DatagramBatch;

const BATCH_DATAGRAMS_MAX: usize = 64;
/// While batches come back full, a turn takes this many before clients are written to. Each
/// write then carries more, which is how a thread that has fallen behind catches up.
const TURN_BATCHES_MAX: usize = 16;
/// With up to this many feeds, a thread that spins tries their sockets itself. Being polled for
/// makes a datagram dearer to deliver, and hearing of it takes a system call more.
const UNPOLLED_FEEDS_MAX: usize = 2;
/// Enough to empty a socket that is about to be closed, and an end if it is still being filled.
const LAST_BATCHES_MAX: usize = 1024;

/// A change to what a receiver reads.
pub(super) enum Change {
    Lineup {
        /// Its present readers stay if their feeds are among these.
        keep: Vec<Arc<FeedStats>>,
        new: Vec<Reader>,
        /// To be woken when a line that was silent is heard.
        keeper: Arc<Waker>,
    },
    /// Gives one line another socket, or none.
    Socket { feed: Arc<FeedStats>, line: Line, socket: Option<Arc<UdpSocket>> },
}

pub(super) struct Order {
    pub(super) change: Change,
    /// Takes the readers that did not stay, to close them on another thread.
    pub(super) done: Sender<io::Result<Vec<Reader>>>,
}

pub(super) struct Receiver {
    orders: channel::Receiver<Order>,
    feeds: Readers,
    labels: Box<[u8]>,
    keeper: Option<Arc<Waker>>,
}

/// A port's number is its reader's index times [`PORTS`], plus its own.
struct Readers {
    readers: Vec<Reader>,
    /// The readable ports, in the order of their turns.
    readable: VecDeque<usize>,
    datagrams: DatagramBatch,
    idle: Idle,
    /// The first timer of any reader. There is none while no hole is open.
    due: Due,
}

impl Receiver {
    pub(super) fn new(orders: channel::Receiver<Order>, idle: Idle) -> Self {
        let feeds = Readers {
            readers: Vec::new(),
            readable: VecDeque::new(),
            datagrams: DatagramBatch::new(BATCH_DATAGRAMS_MAX),
            idle,
            due: Due::default(),
        };
        let labels = vec![0; LABELS_MAX * LABEL_BYTES_CEILING].into();
        Self { orders, feeds, labels, keeper: None }
    }

    pub(super) fn on_readable(&mut self, port: usize) {
        self.feeds.enqueue(port);
    }

    /// Follows each poll, for the sockets that the poll does not cover.
    pub(super) fn on_polled(&mut self) {
        if !self.feeds.are_polled() {
            (0..self.feeds.readers.len()).for_each(|reader| self.feeds.enqueue(reader * PORTS));
        }
    }

    pub(super) fn has_feeds(&self) -> bool {
        !self.feeds.readers.is_empty()
    }

    pub(super) fn has_work(&self) -> bool {
        !self.feeds.readable.is_empty() || !self.orders.is_empty()
    }

    /// How long the thread may sleep if no socket becomes ready.
    pub(super) fn timeout(&self) -> Option<Duration> {
        self.feeds.due.time().map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// Takes a batch from each readable socket in turn, and runs the timers that are due. It calls
    /// `drain` when a batch is too much for the rings to take whole. Returns whether a socket was
    /// found to have overflowed.
    pub(super) fn run_once(
        &mut self,
        registry: &Registry,
        router: &mut Router,
        drain: &mut dyn FnMut(),
    ) -> bool {
        let order = if self.orders.is_empty() { None } else { self.orders.try_recv().ok() };
        if let Some(Order { change: Change::Lineup { keeper, .. }, .. }) = &order {
            self.keeper = Some(Arc::clone(keeper));
        }
        let keeper = self.keeper.as_deref();
        let outlet =
            &mut Outlet { router, drain, labels: &mut self.labels, keeper, has_overflowed: false };
        if let Some(Order { change, done }) = order {
            _ = done.send(self.feeds.change(change, registry, outlet));
        }
        self.feeds.read(outlet);
        self.feeds.run_timers(outlet);
        outlet.router.commit();
        outlet.has_overflowed
    }

    /// Reports every hole and routes what waited, since nothing more will be read.
    pub(super) fn finish(&mut self, router: &mut Router, drain: &mut dyn FnMut()) {
        let outlet = &mut Outlet {
            router,
            drain,
            labels: &mut self.labels,
            keeper: None,
            has_overflowed: false,
        };
        self.feeds.readers.iter_mut().for_each(|reader| reader.finish(outlet));
    }
}

impl Readers {
    /// Only the poll knows which of a feed's ports was heard first. Always starting with the A line
    /// would let its new session turn the old one's last packets on the B line into a gap.
    fn are_polled(&self) -> bool {
        self.idle != Idle::Spin
            || self.readers.len() > UNPOLLED_FEEDS_MAX
            || self.readers.iter().any(Reader::has_several_ports)
    }

    fn register(&self, port: usize, registry: &Registry) -> io::Result<()> {
        if !self.are_polled() {
            return Ok(());
        }
        self.readers[port / PORTS].ports[port % PORTS].register(registry, Token(FIRST_FEED + port))
    }

    fn enqueue(&mut self, port: usize) {
        let is_queued = &mut self.readers[port / PORTS].ports[port % PORTS].is_queued;
        if !std::mem::replace(is_queued, true) {
            self.readable.push_back(port);
        }
    }

    fn read(&mut self, outlet: &mut Outlet<'_>) {
        for _ in 0..TURN_BATCHES_MAX {
            let Some(port) = self.readable.pop_front() else { return };
            let reader = &mut self.readers[port / PORTS];
            reader.ports[port % PORTS].is_queued = false;
            let has_more = reader.read(port % PORTS, &mut self.datagrams, outlet);
            self.due.bring_forward(reader.due().time());
            if has_more {
                self.enqueue(port);
            }
            if outlet.router.should_drain() {
                return;
            }
        }
    }

    fn run_timers(&mut self, outlet: &mut Outlet<'_>) {
        let Some(due) = self.due.time() else { return };
        let now = Instant::now();
        if due <= now {
            self.due = Due::default();
            for reader in &mut self.readers {
                reader.run_timers(now, &mut self.datagrams, outlet);
                self.due.bring_forward(reader.due().time());
            }
        }
    }

    #[cold]
    fn change(
        &mut self,
        change: Change,
        registry: &Registry,
        outlet: &mut Outlet<'_>,
    ) -> io::Result<Vec<Reader>> {
        match change {
            Change::Lineup { keep, new, .. } => self.line_up(&keep, new, registry, outlet),
            Change::Socket { feed, line, socket } => {
                let is_it = |reader: &Reader| Arc::ptr_eq(&reader.stats, &feed);
                let index = self.readers.iter().position(is_it).ok_or(io::ErrorKind::NotFound)?;
                let (reader, line) = (&mut self.readers[index], line as usize);
                _ = (0..LAST_BATCHES_MAX).all(|_| reader.read(line, &mut self.datagrams, outlet));
                self.due.bring_forward(reader.due().time());
                let port = &mut reader.ports[line];
                port.deregister(registry);
                port.replace_socket(socket);
                self.register(index * PORTS + line, registry)?;
                Ok(Vec::new())
            }
        }
    }

    fn line_up(
        &mut self,
        keep: &[Arc<FeedStats>],
        mut new: Vec<Reader>,
        registry: &Registry,
        outlet: &mut Outlet<'_>,
    ) -> io::Result<Vec<Reader>> {
        // A port's token is its number, so all are registered afresh.
        let ports = self.readers.iter().flat_map(|reader| &reader.ports);
        ports.for_each(|port| port.deregister(registry));
        let is_retired =
            |reader: &mut Reader| !keep.iter().any(|stats| Arc::ptr_eq(stats, &reader.stats));
        let mut retired: Vec<_> = self.readers.extract_if(.., is_retired).collect();
        for old in &mut retired {
            old.finish(outlet);
            new.iter_mut().for_each(|reader| reader.take_over(old));
        }
        self.readers.extend(new);
        self.readable = (0..self.readers.len() * PORTS).collect();
        let ports = self.readers.iter_mut().flat_map(|reader| &mut reader.ports);
        ports.for_each(|port| port.is_queued = true);
        (0..self.readers.len() * PORTS).try_for_each(|port| self.register(port, registry))?;
        Ok(retired)
    }
}
