//! What each regular client is, and what it does in each round.

use fastrand::Rng;
use labelcast::tooling::load::policy::Policy;

use super::client::{Habit, Role, SoakClient};
use super::timeline;

/// Each is one in this many, for a client in a round.
const LEAVE_ODDS: u32 = 200;
const CHANGE_ODDS: u32 = 25;
const STALL_ODDS: u32 = 300;
const GREEDY_STALL_ODDS: u32 = 60;
/// Long enough, at times, to fill the kernel's buffers and then the server's.
const STALL_ROUNDS_MAX: u64 = 60;

pub enum Action {
    Nothing,
    Change,
    Stall {
        rounds: u64,
    },
    /// It reads once, and stays stalled.
    ReadOnce,
    Wake,
    Leave,
}

/// The first slots are for greedy clients: enough that together they can fill the total buffer.
pub fn role(slot: usize, slots: usize) -> Role {
    let policies = [Policy::Drop, Policy::Disconnect, Policy::Conflate, Policy::Drop];
    let is_greedy = slot < 9 + slots / 64;
    let is_on_leaf = !is_greedy && slot.is_multiple_of(9);
    let policy = policies[slot % policies.len()];
    let skips_quotes = policy == Policy::Conflate && (slot / policies.len()).is_multiple_of(2);
    Role { policy, habit: Habit::Regular, is_greedy, skips_quotes, is_on_leaf }
}

/// Whether its changes may race messages. The others' are in force before the next is sent: a
/// leaf's take effect on two servers, and a greedy client's would blur its count of losses.
pub fn races(role: Role) -> bool {
    !role.is_on_leaf && !role.is_greedy
}

pub fn next_action(slot: usize, client: &SoakClient, round: u64, rng: &mut Rng) -> Action {
    let is_greedy = client.role.is_greedy;
    let mut one_in = |odds| rng.u32(..odds) == 0;
    // The first client always keeps up with everything, whatever the others do.
    if slot == 0 {
        Action::Nothing
    } else if let Some(rounds) = timeline::freeze(round).filter(|_| is_greedy) {
        if client.stalled_until.is_some_and(|until| until >= round + rounds) {
            Action::Nothing
        } else {
            Action::Stall { rounds }
        }
    } else if client.stalled_until.is_some_and(|until| until <= round) {
        Action::Wake
    } else if one_in(LEAVE_ODDS) {
        Action::Leave
    } else if client.stalled_until.is_some() {
        Action::Nothing
    } else if one_in(if is_greedy { GREEDY_STALL_ODDS } else { STALL_ODDS }) {
        Action::Stall { rounds: rng.u64(1..=STALL_ROUNDS_MAX) }
    } else if one_in(CHANGE_ODDS) && !client.model.is_behind {
        // One that is still behind would end a subscription whose losses are not yet known.
        Action::Change
    } else {
        Action::Nothing
    }
}
