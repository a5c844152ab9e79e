//! Puts new users and certificates in force, and closes the connections that they would not admit.
//! The slow checks run on the thread that reloads, so they delay no client.

use std::collections::HashSet;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use crossbeam::channel;

use super::Engine;
use super::commands::Command;
use crate::auth::{Admission, Revocation, Security};
use crate::error::Error;
use crate::link::LinkId;
use crate::ring::Slot;

/// A connection that is being closed may already do nothing, so a reload need not wait for ever.
const CLOSING_WAIT_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ConnectionId {
    Client(Slot),
    Link(LinkId),
}

/// The admission tells a connection from a later one in its slot.
pub(super) type Admitted = (ConnectionId, Arc<Admission>);

impl Engine {
    pub(super) fn replace_security(&self, security: Security) -> Result<(), Error> {
        let security = Arc::new(security);
        {
            let _no_turn = security.turn_lock.write().unwrap_or_else(PoisonError::into_inner);
            self.shared.security.store(Arc::clone(&security));
        }
        self.shared.note_security();
        self.acceptors.iter().for_each(|waker| _ = waker.wake());
        let (control, supervisor) = (&self.shared.control, &self.shared.supervisor);

        let mut open = control.ask(supervisor, |done| Command::ListAdmissions { done })?;
        // What is plain to see does not wait for bcrypt.
        self.close_failing(&mut open, |admission| {
            security.review_encryption(admission)?;
            security.review_page(admission)?;
            security.review_login(admission).map(drop)
        });
        // A user has one password, so one check settles all of its connections.
        let mut checked = HashSet::new();
        self.close_failing(&mut open, |admission| {
            security.review_certificate(admission)?;
            let user = || (admission.listener(), admission.login.user().map(str::to_owned));
            if let Some(check) = security.review_login(admission)?
                && !(checked.insert(user()) && check.run())
            {
                return Err(Revocation::Credentials);
            }
            security.review_login(admission).map(drop)
        });
        control.ask(supervisor, |done| Command::RenewPermissions { done })
    }

    fn close_failing(
        &self,
        open: &mut Vec<Admitted>,
        mut review: impl FnMut(&Admission) -> Result<(), Revocation>,
    ) {
        let (closed, all_closed) = channel::bounded(0);
        open.retain(|admitted| {
            let Err(revocation) = review(&admitted.1) else { return true };
            let (admitted, closed) = (admitted.clone(), closed.clone());
            self.shared.control.send(Command::Revoke { admitted, revocation, closed });
            false
        });
        drop(closed);
        _ = all_closed.recv_timeout(CLOSING_WAIT_MAX);
    }
}
