//! `labelcast sub --stream --durable`: prints recorded messages, and acknowledges them once written.

use std::time::Duration;

use anyhow::Result;
use labelcast::remote::{Delivery, Durable, Start, StreamError, Streams};

use super::printer::Printer;
use super::{Backoff, CLIENT_NAME, remark};
use crate::client::{self, Endpoint, Message};
use crate::exit::BadUsage;
use crate::signals;

/// How late a signal may be noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(next_help_heading = "Streams")]
pub struct Flags {
    /// Read this stream; PATTERN is then one NATS subject, which must match the durable's filter
    #[arg(long, value_name = "NAME", requires = "durable")]
    stream: Option<String>,
    /// The consumer that remembers how far it was read; made if it does not exist
    #[arg(long, value_name = "NAME", requires = "stream")]
    durable: Option<String>,
    /// Where the durable begins, if it has to be made [default: first]
    #[arg(long, value_name = "WHERE", requires = "durable")]
    start: Option<Beginning>,
    /// Fail instead of making the durable
    #[arg(long, requires = "durable", conflicts_with = "start")]
    no_create: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Beginning {
    /// At the oldest message
    First,
    /// At the last message of each subject
    LastPerSubject,
    /// After all that is there
    New,
}

impl Flags {
    /// `None` for a live subscription.
    pub fn source<'a>(&'a self, patterns: &'a [String]) -> Result<Option<Source<'a>>, BadUsage> {
        let (Some(stream), Some(durable)) = (&self.stream, &self.durable) else { return Ok(None) };
        let [subject] = patterns else {
            return Err(BadUsage("a durable takes one subject; give only its filter".into()));
        };
        let start = (!self.no_create).then_some(match self.start {
            None | Some(Beginning::First) => Start::First,
            Some(Beginning::LastPerSubject) => Start::LastPerSubject,
            Some(Beginning::New) => Start::New,
        });
        Ok(Some(Source { stream, durable, subject: subject.trim_ascii(), start }))
    }
}

pub struct Source<'a> {
    stream: &'a str,
    durable: &'a str,
    subject: &'a str,
    /// Set if the durable may be made.
    start: Option<Start>,
}

impl Source<'_> {
    pub fn print(&self, server: &Endpoint, printer: &mut Printer) -> Result<()> {
        let mut durable = self.subscribe_or_create(server)?;
        signals::catch()?;
        loop {
            if let Some(count) = printer.remaining() {
                durable.limit(count)?;
            }
            remark(format_args!("subscribed on {server}"));
            match print_until_done(durable, printer) {
                Err(error) if !printer.is_done() && error.downcast_ref().is_some_and(is_outage) => {
                    remark(format_args!("{error:#}"));
                    remark(format_args!("reconnecting; the last messages may be repeated"));
                }
                outcome => return outcome,
            }
            match self.resubscribe(server)? {
                Some(again) => durable = again,
                None => return Ok(()),
            }
        }
    }

    fn subscribe_or_create(&self, server: &Endpoint) -> Result<Durable> {
        let Self { stream, durable, subject, start } = *self;
        let connect = || client::connect_to_streams(server, CLIENT_NAME);
        let start = match (connect()?.subscribe(stream, durable, subject), start) {
            (Err(StreamError::NoConsumer(_)), Some(start)) => start,
            (outcome, _) => return Ok(outcome?),
        };
        client::check_plain(subject)?;
        let mut streams = connect()?;
        if streams.create_durable(stream, durable, subject, start)? {
            remark(format_args!("made the durable {durable} on stream {stream}"));
        }
        Ok(streams.subscribe(stream, durable, subject)?)
    }

    /// Gives `None` after a signal. A durable that has gone is not made again, since it would
    /// begin at another place.
    fn resubscribe(&self, server: &Endpoint) -> Result<Option<Durable>> {
        let mut backoff = Backoff::default();
        while !signals::is_caught() {
            backoff.pause();
            let streams = Streams::connect(server, CLIENT_NAME).map_err(StreamError::from);
            match streams.and_then(|it| it.subscribe(self.stream, self.durable, self.subject)) {
                // The server may not have noticed the end of the last connection.
                Err(StreamError::Bound(_)) => {}
                Err(error) if is_outage(&error) => {}
                outcome => return Ok(Some(outcome?)),
            }
        }
        Ok(None)
    }
}

/// On failure, dropping the durable hands back what was not written.
fn print_until_done(mut durable: Durable, printer: &mut Printer) -> Result<()> {
    let mut batch = Vec::new();
    while !printer.is_done() && !signals::is_caught() {
        batch.extend(durable.recv_timeout(POLL_INTERVAL)?);
        while let Some(delivery) = durable.recv_timeout(Duration::ZERO)? {
            batch.push(delivery);
        }
        for Delivery { label, headers, payload, sequence, losses, .. } in &batch {
            losses.iter().try_for_each(|loss| printer.notice(loss.to_string().as_bytes()))?;
            let mut message = Message::new(label, 0, payload);
            message.headers = headers;
            printer.message(&message, Some(*sequence));
        }
        printer.flush()?;
        durable.ack(&batch)?;
        batch.clear();
    }
    Ok(durable.close()?)
}

fn is_outage(error: &StreamError) -> bool {
    matches!(error, StreamError::Connection(error) if error.is_outage())
}
