//! A link's socket until its [`Handshake`] is over: feeds that, and carries out what it asks for.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use super::{DiallerId, LinkAgent};
use crate::auth::{Outcome, PendingLogin, Port};
use crate::link::LinkId;
use crate::link::handshake::{Action, Failure, Handshake};
use crate::link::stats::LinkKind;
use crate::net::{Accepted, ConnectionPermit, Endpoint, Progress, Transport};

/// Past this much input the handshake sees each read, so that it can refuse a line that is too long.
const UNPARSED_BYTES_MAX: usize = 64 << 10;

pub(super) struct PendingLink {
    pub id: LinkId,
    pub transport: Transport,
    pub address: SocketAddr,
    pub handshake: Handshake,
    /// If this end dialled: who did, and with which credentials and trust.
    pub dial: Option<(DiallerId, Endpoint)>,
    /// The other members' addresses that an accepted leaf was greeted with.
    pub leaf_urls: BTreeSet<String>,
    /// Whether a route's first `INFO` said where this server's clients and leaves connect.
    pub has_our_addresses: bool,
    /// That of the settings with which it began.
    pub generation: u64,
    deadline: Instant,
    may_guess_tls: bool,
    /// When a hub that is still silent is taken to begin with TLS.
    tls_guess: Option<Instant>,
    /// While its credentials are with the authenticator.
    login: Option<PendingLogin>,
}

/// This end's address, which stands in for that of a listener on all interfaces.
pub(super) fn own_ip(transport: &Transport) -> io::Result<IpAddr> {
    Ok(transport.stream.local_addr()?.ip().to_canonical())
}

impl LinkAgent {
    pub(super) fn greet(&mut self, accepted: Accepted) -> io::Result<()> {
        let Accepted { listener, mut transport, peer } = accepted;
        let peer = peer.address();
        let (id, own_ip) = (self.pending.register(&mut transport)?, own_ip(&transport)?);
        let (port, _) = self.ports[listener];
        let has_our_addresses = port == Port::Cluster
            && self.jetstream.may_offer_to_unidentified(self.members.routes(), Instant::now());
        let (greeting, leaf_urls) = match port {
            Port::Cluster => (self.route_info(own_ip, has_our_addresses), BTreeSet::new()),
            Port::Leaf => (self.hub_info(id, own_ip), self.leaf_urls.clone()),
        };
        let is_tls_first = self.context.security.load().links.port(port).tls.is_first;
        let handshake = Handshake::accept(Arc::clone(&self.local), port, &greeting, is_tls_first);
        let link = self.begin(id, transport, peer, handshake);
        self.proceed(PendingLink { has_our_addresses, leaf_urls, ..link });
        Ok(())
    }

    pub(super) fn connect(
        &mut self,
        port: Port,
        address: SocketAddr,
        (dialler, peer): (DiallerId, Endpoint),
        may_guess_tls: bool,
    ) -> io::Result<()> {
        let mut transport = Transport::connect(address)?;
        let id = self.pending.register(&mut transport)?;
        let handshake = Handshake::dial(Arc::clone(&self.local), port, &peer);
        let link = self.begin(id, transport, address, handshake);
        self.proceed(PendingLink { dial: Some((dialler, peer)), may_guess_tls, ..link });
        Ok(())
    }

    /// Applies `event` to a link that is still pending, and then keeps, joins or ends it.
    pub(super) fn step(
        &mut self,
        id: LinkId,
        event: impl FnOnce(&mut Self, &mut PendingLink) -> Result<(), Failure>,
    ) {
        let Some(mut link) = self.pending.remove(id) else { return };
        match event(self, &mut link) {
            Ok(()) => self.proceed(link),
            Err(failure) => self.give_up(link, failure),
        }
    }

    pub(super) fn read(&mut self, link: &mut PendingLink) -> Result<(), Failure> {
        let PendingLink { id, transport, handshake, .. } = link;
        if handshake.wants_input() {
            let progress = transport.read_line(&mut handshake.input, UNPARSED_BYTES_MAX);
            if progress.map_err(|error| handshake.handle_error(error))? != Progress::Waiting {
                self.pending.read_again(*id);
            }
        } else if handshake.is_connecting()
            && transport.has_connected().map_err(Failure::because)?
        {
            handshake.handle_connected();
            self.pending.read_again(*id);
            let dial = link.dial.as_ref().filter(|_| link.may_guess_tls);
            link.tls_guess = dial.map(|(_, peer)| Instant::now() + peer.greeting_wait());
        }
        Ok(())
    }

