//! A certificate for 127.0.0.1, which is its own authority.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// The paths of two PEM files.
pub struct Certificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl Certificate {
    pub fn create_in(directory: &Path) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let files = Self { chain: directory.join("server.pem"), key: directory.join("server.key") };
        fs::write(&files.chain, made.cert.pem())?;
        fs::write(&files.key, made.signing_key.serialize_pem())?;
        Ok(files)
    }
}
