//! Logs a line that has gone silent, with the likely cause.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::joined::{JoinedFeed, JoinedLine};
use crate::sys::deadline::Deadline;
use crate::sys::reverse_path::{self, ReversePathFilter};

/// Logs the lines that have fallen silent or have come back. Returns when to look next.
pub(super) fn watch(joined: &mut JoinedFeed, now: Instant) -> Deadline {
    let mut due = Deadline::default();
    let max_silence = joined.feed.max_silence;
    if max_silence.is_zero() {
        return due;
    }
    for state in &mut joined.lines {
        let counters = &joined.stats.counters.lines[state.line as usize];
        let (feed, line) = (joined.feed.name(), state.line.name());
        if state.is_logged_silent {
            if counters.is_silent.load(Relaxed) {
                continue;
            }
            state.is_logged_silent = false;
            tracing::info!(feed, line, "a feed's line is heard again");
        }
        let deadline = counters.last_received().unwrap_or(joined.since) + max_silence;
        if now < deadline {
            due.bring_forward(Some(deadline));
        } else {
            state.is_logged_silent = true;
            counters.is_silent.store(true, Relaxed);
            let advice = match likely_filter(state, counters.last_received().is_some()) {
                Some(ReversePathFilter { problem, cure, .. }) => format!("{problem}; {cure}"),
                None => "check its sender, its interface and the firewall".to_owned(),
            };
            state.filter_drops = reverse_path::drops();
            tracing::warn!(
                feed,
                line,
                address = %state.endpoint.address,
                max_silence = %humantime::format_duration(max_silence),
                "a feed's line is silent; {advice}"
            );
        }
    }
    due
}

fn likely_filter(line: &JoinedLine, has_received: bool) -> Option<ReversePathFilter> {
    // A sender whose datagrams arrived has passed the filter, so suspect it only after new drops.
    let is_untried = !has_received || line.endpoint.source.is_some();
    ReversePathFilter::on(&line.endpoint).filter(|filter| {
        filter.lacks_route && is_untried || reverse_path::drops() > line.filter_drops
    })
}
