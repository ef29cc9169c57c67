//! Instances with parameters. Their labels stay folded, so one tag stands for whichever tenant is
//! theirs. That is sound because of two rules on top of the labels: instances of different tenants
//! never deal with each other, and the tags of a family are never given, taken or dropped.

use std::collections::BTreeMap;

use super::{Outcome, Refusal, Run, Standing, denied};
use crate::labels::{Direction, Labels, Member, Mode};
use crate::models::tags::{self, Capability, Tag};
use crate::origin::Name;
use crate::paths::{ANY, Params};

impl Standing {
    /// The same, for an instance that is started with these parameters.
    #[must_use]
    pub fn with_params(&self, params: &Params) -> Self {
        self.with(|subject| subject.params.clone_from(params))
    }

    pub(super) fn params(&self) -> &Params {
        static NONE: Params = Params(BTreeMap::new());
        self.subject().map_or(&NONE, |it| &it.params)
    }
}

/// Refuses if the two have different values under one name. The flow graph has an edge between a
/// parent and its children whatever their tenants, and the proof of a `between` does not.
pub(super) fn agree(ours: &Params, theirs: &Params) -> Outcome {
    let differs =
        |(name, value): &(&String, &String)| ours.get(name).is_some_and(|it| it != *value);
    let Some((name, _)) = theirs.0.iter().find(differs) else {
        return Ok(());
    };
    denied(match name.strip_suffix(':') {
        Some(family) => format!("that would join two tenants of `{family}`"),
        None => format!("that would join two values of the parameter `{name}`"),
    })
}

impl Run {
    /// The parameters of an instance of `domain` that `id` spawns with the values `given`.
    ///
    /// # Errors
    /// As [`Params::bind`].
    pub fn bind(&self, id: u64, domain: usize, given: &[(String, String)]) -> Outcome<Params> {
        let given = given.iter().map(|(name, value)| (&**name, &**value));
        let domain = &self.flows.domains[domain];
        let bound = Params::bind(&domain.params, given, self.standing(id)?.params());
        bound.map_err(|error| Refusal::Denied(error.describe(&domain.name)))
    }

    /// Records the parameters of an instance that has just been entered.
    pub fn set_params(&mut self, id: u64, params: &Params) {
        if let Some(live) = self.instances.get_mut(&id) {
            live.standing = live.standing.with_params(params);
        }
    }

    /// The tenant that an instance has in `family`, if its labels or capabilities name one.
    fn tenant<'a>(&self, this: &'a Standing, family: &str) -> Option<&'a str> {
        let (_, tag) = self.families().find(|(name, _)| *name == family)?;
        let mut tenants = self.flows.domains[this.domain()?].tenants.iter();
        this.params().get(&tenants.find(|(of, _)| *of == tag)?.1)
    }

    /// An instance's parameters, and under `family:` its tenant in each family, since two domains
    /// may name the same tenants by different parameters.
    pub(super) fn bindings(&self, this: &Standing) -> Params {
        let mut all = this.params().clone();
        all.0.extend(self.families().filter_map(|(family, _)| {
            Some((format!("{family}:"), self.tenant(this, family)?.to_owned()))
        }));
        all
    }

    /// Each family, with its folded tag.
    fn families(&self) -> impl Iterator<Item = (&str, Tag)> {
        self.flows.vocabulary.families()
    }

    /// Refuses what the folded labels would allow only by taking two tenants for one.
    pub(super) fn keep_apart(&self, this: &Standing, mode: Mode, that: &Standing) -> Outcome {
        agree(&self.bindings(this), &self.bindings(that))?;
        for (family, tag) in self.families() {
            let has_all = |it: &Standing| {
                let (party, tag) = (it.party(), Member::Tag(tag));
                party.is_some_and(|party| party.carries(tag) && !party.waives(tag))
            };
            let is_mixed = match [this, that].map(|it| self.tenant(it, family)) {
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
    pub(super) fn unfold(&self, this: &Standing, name: &mut String) {
        let Some((family, rest)) = name.split_once(':') else {
            return;
        };
        let for_all = this
            .domain()
            .into_iter()
            .flat_map(|domain| self.flows.domains[domain].for_all_tenants.iter());
        let is_for_all = for_all
            .map(|capability| self.flows.vocabulary.capability_name(capability))
            .any(|other| other == *name);
        if let Some(own) = self.tenant(this, family).filter(|_| !is_for_all) {
            *name = format!("{family}:{}", rest.replacen(ANY, own, 1));
        }
    }

    /// `names` without the capabilities in families that an instance has, and those, which it keeps.
    pub(super) fn split_off_family_capabilities(
        &self,
        this: &Standing,
        names: &[String],
    ) -> (Vec<String>, Vec<Capability>) {
        let own = self.describe(this).1;
        let rest = names
            .iter()
            .filter(|name| !(name.contains(':') && own.contains(name)));
        let held = this
            .subject()
            .into_iter()
            .flat_map(|it| it.tags.capabilities().iter());
        let kept = held.filter(|it| self.families().any(|(_, tag)| tag == it.tag()));
        (rest.cloned().collect(), kept.collect())
    }

    /// `labels` without the tags of families that an instance has, and those tags, which it keeps.
    pub(super) fn split_off_families(
        &self,
        this: &Standing,
        labels: &Labels,
    ) -> (Labels, tags::Label) {
        let (mut rest, (own, _)) = (labels.clone(), self.describe(this));
        let is_kept = |own: &[Name], name: &Name| name.contains(':') && own.contains(name);
        rest.secrecy.retain(|name| !is_kept(&own.secrecy, name));
        rest.integrity.retain(|name| !is_kept(&own.integrity, name));
        let held = this
            .subject()
            .map(|it| it.tags.label().clone())
            .unwrap_or_default();
        let [secrecy, integrity] = [held.secrecy(), held.integrity()].map(|side| {
            self.families()
                .map(|it| it.1)
                .filter(|tag| side.contains(*tag))
        });
        (rest, tags::Label::new(secrecy, integrity))
    }
}
