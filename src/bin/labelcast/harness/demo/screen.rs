//! What the demo prints. Lines are only ever added, so a pipe gets the same without the colours.

use std::io::Write;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use hdrhistogram::Histogram;
use labelcast::Feed;
use labelcast::tooling::units::{format_bytes, format_count, format_nanoseconds, format_rate};

use super::CLIENT_BUFFER_BYTES;
use super::failover::Failover;
use super::subscribers::Counts;
use crate::client::Endpoint;
use crate::exit::OutputFailed;
use crate::harness::network::Network;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GOOD: Style = AnsiColor::Green.on_default();
const LAGGING: Style = AnsiColor::Yellow.on_default();
const BAD: Style = AnsiColor::Red.on_default();

type Printed = Result<(), OutputFailed>;

macro_rules! say {
    ($($format:tt)*) => {
        writeln!(anstream::stdout(), $($format)*).map_err(OutputFailed)
    };
}

/// What the healthy clients saw in one second. Their loss is the total so far.
pub struct Second {
    pub time: Duration,
    pub feed_rate: f64,
    pub delivery_rate: f64,
    pub latencies: Histogram<u64>,
    pub healthy_lost: u64,
}

pub fn introduce(feed: &Feed, network: &Network, server: &Endpoint, healthy: usize) -> Printed {
    let route = match network {
        Network::Private => "multicast with TTL 0, in a network namespace of its own".to_owned(),
        Network::Host { why } => format!("unicast, {why}"),
    };
    let buffer = format_bytes(CLIENT_BUFFER_BYTES as f64);
    say!("{BOLD}labelcast demo{BOLD:#}: one client stops reading, and nobody else waits for it\n")?;
    say!("  {DIM}feed{DIM:#}     synthetic quotes and trades on {feed}\n           {route}")?;
    say!("  {DIM}server{DIM:#}   {server}, where a client may lag by {buffer}")?;
    say!(
        "  {DIM}clients{DIM:#}  {healthy} healthy and 1 stalled, over TCP; latency is from sender to client"
    )?;
    if cfg!(debug_assertions) {
        say!("  {DIM}build{DIM:#}    debug; --release is many times faster")?;
    }
    say!(
        "\n{:17}{BOLD}{GOOD}{:─^38}{GOOD:#}   {BOLD}{LAGGING}{:─^20}{LAGGING:#}",
        "",
        " healthy clients ",
        " stalled client "
    )?;
    say!(
        "{DIM}{:>5}{:>10}{:>12}{:>10}{:>10}{:>8}{:>12}{:>11}{DIM:#}",
        "time",
        "feed",
        "delivered",
        "p50",
        "p99",
        "lost",
        "backlog",
        "lost"
    )
}

pub fn show(second: &Second, backlog_bytes: u64, stalled_lost: u64) -> Printed {
    let time = format!("{}s", second.time.as_millis() as f64 / 1000.0);
    let [feed, delivered] = [second.feed_rate, second.delivery_rate].map(format_rate);
    let [p50, p99] = [0.5, 0.99].map(|quantile| match second.latencies.is_empty() {
        true => "-".to_owned(),
        false => format_nanoseconds(second.latencies.value_at_quantile(quantile) as f64),
    });
    let [healthy_lost, stalled_lost] = [second.healthy_lost, stalled_lost].map(format_count);
    let backlog = format_bytes(backlog_bytes as f64);
    say!(
        "{time:>5}{feed:>10}{GOOD}{delivered:>12}{p50:>10}{p99:>10}{healthy_lost:>8}{GOOD:#}\
         {LAGGING}{backlog:>12}{stalled_lost:>11}{LAGGING:#}"
    )
}

pub fn summarize(healthy: &[Counts], stalled: &[Counts]) -> Printed {
    say!("\nThe feed ends. The stalled client wakes, and reads its backlog and its notices.\n")?;
    say!(
        "  {DIM}{:9}{:22}{:>11} + {:>13} = {:>11}{DIM:#}",
        "client",
        "pattern",
        "delivered",
        "reported lost",
        "matched"
    )?;
    healthy.iter().try_for_each(|counts| show_counts("healthy", GOOD, counts))?;
    stalled.iter().try_for_each(|counts| show_counts("stalled", LAGGING, counts))
}

fn show_counts(role: &str, style: Style, counts: &Counts) -> Printed {
    let [delivered, lost, matched] =
        [counts.delivered, counts.lost, counts.matched].map(format_count);
    let (relation, style) = if counts.balances() { ('=', style) } else { ('≠', BAD) };
    let pattern = &counts.pattern;
    say!(
        "  {style}{role:9}{pattern:22}{delivered:>11} + {lost:>13} {relation} {matched:>11}{style:#}"
    )
}

pub fn show_failover(failover: &Failover) -> Printed {
    let Failover { servers: [first, twin], position, resumed_at, sent, catch_up_time } = failover;
    let [before, missed, sent] =
        [position.sequence(), resumed_at - position.sequence(), *sent].map(format_count);
    let time = format_nanoseconds(catch_up_time.as_nanos() as f64);
    say!("\nNow a failover. Two servers read one feed, and a client knows them both.\n")?;
    say!("  {DIM}live{DIM:#}     it gets {before} messages from {first}")?;
    say!("  {LAGGING}down{LAGGING:#}     that server stops, and the feed sends {missed} more")?;
    say!("  {DIM}resume{DIM:#}   it sends LC-After: {position}")?;
    say!("           to {twin}, and has caught up in {time}")?;
    say!("  {GOOD}whole{GOOD:#}    it ends with all {sent} messages, once each and in order")
}

/// For when every client's counts balance.
pub fn conclude(healthy: &[Counts]) -> Printed {
    let remark = match healthy.iter().all(|counts| counts.lost == 0) {
        true => "The healthy clients lost nothing.",
        false => "This host could not keep up; try a lower --rate.",
    };
    say!("\n{BOLD}Every message is accounted for.{BOLD:#} {remark}")
}
