//! What a connection was admitted with, and whether the settings after a reload still admit it.

use super::{BcryptCheck, Decision, Identity, Listener, Login, Page, Port, Security};
#[cfg(feature = "tls")]
use crate::net::tls::is_server_trusted;
use crate::net::{Endpoint, Transport};

pub(crate) struct Admission {
    pub(super) origin: Origin,
    /// What the peer gave, or what this end gave if it dialled.
    pub(crate) login: Login,
    /// If the peer is a browser.
    pub(crate) page: Option<Page>,
    is_encrypted: bool,
    /// It is on no network, so nothing is asked of its TLS.
    is_local: bool,
    #[cfg(feature = "tls")]
    certificates: Vec<rustls::pki_types::CertificateDer<'static>>,
    /// Certificates are checked as of this time, so that a later expiry closes no connection.
    #[cfg(feature = "tls")]
    admitted_at: rustls::pki_types::UnixTime,
}

pub(crate) enum Origin {
    Accepted(Listener),
    Dialled {
        port: Port,
        /// The URL that the settings or gossip gave.
        url: Box<Endpoint>,
        #[cfg_attr(not(feature = "tls"), expect(dead_code))]
        certified_host: String,
    },
}

/// Why a connection may not stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Revocation {
    Credentials,
    OwnCredentials,
    Permissions,
    InTheClear,
    Page,
    #[cfg(feature = "tls")]
    NoCertificate,
    #[cfg(feature = "tls")]
    UntrustedCertificate,
}

impl Revocation {
    pub(crate) fn cause(self) -> &'static str {
        match self {
            Self::Credentials => "its credentials no longer hold after a reload",
            Self::OwnCredentials => "a reload changed the credentials that it was dialled with",
            Self::Permissions => "a reload gave its user permissions, which do not hold on links",
            Self::InTheClear => "it is in the clear, and a reload has required TLS",
            Self::Page => "a reload has left its page's origin out of websocket_origins",
            #[cfg(feature = "tls")]
            Self::NoCertificate => "it showed no certificate, and a reload has required one",
            #[cfg(feature = "tls")]
            Self::UntrustedCertificate => "its certificate is no longer trusted after a reload",
        }
    }
}

impl Admission {
    pub(crate) fn new(origin: Origin, login: Login, transport: &Transport) -> Self {
        Self {
            origin,
            login,
            page: None,
            is_encrypted: transport.is_encrypted(),
            is_local: transport.is_local(),
            #[cfg(feature = "tls")]
            certificates: transport.peer_certificates().to_vec(),
            #[cfg(feature = "tls")]
            admitted_at: rustls::pki_types::UnixTime::now(),
        }
    }

    /// The listener whose users its login is checked against.
    pub(crate) fn listener(&self) -> Listener {
        match self.origin {
            Origin::Accepted(listener) => listener,
            Origin::Dialled { port, .. } => port.into(),
        }
    }
}

impl Security {
    /// Does not block. If it returns a check, the login holds only if that check passes.
    pub(crate) fn review_login(
        &self,
        admission: &Admission,
    ) -> Result<Option<BcryptCheck>, Revocation> {
        let (listener, login) = (admission.listener(), &admission.login);
        let access = self.access_of(listener);
        let revocation = match &admission.origin {
            Origin::Accepted(_) => Revocation::Credentials,
            Origin::Dialled { port, url, .. } => {
                if Login::from(self.links.dial_as(*port, url).credentials()) == *login {
                    return Ok(None);
                }
                // Members share one password, which may now be stored as a hash.
                if *port == Port::Leaf || !access.is_required() {
                    return Err(Revocation::OwnCredentials);
                }
                Revocation::OwnCredentials
            }
        };
        match access.decide(login) {
            Decision::Admit(identity) if self.may_connect(listener, &identity) => Ok(None),
            Decision::Admit(_) => Err(Revocation::Permissions),
            Decision::Check(check) if !check.is_wrong() => Ok(Some(check)),
            Decision::Check(_) | Decision::Refuse => Err(revocation),
        }
    }

    /// A link may do anything, so a user with permissions may connect only as a client.
    pub(crate) fn may_connect(&self, listener: Listener, identity: &Identity) -> bool {
        let permissions = self.access_of(listener).permissions(identity);
        listener == Listener::Client
            || permissions.publish.is_none() && permissions.subscribe.is_none()
    }

    pub(crate) fn review_page(&self, admission: &Admission) -> Result<(), Revocation> {
        let is_allowed = admission.page.as_ref().is_none_or(|page| self.pages.has(page));
        if is_allowed { Ok(()) } else { Err(Revocation::Page) }
    }

    /// Does not block, and may be called before the handshake is over.
    pub(crate) fn review_encryption(&self, admission: &Admission) -> Result<(), Revocation> {
        let is_required = match &admission.origin {
            Origin::Accepted(listener) => self.tls_of(*listener).is_required && !admission.is_local,
            Origin::Dialled { port, url, .. } => self.links.dial_as(*port, url).requires_tls,
        };
        if is_required && !admission.is_encrypted { Err(Revocation::InTheClear) } else { Ok(()) }
    }

    /// Verifies signatures, and reads the authorities of a peer that was dialled.
    #[cfg(feature = "tls")]
    pub(crate) fn review_certificate(&self, admission: &Admission) -> Result<(), Revocation> {
        let (chain, time) = (admission.certificates.split_first(), admission.admitted_at);
        let is_trusted = match (&admission.origin, chain) {
            _ if admission.is_local => true,
            (Origin::Accepted(listener), _) => {
                let Some(verifier) = &self.tls_of(*listener).verifier else { return Ok(()) };
                let (own, issuers) = chain.ok_or(Revocation::NoCertificate)?;
                verifier.verify_client_cert(own, issuers, time).is_ok()
            }
            (Origin::Dialled { .. }, None) => true,
            (Origin::Dialled { port, url, certified_host }, Some(_)) => {
                let authorities = self.links.dial_as(*port, url).authorities();
                let chain = &admission.certificates;
                authorities.is_some_and(|it| {
                    is_server_trusted(&*it.server_verifier(), chain, certified_host, time)
                })
            }
        };
        if is_trusted { Ok(()) } else { Err(Revocation::UntrustedCertificate) }
    }

    #[cfg(not(feature = "tls"))]
    pub(crate) fn review_certificate(&self, _: &Admission) -> Result<(), Revocation> {
        Ok(())
    }
}
