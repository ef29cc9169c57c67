//! An issuer's private key, and its file.

use std::fmt;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use difc_policy::Diagnostic;
use ed25519_dalek::SigningKey;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Application;
use crate::attest::format::{SCHEME, VERSION, from_hex, from_toml, invalid, load, parse_public};
use crate::attest::{report, sha256};
use crate::error::Error;
use difc_sandbox::files::own_link;

/// An issuer's private Ed25519 key.
pub struct IssuerKey(SigningKey);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyFile {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    public: String,
    secret: String,
}

impl IssuerKey {
    /// A new key, from the kernel's random numbers.
    ///
    /// # Errors
    /// If the kernel gives none.
    pub fn generate() -> Result<Self, Error> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|error| Error::cannot("get random numbers", error))?;
        Ok(Self(SigningKey::from_bytes(&seed)))
    }

    /// Reads a file that [`save`](Self::save) wrote.
    ///
    /// # Errors
    /// If it cannot be read, or is damaged.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let parse = |text: &str| {
            let file: KeyFile = from_toml(text)?;
            let key = SigningKey::from_bytes(&from_hex(&file.secret, "secret")?);
            if key.verifying_key() != parse_public(&file.public)? {
                return Err("its two halves do not belong together".into());
            }
            Ok(Self(key))
        };
        load(path.as_ref(), "key", parse).map_err(invalid)
    }

    /// Writes a new file that only its owner can read.
    ///
    /// # Errors
    /// If anything is at `path` already, which is left as it is, or the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let text = format!(
            "# A difc issuer's private key. Only `public` goes into policies.\n\
             version = {VERSION}\npublic = \"{}\"\nsecret = \"{}\"\n",
            self.public(),
            hex::encode(self.0.as_bytes()),
        );
        let write = || -> io::Result<()> {
            let mut options = OpenOptions::new();
            let mut file = options
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path)?;
            file.write_all(text.as_bytes())
                .and_then(|()| file.sync_all())
                .inspect_err(|_| drop(std::fs::remove_file(path)))
        };
        write().map_err(|error| Error::cannot(format!("create `{}`", path.display()), error))
    }

    /// The public key, as `[issuers]` takes it.
    pub fn public(&self) -> String {
        format!("{SCHEME}{}", hex::encode(self.0.verifying_key().as_bytes()))
    }

    /// The text of a report on a domain's program, entries and limits. `program` is measured in
    /// place of the domain's own, which for `exec = "self"` is the running binary.
    ///
    /// # Errors
    /// If there is no such domain, or the program cannot be read.
    pub fn sign(
        &self,
        application: &Application,
        domain: &str,
        program: Option<&Path>,
    ) -> Result<String, Error> {
        let analysis = application.analysis();
        let stated = analysis.domain(domain).ok_or_else(|| {
            let names = analysis.domains().map(|domain| domain.name());
            invalid(
                Diagnostic::error(format!("there is no domain `{domain}`")).suggest(domain, names),
            )
        })?;
        let digest = match program {
            Some(path) => sha256(path),
            None => sha256(own_link(application.executable(domain)?.as_fd())),
        }?;
        report::sign(&self.0, self.public(), stated.stated(), digest)
            .map_err(|why| invalid(Diagnostic::error(format!("cannot write the report: {why}"))))
    }
}

impl fmt::Debug for IssuerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IssuerKey").field(&self.public()).finish()
    }
}
