//! One run: a fresh server and the load generator, each placed on its core.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::process::Command;
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use labelcast::tooling::load::report::Report;
use labelcast::tooling::monitor::MonitorUrl;
use labelcast_perf::placement::{place, place_among, place_this_thread};
use labelcast_perf::server::{Server, check_success};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

use crate::certificate::Certificate;
use crate::far_host::{CLIENT_LINK, FEED_LINK, FarHost};
use crate::job::Job;
use crate::options::Settings;
use crate::side::{Launch, NatsSettings, Programs, Side, feed_url};

const GROUP: Ipv4Addr = Ipv4Addr::new(239, 255, 0, 1);
/// How long a server may take over millions of subscriptions.
pub const SET_UP_TIMEOUT: Duration = Duration::from_secs(120);

/// How the server and the generator are placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    /// By the server's CPU time. It takes turns with the generator, a window at a time, so that the
    /// generator's speed does not set the batch size
    OneCore,
    /// By the wall clock
    CoreEach,
    /// The server may use two cores, and its fast path is pinned to one. The generator is on a
    /// third, or else on that one, which leaves the other free.
    #[value(skip)]
    FreeCore,
}

/// What stays the same from run to run.
pub struct Testbed {
    pub programs: Programs,
    pub settings: Settings,
    pub scratch_dir: TempDir,
    certificate: Certificate,
    far_host: OnceLock<FarHost>,
    /// Only in a network namespace of its own does the testbed use multicast.
    pub is_isolated: bool,
    pub server_core: usize,
    /// `None` with only one core to run on.
    pub generator_core: Option<usize>,
    /// `None` with fewer than three.
    pub spare_core: Option<usize>,
}

impl Testbed {
    pub fn new(programs: Programs, settings: Settings, is_isolated: bool) -> Result<Self> {
        // The last cores, since the first tends to take the most interrupts.
        let cores = core_affinity::get_core_ids().unwrap_or_default();
        let mut cores = cores.iter().rev().map(|core| core.id);
        let server_core = cores.next().context("cannot list this process's cores")?;
        let (generator_core, spare_core) = (cores.next(), cores.next());
        ensure!(
            generator_core.is_some() || settings.placement != Some(Placement::CoreEach),
            "--placement core-each needs two cores, and there is one"
        );
        let scratch_dir = TempDir::with_prefix("labelcast-perf-")
            .context("cannot make a directory under TMPDIR")?;
        Ok(Self {
            programs,
            settings,
            certificate: Certificate::create_in(scratch_dir.path())?,
            far_host: OnceLock::new(),
            scratch_dir,
            is_isolated,
            server_core,
            generator_core,
            spare_core,
        })
    }

    /// Starts a server, and has `labelcast bench` measure it `runs` times.
    pub fn run(
        &self,
        side: Side,
        job: &Job,
        placement: Placement,
        nats_settings: NatsSettings,
        runs: u32,
    ) -> Result<Vec<Report>> {
        let launch = self.plan(side, job, placement, nats_settings)?;
        let far_host = job.crosses_veth.then(|| self.far_host()).transpose()?;
        let mut server = self.launch(&launch, placement)?;

        let duration = self.duration_or(job.workload.duration);
        let mut generator = Command::new(&self.programs.generator);
        generator.args(["bench", "--json", &job.workload.preset.to_string()]).args(&job.flags);
        generator.args([format!("--server={}", launch.url()), format!("--pid={}", server.id())]);
        generator
            .args([format!("--duration={}ms", duration.as_millis()), format!("--runs={runs}")]);
        generator.args(launch.feed_url.map(|url| format!("--feed={url}")));
        if job.has_slow_set_up() {
            generator.arg(format!("--timeout={}s", SET_UP_TIMEOUT.as_secs()));
        }
        if let Some(certificate) = launch.certificate {
            generator.arg("--tls-ca").arg(&certificate.chain);
        }
        let core = self.generator_core_in(placement)?;
        place(&mut generator, core, placement == Placement::OneCore);
        let mut generate = || generator.output().context("cannot start the load generator");
        let output = match far_host {
            Some(far_host) => far_host.run(generate)?,
            None => generate()?,
        };

        server.check_alive()?;
        check_success(&output)?;
        if side.has_xdp() {
            check_xdp(launch.monitor)?;
        }
        if job.is_timed() {
            server.end_and_settle()?;
        }
        let reports = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        reports.collect::<Result<_, _>>().context("cannot read the generator's report")
    }

