//! One run: the neighbours arrive, the feed flows, and then it flows on while they leave.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use labelcast::tooling::load::schedule::LatencyRecorder;
use labelcast::tooling::process::Process;
use labelcast_perf::metric::{Metric, PEAK_MEMORY};
use labelcast_perf::placement::idle_this_thread;
use mio::net::TcpStream;

use super::super::follower::{self, Selection};
use super::super::handshake;
use super::healthy::HealthyClient;
use super::neighbours::{Kind, Neighbours, Reading};
use super::source::{Source, Stage};
use super::{consumers, readers, resumers};
use crate::side::Launch;
use crate::tally::Samples;

/// How long after a stage its messages still count as having arrived.
const GRACE: Duration = Duration::from_secs(1);
const AFTERWARDS: Duration = Duration::from_secs(3);
/// Real stalled clients fill their own hosts' memory. Here they would use up the server's `tcp_mem`.
const STALLED_SOCKET_BYTES: usize = 16 << 10;
/// Few enough for the listener's backlog.
const CONNECTIONS_AT_ONCE: usize = 500;

const SHARE: Metric = Metric::share("healthy_share", "the healthy client's share of the messages");
const MISSED: Metric = Metric::count("healthy_missed", "messages that it missed");
const CLOSED: Metric = Metric::count("healthy_closed", "times that it was closed");
const RATE: Metric = Metric::rate("healthy_per_second", "its rate, after the warm-up");
const P99: Metric = Metric::time("healthy_p99_ns", "its latency after the warm-up, p99");
const MAX: Metric = Metric::time("healthy_max_ns", "its latency from the start, at most");
const DROPS: Metric = Metric::count("feed_drops", "datagrams that the feed's socket dropped");
const CPU: Metric = Metric::share("server_busy", "the server's use of a core, after the warm-up");
const READ: Metric = Metric::size("neighbours_read_bytes", "what the neighbours read");
const UNRECORDED: Metric = Metric::count("stream_missed", "messages that the stream missed");
const STREAM_LAG: Metric =
    Metric::time("stream_lag_ns", "from the feed's end until it stored its last");
const MISSED_AFTERWARDS: Metric = Metric::count(
    "missed_afterwards",
    "messages that the healthy client missed as the neighbours left",
);
const MEMORY_AFTERWARDS: Metric =
    Metric::size("rss_afterwards_bytes", "memory, 3 s after the neighbours left");
const UNTIL_LIVE: Metric = Metric::time("until_live_ns", "from the requests until all were live");
const P99_RESUMING: Metric =
    Metric::time("resuming_p99_ns", "the healthy client's latency until then, p99");
const P99_LIVE: Metric = Metric::time("live_p99_ns", "its latency from then on, p99");

pub struct Run<'a> {
    launch: &'a Launch<'a>,
    server: Process,
    neighbours: Neighbours,
    source: Source,
    healthy: HealthyClient,
    samples: Samples,
}

impl<'a> Run<'a> {
    pub fn new(launch: &'a Launch<'a>, server: Process, neighbours: Neighbours) -> Result<Self> {
        let (source, healthy) = (Source::open(launch)?, HealthyClient::connect(launch.listen)?);
        Ok(Self { launch, server, neighbours, source, healthy, samples: Samples::new() })
    }

    pub fn measure(mut self, duration: Duration) -> Result<Samples> {
        let (Neighbours { kind, size }, reading) = (self.neighbours, self.neighbours.reading());
        let has_stream = kind == Kind::Consumers;
        let streams =
            has_stream.then(|| consumers::create(self.launch.listen, size)).transpose()?;
        let mut sockets = self.connect_neighbours()?;

        if reading == Reading::Resuming {
            self.beside_resumes(&mut sockets, duration)?;
            return self.finish();
        }

        let stop = AtomicBool::new(false);
        let (sent, read_bytes) = thread::scope(|scope| {
            let readers = scope.spawn(|| readers::read(&mut sockets, reading, &stop));
            let sent = self.beside_neighbours(&self.stage(duration), |_, _| {});
            stop.store(true, Relaxed);
            anyhow::Ok((sent?, readers.join().expect("the readers do not panic")?))
        })?;
        if reading != Reading::Never {
            self.samples.push((READ, read_bytes as f64));
        }
        if let Some(mut streams) = streams {
            let (missed, lag) = consumers::catch_up(&mut streams, sent)?;
            self.samples.extend([(UNRECORDED, missed as f64), (STREAM_LAG, lag.as_nanos() as f64)]);
        }
        if !sockets.is_empty() {
            self.as_neighbours_leave(sockets, sent)?;
        }
        self.finish()
    }

    fn finish(mut self) -> Result<Samples> {
        self.samples.push((CLOSED, u8::from(self.healthy.is_closed()).into()));
        if self.launch.feed_url.is_some() {
            self.samples.push((DROPS, kernel_drops(self.launch.feed.port())? as f64));
        }
        self.samples.push((PEAK_MEMORY, self.server.peak_rss_bytes()? as f64));
        Ok(self.samples)
    }

    fn connect_neighbours(&self) -> Result<Vec<TcpStream>> {
        let buffer = (self.neighbours.reading() == Reading::Never).then_some(STALLED_SOCKET_BYTES);
        let mut sockets = Vec::new();
        for handshakes in self.neighbours.handshakes().chunks(CONNECTIONS_AT_ONCE) {
            sockets.extend(handshake::connect_all(self.launch.listen, handshakes, buffer)?);
        }
        Ok(sockets)
    }

