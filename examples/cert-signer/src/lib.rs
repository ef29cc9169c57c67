//! What the compartments say to each other.

use serde::{Deserialize, Serialize};

/// All that is taken from a signing request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The host names to certify.
    pub names: Vec<String>,
    /// The kind of the public key.
    pub kind: KeyKind,
    /// The public key, without its ASN.1 wrapping.
    pub key: Vec<u8>,
}

/// The kinds of key that are certified.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum KeyKind {
    Rsa,
    P256,
    P384,
    Ed25519,
}

/// Decides what may be signed.
#[difc_guest::service]
pub trait Validator {
    /// Gives a certificate in PEM, or the reason for refusing.
    fn submit(&mut self, request: Request) -> Result<String, String>;
}

/// Holds the authority's key.
#[difc_guest::service]
pub trait Signer {
    /// Gives a certificate in PEM.
    fn sign(&mut self, request: Request) -> Result<String, String>;
}

/// Keeps the record.
#[difc_guest::service]
pub trait Logger {
    /// Appends a line. False if it could not be written.
    fn record(&mut self, line: &str) -> bool;
}

/// The name under which the caller's program was signed.
pub fn signed_name_of_caller() -> Option<String> {
    let identity = difc_guest::caller()?.identity().ok()?;
    Some(identity.report()?.name.clone())
}

/// Has the logger record a line.
pub fn log(line: &str) -> anyhow::Result<()> {
    let logger: LoggerClient = difc_guest::client("logger")?;
    anyhow::ensure!(logger.record(line)?, "the log cannot be written");
    Ok(())
}
