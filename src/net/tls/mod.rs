//! TLS at both ends: the files of certificates and keys, whom to trust, and the session itself.

mod client;
mod pem;
mod server;
mod session;
mod verifier;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub(super) use client::{Trust, diagnose};
pub use server::Tls;
pub(super) use session::Session;
pub(crate) use verifier::{Authorities, is_server_trusted};

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with cc alone")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The keys that ring can sign and verify with.
const KEY_KINDS: &str = "ECDSA P-256 or P-384, Ed25519, or RSA of 2,048 to 4,096 bits";
