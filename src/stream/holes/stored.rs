//! The holes in a stream's log: adding one, keeping them within a limit, and telling of them.

use super::notices::Notices;
use crate::stream::store::{self, Hole};

/// The value of `LC-Loss` for the message `seq`, to a consumer whose last was `previous`.
///
/// Nothing says where within a merged hole its parts lay. So each message there is told that one
/// may be just before it, and the message that ends the hole is told the amounts.
pub(in crate::stream) fn told_between(
    log: &store::Stream,
    previous: u64,
    seq: u64,
) -> Option<Vec<u8>> {
    let mut notices = Notices::default();
    for hole in log.holes_from(previous.saturating_add(1)).take_while(|hole| hole.first <= seq) {
        notices.push_json(hole.notices, hole.last <= seq);
    }
    (!notices.is_empty()).then(|| notices.json())
}

/// Puts notices before the next message, after any that are there.
pub(super) fn append(
    log: &mut store::Stream,
    new: &Notices,
    bytes_max: usize,
) -> store::Result<()> {
    let (last, mut notices) = (log.totals().last_seq + 1, Notices::default());
    let there = log.holes_from(last).next().inspect(|hole| notices.push_json(hole.notices, true));
    let first = there.map_or(last, |hole| hole.first);
    new.iter().for_each(|notice| notices.push(notice.clone()));
    log.put_hole(Hole { first, last, notices: &notices.json() })?;
    // If the disk fails now, the next hole tries again.
    while log.hole_bytes() > bytes_max && merge_closest(log).unwrap_or(false) {}
    Ok(())
}

/// Merges a quarter of the holes into the ones before them, which puts the fewest messages in
/// doubt. Returns whether there were any.
fn merge_closest(log: &mut store::Stream) -> store::Result<bool> {
    let first_seq = log.totals().first_seq;
    let ends: Vec<_> = log.holes_from(0).map(|hole| (hole.first, hole.last)).collect();
    let cost = |index: usize| match ends[index] {
        (_, last) if last < first_seq => 0,
        (first, _) => first - ends[index - 1].1,
    };
    let mut joined: Vec<_> = (1..ends.len()).collect();
    joined.sort_by_key(|&index| cost(index));
    joined.truncate(joined.len().div_ceil(4));
    joined.sort_unstable();
    for run in joined.chunk_by(|a, b| a + 1 == *b) {
        let (first, last) = (ends[run[0] - 1].0, ends[run[run.len() - 1]].1);
        let mut notices = Notices::default();
        for hole in log.holes_from(first).take(run.len() + 1) {
            notices.push_json(hole.notices, true);
        }
        notices.forget_numbers();
        log.put_hole(Hole { first, last, notices: &notices.json() })?;
    }
    Ok(!joined.is_empty())
}
