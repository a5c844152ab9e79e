//! Holds the handshakes that a reload finds under way to its new settings.

use super::LinkAgent;
use super::pending::PendingLink;
use crate::auth::{Admission, Login, Origin, Revocation, Security};
use crate::link::handshake::Failure;

impl LinkAgent {
    pub(super) fn admission(&self, link: &PendingLink) -> Admission {
        let (port, transport) = (link.handshake.port, &link.transport);
        let Some((dialler, peer)) = &link.dial else {
            return Admission::new(
                Origin::Accepted(port.into()),
                link.handshake.login(),
                transport,
            );
        };
        let url = Box::new(self.diallers.get(dialler).map_or(peer, |it| &it.endpoint).clone());
        let origin = Origin::Dialled { port, url, certified_host: peer.host.clone() };
        Admission::new(origin, Login::from(peer.credentials()), transport)
    }

    pub(super) fn follow_reload(&mut self, security: &Security) {
        if std::mem::replace(&mut self.generation, security.generation) == security.generation {
            return;
        }
        self.follow_feeds();
        for id in self.pending.ids() {
            self.step(id, |agent, link| Ok(agent.review(link, security)?));
        }
    }

    /// For a handshake that is over, and that began with the authorities of earlier settings.
    pub(super) fn check_certificate(&self, link: &PendingLink) -> Result<(), Failure> {
        if link.generation != self.generation {
            self.context.security.load().review_certificate(&self.admission(link))?;
        }
        Ok(())
    }

    fn review(&self, link: &mut PendingLink, security: &Security) -> Result<(), Revocation> {
        let admission = self.admission(link);
        let will_encrypt = link.dial.as_ref().is_some_and(|(_, peer)| peer.requires_tls);
        if !will_encrypt {
            security.review_encryption(&admission)?;
        }
        if link.dial.is_some() && security.review_login(&admission)?.is_some() {
            // To dial again is quicker than bcrypt.
            return Err(Revocation::OwnCredentials);
        }
        link.handshake.handle_reload();
        Ok(())
    }
}
