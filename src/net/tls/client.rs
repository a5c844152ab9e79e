//! TLS at the end that dials: whom it trusts, and which setting a failure is due to.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig, ClientConnection};

use super::pem::{FileError, Problem, identity};
use super::{Authorities, KEY_KINDS, provider};
use crate::net::{TlsError, TlsFault};

/// The files are read when a server first calls for TLS, and then kept.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trust {
    pub(crate) authorities: Option<PathBuf>,
    /// A certificate chain and its key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
    loaded: OnceLock<Arc<ClientConfig>>,
}

impl PartialEq for Trust {
    fn eq(&self, other: &Self) -> bool {
        self.authorities == other.authorities && self.identity == other.identity
    }
}

impl Eq for Trust {}

impl Trust {
    pub(crate) fn new(authorities: Option<PathBuf>, identity: Option<(PathBuf, PathBuf)>) -> Self {
        Self { authorities, identity, loaded: OnceLock::new() }
    }

    pub(crate) fn session(&self, host: &str) -> Result<ClientConnection, TlsError> {
        let config = match self.loaded.get() {
            Some(config) => Arc::clone(config),
            None => Arc::new(self.load()?),
        };
        _ = self.loaded.set(Arc::clone(&config));
        let name = ServerName::try_from(host.to_owned()).map_err(|_| TlsError {
            reason: format!("no certificate can name {host}; give another host"),
            fault: TlsFault::Host,
        })?;
        ClientConnection::new(config, name).map_err(|cause| diagnose(&cause))
    }

    fn load(&self) -> Result<ClientConfig, TlsError> {
        let fault = TlsFault::Authorities;
        let authorities = match &self.authorities {
            Some(path) => Authorities::read(path).map_err(|error| unusable(error, fault))?,
            None => Authorities::system().ok_or_else(|| TlsError {
                reason: "no authority is trusted; name the server's".to_owned(),
                fault,
            })?,
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(authorities.server_verifier());
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let identity = identity(chain, key).map_err(|it| unusable(it, TlsFault::Identity))?;
        Ok(builder.with_client_cert_resolver(identity))
    }
}

fn unusable(FileError { path, problem }: FileError, fault: TlsFault) -> TlsError {
    let verb = match problem {
        Problem::InvalidCertificate(_) | Problem::UnsupportedKey | Problem::OtherKey(_) => "use",
        _ => "read",
    };
    TlsError { reason: format!("cannot {verb} {}: {problem}", path.display()), fault }
}

pub(crate) fn diagnose(cause: &rustls::Error) -> TlsError {
    use CertificateError::{
        BadSignature, NotValidForName, NotValidForNameContext, Other, UnknownIssuer,
        UnsupportedSignatureAlgorithmContext, UnsupportedSignatureAlgorithmForPublicKeyContext,
    };
    use rustls::Error::{AlertReceived, InvalidCertificate};
    let (fault, cure) = match cause {
        InvalidCertificate(UnknownIssuer | BadSignature) => (
            TlsFault::Authorities,
            "name the authority that signed the server's certificate, or that certificate itself",
        ),
        InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            (TlsFault::Host, "give a host that the certificate names, or add it to subjectAltName")
        }
        InvalidCertificate(
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => {
            let reason = format!(
                "TLS failed: the server's certificate is signed in a way that is not supported, as \
                 with P-521 or SHA-1; have it signed with SHA-256, by {KEY_KINDS}"
            );
            return TlsError { reason, fault: TlsFault::Other };
        }
        InvalidCertificate(Other(cause)) => {
            let reason = format!(
                "TLS failed: the server's certificate is not valid ({cause}); give it another"
            );
            return TlsError { reason, fault: TlsFault::Other };
        }
        InvalidCertificate(_) => (TlsFault::Other, "give the server a valid certificate"),
        AlertReceived(AlertDescription::HandshakeFailure) => (
            TlsFault::Other,
            &*format!("see the server's log, and check that its key is {KEY_KINDS}"),
        ),
        AlertReceived(_) => {
            (TlsFault::Identity, "see the server's log, or give a certificate that it trusts")
        }
        _ => (TlsFault::Other, "check that the URL names the right port, or see the server's log"),
    };
    TlsError { reason: format!("TLS failed: {cause}; {cure}"), fault }
}
