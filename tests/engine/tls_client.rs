//! Certificates for a test, and a NATS client that speaks TLS.

use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;

use labelcast::{Engine, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::security_kit::open;

/// An authority, with the files `ca.pem`, `server.pem` and `server.key`.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let this = Self { issuer, directory: TempDir::new().unwrap() };
        let (certificate, key) = this.issue();
        fs::write(this.path("ca.pem"), this.issuer.pem()).unwrap();
        fs::write(this.path("server.pem"), certificate.pem()).unwrap();
        fs::write(this.path("server.key"), key.serialize_pem()).unwrap();
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn server(&self) -> Tls {
        Tls::new(self.path("server.pem"), self.path("server.key"))
    }

    /// The settings of a client that trusts this authority, and has a certificate from `voucher`.
    pub fn client(&self, voucher: Option<&Self>) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        #[allow(deprecated, reason = "it is the provider that the server has")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        Arc::new(match voucher.map(Self::issue) {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.serialize_pem().as_bytes()).unwrap();
                builder.with_client_auth_cert(vec![certificate.der().clone()], key).unwrap()
            }
        })
    }

    fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        (params.signed_by(&key, &self.issuer).unwrap(), key)
    }
}

pub struct TlsClient(pub BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl TlsClient {
    /// Reads INFO. The handshake comes with the first read or write.
    pub fn open(engine: &Engine, config: &Arc<ClientConfig>) -> Self {
        let stream = open(engine).stream().try_clone().unwrap();
        let tls = ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
        Self(BufReader::new(StreamOwned::new(tls, stream)))
    }

    pub fn connect(engine: &Engine, config: &Arc<ClientConfig>) -> io::Result<Self> {
        let mut this = Self::open(engine, config);
        this.settle("CONNECT {\"verbose\":false}\r\n")?;
        Ok(this)
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())?;
        self.0.get_mut().flush()
    }

    /// Sends operations that have no answer, and returns once they are in force.
    pub fn settle(&mut self, operations: &str) -> io::Result<()> {
        self.send(format!("{operations}PING\r\n"))?;
        assert_eq!(self.line()?, "PONG");
        Ok(())
    }

    pub fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?.to_owned())
    }

    /// The subject and the payload, which must be one line.
    pub fn message(&mut self) -> (String, String) {
        let (head, payload) = (self.line().unwrap(), self.line().unwrap());
        let ["MSG", subject, _, size] = head.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{head:.100}")
        };
        assert_eq!(size.parse(), Ok(payload.len()));
        (subject.to_owned(), payload)
    }
}
