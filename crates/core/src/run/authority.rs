//! What the creator of a tag may do to the memory that carries it.

use super::changes::Run;
use super::context::InstanceId;
use super::refusal::{Outcome, denied, prefixed};
use crate::models::tags::{Authority, NotAuthorized};
use crate::models::{Right, Verdict};

/// Sets the most that instances which are not in charge of a tag may do to its regions.
///
/// # Errors
/// Unless `id` is in charge, or if another instance has mapped one with more.
pub fn set_ceiling(run: &mut Run, id: InstanceId, tag: &str, ceiling: Right) -> Outcome {
    revise(run, tag, |authority| {
        authority.set_ceiling(id.into(), ceiling)
    })
    .map_err(prefixed(format!("cannot limit `{tag}`")))
}

/// Lends the authority over a tag to one instance, or with `None` takes it back.
///
/// # Errors
/// Unless `id` made the tag and may delegate to that instance, or if the last delegate has a
/// mapping that the ceiling does not allow.
pub fn lend(run: &mut Run, id: InstanceId, tag: &str, delegate: Option<InstanceId>) -> Outcome {
    let allowed = delegate.map_or(Ok(()), |delegate| run.instances.may_delegate(id, delegate));
    allowed
        .and_then(|()| {
            revise(run, tag, |authority| {
                authority.lend(id.into(), delegate.map(Into::into))
            })
        })
        .map_err(prefixed(format!(
            "cannot change who is in charge of `{tag}`"
        )))
}

/// Destroys every region that carries a tag, and gives their indices for the monitor to erase.
///
/// # Errors
/// Unless `id` is in charge of the tag, and each may be erased as by
/// [`Regions::destroy`](super::Regions::destroy).
pub fn destroy_tag(run: &mut Run, id: InstanceId, name: &str) -> Outcome<Vec<usize>> {
    let mut destroy = || {
        let (tag, authority) = run.names.authority(name)?;
        authorized(authority.may_destroy(id.into()))?;
        let regions = Vec::from_iter(run.regions.with_tag(tag));
        run.regions
            .destroy_all(&run.instances, id, &regions)
            .map(|()| regions)
    };
    destroy().map_err(prefixed(format!("cannot destroy the memory of `{name}`")))
}

/// Changes a tag's authority, unless a mapping would then exceed its ceiling.
fn revise(
    run: &mut Run,
    name: &str,
    change: impl FnOnce(&mut Authority) -> Verdict<NotAuthorized>,
) -> Outcome {
    let (tag, mut next) = run.names.authority(name)?;
    authorized(change(&mut next))?;
    for region in run.regions.with_tag(tag) {
        let mut holders = run.instances.holders(region);
        let excess = holders.find(|(id, _, held)| next.limit((*id).into(), *held) < *held);
        if let Some((id, _, held)) = excess {
            let (name, _) = run.regions.party(region)?;
            return denied(format!("instance {id} has mapped {name} as `{held}`"));
        }
    }
    run.names.set_authority(tag, next);
    Ok(())
}

fn authorized(verdict: Verdict<NotAuthorized>) -> Outcome {
    match verdict.denial() {
        None => Ok(()),
        Some(NotAuthorized::NotCreator) => denied("only the instance that made the tag may"),
        Some(NotAuthorized::NotInCharge) => denied("only its creator and its delegate may"),
    }
}
