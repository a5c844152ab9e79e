//! The server's log. A thread that logs only formats a line and queues it; another one writes.

mod limiter;
mod line;
mod panics;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam::atomic::AtomicCell;
use crossbeam::channel::{self, Receiver, Sender};
use labelcast::{LogFormat, LogLevel};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use self::limiter::{Decision, Limiter};
use self::line::Line;
use self::writer::Command;

const WRITER_NAME: &str = "log";
const QUEUE_LINES: usize = 1024;
/// How long an exit waits for a standard error that nobody reads.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The process's logger. Dropping it writes what is still queued.
pub struct Log {
    shared: Arc<Shared>,
}

struct Shared {
    level: AtomicCell<LevelFilter>,
    format: AtomicCell<LogFormat>,
    limiter: Limiter,
    commands: Sender<Command>,
    /// Lines that found the queue full, since that was last reported.
    overflowed: AtomicU64,
    /// Disconnects when the writer has ended.
    writer_alive: Receiver<()>,
}

impl Log {
    pub fn install(level: LogLevel, format: LogFormat) -> anyhow::Result<Self> {
        let (commands, queue) = channel::bounded(QUEUE_LINES);
        let (alive, writer_alive) = channel::bounded(0);
        let shared = Arc::new(Shared {
            level: AtomicCell::new(filter(level)),
            format: AtomicCell::new(format),
            limiter: Limiter::default(),
            commands,
            overflowed: AtomicU64::new(0),
            writer_alive,
        });
        let for_writer = Arc::clone(&shared);
        thread::Builder::new().name(WRITER_NAME.into()).spawn(move || {
            writer::run(&for_writer, &queue, io::stderr());
            drop(alive);
        })?;
        let subscriber = tracing_subscriber::registry().with(QueueLayer(Arc::clone(&shared)));
        tracing::subscriber::set_global_default(subscriber)?;
        Ok(Self { shared })
    }

    pub fn configure(&self, level: LogLevel, format: LogFormat) {
        self.shared.level.store(filter(level));
        self.shared.format.store(format);
        tracing::callsite::rebuild_interest_cache();
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.shared.finish(None);
    }
}

impl Shared {
    /// Has the writer write what is queued and then `last`, and end.
    fn finish(&self, last: Option<Line>) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        let mut commands = last.map(Command::Write).into_iter().chain([Command::Finish]);
        if commands.all(|command| self.commands.send_deadline(command, deadline).is_ok()) {
            _ = self.writer_alive.recv_deadline(deadline);
        }
    }
}

fn filter(level: LogLevel) -> LevelFilter {
    match level {
        LogLevel::Off => LevelFilter::OFF,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    }
}

/// The part that runs in the thread that logs.
struct QueueLayer(Arc<Shared>);

impl<S: Subscriber> Layer<S> for QueueLayer {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        *metadata.level() <= self.0.level.load()
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Self(shared) = self;
        match shared.limiter.admit(event.metadata(), Instant::now(), || Line::from(event).message) {
            Decision::Write => {
                if shared.commands.try_send(Command::Write(Line::from(event))).is_err() {
                    shared.overflowed.fetch_add(1, Ordering::Relaxed);
                }
            }
            // If the queue is full, the writer is awake already.
            Decision::SuppressFirst => _ = shared.commands.try_send(Command::Wake),
            Decision::Suppress => {}
        }
    }
}
