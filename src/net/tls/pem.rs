//! Reads PEM files. The parser's own errors are not passed on, since they may quote a key.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::{KEY_KINDS, provider};

#[derive(Debug)]
pub(crate) struct FileError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("{0}; give a file that this user can read")]
    Unreadable(io::Error),
    #[error("it is binary or UTF-16; convert DER or PKCS #12 with openssl, and save PEM as UTF-8")]
    NotText,
    #[error("it holds no certificate; give certificates in PEM")]
    NoCertificate,
    #[error(
        "its certificate number {0} is damaged or of another kind; give each whole, from \
         BEGIN CERTIFICATE to END CERTIFICATE"
    )]
    DamagedCertificate(usize),
    #[error("its first certificate is not valid ({0}); give an X.509 version 3 certificate")]
    InvalidCertificate(rustls::CertificateError),
    #[error("it holds no private key, or a damaged one; give an unencrypted key in PEM")]
    NoKey,
    #[error("its key is encrypted; decrypt it with `openssl pkey`")]
    EncryptedKey,
    #[error(
        "its key is damaged, or of a kind that is not supported, such as P-521; make a new key \
         and certificate with {KEY_KINDS}"
    )]
    UnsupportedKey,
    #[error(
        "it is not the key of the first certificate in {0:?}; give that certificate's key, and \
         put the rest of the chain after it"
    )]
    OtherKey(PathBuf),
}

impl Problem {
    pub(super) fn in_file(self, path: &Path) -> FileError {
        FileError { path: path.to_owned(), problem: self }
    }
}

/// A certificate, followed by its chain, and its private key.
pub(crate) fn identity(chain: &Path, key: &Path) -> Result<Arc<SingleCertAndKey>, FileError> {
    let certificates = certificates(chain)?;
    let signer = provider().key_provider.load_private_key(private_key(key)?);
    let signer = signer.map_err(|_| Problem::UnsupportedKey.in_file(key))?;
    let identity = CertifiedKey::new(certificates, signer);
    match identity.keys_match() {
        Ok(()) => Ok(Arc::new(identity.into())),
        Err(rustls::Error::InvalidCertificate(cause)) => {
            Err(Problem::InvalidCertificate(cause).in_file(chain))
        }
        Err(_) => Err(Problem::OtherKey(chain.to_owned()).in_file(key)),
    }
}

/// All of the file's, and at least one.
pub(super) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, FileError> {
    let text = read(path)?;
    // One at a time, since the parser passes over a section that it does not know.
    let sections = text.split("\n-----BEGIN ").skip(1).filter(|section| {
        let label = section.split(['-', '\n']).next();
        label.is_some_and(|label| label.ends_with("CERTIFICATE"))
    });
    let parse = |(section, number)| {
        CertificateDer::from_pem_slice(format!("-----BEGIN {section}\n").as_bytes())
            .map_err(|_| Problem::DamagedCertificate(number).in_file(path))
    };
    let all: Vec<_> = sections.zip(1..).map(parse).collect::<Result<_, _>>()?;
    if all.is_empty() { Err(Problem::NoCertificate.in_file(path)) } else { Ok(all) }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, FileError> {
    let text = read(path)?;
    let problem = if text.contains("ENCRYPTED") { Problem::EncryptedKey } else { Problem::NoKey };
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| problem.in_file(path))
}

/// The file's lines, each after a line feed and without indentation. The parser would pass over a
/// section whose first line has anything before it.
fn read(path: &Path) -> Result<String, FileError> {
    let bytes = fs::read(path).map_err(|cause| Problem::Unreadable(cause).in_file(path))?;
    if bytes.contains(&0) {
        return Err(Problem::NotText.in_file(path));
    }
    // Files that are joined bring their byte-order marks along, and may lack a last line feed.
    let text = String::from_utf8_lossy(&bytes).replace("----------BEGIN ", "-----\n-----BEGIN ");
    Ok(text.split(['\n', '\r', '\u{feff}']).flat_map(|line| ["\n", line.trim()]).collect())
}
