//! The agent that records streams and serves the JetStream API.

mod authority;
mod fetch;
mod host;
mod intake;
mod numbers;
mod recorder;
mod selection;
mod tap;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use crossbeam::channel::Receiver;

use self::host::EngineHost;
use self::intake::Refilled;
use self::recorder::Deferred;
use self::tap::Tap;
use super::settings::StoreSettings;
use super::stats::StoreStats;
use super::store::Store;
use super::time::AT_ONCE;
use super::{Now, SUBJECTS, Streams, stream_asked_of};
use crate::auth::{Security, SharedSecurity};
use crate::client::inbox::Batch;
use crate::client::local;
use crate::error::Error;
use crate::feed::FeedList;
use crate::history::History;
use crate::mailbox::Done;
use crate::remote::StreamConfig;
use crate::ring::{Fabric, WakeQueue};
use crate::router::Router;
use crate::supervisor::{Phase, Supervisor};
use crate::sys::clock::Time;

/// How long a turn serves requests, and how long it records one stream.
const SLICE: Duration = Duration::from_millis(1);
/// With this much in requests that wait for their streams, no more are read.
const DEFERRED_BYTES_MAX: usize = 4 << 20;
/// How often a stopping agent checks whether the dataplane still routes.
const STOP_POLL_PERIOD: Duration = Duration::from_millis(1);

/// The wake queue whose doorbell a finished sync rings. The store opens before there is one.
type SyncWaker = Arc<OnceLock<(Arc<Fabric>, usize)>>;

/// What the agent is handed.
pub(crate) struct Context {
    pub clients: Arc<local::Context>,
    pub client_buffer: usize,
    pub total_buffer: usize,
    pub history: Arc<History>,
    pub feeds: Arc<FeedList>,
    pub wake_queue: usize,
    pub security: SharedSecurity,
    pub stats: Arc<StoreStats>,
    /// The streams of each reload's settings.
    pub declarations: Receiver<(Vec<StreamConfig>, Done<()>)>,
}

impl Context {
    /// Its ready set has the taps with messages. Its doorbell also rings when a consumer's subject
    /// gains or loses its subscribers, after a reload, and at each new phase.
    fn wake_queue(&self) -> &WakeQueue {
        &self.clients.fabric.wake_queues()[self.wake_queue]
    }
}

/// A store that has been read from its directory, before the engine has threads or sockets.
pub(crate) struct Recovered {
    streams: Streams,
    sync_waker: SyncWaker,
}

impl Recovered {
    pub(crate) fn open(settings: StoreSettings, supervisor: &Supervisor) -> Result<Self, Error> {
        let StoreSettings { directory, sync_interval, limits } = settings;
        let sync_waker = SyncWaker::default();
        let shared = Arc::clone(&sync_waker);
        let wake = move || {
            if let Some((fabric, wake_queue)) = shared.get() {
                fabric.wake_queues()[*wake_queue].doorbell.ring();
            }
        };
        let (store, logs) =
            Store::open(supervisor, &directory, sync_interval, wake).map_err(unusable)?;
        let count = logs.len();
        let streams = Streams::recover(store, logs, limits, now()).map_err(unusable)?;
        tracing::info!(directory = %directory.display(), streams = count, "opened the store");
        Ok(Self { streams, sync_waker })
    }

    /// Puts the streams' subjects in force. The control thread runs, but no feed is read yet.
    pub(crate) fn attach(
        self,
        context: Context,
        router: Router,
        declared: &[StreamConfig],
    ) -> Result<Agent, Error> {
        let Self { mut streams, sync_waker } = self;
        sync_waker.get_or_init(|| (Arc::clone(&context.clients.fabric), context.wake_queue));
        let context = Arc::new(context);
        let mut api = Tap::open(&context)?;
        api.set_subjects(&SUBJECTS.map(str::to_owned))?;
        let mut host = EngineHost::new(Arc::clone(&context), router);
        streams.resume(&mut host).map_err(unusable)?;
        streams.declare(declared, now(), &mut host).map_err(|error| match error {
            Error::PartlyReloaded(cause) => Error::Config(cause),
            error => error,
        })?;
        context.clients.supervisor.add_producer();

        let mut agent = Agent {
            context,
            streams,
            host,
            api,
            requests: Batch::default(),
            messages: Batch::default(),
            deferred_bytes: 0,
            security: None,
        };
        agent.update_stats();
        Ok(agent)
    }
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    io::Error::other(format!("store: {cause}")).into()
}

fn now() -> Now {
    Now::new(SystemTime::now(), Instant::now())
}

pub(crate) struct Agent {
    context: Arc<Context>,
    streams: Streams,
    host: EngineHost,
    /// Carries requests and acknowledgements.
    api: Tap,
    requests: Batch,
    /// Serves every stream's tap in turn.
    messages: Batch,
    deferred_bytes: usize,
    /// The users that the consumers' owners were last looked up in.
    security: Option<Arc<Security>>,
}

