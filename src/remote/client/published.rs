//! Which of a client's published messages its server is known to have taken.

/// Counts since the connection began.
#[derive(Clone, Copy, Default)]
pub(super) struct Published {
    queued: u64,
    before_last_ping: u64,
    confirmed: u64,
}

impl Published {
    #[inline]
    pub(super) fn add(&mut self) {
        self.queued += 1;
    }

    pub(super) fn see_ping(&mut self) {
        self.before_last_ping = self.queued;
    }

    /// Call when every PING has been answered.
    pub(super) fn confirm(&mut self) {
        self.confirmed = self.before_last_ping;
    }

    pub(super) fn unconfirmed(&self) -> u64 {
        self.queued - self.confirmed
    }
}