    /// The warm-up and the measured time.
    fn stage(&self, duration: Duration) -> Stage {
        let (rate, warm_up) = (self.neighbours.messages_per_second(), self.neighbours.warm_up());
        Stage::starting_now(0, rate, warm_up + duration)
    }

    /// The neighbours resume as the warm-up ends.
    fn beside_resumes(&mut self, sockets: &mut [TcpStream], duration: Duration) -> Result<()> {
        let mut selections = Selection::each_label(self.stage(duration).messages());
        if self.neighbours.kind == Kind::ResumeSame {
            selections.truncate(1);
        }
        let session = self.source.session().context("only a feed has positions")?;
        let numbering = follower::numbering(self.launch.feed, session);
        let mut arrivals = Vec::with_capacity(self.stage(duration).messages() as usize);
        let stage = self.stage(duration);
        let at = stage.start + self.neighbours.warm_up();
        let stays = self.neighbours.kind != Kind::ResumeOnly;
        let live_at = thread::scope(|scope| {
            let crowd = scope
                .spawn(|| resumers::resume(sockets, &selections, (&stage, &numbering), at, stays));
            let first = stage.sent_by(at);
            self.beside_neighbours(&stage, |sequence, arrived| {
                arrivals.extend((sequence >= first).then_some((sequence, arrived)));
            })?;
            crowd.join().expect("the crowd does not panic")
        })?;
        self.samples.push((UNTIL_LIVE, live_at.duration_since(at).as_nanos() as f64));
        let (resuming, live) =
            arrivals.split_at(arrivals.partition_point(|it| it.0 < stage.sent_by(live_at)));
        for (metric, arrivals) in [(P99_RESUMING, resuming), (P99_LIVE, live)] {
            let mut recorder = LatencyRecorder::new(stage.schedule(), Duration::ZERO);
            arrivals.iter().for_each(|it| recorder.record(stage.burst_of(it.0), it.1));
            self.samples.extend(recorder.percentiles().map(|it| (metric, it.p99 as f64)));
        }
        Ok(())
    }

    /// Returns how many messages were sent. `watch` sees each that the healthy client gets.
    fn beside_neighbours(
        &mut self,
        stage: &Stage,
        mut watch: impl FnMut(u64, Instant) + Send,
    ) -> Result<u64> {
        let warm_up = self.neighbours.warm_up();
        let duration = stage.end - stage.start - warm_up;
        let measured = stage.start + warm_up..stage.end;
        let [mut all, mut warm] = [Duration::ZERO, warm_up]
            .map(|skipped| LatencyRecorder::new(stage.schedule(), skipped));
        let (mut got, mut got_while_measured) = (0u64, 0u64);
        let on_message = |sequence, arrived| {
            watch(sequence, arrived);
            got += 1;
            got_while_measured += u64::from(measured.contains(&arrived));
            all.record(stage.burst_of(sequence), arrived);
            warm.record(stage.burst_of(sequence), arrived);
        };
        let busy = self.flow(stage, on_message, |server| {
            let before = cpu_time_at(server, measured.start)?;
            Ok(cpu_time_at(server, measured.end)? - before)
        })?;
        self.samples.extend([
            (SHARE, got as f64 / stage.messages() as f64),
            (MISSED, (stage.messages() - got) as f64),
            (RATE, got_while_measured as f64 / duration.as_secs_f64()),
            (CPU, busy.div_duration_f64(duration)),
        ]);
        self.samples.extend(warm.percentiles().map(|it| (P99, it.p99 as f64)));
        self.samples.extend(all.percentiles().map(|it| (MAX, it.max as f64)));
        Ok(stage.sequences.end)
    }

    fn as_neighbours_leave(&mut self, sockets: Vec<TcpStream>, sent: u64) -> Result<()> {
        let stage = Stage::starting_now(sent, self.neighbours.messages_per_second(), AFTERWARDS);
        let mut got = 0;
        thread::scope(|scope| {
            let leaving = scope.spawn(|| idle_this_thread().map(|()| drop(sockets)));
            self.flow(&stage, |_, _| got += 1, |_| Ok(()))?;
            anyhow::Ok(leaving.join().expect("closing does not panic")?)
        })?;
        self.samples.push((MISSED_AFTERWARDS, (stage.messages() - got) as f64));
        self.samples.push((MEMORY_AFTERWARDS, self.server.rss_bytes()? as f64));
        Ok(())
    }

    /// Sends and reads a stage's messages, while this thread watches the server.
    fn flow<T>(
        &mut self,
        stage: &Stage,
        on_message: impl FnMut(u64, Instant) + Send,
        watch: impl FnOnce(&Process) -> Result<T>,
    ) -> Result<T> {
        let deadline = stage.end + GRACE;
        thread::scope(|scope| {
            let source = scope.spawn(|| self.source.send(stage, deadline).context("the source"));
            let healthy = scope.spawn(|| self.healthy.read(stage, deadline, on_message));
            let seen = watch(&self.server)?;
            source.join().expect("the source does not panic")?;
            healthy.join().expect("the client does not panic")?;
            Ok(seen)
        })
    }
}

fn cpu_time_at(server: &Process, time: Instant) -> Result<Duration> {
    thread::sleep(time.duration_since(Instant::now()));
    Ok(server.cpu_time()?)
}

/// The kernel is asked, since an overloaded server's own count may be out of date.
fn kernel_drops(port: u16) -> Result<u64> {
    let (table, suffix) = (fs::read_to_string("/proc/net/udp")?, format!(":{port:04X}"));
    let drops = table.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        fields.nth(1).filter(|local_address| local_address.ends_with(&suffix))?;
        fields.last()?.parse().ok()
    });
    drops.context("the kernel does not list the feed's socket")
}
