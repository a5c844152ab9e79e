//! Keeps the grounds on which each connection was let in, and closes those that a reload revokes.

use std::convert::Infallible;
use std::sync::Arc;

use crossbeam::channel::Sender;

use super::Control;
use crate::auth::{Admission, Revocation};
use crate::engine::commands::WorkerCommand;
use crate::engine::revocation::{Admitted, ConnectionId};
use crate::link::agent::LinkCommand;
use crate::nats;
use crate::ring::Slot;

pub(super) struct AdmissionRecord {
    pub(super) admission: Arc<Admission>,
    /// The reload waits until the channel is dropped, with this record.
    pub(super) revoked: Option<(Revocation, Sender<Infallible>)>,
}

impl Control {
    pub(super) fn record_admission(&mut self, id: ConnectionId, admission: Arc<Admission>) {
        self.admissions.insert(id, AdmissionRecord { admission, revoked: None });
    }

    pub(super) fn list_admissions(&self) -> Vec<Admitted> {
        let valid = self.admissions.iter().filter(|(_, record)| record.revoked.is_none());
        valid.map(|(&id, record)| (id, Arc::clone(&record.admission))).collect()
    }

    pub(super) fn revoke(
        &mut self,
        (id, admission): Admitted,
        revocation: Revocation,
        closed: Sender<Infallible>,
    ) {
        let record = self.admissions.get_mut(&id);
        let Some(record) = record.filter(|it| Arc::ptr_eq(&it.admission, &admission)) else {
            return;
        };
        record.revoked = Some((revocation, closed));
        match id {
            ConnectionId::Client(slot) => self.close_client(slot, revocation),
            ConnectionId::Link(id) => {
                self.handle_link_command(LinkCommand::Close { id, cause: revocation.cause() });
            }
        }
    }

    /// In one line, since the log suppresses most of the lines of a crowd.
    pub(super) fn log_revoked_users(&mut self) {
        let counts = std::mem::take(&mut self.revoked_users).into_iter();
        let users: Vec<_> = counts.map(|(user, count)| format!("{user} ({count})")).collect();
        if !users.is_empty() {
            tracing::warn!(users = users.join(", "), "a reload closed clients of these users");
        }
    }

    fn close_client(&mut self, slot: Slot, revocation: Revocation) {
        if let Some(user) = self.connections.get(&slot).and_then(|it| it.stats.user.clone()) {
            *self.revoked_users.entry(user).or_default() += 1;
        }
        // It stays until its last changes are made, and they must bring it nothing.
        self.registry.set_permissions(slot, self.shared.security.load().access.no_permissions());
        // Libraries give up after an error, but after a silent end they come back with TLS.
        let is_refused = revocation == Revocation::Credentials;
        let closing_line = if is_refused { nats::AUTHORIZATION_VIOLATION } else { b"" }.to_vec();
        self.send_to_worker(slot, WorkerCommand::Close { slot, closing_line });
    }
}
