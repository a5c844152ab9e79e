//! The agent that owns subscriptions and slots. It may allocate, log and take its time.

mod admissions;
mod backlog;
mod changes;
mod client_log;
mod clients;
mod inquiries;
mod links;
mod load;
mod local;
mod memory;
mod triage;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender};

use self::admissions::AdmissionRecord;
use self::backlog::Backlog;
use self::memory::Housekeeping;
use self::triage::Triage;
use super::commands::{Command, Receipt, WorkerCommand};
use super::connection::Connection;
use super::revocation::ConnectionId;
use super::shared::Shared;
use crate::auth::Identity;
use crate::client::inbox::{Inbox, SharedInbox};
use crate::client::{Change, ClientStats, Closed, LameDuck};
use crate::feed::LossLog;
use crate::link::agent::LinkEvent;
use crate::link::{LinkRegistry, Placement};
use crate::mailbox::Mailbox;
use crate::mount::InterestMailbox;
use crate::net::ConnectionPermit;
use crate::ring::{Lane, Reader, Readers, Slot};
use crate::router::{ClientId, Move, Page, Registry};
use crate::supervisor::{Phase, lock};
use crate::sys::clock::Time;

/// Changes that are waiting share one publication, but the first waits no longer than this.
const COALESCE_TIME_MAX: Duration = Duration::from_micros(200);

/// What this thread keeps of a connection that a worker serves.
struct ConnectionRecord {
    worker: usize,
    /// `None` for a link.
    client: Option<Client>,
    stats: Arc<ClientStats>,
    permit: ConnectionPermit,
}

struct Client {
    identity: Identity,
    takes_info_updates: bool,
}

/// What is to be done once a generation is in force.
enum Completion {
    Send {
        worker: usize,
        command: WorkerCommand,
    },
    Answer(Box<dyn FnOnce() + Send>),
    Free(Slot),
    /// Nothing, but those behind it wait until workers have carried out certain commands.
    Await(Weak<Receipt>),
}

struct WorkerHandle {
    wake_queue: Lane,
    mailbox: Mailbox<WorkerCommand>,
    slow_path: Mailbox<(ClientId, Move)>,
    connection_count: usize,
}

/// A worker's wake queue, its commands, and the moves for its slow path.
pub(super) type WorkerAddress = (Lane, Mailbox<WorkerCommand>, Mailbox<(ClientId, Move)>);

pub(super) struct Control {
    shared: Arc<Shared>,
    commands: Receiver<Command>,
    workers: Vec<WorkerHandle>,
    registry: Registry,
    backlog: Backlog<Change>,
    connections: HashMap<Slot, ConnectionRecord, ahash::RandomState>,
    admissions: HashMap<ConnectionId, AdmissionRecord>,
    /// How many clients of each user the reload that is under way has closed.
    revoked_users: BTreeMap<String, usize>,
    /// Subscribers, and clients that have gone but that a producer may still match.
    inboxes: HashMap<Slot, (SharedInbox, ConnectionPermit)>,
    /// The library's subscribers, each with its number on their slow path.
    subscribers: HashMap<Slot, ClientId, ahash::RandomState>,
    /// How many clients and subscribers there have been.
    arrivals: u64,
    readers: Readers,
    unpublished: Vec<Completion>,
    /// Each with the generation that it waits for.
    published: VecDeque<(u64, Completion)>,
    lame_duck: Option<LameDuck>,
    mounts: Option<InterestMailbox>,
    loss_log: LossLog,
    links: Option<LinkRegistry>,
    link_placement: Placement,
    triage: Triage,
    housekeeping: Housekeeping,
}

