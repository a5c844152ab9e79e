//! Gives each relay a subscriber and a thread, at the start and at each reload.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::JoinHandle;
use std::time::Duration;

use super::shared::Shared;
use super::{Event, Subscriber};
use crate::client::local::LocalCommand;
use crate::error::Error;
use crate::label::Pattern;
use crate::relay::stats::RelayStats;
use crate::relay::{Destination, Outlet};
use crate::router::{Edit, SubscribeOptions};
use crate::supervisor::lock;

/// How often an idle relay looks whether it has been removed.
const IDLE_WAIT: Duration = Duration::from_millis(100);
/// A relay that is never idle shows its sender's counts after this many messages.
const RUN_MESSAGES_MAX: usize = 1 << 16;

pub(super) struct Relays {
    shared: Arc<Shared>,
    running: Vec<Running>,
}

struct Running {
    destination: Destination,
    stats: Arc<RelayStats>,
    is_removed: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

/// A new relay that has its subscriber, and has sent nothing. Dropping it undoes that.
pub(super) struct Prepared {
    destination: Destination,
    subscriber: Subscriber,
    stats: Arc<RelayStats>,
    /// It must wait for the end of a relay whose address it takes.
    is_successor: bool,
}

impl Relays {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, running: Vec::new() }
    }

    pub(super) fn prepare(&self, wanted: &[Destination]) -> Result<Vec<Prepared>, Error> {
        let is_new =
            |new: &&Destination| self.running.iter().all(|it| it.destination.url != new.url);
        let prepare = |destination: &Destination| {
            let subscriber = Subscriber::open(Arc::clone(&self.shared))?;
            let (name, url) = (destination.name().to_owned(), destination.url.clone());
            let stats =
                Arc::new(RelayStats { name, url, slot: subscriber.slot(), ..Default::default() });
            self.set_patterns(&stats, &destination.patterns)?;
            let outgoing =
                || self.running.iter().filter(|it| !it.is_among(wanted)).map(|it| &it.destination);
            Outlet::try_lines(destination)?;
            let inherits_requests = outgoing().any(|it| it.shares_requests(destination));
            if !inherits_requests {
                Outlet::try_request_address(destination)?;
            }
            let is_successor =
                inherits_requests || outgoing().any(|it| it.shares_line(destination));
            Ok(Prepared { destination: destination.clone(), subscriber, stats, is_successor })
        };
        wanted.iter().filter(is_new).map(prepare).collect()
    }

    /// A relay whose URL is the same keeps its session and its numbers, whatever its patterns.
    pub(super) fn install(
        &mut self,
        wanted: &[Destination],
        new: Vec<Prepared>,
    ) -> Result<(), Error> {
        let (successors, ready): (Vec<_>, Vec<_>) = new.into_iter().partition(|it| it.is_successor);
        let mut outcomes: Vec<_> = ready.into_iter().map(|relay| self.start(relay)).collect();
        let outgoing: Vec<_> = self.running.extract_if(.., |it| !it.is_among(wanted)).collect();
        for relay in &outgoing {
            // It still sends what it has matched.
            outcomes.push(self.set_patterns(&relay.stats, &[]));
            relay.is_removed.store(true, Release);
        }
        let place = |relay: &Running| wanted.iter().position(|it| it.url == relay.destination.url);
        for relay in &self.running {
            outcomes.extend(
                place(relay).map(|at| self.set_patterns(&relay.stats, &wanted[at].patterns)),
            );
        }
        super::join(outgoing.into_iter().map(|relay| relay.thread));
        outcomes.extend(successors.into_iter().map(|relay| self.start(relay)));
        self.running.sort_by_key(place);
        *lock(&self.shared.stats.relays) =
            self.running.iter().map(|it| Arc::clone(&it.stats)).collect();
        outcomes.into_iter().collect()
    }

    /// For an engine that has stopped. Each sends what it still has, and ends its session.
    pub(super) fn join(&mut self) {
        super::join(self.running.drain(..).map(|relay| relay.thread));
    }

    fn start(&mut self, relay: Prepared) -> Result<(), Error> {
        let Prepared { destination, subscriber, stats, .. } = relay;
        let outlet = Outlet::open(&destination, Arc::clone(&stats))?;
        let is_removed = Arc::<AtomicBool>::default();
        let seen = Arc::clone(&is_removed);
        let thread =
            self.shared.supervisor.spawn("lc-relay", move || _ = run(subscriber, outlet, &seen))?;
        self.running.push(Running { destination, stats, is_removed, thread });
        Ok(())
    }

    /// The subscriber itself is with the relay's thread.
    fn set_patterns(&self, relay: &RelayStats, patterns: &[Pattern]) -> Result<(), Error> {
        let (slot, tag, edit) = (relay.slot, String::new(), Edit::Set(patterns.to_vec()));
        let command =
            |done| LocalCommand::Edit { slot, tag, edit, options: SubscribeOptions::new(), done };
        self.shared.local_clients.ask(command).map(drop)
    }
}

impl Running {
    fn is_among(&self, wanted: &[Destination]) -> bool {
        wanted.iter().any(|destination| destination.url == self.destination.url)
    }
}

/// An error means that the engine has stopped.
fn run(
    mut subscriber: Subscriber,
    mut outlet: Outlet,
    is_removed: &AtomicBool,
) -> Result<(), Error> {
    let mut wait = Duration::ZERO;
    loop {
        // Read first, so that all that it matched before its removal is found below.
        let is_last_run = is_removed.load(Acquire);
        for _ in 0..RUN_MESSAGES_MAX {
            match subscriber.recv_timeout(std::mem::take(&mut wait))? {
                Some(Event::Message(message)) => outlet.handle_message(&message),
                Some(Event::Loss(loss)) => outlet.handle_loss(&loss),
                None if is_last_run => return Ok(()),
                None => {
                    wait = IDLE_WAIT;
                    break;
                }
            }
        }
        outlet.flush();
        outlet.update_stats();
    }
}
