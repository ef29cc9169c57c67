//! Changes of labels and privileges: one's own, a delegate's, and by a controller.

use super::{Outcome, Run, Standing, denied, prefixed};
use crate::labels::{Labels, Mode, Reason, Subject};
use crate::models::compartments::Relation;
use crate::models::{Verdict, categories, tags};
use crate::origin::Spanned;

impl Run {
    /// Changes an instance's own tags. The level and categories may be left out, and never change.
    ///
    /// # Errors
    /// If it lacks a capability, or holds something that would become unsafe.
    pub fn set_label(&mut self, id: u64, labels: &Labels) -> Outcome {
        let set = |run: &mut Self| {
            let label = run.new_tags(id, labels)?;
            run.update(id, |tags| tags.relabel(label, &[]))
        };
        set(self).map_err(prefixed("cannot change the label"))
    }

    /// Gives up capabilities and the ownership of categories, all or none.
    ///
    /// # Errors
    /// If it lacks one, or holds something that is safe only by that privilege.
    pub fn drop_privileges(&mut self, id: u64, names: &[String]) -> Outcome {
        let drop = |run: &mut Self| {
            let (disowned, dropped) = run.privileges(names)?;
            let (standing, _) = run.labelled(id)?;
            let (_, held) = run.describe(standing);
            if let Some(name) = names.iter().find(|name| !held.contains(name)) {
                return denied(format!("it does not have `{name}` as its own"));
            }
            let next = standing.with(|subject| {
                let (label, owns) = (subject.categories.label(), subject.categories.owns());
                let kept = owns.iter().filter(|it| !disowned.contains(it));
                subject.categories = categories::Principal::new(label.clone(), kept);
                for capability in dropped {
                    // Refused only if it is named twice.
                    let _ = subject.tags.drop_capability(capability, &[]);
                }
            });
            run.change(id, next)
        };
        drop(self).map_err(prefixed("cannot drop that"))
    }

    /// Gives another instance copies of capabilities, all or none.
    ///
    /// # Errors
    /// Unless the giver has them, lists the other in `delegates`, and may send to it.
    pub fn pass(&mut self, id: u64, receiver: u64, names: &[String]) -> Outcome {
        let pass = |run: &mut Self| {
            let capabilities = run.capabilities(names)?;
            run.may_delegate(id, receiver)?;
            let giver = run.standing(id)?.clone();
            let mut verdict = Verdict::Allowed;
            let next = run.labelled(receiver)?.0.with(|subject| {
                // The host has every capability.
                let host =
                    || tags::Principal::new(subject.tags.label().clone(), capabilities.clone());
                let giver = giver.subject().map_or_else(host, |it| it.tags.clone());
                let each = capabilities.iter();
                verdict = each.map(|it| giver.pass(*it, &mut subject.tags)).collect();
            });
            let (this, that) = (run.noun(giver.domain()), run.noun(next.domain()));
            run.require(verdict.map(Reason::of_own), &this, &that)?;
            run.become_(receiver, next);
            Ok(())
        };
        pass(self).map_err(prefixed("cannot pass that on"))
    }

    /// Sets the tags and capabilities of an instance on the word of its controller.
    ///
    /// # Errors
    /// Unless `id` controls it, or if it holds something that would become unsafe.
    pub fn assign(&mut self, id: u64, target: u64, labels: &Labels, names: &[String]) -> Outcome {
        let assign = |run: &mut Self| {
            run.may_control(id, target)?;
            let (names, mut held) = run.split_off_family_capabilities(run.standing(target)?, names);
            held.extend(run.capabilities(&names)?);
            let next = tags::Principal::new(run.new_tags(target, labels)?, held);
            run.update(target, |tags| tags.assign(next, &[]))
        };
        assign(self).map_err(prefixed(format!("cannot relabel instance {target}")))
    }

