//! A rule's reason in words. The broker gives these to guests, so they cannot wait for a policy's text.

use std::path::Path;

use super::Spec;
use crate::labels::{Member, Peer, Reason};
use crate::models::Crossing;
use crate::models::compartments::Denial;
use crate::models::levels::Level;
use crate::paths::shorten;

/// The peer of an access, and the path by which it is reached if it is a zone.
#[derive(Debug, Clone, Copy)]
pub struct Other<'a> {
    pub peer: Peer,
    pub path: Option<&'a Path>,
}

impl From<Peer> for Other<'_> {
    fn from(peer: Peer) -> Self {
        Self { peer, path: None }
    }
}

impl Spec {
    /// "`reader`", "region `queue`", "`records/a.csv`", "the network".
    pub fn noun(&self, other: Other<'_>) -> String {
        match other.peer {
            Peer::Domain(domain) => format!("`{}`", self.domain_name(domain)),
            Peer::Region(region) => format!("region `{}`", self.regions[region].name.value),
            Peer::Zone(zone) => format!(
                "`{}`",
                shorten(self.zone_path(zone, other.path), &self.folder).display()
            ),
            Peer::Net => "the network".to_owned(),
            Peer::Site(site) => format!("`{}`", self.parties.sites[site].endpoint),
            Peer::Terminal => "the terminal".to_owned(),
        }
    }

    /// The part of a zone that an access by way of `path` reaches.
    pub fn zone_path<'a>(&'a self, zone: usize, path: Option<&'a Path>) -> &'a Path {
        let top = self.zones.path(zone);
        path.filter(|path| path.starts_with(top)).unwrap_or(top)
    }

    pub fn level_noun(&self, level: Level) -> String {
        self.vocabulary
            .level_name(level)
            .map_or("no level".to_owned(), |name| format!("level `{name}`"))
    }

    pub fn crossing_noun(&self, crossing: Crossing<Member>) -> String {
        let side = if matches!(crossing, Crossing::Secrecy(_)) {
            "secrecy"
        } else {
            "integrity"
        };
        let kind = if matches!(crossing.member(), Member::Tag(_)) {
            "tag"
        } else {
            "category"
        };
        format!(
            "the {side} {kind} `{}`",
            self.vocabulary.member_name(crossing.member())
        )
    }

    /// What is in the way of an access by `actor`, or with `None` by the host, as one clause.
    pub fn because(&self, actor: Option<Peer>, other: Other<'_>, reason: Reason) -> String {
        let this = actor.map_or("the host".to_owned(), |actor| self.noun(actor.into()));
        let place = match (reason, other.peer) {
            (Reason::Level(_), Peer::Domain(_)) => "entering ",
            _ => "",
        };
        self.clause(&this, &format!("{place}{}", self.noun(other)), reason)
    }

    /// The same, between parties that are called `this` and `that`.
    pub fn clause(&self, this: &str, that: &str, reason: Reason) -> String {
        match reason {
            Reason::Level(denial) => {
                let (needed, held) = (self.level_noun(denial.needed), self.level_noun(denial.held));
                format!("{that} needs {needed}, and {this} has {held}")
            }
            Reason::Flow(direction, crossing) => {
                let (has, lacks) = if direction.finds_on_peer(crossing) {
                    (that, this)
                } else {
                    (this, that)
                };
                format!(
                    "{has} has {}, and {lacks} does not",
                    self.crossing_noun(crossing)
                )
            }
            Reason::Compartment(Denial::NotInCalls) => {
                format!("{this} does not list it in `calls`")
            }
            Reason::Compartment(Denial::NotInCallers) => {
                format!("its `callers` does not name {this}")
            }
            Reason::Compartment(Denial::CalleeUntrusted) => {
                format!("{this} does not trust the issuer of {that}")
            }
            Reason::Compartment(_) => format!("{that} does not trust the issuer of {this}"),
            Reason::Unheld(member @ Member::Category(_)) => {
                format!(
                    "{that} owns `{}`, and {this} does not",
                    self.vocabulary.member_name(member)
                )
            }
            Reason::Unheld(tag) => format!(
                "{that} has the tag `{}`, and {this} does not",
                self.vocabulary.member_name(tag)
            ),
            Reason::Needs(capability) => format!(
                "{this} lacks `{}`",
                self.vocabulary.capability_name(capability)
            ),
            Reason::Lacks(capability) => format!(
                "{that} has `{}`, and {this} does not",
                self.vocabulary.capability_name(capability)
            ),
        }
    }
}
