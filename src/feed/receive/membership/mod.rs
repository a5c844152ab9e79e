//! The feeds that are joined, and the threads that read them.

mod joined;
mod ports;
mod rejoin;
mod saver;
mod silence;
mod watchdog;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use joined::JoinedFeed;
use ports::Ports;
use saver::Saver;
use watchdog::{Pause, Watchdog};

use super::{Change, Reader, Request};
use crate::error::Error;
use crate::feed::{Decoder, Feed, FeedLimits, FeedList};
use crate::mailbox::Mailbox;
use crate::supervisor::{Supervisor, lock};

/// Joins and leaves feeds, at the start and at each reload.
pub(crate) struct Feeds {
    memberships: Arc<Mutex<Memberships>>,
    /// Started with the first feed.
    watchdog: Option<Watchdog>,
    /// Where what feeds have taught is kept, if the engine has a store.
    store: Option<PathBuf>,
    /// Started with the first feed that learns.
    saver: Option<Saver>,
}

/// What [`Feeds`] shares with its [`Watchdog`].
struct Memberships {
    threads: Vec<Mailbox<Request>>,
    joined: Vec<JoinedFeed>,
    /// For a line whose URL gives none.
    buffer_bytes: usize,
    /// While a copy of `joined` is being prepared, the watchdog leaves it alone.
    is_paused: bool,
    is_closed: bool,
    is_logged_without_queue: bool,
}

/// A list of feeds whose sockets are open, and which no thread reads yet.
pub(crate) struct Prepared {
    joined: Vec<JoinedFeed>,
    /// The readers that are new, by thread.
    new_readers: Vec<Vec<Reader>>,
    _pause: Option<Pause>,
}

impl Feeds {
    pub(crate) fn new(
        threads: Vec<Mailbox<Request>>,
        buffer_bytes: usize,
        store: Option<PathBuf>,
    ) -> Self {
        let memberships = Memberships {
            threads,
            joined: Vec::new(),
            buffer_bytes,
            is_paused: false,
            is_closed: false,
            is_logged_without_queue: false,
        };
        Self { memberships: Arc::new(Mutex::new(memberships)), watchdog: None, store, saver: None }
    }

    /// Opens what `wanted` needs. A feed whose URL and symbols are the same is left alone, and a
    /// line whose place on the network is the same keeps its socket. Dropping the result undoes it all.
    pub(crate) fn prepare(&self, wanted: &[Feed], limits: FeedLimits) -> Result<Prepared, Error> {
        let wanted =
            wanted.iter().map(Feed::with_listing_or_error).collect::<Result<Vec<_>, _>>()?;
        let _pause = self.watchdog.as_ref().map(Watchdog::pause);
        let memberships = lock(&self.memberships);
        let is_wanted =
            |joined: &JoinedFeed| wanted.iter().any(|feed| joined.feed.is_same_as(feed));
        let is_new = |feed: &&Feed| !memberships.joined.iter().any(|old| old.feed.is_same_as(feed));
        let (mut joined, mut outgoing): (Vec<_>, Vec<_>) =
            memberships.joined.iter().cloned().partition(is_wanted);
        let mut new_readers: Vec<Vec<Reader>> =
            memberships.threads.iter().map(|_| Vec::new()).collect();
        let mut ports = Ports::new(&wanted, &memberships);
        ports.check()?;
        for feed in wanted.iter().filter(is_new) {
            let predecessor = outgoing.iter().position(|old| old.has_socket_for(feed));
            let predecessor =
                predecessor.or_else(|| outgoing.iter().position(|old| old.is_version_of(feed)));
            let predecessor = predecessor.map(|index| outgoing.swap_remove(index));
            let load = |&thread: &usize| joined.iter().filter(|feed| feed.thread == thread).count();
            let least_loaded = || (0..memberships.threads.len()).min_by_key(load);
            let thread = predecessor.as_ref().map(|old| old.thread);
            let thread = thread.or_else(|| ports.thread_for(feed, &outgoing));
            let Some(thread) = thread.or_else(least_loaded) else {
                return Err(Error::Config(
                    "the engine has no thread to read a feed; start it with a feed or a listener"
                        .into(),
                ));
            };
            let mut decoder = Decoder::new(feed, limits);
            if let Some(store) = self.store.as_ref().filter(|_| predecessor.is_none()) {
                saver::restore(store, feed, decoder.tables());
            }
            let (feed, reader) = JoinedFeed::open(
                feed,
                predecessor.as_ref(),
                &outgoing,
                thread,
                decoder,
                memberships.buffer_bytes,
                &mut ports,
            )?;
            joined.push(feed);
            new_readers[thread].push(reader);
        }
        joined.sort_by_cached_key(|joined| {
            wanted.iter().position(|feed| feed.name() == joined.feed.name())
        });
        Ok(Prepared { joined, new_readers, _pause })
    }

    /// Returns once every thread reads just these feeds, and the others' sockets are closed.
    pub(crate) fn install(
        &mut self,
        prepared: Prepared,
        list: &FeedList,
        supervisor: &Supervisor,
    ) -> Result<(), Error> {
        let watchdog = match &mut self.watchdog {
            Some(watchdog) => watchdog,
            None if prepared.joined.is_empty() => return Ok(()),
            none => none.insert(Watchdog::start(Arc::clone(&self.memberships), supervisor)?),
        };
        let _pause = watchdog.pause();
        let mut memberships = lock(&self.memberships);
        memberships.joined = prepared.joined;
        memberships.joined.iter_mut().for_each(JoinedFeed::resize_buffers);
        let stats: Vec<_> =
            memberships.joined.iter().map(|joined| Arc::clone(&joined.stats)).collect();
        ports::show_modes(&memberships.joined);
        list.set(&stats);
        for (thread, new) in memberships.threads.iter().zip(prepared.new_readers) {
            let change = Change::Feeds { keep: stats.clone(), new, watchdog: watchdog.waker() };
            apply(thread, change, supervisor)?;
        }
        if let (None, Some(store)) = (&self.saver, &self.store)
            && memberships.joined.iter().any(|joined| joined.feed.framing.learns_symbols())
        {
            self.saver =
                Some(Saver::start(store.clone(), Arc::clone(&self.memberships), supervisor)?);
        }
        Ok(())
    }

    /// Saves all that the feeds have taught. Their threads must still be running.
    pub(crate) fn save(&mut self) {
        self.saver = None;
    }
}

/// Returns once the receiver has made the change.
fn apply(
    receiver: &Mailbox<Request>,
    change: Change,
    supervisor: &Supervisor,
) -> Result<(), Error> {
    receiver.ask(supervisor, |done| Request { change, done }).map(drop)
}
