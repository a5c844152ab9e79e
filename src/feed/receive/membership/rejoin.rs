//! Keeps each line on the interface that a fresh start would choose.
//!
//! A membership survives its interface going down and up, but belongs to the interface's index. One
//! that is deleted and made again is another interface, and so is one that a route now prefers.

use super::joined::JoinedLine;
use super::ports::Ports;
use super::{Memberships, apply};
use crate::feed::receive::Change;
use crate::supervisor::Supervisor;
use crate::sys::udp;

/// `deleted` are the interfaces that have gone since the last call. Returns whether a join failed
/// although its interface is there. No notification may follow, so it must be retried on a timer.
pub(super) fn follow_interfaces(
    memberships: &mut Memberships,
    deleted: &[u32],
    supervisor: &Supervisor,
) -> bool {
    // These go first: closing one leaves the group on whatever has its index by then.
    leave_deleted(memberships, deleted, supervisor);
    join_new(memberships, supervisor)
}

fn leave_deleted(memberships: &mut Memberships, deleted: &[u32], supervisor: &Supervisor) {
    for joined in &mut memberships.joined {
        for state in joined.lines.iter_mut().filter(|state| state.socket.is_some()) {
            if !state.interface_index.is_some_and(|index| deleted.contains(&index)) {
                continue;
            }
            let (feed, line) = (joined.stats.clone(), state.line);
            let change = Change::Socket { feed, line, input: Box::default() };
            if apply(&memberships.threads[joined.thread], change, supervisor).is_ok() {
                (state.socket, state.bypass) = (None, None);
                tracing::warn!(
                    feed = joined.feed.name(),
                    line = line.name(),
                    "a feed's line has lost its interface; it is joined again when there is one"
                );
            }
        }
    }
}

fn needs_socket(state: &JoinedLine) -> bool {
    let current = || udp::current_interface(&state.endpoint);
    match (&state.socket, state.interface_index) {
        (None, _) => !current().is_err_and(|error| error.is_missing_interface()),
        (Some(_), Some(index)) => matches!(current(), Ok(Some(to)) if to != index),
        (Some(_), None) => false,
    }
}

/// A line that moves joins before it leaves, and its receiver empties the old socket in between.
fn join_new(memberships: &mut Memberships, supervisor: &Supervisor) -> bool {
    if !memberships.joined.iter().flat_map(|joined| &joined.lines).any(needs_socket) {
        return false;
    }
    let mut must_retry = false;
    let feeds: Vec<_> = memberships.joined.iter().map(|joined| joined.feed.clone()).collect();
    let mut ports = Ports::new(&feeds, memberships);
    for joined in &mut memberships.joined {
        for state in joined.lines.iter_mut().filter(|state| needs_socket(state)) {
            let (name, line) = (joined.feed.name(), state.line);
            let outcome =
                JoinedLine::open(&joined.feed, line, &state.endpoint, memberships.buffer_bytes)
                    .and_then(|mut new| {
                        ports.check_line(&joined.feed, &state.endpoint)?;
                        ports.connect(&joined.feed, &mut new, joined.thread)?;
                        let (feed, input) = (joined.stats.clone(), Box::new(new.input()));
                        let change = Change::Socket { feed, line, input };
                        apply(&memberships.threads[joined.thread], change, supervisor).map(|()| new)
                    });
            match outcome {
                Ok(new) => {
                    (state.socket, state.interface_index) = (new.socket, new.interface_index);
                    (state.bypass, state.is_logged_failing) = (new.bypass, false);
                    joined.stats.counters.lines[line as usize].rejoins.add(1);
                    tracing::info!(
                        feed = name,
                        line = line.name(),
                        "a feed's line is joined again"
                    );
                }
                Err(error) => {
                    must_retry = true;
                    if !std::mem::replace(&mut state.is_logged_failing, true) {
                        tracing::warn!(%error, "cannot join a feed's line again yet");
                    }
                }
            }
        }
    }
    must_retry
}