    /// Chooses a server's addresses and cores.
    pub fn plan<'a>(
        &'a self,
        side: Side,
        job: &'a Job,
        placement: Placement,
        nats_settings: NatsSettings,
    ) -> Result<Launch<'a>> {
        let [mut listen, monitor, mut feed] = self.free_addresses()?;
        if job.crosses_veth {
            listen.set_ip(CLIENT_LINK.address.into());
            feed.set_ip(FEED_LINK.address.into());
        }
        // For want of a third core, a receiver shares the generator's, unless that one spins.
        let receiver_core = (side == Side::Dedicated && placement == Placement::CoreEach)
            .then(|| self.spare_core.or(self.generator_core.filter(|_| !job.is_timed())));
        Ok(Launch {
            side,
            job,
            nats_settings,
            listen,
            monitor,
            feed,
            feed_url: side.has_feed().then(|| feed_url(feed)),
            cores: receiver_core.flatten().into_iter().chain([self.server_core]).collect(),
            certificate: job.uses_tls.then_some(&self.certificate),
            store: None,
            max_globs: None,
            scratch_dir: self.scratch_dir.path(),
        })
    }

    pub fn launch(&self, launch: &Launch<'_>, placement: Placement) -> Result<Server> {
        let (mut command, mut cores) = (self.programs.command(launch)?, launch.cores.clone());
        cores.extend(self.generator_core.filter(|_| placement == Placement::FreeCore));
        place_among(&mut command, &cores, placement == Placement::OneCore);
        Server::start(&mut command, launch.listen, self.scratch_dir.path().join("server.log"))
    }

    /// Those in which throughput is to be measured. There is at least one.
    pub fn placements(&self) -> Vec<Placement> {
        match self.settings.placement {
            Some(only) => vec![only],
            None => [vec![Placement::OneCore], self.if_possible(Placement::CoreEach)].concat(),
        }
    }

    /// A placement that needs two cores, or none.
    pub fn if_possible(&self, placement: Placement) -> Vec<Placement> {
        self.generator_core.map(|_| placement).into_iter().collect()
    }

    /// The measured length of a run.
    pub fn duration_or(&self, default: Duration) -> Duration {
        self.settings.seconds.unwrap_or(default)
    }

    /// Starts a server on its core. `name` is that of its log.
    pub fn serve(
        &self,
        mut command: Command,
        name: &str,
        listen: SocketAddr,
        placement: Placement,
    ) -> Result<Server> {
        place(&mut command, self.server_core, placement == Placement::OneCore);
        Server::start(&mut command, listen, self.scratch_dir.path().join(format!("{name}.log")))
    }

    /// Runs a load generator of this process's own, on a thread that is placed as the command is.
    pub fn generate<T: Send>(
        &self,
        placement: Placement,
        load: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let core = self.generator_core_in(placement)?;
        let placed = || {
            place_this_thread(core, placement == Placement::OneCore)?;
            load()
        };
        thread::scope(|scope| scope.spawn(placed).join()).expect("the generator does not panic")
    }

    /// A command that starts nats-server with this configuration.
    pub fn nats_server(&self, name: &str, configuration: &str) -> Result<Command> {
        self.programs
            .nats_command(&self.scratch_dir.path().join(format!("{name}.conf")), configuration)
    }

    /// A command that starts labelcast on the server's core.
    pub fn labelcast(&self, listen: SocketAddr) -> Command {
        let mut command = Command::new(&self.programs.labelcast);
        command.args([
            "serve",
            &format!("--cores={}", self.server_core),
            &format!("--listen={listen}"),
        ]);
        command
    }

    fn far_host(&self) -> Result<&FarHost> {
        ensure!(self.is_isolated, "veth needs a network namespace");
        match self.far_host.get() {
            Some(far_host) => Ok(far_host),
            None => FarHost::create().map(|made| self.far_host.get_or_init(|| made)),
        }
    }

    fn generator_core_in(&self, placement: Placement) -> Result<usize> {
        match placement {
            Placement::OneCore => Ok(self.server_core),
            Placement::CoreEach => self.generator_core.context("there is only one core"),
            Placement::FreeCore => Ok(self.spare_core.unwrap_or(self.server_core)),
        }
    }

    /// Two for TCP, such as a server's clients and its monitor, and one for a feed.
    pub fn free_addresses(&self) -> Result<[SocketAddr; 3]> {
        let any_port = (Ipv4Addr::LOCALHOST, 0);
        let (listen, monitor) = (TcpListener::bind(any_port)?, TcpListener::bind(any_port)?);
        let mut feed = UdpSocket::bind(any_port)?.local_addr()?;
        if self.is_isolated {
            feed.set_ip(GROUP.into());
        }
        Ok([listen.local_addr()?, monitor.local_addr()?, feed])
    }
}

/// What AF_XDP leaves to the socket still arrives, and would be measured under the wrong name.
fn check_xdp(monitor: SocketAddr) -> Result<()> {
    let feeds: Value =
        monitor.to_string().parse::<MonitorUrl>().map_err(Error::msg)?.get("/feeds")?;
    let line = &feeds["feeds"][0]["lines"][0];
    let is_whole = line["xdp"]["native"] == true && line["xdp_datagrams"] == line["datagrams"];
    ensure!(is_whole, "not every datagram came through AF_XDP in the driver: {line}");
    Ok(())
}
