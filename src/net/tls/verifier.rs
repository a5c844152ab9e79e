//! Verifies a peer's certificate: by a chain to a trusted one, or by being a trusted one itself.
//!
//! `openssl req -x509` marks a self-signed certificate as an authority's, and webpki refuses those
//! at the end of a chain. Go and OpenSSL accept one that is itself trusted, and so does this.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::CertificateError::{self, BadEncoding, InvalidPurpose, UnknownIssuer};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore, SignatureScheme,
};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, SubjectAltName};

use super::pem::{self, FileError, Problem};
use super::provider;

/// The certificates that are trusted. There is at least one.
pub(crate) struct Authorities {
    roots: Arc<RootCertStore>,
    certificates: Vec<CertificateDer<'static>>,
}

impl Authorities {
    pub(crate) fn read(path: &Path) -> Result<Self, FileError> {
        let (certificates, mut roots) = (pem::certificates(path)?, RootCertStore::empty());
        for (certificate, number) in certificates.iter().zip(1..) {
            let added = roots.add(certificate.clone());
            added.map_err(|_| Problem::DamagedCertificate(number).in_file(path))?;
        }
        Ok(Self { roots: Arc::new(roots), certificates })
    }

    pub(crate) fn system() -> Option<Self> {
        let certificates = rustls_native_certs::load_native_certs().certs;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        (!roots.is_empty()).then(|| Self { roots: Arc::new(roots), certificates })
    }

    /// Whether both have an authority with the same name and key, in whatever certificates.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.roots.roots.iter().any(|root| other.roots.roots.contains(root))
    }

    pub(crate) fn server_verifier(self) -> Arc<dyn ServerCertVerifier> {
        let chains = WebPkiServerVerifier::builder_with_provider(self.roots, provider()).build();
        let chains = chains.expect("there is an authority");
        Arc::new(Verifier { chains, trusted: self.certificates })
    }

    pub(crate) fn client_verifier(self) -> Arc<dyn ClientCertVerifier> {
        let chains = WebPkiClientVerifier::builder_with_provider(self.roots, provider()).build();
        let chains = chains.expect("there is an authority");
        Arc::new(Verifier { chains, trusted: self.certificates })
    }
}

/// Whether the verifier would have accepted a server's chain for that host, at that time.
pub(crate) fn is_server_trusted(
    verifier: &dyn ServerCertVerifier,
    chain: &[CertificateDer<'_>],
    host: &str,
    time: UnixTime,
) -> bool {
    let (Some((own, issuers)), Ok(host)) = (chain.split_first(), host.try_into()) else {
        return false;
    };
    verifier.verify_server_cert(own, issuers, &host, &[], time).is_ok()
}

#[derive(Debug)]
struct Verifier<Chains: ?Sized> {
    chains: Arc<Chains>,
    trusted: Vec<CertificateDer<'static>>,
}

impl<Chains: ?Sized> Verifier<Chains> {
    /// Judges a certificate whose chain was refused. The handshake proves that the peer has its key.
    fn trust_directly(
        &self,
        presented: &CertificateDer<'_>,
        refusal: Error,
        purpose: ObjectIdentifier,
        now: UnixTime,
    ) -> Result<Certificate, Error> {
        let Ok(certificate) = Certificate::from_der(presented) else { return Err(refusal) };
        if !self.trusted.contains(presented) {
            return Err(explain(refusal, &certificate));
        }
        let fields = certificate.tbs_certificate();
        let [not_before, not_after] = [fields.validity().not_before, fields.validity().not_after]
            .map(|time| UnixTime::since_unix_epoch(time.to_unix_duration()));
        if now < not_before {
            return Err(CertificateError::NotValidYetContext { time: now, not_before }.into());
        }
        if now > not_after {
            return Err(CertificateError::ExpiredContext { time: now, not_after }.into());
        }
        match fields.get_extension::<ExtendedKeyUsage>().or(Err(BadEncoding))? {
            Some((_, purposes)) if !purposes.0.contains(&purpose) => Err(InvalidPurpose.into()),
            _ => Ok(certificate),
        }
    }
}

/// Says what is really wrong where webpki says `CaUsedAsEndEntity`.
fn explain(refusal: Error, certificate: &Certificate) -> Error {
    let fields = certificate.tbs_certificate();
    let is_authority =
        matches!(fields.get_extension(), Ok(Some((_, BasicConstraints { ca: true, .. }))));
    match refusal {
        Error::InvalidCertificate(CertificateError::Other(_)) if is_authority => {
            if fields.issuer() == fields.subject() {
                return UnknownIssuer.into();
            }
            let cause = "it is marked as an authority's; issue it with basicConstraints=CA:FALSE";
            CertificateError::Other(OtherError(Arc::new(io::Error::other(cause)))).into()
        }
        refusal => refusal,
    }
}

/// `openssl req -x509` gives a certificate no alternative names unless it is asked to.
fn has_only_the_common_name(certificate: &Certificate, host: &ServerName<'_>) -> bool {
    let fields = certificate.tbs_certificate();
    let is_host = |name: &str| ServerName::try_from(name).is_ok_and(|name| name == *host);
    matches!(fields.get_extension::<SubjectAltName>(), Ok(None))
        && matches!(fields.subject().common_name(), Ok(Some(name)) if is_host(&name.value()))
}

impl ServerCertVerifier for Verifier<WebPkiServerVerifier> {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.chains.verify_server_cert(presented, chain, host, ocsp, now).or_else(|refusal| {
            let parsed = ParsedCertificate::try_from(presented)?;
            let certificate = self.trust_directly(presented, refusal, ID_KP_SERVER_AUTH, now)?;
            if !has_only_the_common_name(&certificate, host) {
                verify_server_name(&parsed, host)?;
            }
            Ok(ServerCertVerified::assertion())
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, presented, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, presented, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

impl ClientCertVerifier for Verifier<dyn ClientCertVerifier> {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chains.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.chains.verify_client_cert(presented, chain, now).or_else(|refusal| {
            ParsedCertificate::try_from(presented)?;
            self.trust_directly(presented, refusal, ID_KP_CLIENT_AUTH, now)?;
            Ok(ClientCertVerified::assertion())
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, presented, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, presented, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
