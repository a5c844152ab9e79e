//! `labelcast demo`: a feed, an engine, healthy clients and a stalled one, in one process.

mod gauges;
mod market;
mod network;
mod screen;
mod viewer;

use std::net::{Ipv4Addr, SocketAddr};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use labelcast::{Config, Engine, FeedSender};

use self::gauges::Gauges;
use self::market::Market;
pub use self::network::Network;
use self::screen::Second;
use self::viewer::{Account, Viewer};
use crate::bench::parse_duration;
use crate::client::Endpoint;
use crate::namespace;

const HEALTHY_PATTERNS: [&str; 4] = ["md.>", "md.*.*.trade", "md.nyse.[A-J]*.quote", "**.AAPL.*"];
const STALLED_PATTERN: &str = "md.>";
/// Small, so that the stalled client fills it within seconds.
const CLIENT_BUFFER_BYTES: usize = 4 << 20;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(50);

/// Watch a stalled client lose messages, counted, while the others carry on
///
/// This runs a synthetic market feed, a server and five NATS clients, in a network of its own where
/// the system allows one. It needs no set-up or privilege, and sends nothing beyond this host.
#[derive(clap::Args)]
pub struct Args {
    /// How long the feed runs
    #[arg(long, default_value = "6s", value_parser = parse_duration)]
    duration: Duration,
    /// The feed's messages a second
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// Send the feed to 127.0.0.1, without trying to make a network namespace
    #[arg(long)]
    unicast: bool,
    /// Only find out whether a network namespace can be made
    #[arg(long, hide = true)]
    probe_namespace: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.probe_namespace {
        return Ok(namespace::enter()?);
    }
    // Before any thread starts: only a lone thread may make a namespace without privilege.
    let network = Network::choose(args.unicast)?;
    let feed = network.feed()?;
    let free_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let config = Config::new().feed(feed.clone()).listen(free_port).monitor(free_port);
    let engine = Engine::start(config.client_buffer(CLIENT_BUFFER_BYTES))?;
    let server = Endpoint::from(engine.client_address().expect("it has a listener"));
    let monitor = engine.monitor_address().expect("it has a monitor");

    let market = Market::new();
    let connect = |pattern| Viewer::connect(&server, pattern, &market);
    let healthy = HEALTHY_PATTERNS.into_iter().map(connect).collect::<Result<Vec<_>>>()?;
    let stalled = connect(STALLED_PATTERN)?;
    healthy.iter().for_each(Viewer::wake);
    screen::introduce(&feed, &network, &server, healthy.len())?;

    let mut sender =
        FeedSender::builder(&feed).ttl(0).heartbeat_interval(HEARTBEAT_INTERVAL).open()?;
    let start = Instant::now();
    let trading = thread::spawn({
        let (market, rate, duration) = (market.clone(), args.rate, args.duration);
        move || market.trade(&mut sender, rate, duration).map(|()| sender)
    });
    watch(start, args.duration, monitor, &market, &healthy)?;
    // Its heartbeats go on, and reveal any datagrams that the kernel dropped at the very end.
    let _sender = join(trading).context("the feed failed")?;

    stalled.wake();
    let settle = |viewer: Viewer| viewer.settle(&market);
    let healthy = healthy.into_iter().map(settle).collect::<Result<Vec<_>>>()?;
    let stalled = settle(stalled)?;
    screen::summarize(&healthy, &stalled)?;
    ensure!(
        healthy.iter().chain([&stalled]).all(Account::balances),
        "delivered + lost is not what matched; unless this host is overloaded, that is a bug"
    );
    Ok(screen::conclude(&healthy)?)
}

/// Shows a row for each second of the feed.
fn watch(
    start: Instant,
    duration: Duration,
    monitor: SocketAddr,
    market: &Market,
    healthy: &[Viewer],
) -> Result<()> {
    let (mut due, mut previous) = (Duration::ZERO, start);
    let (mut sent_before, mut latencies) = (0, viewer::latency_histogram());
    while due < duration {
        due = duration.min(due + Duration::from_secs(1));
        thread::sleep(due.saturating_sub(start.elapsed()));
        let (now, sent) = (Instant::now(), market.sent());
        latencies.reset();
        let healthy_lost = healthy.iter().map(|viewer| viewer.sample(&mut latencies)).sum();
        let gauges = Gauges::read(monitor).context("cannot read the engine's metrics")?;
        let seconds = (now - previous).as_secs_f64();
        screen::show(&Second {
            time: due,
            feed_rate: (sent - sent_before) as f64 / seconds,
            delivery_rate: latencies.len() as f64 / seconds,
            latencies: &latencies,
            healthy_lost,
            // The engine keeps only totals, and clients that keep up add next to nothing to them.
            backlog_bytes: gauges.buffered_bytes,
            stalled_lost: gauges.deliveries_lost.saturating_sub(healthy_lost),
        })?;
        (previous, sent_before) = (now, sent);
    }
    Ok(())
}

fn join<T>(thread: JoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("its thread panicked"))?
}
