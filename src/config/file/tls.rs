//! Makes each port's `Tls` from its keys, once all of them have been read.

use std::path::PathBuf;

use crate::{Config, Error, Tls};

pub(super) fn assemble(mut config: Config) -> Result<Config, Error> {
    let clients = [&mut config.tls_cert, &mut config.tls_key, &mut config.tls_client_ca];
    config.tls = take("tls", "client_ca", clients)?.or(config.tls);
    let routes =
        [&mut config.cluster_tls_cert, &mut config.cluster_tls_key, &mut config.cluster_tls_ca];
    config.cluster_tls = take("cluster_tls", "ca", routes)?.or(config.cluster_tls);
    let leaves =
        [&mut config.leaf_tls_cert, &mut config.leaf_tls_key, &mut config.leaf_tls_client_ca];
    config.leaf_tls = take("leaf_tls", "client_ca", leaves)?.or(config.leaf_tls);

    let hub_authorities = config.leaf_tls_ca.take();
    for hub in &mut config.leaves {
        if let Some(authorities) = &hub_authorities {
            *hub = hub.clone().tls_ca(authorities);
        }
        // The certificate is shown to a hub that asks, and is no reason to insist on TLS.
        if let Some(tls) = &config.leaf_tls {
            let requires_tls = hub.requires_tls;
            *hub = hub.clone().tls_identity(&tls.certificate, &tls.key);
            hub.requires_tls = requires_tls;
        }
    }
    Ok(config)
}

/// The `keys` are `{prefix}_cert`, `{prefix}_key` and `{prefix}_{ca}`.
fn take(prefix: &str, ca: &str, keys: [&mut Option<PathBuf>; 3]) -> Result<Option<Tls>, Error> {
    Err(Error::Config(match keys.map(Option::take) {
        [None, None, None] => return Ok(None),
        [Some(certificate), Some(key), client_ca] => {
            return Ok(Some(Tls { certificate, key, client_ca }));
        }
        [Some(_), None, _] => format!("{prefix}_cert is set without its key; set {prefix}_key too"),
        [None, Some(_), _] => {
            format!("{prefix}_key is set without its certificate; set {prefix}_cert too")
        }
        [None, None, Some(_)] => {
            format!("{prefix}_{ca} needs TLS; set {prefix}_cert and {prefix}_key too")
        }
    }))
}
