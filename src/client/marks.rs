//! Keeps a detached client's messages in order across the two paths.
//!
//! While a client is detached, a [mark](Mark) precedes each frame in its rings, and a round ends
//! with a mark for the head of each track. What lies before a mark is replayed first.

use std::ops::ControlFlow;

use crate::ring::{Mark, Reader, Report};

#[derive(Default)]
pub(super) struct Marks {
    /// These come before anything more of the rings.
    pub(super) owed: Vec<Mark>,
    /// These come at the end of the round.
    pub(super) heads: Vec<Mark>,
}

impl Marks {
    /// As [`Reader::report`], but it keeps the marks, and a round is over only after its heads.
    pub(super) fn report(
        &mut self,
        reader: &mut Reader,
        mut report: impl FnMut(Report<'_>),
    ) -> ControlFlow<bool> {
        let step = reader.report(|next| match next {
            Report::Mark(mark) => self.owed.push(mark),
            other => report(other),
        });
        if step == ControlFlow::Break(true) && !self.heads.is_empty() {
            self.owed.append(&mut self.heads);
            return ControlFlow::Continue(());
        }
        step
    }
}