impl Agent {
    /// The body of the thread `lc-store`.
    pub(crate) fn run(mut self) {
        let context = Arc::clone(&self.context);
        let (doorbell, supervisor) = (&context.wake_queue().doorbell, &context.clients.supervisor);
        loop {
            // Armed before the turn, so that whatever happens during it brings another.
            doorbell.arm();
            let is_draining = supervisor.has_reached(Phase::Draining);
            if is_draining && supervisor.producers() == 1 || supervisor.has_reached(Phase::Stopped)
            {
                break;
            }
            let next = self.run_once();
            let timeout = (next != Time::NEVER).then(|| Time::now().until(next));
            if timeout != Some(Duration::ZERO) {
                doorbell.sleep(is_draining.then_some(STOP_POLL_PERIOD).or(timeout));
            }
        }
        self.stop();
    }

    /// Returns when there will be more to do, unless the doorbell rings before.
    fn run_once(&mut self) -> Time {
        self.host.has_met_rules = false;
        let security = self.context.security.load();
        if !self.security.as_ref().is_some_and(|seen| Arc::ptr_eq(seen, &security)) {
            self.security = Some(Arc::clone(&security));
            self.streams.renew_owners(&self.host);
        }
        while let Ok((declared, done)) = self.context.declarations.try_recv() {
            let outcome = self.streams.declare(&declared, now(), &mut self.host);
            self.update_stats();
            _ = done.send(outcome);
        }
        let has_requests = self.serve_requests();
        self.record();
        let next = self.streams.run_once(now(), &mut self.host);
        self.update_stats();
        self.host.flush();
        let has_messages = self.host.recorders.busy().any(|name| !self.streams.is_congested(name));
        if has_requests || has_messages { AT_ONCE } else { next }
    }

    /// Returns whether more may be waiting.
    fn serve_requests(&mut self) -> bool {
        let began = now();
        let mut at = began;
        while at.time < began.time + SLICE && self.deferred_bytes < DEFERRED_BYTES_MAX {
            if self.requests.is_empty() {
                let refilled = self.api.refill(&mut self.requests);
                // A lost acknowledgement means a redelivery, and a lost request is answered.
                self.requests.losses.clear();
                self.host.refuse(&self.api.take_refused());
                if self.requests.is_empty() && refilled == Refilled::FromHistory {
                    return true;
                }
            }
            let Some(request) = self.requests.next_message() else { return false };
            let recorder =
                stream_asked_of(request.label).and_then(|name| self.host.recorders.wake(name));
            match recorder {
                Some(recorder) => self.deferred_bytes += recorder.defer(&request),
                None => self.streams.serve(&request, at, &mut self.host),
            }
            at = now();
        }
        true
    }

    /// Gives each stream that has messages or requests a slice.
    fn record(&mut self) {
        for name in self.host.take_busy() {
            let end = Time::now() + SLICE;
            while self.record_batch(&name) && Time::now() < end {}
            let end = Time::now() + SLICE;
            while Time::now() < end && self.serve_deferred(&name) {}
            self.host.recorders.requeue(&name);
        }
    }

    /// Returns whether there was anything, and the stream could take it.
    fn record_batch(&mut self, name: &str) -> bool {
        let Some(recorder) = self.host.recorders.get(name) else { return false };
        if self.streams.is_congested(name) {
            return false;
        }
        let Some(refilled) = recorder.take(&mut self.messages) else { return false };
        let is_fetched = refilled == Refilled::FromHistory;
        let refused = if is_fetched { recorder.tap.take_refused() } else { Vec::new() };
        let mut count = 0;
        let messages = self.messages.take_messages().inspect(|_| count += 1);
        self.streams.record(name, messages, now(), &self.host);
        if is_fetched {
            self.streams.count_fetched(name, count);
        }
        self.messages.losses.drain(..).for_each(|loss| self.streams.note_loss(name, loss.0));
        self.host.refuse(&refused);
        true
    }

    /// Returns whether a request was due.
    fn serve_deferred(&mut self, name: &str) -> bool {
        // A request does not wait for a disk that has stalled.
        let is_stalled = self.streams.is_congested(name);
        let due = self.host.recorders.get(name).and_then(|it| it.take_due(is_stalled));
        let Some(request) = due else { return false };
        self.serve(&request);
        // If that deleted the stream, the requests behind it are owed their answers.
        std::mem::take(&mut self.host.orphans).iter().for_each(|orphan| self.serve(orphan));
        true
    }

    fn serve(&mut self, request: &Deferred) {
        self.streams.serve(&request.message(), now(), &mut self.host);
        self.deferred_bytes -= request.bytes();
    }

    fn update_stats(&mut self) {
        self.streams.take_changed(|name, stats| self.context.stats.show(name, stats));
    }

    /// Records and serves what the taps hold, syncs it, and answers.
    fn stop(mut self) {
        // A `Publisher` may go on, so this covers only what has been routed by now.
        let round = self.api.next_round();
        while !self.api.has_read(round) || !self.requests.is_empty() {
            self.serve_requests();
            self.catch_up();
        }
        self.catch_up();
        self.streams.stop(now(), &mut self.host);
        self.update_stats();
        self.host.flush();
        self.context.clients.supervisor.remove_producer();
        self.streams.close();
    }

    fn catch_up(&mut self) {
        for (name, round) in self.host.recorders.next_rounds() {
            while self.host.recorders.get(&name).is_some_and(|it| !it.tap.has_read(round)) {
                if self.streams.is_congested(&name) {
                    self.streams.sync(&name, &mut self.host);
                }
                self.record_batch(&name);
            }
            while self.serve_deferred(&name) {}
        }
    }
}
