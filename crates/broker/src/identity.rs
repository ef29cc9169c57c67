//! What an instance is to its peers, and what it has given up.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use difc_core::models::compartments::Compartment;
use difc_guest_sys::sys::sealed;
use difc_guest_sys::wire::{MAX_PUBLIC_SECTION, Provenance, Reply};
use difc_sandbox::confine::calls::{self, Named};
use difc_sandbox::confine::filter;
use difc_sandbox::files::own_link;
use syscalls::Sysno;

use crate::answer::{Granted, denied};

/// The compartment model's part of an instance. Its labels are in the [`Run`](difc_core::run::Run).
#[derive(Debug, Default)]
pub(crate) struct Identity {
    provenance: Provenance,
    compartment: Compartment,
    /// The instance fills and seals it. Peers get it only once it is sealed.
    public: Option<File>,
}

impl Identity {
    pub(crate) fn new(provenance: Provenance) -> Self {
        Self {
            provenance,
            ..Self::default()
        }
    }

    /// What a child inherits: all that this has given up.
    pub(crate) fn compartment_for_child(&self) -> Compartment {
        self.compartment.spawn(Compartment::default())
    }

    pub(crate) fn inherit(&mut self, compartment: Compartment) {
        self.compartment = compartment;
    }

    pub(crate) fn drop_public_section(&mut self) {
        self.public = None;
    }

    /// Whether it has kept this system call.
    pub(crate) fn may_use(&self, call: Sysno) -> bool {
        self.compartment
            .may_use(call.id().unsigned_abs())
            .is_allowed()
    }

    /// The system calls that it has given up, or was spawned without.
    pub(crate) fn renounced(&self) -> Vec<Sysno> {
        Sysno::iter().filter(|call| !self.may_use(*call)).collect()
    }

    /// The public section is data of the instance's choosing, so it is only for one with which it
    /// can exchange data both ways anyway.
    pub(crate) fn show(&self, with_public_section: bool) -> Granted {
        let public = self
            .public
            .iter()
            .filter(|memory| with_public_section && sealed::is_sealed(memory));
        // A description of its own, since a shared one's offset would carry data between readers.
        let public = public.map(|memory| File::open(own_link(memory.as_fd())).map(Into::into));
        Ok((
            Reply::Provenance(self.provenance.clone()),
            public.collect::<io::Result<_>>()?,
        ))
    }

    pub(crate) fn publish(&mut self, len: usize) -> Granted {
        if len > MAX_PUBLIC_SECTION {
            return denied(format!(
                "a public section holds at most {MAX_PUBLIC_SECTION} bytes"
            ));
        }
        let memory = sealed::create(len)?;
        let theirs = memory.try_clone()?.into();
        if !self.compartment.publish().is_allowed() {
            return denied("the public section has been filled already");
        }
        self.public = Some(memory);
        Ok((Reply::Noted, vec![theirs]))
    }

    /// Notes that an instance gives up these calls, and gives it the filter that does so.
    pub(crate) fn renounce(&mut self, names: &[String]) -> Granted {
        let mut given_up = Vec::new();
        for name in names {
            match calls::lookup(name) {
                Named::Call(call) => given_up.push(call),
                Named::Elsewhere => {}
                Named::Unknown => return denied(format!("unknown system call `{name}`")),
            }
        }
        let compartment = &mut self.compartment;
        given_up
            .iter()
            .for_each(|call| compartment.renounce(call.id().unsigned_abs()));
        let code = filter::without(&given_up).into_iter();
        let code = code.map(|step| (step.code, step.jt, step.jf, step.k));
        Ok((Reply::Filter(code.collect()), Vec::new()))
    }
}
