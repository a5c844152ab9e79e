//! Whether a feed that first shows on a link that has returned may have begun while that was down.
//!
//! A peer replays its own feeds, unless the break outlasted the history. Of one that it imports, it
//! hears up to a second late, and loses what comes before this server's interest has got through.

use std::time::Duration;

use crate::position::{NAMING_TIME, Origin};

/// Its times are in nanoseconds since 1970, as are messages' times of receipt.
pub(in crate::link) struct Doubt {
    since_ns: u64,
    until_ns: u64,
    /// The peer is another process, whose own links may come up at any time.
    is_endless: bool,
    /// The peer replays nothing.
    has_outstayed: bool,
}

impl Doubt {
    const MARGIN_NS: u64 = NAMING_TIME.as_nanos() as u64;

    pub(super) fn new(
        now_ns: u64,
        silence: Duration,
        is_endless: bool,
        has_outstayed: bool,
    ) -> Self {
        let since_ns = now_ns.saturating_sub(silence.as_nanos() as u64 + Self::MARGIN_NS);
        Self { since_ns, until_ns: u64::MAX, is_endless, has_outstayed }
    }

    /// Call once the peer has acted on the resume.
    pub(in crate::link) fn end_resume(&mut self, now_ns: u64) {
        self.until_ns = self.until_ns.min(now_ns + Self::MARGIN_NS);
    }

    /// Takes the first that the link shows of a feed: a message, or else a position.
    pub(super) fn covers(&self, origin: &Origin<'_>, is_message: bool, is_imported: bool) -> bool {
        let is_start = is_message && origin.scale().is_first(origin.sequence);
        let is_early = origin.received_ns < self.until_ns;
        origin.received_ns >= self.since_ns
            && match is_imported {
                // Early on even its start proves nothing, since that may have come for another's sake.
                true => is_early || self.is_endless && !is_start,
                false => is_early && self.has_outstayed && !is_start,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn it_covers_the_break_with_a_margin_and_after_a_restart_all_but_a_start() {
        // The link was down from 100 to 110. Each is whether the peer is another process, whether
        // the break outlasted the history, and whether the peer imports the feed.
        let cases =
            [(false, false, true), (true, false, true), (true, true, false), (true, false, false)];
        for (received, sequence, is_message, expected) in [
            (96, 9, false, [false, false, false, false]),
            (98, 9, false, [true, true, true, false]),
            (112, 1, true, [true, true, false, false]),
            (114, 1, true, [false, false, false, false]),
            (114, 1, false, [false, true, false, false]),
            (999, 2, true, [false, true, false, false]),
        ] {
            let origin = Origin { numbering: b"f S", sequence, received_ns: received * SECOND };
            let covers = cases.map(|(is_another, has_outstayed, is_imported)| {
                let silence = Duration::from_secs(10);
                let mut doubt = Doubt::new(110 * SECOND, silence, is_another, has_outstayed);
                doubt.end_resume(110 * SECOND);
                doubt.covers(&origin, is_message, is_imported)
            });
            assert_eq!(covers, expected, "{received} {sequence} {is_message}");
        }
    }
}
