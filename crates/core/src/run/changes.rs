//! Changes of labels and privileges, which have to agree with every other part of a run.

use std::path::Path;
use std::sync::Arc;

use super::communicators::Communicators;
use super::context::{InstanceId, SecurityContext};
use super::instances::Instances;
use super::names::{Kind, Names};
use super::refusal::{Outcome, denied, prefixed};
use super::regions::Regions;
use super::rules::{Rules, lists};
use super::{endpoints, files, tenants};
use crate::Verified;
use crate::flows::Flows;
use crate::labels::{Labels, Member, Reason};
use crate::models::{Verdict, categories, tags};

/// The labels of one run. Domains and declared regions are known by their positions in the `Spec`.
#[derive(Debug)]
pub struct Run {
    pub rules: Arc<Rules>,
    pub instances: Instances,
    pub names: Names,
    pub regions: Regions,
    pub communicators: Communicators,
}

impl Run {
    /// A run with no instances yet.
    pub fn new(verified: &Verified) -> Self {
        Self::unverified(verified.flows())
    }

    /// The same for a `Spec` that may be unsound, to ask what a run would do.
    pub fn unverified(flows: Arc<Flows>) -> Self {
        let rules = Arc::new(Rules::new(flows));
        Self {
            instances: Instances::new(&rules),
            names: Names::new(&rules),
            regions: Regions::new(&rules),
            communicators: Communicators::new(&rules),
            rules,
        }
    }

    /// Forgets an instance, all of whose processes have ended, and gives its last labels.
    pub fn leave(&mut self, id: InstanceId) -> Option<SecurityContext> {
        self.communicators.close_all(&self.instances, id);
        self.instances.leave(id)
    }

    /// Makes a tag or a category, gives its creator every privilege over it, and gives its name.
    /// `random` has to be unpredictable.
    ///
    /// # Errors
    /// At the quota.
    pub fn create(&mut self, id: InstanceId, kind: Kind, random: u64) -> Outcome<String> {
        let member = self
            .names
            .mint(&self.instances, self.regions.members(), id, kind, random)?;
        let next = self.instances.context(id)?.with(|subject| match member {
            Member::Tag(tag) => subject.tags.create(tag),
            Member::Category(category) => subject.categories.create(category),
        });
        self.install(id, next);
        Ok(self.rules.flows.vocabulary.member_name(member))
    }

    /// Changes an instance's own tags. The level and categories may be left out, and never change.
    ///
    /// # Errors
    /// If it lacks a capability, or holds something that would become unsafe.
    pub fn set_label(&mut self, id: InstanceId, labels: &Labels) -> Outcome {
        let set = |run: &mut Self| {
            let label = run.names.new_tags(&run.instances, id, labels)?;
            run.update(id, |tags| tags.relabel(label, &[]))
        };
        set(self).map_err(prefixed("cannot change the label"))
    }

