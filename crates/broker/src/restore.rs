//! Which instances make way for clean ones, and when.
//!
//! A recycled instance is linked to one caller and never to another, so nothing rests on what the
//! instance itself does after the call.

use difc_core::run::InstanceId;
use difc_core::spec::Recycle;

use crate::answer::{Refusal, denied};
use crate::findings::Finding;
use crate::instances::Instances;
use crate::later::ProcessId;
use crate::pools::Pools;
use crate::rights::{Requester, Rights};

/// Has an instance ended and replaced by a clean one. Who may ask is for the caller to check.
pub(crate) fn restore(
    rights: &Rights,
    pools: &mut Pools,
    instances: &mut Instances,
    id: InstanceId,
) -> Result<(), Refusal> {
    let Some(domain) = instances.connected(id).and_then(|instance| instance.party) else {
        return denied(format!("there is no instance {id}"));
    };
    rights.may_be_restored(domain).map_err(Refusal::Denied)?;
    pools.withdraw(instances, id);
    instances.report(id, Finding::Restore);
    Ok(())
}

/// A clean instance starts its clocks afresh, so one that nobody calls could run for ever.
pub(crate) fn may_restore_itself(
    rights: &Rights,
    instances: &Instances,
    id: InstanceId,
    domain: usize,
) -> Result<(), Refusal> {
    let domain = rights.domain(domain);
    if domain.has_time_limit && !instances.had_callers(id) {
        return denied(format!(
            "`{}` has a limit on its time, so it restores itself only after a call",
            domain.name.value
        ));
    }
    Ok(())
}

/// Restores the recycled instances that `id` holds: all of them, or those of one `process`, or `only` one of those.
pub(crate) fn release_held(
    rights: &Rights,
    pools: &mut Pools,
    instances: &mut Instances,
    (id, party): (InstanceId, Requester),
    process: Option<ProcessId>,
    only: Option<InstanceId>,
) {
    let held = rights
        .callees(party)
        .into_iter()
        .flat_map(|callee| pools.held(callee));
    let chosen = held.filter(|(instance, caller, holder, _)| {
        *caller == id
            && process.is_none_or(|process| process == *holder)
            && only.is_none_or(|only| only == *instance)
    });
    for (instance, ..) in Vec::from_iter(chosen) {
        let _ = restore(rights, pools, instances, instance);
    }
}

/// Whether an instance is recycled and has had its caller.
pub(crate) fn is_spent(rights: &Rights, instances: &Instances, id: InstanceId) -> bool {
    let domain = instances.connected(id).and_then(|instance| instance.party);
    domain.is_some_and(|domain| rights.domain(domain).recycle != Recycle::Never)
        && instances.had_callers(id)
}
