//! Publishes to a feed, at a pace that its receivers can be expected to follow.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use labelcast::{Feed, FeedSendError, FeedSender};

use super::pacer::Pacer;
use super::readiness::await_readable;
use super::{Destination, publish_input};
use crate::exit::BadUsage;
use crate::signals;

#[derive(clap::Args)]
#[group(id = "feed_options", conflicts_with = "server")]
#[command(next_help_heading = "With --feed")]
pub struct Options {
    /// How far multicast travels: 0 is this host, 1 the local network
    #[arg(long, value_name = "HOPS", default_value_t = 1)]
    ttl: u8,
    /// The most messages a second, or 0 for no limit [default: 100000, and at most 10 MB]
    ///
    /// UDP has no back-pressure: what a receiver's socket has no room for is lost.
    #[arg(long, value_name = "N")]
    rate: Option<u32>,
    /// The largest datagram, up to 65507; the default fills an Ethernet frame
    #[arg(long, value_name = "N", default_value_t = 1472)]
    datagram_bytes: usize,
    /// The MoldUDP64 session, in 1 to 10 bytes [default: random]
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// With rerequest=: the memory for sent messages, from which requests are answered [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    history: Option<ByteSize>,
    /// With rerequest=: the most replies a second [default: 10000]
    #[arg(long, value_name = "N")]
    reply_rate: Option<u32>,
    /// With rerequest=: after the last message, stay until no request has come for this long [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    linger: Option<Duration>,
}

struct FeedDestination<'a> {
    sender: &'a mut FeedSender,
    pacer: Pacer,
    /// Readable once a signal has come.
    signalled: UnixStream,
}

pub fn publish_one(feed: &Feed, options: &Options, label: &str, payload: &[u8]) -> Result<()> {
    let mut sender = open(feed, options)?;
    sender.send(label, payload).map_err(|error| match error {
        FeedSendError::BadLabel { .. } => BadUsage(error.to_string()).into(),
        other => explain(other),
    })?;
    close(sender)
}

pub fn publish_lines(feed: &Feed, options: &Options) -> Result<()> {
    let signalled = signals::catch_with_socket()?;
    let mut sender = open(feed, options)?;
    let pacer = Pacer::new(options.rate, Instant::now());
    let mut destination = FeedDestination { sender: &mut sender, pacer, signalled };
    let published = publish_input(&mut destination);
    let closed = close(sender);
    signals::reraise();
    published.and(closed)
}

fn open(feed: &Feed, options: &Options) -> Result<FeedSender> {
    let mut builder =
        FeedSender::builder(feed).ttl(options.ttl).datagram_bytes(options.datagram_bytes);
    if let Some(session) = &options.session {
        builder = builder.session(session);
    }
    if let Some(ByteSize(bytes)) = options.history {
        builder = builder.history_bytes(bytes as usize);
    }
    if let Some(per_second) = options.reply_rate {
        builder = builder.reply_rate(per_second);
    }
    if let Some(time) = options.linger {
        builder = builder.linger(time);
    }
    builder.open().map_err(explain)
}

/// Ends the session, and tells of any trouble that the exit status does not.
fn close(sender: FeedSender) -> Result<()> {
    let counts = sender.close()?;
    for (what, count) in [
        ("re-requests answered", counts.requests_answered),
        (
            "re-requests malformed, for another session or outside --history",
            counts.requests_unanswered,
        ),
        ("pauses for --reply-rate", counts.reply_pauses),
        ("datagrams that went on only one line", counts.line_failures),
    ] {
        if count > 0 {
            let _ = writeln!(io::stderr(), "{what}: {count}");
        }
    }
    Ok(())
}

impl Destination for FeedDestination<'_> {
    fn line_bytes_max(&self) -> usize {
        u16::MAX.into()
    }

    fn queue_line(&mut self, line: &[u8]) -> Result<()> {
        if let Some(pause) = self.pacer.admit(line.len(), Instant::now()) {
            self.send()?;
            thread::sleep(pause);
            signals::check()?;
        }
        self.sender.queue_raw(line).map_err(explain)
    }

    fn send(&mut self) -> Result<()> {
        Ok(self.sender.flush()?)
    }

    /// The sender has threads for its heartbeats and replies.
    fn await_input(&mut self, input: BorrowedFd<'_>) -> Result<()> {
        await_readable([input, self.signalled.as_fd()])?;
        signals::check()
    }

    fn finish(&mut self) -> Result<()> {
        self.send()
    }
}

/// Puts the library's cures in the terms of the command line.
fn explain(error: FeedSendError) -> anyhow::Error {
    let text = error.to_string().replace("datagram_bytes", "--datagram-bytes");
    let text = text.replace("history_bytes", "--history").replace("reply_rate", "--reply-rate");
    match error {
        FeedSendError::HasTemplate => anyhow!(BadUsage(
            "this feed's labels come from its template; give whole messages on standard input"
                .into()
        )),
        FeedSendError::UnsupportedFraming(_) | FeedSendError::BadSetting(_) => {
            anyhow!(BadUsage(text))
        }
        FeedSendError::TooLarge { .. } => anyhow!(text),
        other => other.into(),
    }
}
