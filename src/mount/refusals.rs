//! What a sub-broker has refused in one turn. It is reported once, however much there is.

use std::fmt::Display;

use super::turn::Turn;

#[derive(Default)]
pub(super) struct Refusals {
    count: u64,
    first: Option<String>,
    is_loss: bool,
}

impl Refusals {
    /// What permissions keep from the mount is not lost. What a limit keeps from it is.
    pub(super) fn add(&mut self, why: impl Display, is_forbidden: bool) {
        self.count += 1;
        self.first.get_or_insert_with(|| why.to_string());
        self.is_loss |= !is_forbidden;
    }

    pub(super) fn report(&mut self, turn: &mut Turn<'_>) {
        let Self { count, first: Some(why), is_loss } = std::mem::take(self) else { return };
        turn.stats.refusals.add(count);
        let (mount, more) = (turn.prefix.as_str(), (count > 1).then(|| count - 1));
        tracing::warn!(mount, why, more, "a sub-broker refused a subscription");
        if is_loss {
            turn.importer.announce_outage(turn.prefix, None);
            turn.importer.commit();
        }
    }
}
