//! Builds an engine from its settings.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use arc_swap::ArcSwap;
use crossbeam::channel;
use mio::net::TcpListener;
use mio::{Poll, Waker};

use super::Engine;
use super::commands::Command;
use super::control::Control;
use super::dataplane::{self, Dataplane};
use super::lead::{Lead, Rounds};
use super::publisher::PublisherLanes;
use super::relays::Relays;
use super::shared::Shared;
use super::tasks::TaskWakers;
use super::worker::Worker;
use crate::auth::{Port, Security};
use crate::client::local_slow_path::LocalSlowPath;
use crate::client::{Acceptor, ServerInfo, local};
use crate::config::threads::{ThreadPlan, plan};
use crate::config::{Config, Idle, cores};
use crate::error::{Error, explain};
use crate::feed::{Feeds, Receiver};
use crate::history::{History, Retention};
use crate::link::agent::LinkAgent;
use crate::mailbox::Mailbox;
use crate::monitor::{Monitor, Stats};
use crate::mount::Mounts;
use crate::nats::jetstream;
use crate::net::{ConnectionLimit, Listener, listen, listen_locally};
use crate::ring::{Doorbell, Fabric, Rings, Sizes, WakeQueue, Writers};
use crate::router::{Keeper, LastValues, RoutingTable};
use crate::supervisor::{Phase, Supervisor, lock};
use crate::sys::cpu::CoreClaims;
use crate::sys::host::Host;
use crate::sys::shared::{Liveness, MemoryFile};

const NO_MEMORY: &str = "cannot reserve address space";

