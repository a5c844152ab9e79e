//! What the settings expose, and to whom.

use std::net::SocketAddr;

use super::Finding;
use crate::Config;
use crate::auth::PortSettings;
use crate::config::security::is_exposed;
use crate::link::LinkSettings;

pub(super) fn examine(config: &Config) -> Vec<Finding> {
    let LinkSettings { cluster, leaf, .. } = &config.link_settings();
    let is_trusted = config.cluster_trusted && !cluster.is_guarded();
    let findings = [
        link_port("cluster", cluster, false).filter(|_| !is_trusted),
        link_port("leaf", leaf, config.has_credentials()),
        monitor(config),
        plain_passwords(config),
    ];
    let ports = config.exposed_client_ports().map(|(key, address)| listener(config, key, address));
    ports.chain(findings).flatten().collect()
}

fn link_port(name: &str, port: &PortSettings, has_other_credentials: bool) -> Option<Finding> {
    let address = port.listen.filter(is_exposed)?;
    #[cfg(feature = "tls")]
    let has_tls = port.tls.is_some();
    #[cfg(not(feature = "tls"))]
    let has_tls = false;

    if !port.is_guarded() && !has_other_credentials {
        return Some(Finding::warning(
            format!(
                "{name}_listen is {address} without authentication, so anyone may link to the \
                 server, and then read and publish"
            ),
            format!("set {name}_user and {name}_password, or listen on 127.0.0.1"),
        ));
    }
    (!has_tls).then(|| {
        Finding::warning(
            format!(
                "{name}_listen is {address} without TLS, so credentials cross the network in clear"
            ),
            format!("set {name}_tls_cert and {name}_tls_key"),
        )
    })
}

fn listener(config: &Config, key: &str, address: SocketAddr) -> Option<Finding> {
    #[cfg(feature = "tls")]
    let has_tls = config.tls.is_some();
    #[cfg(not(feature = "tls"))]
    let has_tls = false;

    if !config.has_credentials() && !config.verifies_clients() {
        return Some(Finding::warning(
            format!("{key} is {address} without authentication, so anyone may read and publish"),
            "add [[users]], set token or tls_client_ca, or listen on 127.0.0.1",
        ));
    }
    (!has_tls).then(|| {
        Finding::warning(
            format!("{key} is {address} without TLS, so credentials cross the network in clear"),
            "set tls_cert and tls_key",
        )
    })
}

fn monitor(config: &Config) -> Option<Finding> {
    let address = config.monitor.filter(is_exposed)?;
    Some(Finding::warning(
        format!("monitor is {address}, and shows feeds and clients to anyone who can reach it"),
        "keep it behind a firewall, or on 127.0.0.1",
    ))
}

fn plain_passwords(config: &Config) -> Option<Finding> {
    let plain = config.users.iter().filter(|user| !user.password.is_hash());
    let names: Vec<_> = plain.map(|user| format!("{:?}", user.name)).collect();
    (!names.is_empty()).then(|| {
        Finding::warning(
            format!("a password is stored as plain text for {}", names.join(", ")),
            "replace it with the output of labelcast hash-password",
        )
    })
}
