//! Who may touch what: a grid, or with too many domains for that, a row for each.

use std::collections::{BTreeMap, HashMap};

use difc_policy::{Analysis, Figure, Node, Outline, Permits, Picture, Right, printable};
use maud::{Markup, html};

use super::markup::{joined, node_link};
use crate::ask::matrix::MAX_COLUMNS;

/// A domain or the host.
struct Holder<'a> {
    name: &'a str,
    figure: &'a Figure,
    /// The targets of each action.
    rights: BTreeMap<&'static str, Vec<String>>,
}

pub fn render(analysis: &Analysis, outline: &Outline<'_>, picture: &Picture) -> Markup {
    let holders = holders(analysis, outline, picture);
    html! {
        p.lead {
            "Every right at launch. " code { "system" } " is the system's programs, libraries and public configuration, and "
            code { "syscall default" } " the system calls of an ordinary program."
        }
        div.wide {
            @if analysis.domains().len() <= MAX_COLUMNS { (grid(outline, &holders)) } @else { (rows(outline, &holders)) }
        }
    }
}

fn holders<'a>(
    analysis: &Analysis,
    outline: &Outline<'_>,
    picture: &'a Picture,
) -> Vec<Holder<'a>> {
    let (permits, mut holders) = (Permits::new(analysis), Vec::new());
    for figure in &picture.figures {
        let name = match &figure.node {
            Node::Domain(name) => name,
            Node::Host => "host",
            _ => continue,
        };
        let mut rights = BTreeMap::<_, Vec<_>>::new();
        for permit in permits.apart_from_regions(name) {
            rights.entry(permit.action).or_default().push(permit.target);
        }
        holders.push(Holder {
            name,
            figure,
            rights,
        });
    }
    let positions = HashMap::<_, _>::from_iter(holders.iter().map(|it| it.name).zip(0..));
    for (group, figure) in picture.figures.iter().enumerate() {
        let Some(Node::Region(region)) = outline.members(group).next() else {
            continue;
        };
        for (domain, right) in analysis.holders(region) {
            let holder: &mut Holder<'_> = &mut holders[positions[domain.name()]];
            for (action, needed) in [("read", Right::Read), ("write", Right::ReadWrite)] {
                if right >= needed {
                    holder
                        .rights
                        .entry(action)
                        .or_default()
                        .push(figure.node.to_string());
                }
            }
        }
    }
    holders
}

fn labels(figure: &Figure) -> Markup {
    let kinds = [
        ("level", &figure.levels),
        ("secrecy", &figure.secrecy),
        ("integrity", &figure.integrity),
    ];
    html! {
        @for (kind, names) in kinds {
            @if !names.is_empty() { div.aside { (kind) " " (printable(&names.join(", "))) } }
        }
    }
}

fn grid(outline: &Outline<'_>, holders: &[Holder<'_>]) -> Markup {
    // What is read or written has one row, and comes first.
    let mut cells = BTreeMap::<(&str, &str), Vec<String>>::new();
    for (column, holder) in holders.iter().enumerate() {
        for (&action, targets) in &holder.rights {
            let (action, mark) = match action {
                "read" => ("", "r"),
                "write" => ("", "w"),
                other => (other, "yes"),
            };
            for target in targets {
                let row = cells.entry((action, target));
                row.or_insert_with(|| vec![String::new(); holders.len()])[column] += mark;
            }
        }
    }
    html! {
        table.grid {
            thead {
                tr {
                    td {}
                    @for holder in holders { th { (node_link(outline, &holder.figure.node, holder.name)) (labels(holder.figure)) } }
                }
            }
            @for ((action, target), marks) in cells {
                tr {
                    th { span.aside { (action) } " " span.node { (printable(target)) } }
                    @for mark in marks { td { (mark) } }
                }
            }
        }
    }
}

fn rows(outline: &Outline<'_>, holders: &[Holder<'_>]) -> Markup {
    let list = |targets: &[String]| {
        joined(
            ", ",
            targets
                .iter()
                .map(|it| html! { span.node { (printable(it)) } }),
        )
    };
    html! {
        table.rows {
            thead { tr { th { "Domain" } th { "Reads" } th { "Writes" } th { "May also" } } }
            @for holder in holders {
                tr {
                    th { (node_link(outline, &holder.figure.node, holder.name)) (labels(holder.figure)) }
                    @for action in ["read", "write"] { td { (list(holder.rights.get(action).map_or(&[], Vec::as_slice))) } }
                    td {
                        @for (action, targets) in holder.rights.iter().filter(|(it, _)| !["read", "write"].contains(it)) {
                            div { span.aside { (action) } " " (list(targets)) }
                        }
                    }
                }
            }
        }
    }
}
