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

pub(crate) use folders::Folders;
pub(super) use validate::validate;

use super::Analysis;
use crate::{Diagnostic, Diagnostics, Never};

/// What stands for every tenant, in a path or a tag.
pub(crate) const ANY: &str = "*";

/// The analysis of the pair, if the policy has tenants. Its errors are added to `found`.
pub(super) fn check(folded: &Analysis, found: &mut Diagnostics) -> Option<Analysis> {
    let policy = folded.policy();
    if policy.tags.families.is_empty() && policy.parameters().is_empty() {
        return None;
    }
    for never in &policy.never {
        if let Some(family) = &never.between
            && pair::claim(policy, never).from.is_empty()
        {
            let warning = format!("nothing belongs to one tenant of `{}`", family.value);
            found.push(
                Diagnostic::warning(warning).at(family.span, "so this claim is about no data"),
            );
        }
    }
    let (policy, layout) = pair::expand(policy, folded.layout());
    let pair = Analysis::new(policy, layout);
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
    /// The analysis that can decide `claim`, and the claim in its terms.
    pub(crate) fn arbiter<'a, 'c>(
        &'a self,
        claim: &'c Never,
    ) -> Result<(&'a Self, Cow<'c, Never>), Diagnostics> {
        let Some(family) = &claim.between else {
            return Ok((self, Cow::Borrowed(claim)));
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
