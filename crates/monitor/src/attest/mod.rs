//! Checking a domain's program against its `sha256` and its `report`.

pub(crate) mod format;
pub(crate) mod report;
mod sealed;

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use difc_guest::Report;
use difc_guest_sys::wire::Provenance;
use difc_policy::{Diagnostic, Domain, Issuer};

use self::format::read;
pub(crate) use self::sealed::Room;
pub use self::sealed::sha256;
use self::sealed::{Sealed, Share};
use crate::error::reason;
use difc_sandbox::files::{PathFd, own_link};

/// A program that is what the policy says, and what its peers are told of it.
#[derive(Debug)]
pub(crate) struct Attestation {
    program: Arc<Sealed>,
    pub provenance: Provenance,
    /// Present if the copy counts against a quota.
    pub share: Option<Share>,
}

impl Attestation {
    /// What an instance executes.
    pub(crate) fn open(&self) -> io::Result<File> {
        self.program.open()
    }
}

#[derive(Debug)]
pub(crate) struct Attester<'a> {
    issuers: &'a [Issuer],
    /// By the original's device and inode.
    copies: HashMap<(u64, u64), Arc<Sealed>>,
}

impl<'a> Attester<'a> {
    pub(crate) fn new(issuers: &'a [Issuer]) -> Self {
        let copies = HashMap::new();
        Self { issuers, copies }
    }

    pub(crate) fn check(
        &mut self,
        domain: &Domain,
        original: &PathFd,
        report: Option<&PathFd>,
    ) -> Result<Attestation, Diagnostic> {
        let (name, shown) = (domain.name.as_str(), original.real.display());
        let program = self.copy(original).map_err(|error| {
            Diagnostic::error(format!("cannot measure `{shown}`: {}", reason(error)))
                .at(domain.exec.span, "")
        })?;
        let measured = format!("`{shown}` has the SHA-256 {}", program.sha256);
        if let Some(pin) = &domain.sha256
            && !pin.eq_ignore_ascii_case(&program.sha256)
        {
            let message = format!("the program of `{name}` is not the one that is pinned");
            return Err(Diagnostic::error(message).at(pin.span, "").note(measured));
        }

        let mut provenance = Provenance::default();
        provenance.sha256 = Some(program.sha256.clone());
        if let Some((stated, file)) = domain.report.as_ref().zip(report) {
            let refuse = |why: String| {
                Diagnostic::error(format!("the report of `{name}` is not accepted: {why}"))
                    .at(stated.span, "")
            };
            let report = Self::read(file).map_err(refuse)?;
            if report.sha256 != program.sha256 {
                let why = "it was signed for another program".into();
                let help = "if the program has rightly changed, its issuer has to sign it again";
                return Err(refuse(why).note(measured).help(help));
            }
            provenance.issuer = self.issuer(domain, &report).map_err(refuse)?;
            covers(&report, domain).map_err(refuse)?;
            provenance.report = Some(report);
        }
        Ok(Attestation {
            program,
            provenance,
            share: None,
        })
    }

    fn copy(&mut self, original: &PathFd) -> io::Result<Arc<Sealed>> {
        Ok(Arc::clone(match self.copies.entry(original.identity()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Arc::new(Sealed::new(original)?)),
        }))
    }

    fn read(file: &PathFd) -> Result<Report, String> {
        if !file.is_file() {
            return Err("it is not a regular file".into());
        }
        report::parse(&read(&own_link(file.as_fd()))?)
    }

    /// The policy's name for the signer, who has to be the domain's `issuer` if it states one.
    fn issuer(&self, domain: &Domain, report: &Report) -> Result<Option<String>, String> {
        let mut signers = self
            .issuers
            .iter()
            .filter(|issuer| issuer.key.eq_ignore_ascii_case(&report.issuer))
            .map(|issuer| issuer.name.value.clone());
        let Some(stated) = &domain.issuer else {
            return Ok(signers.next());
        };
        signers
            .find(|name| *name == stated.value)
            .map(Some)
            .ok_or_else(|| {
                let (actual, stated) = (&report.issuer, &stated.value);
                format!("it was signed by {actual}, which is not the key of `{stated}`")
            })
    }
}

/// Checks that the policy allows the program no more than its issuer did.
fn covers(report: &Report, domain: &Domain) -> Result<(), String> {
    let mut entries = domain.entries.iter().map(|entry| &entry.name.value);
    if let Some(entry) = entries.find(|entry| !report.entries.contains(entry)) {
        return Err(format!("it does not list the entry `{entry}`"));
    }
    if report.compute && !report::is_compute(domain) {
        return Err("it requires `syscalls = \"compute\"`, with nothing more allowed".into());
    }
    let stated = report::limits(domain);
    let exceeded =
        |(name, most): &(&String, &u64)| stated.get(*name).is_none_or(|limit| limit > most);
    match report.limits.iter().find(exceeded) {
        Some((name, most)) => Err(format!("it requires a limit `{name}` of at most {most}")),
        None => Ok(()),
    }
}
