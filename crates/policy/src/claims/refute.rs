//! Proves each `[[never]]`, or shows the path that breaks it.

use crate::graph::{Query, Step};
use crate::{Analysis, Diagnostic, Diagnostics, Never, Node, Span};

pub(crate) fn refute(analysis: &Analysis, found: &mut Diagnostics) {
    let facts = &analysis.facts;
    for never in facts.policy.never.iter().filter(|it| it.between.is_none()) {
        match Query::new(analysis, never) {
            Ok(query) => found.extend(query.shortest().map(|path| broken(never, &path))),
            Err(errors) => found.extend(errors),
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
