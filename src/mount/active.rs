//! One mount for as long as it is configured, through all its connections and outages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Registry, Token, Waker};

use super::Mount;
use super::connection::{Connection, Failure};
use super::dial::Dial;
use super::importer::Importer;
use super::local_interest::{LocalInterest, Steps};
use super::remote_interest::LineLimit;
use super::resume::Resume;
use super::stats::{MountState, MountStats};
use super::turn::Turn;
use crate::net::Backoff;
use crate::remote::Error;
use crate::supervisor::Supervisor;

const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2), jitter: 0.5..1.0 };
/// Widely spread, so that two mounts that closed a loop together do not meet for ever.
const BACKOFF_AFTER_LOOP: Backoff = Backoff { jitter: 0.5..3.5, ..BACKOFF };
/// How long a probe has to come back, at least. It has longer where one did the last time.
const PROBE_WAIT: Duration = Duration::from_millis(100);
const PROBE_WAIT_AFTER_LOOP: Duration = Duration::from_secs(2);

/// What all of a thread's mounts share.
pub(super) struct Resources {
    pub(super) server_id: String,
    pub(super) server_name: String,
    pub(super) history: Duration,
    pub(super) registry: Registry,
    pub(super) waker: Arc<Waker>,
    pub(super) interest: LocalInterest,
    pub(super) importer: Importer,
    pub(super) supervisor: Supervisor,
}

enum ConnectionState {
    Paused { until: Instant },
    Dialling(Dial),
    Connected(Box<Connection>),
}

pub(super) struct ActiveMount {
    pub(super) settings: Mount,
    pub(super) stats: Arc<MountStats>,
    connection: ConnectionState,
    state: MountState,
    /// Since it was last up.
    failures: u32,
    line_limit: LineLimit,
    /// Which of its URLs it uses.
    twin: usize,
    resume: Resume,
}

impl ActiveMount {
    pub(super) fn new(settings: Mount, history: Duration, now: Instant) -> Self {
        let stats = Arc::new(MountStats::new(settings.prefix.to_string(), settings.urls()));
        let (connection, state) = (ConnectionState::Paused { until: now }, MountState::Connecting);
        let (line_limit, resume) = (LineLimit::Ample, Resume::new(history));
        Self { settings, stats, connection, state, failures: 0, line_limit, twin: 0, resume }
    }

    /// Closes the connection. Returns an attempt that is under way, which may take time to end.
    pub(super) fn close(self) -> Option<Dial> {
        if let ConnectionState::Dialling(dial) = self.connection { Some(dial) } else { None }
    }

    /// Holds it to the authorities that a reload has read. Returns an attempt that began with the
    /// earlier ones.
    #[cfg(feature = "tls")]
    pub(super) fn review(
        &mut self,
        twin: usize,
        verifier: &dyn rustls::client::danger::ServerCertVerifier,
        importer: &mut Importer,
        now: Instant,
    ) -> Option<Dial> {
        if twin != self.twin {
            return None;
        }
        match std::mem::replace(&mut self.connection, ConnectionState::Paused { until: now }) {
            ConnectionState::Dialling(dial) => return Some(dial),
            connection => self.connection = connection,
        }
        if let ConnectionState::Connected(connection) = &self.connection
            && !connection.client.is_trusted_by(verifier, &self.settings.servers[twin].host)
        {
            self.fail(&Failure::Distrusted, importer, now);
        }
        None
    }

    pub(super) fn follow(&mut self, steps: &Steps, begins: bool) {
        if let ConnectionState::Connected(connection) = &mut self.connection {
            connection.follow(steps, begins);
        }
    }

    pub(super) fn on_readable(&mut self) {
        if let ConnectionState::Connected(connection) = &mut self.connection {
            connection.is_readable = true;
        }
    }

