//! What the scenarios' load generators share: the messages, connections, and clocks.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use labelcast::remote::{Client, Received, Wait};
use labelcast::tooling::load::labels::Labels;
use labelcast::tooling::load::sender::MoldSender;
use labelcast::tooling::load::traffic::{MessageSpec, Payloads, Traffic};
use labelcast::tooling::load::workload::{Preset, Workload};
use labelcast::tooling::process::Process;
use labelcast_perf::metric::Metric;
use serde_json::Value;

use crate::tally::Samples;
use crate::testbed::Placement;

pub(super) const INBOX: &str = "_INBOX.perf";
/// Few enough for nats-server's cache of matches, which is its best case.
pub const LABELS: usize = 1000;
/// How long a server may owe something and give nothing.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Select's traffic on [`LABELS`] labels, with numbers that the caller chooses.
pub struct Messages {
    labels: Labels,
    traffic: Traffic,
    payloads: Payloads,
}

impl Messages {
    pub fn new(payload_bytes: usize) -> Self {
        let (labels, payload_bytes) = (LABELS as u32, payload_bytes..=payload_bytes);
        let workload = Workload { labels, payload_bytes, ..Preset::Select.workload() };
        Self {
            labels: Labels::new(&workload),
            traffic: Traffic::new(&workload),
            payloads: Payloads::new(&workload),
        }
    }

    pub fn labels(&self) -> impl Iterator<Item = &[u8]> {
        (0..LABELS as u32).map(|number| self.labels.get(number))
    }

    /// The number of the next message's label, in place of that message.
    pub fn draw_label(&mut self) -> u32 {
        self.traffic.draw().label
    }

    /// A label, and a payload that is stamped with `sequence`.
    #[inline]
    pub fn make(&mut self, sequence: u64) -> (&[u8], &[u8]) {
        let message = MessageSpec { sequence, ..self.traffic.draw() };
        (self.labels.get(message.label), self.payloads.render(message))
    }
}

pub fn connect(server: SocketAddr) -> Result<Client> {
    let mut client = connect_as(server, "perf")?;
    client.set_wait(Wait::UpTo(TIMEOUT))?;
    Ok(client)
}

pub fn connect_as(server: SocketAddr, name: &str) -> Result<Client> {
    Ok(Client::connect(&server.into(), name)?)
}

pub fn open_feed(url: &str) -> Result<MoldSender> {
    Ok(MoldSender::open(&url.parse()?)?)
}

/// Writes all that is queued, and then waits for input.
pub fn exchange(client: &mut Client) -> Result<()> {
    ensure!(client.send()?, "the server read nothing for {TIMEOUT:?}");
    ensure!(client.receive()? != Received::Nothing, "nothing arrived for {TIMEOUT:?}");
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
pub struct Clocks<'a> {
    wall: Instant,
    server: (&'a Process, Duration),
    generator: (Process, Duration),
}

impl<'a> Clocks<'a> {
    pub fn start(server: &'a Process) -> Result<Self> {
        let generator = Process::find(std::process::id())?;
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

/// Makes a request of JetStream, for a client that has subscribed to [`INBOX`].
pub(super) fn call(client: &mut Client, api: &str, request: &Value) -> Result<()> {
    let (subject, request) = (format!("$JS.API.{api}"), request.to_string());
    client.publish(subject.as_bytes(), Some(INBOX.as_bytes()), request.as_bytes())?;
    loop {
        exchange(client)?;
        if let Some(answer) = client.next_message()? {
            let answer: Value = serde_json::from_slice(answer.payload)?;
            ensure!(answer["error"].is_null(), "{api} failed: {}", answer["error"]);
            return Ok(());
        }
    }
}
