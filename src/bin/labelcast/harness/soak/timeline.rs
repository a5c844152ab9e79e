//! The rounds in which the large events happen. One cycle has them all.

use std::ops::Range;

pub const CYCLE_ROUNDS: u64 = 100;
/// By then the buffers have been full once, and the memory has been read since.
pub const WARM_UP_ROUNDS_MIN: u64 = CROWD_MEMORY.end + 5;

/// The greedy clients all stall, in every third cycle.
const FREEZE: Range<u64> = 2..60;
/// In the same cycles, the crowd is there, and for a part of that time the careless clients.
pub const CROWD: Range<u64> = FREEZE.start..FREEZE.end + 2;
pub const CARELESS: Range<u64> = 45..49;
/// The hub may hold memory for the crowd. Counting it would leave room for a large leak.
pub const CROWD_MEMORY: Range<u64> = CROWD.start..80;
const LEAF_DOWN: Range<u64> = 30..40;
const CONSUMER_AWAY: Range<u64> = 70..85;
/// Each of these has one twin down for its middle rounds.
const TWIN_ROUNDS: u64 = 10;
const TWIN_DOWN: Range<u64> = 3..6;
/// It shares no factor with the cycle, so that reloads come to meet every other event.
const RELOAD_ROUNDS: u64 = 23;

/// The round's place in three cycles.
pub fn phase(round: u64) -> u64 {
    round % (3 * CYCLE_ROUNDS)
}

/// For how many more rounds the greedy clients are to stall, if they are.
pub fn freeze(round: u64) -> Option<u64> {
    let phase = phase(round);
    FREEZE.contains(&phase).then(|| FREEZE.end - phase)
}

pub fn is_leaf_down(round: u64) -> bool {
    LEAF_DOWN.contains(&(round % CYCLE_ROUNDS))
}

pub fn twin_down(round: u64) -> Option<usize> {
    TWIN_DOWN.contains(&(round % TWIN_ROUNDS)).then_some((round / TWIN_ROUNDS % 2) as usize)
}

pub fn is_consumer_away(round: u64) -> bool {
    CONSUMER_AWAY.contains(&(round % CYCLE_ROUNDS))
}

pub fn reloads(round: u64) -> bool {
    (round + 1).is_multiple_of(RELOAD_ROUNDS)
}
