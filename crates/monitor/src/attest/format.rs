//! What the files of keys and of reports have in common.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use difc_policy::Diagnostic;
use ed25519_dalek::VerifyingKey;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, ErrorKind, reason};

/// The version of both key files and reports.
pub(crate) const VERSION: u32 = 1;
pub(crate) const MAX_FILE_BYTES: u64 = 32 << 10;

pub(crate) const SCHEME: &str = "ed25519:";

pub(crate) fn invalid(problem: Diagnostic) -> Error {
    Error::new(ErrorKind::Policy, problem)
}

/// Reads a file of the kind `what`.
pub(crate) fn load<T>(
    path: &Path,
    what: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, Diagnostic> {
    read(path).and_then(|text| parse(&text)).map_err(|why| {
        Diagnostic::error(format!("cannot use the {what} `{}`: {why}", path.display()))
    })
}

pub(crate) fn read(path: &Path) -> Result<String, String> {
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
pub(crate) fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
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

pub(crate) fn from_hex<const N: usize>(text: &str, what: &str) -> Result<[u8; N], String> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes)
        .map_err(|_| format!("its {what} is not {} hexadecimal digits", 2 * N))?;
    Ok(bytes)
}

pub(crate) fn parse_public(text: &str) -> Result<VerifyingKey, String> {
    let bytes = from_hex(text.strip_prefix(SCHEME).unwrap_or_default(), "public key")?;
    VerifyingKey::from_bytes(&bytes).map_err(|_| "its public key is not an Ed25519 key".into())
}
