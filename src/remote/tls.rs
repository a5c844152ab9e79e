//! TLS for a client: whom it trusts, and a session over a socket that may not block.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CertificateError, ClientConfig, ClientConnection, RootCertStore};

use super::error::{Error, TlsFault};

/// rustls alone would read 4 KiB for each system call.
const CIPHERTEXT_BYTES: usize = 64 << 10;

/// The files are read when a server first calls for TLS, and then kept.
#[derive(Clone, Debug, Default)]
pub(super) struct Trust {
    pub(super) authorities: Option<PathBuf>,
    /// A certificate chain and its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
    loaded: OnceLock<Arc<ClientConfig>>,
}

impl PartialEq for Trust {
    fn eq(&self, other: &Self) -> bool {
        self.authorities == other.authorities && self.identity == other.identity
    }
}

impl Eq for Trust {}

impl Trust {
    pub(super) fn new(authorities: Option<PathBuf>, identity: Option<(PathBuf, PathBuf)>) -> Self {
        Self { authorities, identity, loaded: OnceLock::new() }
    }

    pub(super) fn session(&self, host: &str) -> Result<ClientConnection, Error> {
        let config = match self.loaded.get() {
            Some(config) => Arc::clone(config),
            None => Arc::new(self.load()?),
        };
        _ = self.loaded.set(Arc::clone(&config));
        let name = ServerName::try_from(host.to_owned()).map_err(|_| Error::Tls {
            reason: format!("no certificate can name {host}; give another host"),
            fault: TlsFault::Host,
        })?;
        ClientConnection::new(config, name).map_err(|cause| failure(&cause))
    }

    fn load(&self) -> Result<ClientConfig, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authorities {
            Some(path) => certificates(path, TlsFault::Authorities)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            let reason = "no authority is trusted; name the server's".to_owned();
            return Err(Error::Tls { reason, fault: TlsFault::Authorities });
        }

        #[allow(deprecated, reason = "ring lacks post-quantum keys, but needs only a C compiler")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_root_certificates(roots);
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let fault = TlsFault::Identity;
        let key = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| unreadable(error, key, fault, "an unencrypted private key"))?;
        builder.with_client_auth_cert(certificates(chain, fault)?, key).map_err(|cause| {
            let cure = "give a certificate and its own key";
            Error::Tls { reason: format!("cannot use {}: {cause}; {cure}", chain.display()), fault }
        })
    }
}

fn certificates(path: &Path, fault: TlsFault) -> Result<Vec<CertificateDer<'static>>, Error> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| unreadable(error, path, fault, "certificates"))
}

/// The parser's own errors quote the file, which may be a key.
fn unreadable(error: pem::Error, path: &Path, fault: TlsFault, content: &str) -> Error {
    let cause = match error {
        pem::Error::Io(error) => error.to_string(),
        _ => "it holds something else".to_owned(),
    };
    let reason = format!("cannot read {}: {cause}; give a PEM file with {content}", path.display());
    Error::Tls { reason, fault }
}

pub(super) fn failure(cause: &rustls::Error) -> Error {
    use CertificateError::{BadSignature, NotValidForName, NotValidForNameContext, UnknownIssuer};
    use rustls::Error::{AlertReceived, InvalidCertificate};
    let (fault, cure) = match cause {
        InvalidCertificate(UnknownIssuer | BadSignature) => {
            (TlsFault::Authorities, "name the authority that signed the server's certificate")
        }
        InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            (TlsFault::Host, "give a host that the certificate names")
        }
        InvalidCertificate(_) => (TlsFault::Other, "give the server a valid certificate"),
        AlertReceived(_) => {
            (TlsFault::Identity, "see the server's log, or give a certificate that it trusts")
        }
        _ => (TlsFault::Other, "check that the URL names the right port, or see the server's log"),
    };
    Error::Tls { reason: format!("TLS failed: {cause}; {cure}"), fault }
}

/// It reads and writes as its socket would, `WouldBlock` included.
pub(super) struct Session {
    connection: ClientConnection,
    socket: BufReader<TcpStream>,
}

impl Session {
    pub(super) fn shake_hands(
        mut connection: ClientConnection,
        mut socket: TcpStream,
    ) -> io::Result<Self> {
        while connection.is_handshaking() {
            connection.complete_io(&mut socket)?;
        }
        Ok(Self { connection, socket: BufReader::with_capacity(CIPHERTEXT_BYTES, socket) })
    }
}

impl Read for Session {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < space.len() {
            match self.connection.reader().read(&mut space[filled..]) {
                Ok(0) => break,
                Ok(bytes) => filled += bytes,
                // NATS frames carry their lengths, so a cut-off stream cannot pass for a whole one.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if filled > 0 && self.socket.buffer().is_empty() => break,
                Err(_) => {
                    self.connection.read_tls(&mut self.socket)?;
                    self.connection.process_new_packets().map_err(io::Error::other)?;
                }
            }
        }
        Ok(filled)
    }
}

impl Write for Session {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.connection.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }
}

impl Drop for Session {
    /// Without this farewell a server would log the end as an error.
    fn drop(&mut self) {
        self.connection.send_close_notify();
        _ = self.socket.get_ref().set_nonblocking(true).and_then(|()| self.flush());
    }
}
