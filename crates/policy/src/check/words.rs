//! A rule's reason in the policy's own words. Nothing is decided here.

use difc_core::labels::{Member, Peer, Reason};

use super::Facts;
use crate::models::Crossing;
use crate::models::compartments::Denial;
use difc_core::spec::{Other, Spec};

/// Why the default streams of `domain` do not go to `peer`.
pub(crate) fn spill(spec: &Spec, domain: usize, peer: Peer, reason: Reason) -> String {
    let (this, that) = (spec.domain_name(domain), spec.noun(peer.into()));
    match reason {
        Reason::Flow(_, it @ Crossing::Secrecy(_)) => {
            format!(
                "`{this}` may hold data with {}, which {that} lacks",
                spec.crossing_noun(it)
            )
        }
        Reason::Flow(_, it) => {
            format!(
                "`{this}` may hold data without {}, which {that} has",
                spec.crossing_noun(it)
            )
        }
        _ => spec.because(Some(Peer::Domain(domain)), peer.into(), reason),
    }
}

impl Facts {
    /// What would remove `reason`.
    pub fn advice(&self, domain: usize, other: Other<'_>, reason: Reason) -> String {
        let (this, that) = (self.noun(Peer::Domain(domain).into()), self.noun(other));
        let privilege = |member: Member| match (member, self.vocabulary.member_name(member)) {
            (Member::Tag(_), name) => format!("`caps = [\"{name}+\", \"{name}-\"]`"),
            (Member::Category(_), name) => format!("`owns = [\"{name}\"]`"),
        };
        match reason {
            Reason::Level(denial) => format!(
                "give {this} {} or a higher one",
                self.level_noun(denial.needed)
            ),
            Reason::Flow(direction, crossing) => {
                let lacks = if direction.finds_on_peer(crossing) {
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
                    self.vocabulary.member_name(crossing.member()),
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
                self.vocabulary.capability_name(it)
            ),
        }
    }
}

/// The key under which a label lists the member.
pub(crate) fn label_key(crossing: Crossing<Member>) -> &'static str {
    match crossing {
        Crossing::Secrecy(Member::Tag(_)) => "secrecy",
        Crossing::Integrity(Member::Tag(_)) => "integrity",
        _ => "label",
    }
}
