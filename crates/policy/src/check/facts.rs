//! A policy beside its `Spec`, so that the one can be put in the words of the other.

use std::ops::Deref;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use difc_core::flows::Flows;
use difc_core::spec::Claim;

use super::names::Names;
use super::origins::Origins;
use super::{parties, tenants};
use crate::lower::Lowering;
use crate::{Diagnostic, Diagnostics, Domain, Layout, Never, Policy, Resolved, Streams};

#[derive(Debug, Clone)]
pub(crate) struct Facts {
    pub policy: Policy,
    pub layout: Layout,
    pub names: Names,
    pub streams: Vec<Streams>,
    pub flows: Arc<Flows>,
    /// Built when the first refusal is put in words.
    pub origins: OnceLock<Origins>,
}

impl Deref for Facts {
    type Target = Flows;

    fn deref(&self) -> &Flows {
        &self.flows
    }
}

impl Facts {
    /// `None` if a name or a path cannot be resolved, with the errors in `found`.
    pub fn new(policy: Policy, mut layout: Layout, found: &mut Diagnostics) -> Option<Self> {
        let before = found.len();
        let names = Names::new(&policy, found);
        let parties = parties::parties(&policy, &names, found);
        tenants::validate(&policy, found);
        let folders = tenants::folders(&policy, &mut layout, found);
        complete(&policy, &layout, found);
        let parties = parties.filter(|_| found.len() == before)?;
        let lowering = Lowering {
            policy: &policy,
            layout: &layout,
            names: &names,
        };
        let (spec, streams) = lowering.spec(parties, folders, found);
        Some(Self {
            policy,
            layout,
            names,
            streams,
            flows: Arc::new(Flows::new(spec)),
            origins: OnceLock::new(),
        })
    }

    /// The real path behind one that the policy names. [`Facts::new`] made sure that there is one.
    pub fn real<'a>(&'a self, named: &'a Path) -> &'a Path {
        self.layout.real(named).unwrap_or(named)
    }

    /// The real path behind one that a question names, which the layout may not know.
    pub fn locate(&self, named: &Path) -> PathBuf {
        let guess = || {
            self.folders
                .fold(&Resolved::lexical(&self.layout.folder, named).real)
        };
        self.layout.real(named).map_or_else(guess, Path::to_owned)
    }

    pub fn program(&self, domain: &Domain) -> &[Resolved] {
        self.layout
            .programs
            .get(domain.name.as_str())
            .map_or(&[], Vec::as_slice)
    }

    /// A claim that need not be one of the policy's, in the terms of the `Spec`.
    pub fn claim(&self, never: &Never) -> Result<Claim, Diagnostics> {
        self.names
            .claim(&self.policy, never, |path| self.locate(path))
    }
}

/// A gap in the layout would be a gap in the proof, so it is an error.
fn complete(policy: &Policy, layout: &Layout, found: &mut Diagnostics) {
    let is_real =
        |path: &Path| path.has_root() && path.components().all(|part| part != Component::ParentDir);
    for named in policy.paths() {
        if !layout.real(named.path).is_some_and(is_real) {
            let error = format!("the layout has no real path for `{}`", named.path.display());
            found.push(Diagnostic::error(error).at(named.span, ""));
        }
    }
    for domain in &policy.domains {
        let files = layout.programs.get(domain.name.as_str());
        if !files.is_some_and(|files| files.iter().all(|file| is_real(&file.real))) {
            let error = format!("the layout has no real program for `{}`", domain.name.value);
            found.push(Diagnostic::error(error).at(domain.exec.span, ""));
        }
    }
    let shared = layout
        .system
        .iter()
        .chain(&layout.scratch)
        .chain(&layout.policy_file);
    for path in shared.filter(|path| !is_real(path)) {
        found.push(Diagnostic::error(format!(
            "`{}` in the layout is not a real path",
            path.display()
        )));
    }
}
