//! A feed of numbered messages for twins, and a client that must get each of its own once, in order.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use labelcast::tooling::load::sender::MoldSender;
use labelcast::{Feed, Pattern, SubscribeOptions};

use super::network::Network;
use crate::client::{Client, Endpoint, LOSS_LABEL, Wait};

const LABELS: [&str; 4] = ["px.AAPL", "px.MSFT", "px.NVDA", "px.ZM"];
/// Every client's pattern must match it.
const LAST_LABEL: &str = "px.AMZN";
/// The messages that are sent together. The last has `LAST_LABEL`.
pub const BURST: u64 = 100;
const DATAGRAM_BYTES: usize = 1400;
const READ_TIME: Duration = Duration::from_millis(50);
/// A busy host must not pass for a dead server.
const SILENCE_MAX: Duration = Duration::from_secs(600);

/// One MoldUDP64 session. Each twin has a line of its own, so that it also works without multicast.
pub struct NumberedFeed {
    pub urls: [String; 2],
    sender: MoldSender,
    pub sent: u64,
}

impl NumberedFeed {
    pub fn open(network: &Network, [a, b]: [SocketAddr; 2]) -> Result<Self> {
        let iface = network.feed_option().map_or(String::new(), |option| format!("&{option}"));
        // The wait covers a kernel that lets one datagram overtake another.
        let urls = [a, b].map(|line| format!("mold://{line}?name=px&gap_wait=10s{iface}"));
        let both: Feed = format!("{}&b={b}", urls[0]).parse()?;
        Ok(Self { urls, sender: MoldSender::open_lines(&both, DATAGRAM_BYTES)?, sent: 0 })
    }

    /// Sends a burst to the twins that are up.
    pub fn send(&mut self, is_up: [bool; 2]) -> Result<()> {
        for _ in 0..BURST {
            self.sent += 1;
            self.sender.push(label(self.sent).as_bytes(), self.sent.to_string().as_bytes())?;
        }
        Ok(self.sender.send_on(is_up)?)
    }
}

fn label(number: u64) -> &'static str {
    let index = fastrand::Rng::with_seed(number).usize(..LABELS.len());
    if number.is_multiple_of(BURST) { LAST_LABEL } else { LABELS[index] }
}

pub struct Follower {
    pub client: Client,
    pattern: Pattern,
    /// The number of the last message that it got.
    pub reached: u64,
    pub received: u64,
}

impl Follower {
    /// Its pattern is in force once it has [read](Self::read_towards) to 0.
    pub fn connect(servers: impl IntoIterator<Item = Endpoint>, pattern: &str) -> Result<Self> {
        let mut client = Client::connect_to_any(servers, "failover")?;
        client.set_wait(Wait::UpTo(READ_TIME))?;
        client.set_max_silence(SILENCE_MAX);
        client.set_patterns(1, "", [pattern, LOSS_LABEL], &SubscribeOptions::new())?;
        client.ping();
        Ok(Self { client, pattern: pattern.parse()?, reached: 0, received: 0 })
    }

    /// Reads once, unless it has come as far as the end of a burst. Returns whether it has.
    pub fn read_towards(&mut self, number: u64) -> Result<bool> {
        if self.reached < number || self.client.awaits_pong() {
            self.client.send()?;
            self.client.receive()?;
        }
        while let Some(message) = self.client.next_message()? {
            let owed = (self.reached + 1..).find(|&it| self.pattern.matches(label(it)));
            let owed = owed.expect("every burst has a match");
            let payload = String::from_utf8_lossy(message.payload);
            if message.label == LOSS_LABEL.as_bytes() {
                bail!("it was owed message {owed}, and was told {payload}");
            }
            let (got, sequence) =
                (message.label.escape_ascii(), message.position().map(|it| it.sequence()));
            ensure!(
                (message.label, &*payload, sequence)
                    == (label(owed).as_bytes(), &*owed.to_string(), Some(owed)),
                "it was owed {} {owed}, and got {got} {payload} at {sequence:?}",
                label(owed)
            );
            (self.reached, self.received) = (owed, self.received + 1);
        }
        Ok(self.reached >= number && !self.client.awaits_pong())
    }
}