    /// Gives up capabilities and the ownership of categories, all or none.
    ///
    /// # Errors
    /// If it lacks one, or holds something that is safe only by that privilege.
    pub fn drop_privileges(&mut self, id: InstanceId, names: &[String]) -> Outcome {
        let drop = |run: &mut Self| {
            let (disowned, dropped) = run.names.privileges(names)?;
            let (context, _) = run.instances.labelled(id)?;
            let (_, held) = run.rules.describe(context);
            if let Some(name) = names.iter().find(|name| !held.contains(name)) {
                return denied(format!("it does not have `{name}` as its own"));
            }
            let next = context.with(|subject| {
                let (label, owns) = (subject.categories.label(), subject.categories.owns());
                let kept = owns.iter().filter(|category| !disowned.contains(category));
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
    pub fn pass(&mut self, id: InstanceId, receiver: InstanceId, names: &[String]) -> Outcome {
        let pass = |run: &mut Self| {
            let capabilities = run.names.capabilities(names)?;
            run.instances.may_delegate(id, receiver)?;
            let giver = run.instances.context(id)?.clone();
            let mut verdict = Verdict::Allowed;
            let next = run.instances.labelled(receiver)?.0.with(|subject| {
                // The host has every capability.
                let host =
                    || tags::Principal::new(subject.tags.label().clone(), capabilities.clone());
                let giver = giver
                    .subject()
                    .map_or_else(host, |giving| giving.tags.clone());
                let each = capabilities.iter();
                verdict = each
                    .map(|capability| giver.pass(*capability, &mut subject.tags))
                    .collect();
            });
            let (this, that) = (
                run.rules.noun(giver.domain()),
                run.rules.noun(next.domain()),
            );
            run.rules
                .require(verdict.map(Reason::of_own), &this, &that)?;
            run.install(receiver, next);
            Ok(())
        };
        pass(self).map_err(prefixed("cannot pass that on"))
    }

    /// Sets the tags and capabilities of an instance on the word of its controller.
    ///
    /// # Errors
    /// Unless `id` controls it, or if it holds something that would become unsafe.
    pub fn assign(
        &mut self,
        id: InstanceId,
        target: InstanceId,
        labels: &Labels,
        names: &[String],
    ) -> Outcome {
        let assign = |run: &mut Self| {
            run.instances.may_control(id, target)?;
            let now = run.instances.context(target)?;
            let (names, mut held) = tenants::split_off_family_capabilities(
                &run.rules.flows,
                now,
                &run.rules.describe(now).1,
                names,
            );
            held.extend(run.names.capabilities(&names)?);
            let next =
                tags::Principal::new(run.names.new_tags(&run.instances, target, labels)?, held);
            run.update(target, |tags| tags.assign(next, &[]))
        };
        assign(self).map_err(prefixed(format!("cannot relabel instance {target}")))
    }

    /// Decides whether `id` may start an instance of `domain` with these labels and privileges on
    /// top of the declared ones, and gives what to [enter it with](Instances::enter).
    ///
    /// # Errors
    /// If it does not list the domain in `spawns`, cannot give what the child would have, or the
    /// child's own grants would be unsafe under those labels.
    pub fn may_spawn(
        &self,
        id: InstanceId,
        domain: usize,
        labels: &Labels,
        privileges: &[String],
    ) -> Outcome<SecurityContext> {
        let (parent, declared) = (self.instances.context(id)?, &self.rules.declared[domain]);
        let (this, that) = (
            self.rules.noun(parent.domain()),
            self.rules.noun(Some(domain)),
        );
        let parties = &self.rules.flows.parties;
        let decide = || {
            if !lists(&parties.requests(parent.domain()).spawns, declared) {
                return denied(format!("{this} does not list it in `spawns`"));
            }
            let (added, (owned, capabilities)) = (
                self.names.object(labels)?,
                self.names.privileges(privileges)?,
            );
            if added
                .levels
                .iter()
                .any(|level| level != parties.domains[domain].level)
            {
                return denied("an instance has the level of its domain");
            }
            let child = declared.with(|subject| {
                let label = subject.categories.label().union(&added.categories);
                let owns = subject.categories.owns().iter().chain(owned);
                subject.categories = categories::Principal::new(label, owns);
                let label = subject.tags.label().union(&added.tags);
                let held = subject.tags.capabilities().iter().chain(capabilities);
                subject.tags =
                    tags::Principal::new(label, held).with_global(parties.global.clone());
            });
            if let Some((parent, child)) = parent.subject().zip(child.subject()) {
                self.rules.require(
                    parties.spawning(parent, &parent.tags, child),
                    &this,
                    "the child",
                )?;
            }
            // More privilege makes nothing unsafe.
            if added != Default::default() {
                endpoints::grants_stay_safe(&self.rules, &self.instances, None, &child)?;
            }
            Ok(child)
        };
        decide().map_err(prefixed(format!("cannot spawn {that}")))
    }

    /// Whether a new instance of a domain could open a file by first changing its own label.
    pub fn could_open(mut self, domain: usize, real: &Path, write: bool) -> Outcome {
        let (id, launched) = (InstanceId(0), self.rules.at_launch(Some(domain)));
        self.instances.enter(id, launched.clone());
        let (mut own, file) = (
            self.rules.describe(&launched).0,
            files::file_labels(&self.rules, &launched, real)?,
        );
        if write {
            (own.secrecy, own.integrity) = (file.secrecy, file.integrity);
        } else {
            own.secrecy.extend(file.secrecy);
            own.integrity.retain(|tag| file.integrity.contains(tag));
        }
        // Those of families stay as they are.
        own.secrecy.retain(|tag| !tag.contains(':'));
        own.integrity.retain(|tag| !tag.contains(':'));
        self.set_label(id, &own)?;
        files::may_open(&self.rules, self.instances.context(id)?, real, write).map(drop)
    }

    /// Applies a rule of the tag model to a copy, and then the endpoint rule. That covers categories
    /// and levels too, so the model is given no endpoints of its own.
    fn update(
        &mut self,
        id: InstanceId,
        rule: impl FnOnce(&mut tags::Principal) -> Verdict<tags::Denial>,
    ) -> Outcome {
        let mut verdict = Verdict::Allowed;
        let next = self
            .instances
            .context(id)?
            .with(|subject| verdict = rule(&mut subject.tags));
        self.rules.require(
            verdict.map(Reason::of_own),
            &self.rules.noun(next.domain()),
            "",
        )?;
        self.change(id, next)
    }

    /// Gives an instance new labels, unless something that it holds is in the way.
    fn change(&mut self, id: InstanceId, next: SecurityContext) -> Outcome {
        endpoints::holdings_stay_safe(&self.rules, &self.instances, &self.regions, id, &next)?;
        self.communicators.labelled_ends_stay_safe(id, &next)?;
        self.install(id, next);
        Ok(())
    }

    /// Gives an instance labels that are known to be safe.
    fn install(&mut self, id: InstanceId, next: SecurityContext) {
        let carrying = self.communicators.carrying(&self.instances, id);
        self.instances.relabel(id, next);
        self.communicators.cut_if_unsafe(&self.instances, carrying);
    }
}
