//! The report format, and its signature.

use std::collections::BTreeMap;
use std::time::Duration;

use difc_guest::Report;
use difc_policy::{Diagnostic, Domain, Spanned, SyscallBase};
use ed25519_dalek::{Signature, Signer, SigningKey};
use serde::{Deserialize, Serialize};

use super::format::{MAX_FILE_BYTES, VERSION, from_hex, from_toml, invalid, parse_public};
use crate::error::Error;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ReportFile {
    version: u32,
    name: String,
    sha256: String,
    entries: Vec<String>,
    compute: bool,
    issuer: String,
    signature: String,
    limits: BTreeMap<String, u64>,
}

impl ReportFile {
    /// What is signed. It is made from the values, so that an editor's line endings do not matter.
    fn message(&self) -> Result<Vec<u8>, String> {
        let fields = (
            ("difc report", self.version),
            (&self.name, &self.sha256, &self.entries),
            (self.compute, &self.issuer, &self.limits),
        );
        postcard::to_stdvec(&fields).map_err(|error| error.to_string())
    }
}

/// A domain's limits, under the names and in the units of a report.
pub(crate) fn limits(domain: &Domain) -> BTreeMap<String, u64> {
    let limits = &domain.limits;
    let millis = |time: Spanned<Duration>| {
        time.as_nanos()
            .div_ceil(1_000_000)
            .try_into()
            .unwrap_or(u64::MAX)
    };
    let amounts = [
        ("memory", limits.memory.map(|bytes| bytes.value)),
        ("cpu", limits.cpu.map(millis)),
        ("wall", limits.wall.map(millis)),
        ("files", limits.files.map(|count| count.value.into())),
        (
            "processes",
            limits.processes.map(|count| count.value.into()),
        ),
        ("total_memory", limits.total_memory.map(|bytes| bytes.value)),
        ("total_cpu", limits.total_cpu.map(millis)),
        ("disk", limits.disk.map(|bytes| bytes.value)),
        ("file_size", limits.file_size.map(|bytes| bytes.value)),
    ];
    let stated = |(name, amount): (&str, Option<u64>)| Some((name.to_owned(), amount?));
    amounts.into_iter().filter_map(stated).collect()
}

pub(crate) fn is_compute(domain: &Domain) -> bool {
    *domain.syscalls.base == SyscallBase::Compute && domain.syscalls.allow.is_empty()
}

pub(crate) fn sign(
    key: &SigningKey,
    issuer: String,
    domain: &Domain,
    sha256: String,
) -> Result<String, String> {
    let mut file = ReportFile {
        version: VERSION,
        name: domain.name.value.clone(),
        sha256,
        entries: Vec::from_iter(domain.entries.iter().map(|entry| entry.name.value.clone())),
        compute: is_compute(domain),
        issuer,
        signature: String::new(),
        limits: limits(domain),
    };
    file.signature = hex::encode(key.sign(&file.message()?).to_bytes());
    let text = toml::to_string(&file).map_err(|error| error.to_string())?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err("it would be larger than 32 KiB".into());
    }
    Ok(text)
}

/// Checks that the text of a report was signed by the issuer that it names. Anyone can make a key,
/// so go on to compare [`Report::issuer`] with one that you trust.
///
/// # Errors
/// If it is not a report, or has been changed since it was signed.
pub fn verify(text: &str) -> Result<Report, Error> {
    parse(text).map_err(|why| invalid(Diagnostic::error(format!("cannot use the report: {why}"))))
}

pub(crate) fn parse(text: &str) -> Result<Report, String> {
    let file: ReportFile = from_toml(text)?;
    let signature = Signature::from_bytes(&from_hex(&file.signature, "signature")?);
    parse_public(&file.issuer)?
        .verify_strict(&file.message()?, &signature)
        .map_err(|_| "it has been changed since it was signed")?;
    let mut report = Report::default();
    report.name = file.name;
    report.sha256 = hex::encode(from_hex::<32>(&file.sha256, "sha256")?);
    report.entries = file.entries;
    report.compute = file.compute;
    report.limits = file.limits;
    report.issuer = file.issuer.to_ascii_lowercase();
    Ok(report)
}