    /// Whether `id` may inspect, relabel, restore and end `target`.
    ///
    /// # Errors
    /// Unless it is the host, or `controls` that domain and no category stands between them.
    pub fn may_control(&self, id: u64, target: u64) -> Outcome {
        let (this, (that, other)) = (self.standing(id)?, self.labelled(target)?);
        let relation = match this.subject() {
            None => Relation::Host,
            Some(subject) if lists(&subject.controls, that) => Relation::Controller,
            Some(_) => Relation::Other,
        };
        let (name, other_name) = (self.noun(this.domain()), self.noun(that.domain()));
        if !relation.may_assign().is_allowed() {
            return denied(format!("{name} does not list {other_name} in `controls`"));
        }
        let parties = &self.flows.parties;
        let findings = this.subject().into_iter();
        let findings = findings.flat_map(|subject| parties.controlling(subject, other));
        self.require(findings.collect(), &name, &other_name)
    }

    /// The running instances of a domain that `id` controls or delegates to.
    ///
    /// # Errors
    /// If it does neither.
    pub fn instances_of(&self, id: u64, domain: usize) -> Outcome<Vec<u64>> {
        let (this, that) = (self.standing(id)?, &self.declared[domain]);
        let listed = |it: &Subject| lists(&it.controls, that) || lists(&it.delegates, that);
        if !this.subject().is_none_or(listed) {
            let (this, that) = (self.noun(this.domain()), self.noun(Some(domain)));
            return denied(format!(
                "{this} lists {that} in neither `controls` nor `delegates`"
            ));
        }
        let instances = self.instances.iter();
        let instances = instances.filter(|(_, live)| live.standing.domain() == Some(domain));
        Ok(instances.map(|(id, _)| *id).collect())
    }

    pub(super) fn may_delegate(&self, id: u64, receiver: u64) -> Outcome {
        let (this, that) = (self.standing(id)?, self.standing(receiver)?);
        if this.subject().is_some_and(|it| !lists(&it.delegates, that)) {
            let (this, that) = (self.noun(this.domain()), self.noun(that.domain()));
            return denied(format!("{this} does not list {that} in `delegates`"));
        }
        self.may_exchange(this, Mode::Send, that)
    }

    /// An instance other than the host.
    fn labelled(&self, id: u64) -> Outcome<(&Standing, &Subject)> {
        let standing = self.standing(id)?;
        let subject = standing.subject().map(|subject| (standing, subject));
        subject.map_or_else(|| denied("the host is trusted, and has no label"), Ok)
    }

    fn capabilities(&self, names: &[String]) -> Outcome<Vec<tags::Capability>> {
        match self.privileges(names)? {
            (owned, capabilities) if owned.is_empty() => Ok(capabilities),
            _ => denied("the ownership of a category is given only by a spawn"),
        }
    }

    /// The tags in `labels`, if the rest is absent or as the instance has it.
    pub(super) fn new_tags(&self, id: u64, labels: &Labels) -> Outcome<tags::Label> {
        let (standing, subject) = self.labelled(id)?;
        let (labels, kept) = self.split_off_families(standing, labels);
        let object = self.object(&labels)?;
        let same = labels.label.is_empty() || object.categories == *subject.categories.label();
        if same && object.levels.iter().all(|level| level == subject.level) {
            Ok(object.tags.union(&kept))
        } else {
            denied("an instance's level and categories never change")
        }
    }

    /// Applies a rule of the tag model to a copy, and then the endpoint rule. That covers categories
    /// and levels too, so the model is given no endpoints of its own.
    fn update(
        &mut self,
        id: u64,
        rule: impl FnOnce(&mut tags::Principal) -> Verdict<tags::Denial>,
    ) -> Outcome {
        let mut verdict = Verdict::Allowed;
        let next = self.standing(id)?.with(|it| verdict = rule(&mut it.tags));
        self.require(verdict.map(Reason::of_own), &self.noun(next.domain()), "")?;
        self.change(id, next)
    }
}

pub(super) fn lists(domains: &[Spanned<usize>], other: &Standing) -> bool {
    domains.iter().any(|it| Some(it.value) == other.domain())
}
