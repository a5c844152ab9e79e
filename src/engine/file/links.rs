//! The keys that list other servers, and the certificates that go with them.

use super::Settings;
use crate::client::Secret;
use crate::remote::Endpoint;
use crate::{Config, Error};

const ROUTE_PORT: u16 = 6222;
const LEAF_PORT: u16 = 7422;

/// A key whose flag is repeated, once for each item.
pub(super) struct List {
    pub(super) name: &'static str,
    /// The flag's name, which a file may use too.
    singular: &'static str,
    pub(super) clear: fn(&mut Config),
    /// An error repeats nothing of the text, which may hold a secret.
    pub(super) add: fn(&mut Config, &str) -> Result<(), String>,
}

const LISTS: &[List] = &[
    List {
        name: "routes",
        singular: "route",
        clear: |config| config.links.cluster.dial.clear(),
        add: |config, url| add(&mut config.links.cluster.dial, url, ROUTE_PORT),
    },
    List {
        name: "leaves",
        singular: "leaf",
        clear: |config| config.links.leaf.dial.clear(),
        add: |config, url| add(&mut config.links.leaf.dial, url, LEAF_PORT),
    },
];

pub(super) fn find(spelling: &str) -> Option<&'static List> {
    LISTS.iter().find(|list| spelling == list.name || spelling == list.singular)
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    LISTS.iter().map(|list| list.name)
}

/// As nats-server's flag does, it also takes several URLs with commas between.
fn add(list: &mut Vec<Endpoint>, urls: &str, default_port: u16) -> Result<(), String> {
    let is_list = urls.split(',').all(|url| url.contains("://")) || !urls.contains('@');
    for url in urls.split(|letter| is_list && letter == ',') {
        list.push(Endpoint::parse(url.trim(), default_port).map_err(|error| error.to_string())?);
    }
    Ok(())
}

pub(super) fn cluster_user(mut config: Config, user: String) -> Config {
    config.links.cluster.user = Some(user);
    config
}

pub(super) fn cluster_password(mut config: Config, password: String) -> Config {
    config.links.cluster.password = Some(Secret(password));
    config
}

pub(super) fn leaf_user(mut config: Config, user: String) -> Config {
    config.links.leaf.user = Some(user);
    config
}

pub(super) fn leaf_password(mut config: Config, password: String) -> Config {
    config.links.leaf.password = Some(Secret(password));
    config
}

impl Settings {
    pub(super) fn secure_links(&self, mut config: Config) -> Result<Config, Error> {
        let links = &mut config.links;
        links.cluster.tls =
            self.cluster_tls.assemble("cluster_tls", "ca")?.or(links.cluster.tls.take());
        links.leaf.tls = self.leaf_tls.assemble("leaf_tls", "client_ca")?.or(links.leaf.tls.take());
        for hub in &mut links.leaf.dial {
            if let Some(authorities) = &self.leaf_tls_ca {
                *hub = hub.clone().tls_ca(authorities);
            }
            // The certificate is shown to a hub that asks, and is no reason to insist on TLS.
            if let Some(tls) = &links.leaf.tls {
                let requires_tls = hub.requires_tls;
                *hub = hub.clone().tls_identity(&tls.certificate, &tls.key);
                hub.requires_tls = requires_tls;
            }
        }
        Ok(config)
    }
}
