//! The endpoint rule: whatever an instance holds has to stay safe under its new labels, because the
//! kernel will go on honouring it.

use super::context::{InstanceId, SecurityContext};
use super::files::may_use_zone;
use super::instances::Instances;
use super::refusal::{Outcome, prefixed};
use super::regions::{Regions, mode};
use super::rules::Rules;
use crate::flows::{Link, Target};
use crate::labels::{Mode, Party, Peer};
use crate::spec::Via;

/// Holds `next` against the grants, mappings, channels and files of a running instance.
pub(super) fn holdings_stay_safe(
    rules: &Rules,
    instances: &Instances,
    regions: &Regions,
    id: InstanceId,
    next: &SecurityContext,
) -> Outcome {
    grants_stay_safe(rules, instances, Some(id), next)?;
    let live = instances.live(id)?;
    for (&region, &right) in &live.regions {
        let (name, object) = regions.party(region)?;
        rules
            .may_access(next, mode(right), object, &name)
            .map_err(prefixed(format!("its mapping of {name} is in the way")))?;
    }
    for (object, right) in &live.unmapped {
        let name = "a region that was destroyed";
        rules
            .may_access(next, mode(*right), Party::Object(object), name)
            .map_err(prefixed(format!("its mapping of {name} is in the way")))?;
    }
    for &peer in &live.peers {
        rules
            .may_exchange(next, Mode::Both, instances.context(peer)?)
            .map_err(prefixed(format!(
                "its channel to instance {peer} is in the way"
            )))?;
    }
    let files = live
        .files
        .iter()
        .try_for_each(|held| may_use_zone(rules, next, *held));
    files.map_err(prefixed("a file that it has opened is in the way"))
}

/// Holds `next` against the files, ports and streams that an instance has from its start.
pub(super) fn grants_stay_safe(
    rules: &Rules,
    instances: &Instances,
    id: Option<InstanceId>,
    next: &SecurityContext,
) -> Outcome {
    let flows = &rules.flows;
    let is_ours = |domain: usize| Some(domain) == next.domain();
    // The other end of a pipe may be any instance that runs now, or one that starts later.
    let others = |domain: usize| {
        let running = instances
            .iter()
            .filter(move |(other, context)| Some(*other) != id && context.domain() == Some(domain));
        let running = running.map(|(_, context)| context);
        running.chain([&rules.declared[domain]])
    };
    let concerns_us = |link: &&Link| match link.target {
        Target::Domain(other) => is_ours(link.domain) || is_ours(other),
        Target::Processes | Target::Scratch => true,
        _ => is_ours(link.domain),
    };
    let links = rules.flows.links().iter().filter(concerns_us);
    for link in links.filter(|link| is_permanent(link)) {
        let check = |peer: Peer| match peer {
            Peer::Domain(other) => {
                let mut outward = others(other).filter(|_| is_ours(link.domain));
                outward.try_for_each(|that| rules.may_exchange(next, link.mode, that))?;
                let mut inward = others(link.domain).filter(|_| is_ours(other));
                inward.try_for_each(|this| rules.may_exchange(this, link.mode, next))
            }

            _ => {
                let name = flows.noun(link.other(peer));
                rules.may_access(next, link.mode, flows.party(peer), &name)
            }
        };
        let (key, holder) = (link.via.as_str(), flows.domain_name(link.domain));
        (flows.peers(link).into_iter().try_for_each(check))
            .map_err(prefixed(format!("the `{key}` of `{holder}` is in the way")))?;
    }
    Ok(())
}

/// Whether an instance has a link from start to end, and does not ask for it.
fn is_permanent(link: &Link) -> bool {
    !link.on_request
        && !matches!(
            link.via,
            Via::Call | Via::Spawn | Via::Control | Via::Delegate
        )
}
