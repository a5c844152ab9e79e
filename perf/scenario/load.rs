//! What the scenarios' load generators share: the messages, connections, and clocks.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use labelcast::remote::{Client, Message, Received, Wait};

use crate::feed::MoldSender;
use crate::labels::quote_label;
use crate::metric::Metric;
use crate::process::Process;
use crate::rig::Placement;
use crate::tally::Samples;

/// Few enough for nats-server's cache of matches, which is its best case.
pub const LABELS: usize = 1000;
/// How long a server may owe something and give nothing.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Messages whose labels are drawn at random, and whose payloads start with their number.
pub struct Messages {
    labels: Vec<String>,
    payload: Vec<u8>,
    rng: fastrand::Rng,
}

impl Messages {
    pub fn new(payload_bytes: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        Self {
            labels: (0..LABELS as u32).map(quote_label).collect(),
            payload: (0..payload_bytes).map(|_| rng.u8(..)).collect(),
            rng,
        }
    }

    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// A label and a payload.
    #[inline]
    pub fn make(&mut self, number: u64) -> (&[u8], &[u8]) {
        self.payload[..8].copy_from_slice(&number.to_le_bytes());
        (self.labels[self.rng.usize(..LABELS)].as_bytes(), &self.payload)
    }
}

#[inline]
pub fn number_of(message: &Message<'_>) -> Option<u64> {
    message.payload.first_chunk().copied().map(u64::from_le_bytes)
}

pub fn connect(server: SocketAddr) -> Result<Client> {
    let mut client = Client::connect(&server.into(), "perf")?;
    client.set_wait(Wait::UpTo(PATIENCE))?;
    Ok(client)
}

pub fn open_feed(url: &str) -> Result<MoldSender> {
    Ok(MoldSender::open(&url.parse().map_err(|cause: String| anyhow!(cause))?)?)
}

/// Writes all that is queued, and then waits for input.
pub fn exchange(client: &mut Client) -> Result<()> {
    ensure!(client.send()?, "the server read nothing for {PATIENCE:?}");
    ensure!(client.receive()? != Received::Nothing, "nothing arrived for {PATIENCE:?}");
    Ok(())
}

/// The names of one throughput's figures.
pub struct Throughput {
    pub by_cpu: Metric,
    pub by_wall: Metric,
    /// The generator's share of its core, which shows whether it was the limit.
    pub generator: Metric,
}

/// The clocks at the start of a measurement.
pub struct Stopwatch<'a> {
    wall: Instant,
    server: (&'a Process, Duration),
    generator: (Process, Duration),
}

impl<'a> Stopwatch<'a> {
    pub fn start(server: &'a Process) -> Result<Self> {
        let generator = Process::find(0)?;
        let (server_time, generator_time) = (server.cpu_time()?, generator.cpu_time()?);
        let (server, generator) = ((server, server_time), (generator, generator_time));
        Ok(Self { wall: Instant::now(), server, generator })
    }

    pub fn server_seconds(&self) -> Result<f64> {
        Ok((self.server.0.cpu_time()? - self.server.1).as_secs_f64())
    }

    pub fn stop(self, messages: u64, names: &Throughput, placement: Placement) -> Result<Samples> {
        let (messages, seconds) = (messages as f64, self.wall.elapsed().as_secs_f64());
        let busy = (self.generator.0.cpu_time()? - self.generator.1).as_secs_f64();
        Ok(match placement {
            Placement::OneCore => vec![(names.by_cpu, messages / self.server_seconds()?)],
            Placement::CoreEach | Placement::FreeCore => {
                vec![(names.by_wall, messages / seconds), (names.generator, busy / seconds)]
            }
        })
    }
}
