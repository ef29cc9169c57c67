//! Proves each `[[never]]`, or shows the path that breaks it.

use super::Analysis;
use super::names::Selection;
use crate::graph::{Query, Step};
use crate::{Diagnostic, Diagnostics, Never, Node, Selector, Span, Spanned};

pub(super) fn prove(analysis: &Analysis, found: &mut Diagnostics) {
    let facts = &analysis.facts;
    for never in &facts.policy.never {
        let gates: Vec<Spanned<Selector>> = never
            .except_through
            .iter()
            .map(|gate| gate.clone().map(Selector::Node))
            .collect();
        let [from, to, except] = [&never.from, &never.to, &gates].map(|selectors| {
            let resolved = selectors
                .iter()
                .map(|it| facts.names.resolve(&facts.policy, it, it.span, found));
            resolved.flatten().collect::<Vec<Selection<'_>>>()
        });
        for (selector, &selection) in never.from.iter().zip(&from) {
            if analysis.graph().select(analysis, selection).is_empty() {
                let warning =
                    Diagnostic::warning(format!("nothing is labelled `{}`", selector.value));
                found.push(warning.at(selector.span, "so this claim holds of no data"));
            }
        }
        if let Some(path) = Query::new(analysis, &from, &to, &except).shortest() {
            found.push(broken(never, &path));
        }
    }
}

fn broken(never: &Never, path: &[Step]) -> Diagnostic {
    let nodes = || {
        path.first()
            .map(|step| &step.from)
            .into_iter()
            .chain(path.iter().map(|step| &step.to))
    };
    let route: Vec<String> = nodes().map(Node::to_string).collect();
    let (from, to) = (&route[0], &route[path.len()]);
    let place = never.to.first().map_or(Span::NONE, |to| to.span);
    let mut error = Diagnostic::error(format!("data can travel from `{from}` to `{to}`")).at(
        if never.to.len() == 1 {
            place
        } else {
            never.span()
        },
        "this `never` forbids that",
    );
    for (number, step) in (1..).zip(path) {
        error = error.at(step.span, format!("{number}. {step}"));
    }
    let help = "take away one of these steps, or name a domain on the path in `except_through` to trust it";
    error
        .note(format!("the path is {}", route.join(" -> ")))
        .help(help)
}
