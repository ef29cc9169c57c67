//! The endpoint rule: whatever an instance holds has to stay safe under its new labels, because the
//! kernel will go on honouring it.

use super::{Outcome, Run, Standing, prefixed};
use crate::flows::{Link, Target};
use crate::labels::{Mode, Party, Peer};
use crate::models::Right;
use crate::spec::Via;

/// How data moves through a mapping.
pub(super) fn mode(right: Right) -> Mode {
    if right == Right::ReadWrite {
        Mode::Both
    } else {
        Mode::Read
    }
}

impl Run {
    /// Gives an instance new labels, unless something that it holds is in the way.
    pub(super) fn change(&mut self, id: u64, next: Standing) -> Outcome {
        self.grants_stay_safe(Some(id), &next)?;
        let live = self.live(id)?;
        for (&region, &right) in &live.regions {
            let (name, object) = self.region_party(region)?;
            self.may_access(&next, mode(right), object, &name)
                .map_err(prefixed(format!("its mapping of {name} is in the way")))?;
        }
        for &peer in &live.peers {
            self.may_exchange(&next, Mode::Both, self.standing(peer)?)
                .map_err(prefixed(format!(
                    "its channel to instance {peer} is in the way"
                )))?;
        }
        self.files_stay_safe(live, &next)?;
        self.labelled_ends_stay_safe(id, &next)?;
        self.become_(id, next);
        Ok(())
    }

    /// Gives an instance labels that are known to be safe.
    pub(super) fn become_(&mut self, id: u64, next: Standing) {
        let carrying = self.carrying(id);
        if let Some(live) = self.instances.get_mut(&id) {
            live.standing = next;
        }
        self.cut_if_unsafe(carrying);
    }

    /// Whether the labels let an instance use an object, which is called `name`.
    pub(super) fn may_access(
        &self,
        this: &Standing,
        mode: Mode,
        object: Party<'_>,
        name: &str,
    ) -> Outcome {
        let Some(party) = this.party() else {
            return Ok(());
        };
        let findings = self.flows.parties.findings(party, mode, object);
        self.require(findings.collect(), &self.noun(this.domain()), name)
    }

    /// Whether the labels let data move between two instances. The host may deal with any.
    pub(super) fn may_exchange(&self, this: &Standing, mode: Mode, that: &Standing) -> Outcome {
        self.keep_apart(this, mode, that)?;
        that.party().map_or(Ok(()), |party| {
            self.may_access(this, mode, party, &self.noun(that.domain()))
        })
    }

    /// Holds `next` against the files, ports and streams that an instance has from its start.
    pub(super) fn grants_stay_safe(&self, id: Option<u64>, next: &Standing) -> Outcome {
        let flows = &self.flows;
        let is_ours = |domain: usize| Some(domain) == next.domain();
        // The other end of a pipe may be any instance that runs now, or one that starts later.
        let others = |domain: usize| {
            let running = self.instances.iter().filter(move |(other, live)| {
                Some(**other) != id && live.standing.domain() == Some(domain)
            });
            let running = running.map(|(_, live)| &live.standing);
            running.chain([&self.declared[domain]])
        };
        let concerns_us = |link: &&Link| match link.target {
            Target::Domain(other) => is_ours(link.domain) || is_ours(other),
            Target::Processes | Target::Scratch => true,
            _ => is_ours(link.domain),
        };
        let links = self.flows.links.iter().filter(concerns_us);
        for link in links.filter(|link| is_permanent(link)) {
            let check = |peer: Peer| match peer {
                Peer::Domain(other) => {
                    let mut outward = others(other).filter(|_| is_ours(link.domain));
                    outward.try_for_each(|that| self.may_exchange(next, link.mode, that))?;
                    let mut inward = others(link.domain).filter(|_| is_ours(other));
                    inward.try_for_each(|this| self.may_exchange(this, link.mode, next))
                }

                _ => {
                    let name = flows.noun(link.other(peer));
                    self.may_access(next, link.mode, flows.party(peer), &name)
                }
            };
            let (key, holder) = (link.via.as_str(), flows.domain_name(link.domain));
            (flows.peers(link).into_iter().try_for_each(check))
                .map_err(prefixed(format!("the `{key}` of `{holder}` is in the way")))?;
        }
        Ok(())
    }
}

/// Whether an instance has a link from start to end, and does not ask for it.
fn is_permanent(link: &Link) -> bool {
    !link.on_request
        && !matches!(
            link.via,
            Via::Call | Via::Spawn | Via::Control | Via::Delegate
        )
}
