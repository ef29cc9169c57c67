//! A program that a parameter chooses.

use std::path::Path;
use std::sync::Arc;

use difc_core::paths::{ParamPath, Params};
use difc_policy::{Diagnostic, Domain, Issuer, Layout, Policy};

use super::Plan;
use crate::attest::{Attester, Room};
use crate::error::{Error, ErrorKind};

/// Where it is, and what it is checked against.
#[derive(Debug)]
pub(super) struct PlugIn {
    program: ParamPath,
    report: Option<ParamPath>,
    domain: Domain,
    issuers: Vec<Issuer>,
}

impl PlugIn {
    /// `None` if the domain's program is fixed.
    pub(super) fn new(domain: &Domain, policy: &Policy, layout: &Layout) -> Option<Self> {
        let split = |named: &Path| {
            let (folder, rest) = domain.split_at_param(named)?;
            Some(ParamPath {
                folder: layout.real(folder)?.into(),
                rest: rest.into(),
                create: false,
            })
        };
        Some(Self {
            program: split(domain.chosen_program()?.as_ref())?,
            report: domain.report.as_ref().and_then(|report| split(report)),
            domain: domain.clone(),
            issuers: policy.issuers.clone(),
        })
    }

    /// The domain's grants cover the program, so nothing is added to them.
    pub(super) fn load(
        &self,
        params: &Params,
        plan: &mut Plan,
        room: Option<Arc<Room>>,
    ) -> Result<(), Error> {
        let open = |path| plan.sandbox.bindings().open_for_tenant(path, params, false);
        let program = open(&self.program)?.ok_or_else(Error::ended)?;
        if self.domain.is_measured() {
            let report = self.report.as_ref().map(open).transpose()?.flatten();
            let full = || Error::new(ErrorKind::Limit, Diagnostic::error("no room for the copy"));
            let share = room
                .map(|room| room.take(&program).ok_or_else(full))
                .transpose()?;
            let checked =
                Attester::new(&self.issuers).check(&self.domain, &program, report.as_deref());
            let mut attestation =
                checked.map_err(|problem| Error::new(ErrorKind::Denied, problem))?;
            attestation.share = share;
            plan.attestation = Some(Arc::new(attestation));
        }
        plan.program.clone_from(&program.real);
        Ok(())
    }
}
