//! Privileges that nothing in the policy calls for. Each is trust given for nothing.

use std::collections::HashSet;

use difc_core::flows::Target;
use difc_core::labels::{Member, Mode, Peer, Reason};

use super::Analysis;
use crate::Via;
use crate::models::{Crossing, Right, Verdict};
use crate::{Diagnostic, Diagnostics, Domain, Name};

pub(super) fn check(analysis: &Analysis, found: &mut Diagnostics) {
    let (policy, names) = (analysis.policy(), &analysis.facts.names);
    let is_plain = |domain: &Domain| domain.owns.is_empty() && domain.caps.is_empty();
    if policy.tags.global.is_empty() && policy.domains.iter().all(is_plain) {
        return;
    }
    let used = uses(analysis);
    let category = |name: &Name| {
        names
            .category(name, name.span, &mut Diagnostics::new())
            .map(Member::Category)
    };
    let tag = |text: &Name| {
        names
            .capability(text, &mut Diagnostics::new())
            .map(|it| Member::Tag(it.tag()))
    };

    for (index, domain) in policy.domains.iter().enumerate() {
        let is_idle =
            |member: Option<Member>| member.is_some_and(|it| !used.contains(&(index, it)));
        let owns = domain.owns.iter().filter(|name| is_idle(category(name)));
        let caps = domain.caps.iter().filter(|text| is_idle(tag(text)));
        found.extend(warning(
            &format!("`{}` has", domain.name.value),
            owns.chain(caps),
        ));
    }
    let by_anyone: HashSet<Member> = used.iter().map(|&(_, member)| member).collect();
    let global = policy
        .tags
        .global
        .iter()
        .filter(|text| tag(text).is_some_and(|it| !by_anyone.contains(&it)));
    found.extend(warning("every domain has", global));
}

fn warning<'a>(holder: &str, idle: impl Iterator<Item = &'a Name>) -> Option<Diagnostic> {
    let idle: Vec<&Name> = idle.collect();
    let list = crate::diagnostic::quoted(idle.iter().map(|name| &name.value));
    let warning = Diagnostic::warning(format!("{holder} privileges that nothing uses: {list}"))
        .help("remove them: no grant, pipe, call or region depends on them");
    // A few underlines find the place, and thousands would take long to draw.
    (!idle.is_empty()).then(|| {
        idle.iter()
            .take(8)
            .fold(warning, |warning, name| warning.at(name.span, ""))
    })
}

/// Each domain with each category or tag that it needs a privilege for.
fn uses(analysis: &Analysis) -> HashSet<(usize, Member)> {
    let facts = &analysis.facts;
    let (links, audiences) = (facts.links(), facts.audiences());
    let parties = &facts.parties;
    let crossed = |verdict: Verdict<Reason>| match verdict.reason()? {
        Reason::Flow(_, crossing) => Some(crossing.member()),
        _ => None,
    };
    let mut used = HashSet::new();
    for link in links {
        for (peer, verdict) in facts.judge(link) {
            used.extend(crossed(verdict).map(|member| (link.domain, member)));
            if let Peer::Domain(other) = peer {
                used.extend(crossed(verdict).map(|member| (other, member)));
            }
        }
        let subject = &parties.domains[link.domain];
        match (link.via, &link.target) {
            // A parent has to have all that it gives to a child.
            (Via::Spawn, &Target::Domain(child)) => {
                let child = &parties.domains[child];
                let differs = child.tags.label().crossings(subject.tags.label());
                let differs = differs.chain(subject.tags.label().crossings(child.tags.label()));
                let tags = differs
                    .map(Crossing::member)
                    .chain(child.tags.capabilities().iter().map(|it| it.tag()));
                // A child that declares no ownership gets it when it is spawned, as a labelled thread does.
                let giver = if child.categories.owns().iter().next().is_some() {
                    child
                } else {
                    subject
                };
                let members = giver
                    .categories
                    .owns()
                    .iter()
                    .map(Member::Category)
                    .chain(tags.map(Member::Tag));
                used.extend(members.map(|member| (link.domain, member)));
            }
            (Via::Delegate, _) => {
                used.extend(
                    subject
                        .tags
                        .capabilities()
                        .iter()
                        .map(|it| (link.domain, Member::Tag(it.tag()))),
                );
            }
            _ => {}
        }
    }
    for (region, seats) in &audiences.lists {
        for seat in seats {
            let mode = if seat.attainable == Right::Read {
                Mode::Read
            } else {
                Mode::Both
            };
            let [this, region] =
                [Peer::Domain(seat.domain), Peer::Region(*region)].map(|it| facts.party(it));
            used.extend(
                parties
                    .findings(this, mode, region)
                    .filter_map(crossed)
                    .map(|it| (seat.domain, it)),
            );
        }
    }
    used
}