impl Control {
    pub(super) fn new(
        shared: Arc<Shared>,
        commands: Receiver<Command>,
        workers: Vec<WorkerAddress>,
        link_agent: Option<Mailbox<LinkEvent>>,
        readers: Readers,
    ) -> Self {
        let mut registry =
            Registry::new(Arc::clone(&shared.routing), shared.config.registry_limits());
        let link_settings = shared.config.link_settings();
        let links = link_agent.map(|agent| {
            registry.keep_journal();
            registry.announce_kept_patterns();
            let (config, stats) = (&shared.config, Arc::clone(&shared.stats.links));
            registry.expect_links();
            let name = shared.stats.server.name.clone();
            let feeds = (Arc::clone(&shared.stats.feeds), &link_settings);
            LinkRegistry::new(
                name,
                feeds,
                config.max_patterns,
                config.max_subscriptions,
                stats,
                agent,
            )
        });
        let link_placement = Placement::new(
            shared.config.cluster_listen.is_some() || !link_settings.leaf.dial.is_empty(),
        );
        let handle = |(wake_queue, mailbox, slow_path)| WorkerHandle {
            wake_queue,
            mailbox,
            slow_path,
            connection_count: 0,
        };
        Self {
            registry,
            backlog: Backlog::new(),
            links,
            shared,
            commands,
            workers: workers.into_iter().map(handle).collect(),
            connections: HashMap::default(),
            admissions: HashMap::new(),
            revoked_users: BTreeMap::new(),
            inboxes: HashMap::new(),
            subscribers: HashMap::default(),
            arrivals: 0,
            readers,
            unpublished: Vec::new(),
            published: VecDeque::new(),
            lame_duck: None,
            mounts: None,
            link_placement,
            triage: Triage::new(),
            housekeeping: Housekeeping::new(),
            loss_log: LossLog::default(),
        }
    }

    pub(super) fn run(mut self) {
        loop {
            // Armed before the turn, so that whatever happens during it brings another.
            self.shared.routing.control.arm();
            if self.shared.supervisor.has_reached(Phase::Stopped) {
                // Subscribers may still read, and their scan cannot pass a move until it is in force.
                self.registry.reclaim();
                break;
            }
            self.run_once();
            if self.commands.is_empty()
                && self.backlog.is_empty()
                && !self.registry.has_pending_removals()
                && !self.registry.is_moving()
            {
                let (now, due) = (Instant::now(), self.next_review().min(self.housekeeping.due()));
                let own = (due != Time::NEVER).then(|| Time::from(now).until(due));
                let dismissal = self.lame_duck.as_ref().and_then(|duck| duck.timeout(now));
                self.shared.routing.control.sleep(own.into_iter().chain(dismissal).min());
            }
        }
    }

