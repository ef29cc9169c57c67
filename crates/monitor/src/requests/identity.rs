//! What an instance is to its peers, and what it has given up.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use difc_guest_sys::sys::sealed;
use difc_guest_sys::wire::{MAX_PUBLIC_SECTION, Reply};
use difc_policy::models::compartments::Compartment;
use syscalls::Sysno;

use super::Broker;
use super::table::{Granted, Refusal};
use crate::resolve::own_link;
use crate::signing::Attestation;
use difc_sandbox::confine::calls::{self, Named};
use difc_sandbox::confine::filter;

/// The compartment model's part of an instance. Its labels are in the [`Run`](difc_core::run::Run).
#[derive(Debug, Default)]
pub(super) struct Profile {
    pub attestation: Option<Arc<Attestation>>,
    pub compartment: Compartment,
    /// The instance fills and seals it. Peers get it only once it is sealed.
    public: Option<File>,
}

impl Broker {
    fn profile(&mut self, id: u64) -> Result<&mut Profile, Refusal> {
        let guest = self.guests.get_mut(&id).ok_or(Refusal::Illegal)?;
        Ok(&mut guest.profile)
    }

    /// Notes what a new instance runs.
    pub(crate) fn vouch(&mut self, id: u64, attestation: Option<&Arc<Attestation>>) {
        if let Ok(profile) = self.profile(id) {
            profile.attestation = attestation.cloned();
        }
    }

    /// Whether an instance has kept this system call.
    pub(super) fn may_use(&self, id: u64, call: Sysno) -> bool {
        let kept = |guest: &super::Guest| {
            guest
                .profile
                .compartment
                .may_use(call.id().unsigned_abs())
                .is_allowed()
        };
        self.guests.get(&id).is_some_and(kept)
    }

    /// The system calls that an instance has given up, or was spawned without.
    pub(super) fn renounced(&self, id: u64) -> Vec<Sysno> {
        Sysno::iter()
            .filter(|call| !self.may_use(id, *call))
            .collect()
    }

    /// Has a child pass on what its parent gave up.
    pub(super) fn inherit(&mut self, parent: u64, child: u64) {
        let inherited = self
            .profile(parent)
            .map(|it| it.compartment.spawn(Compartment::default()));
        if let (Ok(inherited), Ok(profile)) = (inherited, self.profile(child)) {
            profile.compartment = inherited;
        }
    }

    /// Tells an instance about its child, or one with which it can exchange data both ways anyway.
    /// Only the second kind gets the public section, which is data of the peer's choosing.
    pub(super) fn identify(&mut self, id: u64, peer: u64) -> Granted {
        let mut calls =
            |caller: u64, callee: u64| self.server(callee).is_some_and(|it| it.has_caller(caller));
        let linked = id == peer || calls(id, peer) || calls(peer, id);
        if !linked && !self.is_parent(id, peer) {
            let why = format!("instance {peer} has ended, or is no peer of this one");
            return Err(Refusal::Denied(why));
        }
        let profile = self.profile(peer)?;
        let provenance = profile.attestation.as_ref().map(|it| it.provenance.clone());
        // A description of its own, since a shared one's offset would carry data between readers.
        let public = profile
            .public
            .iter()
            .filter(|memory| linked && sealed::is_sealed(memory));
        let public = public.map(|memory| File::open(own_link(memory.as_fd())).map(Into::into));
        let public = public.collect::<io::Result<_>>()?;
        Ok((Reply::Provenance(provenance.unwrap_or_default()), public))
    }

    pub(super) fn publish(&mut self, id: u64, len: usize) -> Granted {
        if len > MAX_PUBLIC_SECTION {
            let why = format!("a public section holds at most {MAX_PUBLIC_SECTION} bytes");
            return Err(Refusal::Denied(why));
        }
        let memory = sealed::create(len)?;
        let theirs = memory.try_clone()?.into();
        let profile = self.profile(id)?;
        if !profile.compartment.publish().is_allowed() {
            return Err(Refusal::Denied(
                "the public section has been filled already".into(),
            ));
        }
        profile.public = Some(memory);
        Ok((Reply::Noted, vec![theirs]))
    }

    /// Notes that an instance gives up these calls, and gives it the filter that does so.
    pub(super) fn renounce(&mut self, id: u64, names: &[String]) -> Granted {
        let mut given_up = Vec::new();
        for name in names {
            match calls::lookup(name) {
                Named::Call(call) => given_up.push(call),
                Named::Elsewhere => {}
                Named::Unknown => {
                    return Err(Refusal::Denied(format!("unknown system call `{name}`")));
                }
            }
        }
        let compartment = &mut self.profile(id)?.compartment;
        given_up
            .iter()
            .for_each(|call| compartment.renounce(call.id().unsigned_abs()));
        let code = filter::without(&given_up).into_iter();
        let code = code.map(|step| (step.code, step.jt, step.jf, step.k));
        Ok((Reply::Filter(code.collect()), Vec::new()))
    }
}
