//! What a port asks of its peers' TLS.

use std::io;
#[cfg(feature = "tls")]
use std::sync::Arc;

use super::Transport;
#[cfg(feature = "tls")]
use super::tls::Authorities;
#[cfg(feature = "tls")]
use super::tls::Tls;
#[cfg(feature = "tls")]
use crate::error::Error;

/// The default asks nothing.
#[derive(Default)]
pub(crate) struct PortTls {
    pub(crate) is_required: bool,
    pub(crate) requires_certificate: bool,
    /// It begins before the `INFO`.
    pub(crate) is_first: bool,
    /// Of the certificate's file and the authorities', to tell when they have been renewed.
    pub(crate) digests: [Option<u64>; 2],
    #[cfg(feature = "tls")]
    config: Option<Arc<rustls::ServerConfig>>,
    #[cfg(feature = "tls")]
    pub(crate) verifier: Option<Arc<dyn rustls::server::danger::ClientCertVerifier>>,
}

impl PortTls {
    #[cfg(feature = "tls")]
    pub(crate) fn load(tls: Option<&Tls>, is_first: bool) -> Result<Self, Error> {
        let Some(tls) = tls else { return Ok(Self::default()) };
        let verifier = tls.authorities()?.map(Authorities::client_verifier);
        let config = Some(tls.load(verifier.clone())?);
        let requires_certificate = verifier.is_some();
        let digest = |path| std::fs::read(path).ok().map(|it| xxhash_rust::xxh3::xxh3_64(&it));
        let digests = [digest(&tls.certificate), tls.client_ca.as_ref().and_then(digest)];
        Ok(Self { is_required: true, requires_certificate, is_first, digests, config, verifier })
    }

    /// Starts TLS on an accepted connection, if it is required.
    pub(crate) fn start(&self, _transport: &mut Transport) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(config) = &self.config {
            let connection = rustls::ServerConnection::new(Arc::clone(config));
            _transport.accept_tls(connection.map_err(io::Error::other)?);
        }
        Ok(())
    }
}
