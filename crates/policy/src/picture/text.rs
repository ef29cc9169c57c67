//! The picture in the languages of other tools.

use std::iter::once;

use super::{Arrow, Figure, Picture};
use crate::Node;

const SECRET: &str = "#cf222e";
const TRUSTED_FILL: &str = "#fff8c5";
const TRUSTED_LINE: &str = "#bf8700";

/// The lines of a figure, each made safe by `escape`.
fn lines(figure: &Figure, escape: fn(&str) -> String) -> Vec<String> {
    let captions = figure.captions().into_iter().map(|(_, text)| text);
    once(figure.title())
        .chain(captions)
        .map(|line| escape(&line))
        .collect()
}

impl Picture {
    /// The picture in Graphviz's DOT.
    pub fn to_dot(&self) -> String {
        dot(&self.figures, self.arrows.iter().cloned(), &self.notes).collect()
    }

    /// The picture as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        mermaid(&self.figures, self.arrows.iter().cloned(), &self.notes).collect()
    }
}

/// The text in pieces, each of whole lines.
pub(super) fn dot(
    figures: &[Figure],
    arrows: impl Iterator<Item = Arrow>,
    notes: &[String],
) -> impl Iterator<Item = String> {
    // Graphviz reads entities even in a quoted label.
    let escape = |text: &str| {
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
    };
    let mut head = String::from("digraph difc {\n  rankdir=LR;\n");
    head += "  node [fontname=\"sans-serif\"];\n  edge [fontname=\"sans-serif\", fontsize=10];\n";
    for (id, figure) in figures.iter().enumerate() {
        let look = match figure.node {
            Node::Domain(_) if !figure.powers.is_empty() => &format!(
                "box, style=\"rounded,filled,bold\", color=\"{TRUSTED_LINE}\", fillcolor=\"{TRUSTED_FILL}\""
            ),
            Node::Domain(_) => "box, style=rounded",
            Node::File(_) | Node::Secret(_) => "note",
            Node::Region(_) => "box3d",
            Node::Host | Node::Net | Node::Endpoint(_) | Node::Terminal => "ellipse, style=dashed",
        };
        head += &format!(
            "  n{id} [label=\"{}\", shape={look}];\n",
            lines(figure, escape).join("\\n")
        );
    }
    let edges = arrows.map(|arrow| {
        let both = if arrow.both_ways { ", dir=both" } else { "" };
        let color = if arrow.secret {
            &format!(", color=\"{SECRET}\"")
        } else {
            ""
        };
        format!(
            "  n{} -> n{} [label=\"{}\"{both}{color}];\n",
            arrow.from,
            arrow.to,
            arrow.title()
        )
    });
    let mut foot = String::new();
    if !notes.is_empty() {
        let notes = notes.iter().map(|it| escape(&crate::printable(it)) + "\\l");
        foot += &format!(
            "  label=\"{}\";\n  labeljust=l;\n  fontname=\"sans-serif\";\n",
            String::from_iter(notes)
        );
    }
    once(head).chain(edges).chain(once(foot + "}\n"))
}

/// The text in pieces, each of whole lines.
pub(super) fn mermaid(
    figures: &[Figure],
    arrows: impl Iterator<Item = Arrow>,
    notes: &[String],
) -> impl Iterator<Item = String> {
    // A label can hold HTML and Markdown, so all but plain characters become entity codes.
    let escape = |text: &str| {
        let code = |c: char| match c.is_alphanumeric() || " ,./-…".contains(c) {
            true => c.to_string(),
            false => format!("#{};", u32::from(c)),
        };
        text.chars().map(code).collect()
    };
    let mut head = String::from("flowchart LR\n");
    for (id, figure) in figures.iter().enumerate() {
        let (open, close) = match figure.node {
            Node::Domain(_) => ("(", ")"),
            Node::File(_) | Node::Secret(_) => ("[/", "/]"),
            Node::Region(_) => ("[[", "]]"),
            Node::Host | Node::Net | Node::Endpoint(_) | Node::Terminal => ("([", "])"),
        };
        let class = if figure.powers.is_empty() {
            ""
        } else {
            ":::trusted"
        };
        head += &format!(
            "  n{id}{open}\"{}\"{close}{class}\n",
            lines(figure, escape).join("<br>")
        );
    }
    let edges = arrows.enumerate().map(|(index, arrow)| {
        let line = if arrow.both_ways { "<-->" } else { "-->" };
        let mut edge = format!(
            "  n{} {line}|\"{}\"| n{}\n",
            arrow.from,
            arrow.title(),
            arrow.to
        );
        if arrow.secret {
            edge += &format!("  linkStyle {index} stroke:{SECRET}\n");
        }
        edge
    });
    let mut foot = String::new();
    if !notes.is_empty() {
        let notes = Vec::from_iter(notes.iter().map(|it| escape(&crate::printable(it))));
        foot += &format!("  notes>\"{}\"]\n", notes.join("<br>"));
    }
    foot += &format!(
        "  classDef trusted fill:{TRUSTED_FILL},stroke:{TRUSTED_LINE},stroke-width:2px,color:#000\n"
    );
    once(head).chain(edges).chain(once(foot))
}
