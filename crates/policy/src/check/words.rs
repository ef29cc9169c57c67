//! A rule's reason in the policy's own words. Nothing is decided here.

use std::path::Path;

use super::Facts;
use super::links::Peer;
use super::names::Member;
use super::rules::{Direction, Reason};
use crate::models::Crossing;
use crate::models::compartments::Denial;
use crate::models::levels::Level;
use crate::{Labels, Name, Span};

/// The peer of an access, and the path by which it is reached if it is a zone.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Other<'a> {
    pub peer: Peer,
    pub path: Option<&'a Path>,
}

impl From<Peer> for Other<'_> {
    fn from(peer: Peer) -> Self {
        Self { peer, path: None }
    }
}

impl Facts {
    /// "`reader`", "region `queue`", "`records/a.csv`", "the network".
    pub fn noun(&self, other: Other<'_>) -> String {
        match other.peer {
            Peer::Domain(domain) => format!("`{}`", self.domain_name(domain)),
            Peer::Region(region) => format!("region `{}`", self.policy.regions[region].name.value),
            Peer::Zone(zone) => format!(
                "`{}`",
                self.layout
                    .shorten(self.zone_path(zone, other.path))
                    .display()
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

    fn level_noun(&self, level: Level) -> String {
        self.names
            .level_name(level)
            .map_or("no level".to_owned(), |name| format!("level `{name}`"))
    }

    fn crossing_noun(&self, crossing: Crossing<Member>) -> String {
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
            self.names.member_name(crossing.member())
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
                let (has, lacks) = if is_on_peer(direction, crossing) {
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
                    self.names.member_name(member)
                )
            }
            Reason::Unheld(tag) => format!(
                "{that} has the tag `{}`, and {this} does not",
                self.names.member_name(tag)
            ),
            Reason::Needs(it) => format!("{this} lacks `{}`", self.names.capability_name(it)),
            Reason::Lacks(it) => format!(
                "{that} has `{}`, and {this} does not",
                self.names.capability_name(it)
            ),
        }
    }

    /// Why the default streams of `domain` do not go to `peer`.
    pub fn spill(&self, domain: usize, peer: Peer, reason: Reason) -> String {
        let (this, that) = (self.domain_name(domain), self.noun(peer.into()));
        match reason {
            Reason::Flow(_, it @ Crossing::Secrecy(_)) => {
                format!(
                    "`{this}` may hold data with {}, which {that} lacks",
                    self.crossing_noun(it)
                )
            }
            Reason::Flow(_, it) => {
                format!(
                    "`{this}` may hold data without {}, which {that} has",
                    self.crossing_noun(it)
                )
            }
            _ => self.because(Some(Peer::Domain(domain)), peer.into(), reason),
        }
    }

    /// What would remove `reason`.
    pub fn advice(&self, domain: usize, other: Other<'_>, reason: Reason) -> String {
        let (this, that) = (self.noun(Peer::Domain(domain).into()), self.noun(other));
        let privilege = |member: Member| match (member, self.names.member_name(member)) {
            (Member::Tag(_), name) => format!("`caps = [\"{name}+\", \"{name}-\"]`"),
            (Member::Category(_), name) => format!("`owns = [\"{name}\"]`"),
        };
        match reason {
            Reason::Level(denial) => format!(
                "give {this} {} or a higher one",
                self.level_noun(denial.needed)
            ),
            Reason::Flow(direction, crossing) => {
                let lacks = if is_on_peer(direction, crossing) {
                    &this
                } else {
                    &that
                };
                let key = label_key(crossing);
                let verb = if matches!(crossing, Crossing::Secrecy(_)) {
                    "declassify"
                } else {
                    "endorse"
                };
                let trusted = if matches!(other.peer, Peer::Domain(_)) {
                    "one of them"
                } else {
                    &this
                };
                let (name, privilege) = (
                    self.names.member_name(crossing.member()),
                    privilege(crossing.member()),
                );
                format!(
                    "give {lacks} `{key} = [\"{name}\"]`, or trust {trusted} to {verb} with {privilege}"
                )
            }
            Reason::Compartment(Denial::NotInCallers) => {
                format!("add {this} to the entry's `callers`")
            }
            Reason::Compartment(_) => {
                "give each side an `issuer` that the other `trusts`".to_owned()
            }
            Reason::Unheld(member) => format!("give {this} {}", privilege(member)),
            Reason::Lacks(it) | Reason::Needs(it) => format!(
                "add \"{}\" to the `caps` of {this}",
                self.names.capability_name(it)
            ),
        }
    }

    /// Where the label behind `reason` was written.
    pub fn origin(&self, domain: usize, peer: Peer, reason: Reason) -> Option<Span> {
        let (holder, name) = match reason {
            Reason::Level(denial) => (peer, self.names.level_name(denial.needed)?.to_owned()),
            Reason::Flow(direction, crossing) => {
                let holder = if is_on_peer(direction, crossing) {
                    peer
                } else {
                    Peer::Domain(domain)
                };
                (holder, self.names.member_name(crossing.member()))
            }
            _ => return None,
        };
        let written = |labels: &Labels| {
            let list: &[Name] = match reason {
                Reason::Flow(_, Crossing::Secrecy(Member::Tag(_))) => &labels.secrecy,
                Reason::Flow(_, Crossing::Integrity(Member::Tag(_))) => &labels.integrity,
                Reason::Flow(..) => &labels.label,
                _ => labels.level.as_slice(),
            };
            list.iter()
                .find(|each| each.value == name)
                .map(|each| each.span)
        };
        self.stated_labels(holder)
            .into_iter()
            .find_map(written)
            .filter(|span| *span != Span::NONE)
    }

    /// The labels, as written, that make up those of `peer`.
    pub fn stated_labels(&self, peer: Peer) -> Vec<&Labels> {
        let policy = &self.policy;
        match peer {
            Peer::Domain(domain) => vec![&policy.domains[domain].labels],
            Peer::Region(region) => vec![&policy.regions[region].labels],
            Peer::Net => vec![&policy.net],
            Peer::Site(site) => {
                let endpoint = &self.parties.sites[site].endpoint;
                let own = policy.endpoints.iter().find(|it| *it.endpoint == *endpoint);
                vec![own.map_or(&policy.net, |own| &own.labels)]
            }
            Peer::Terminal => vec![&policy.terminal],
            Peer::Zone(zone) => {
                let above = policy
                    .files
                    .iter()
                    .filter(|file| self.zones.path(zone).starts_with(self.real(&file.path)));
                above.map(|file| &file.labels).collect()
            }
        }
    }
}

/// Whether it is the peer, and not the domain, that has the member which is in the way.
pub(crate) fn is_on_peer(direction: Direction, crossing: Crossing<Member>) -> bool {
    (direction == Direction::In) == matches!(crossing, Crossing::Secrecy(_))
}

/// The key under which a label lists the member.
pub(crate) fn label_key(crossing: Crossing<Member>) -> &'static str {
    match crossing {
        Crossing::Secrecy(Member::Tag(_)) => "secrecy",
        Crossing::Integrity(Member::Tag(_)) => "integrity",
        _ => "label",
    }
}
