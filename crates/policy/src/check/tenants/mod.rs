//! Policies with parameters and tag families, whose tenants are not known until run time.
//!
//! Such a policy is analysed twice. In the main analysis all tenants are *folded* into one, called
//! `*`. That decides all that is between a tenant and the rest of the policy. What is between
//! tenants is decided on a *pair*: a plain policy with a copy of everything for the tenants `A` and
//! `B`. Two are enough: the rules only ever ask whether two tenants are the same, so a violation
//! that involves the tenant x is still one when x is called `A` and every other `B`.

mod folders;
mod pair;
mod validate;

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use difc_core::paths::ANY;

pub(crate) use folders::{folders, unfold};
pub(super) use validate::validate;

use super::{Analysis, Facts};
use crate::{Diagnostic, Diagnostics, Never, Resolved};

/// The analysis of the pair, if the policy has tenants.
pub(super) fn pair(folded: &Facts) -> Option<Result<Analysis, Diagnostics>> {
    let policy = &folded.policy;
    if policy.tags.families.is_empty() && policy.parameters().is_empty() {
        return None;
    }
    let (policy, layout) = pair::expand(policy, &folded.layout);
    Some(Analysis::new(policy, layout))
}

/// Adds the errors of the pair to `found`.
pub(super) fn report(
    pair: Result<Analysis, Diagnostics>,
    found: &mut Diagnostics,
) -> Option<Analysis> {
    // What is wrong with one tenant is wrong with two, and would only be said again.
    if !found.has_errors() {
        let all = pair.as_ref().map_or_else(|all| all, Analysis::diagnostics);
        let mut last = None;
        for error in all.iter().filter(|it| it.is_error()) {
            if last.replace(error.span()) != Some(error.span()) {
                found.push(for_the_author(error.clone()));
            }
        }
    }
    pair.ok()
}

fn for_the_author(mut error: Diagnostic) -> Diagnostic {
    // Advice about the label of one copy is nothing that a policy could say.
    if error
        .help
        .as_ref()
        .is_some_and(|it| it.contains(":A") || it.contains(":B"))
    {
        error = error
            .help("keep it to one tenant with a parameter, or give it `family:*` capabilities");
    }
    error.note("`A` and `B` stand for any two tenants")
}

impl Analysis {
    /// The first two tenants whose files a question names. Folded, they would be one.
    pub(crate) fn named_tenants(&self, claim: &Never) -> Option<[OsString; 2]> {
        let paths = claim
            .from
            .iter()
            .chain(&claim.to)
            .filter_map(|end| end.path());
        let paths =
            Vec::from_iter(paths.map(|path| Resolved::lexical(&self.layout().folder, path).real));
        let names = paths
            .iter()
            .flat_map(|path| self.facts.folders.tenants(path));
        let mut names =
            names.filter(|name| *name != ANY && !name.as_encoded_bytes().starts_with(b"${"));
        let first = names.next()?;
        Some([first, names.find(|name| *name != first)?].map(Into::into))
    }

    /// Such a question about the pair, in which the tenant `first` is `A`, and every other `B`.
    fn for_pair(&self, claim: &Never, first: &OsStr) -> Never {
        let rename = |path: &Path| {
            let real = Resolved::lexical(&self.layout().folder, path).real;
            self.facts
                .folders
                .rename(&real, |name| if name == first { "A" } else { "B" }.into())
        };
        pair::question(self.policy(), claim, rename)
    }

    /// The analysis that can decide `claim`, and the claim in its terms.
    pub(crate) fn arbiter<'a, 'c>(
        &'a self,
        claim: &'c Never,
    ) -> Result<(&'a Self, Cow<'c, Never>), Diagnostics> {
        let Some(family) = &claim.between else {
            return Ok(match (self.named_tenants(claim), &self.pair) {
                (Some([first, _]), Some(pair)) => (pair, Cow::Owned(self.for_pair(claim, &first))),
                _ => (self, Cow::Borrowed(claim)),
            });
        };
        let mut found = Diagnostics::new();
        validate::family(self.policy(), family, &mut found);
        match &self.pair {
            _ if !found.is_empty() => Err(found),
            Some(pair) => Ok((pair, Cow::Owned(pair::claim(self.policy(), claim)))),
            None => Err(self.diagnostics().clone()),
        }
    }
}
