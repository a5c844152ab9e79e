//! A stream that records the feed, with consumers from which nobody pulls.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use labelcast::remote::{Start, StreamConfig, Streams};
use labelcast::tooling::load::labels::quote_label;

use super::super::store::STREAM;

/// A stream that stores nothing for this long has stored all that it will.
const QUIET: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Each consumer has a label of its own, of which the feed has the first thousand.
pub fn create(server: SocketAddr, consumers: u32) -> Result<Streams> {
    let mut streams = Streams::connect(&server.into(), "perf")?;
    streams.create(&StreamConfig::new(STREAM, ["md.>"]))?;
    for number in 0..consumers {
        streams.create_durable(STREAM, &format!("c{number}"), &quote_label(number), Start::New)?;
    }
    Ok(streams)
}

/// Waits until the stream has stored all that it will. Returns how many of the messages that were
/// sent it lacks, and how long it took, since its buffer can hide a backlog for a whole run.
pub fn catch_up(streams: &mut Streams, sent: u64) -> Result<(u64, Duration)> {
    let started = Instant::now();
    let (mut stored, mut lag) = (count_stored(streams)?, started.elapsed());
    while stored < sent && started.elapsed() < lag + QUIET {
        thread::sleep(POLL_INTERVAL);
        let now = count_stored(streams)?;
        if now > stored {
            (stored, lag) = (now, started.elapsed());
        }
    }
    let missed = sent.checked_sub(stored).context("the stream has more messages than were sent")?;
    Ok((missed, lag))
}

fn count_stored(streams: &mut Streams) -> Result<u64> {
    Ok(streams.info(STREAM).context("cannot ask the stream what it holds")?.state.messages)
}
