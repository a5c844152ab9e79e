//! `labelcast sub`: prints the messages that match some patterns.

mod durable;
mod printer;
mod selection;

use std::io::{self, Read, Write};
use std::time::Duration;
use std::{fmt, process, thread};

use anyhow::Result;
use labelcast::Pattern;
use labelcast::escape;

use self::printer::{Format, Printer};
use self::selection::{Delivery, Selection};
use crate::client::{self, Client, DEFAULT_URL, Endpoint, Received, SecurityFlags, Wait};
use crate::exit::BadUsage;
use crate::signals;

const CLIENT_NAME: &str = "labelcast sub";
/// After this much silence the server is pinged, and after as much again it is given up.
const SILENCE_MAX: Duration = Duration::from_secs(10);
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(50);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(2);

/// Print the messages that match any of the patterns, once each
///
/// A message is a line, LABEL PAYLOAD, with unprintable bytes escaped. Notices of lost messages go
/// to standard error. If the connection ends, this reconnects and subscribes again.
///
/// With --stream and --durable, it reads recorded messages instead, from where it last left off.
#[derive(clap::Args)]
pub struct Args {
    /// Such as 'px.*', '**.alarm', 'px.[A-M]*' or '{"path":"pumps","method":"chng"}'
    #[arg(value_name = "PATTERN", required = true)]
    patterns: Vec<String>,
    /// The server: labelcast, or any NATS server if the patterns are plain subjects
    #[arg(long, value_name = "URL", default_value = DEFAULT_URL)]
    server: String,
    /// Exit after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print a JSON object for each message and each notice, one a line
    #[arg(long)]
    json: bool,
    /// When behind, get only the newest message of each label
    #[arg(long, conflicts_with = "stream")]
    conflate: bool,
    #[command(flatten)]
    recorded: durable::Flags,
    #[command(flatten)]
    security: SecurityFlags,
}

pub fn run(args: &Args) -> Result<()> {
    let format = if args.json { Format::Json } else { Format::Text };
    let mut printer = Printer::new(format, args.count);
    let server = args.security.endpoint(&args.server)?;
    if let Some(source) = args.recorded.source(&args.patterns)? {
        return source.print(&server, &mut printer).map_err(client::blame_usage);
    }
    let patterns = args.patterns.iter().map(|text| parse_pattern(text));
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    exit_on_signal()?;
    let mut client = client::connect(&server, CLIENT_NAME)?;
    loop {
        match listen(&mut client, &server, &patterns, args.conflate, &mut printer) {
            Err(error) if error.downcast_ref().is_some_and(client::Error::is_outage) => {
                remark(format_args!("{error:#}"));
                remark(format_args!("reconnecting; what is published meanwhile will be missed"));
                client = reconnect(&server)?;
            }
            outcome => return outcome,
        }
    }
}

/// Subscribes, and prints until the count is reached or something fails.
fn listen(
    client: &mut Client,
    server: &Endpoint,
    patterns: &[Pattern],
    conflates: bool,
    printer: &mut Printer,
) -> Result<()> {
    let selection = Selection::request(client, patterns, conflates)?;
    client.set_wait(Wait::UpTo(SILENCE_MAX))?;
    client.ping();
    let mut is_subscribed = false;
    while !printer.is_done() {
        client.send()?;
        match client.receive()? {
            Received::Nothing if client.awaits_pong() => Err(client::Error::TimedOut)?,
            Received::Nothing => client.ping(),
            Received::Everything | Received::Part => {}
        }
        let outcome = print_received(client, &selection, printer);
        printer.flush()?;
        outcome?;
        if !is_subscribed && !client.awaits_pong() {
            is_subscribed = true;
            remark(format_args!("subscribed on {server}"));
        }
    }
    Ok(())
}

fn print_received(client: &mut Client, selection: &Selection, printer: &mut Printer) -> Result<()> {
    while !printer.is_done()
        && let Some(message) = client.next_message()?
    {
        match selection.classify(&message)? {
            Delivery::Wanted => printer.message(&message, None),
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

fn reconnect(server: &Endpoint) -> Result<Client, client::Error> {
    let mut backoff = Backoff::default();
    loop {
        backoff.pause();
        match Client::connect(server, CLIENT_NAME) {
            Err(error) if error.is_outage() => {}
            outcome => return outcome,
        }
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

fn parse_pattern(text: &str) -> Result<Pattern, BadUsage> {
    Pattern::parse(text.trim_ascii()).map_err(|cause| BadUsage(format!("invalid pattern: {cause}")))
}
