//! What an instance is to its peers, and what it has given up.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use difc_guest_sys::sys::sealed;
use difc_guest_sys::wire::{MAX_PUBLIC_SECTION, Reply};
use difc_policy::models::compartments::Compartment;

use super::Broker;
use super::table::{Granted, Refusal};
use crate::confine::calls::{self, Named};
use crate::confine::filter;
use crate::resolve::own_link;
use crate::signing::Attestation;

#[derive(Debug, Default)]
pub(super) struct Standing {
    pub attestation: Option<Arc<Attestation>>,
    pub compartment: Compartment,
    /// The instance fills and seals it. Peers get it only once it is sealed.
    public: Option<File>,
}

impl Broker {
    fn standing(&mut self, id: u64) -> Result<&mut Standing, Refusal> {
        let guest = self.guests.get_mut(&id).ok_or(Refusal::Illegal)?;
        Ok(&mut guest.standing)
    }

    /// Notes what a new instance runs.
    pub(crate) fn vouch(&mut self, id: u64, attestation: Option<&Arc<Attestation>>) {
        if let Ok(standing) = self.standing(id) {
            standing.attestation = attestation.cloned();
        }
    }

    /// Tells an instance about one with which it can exchange data both ways anyway.
    pub(super) fn identify(&mut self, id: u64, peer: u64) -> Granted {
        let mut calls =
            |caller: u64, callee: u64| self.server(callee).is_some_and(|it| it.has_caller(caller));
        if !(id == peer || calls(id, peer) || calls(peer, id)) {
            let why = format!("instance {peer} has ended, or is no peer of this one");
            return Err(Refusal::Denied(why));
        }
        let standing = self.standing(peer)?;
        let provenance = standing
            .attestation
            .as_ref()
            .map(|it| it.provenance.clone());
        // A description of its own, since a shared one's offset would carry data between readers.
        let public = standing
            .public
            .iter()
            .filter(|memory| sealed::is_sealed(memory));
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
        let standing = self.standing(id)?;
        if !standing.compartment.publish().is_allowed() {
            return Err(Refusal::Denied(
                "the public section has been filled already".into(),
            ));
        }
        standing.public = Some(memory);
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
        let compartment = &mut self.standing(id)?.compartment;
        given_up
            .iter()
            .for_each(|call| compartment.renounce(call.id().unsigned_abs()));
        let code = filter::without(&given_up).into_iter();
        let code = code.map(|step| (step.code, step.jt, step.jf, step.k));
        Ok((Reply::Filter(code.collect()), Vec::new()))
    }
}
