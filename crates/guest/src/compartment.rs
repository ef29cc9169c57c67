//! What an instance shows to its peers, and what it gives up.

use std::fs::File;
use std::sync::Arc;

use difc_guest_sys::sys::filter;
use difc_guest_sys::sys::sealed::{self, Sealed};
use difc_guest_sys::wire::{Provenance, Reply, Report, Request};

use crate::Result;
use crate::control::{Control, unexpected};
use crate::session::Session;

/// What the monitor knows of an instance, so that a peer can decide whether to trust it.
#[derive(Clone, Debug)]
pub struct Identity {
    instance: u64,
    provenance: Provenance,
    public: Option<Arc<Sealed>>,
}

impl Identity {
    pub(crate) fn of(control: &Control, instance: u64) -> Result<Self> {
        let (Reply::Provenance(provenance), mut fds) =
            control.ask(&Request::Identify { instance })?
        else {
            return Err(unexpected());
        };
        let public = fds.pop().map(|memory| Sealed::map(&memory.into()));
        Ok(Self {
            instance,
            provenance,
            public: public.transpose()?.map(Arc::new),
        })
    }

    /// Its id. No other instance in the run ever has it, so one check of an id is enough.
    pub fn instance(&self) -> u64 {
        self.instance
    }

    /// The SHA-256 of the program that it was started from, in hexadecimal. Only a domain with a
    /// `sha256` or a `report` is measured.
    pub fn sha256(&self) -> Option<&str> {
        self.provenance.sha256.as_deref()
    }

    /// Its report. The monitor has checked the signature, and that the instance keeps to it.
    pub fn report(&self) -> Option<&Report> {
        self.provenance.report.as_ref()
    }

    /// The name in `[issuers]` of whoever signed its report, if that key is listed there.
    pub fn issuer(&self) -> Option<&str> {
        self.provenance.issuer.as_deref()
    }

    /// What it had [published](publish) when this was asked. It cannot change.
    pub fn public_section(&self) -> Option<&[u8]> {
        self.public.as_deref().map(Sealed::bytes)
    }
}

/// This instance, as its peers see it.
pub fn identity() -> Result<Identity> {
    let control = &Session::of_guest()?.regions.control;
    Identity::of(control, control.instance)
}

/// Fills this instance's public section with up to 16 MiB, which its callers and callees can then
/// [read](Identity::public_section). That works once, and then not even this instance can change it.
pub fn publish(bytes: &[u8]) -> Result<()> {
    let request = Request::Publish { len: bytes.len() };
    let (_, mut fds) = Session::of_guest()?.regions.control.ask(&request)?;
    let memory = File::from(fds.pop().ok_or_else(unexpected)?);
    Ok(sealed::fill(&memory, bytes)?)
}

/// Gives up the system calls of these names for good: for every thread of this process, the
/// processes that it goes on to create, and the domains that it spawns. They then fail with `EPERM`.
///
/// If a name is unknown, nothing is given up.
pub fn give_up(calls: &[&str]) -> Result<()> {
    let calls = calls.iter().map(|&call| call.to_owned()).collect();
    match Session::of_guest()?
        .regions
        .control
        .ask(&Request::Renounce { calls })?
    {
        (Reply::Filter(code), _) => Ok(filter::install(&code)?),
        _ => Err(unexpected()),
    }
}
