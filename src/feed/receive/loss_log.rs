//! Logs what the feeds have lost. Receivers only count it.

use std::sync::Arc;

use crate::feed::FeedStats;

/// Messages in gaps that were not queued, resets, two counts of the kernel's drops, holes given up early, and two kinds
/// of bad frame.
type Totals = [u64; 7];

/// The feeds, each with its totals as they were last logged.
#[derive(Default)]
pub(crate) struct LossLog(Vec<(Arc<FeedStats>, Totals)>);

impl LossLog {
    pub(crate) fn log_increases(&mut self, feeds: Vec<Arc<FeedStats>>) {
        let logged = std::mem::take(&mut self.0);
        for feed in feeds {
            let counters = &feed.counters;
            let gaps = counters.recent_gaps.take();
            let totals = [
                &counters.recent_gaps.unqueued_messages,
                &counters.resets,
                &counters.kernel_drops,
                &counters.never_came,
                &counters.reorder_overflows,
                &counters.bad_checksums,
                &counters.bad_headers,
            ]
            .map(|counter| counter.get());
            let before =
                logged.iter().find(|old| Arc::ptr_eq(&old.0, &feed)).map_or([0; 7], |old| old.1);
            let [messages, resets, kernel_drops, never_came, overflows, bad_checksums, bad_headers] =
                std::array::from_fn(|index| totals[index].wrapping_sub(before[index]));
            if never_came > 0 {
                tracing::warn!(
                    feed = feed.name,
                    datagrams = never_came,
                    "the kernel kept datagrams from a feed; look for lost fragments, or a firewall"
                );
            }
            let overflowed = (kernel_drops > never_came).then_some(kernel_drops);
            for gap in &gaps {
                let place = Some((gap.session.as_str(), gap.first));
                log_gap(&feed.name, place, gap.messages, overflowed, overflows > 0);
            }
            if messages > 0 || gaps.is_empty() && overflowed.is_some() {
                log_gap(&feed.name, None, messages, overflowed, overflows > 0);
            }
            if bad_checksums > 0 || bad_headers > 0 {
                tracing::warn!(
                    feed = feed.name,
                    bad_checksums,
                    bad_headers,
                    "a feed has damaged frames; check its link, or if its sender is on this \
                     machine, run ethtool -K INTERFACE tx off there"
                );
            }
            if resets > 0 {
                tracing::info!(feed = feed.name, resets, "a feed's sender began again");
            }
            self.0.push((feed, totals));
        }
    }
}

/// `place` is the session and the first number. It is unknown for gaps that came faster than they
/// were logged, and for drops that no later number has shown.
fn log_gap(
    feed: &str,
    place: Option<(&str, u64)>,
    messages: u64,
    kernel_drops: Option<u64>,
    has_given_up: bool,
) {
    let (session, first) = place.unzip();
    macro_rules! warn {
        ($text:literal) => {
            tracing::warn!(feed, session, first, messages, kernel_drops, $text)
        };
    }
    if kernel_drops.is_some() {
        warn!("a feed overflowed its socket; raise its buffer, or give it a core of its own");
    } else if has_given_up {
        warn!("too much of a feed waited for holes; raise reorder_buffer, or lower gap_wait");
    } else {
        warn!("a feed has a gap; look for loss upstream");
    }
}
