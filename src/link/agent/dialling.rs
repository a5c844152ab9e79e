//! Opens the connections that diallers are due to make.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::dialler::{Dialler, State};
use super::{DiallerId, LinkAgent, LinkEvent, LinkId};
use crate::link::handshake::Failure;
use crate::supervisor::lock;

impl LinkAgent {
    /// Returns when the next is due.
    pub(super) fn dial_due(&mut self, now: Instant) -> Option<Instant> {
        let due_at = |dialler: &Dialler| match dialler.state {
            State::Due(due) | State::Idle(due) => Some(due),
            _ => None,
        };
        let due = self.diallers.iter().filter(|(_, it)| due_at(it).is_some_and(|due| due <= now));
        for id in due.map(|(&id, _)| id).collect::<Vec<_>>() {
            if let Err(error) = self.dial(id, now) {
                self.dial_failed(id, Failure::because(error));
            }
        }
        self.diallers.retain(|_, dialler| dialler.state != State::Retired);
        *lock(&self.context.stats.dialling) =
            self.diallers.values().filter_map(Dialler::describe).collect();
        self.diallers.values().filter_map(due_at).min()
    }

    pub(super) fn resolved(&mut self, id: DiallerId, addresses: io::Result<Vec<SocketAddr>>) {
        let Some(dialler) = self.diallers.get_mut(&id) else { return };
        match addresses {
            Ok(addresses) => {
                dialler.addresses = addresses.into_iter().rev().collect();
                dialler.state = State::Due(Instant::now());
            }
            Err(error) => self.dial_failed(id, Failure::because(error)),
        }
    }

    pub(super) fn dial_failed(&mut self, id: DiallerId, failure: Failure) {
        let (Some(dialler), now) = (self.diallers.get_mut(&id), Instant::now()) else { return };
        match failure {
            Failure::Duplicate(link) => dialler.rely_on(link, now),
            // The name may stand for the other members too.
            Failure::Ourselves if !dialler.addresses.is_empty() => dialler.state = State::Due(now),
            Failure::Ourselves if dialler.is_named() => dialler.idle(now),
            Failure::Ourselves => dialler.state = State::Retired,
            Failure::Closed => {
                dialler.fail("it closed the connection; its log may say why".into(), false, now);
            }
            Failure::GuessedTls => {
                (dialler.has_guessed_wrong, dialler.state) = (true, State::Due(now));
            }
            Failure::Tls(cause) => dialler.fail(cause, true, now),
            Failure::Refused { cause, .. } => dialler.fail(cause, false, now),
        }
    }

    /// Has those dial again that relied on a link, or on a handshake, that is over.
    pub(super) fn redial(&mut self, link: LinkId, pause: Option<Duration>) {
        let now = Instant::now();
        self.diallers.values_mut().for_each(|dialler| dialler.link_ended(link, pause, now));
    }

    fn dial(&mut self, id: DiallerId, now: Instant) -> io::Result<()> {
        let Some(dialler) = self.diallers.get_mut(&id) else { return Ok(()) };
        if let Some(link) = dialler.expected_id.take().and_then(|id| self.members.route_to(&id)) {
            dialler.rely_on(link, now);
            return Ok(());
        }
        dialler.state = State::Busy;
        let Some(address) = dialler.addresses.pop().or(dialler.target().address()) else {
            let (target, mailbox) = (dialler.target().clone(), self.mailbox.clone());
            let resolve = move || {
                mailbox.send(LinkEvent::Resolved { dialler: id, addresses: target.resolve() });
            };
            self.resolvers.retain(|thread| !thread.is_finished());
            self.resolvers.push(self.context.supervisor.spawn("lc-resolver", resolve)?);
            return Ok(());
        };
        let port = dialler.port;
        let mut peer = self.context.security.load().links.dial_as(port, &dialler.endpoint);
        peer.host = dialler.certified_host();
        let may_guess_tls = !std::mem::take(&mut dialler.has_guessed_wrong);
        self.connect(port, address, (id, peer), may_guess_tls)
    }
}