    /// When it next needs a turn, if nothing happens.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        let own = match &self.connection {
            ConnectionState::Paused { until } => Some(*until),
            ConnectionState::Dialling(_) => None,
            ConnectionState::Connected(connection) if connection.has_work() => Some(now),
            ConnectionState::Connected(connection) => Some(connection.deadline()),
        };
        own.into_iter().chain(self.resume.deadline()).min()
    }

    pub(super) fn run_once(&mut self, token: Token, resources: &mut Resources, now: Instant) {
        if let Err(failure) = self.advance(token, resources, now) {
            self.fail(&failure, &mut resources.importer, now);
        }
        if self.resume.deadline().is_some_and(|due| now >= due) {
            self.resume.announce((&self.settings.prefix, &mut resources.importer));
        }
    }

    fn advance(
        &mut self,
        token: Token,
        resources: &mut Resources,
        now: Instant,
    ) -> Result<(), Failure> {
        let Resources {
            server_id,
            server_name,
            registry,
            waker,
            interest,
            importer,
            supervisor,
            ..
        } = resources;
        let (prefix, server) = (&self.settings.prefix, &self.settings.servers[self.twin]);
        let (stats, resume) = (&*self.stats, &mut self.resume);
        let mut turn = Turn { server_id, prefix, stats, interest, importer, resume, now };
        match &mut self.connection {
            ConnectionState::Paused { until } if now >= *until => {
                let name = format!("mount {prefix} of {server_name}");
                let dial = Dial::start(supervisor, server.clone(), name, Arc::clone(waker));
                self.connection = ConnectionState::Dialling(dial.map_err(Error::Io)?);
            }
            ConnectionState::Paused { .. } => {}
            ConnectionState::Dialling(dial) => {
                let Some(client) = dial.take_outcome().transpose()? else { return Ok(()) };
                let probe_wait =
                    if self.state == MountState::Ring { PROBE_WAIT_AFTER_LOOP } else { PROBE_WAIT };
                let connection = Connection::open(
                    client,
                    (registry, token),
                    (probe_wait, self.line_limit),
                    &turn,
                )?;
                self.connection = ConnectionState::Connected(Box::new(connection));
            }
            ConnectionState::Connected(connection) => {
                let has_caught_up = connection.run_once(&mut turn)?;
                if has_caught_up && self.state != MountState::Up {
                    let exact = connection.is_exact();
                    tracing::info!(mount = prefix.as_str(), url = %server, exact, "a mount is up");
                    (self.state, self.failures) = (MountState::Up, 0);
                    self.stats.set_up(exact);
                }
            }
        }
        Ok(())
    }

    fn fail(&mut self, failure: &Failure, importer: &mut Importer, now: Instant) {
        let Mount { prefix, servers } = &self.settings;
        let server = &servers[self.twin];
        let was_live = matches!(&self.connection, ConnectionState::Connected(connection) if connection.is_live());
        if failure.is_line_too_long() && self.line_limit == LineLimit::Ample {
            self.line_limit = LineLimit::Tight;
            tracing::info!(
                mount = prefix.as_str(),
                "a sub-broker's max_control_line is low, so long remainders are widened for it"
            );
            if !was_live {
                self.connection = ConnectionState::Paused { until: now };
                return;
            }
        }
        if was_live || self.state == MountState::Connecting {
            self.stats.outages.add(1);
            importer.begin();
            self.resume.interrupt((prefix, importer), now);
        }
        let why = match failure {
            Failure::Remote(Error::Io(cause)) => format!("{failure}: {cause}"),
            _ => failure.to_string(),
        };
        let backoff = if matches!(failure, Failure::Loop) {
            // A loop lasts until someone removes it, so the pauses begin at their longest.
            (self.state, self.failures) = (MountState::Ring, u32::MAX);
            BACKOFF_AFTER_LOOP
        } else {
            self.state = MountState::Down;
            BACKOFF
        };
        if self.stats.set_failed(self.state, &why) {
            tracing::warn!(mount = prefix.as_str(), url = %server, why, "a mount is down");
        }
        // A sub-broker that the mount fell behind has not failed.
        if !matches!(failure, Failure::Lagged) {
            self.twin = (self.twin + 1) % servers.len();
        }
        let pause = backoff.pause(self.failures / servers.len() as u32);
        self.connection = ConnectionState::Paused { until: now + pause };
        self.failures = self.failures.saturating_add(1);
    }
}