    fn run_once(&mut self) {
        let began = Instant::now();
        while began.elapsed() < COALESCE_TIME_MAX
            && let Ok(command) = self.commands.try_recv()
        {
            self.handle(command);
        }
        self.apply_backlog(began + COALESCE_TIME_MAX);
        self.registry.tidy();
        self.publish(began);
        self.complete();
        self.review_costs();
        self.housekeeping.run(&self.shared.routing, began.into());
        self.reclaim_pool_memory();
        self.links.iter().for_each(|links| links.log_drops(&self.shared.routing));
        if self.shared.routing.has_announced.swap(false, Acquire) {
            self.loss_log.log_increases(self.shared.stats.feeds.read());
        }
        while let Some(slot) = self
            .lame_duck
            .as_mut()
            .and_then(|duck| duck.pop_due(began, |slot| self.connections.contains_key(&slot)))
        {
            self.send_to_worker(slot, WorkerCommand::Dismiss { slot });
        }
        let counters = &self.shared.stats.control;
        counters.detached.set(self.triage.detached as u64);
        counters.standing_by.set(self.registry.feeds_standing_by() as u64);
        let links = self.links.as_ref().map_or(0, LinkRegistry::len);
        counters.clients.set((self.connections.len() + self.inboxes.len() - links) as u64);
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Admit((pending, identity)) if self.lame_duck.is_none() => {
                self.admit(*pending, identity)
            }
            Command::Admit(_) => {}
            Command::Link(command) => self.handle_link_command(command),
            Command::Local(command) => self.handle_local_command(command),
            Command::Inquire(inquiry) => self.answer_inquiry(inquiry),
            Command::LinkEvents { slot, events } => self.handle_link_events(slot, events),
            Command::ListAdmissions { done } => _ = done.send(Ok(self.list_admissions())),
            Command::Revoke { admitted, revocation, closed } => {
                self.revoke(admitted, revocation, closed)
            }
            Command::Apply { slot, changes } => self.take_changes(slot, changes),
            Command::Credit(credits) => credits.iter().for_each(|it| self.registry.credit(it)),
            Command::HandOver(hand_over) => self.registry.hand_over(&hand_over),
            Command::Fetch(request) => match &mut self.links {
                Some(links) => links.fetch(&mut self.registry, request),
                None => {
                    let page = Page::unknown(&request.position);
                    self.registry.take_page(request, page);
                }
            },
            Command::Standby(feeds) => {
                feeds.into_iter().for_each(|it| self.registry.set_standby(it))
            }
            Command::Disconnected { slot, connection, reason } => {
                self.disconnect(slot, *connection, reason)
            }
            Command::RenewPermissions { done } => {
                self.log_revoked_users();
                self.renew_permissions();
                self.answer(done, Ok(()));
            }
            Command::FollowInterest(mounts) => {
                // The mounts must not hear the end of a pattern whose beginning they missed.
                while self.registry.has_pending_removals() {
                    self.registry.tidy();
                }
                self.publish(Instant::now());
                self.registry.keep_journal();
                self.mounts.insert(mounts).send(self.registry.present_interest());
            }
            Command::BeginLameDuck if self.lame_duck.is_none() => self.begin_lame_duck(),
            Command::BeginLameDuck => {}
        }
    }

    fn announce_interest(&mut self) {
        let changes = self.registry.take_journal();
        self.announce_to_links(&changes);
        if let Some(mounts) = self.mounts.as_ref().filter(|_| !changes.is_empty()) {
            mounts.send(changes);
        }
    }

    fn answer<T: Send + 'static>(&mut self, done: Sender<T>, answer: T) {
        self.unpublished.push(Completion::Answer(Box::new(move || drop(done.send(answer)))));
    }

    fn disconnect(&mut self, slot: Slot, connection: Connection, reason: Closed) {
        let Some(ConnectionRecord { worker, client, stats, permit }) =
            self.connections.remove(&slot)
        else {
            return;
        };
        self.workers[worker].connection_count -= 1;
        self.backlog.forget(slot);
        self.triage.remove(slot);
        let id =
            client.as_ref().map_or(ConnectionId::Link(stats.id), |_| ConnectionId::Client(slot));
        let revoked = self.admissions.remove(&id).and_then(|record| record.revoked);
        if client.is_some() {
            self.forget_client(&stats, reason, revoked.as_ref().map(|it| it.0));
        } else if let Some(links) = &mut self.links {
            links.forget(&mut self.registry, slot, reason, revoked.is_some());
        }
        // The socket closes only now, so that a client that sees the end finds it counted.
        self.inboxes.insert(slot, (Inbox::new(connection.into_reader()).shared(), permit));
        self.depart(slot);
    }

    fn hand_to_worker(&mut self, connection: Connection, record: ConnectionRecord) {
        let slot = record.stats.slot;
        self.shared.config.fit_socket(&connection.transport.stream, self.connections.len());
        if record.client.is_some() {
            self.open_account(slot);
        }
        self.connections.insert(slot, record);
        self.send_to_worker(slot, WorkerCommand::Adopt { slot, connection: Box::new(connection) });
    }

    /// The one that has the fewest connections.
    fn least_busy_worker(&self) -> usize {
        let least_busy =
            (0..self.workers.len()).min_by_key(|&worker| self.workers[worker].connection_count);
        least_busy.expect("an engine that listens or links has a worker")
    }

    fn open_connection_slot(&mut self, worker: usize) -> (Slot, Reader) {
        self.workers[worker].connection_count += 1;
        self.open_slot(Some(self.workers[worker].wake_queue))
    }

    /// The caller has a permit.
    fn open_slot(&mut self, wake_queue: Option<Lane>) -> (Slot, Reader) {
        let reader = self.readers.open().expect("there are as many slots as permits");
        let slot = reader.slot();
        self.shared.fabric().assign(slot, wake_queue);
        (slot, reader)
    }

    fn depart(&mut self, slot: Slot) {
        self.shared.fabric().assign(slot, None);
        self.drop_inbox_backlog(slot);
        self.registry.depart(slot);
        self.unpublished.push(Completion::Free(slot));
    }

    fn publish(&mut self, began: Instant) {
        let on_listeners = |slot, listeners| {
            if let Some(record) = self.connections.get(&slot) {
                let command = WorkerCommand::Listeners { slot, listeners };
                self.workers[record.worker].mailbox.send(command);
            }
        };
        let generation = self.registry.publish(on_listeners, |slot, change| {
            if let Some(record) = self.connections.get(&slot) {
                self.workers[record.worker].slow_path.send((record.stats.id, change));
            } else if let Some(&client) = self.subscribers.get(&slot) {
                self.shared.local_moves.send((client, change));
            }
        });
        self.pass_on_resumes();
        // Only now, or a peer's first message could get here before its subscription.
        self.announce_interest();
        if self.registry.update_watches() {
            self.shared.wake_store();
        }
        self.published
            .extend(self.unpublished.drain(..).map(|completion| (generation, completion)));
        let counters = &self.shared.stats.control;
        if generation != counters.generations.get() {
            let nanos = began.elapsed().as_nanos() as u64;
            counters.generations.set(generation);
            counters.publish_nanos.set(nanos);
            counters.publish_nanos_max.set(nanos.max(counters.publish_nanos_max.get()));
            counters.publish_nanos_sum.add(nanos);
            counters.patterns.set(self.registry.patterns() as u64);
            counters.trie_bytes.set(self.registry.trie_bytes() as u64);
        }
    }

    fn complete(&mut self) {
        let in_force = self.registry.reclaim();
        while let Some((_, completion)) =
            self.published.pop_front_if(|waiting| waiting.0 <= in_force && waiting.1.is_ready())
        {
            match completion {
                Completion::Send { worker, command } => self.workers[worker].mailbox.send(command),
                Completion::Answer(answer) => answer(),
                Completion::Await(_) => {}
                Completion::Free(slot) => {
                    if let Some((inbox, _permit)) = self.inboxes.remove(&slot)
                        && let Some(reader) = lock(&inbox).take_reader()
                    {
                        self.shared.stats.control.dropped.add(self.readers.recycle(reader));
                    }
                }
            }
        }
    }

    /// Workers act for their connections. A subscriber that is behind may never call again, so
    /// its backlog is dropped for it.
    fn reclaim_pool_memory(&mut self) {
        let fabric = self.shared.fabric();
        if fabric.is_pool_low() {
            let slots = self.connections.keys().chain(self.inboxes.keys()).copied();
            for slot in fabric.request_backlog_drops(slots) {
                self.drop_inbox_backlog(slot);
            }
        }
    }

    fn drop_inbox_backlog(&self, slot: Slot) {
        if let Some((inbox, _)) = self.inboxes.get(&slot) {
            self.shared.stats.control.dropped.add(lock(inbox).drop_backlog());
            self.shared.fabric().wake(slot);
        }
    }

    /// Gives a command to the worker of a connection, if it is still there.
    fn send_to_worker(&self, slot: Slot, command: WorkerCommand) {
        if let Some(record) = self.connections.get(&slot) {
            self.workers[record.worker].mailbox.send(command);
        }
    }
}

impl Completion {
    fn is_ready(&self) -> bool {
        !matches!(self, Self::Await(receipt) if receipt.strong_count() > 0)
    }
}
