//! `labelcast sub`: prints the messages that match some patterns.

mod durable;
mod place;
mod printer;
mod selection;

use std::io::{self, Read, Write};
use std::time::Duration;
use std::{fmt, process, thread};

use anyhow::Result;
use labelcast::tooling::escape;
use labelcast::tooling::units::parse_duration;
use labelcast::{Pattern, SubscribeOptions};

use self::printer::{Format, Printer};
use self::selection::{Delivery, Selection};
use crate::client::{self, Client, DEFAULT_URL, Endpoint, SecurityFlags};
use crate::exit::BadUsage;
use crate::signals;

const CLIENT_NAME: &str = "labelcast sub";
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(50);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(2);

/// Print the messages that match any of the patterns, once each
///
/// A message is a line, LABEL PAYLOAD, with unprintable bytes escaped. Notices of lost messages go
/// to standard error. If the connection ends, this moves to the next server that answers, and
/// resumes each feed where it was.
///
/// With --stream and --durable, it reads recorded messages instead, from where it last left off.
#[derive(clap::Args)]
pub struct Args {
    /// Such as 'px.*', '**.alarm', 'px.[A-M]*' or '{"path":"pumps","method":"chng"}'
    #[arg(value_name = "PATTERN", required = true)]
    patterns: Vec<String>,
    /// The server: labelcast, or any NATS server if the patterns are plain subjects; repeat it, or
    /// use commas, to name its twins
    #[arg(long, value_name = "URL", default_value = DEFAULT_URL)]
    server: Vec<String>,
    /// Exit after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print a JSON object for each message and each notice, one a line
    #[arg(long)]
    json: bool,
    /// When behind, get only the newest message of each label
    #[arg(long, conflicts_with = "stream")]
    conflate: bool,
    /// Print each feed message's position and time of receipt
    #[arg(long, conflicts_with = "stream")]
    positions: bool,
    /// Begin with the last value of each label, which the server keeps if it has `last_values`
    #[arg(long, conflicts_with = "stream")]
    last: bool,
    /// Get at most one message for each label in each interval, such as 250ms: the newest
    #[arg(long, value_name = "TIME", conflicts_with = "stream", value_parser = parse_interval)]
    every: Option<Duration>,
    #[command(flatten)]
    recorded: durable::Flags,
    #[command(flatten)]
    security: SecurityFlags,
}

impl Args {
    fn options(&self) -> SubscribeOptions {
        let options = SubscribeOptions::new();
        let options = if self.positions { options.positions() } else { options };
        let options = if self.last { options.last() } else { options };
        self.every.into_iter().fold(options, SubscribeOptions::every)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let format = if args.json { Format::Json } else { Format::Text };
    let mut printer = Printer::new(format, args.count);
    let urls = args.server.iter().flat_map(|list| Endpoint::split_list(list));
    let servers = urls.map(|url| args.security.endpoint(url)).collect::<Result<Vec<_>>>()?;
    if let Some(source) = args.recorded.source(&args.patterns)? {
        let [server] = &servers[..] else {
            return Err(
                BadUsage("a stream is on one server; give only that --server".into()).into()
            );
        };
        return source.print(server, &mut printer).map_err(client::blame_usage);
    }
    let patterns = args.patterns.iter().map(|text| parse_pattern(text));
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    exit_on_signal()?;
    let mut client = client::connect_to_any(servers, CLIENT_NAME)?;
    let selection = Selection::request(&mut client, &patterns, args.conflate, &args.options())?;
    client.ping();
    let mut status = Status::default();
    while !printer.is_done() {
        client.send()?;
        status.report(&client);
        client.receive()?;
        let outcome = print_received(&mut client, &selection, args.positions, &mut printer);
        printer.flush()?;
        outcome?;
        status.report(&client);
    }
    Ok(())
}

/// The last connections, counted from 0, whose beginning and end the user has been told of.
#[derive(Default)]
struct Status {
    subscribed: Option<u64>,
    ended: Option<u64>,
}

impl Status {
    fn report(&mut self, client: &Client) {
        let is_news = |told: &mut Option<u64>| told.replace(client.reconnects()) != *told;
        if let Some(cause) = client.outage().filter(|_| is_news(&mut self.ended)) {
            remark(format_args!("{cause}"));
            remark(format_args!("reconnecting"));
        } else if !client.awaits_pong() && is_news(&mut self.subscribed) {
            remark(format_args!("subscribed on {}", client.server()));
        }
    }
}

fn print_received(
    client: &mut Client,
    selection: &Selection,
    shows_positions: bool,
    printer: &mut Printer,
) -> Result<()> {
    while !printer.is_done()
        && let Some(message) = client.next_message()?
    {
        match selection.classify(&message) {
            Delivery::Wanted => printer.live_message(&message, shows_positions),
            Delivery::Notice => printer.notice(message.payload)?,
            Delivery::Ignored => {}
        }
    }
    Ok(())
}

/// Pauses that double from one attempt to the next.
#[derive(Default)]
struct Backoff(Duration);

impl Backoff {
    fn pause(&mut self) {
        self.0 = (self.0 * 2).clamp(RETRY_PAUSE_MIN, RETRY_PAUSE_MAX);
        // Jitter keeps the clients of a restarted server from all returning at once.
        thread::sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0));
    }
}

/// Exits from a thread of its own, so that a signal is obeyed whatever the connection is doing.
fn exit_on_signal() -> Result<()> {
    let mut signalled = signals::catch_with_socket()?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        _ = signalled.read_exact(&mut [0]);
        // The printer holds this lock while it has lines to write, so none is lost or cut short.
        let _flushed = io::stdout().lock();
        process::exit(0);
    })?;
    Ok(())
}

/// Tells the user something that is not output. A closed standard error is no reason to stop.
fn remark(text: fmt::Arguments<'_>) {
    let text = escape::printable_message(&text.to_string());
    _ = io::stderr().write_all(format!("labelcast: {text}\n").as_bytes());
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let intervals = Duration::from_millis(1)..=Duration::from_secs(86_400);
    let interval = parse_duration(text).ok().filter(|it| intervals.contains(it));
    interval.ok_or("give an interval from 1ms to 24h, such as 250ms")
}

fn parse_pattern(text: &str) -> Result<Pattern, BadUsage> {
    let prefixes =
        [("$LC.match.", ""), ("$LC.last.", ", with --last"), ("$LC.every.", ", with --every")];
    if let Some((prefix, flag)) = prefixes.iter().find(|it| text.trim_ascii().starts_with(it.0)) {
        return Err(BadUsage(format!(
            "{prefix} is for a NATS library; give only the pattern{flag}"
        )));
    }
    Pattern::parse(text.trim_ascii()).map_err(|cause| BadUsage(format!("invalid pattern: {cause}")))
}
