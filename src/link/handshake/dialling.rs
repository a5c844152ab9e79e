//! The handshake at the end that dials.

use std::sync::Arc;
use std::time::Duration;

use super::{Action, Failure, Handshake, LocalServer, State};
use crate::auth::Port;
use crate::link::identity::{feed_keys, other_feed_keys};
use crate::link::settings::is_cluster_name;
use crate::link::wire::{Connect, Info};
use crate::nats;
use crate::net::{Credentials, Endpoint};

/// A peer with nothing to check need not answer, but this is time enough for most refusals.
const IMPLICIT_ACK_AFTER: Duration = Duration::from_millis(100);

impl Handshake {
    pub(crate) fn dial(local: Arc<LocalServer>, port: Port, peer: &Endpoint) -> Self {
        let (credentials, requires_tls) = (peer.credentials().clone(), peer.requires_tls);
        Self { credentials, requires_tls, ..Self::new(local, port, State::Connecting) }
    }

    pub(crate) fn is_connecting(&self) -> bool {
        self.state == State::Connecting
    }

    pub(crate) fn awaits_ack(&self) -> bool {
        self.state == State::AwaitingAck
    }

    pub(crate) fn handle_connected(&mut self) {
        self.state = State::AwaitingGreeting;
        if self.port == Port::Cluster && self.requires_tls {
            self.start_tls();
        }
    }

    /// Whether it has dialled a hub, which has yet to send anything.
    pub(crate) fn awaits_silent_hub(&self) -> bool {
        self.port == Port::Leaf && self.state == State::AwaitingGreeting && self.input.is_empty()
    }

    /// The caller has started TLS without waiting for the greeting.
    pub(crate) fn handle_tls_guess(&mut self) {
        self.is_encrypted = true;
    }

    /// No credentials go to a wrong port.
    pub(super) fn handle_greeting(&mut self, info: Info) -> Result<(), Failure> {
        self.info = info;
        let Info { client_id, leafnode_urls, server_id, .. } = &self.info;
        match self.port {
            Port::Cluster if *client_id != 0 => {
                return Err(Failure::because("that is no route port; give its cluster_listen"));
            }
            Port::Cluster => self.check_member()?,
            Port::Leaf if *client_id == 0 || leafnode_urls.is_none() => {
                return Err(Failure::because("that is no leaf port; give its leaf_listen"));
            }
            Port::Leaf if *server_id == self.local.id => {
                let cause = "that is this server itself; give another's leaf_listen";
                return Err(Failure::because(cause));
            }
            Port::Leaf => {}
        }
        self.actions.push_back(Action::SendConnect);
        Ok(())
    }

    /// Answers the peer's greeting. A route also sends this server's own `INFO`.
    pub(crate) fn send_connect(&mut self, own_info: Option<&Info>) -> Result<(), Failure> {
        if self.port == Port::Leaf && (self.requires_tls || self.info.tls_required) {
            if !self.info.tls_required && !self.info.tls_available {
                let cause = "it does not offer TLS, so nothing was sent; give it a certificate";
                return Err(Failure::because(cause));
            }
            if !self.is_encrypted {
                self.start_tls();
            }
        } else if self.port == Port::Leaf && self.is_encrypted {
            return Err(Failure::GuessedTls);
        }
        let own_info = own_info.map(Info::line).unwrap_or_default();
        self.send([&self.own_connect().line(), &own_info, nats::PING].concat());
        self.state = State::AwaitingAck;
        if !self.expects_answer() {
            self.actions.push_back(Action::SetTimeout(IMPLICIT_ACK_AFTER));
        }
        Ok(())
    }

    pub(super) fn handle_later_info(&mut self, mut info: Info) {
        if info.server_id != self.info.server_id {
            // Gossip. The worker passes it back, once there is a link for it to have come over.
            self.input.splice(..0, info.line());
            return self.join();
        }
        // A hub's permissions are in its answer, and other updates may overtake that.
        let is_answer = info.connect_info || !self.info.info_on_connect;
        self.info.other.append(&mut info.other);
        self.info.update(info);
        if is_answer {
            self.join();
        }
    }

    /// Whether the peer has anything to check, or more to say, before it takes the link.
    pub(super) fn expects_answer(&self) -> bool {
        self.info.auth_required || self.info.info_on_connect || self.is_encrypted
    }

    fn own_connect(&self) -> Connect {
        let LocalServer { id, name, cluster, link_payload_bytes, feeds } = &*self.local;
        let common =
            Connect { headers: true, tls_required: self.is_encrypted, ..Connect::default() };
        let connect = match self.port {
            Port::Cluster => {
                Connect { name: id.clone(), cluster: cluster.clone(), lnoc: true, ..common }
            }
            Port::Leaf => {
                // The name by which a hub knows what comes from here.
                let origin = [cluster, name].into_iter().find(|it| is_cluster_name(it));
                Connect {
                    server_id: id.clone(),
                    name: name.clone(),
                    cluster: origin.unwrap_or(id).clone(),
                    remote_account: "$G".to_owned(),
                    version: nats::COMPATIBLE_VERSION.to_owned(),
                    labelcast_patterns: true,
                    labelcast_link_payload: *link_payload_bytes,
                    labelcast_positions: true,
                    labelcast_feeds: feed_keys(feeds),
                    labelcast_other_feeds: other_feed_keys(feeds),
                    ..common
                }
            }
        };
        match self.credentials.clone() {
            Credentials::User { name, password } => {
                Connect { user: name, pass: password, ..connect }
            }
            Credentials::Token(auth_token) => Connect { auth_token, ..connect },
            Credentials::None => connect,
        }
    }
}
