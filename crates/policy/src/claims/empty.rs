//! Claims that are true because they say nothing.

use difc_core::flows::Place;

use super::{Claim, Proof};
use crate::{Analysis, Diagnostic, Diagnostics, Node, Selector, Spanned};

pub(super) fn check(analysis: &Analysis, proof: &Proof<'_>, claim: &mut Claim) {
    // A question about two tenants has been put in other terms.
    if proof.analysis.policy().is_pair {
        return;
    }
    let (facts, graph, query) = (&analysis.facts, analysis.graph(), &proof.query);
    let select = |it: &Spanned<Selector>| {
        let selection = facts.names.resolve(
            &facts.policy,
            it,
            it.span,
            |path| facts.locate(path),
            &mut Diagnostics::new(),
        );
        selection.map_or(Vec::new(), |it| graph.select(facts, &it))
    };
    let never = claim.never.clone();
    let gates = Vec::from_iter(never.except_through.iter().map(|gate| {
        let selector = gate.clone().map(Selector::Node);
        let exact = match &gate.value {
            Node::Endpoint(endpoint) => {
                Vec::from_iter(facts.site(&endpoint.core).map(|it| graph.site(it)))
            }
            _ => select(&selector),
        };
        (gate, exact)
    }));

    let ends = never
        .from
        .iter()
        .map(|it| (it, true))
        .chain(never.to.iter().map(|it| (it, false)));
    for (end, is_source) in ends.filter(|(end, _)| end.value != Selector::Outside) {
        let (vertices, shown) = (select(end), &end.value);
        if vertices.is_empty() {
            let warning = Diagnostic::warning(format!("nothing is labelled `{shown}`"));
            claim.add_gap(warning.at(end.span, "so this claim is about no data"));
            continue;
        }
        // To leave out a part of a folder is fair, and so is to trust a domain that has the tag.
        let is_top = |vertex: &&usize| match graph.places[**vertex] {
            Place::Cell(cell) => graph
                .files
                .parent(cell)
                .is_none_or(|it| vertices.binary_search(&graph.cell(it)).is_err()),
            Place::Site(_) => end.value != Node::Net.into(),
            Place::Domain(_) => vertices.len() == 1,
            _ => true,
        };
        let mut closed = vertices
            .iter()
            .filter(|it| query.is_closed[**it])
            .filter(is_top);
        let gate = closed.find_map(|vertex| gates.iter().find(|(_, all)| all.contains(vertex)));
        if let Some((gate, _)) = gate {
            let side = if is_source {
                "starts"
            } else {
                "must not arrive"
            };
            let warning = Diagnostic::warning(format!(
                "`except_through` covers `{shown}`, where the data {side}"
            ))
            .at(gate.span, "whatever passes through this is trusted")
            .at(end.span, "")
            .help("name only what lies between the two, such as the domain that filters the data");
            claim.add_gap(warning);
        }
    }

    let is_data = |it: &Spanned<Selector>| {
        matches!(it.value, Selector::Node(Node::File(_) | Node::Region(_)))
    };
    let is_unread = |end: &&Spanned<Selector>| {
        let mut spent = vec![false; graph.places.len()];
        is_data(end)
            && select(end)
                .into_iter()
                .all(|it| graph.hops(it, &mut spent).is_empty())
    };
    let unread = Vec::from_iter(never.from.iter().filter(is_unread));
    if unread.len() == never.from.len() {
        claim.unreachable = Some("no domain can read it");
        return;
    }
    claim.basis.extend(
        unread
            .iter()
            .map(|it| format!("no domain can read {}", it.value)),
    );
    if never.to.iter().all(|it| it.path().is_some()) {
        let written = graph.reach((0..facts.policy.domains.len()).collect());
        if never
            .to
            .iter()
            .flat_map(select)
            .all(|vertex| !written[vertex])
        {
            claim.unreachable = Some("no domain can write it");
        }
    }
}
