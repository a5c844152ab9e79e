//! The settings of TLS on a port.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::error::Error;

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
    pub(super) certificate: PathBuf,
    pub(super) key: PathBuf,
    pub(super) client_ca: Option<PathBuf>,
}

impl Tls {
    /// The server's certificate, followed by its chain, and its private key.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: certificate.into(), key: key.into(), client_ca: None }
    }

    /// Admits only clients with a certificate from one of these authorities.
    pub fn client_ca(self, authorities: impl Into<PathBuf>) -> Self {
        Self { client_ca: Some(authorities.into()), ..self }
    }

    pub(super) fn load(&self) -> Result<Arc<ServerConfig>, Error> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with cc alone"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions");
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let bad = |cause: &dyn Display| {
                    unusable(path, cause, "give the certificates of authorities")
                };
                let mut roots = RootCertStore::empty();
                certificates(path)?
                    .into_iter()
                    .try_for_each(|ca| roots.add(ca))
                    .map_err(|cause| bad(&cause))?;
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider).build();
                builder.with_client_cert_verifier(verifier.map_err(|cause| bad(&cause))?)
            }
        };
        let chain = certificates(&self.certificate)?;
        // The parser's own error may quote the file.
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key)?).map_err(|_| {
            unusable(&self.key, &"it holds no private key", "give an unencrypted key in PEM")
        })?;
        let cure = format!("give the key of the certificate in {:?}", self.certificate);
        builder.with_single_cert(chain, key).map(Arc::new).map_err(|cause| match cause {
            rustls::Error::InvalidCertificate(cause) => unusable(
                &self.certificate,
                &format_args!("its first certificate is not valid ({cause})"),
                "give an X.509 version 3 certificate",
            ),
            _ => unusable(&self.key, &cause, &cure),
        })
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(&read(path)?).map(Result::ok).collect();
    all.filter(|all| !all.is_empty()).ok_or_else(|| {
        unusable(path, &"it holds no certificate, or a damaged one", "give certificates in PEM")
    })
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let bytes = std::fs::read(path)
        .map_err(|cause| unusable(path, &cause, "give a file that this user can read"))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unusable(path: &Path, cause: &dyn Display, cure: &str) -> Error {
    Error::Config(format!("cannot use {path:?} for TLS: {cause}; {cure}"))
}
