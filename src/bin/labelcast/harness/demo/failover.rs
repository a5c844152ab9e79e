//! The demo's second part: a client's server stops, and the client resumes on its twin.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use labelcast::{Config, Engine, Position};

use crate::client::Endpoint;
use crate::harness::network::Network;
use crate::harness::numbered::{Follower, NumberedFeed};

/// In each of the three stretches. All of them together fit in a feed's socket.
const BURSTS: usize = 10;
const READ_TIME_MAX: Duration = Duration::from_secs(60);

/// What happened.
pub struct Failover {
    pub servers: [Endpoint; 2],
    /// The client's, when its server stopped.
    pub position: Position,
    /// How far the feed had come when the client had a server again, and at its end.
    pub resumed_at: u64,
    pub sent: u64,
    pub catch_up_time: Duration,
}

/// Fails unless the client gets every message once, and in order.
pub fn run(network: &Network) -> Result<Failover> {
    let [_, a, b] = network.feed_addresses();
    let mut feed = NumberedFeed::open(network, [a, b])?;
    let start = |url: &str| -> Result<_> {
        let free_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        Ok(Engine::start(Config::new().feed(url.parse()?).listen(free_port))?)
    };
    let (first, twin) = (start(&feed.urls[0])?, start(&feed.urls[1])?);
    let servers =
        [&first, &twin].map(|it| Endpoint::from(it.client_address().expect("it has a listener")));
    let mut follower = Follower::connect(servers.clone(), "px.>")?;
    read_to(&mut follower, 0)?;
    let mut send = |is_up| (0..BURSTS).try_for_each(|_| feed.send(is_up)).map(|()| feed.sent);

    read_to(&mut follower, send([true, true])?)?;
    first.stop()?;
    let position = follower.client.positions(1).pop().context("the client has no position")?;
    let resumed_at = send([false, true])?;
    let began = Instant::now();
    read_to(&mut follower, resumed_at)?;
    let catch_up_time = began.elapsed();
    let sent = send([false, true])?;
    read_to(&mut follower, sent)?;
    Ok(Failover { servers, position, resumed_at, sent, catch_up_time })
}

fn read_to(follower: &mut Follower, number: u64) -> Result<()> {
    let began = Instant::now();
    while !follower.read_towards(number)? {
        ensure!(began.elapsed() < READ_TIME_MAX, "nothing came after message {}", follower.reached);
    }
    Ok(())
}
