//! The handshake at the end that accepts.

use std::sync::Arc;

use super::{Action, Failure, Handshake, LocalServer, State};
use crate::auth::{Login, Outcome, Port, THROTTLED};
use crate::link::settings::is_cluster_name;
use crate::link::wire::{Connect, Info};

impl Handshake {
    /// `greeting` also says whether the port requires TLS.
    pub(crate) fn accept(
        local: Arc<LocalServer>,
        port: Port,
        greeting: &Info,
        is_tls_first: bool,
    ) -> Self {
        let mut this = Self::new(local, port, State::AwaitingConnect);
        if greeting.tls_required && (port == Port::Cluster || is_tls_first) {
            this.start_tls();
        }
        this.send(greeting.line());
        if greeting.tls_required && !this.is_encrypted {
            this.start_tls();
        }
        this
    }

    /// What the peer gave.
    pub(crate) fn login(&self) -> Login {
        let Connect { user, pass, auth_token, .. } = &self.connect;
        let [user, pass, token] =
            [user, pass, auth_token].map(|text| Some(text.as_str()).filter(|it| !it.is_empty()));
        Login::new(user, pass, token)
    }

    pub(super) fn handle_connect(&mut self, connect: Connect) -> Result<(), Failure> {
        if !connect.lang.is_empty() {
            let cause = "it is a client; give it the address in listen";
            return Err(Failure::with_reply(cause, "attempted to connect to wrong port"));
        }
        self.connect = connect;
        self.authenticate();
        Ok(())
    }

    pub(crate) fn handle_outcome(&mut self, outcome: Outcome) -> Result<(), Failure> {
        match outcome {
            Outcome::Admitted(_) if self.port == Port::Cluster => self.admit_route(),
            Outcome::Admitted(_) => self.admit_leaf(),
            Outcome::Refused => Err(Failure::unauthorised("its credentials are missing or wrong")),
            Outcome::Throttled => Err(Failure::with_reply(THROTTLED, "Authentication Timeout")),
        }
    }

    /// Credentials that the earlier settings admitted are checked again.
    pub(crate) fn handle_reload(&mut self) {
        if self.state == State::AwaitingRouteInfo {
            self.authenticate();
        }
    }

    pub(super) fn handle_route_info(&mut self, info: Info) -> Result<(), Failure> {
        if info.route_account.is_empty() {
            self.info = info;
            self.check_member()?;
            self.join();
        } else {
            self.state = State::Unwanted;
        }
        Ok(())
    }

    fn authenticate(&mut self) {
        self.state = State::Authenticating;
        self.actions.push_back(Action::Authenticate);
    }

    fn admit_route(&mut self) -> Result<(), Failure> {
        if self.connect.cluster != self.local.cluster {
            let cause = self.other_cluster(&self.connect.cluster);
            return Err(Failure::with_reply(cause, "cluster name does not match"));
        }
        self.state = State::AwaitingRouteInfo;
        Ok(())
    }

    fn admit_leaf(&mut self) -> Result<(), Failure> {
        let (connect, cluster) = (&self.connect, &self.connect.cluster);
        if !cluster.is_empty() && *cluster == self.local.cluster {
            let cause =
                format!("its cluster is named {cluster:?} too; give each its own cluster_name");
            return Err(Failure::with_reply(cause, "remote leafnode has same cluster name"));
        }
        if !cluster.is_empty() && !is_cluster_name(cluster) {
            let cause = "its cluster or server name has a blank, or is too long; rename it";
            return Err(Failure::with_reply(cause, "cluster name cannot contain spaces"));
        }
        self.info = Info {
            server_id: connect.server_id.clone(),
            server_name: connect.name.clone(),
            cluster: cluster.clone(),
            version: connect.version.clone(),
            headers: connect.headers,
            labelcast_patterns: connect.labelcast_patterns,
            labelcast_link_payload: connect.labelcast_link_payload,
            labelcast_positions: connect.labelcast_positions,
            labelcast_feeds: connect.labelcast_feeds.clone(),
            labelcast_other_feeds: connect.labelcast_other_feeds.clone(),
            ..Info::default()
        };
        self.join();
        Ok(())
    }
}
