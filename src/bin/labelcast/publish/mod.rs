//! `labelcast pub`: sends messages to a server or a feed.

mod feed;
mod lines;
mod pacer;
mod readiness;
mod server;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use labelcast::Feed;

use self::lines::LineReader;
use self::server::ServerDestination;
use crate::client::SecurityFlags;

/// Publish a message, or each line of standard input, to a server or a feed
///
/// A line is a label, one space, and a payload of any bytes. Blank lines are skipped. At a bad
/// line this stops, having sent those before it. For a feed with a label template, a line is the
/// whole message.
///
/// A feed's URL says the rest: with b=, both lines are sent; with rerequest=, this binds that
/// address and answers re-requests there.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("destination").required(true).args(["server", "feed"]))]
pub struct Args {
    /// Such as px.AAPL [default: read lines from standard input]
    label: Option<String>,
    /// [default: empty]
    #[arg(allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// Publish to this NATS server, such as nats://127.0.0.1:4222 or tls://HOST
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// Send to this feed, such as 'mold://239.1.1.1:5000?iface=eth1'
    #[arg(long, value_name = "URL")]
    feed: Option<Feed>,
    #[command(flatten)]
    feed_options: feed::Options,
    #[command(flatten)]
    security: SecurityFlags,
}

/// Where messages go.
trait Destination {
    /// The longest line that could be a message.
    fn line_bytes_max(&self) -> usize;
    /// Takes a line of input, and may hold it back until [`Destination::send`].
    fn queue_line(&mut self, line: &[u8]) -> Result<()>;
    /// Sends what is queued.
    fn send(&mut self) -> Result<()>;
    /// Returns once `input` can be read, and keeps the connection alive until then.
    fn await_input(&mut self, input: BorrowedFd<'_>) -> Result<()>;
    /// Sends what is queued, and makes as sure as it can that everything arrived.
    fn finish(&mut self) -> Result<()>;
}

pub fn run(args: &Args) -> Result<()> {
    let payload = args.payload.as_deref().unwrap_or_default().as_bytes();
    let server = args.server.as_deref().map(|url| args.security.endpoint(url)).transpose()?;
    match (&server, &args.feed, &args.label) {
        (Some(server), _, Some(label)) => server::publish_one(server, label, payload),
        (Some(server), _, None) => publish_input(&mut ServerDestination::connect(server)?),
        (_, Some(feed), Some(label)) => feed::publish_one(feed, &args.feed_options, label, payload),
        (_, Some(feed), None) => feed::publish_lines(feed, &args.feed_options),
        (None, None, _) => unreachable!("clap requires a destination"),
    }
}

fn publish_input(destination: &mut impl Destination) -> Result<()> {
    let copied = copy_lines(destination);
    // Even after a bad line, the good ones before it are owed.
    let finished = destination.finish();
    copied.and(finished)
}

/// Each read is sent as one batch, so a pipe is efficient and a typed line leaves at once.
fn copy_lines(destination: &mut impl Destination) -> Result<()> {
    const CANNOT_READ: &str = "cannot read standard input";

    // `Stdin` has a buffer of its own, which would hide lines from the wait for input.
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned().context(CANNOT_READ)?);
    let mut lines = LineReader::new(destination.line_bytes_max());
    while !lines.has_ended() {
        destination.await_input(input.as_fd())?;
        lines.fill(&mut input).context(CANNOT_READ)?;
        while let Some((number, line)) = lines.next_line()? {
            destination.queue_line(line).with_context(|| format!("line {number}"))?;
        }
        destination.send()?;
    }
    Ok(())
}