    pub(super) fn handle_timer(&mut self, link: &mut PendingLink) -> Result<(), Failure> {
        if link.tls_guess.take().is_none_or(|due| due >= link.deadline) {
            return link.handshake.handle_timeout();
        }
        if let Some((_, hub)) = link.dial.as_ref().filter(|_| link.handshake.awaits_silent_hub())
            && link.transport.guess_tls(hub, 0)?
        {
            link.handshake.handle_tls_guess();
            self.pending.read_again(link.id);
        }
        Ok(())
    }

    pub(super) fn authenticated(
        &mut self,
        link: &mut PendingLink,
        outcome: Outcome,
    ) -> Result<(), Failure> {
        if let Outcome::Admitted(identity) = &outcome
            && !self.context.security.load().may_connect(link.handshake.port.into(), identity)
        {
            return Err(Failure::unauthorised(
                "its user has permissions, which do not hold on links; \
                 set leaf_user and leaf_password",
            ));
        }
        link.login = None;
        self.pending.read_again(link.id);
        link.handshake.handle_outcome(outcome)
    }

    fn begin(
        &self,
        id: LinkId,
        transport: Transport,
        address: SocketAddr,
        handshake: Handshake,
    ) -> PendingLink {
        PendingLink {
            id,
            transport,
            address,
            handshake,
            dial: None,
            leaf_urls: BTreeSet::new(),
            has_our_addresses: false,
            generation: self.generation,
            deadline: Instant::now() + self.context.connect_timeout,
            may_guess_tls: false,
            tls_guess: None,
            login: None,
        }
    }

    fn proceed(&mut self, mut link: PendingLink) {
        match self.perform_actions(&mut link) {
            Ok(None) => {
                let due = link.tls_guess.map_or(link.deadline, |guess| guess.min(link.deadline));
                self.pending.insert(link.id, due, link);
            }
            Ok(Some(permit)) => self.join(link, permit),
            Err(failure) => self.give_up(link, failure),
        }
    }

    /// Returns the link's permit once it may join.
    fn perform_actions(
        &mut self,
        link: &mut PendingLink,
    ) -> Result<Option<ConnectionPermit>, Failure> {
        let (security, port) = (self.context.security.load(), link.handshake.port);
        while let Some(action) = link.handshake.poll_action()? {
            match action {
                Action::Send(lines) => link.transport.write_lines(&lines)?,
                Action::StartTls => match &link.dial {
                    Some((_, peer)) => link.transport.dial_tls(peer, 0)?,
                    None => security.links.port(port).tls.start(&mut link.transport)?,
                },
                Action::SendConnect => self.send_connect(link)?,
                Action::Authenticate => {
                    let (source, login) =
                        ((link.address.ip(), port.into()), link.handshake.login());
                    link.login = Some(self.authenticator.submit(link.id, source, login, &security));
                }
                Action::SetTimeout(timeout) => link.deadline = Instant::now() + timeout,
                Action::Join => return self.admit(link).map(Some),
            }
        }
        Ok(None)
    }

    fn send_connect(&self, link: &mut PendingLink) -> Result<(), Failure> {
        let handshake = &mut link.handshake;
        if handshake.port == Port::Leaf {
            self.check_new_hub(&handshake.info)?;
            return handshake.send_connect(None);
        }
        self.check_new_route(&handshake.info)?;
        link.has_our_addresses = self.jetstream.may_offer_to(&handshake.info);
        handshake
            .send_connect(Some(&self.route_info(own_ip(&link.transport)?, link.has_our_addresses)))
    }

    /// The checks that depend on the other links, or on a reload.
    fn admit(&mut self, link: &PendingLink) -> Result<ConnectionPermit, Failure> {
        if link.handshake.port == Port::Cluster {
            // Another route may have got there meanwhile.
            self.check_new_route(&link.handshake.info)?;
            if link.dial.is_none() && self.must_link_again(link) {
                return Err(Failure::Closed);
            }
        }
        self.check_certificate(link)?;
        self.connection_limit.take().ok_or_else(|| {
            Failure::with_reply("max_links is reached; raise it", "maximum connections exceeded")
        })
    }

    fn give_up(&mut self, link: PendingLink, failure: Failure) {
        let reply = failure.reply_line();
        match (link.dial, failure) {
            (Some((dialler, _)), failure) => {
                self.dial_failed(dialler, failure);
                self.redial(link.id, None);
            }
            (None, Failure::Refused { cause, .. } | Failure::Tls(cause)) => {
                self.context.stats.refused.add(1);
                let is_leaf = link.handshake.port == Port::Leaf;
                let kind = if is_leaf { LinkKind::Leaf } else { LinkKind::Route };
                tracing::warn!(kind = kind.name(), peer = %link.address, "refused a link: {cause}");
            }
            (None, _) => {}
        }
        // Last, so that a peer that sees the end finds its refusal counted.
        self.pending.refuse(link.transport, &reply);
    }
}
