//! What a connection works with in a turn, and what it does with each thing that comes up.

use std::time::Instant;

use super::connection::Failure;
use super::importer::Importer;
use super::local_interest::LocalInterest;
use super::remote_interest::RemoteInterest;
use super::resume::Resume;
use super::stats::MountStats;
use crate::label::Label;
use crate::position::Stamp;
use crate::remote::Message;
use crate::ring::LossCause;
use crate::router::{LossNotice, POSITION_SUBJECT};

pub(super) struct Turn<'a> {
    pub(super) server_id: &'a str,
    pub(super) prefix: &'a Label,
    pub(super) stats: &'a MountStats,
    pub(super) interest: &'a LocalInterest,
    pub(super) importer: &'a mut Importer,
    pub(super) resume: &'a mut Resume,
    pub(super) now: Instant,
}

impl Turn<'_> {
    /// Returns false for a message that is discarded.
    #[inline]
    pub(super) fn import(&mut self, message: &Message<'_>, has_positions: bool) -> bool {
        let stamp = Stamp::parse(message.headers).filter(|_| has_positions);
        let is_message = message.label != POSITION_SUBJECT.as_bytes();
        match &stamp {
            Some(stamp) => self.resume.advance(stamp, is_message, (self.prefix, self.importer)),
            None => self.resume.bookmarks.see_unplaced(),
        }
        if let Some(stamp) = stamp.filter(|_| !is_message) {
            self.importer.note_progress(self.prefix, &stamp);
            return true;
        }
        let header_bytes = if stamp.is_some() { 0 } else { message.headers.len() };
        self.stats.messages.add(1);
        self.stats.bytes.add((message.label.len() + header_bytes + message.payload.len()) as u64);
        self.importer.push(self.prefix, message, stamp.as_ref())
    }

    pub(super) fn take_notice(&mut self, json: &[u8]) -> Result<(), Failure> {
        self.stats.notices.add(1);
        match serde_json::from_slice::<LossNotice<'_>>(json) {
            Ok(LossNotice { cause: LossCause::Slow, .. }) if self.resume.can_repair_lag() => {
                self.resume.see_lag();
                return Err(Failure::Lagged);
            }
            // To a client here, it would mean that its own resume was not whole.
            Ok(LossNotice { cause: LossCause::Expired, .. }) => {
                self.resume.announce((self.prefix, self.importer))
            }
            // The sub-broker's last values do not come up.
            Ok(LossNotice { cause: LossCause::Unkept, .. }) => {}
            Ok(notice) => self.importer.pass_on(self.prefix, notice),
            Err(_) => self.importer.announce_outage(self.prefix, None),
        }
        Ok(())
    }

    pub(super) fn conclude_resume(&mut self, remote_interest: &mut RemoteInterest) {
        if let Some(outcome) = remote_interest.take_outcome() {
            self.resume.conclude(outcome, (self.prefix, self.importer));
        }
    }
}