pub(super) fn start(config: Config) -> Result<Engine, Error> {
    config.check()?;
    let security = config.load_security()?;
    let host = Host::observe();
    let config = config.fitted_to(host.usable_bytes());
    log_lowered_defaults(&config, &host);
    let (cores, claims) = cores::claim(&config, &host)?;
    // A thread's number is also that of its lane and of its wake queue.
    let threads = plan(&config, &cores);
    let polls = threads.iter().map(|_| Poll::new()).collect::<io::Result<Vec<_>>>()?;
    // This can take seconds, in which a joined feed would overflow.
    let Rings { fabric, mut writers, readers } = make_rings(&config, &host, &threads, &polls)?;
    let history = make_history(&config, &host, threads.len())?;
    let mounts_lane = writers.split_off_last(1);
    let publisher_lanes = writers.split_off_last(config.max_publishers);
    let supervisor = Supervisor::default();
    #[cfg(feature = "streams")]
    let store = config
        .store_settings()
        .map(|settings| crate::stream::agent::Recovered::open(settings, &supervisor))
        .transpose()?;

    let (mut receivers, mut mailboxes) = (Vec::new(), Vec::new());
    for (lane, thread) in threads.iter().enumerate() {
        let (mailbox, requests) = doorbell_mailbox(&fabric, lane);
        mailboxes.extend(thread.reads_feeds.then_some(mailbox));
        receivers.push(Receiver::new(requests, config.idle == Idle::Spin));
    }
    let feeds = Feeds::new(mailboxes, config.budget.feed_buffer, config.store.clone());
    let joined = feeds.prepare(&config.feeds, config.feed_limits())?;

    // Only now that the feeds are joined may a client connect.
    let client_port = config.listen.map(|address| listen(address, "listen")).transpose()?;
    let websocket_port =
        config.websocket_listen.map(|address| listen(address, "websocket_listen")).transpose()?;
    let local_socket = config.local_listen.as_deref().map(listen_locally).transpose()?;
    let monitor_port = config.monitor.map(|address| listen(address, "monitor")).transpose()?;
    let mut link_ports = Vec::new();
    for (port, address, setting) in [
        (Port::Cluster, config.cluster_listen, "cluster_listen"),
        (Port::Leaf, config.leaf_listen, "leaf_listen"),
    ] {
        link_ports.extend(address.map(|it| listen(it, setting)).transpose()?.map(|it| (port, it)));
    }
    let address_of =
        |port: &Option<TcpListener>| port.as_ref().map(TcpListener::local_addr).transpose();
    let server = server_info(&config, address_of(&client_port)?, address_of(&websocket_port)?);
    let (shared, commands) = share(
        config,
        security,
        server,
        (fabric, history),
        publisher_lanes,
        threads.len(),
        &supervisor,
    )?;
    shared.note_security();

    let serving = threads.iter().filter(|thread| thread.serves_clients).count();
    let large_messages_max = shared.config.large_messages_for_each(serving);
    let rounds: Rounds = threads.iter().map(|_| Default::default()).collect();
    let (mut dataplanes, mut workers) = (Vec::new(), Vec::new());
    for (lane, (poll, receiver)) in polls.into_iter().zip(receivers).enumerate() {
        let (mailbox, commands) = doorbell_mailbox(&shared.routing.fabric, lane);
        let (slow_path_mailbox, moves) = doorbell_mailbox(&shared.routing.fabric, lane);
        workers.extend(threads[lane].serves_clients.then_some((lane, mailbox, slow_path_mailbox)));
        let registry = poll.registry().try_clone()?;
        let worker =
            Worker::new(Arc::clone(&shared), lane, (commands, moves), registry, large_messages_max);
        let (router, shared) = (shared.router(writers.open()?), Arc::clone(&shared));
        dataplanes.push(Dataplane {
            shared,
            lane,
            poll,
            router,
            receiver,
            worker,
            lead: Lead::new(&rounds, lane),
            unwritten_turns: 0,
        });
    }

    let has_links = shared.config.has_links();
    let links = has_links.then(|| LinkAgent::new(shared.for_links(), link_ports)).transpose()?;
    let link_address = |port| links.as_ref().and_then(|(agent, _)| agent.address(port));

    // From here on, a failure drops the engine, which stops what has started.
    let mut engine = Engine {
        shared: Arc::clone(&shared),
        applied: Mutex::new(shared.config.clone()),
        feeds: Mutex::new(feeds),
        store: None,
        mounts: Mutex::new(Mounts::new(shared.for_mounts(mounts_lane))),
        relays: Mutex::new(Relays::new(Arc::clone(&shared))),
        acceptors: Vec::new(),
        monitor_address: None,
        cluster_address: link_address(Port::Cluster),
        leaf_address: link_address(Port::Leaf),
        dataplane: Vec::new(),
        support: Vec::new(),
        monitor: None,
    };
    let link_agent = links.as_ref().map(|(agent, _)| agent.mailbox.clone());
    let control = Control::new(Arc::clone(&shared), commands, workers, link_agent, readers);
    engine.support.push(supervisor.spawn("lc-control", || control.run())?);
    let for_tasks = Arc::clone(&shared);
    engine.support.push(supervisor.spawn("lc-tasks", move || TaskWakers::run(&for_tasks))?);
    let local = Arc::clone(&shared.local_clients);
    let run_slow_path = move || local.slow_path.run(&local.supervisor);
    engine.support.push(supervisor.spawn("lc-slow-path", run_slow_path)?);
    if let Some(keeper) = Keeper::new(&shared.routing) {
        let own = supervisor.clone();
        engine.support.push(supervisor.spawn("lc-last-values", move || keeper.run(&own))?);
    }
    #[cfg(feature = "streams")]
    if let Some(store) = store {
        let (mailbox, declarations) =
            doorbell_mailbox(&shared.routing.fabric, shared.store_wake_queue);
        let (context, router) = (shared.for_streams(declarations), shared.router(writers.open()?));
        let agent = store.attach(context, router, &shared.config.streams)?;
        engine.store = Some(mailbox);
        engine.support.push(supervisor.spawn("lc-store", || agent.run())?);
    }
    start_dataplane(&mut engine, threads.into_iter().zip(dataplanes), claims)?;
    // Before the feeds, so that they miss nothing.
    let destinations = shared.config.destinations(&shared.config)?;
    let relays = lock(&engine.relays).prepare(&destinations)?;
    lock(&engine.relays).install(&destinations, relays)?;
    lock(&engine.feeds).install(joined, &shared.stats.feeds, &supervisor)?;
    lock(&engine.mounts).prepare(&shared.config.mounts)?;
    lock(&engine.mounts).install(&shared.config.mounts);
    if let Some(listener) = monitor_port {
        let monitor = Monitor::new(listener, Arc::clone(&shared.stats))?;
        engine.monitor_address = Some(monitor.address());
        engine.monitor = Some(supervisor.spawn("lc-monitor", || monitor.run())?);
    }
    if let Some((agent, passwords)) = links {
        engine.acceptors.push(Arc::clone(&agent.waker));
        engine.support.push(supervisor.spawn("lc-links", || agent.run())?);
        engine.support.push(supervisor.spawn("lc-passwords", || passwords.run())?);
    }
    let liveness = local_socket.is_some().then(|| show_liveness(&mut engine)).transpose()?;
    let listeners: Vec<_> =
        client_port.map(Listener::Tcp).into_iter().chain(local_socket).collect();
    if !listeners.is_empty() || websocket_port.is_some() {
        let (acceptor, passwords, waker) =
            Acceptor::new(shared.for_acceptor(liveness), listeners, websocket_port)?;
        engine.acceptors.push(waker);
        engine.support.push(supervisor.spawn("lc-gate", || acceptor.run())?);
        engine.support.push(supervisor.spawn("lc-passwords", || passwords.run())?);
    }
    engine.health().map(|()| engine)
}

