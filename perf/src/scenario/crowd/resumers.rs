//! The neighbours that all resume at one moment. Every message that they get is checked.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use labelcast_perf::placement::idle_this_thread;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::super::follower::{Follower, Selection};
use super::super::load::TIMEOUT;
use super::source::Stage;

/// The positions are spread evenly from this long ago back to the first second of the stage.
const AGE_MIN: Duration = Duration::from_secs(1);
/// A client is live once it has read a message so soon after it was due.
const LIVE_LAG_MAX: Duration = Duration::from_millis(20);
const READ_BYTES: usize = 64 << 10;

/// Has each client resume at `at`, and read until it is live, or to the end of the stage if it
/// `stays`. They take the selections in turn. Returns when the last of them was live, which is the
/// stage's end if one never was.
pub fn resume(
    sockets: &mut [TcpStream],
    selections: &[Selection],
    (stage, numbering): (&Stage, &str),
    at: Instant,
    stays: bool,
) -> Result<Instant> {
    idle_this_thread()?;
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    let (newest, mut rng) = (stage.sent_by(at - AGE_MIN), fastrand::Rng::with_seed(1));
    let mut clients = Vec::new();
    for (number, (socket, selection)) in
        sockets.iter_mut().zip(selections.iter().cycle()).enumerate()
    {
        poll.registry().register(socket, Token(number), Interest::READABLE)?;
        let first = rng.u64(stage.sent_by(stage.start + AGE_MIN)..=newest);
        clients.push((Follower::new(socket, selection.expect_from(first)), first, None));
    }
    thread::sleep(at.duration_since(Instant::now()));
    clients.iter_mut().try_for_each(|(client, first, _)| client.resume(numbering, *first))?;

    let (mut buffer, mut unfinished) = (vec![0; READ_BYTES], clients.len());
    while unfinished > 0 {
        poll.poll(&mut events, Some(TIMEOUT))?;
        ensure!(Instant::now() < stage.end + TIMEOUT, "{unfinished} resumes never ended");
        for Token(number) in events.iter().map(|event| event.token()) {
            let (client, _, live_at) = &mut clients[number];
            let was_owed = client.expected.next_number();
            // A short read has emptied the socket.
            while client.read(&mut buffer).context("a client that resumed")? > READ_BYTES / 2 {}
            let is_owed = client.expected.next_number();
            if live_at.is_none() && is_owed != was_owed {
                let (now, last) = (Instant::now(), client.expected.last_number);
                *live_at = (last >= stage.sent_by(now - LIVE_LAG_MAX)).then_some(now);
            }
            if was_owed.is_some() && (is_owed.is_none() || live_at.is_some() && !stays) {
                if !stays {
                    client.socket.write_all(b"UNSUB 1\r\n")?;
                }
                poll.registry().deregister(client.socket)?;
                unfinished -= 1;
            }
        }
    }
    Ok(clients.iter().map(|client| client.2.unwrap_or(stage.end)).max().unwrap_or(at))
}
