//! `labelcast demo`: a feed, an engine, healthy clients and a stalled one, and then a failover, in
//! one process.

mod failover;
mod market;
mod screen;
mod subscribers;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use labelcast::tooling::monitor::MonitorUrl;
use labelcast::tooling::namespace;
use labelcast::tooling::units::parse_duration;
use labelcast::{Config, Engine, Feed, FeedSender};

use self::market::Market;
use self::screen::Second;
use self::subscribers::{Counts, Subscribers};
use super::network::Network;
use crate::client::Endpoint;

const HEALTHY_PATTERNS: [&str; 4] = ["md.>", "md.*.*.trade", "md.nyse.[A-J]*.quote", "**.AAPL.*"];
const STALLED_PATTERN: &str = "md.>";
/// Small, so that the stalled client fills it within seconds.
const CLIENT_BUFFER_BYTES: usize = 4 << 20;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(50);

/// Watch a stalled client lose messages, counted, while the others carry on; and then a failover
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
    /// Send the feed by unicast on loopback, without trying to make a network namespace
    #[arg(long)]
    unicast: bool,
    /// Only find out whether a network namespace can be made
    #[arg(long, hide = true)]
    probe_namespace: bool,
}

/// The part of `/varz` that is shown.
#[derive(serde::Deserialize)]
struct Varz {
    buffered_bytes: u64,
    lost_msgs: u64,
}

pub fn run(args: &Args) -> Result<()> {
    if args.probe_namespace {
        return Ok(namespace::enter()?);
    }
    // Before any thread starts: only a lone thread may make a namespace without privilege.
    let network = Network::choose(args.unicast)?;
    let [address] = network.feed_addresses();
    let options = network.feed_option().map_or(String::new(), |option| format!("?{option}"));
    let feed: Feed = format!("mold://{address}{options}").parse()?;
    let free_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let config = Config::new().feed(feed.clone()).listen(free_port).monitor(free_port);
    let engine = Engine::start(config.client_buffer(CLIENT_BUFFER_BYTES))?;
    let server = Endpoint::from(engine.client_address().expect("it has a listener"));
    let monitor = MonitorUrl::from(engine.monitor_address().expect("it has a monitor"));

    let market = Market::new();
    let healthy = Subscribers::connect(&server, &HEALTHY_PATTERNS, &market)?;
    let stalled = Subscribers::connect(&server, &[STALLED_PATTERN], &market)?;
    screen::introduce(&feed, &network, &server, HEALTHY_PATTERNS.len())?;

    let mut sender =
        FeedSender::builder(&feed).ttl(0).heartbeat_interval(HEARTBEAT_INTERVAL).open()?;
    let Args { rate, duration, .. } = *args;
    let sending = thread::spawn({
        let market = market.clone();
        move || market.send(&mut sender, rate, duration).map(|()| sender)
    });
    // On a thread of their own, the clients wait neither for the monitor nor for the terminal.
    let (report, seconds) = mpsc::channel();
    let reading = thread::spawn(move || read_feed(healthy, &market, duration, &report));
    for second in seconds {
        let Varz { buffered_bytes, lost_msgs } = monitor.get("/varz")?;
        // The engine keeps only totals, and clients that keep up add next to nothing to them.
        screen::show(&second, buffered_bytes, lost_msgs.saturating_sub(second.healthy_lost))?;
    }
    // Its heartbeats go on, and reveal any datagrams that the kernel dropped at the very end.
    let _sender = join(sending).context("the feed failed")?;

    let healthy = join(reading).and_then(Subscribers::drain).context("a healthy client failed")?;
    let stalled = stalled.drain().context("the stalled client failed")?;
    screen::summarize(&healthy, &stalled)?;
    ensure!(
        healthy.iter().chain(&stalled).all(Counts::balances),
        "delivered + lost is not what matched; unless this host is overloaded, that is a bug"
    );
    screen::show_failover(&failover::run(&network).context("the failover failed")?)?;
    Ok(screen::conclude(&healthy)?)
}

/// Reads for as long as the feed runs, and reports each second of it.
fn read_feed(
    mut healthy: Subscribers,
    market: &Market,
    duration: Duration,
    report: &Sender<Second>,
) -> Result<Subscribers> {
    let start = Instant::now();
    let (mut time, mut previous, mut sent_before) = (Duration::ZERO, start, 0);
    while time < duration {
        time = duration.min(time + Duration::from_secs(1));
        let latencies = healthy.read_until(start + time)?;
        let (now, sent) = (Instant::now(), market.sent());
        let seconds = (now - previous).as_secs_f64();
        report.send(Second {
            time,
            feed_rate: (sent - sent_before) as f64 / seconds,
            delivery_rate: latencies.len() as f64 / seconds,
            latencies,
            healthy_lost: healthy.lost(),
        })?;
        (previous, sent_before) = (now, sent);
    }
    Ok(healthy)
}

fn join<T>(thread: JoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("its thread panicked"))?
}
