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

mod key;

use std::path::Path;

pub use difc_guest::Report;

pub use self::key::IssuerKey;
use crate::attest::format::{invalid, load};
use crate::attest::report;
pub use crate::attest::report::verify;
pub use crate::attest::sha256;
use crate::error::Error;

/// Reads the report in a file, and checks its signature as [`verify`] does.
///
/// # Errors
/// If the file cannot be read, or is not a report that its issuer signed.
pub fn verify_file(path: impl AsRef<Path>) -> Result<Report, Error> {
    load(path.as_ref(), "report", report::parse).map_err(invalid)
}
