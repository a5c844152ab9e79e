//! Why TLS failed at the end that dialled. It is public, so it is here without the feature too.

use std::io;

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct TlsError {
    /// The cause, and its cure.
    pub(crate) reason: String,
    pub(crate) fault: TlsFault,
}

/// The setting to blame for an [`Error::Tls`](crate::remote::Error::Tls).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsFault {
    /// The authorities that the client trusts.
    Authorities,
    /// The host in the URL.
    Host,
    /// The client's certificate or key.
    Identity,
    /// None of the client's.
    Other,
}

impl TlsError {
    /// The diagnosis of a [`Transport`](super::Transport)'s error, if it came from TLS.
    pub(crate) fn within(_error: &io::Error) -> Option<Self> {
        #[cfg(feature = "tls")]
        if let Some(cause) = _error.get_ref().and_then(|cause| cause.downcast_ref()) {
            return Some(super::tls::diagnose(cause));
        }
        None
    }
}
