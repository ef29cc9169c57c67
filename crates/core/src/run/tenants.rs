//! Instances with parameters. Their labels stay folded, so one tag stands for whichever tenant is
//! theirs. That is sound because of two rules on top of the labels: instances of different tenants
//! never deal with each other, and the tags of a family are never given, taken or dropped.

use super::context::SecurityContext;
use super::refusal::{Outcome, denied};
use crate::flows::Flows;
use crate::labels::{Direction, Labels, Member, Mode};
use crate::models::tags::{self, Capability};
use crate::origin::Name;
use crate::paths::{ANY, Params};

/// Refuses if the two have different values under one name. The flow graph has an edge between a
/// parent and its children whatever their tenants, and the proof of a `between` does not.
pub(super) fn agree(ours: &Params, theirs: &Params) -> Outcome {
    let differs =
        |(name, value): &(&String, &String)| ours.get(name).is_some_and(|own| own != *value);
    let Some((name, _)) = theirs.0.iter().find(differs) else {
        return Ok(());
    };
    denied(match name.strip_suffix(':') {
        Some(family) => format!("that would join two tenants of `{family}`"),
        None => format!("that would join two values of the parameter `{name}`"),
    })
}

/// The tenant that an instance has in `family`, if its labels or capabilities name one.
fn tenant<'a>(flows: &Flows, this: &'a SecurityContext, family: &str) -> Option<&'a str> {
    let (_, tag) = flows
        .vocabulary
        .families()
        .find(|(name, _)| *name == family)?;
    let mut tenants = flows.domains[this.domain()?].tenants.iter();
    this.params().get(&tenants.find(|(of, _)| *of == tag)?.1)
}

/// An instance's parameters, and under `family:` its tenant in each family, since two domains
/// may name the same tenants by different parameters.
pub(super) fn bindings(flows: &Flows, this: &SecurityContext) -> Params {
    let mut all = this.params().clone();
    all.0
        .extend(flows.vocabulary.families().filter_map(|(family, _)| {
            Some((
                format!("{family}:"),
                tenant(flows, this, family)?.to_owned(),
            ))
        }));
    all
}

/// Refuses what the folded labels would allow only by taking two tenants for one.
pub(super) fn keep_apart(
    flows: &Flows,
    this: &SecurityContext,
    mode: Mode,
    that: &SecurityContext,
) -> Outcome {
    agree(&bindings(flows, this), &bindings(flows, that))?;
    for (family, tag) in flows.vocabulary.families() {
        let has_all = |context: &SecurityContext| {
            let (party, tag) = (context.party(), Member::Tag(tag));
            party.is_some_and(|party| party.carries(tag) && !party.waives(tag))
        };
        let is_mixed = match [this, that].map(|context| tenant(flows, context, family)) {
            [Some(_), None] => mode.moves(Direction::In) && has_all(that),
            [None, Some(_)] => mode.moves(Direction::Out) && has_all(this),
            _ => false,
        };
        if is_mixed {
            return denied(format!("that would join two tenants of `{family}`"));
        }
    }
    Ok(())
}

/// Puts an instance's own tenant in the name of a folded tag or capability, if the policy does.
pub(super) fn unfold(flows: &Flows, this: &SecurityContext, name: &mut String) {
    let Some((family, rest)) = name.split_once(':') else {
        return;
    };
    let for_all = this
        .domain()
        .into_iter()
        .flat_map(|domain| flows.domains[domain].for_all_tenants.iter());
    let is_for_all = for_all
        .map(|capability| flows.vocabulary.capability_name(capability))
        .any(|other| other == *name);
    if let Some(own) = tenant(flows, this, family).filter(|_| !is_for_all) {
        *name = format!("{family}:{}", rest.replacen(ANY, own, 1));
    }
}

/// `names` without the capabilities in families that an instance has in `own`, and those, which it keeps.
pub(super) fn split_off_family_capabilities(
    flows: &Flows,
    this: &SecurityContext,
    own: &[String],
    names: &[String],
) -> (Vec<String>, Vec<Capability>) {
    let rest = names
        .iter()
        .filter(|name| !(name.contains(':') && own.contains(name)));
    let held = this
        .subject()
        .into_iter()
        .flat_map(|subject| subject.tags.capabilities().iter());
    let kept = held.filter(|capability| {
        flows
            .vocabulary
            .families()
            .any(|(_, tag)| tag == capability.tag())
    });
    (rest.cloned().collect(), kept.collect())
}

/// `labels` without the tags of families that an instance has in `own`, and those tags, which it keeps.
pub(super) fn split_off_families(
    flows: &Flows,
    this: &SecurityContext,
    own: &Labels,
    labels: &Labels,
) -> (Labels, tags::Label) {
    let mut rest = labels.clone();
    let is_kept = |own: &[Name], name: &Name| name.contains(':') && own.contains(name);
    rest.secrecy.retain(|name| !is_kept(&own.secrecy, name));
    rest.integrity.retain(|name| !is_kept(&own.integrity, name));
    let held = this
        .subject()
        .map(|subject| subject.tags.label().clone())
        .unwrap_or_default();
    let [secrecy, integrity] = [held.secrecy(), held.integrity()].map(|side| {
        flows
            .vocabulary
            .families()
            .map(|family| family.1)
            .filter(|tag| side.contains(*tag))
    });
    (rest, tags::Label::new(secrecy, integrity))
}
