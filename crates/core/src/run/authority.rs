//! What the creator of a tag may do to the memory that carries it.

use super::regions::Made;
use super::{Outcome, Run, denied, prefixed};
use crate::labels::{Mode, minted_name};
use crate::models::compartments::Instance;
use crate::models::tags::{Authority, NotAuthorized, Tag};
use crate::models::{Crossing, Right, Verdict};

impl Run {
    /// Sets the most that instances which are not in charge of a tag may do to its regions.
    ///
    /// # Errors
    /// Unless `id` is in charge, or if another instance has mapped one with more.
    pub fn set_ceiling(&mut self, id: u64, tag: &str, ceiling: Right) -> Outcome {
        self.revise(tag, |it| it.set_ceiling(Instance(id), ceiling))
            .map_err(prefixed(format!("cannot limit `{tag}`")))
    }

    /// Lends the authority over a tag to one instance, or with `None` takes it back.
    ///
    /// # Errors
    /// Unless `id` made the tag and may delegate to that instance, or if the last delegate has a
    /// mapping that the ceiling does not allow.
    pub fn lend(&mut self, id: u64, tag: &str, delegate: Option<u64>) -> Outcome {
        let allowed = delegate.map_or(Ok(()), |delegate| self.may_delegate(id, delegate));
        allowed
            .and_then(|()| self.revise(tag, |it| it.lend(Instance(id), delegate.map(Instance))))
            .map_err(prefixed(format!(
                "cannot change who is in charge of `{tag}`"
            )))
    }

    /// Destroys every region that carries a tag, and gives their indices for the monitor to erase.
    ///
    /// # Errors
    /// Unless `id` is in charge of the tag, and each may be erased as by
    /// [`destroy_region`](Self::destroy_region).
    pub fn destroy_tag(&mut self, id: u64, name: &str) -> Outcome<Vec<usize>> {
        let destroy = |run: &mut Self| {
            let (tag, authority) = run.authority(name)?;
            authorized(authority.may_destroy(Instance(id)))?;
            let regions = Vec::from_iter(run.regions_with(tag));
            run.destroy(id, &regions).map(|()| regions)
        };
        destroy(self).map_err(prefixed(format!("cannot destroy the memory of `{name}`")))
    }

    /// Destroys a region that `id` has made. To erase it is to write it, for all who have it mapped.
    ///
    /// # Errors
    /// If it did not make the region, or may not send to those.
    pub fn destroy_region(&mut self, id: u64, region: usize) -> Outcome {
        let what = format!("cannot destroy {}", self.region_party(region)?.0);
        match self.regions.get(&region) {
            Some(made) if made.creator == id => self.destroy(id, &[region]),
            _ => denied("only the instance that made it may"),
        }
        .map_err(prefixed(what))
    }

    fn destroy(&mut self, id: u64, regions: &[usize]) -> Outcome {
        let this = self.standing(id)?;
        for &region in regions {
            let (name, party) = self.region_party(region)?;
            self.may_access(this, Mode::Send, party, &name)?;
            for (_, holder, _) in self.holders(region).filter(|(other, ..)| *other != id) {
                self.may_write_for(this, &holder.standing)?;
            }
        }
        for (_, made) in self
            .regions
            .iter_mut()
            .filter(|(it, _)| regions.contains(it))
        {
            made.destroyed = true;
        }
        Ok(())
    }

    pub(super) fn within_ceilings(&self, id: u64, made: &Made, right: Right) -> Outcome {
        for Tag(tag) in made.object.tags.members().map(Crossing::member) {
            let minted = self.minted.get(&tag);
            let most = minted.map_or(right, |it| it.authority.limit(Instance(id), right));
            if most < right {
                let tag = minted_name(tag);
                return denied(format!(
                    "the creator of `{tag}` has limited others to `{most}`"
                ));
            }
        }
        Ok(())
    }

    /// Changes a tag's authority, unless a mapping would then exceed its ceiling.
    fn revise(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Authority) -> Verdict<NotAuthorized>,
    ) -> Outcome {
        let (tag, authority) = self.authority(name)?;
        let mut next = authority.clone();
        authorized(change(&mut next))?;
        for region in self.regions_with(tag) {
            let mut holders = self.holders(region);
            let excess = holders.find(|(id, _, held)| next.limit(Instance(*id), *held) < *held);
            if let Some((id, _, held)) = excess {
                let (name, _) = self.region_party(region)?;
                return denied(format!("instance {id} has mapped {name} as `{held}`"));
            }
        }
        self.minted
            .entry(tag.0)
            .and_modify(|it| it.authority = next);
        Ok(())
    }

    fn authority(&self, name: &str) -> Outcome<(Tag, &Authority)> {
        let tag = self.tag(name)?;
        let minted = self.minted.get(&tag.0).map(|it| (tag, &it.authority));
        minted.map_or_else(|| denied("a declared tag has no creator"), Ok)
    }

    fn regions_with(&self, tag: Tag) -> impl Iterator<Item = usize> {
        let carries = move |made: &Made| made.object.tags.members().any(|it| it.member() == tag);
        let regions = self.regions.iter();
        regions.filter_map(move |(index, it)| (!it.destroyed && carries(it)).then_some(*index))
    }
}

fn authorized(verdict: Verdict<NotAuthorized>) -> Outcome {
    match verdict.denial() {
        None => Ok(()),
        Some(NotAuthorized::NotCreator) => denied("only the instance that made the tag may"),
        Some(NotAuthorized::NotInCharge) => denied("only its creator and its delegate may"),
    }
}
