//! The decisions, as a monitor reads them.

use difc_core::labels::Peer;

use super::Analysis;
use crate::models::{Right, Verdict, categories, tags};
use crate::{Domain, Streams};

/// Who makes a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller<'a> {
    /// The embedding program.
    Host,
    /// The domain of this name.
    Domain(&'a str),
}

/// Whether a call is let in.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Admission {
    /// It is.
    Allowed,
    /// Only if the entry's `auth` agrees.
    Authenticate,
    /// It is not, for this reason.
    Denied(String),
}

/// One domain, with what was decided about it.
#[derive(Debug, Clone, Copy)]
pub struct DomainView<'a> {
    analysis: &'a Analysis,
    index: usize,
}

impl<'a> DomainView<'a> {
    /// Its name.
    pub fn name(self) -> &'a str {
        &self.stated().name
    }

    /// What the policy says about it.
    pub fn stated(self) -> &'a Domain {
        &self.analysis.policy().domains[self.index]
    }

    /// Its command line, where that program is, and its pin, in words.
    #[doc(hidden)]
    pub fn program(self) -> String {
        self.analysis.program_of(self.stated())
    }

    /// Where its standard streams lead.
    pub fn streams(self) -> &'a Streams {
        &self.analysis.facts.streams[self.index]
    }

    /// Its level, stated or inferred. `None` is below every declared level.
    pub fn level(self) -> Option<&'a str> {
        let facts = &self.analysis.facts;
        facts
            .vocabulary
            .level_name(facts.parties.domains[self.index].level)
    }

    /// What it is in the category model. Categories are numbered in the order of their declaration,
    /// the secrecy ones first.
    pub fn categories(self) -> &'a categories::Principal {
        &self.analysis.facts.parties.domains[self.index].categories
    }

    /// What it is in the tag model at launch. Tags are numbered in the order of their declaration.
    pub fn tags(self) -> &'a tags::Principal {
        &self.analysis.facts.parties.domains[self.index].tags
    }

    /// Its right to a region at launch. It has none to one that does not exist.
    pub fn right(self, region: &str) -> Right {
        let region = self.analysis.facts.names.regions.get(region);
        region.map_or(Right::None, |region| {
            self.analysis.facts.audiences().right(self.index, region)
        })
    }
}

impl Analysis {
    /// The domains, in the order of the policy.
    pub fn domains(&self) -> impl ExactSizeIterator<Item = DomainView<'_>> {
        (0..self.facts.streams.len()).map(|index| DomainView {
            analysis: self,
            index,
        })
    }

    /// The domain of this name.
    pub fn domain(&self, name: &str) -> Option<DomainView<'_>> {
        Some(DomainView {
            analysis: self,
            index: self.facts.names.domains.get(name)?,
        })
    }

    /// The domains that have some right to a region at launch.
    pub fn holders(&self, region: &str) -> impl Iterator<Item = (DomainView<'_>, Right)> {
        let seats = self
            .facts
            .names
            .regions
            .get(region)
            .map(|region| self.facts.audiences().seats(region));
        let held = seats
            .into_iter()
            .flatten()
            .filter(|seat| seat.right != Right::None);
        held.map(|seat| {
            (
                DomainView {
                    analysis: self,
                    index: seat.domain,
                },
                seat.right,
            )
        })
    }

    /// Whether `caller` may call `entry` of the domain `callee`, with the labels of the launch.
    #[doc(hidden)]
    pub fn call(&self, caller: Caller<'_>, callee: &str, entry: &str) -> Admission {
        let names = &self.facts.names;
        let target = names
            .domains
            .get(callee)
            .and_then(|it| Some((it, names.entries[it].get(entry)?)));
        let Some((callee, entry)) = target else {
            return Admission::Denied(format!("there is no entry `{callee}.{entry}`"));
        };
        let caller = match caller {
            Caller::Host => None,
            Caller::Domain(name) => match names.domains.get(name) {
                None => return Admission::Denied(format!("there is no domain `{name}`")),
                known => known,
            },
        };
        self.admission(caller, callee, entry)
    }

    pub(crate) fn admission(
        &self,
        caller: Option<usize>,
        callee: usize,
        entry: usize,
    ) -> Admission {
        match self.facts.may_call(caller, callee, entry) {
            Verdict::Denied(reason) => Admission::Denied(self.facts.because(
                caller.map(Peer::Domain),
                Peer::Domain(callee).into(),
                reason,
            )),
            Verdict::Privileged(_) => Admission::Authenticate,
            Verdict::Allowed => Admission::Allowed,
        }
    }
}
