//! Whether a connection is part of a loop, and when it has waited long enough to find out.

use std::time::{Duration, Instant};

use crate::link::Probe;

/// The check lasts this many round trips to the sub-broker, on top of its least time.
const ROUND_TRIPS: u32 = 8;
const EXTRA_MAX: Duration = Duration::from_secs(2);
/// And this much longer while a probe of the sub-broker's own is here.
const EXTRA_WHILE_PROBED: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum State {
    /// The trial probe is on its way to the sub-broker.
    Opening {
        began: Instant,
        least: Duration,
    },
    /// It has until then to come back.
    Waiting {
        ends: Instant,
    },
    Passed,
}

pub(super) struct LoopCheck {
    state: State,
    probe_name: String,
    id_below: String,
    probes_from_below: usize,
    has_probe_returned: bool,
    is_probe_refused: bool,
}

impl LoopCheck {
    pub(super) fn new(probe_name: String, id_below: &str, least: Duration, now: Instant) -> Self {
        Self {
            state: State::Opening { began: now, least },
            // A server that mounts itself.
            has_probe_returned: Probe::is_from(probe_name.as_bytes(), id_below),
            probe_name,
            id_below: id_below.to_owned(),
            probes_from_below: 0,
            is_probe_refused: false,
        }
    }

    pub(super) fn has_passed(&self) -> bool {
        matches!(self.state, State::Passed)
    }

    pub(super) fn has_found_loop(&self) -> bool {
        self.has_probe_returned || self.is_probe_refused && self.probes_from_below > 0
    }

    /// Takes a probe that has arrived at this server, or has gone.
    pub(super) fn see_probe(&mut self, name: &[u8], begins: bool) {
        self.has_probe_returned |= name == self.probe_name.as_bytes();
        if Probe::is_from(name, &self.id_below) {
            let count = self.probes_from_below;
            self.probes_from_below = if begins { count + 1 } else { count - 1 };
        }
    }

    /// Takes the words of a permissions violation, which quote the subject.
    pub(super) fn see_violation(&mut self, words: &str) {
        self.is_probe_refused |= words.contains(&self.probe_name);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let State::Waiting { ends } = self.state else { return None };
        Some(if self.probes_from_below > 0 { ends + EXTRA_WHILE_PROBED } else { ends })
    }

    /// Returns whether the check has been passed just now.
    pub(super) fn advance(&mut self, is_probe_below: bool, now: Instant) -> bool {
        if let State::Opening { began, least } = self.state
            && is_probe_below
        {
            let extra = ((now - began) * ROUND_TRIPS).min(EXTRA_MAX);
            self.state = State::Waiting { ends: now + least + extra };
        }
        let passes = self.deadline().is_some_and(|ends| now >= ends);
        if passes {
            self.state = State::Passed;
        }
        passes
    }
}
