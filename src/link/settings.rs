//! The settings of routes and leaf links.

use crate::auth::PortSettings;
use crate::error::Error;
use crate::net::Endpoint;

const DEFAULT_CLUSTER_NAME: &str = "labelcast";
const NAME_BYTES_MAX: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct LinkSettings {
    pub cluster_name: Option<String>,
    pub client_advertise: Option<String>,
    pub cluster: PortSettings,
    pub leaf: PortSettings,
    pub max_links: usize,
}

impl LinkSettings {
    /// Empty for a server that stands alone.
    pub fn cluster_name(&self) -> &str {
        let default = if self.cluster.listen.is_some() { DEFAULT_CLUSTER_NAME } else { "" };
        self.cluster_name.as_deref().unwrap_or(default)
    }

    /// An error begins with the setting's name.
    pub fn check(&self) -> Result<(), Error> {
        let refuse = |text: String| Err(Error::Config(text));
        if self.cluster_name.as_deref().is_some_and(|name| !is_cluster_name(name)) {
            return refuse(format!(
                "cluster_name is empty, too long or has a blank; give one word of up to \
                 {NAME_BYTES_MAX} bytes"
            ));
        }
        if self.cluster.listen.is_none() && !self.cluster.dial.is_empty() {
            let cure = "set cluster_listen, so that the other members can dial this one";
            return refuse(format!("routes are given to a server that accepts none; {cure}"));
        }
        #[cfg(feature = "tls")]
        if self.cluster.tls.as_ref().is_some_and(|tls| tls.client_ca.is_none()) {
            let cure = "set cluster_tls_ca to the authority of the members' certificates";
            return refuse(format!("cluster_tls_cert is set without an authority; {cure}"));
        }
        for (key, port) in [("routes", &self.cluster), ("leaves", &self.leaf)] {
            if port.dial.iter().any(Endpoint::is_only_for_clients) {
                return refuse(format!(
                    "{key} has an shm:// or ws:// URL, which is for clients; use nats://"
                ));
            }
        }
        for (name, port) in [("cluster", &self.cluster), ("leaf", &self.leaf)] {
            match (&port.user, &port.password) {
                (Some(_), None) => return refuse(format!("{name}_user needs {name}_password")),
                (None, Some(_)) => return refuse(format!("{name}_password needs {name}_user")),
                _ => {}
            }
        }
        let advertised = [
            ("client", &self.client_advertise),
            ("cluster", &self.cluster.advertise),
            ("leaf", &self.leaf.advertise),
        ];
        match advertised
            .iter()
            .find(|it| it.1.as_deref().is_some_and(|it| parse_host_port(it).is_none()))
        {
            Some((name, _)) => refuse(format!(
                "{name}_advertise is not HOST:PORT; give both, with an IPv6 address in brackets"
            )),
            None => Ok(()),
        }
    }
}

/// It is sent as one field of a line.
pub(super) fn is_cluster_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && !name.contains(|letter: char| letter.is_whitespace() || letter.is_control())
}

/// Reads a `HOST:PORT` that has nothing else.
pub(super) fn parse_host_port(address: &str) -> Option<Endpoint> {
    let is_bare = address.len() <= NAME_BYTES_MAX + ":65535".len() && !address.contains(['@', '/']);
    Endpoint::parse(address, 0).ok().filter(|endpoint| is_bare && endpoint.port != 0)
}
