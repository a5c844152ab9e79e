//! Whether a feed that first shows on a link that has returned may have begun while that was down.
//!
//! A peer knows so of its own feeds. Of one that it imports, it hears up to a second late, and
//! loses what comes before this server's interest has reached the feed.

use std::time::Duration;

use crate::position::{NAMING_TIME, Origin};

/// Its times are in nanoseconds since 1970, as are messages' times of receipt.
pub(in crate::link) struct Doubt {
    since_ns: u64,
    until_ns: u64,
    /// The peer is another process, whose own links may come up at any time.
    is_endless: bool,
}

impl Doubt {
    const MARGIN_NS: u64 = NAMING_TIME.as_nanos() as u64;

    pub(super) fn new(now_ns: u64, silence: Duration, is_endless: bool) -> Self {
        let since_ns = now_ns.saturating_sub(silence.as_nanos() as u64 + Self::MARGIN_NS);
        Self { since_ns, until_ns: u64::MAX, is_endless }
    }

    /// Call once the peer has acted on the resume.
    pub(in crate::link) fn end_resume(&mut self, now_ns: u64) {
        self.until_ns = self.until_ns.min(now_ns + Self::MARGIN_NS);
    }

    /// Takes the first that the link shows of a feed: a message, or else a position.
    pub(super) fn covers(&self, origin: &Origin<'_>, is_message: bool) -> bool {
        let is_start = is_message && origin.scale().is_first(origin.sequence);
        // Early on even its start proves nothing, since that may have come for another's sake.
        origin.received_ns >= self.since_ns
            && (origin.received_ns < self.until_ns || self.is_endless && !is_start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn it_covers_the_break_with_a_margin_and_all_but_a_start_after_a_restart() {
        // The link was down from 100 to 110.
        for (received, sequence, is_message, expected) in [
            (96, 9, false, [false, false]),
            (98, 9, false, [true, true]),
            (112, 1, true, [true, true]),
            (114, 1, true, [false, false]),
            (114, 1, false, [false, true]),
            (999, 2, true, [false, true]),
        ] {
            let origin = Origin { numbering: b"f S", sequence, received_ns: received * SECOND };
            let covers = [false, true].map(|is_endless| {
                let mut doubt = Doubt::new(110 * SECOND, Duration::from_secs(10), is_endless);
                doubt.end_resume(110 * SECOND);
                doubt.covers(&origin, is_message)
            });
            assert_eq!(covers, expected, "{received} {sequence} {is_message}");
        }
    }
}
