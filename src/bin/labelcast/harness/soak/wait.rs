//! Waits that end: with success, with a signal, or when the server has had long enough.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::client::{Client, Endpoint, Error, Wait};
use crate::signals;

/// The longest that one attempt should block.
pub const TICK: Duration = Duration::from_millis(50);
/// Only a failing soak waits this long, however busy the host is. After a client's stall, TCP may
/// wait for up to two minutes before it sends again what that client's kernel has dropped.
const WAIT_MAX: Duration = Duration::from_secs(150);
/// An attempt that took longer was held up, and the servers probably with it.
const CHARGE_MAX: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(5);

/// Repeats an attempt, which blocks for a while, until it returns true. Returns false if it never
/// does.
pub fn try_until(mut attempt: impl FnMut() -> Result<bool>) -> Result<bool> {
    let mut waited = Duration::ZERO;
    while waited < WAIT_MAX {
        signals::check()?;
        let began = Instant::now();
        if attempt()? {
            return Ok(true);
        }
        waited += began.elapsed().min(CHARGE_MAX);
    }
    Ok(false)
}

/// The same, but fails if it never does.
pub fn until(what: &str, attempt: impl FnMut() -> Result<bool>) -> Result<()> {
    ensure!(try_until(attempt)?, "gave up waiting until {what}");
    Ok(())
}

/// Repeats a call that does not block until it succeeds, or else gives its last error.
pub fn retry<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let mut outcome = call();
    try_until(|| {
        if outcome.is_err() {
            thread::sleep(PAUSE);
            outcome = call();
        }
        Ok(outcome.is_ok())
    })?;
    outcome
}

/// A client that blocks for a [`TICK`] at a time. The library allows a handshake only a few
/// seconds, which a busy host may overrun.
pub fn connect(server: &Endpoint, name: &str) -> Result<Client> {
    let mut client = retry(|| match Client::connect(server, name) {
        Err(late @ Error::TimedOut) => Err(late.into()),
        outcome => Ok(outcome),
    })??;
    client.set_wait(Wait::UpTo(TICK))?;
    Ok(client)
}

/// Returns once the server has acted on all that a blocking client has queued.
pub fn flush(client: &mut Client) -> Result<()> {
    client.ping();
    until("a PING is answered", || {
        client.send()?;
        client.receive()?;
        while client.next_message()?.is_some() {}
        Ok(!client.awaits_pong())
    })
}
