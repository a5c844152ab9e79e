//! The settings of TLS on a port.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::danger::ClientCertVerifier;

use super::pem::{FileError, identity};
use super::{Authorities, provider};
use crate::error::Error;

/// The PEM files with which a port speaks TLS. They are read at start and at each reload.
///
/// ```
/// use labelcast::{Config, Tls};
///
/// let config = Config::new().tls(Tls::new("server.pem", "server.key").client_ca("clients.pem"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Tls {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
    pub(crate) client_ca: Option<PathBuf>,
}

impl Tls {
    /// The server's certificate, followed by its chain, and its private key.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: certificate.into(), key: key.into(), client_ca: None }
    }

    /// Admits only clients with one of these certificates, or with one that they have signed.
    pub fn client_ca(self, authorities: impl Into<PathBuf>) -> Self {
        Self { client_ca: Some(authorities.into()), ..self }
    }

    pub(crate) fn authorities(&self) -> Result<Option<Authorities>, Error> {
        self.client_ca.as_deref().map(Authorities::read).transpose().map_err(unusable)
    }

    pub(crate) fn load(
        &self,
        verifier: Option<Arc<dyn ClientCertVerifier>>,
    ) -> Result<Arc<ServerConfig>, Error> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions");
        let builder = match verifier {
            None => builder.with_no_client_auth(),
            Some(verifier) => builder.with_client_cert_verifier(verifier),
        };
        let identity = identity(&self.certificate, &self.key).map_err(unusable)?;
        Ok(Arc::new(builder.with_cert_resolver(identity)))
    }
}

fn unusable(FileError { path, problem }: FileError) -> Error {
    Error::Config(format!("cannot use {path:?} for TLS: {problem}"))
}