/// Starts the thread whose end tells local clients of the server's, and returns what they watch.
fn show_liveness(engine: &mut Engine) -> io::Result<MemoryFile> {
    let ((liveness, file), supervisor) = (Liveness::create()?, engine.shared.supervisor.clone());
    let (is_held, held) = channel::bounded(1);
    let thread = engine.shared.supervisor.spawn("lc-liveness", move || {
        liveness.hold(|| {
            _ = is_held.send(());
            while !supervisor.has_reached(Phase::Stopped) {
                std::thread::park();
            }
        });
    })?;
    let parked = engine.support.push_mut(thread).thread().clone();
    engine.shared.supervisor.on_phase(move |_| parked.unpark());
    _ = held.recv();
    Ok(file)
}

fn doorbell_mailbox<T: Send + 'static>(
    fabric: &Arc<Fabric>,
    wake_queue: usize,
) -> (Mailbox<T>, channel::Receiver<T>) {
    let fabric = Arc::clone(fabric);
    Mailbox::new(move || fabric.wake_queues()[wake_queue].doorbell.ring())
}

fn log_lowered_defaults(config: &Config, host: &Host) {
    let lowered = config.budget.lowered.iter().map(|(name, value)| format!("{name}={value}"));
    let settings = lowered.collect::<Vec<_>>().join(",");
    if let Some(memory_bytes) = host.usable_bytes().filter(|_| !settings.is_empty()) {
        tracing::info!(memory_bytes, %settings, "lowered these defaults to fit the memory");
    }
}

/// Returns once every thread is pinned and ready. The claims end with the last of them.
fn start_dataplane(
    engine: &mut Engine,
    threads: impl Iterator<Item = (ThreadPlan, Dataplane)>,
    claims: Option<CoreClaims>,
) -> Result<(), Error> {
    let claims = Arc::new(claims);
    for (ThreadPlan { name, core, .. }, dataplane) in threads {
        let (ready, pinned) = channel::bounded(1);
        let claims = Arc::clone(&claims);
        engine.dataplane.push(engine.shared.supervisor.spawn(&name, move || {
            let _claims = claims;
            let is_pinned =
                core.is_none_or(|id| core_affinity::set_for_current(core_affinity::CoreId { id }));
            // It is only borrowed, or this thread might free the channel once it is at work.
            dataplane.run(|| _ = ready.send(is_pinned));
        })?);
        if let (Some(core), Ok(false)) = (core, pinned.recv()) {
            return Err(Error::Config(format!(
                "the kernel would not pin a thread to core {core}; choose other cores"
            )));
        }
    }
    Ok(())
}

/// The wake queues are the dataplane's, then the tasks', the store's, and the subscribers' slow
/// path's. The lanes are the dataplane's, then the store's, then the publishers', then the mounts'.
fn make_rings(
    config: &Config,
    host: &Host,
    threads: &[ThreadPlan],
    polls: &[Poll],
) -> Result<Rings, Error> {
    let (slots, prefault_bytes) = (config.slots(), config.prefault_bytes(host)?);
    let mut wake_queues = Vec::new();
    for poll in polls {
        let waker = Waker::new(poll.registry(), dataplane::DOORBELL)?;
        wake_queues.push(WakeQueue::new(slots, Doorbell::new(Some(waker)))?);
    }
    for _ in 0..3 {
        wake_queues.push(WakeQueue::new(slots, Doorbell::new(None))?);
    }
    let sizes = Sizes {
        lanes: lanes(config, polls.len()),
        slots,
        client_bytes: config.client_buffer,
        total_bytes: config.total_buffer,
        prefault_bytes,
    };
    let receivers = threads.iter().filter(|thread| thread.reads_feeds).count();
    Rings::with_segments(sizes, config.segment_sizes(receivers)?, wake_queues)
        .map_err(|error| explain(error, NO_MEMORY, "lower total_buffer or max_connections"))
}

