//! `labelcast top`: a live view of a server, read from its monitor.

mod cell;
mod client;
mod focus;
mod history;
mod live;
mod peers;
mod sample;
mod screen;
mod streams;
mod table;
mod view;

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use labelcast::tooling::monitor::MonitorUrl;
use labelcast::tooling::units::parse_duration;

use self::client::ClientPage;
use self::history::History;
use self::sample::Sample;
use self::view::View;
use crate::exit::OutputFailed;
use crate::monitor::MonitorFlag;

/// Shorter intervals give rates that are mostly noise, and keep the monitor busy.
const INTERVAL_MIN: Duration = Duration::from_millis(100);
const SNAPSHOT_INTERVAL_MAX: Duration = Duration::from_secs(1);
const SNAPSHOT_CLIENTS_MAX: usize = 20;

/// Watch a server's rates, latency, feeds, links, mounts, streams, and the clients that lag most
///
/// Red is trouble now, and yellow a warning or trouble in the past. The arrow keys choose a client,
/// Enter opens it, and Esc goes back. Leave with q, Esc or Ctrl-C. When standard output is not a
/// terminal, this prints one plain snapshot.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    monitor: MonitorFlag,

    /// The time between readings
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,

    /// Open the client with this name, user or connection id
    #[arg(long, value_name = "NAME_OR_CID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    client: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let monitor = args.monitor.url()?;
    if io::stdout().is_terminal() {
        live::run(monitor, args.interval, args.client)
    } else {
        print_snapshot(&monitor, args.interval.min(SNAPSHOT_INTERVAL_MAX), args.client.as_deref())
    }
}

/// Rates take two readings.
fn print_snapshot(monitor: &MonitorUrl, interval: Duration, client: Option<&str>) -> Result<()> {
    let first = Sample::read(monitor, client)?;
    thread::sleep(interval);
    let mut history = History::new(first);
    history.push(Sample::read(monitor, client)?);

    let view = View::new(&history);
    let sections = match ClientPage::new(&history, usize::MAX) {
        Some(page) => vec![page.head, page.subscriptions.lines(usize::MAX, usize::MAX)],
        None => vec![
            view.summary,
            view.feeds.lines(usize::MAX, usize::MAX),
            view.links.lines(usize::MAX, usize::MAX),
            view.mounts.lines(usize::MAX, usize::MAX),
            view.streams.lines(usize::MAX, usize::MAX),
            view.clients.lines(usize::MAX, table::HEAD_LINES + SNAPSHOT_CLIENTS_MAX),
        ],
    };
    let mut stdout = io::stdout().lock();
    for line in [view.title].iter().chain(sections.iter().flatten()) {
        writeln!(stdout, "{}", line.to_string().trim_end()).map_err(OutputFailed)?;
    }
    Ok(())
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    match parse_duration(text)? {
        interval if interval < INTERVAL_MIN => Err("give 100ms or more"),
        interval => Ok(interval),
    }
}
