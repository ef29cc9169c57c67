//! Issuers' keys, and the reports by which they vouch for programs.
//!
//! ```
//! use difc_monitor::signing::{self, IssuerKey};
//! use difc_monitor::Application;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let policy = "version = 1\ndomains.sorter.exec = ['sort']";
//! let application = Application::parse(policy, ".", &Default::default())?;
//! let key = IssuerKey::generate()?;
//! let text = key.sign(&application, "sorter", None)?;
//!
//! let report = signing::verify(&text)?;
//! assert_eq!((report.name.as_str(), report.issuer), ("sorter", key.public()));
//! assert!(signing::verify(&text.replace("sorter", "signer")).is_err());
//! # Ok(()) }
//! ```

mod attest;
mod key;
mod report;
mod sealed;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use difc_guest::Report;
use difc_policy::Diagnostic;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub(crate) use self::attest::{Attestation, Attester};
pub use self::key::IssuerKey;
pub use self::report::verify;
pub(crate) use self::sealed::Room;
pub use self::sealed::sha256;
use crate::error::{Error, ErrorKind, reason};

/// The version of both key files and reports.
const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 32 << 10;

/// Reads the report in a file, and checks its signature as [`verify`] does.
///
/// # Errors
/// If the file cannot be read, or is not a report that its issuer signed.
pub fn verify_file(path: impl AsRef<Path>) -> Result<Report, Error> {
    load(path.as_ref(), "report", report::parse).map_err(invalid)
}

fn invalid(problem: Diagnostic) -> Error {
    Error::new(ErrorKind::Policy, problem)
}

/// Reads a file of the kind `what`.
fn load<T>(
    path: &Path,
    what: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, Diagnostic> {
    read(path).and_then(|text| parse(&text)).map_err(|why| {
        Diagnostic::error(format!("cannot use the {what} `{}`: {why}", path.display()))
    })
}

fn read(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(reason)?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err("it is larger than 32 KiB".into());
    }
    Ok(text)
}

/// Parses TOML of our version. Errors quote none of the text, which may be a secret.
fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let message = |error: toml::de::Error| error.message().to_owned();
    match toml::from_str::<Versioned>(text).map_err(message)?.version {
        VERSION => toml::from_str(text).map_err(message),
        other => Err(format!(
            "it has version {other}, and this difc knows version {VERSION}"
        )),
    }
}

fn from_hex<const N: usize>(text: &str, what: &str) -> Result<[u8; N], String> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes)
        .map_err(|_| format!("its {what} is not {} hexadecimal digits", 2 * N))?;
    Ok(bytes)
}