fn make_history(config: &Config, host: &Host, threads: usize) -> Result<History, Error> {
    let retention = Retention::new(config.history, config.history_buffer);
    let mut history = History::new(retention, RoutingTable::tracks_for(lanes(config, threads)))
        .map_err(|error| explain(error, NO_MEMORY, "lower history_buffer"))?;
    if config.prefaults_history(host)? {
        history.prefault();
    }
    Ok(history)
}

fn lanes(config: &Config, threads: usize) -> usize {
    threads + usize::from(config.store.is_some()) + config.max_publishers + 1
}

fn share(
    config: Config,
    security: Security,
    server: ServerInfo,
    (fabric, history): (Arc<Fabric>, History),
    publisher_lanes: Writers,
    threads: usize,
    supervisor: &Supervisor,
) -> Result<(Arc<Shared>, channel::Receiver<Command>), Error> {
    let lanes = lanes(&config, threads);
    let mut routing = RoutingTable::new(
        Arc::clone(&fabric),
        history,
        Doorbell::new(None),
        config.max_subscriptions,
        jetstream::HOOKS,
    )
    .map_err(|error| explain(error, NO_MEMORY, "lower max_subscriptions or total_buffer"))?;
    routing.last_values =
        LastValues::new(config.kept_patterns()?, config.last_values_buffer).map(Arc::new);
    if let Some(values) = &routing.last_values {
        let links = config.link_settings();
        values.seeds.expect(!links.leaf.dial.is_empty(), !links.cluster_name().is_empty());
    }
    let routing = Arc::new(routing);
    let rung = Arc::clone(&routing);
    let (control, commands) = Mailbox::new(move || rung.control.ring());
    let stats = Stats::new(
        Arc::new(server),
        &routing,
        lanes,
        control.map(Command::Inquire),
        supervisor.clone(),
    );
    stats.may_show_subscriptions.store(config.may_show_subscriptions(&config), Relaxed);
    let (pattern_limits, wake_queue) = (config.registry_limits().pattern, threads + 2);
    let (local_moves, moves) = doorbell_mailbox(&fabric, wake_queue);
    let counters = (Arc::clone(&stats.local_slow_path), Arc::clone(&stats.throttled_locally));
    let slow_path = LocalSlowPath::new(&routing, counters, (wake_queue, moves), pattern_limits);
    let local_clients = local::Context {
        pattern_limits,
        slow_path: Arc::new(slow_path),
        fabric,
        delivered: Arc::clone(&stats.delivered_locally),
        throttled: Arc::clone(&stats.throttled_locally),
        control: control.map(Command::Local),
        supervisor: supervisor.clone(),
    };
    let shared = Arc::new(Shared {
        routing,
        stats: Arc::new(stats),
        publisher_lanes: Mutex::new(PublisherLanes::new(publisher_lanes)),
        tasks: TaskWakers::new(threads),
        store_wake_queue: threads + 1,
        connection_limit: ConnectionLimit::new(config.max_connections),
        local_clients: Arc::new(local_clients),
        local_moves,
        security: Arc::new(ArcSwap::from_pointee(security)),
        control,
        supervisor: supervisor.clone(),
        config,
    });
    let woken = Arc::downgrade(&shared);
    supervisor.on_phase(move |phase| woken.upgrade().iter().for_each(|it| it.wake_threads(phase)));
    Ok((shared, commands))
}

fn server_info(
    config: &Config,
    address: Option<SocketAddr>,
    websocket_address: Option<SocketAddr>,
) -> ServerInfo {
    let id: String = (0..26).map(|_| fastrand::uppercase()).collect();
    ServerInfo {
        name: config.name.clone().unwrap_or_else(|| id.clone()),
        id,
        cluster: Some(config.link_settings().cluster_name().to_owned())
            .filter(|name| !name.is_empty()),
        started: SystemTime::now(),
        address,
        websocket_address,
        max_connections: config.max_connections,
        max_payload: config.size_limits().payload_bytes,
        max_control_line: config.max_control_line,
        client_buffer: config.client_buffer,
        total_buffer: config.total_buffer,
        has_jetstream: config.store.is_some(),
        client_urls: ArcSwap::default(),
        auth_required: AtomicBool::new(false),
        tls_required: AtomicBool::new(false),
        is_lame_duck: AtomicBool::new(false),
    }
}
