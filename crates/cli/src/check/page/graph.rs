//! The flow graph: its sheets, and the data in which the page's script finds paths.

use difc_policy::{Drawing, Outline, Picture, ascii_json, printable};
use maud::{Markup, PreEscaped, html};
use serde_json::{Value, json};

use super::claims::Traced;
use super::sheets::{self, Sheet};

/// With more figures and arrows than this, nobody would leaf through the sheets.
const MAX_DRAWN: usize = 3_000;

pub fn render(outline: &Outline<'_>, picture: &Picture, claims: &[Traced<'_>]) -> Markup {
    let names = picture
        .figures
        .iter()
        .map(|it| printable(&it.node.to_string()).into_owned());
    let names = Vec::from_iter(names);
    let is_drawn = picture.figures.len() + picture.arrows.len() <= MAX_DRAWN;
    let sheets = if is_drawn {
        sheets::cut(picture)
    } else {
        Vec::new()
    };
    let mut appearances = vec![0; names.len()];
    sheets
        .iter()
        .flat_map(|sheet| &sheet.figures)
        .for_each(|&it| appearances[it] += 1);
    let groups = Vec::from_iter((0..names.len()).filter(|&it| outline.members(it).len() > 1));
    // `</script>` in a name would end the element.
    let data =
        ascii_json(&data(outline, picture, &names, claims).to_string()).replace('<', "\\u003c");
    html! {
        p.lead {
            "Where the grants let data move, whatever the labels say. "
            @match sheets.len() {
                0 => { "With " (picture.arrows.len()) " arrows between " (names.len()) " nodes, it is too large to draw." }
                1 => {}
                count => { "It is cut into " (count) " sheets. Each arrow is on one of them, and a node may be on several." }
            }
        }
        div.tools {
            label #chooser hidden {
                "Show the paths of "
                select #choice {
                    option value="" { "Choose a claim or a node" }
                    optgroup label="Claims" {
                        @for (number, traced) in (1..).zip(claims) {
                            option value={ "claim-" (number) } { (number) ". " (printable(&traced.claim.never.to_string())) }
                        }
                    }
                    optgroup label="Nodes" {
                        @for (index, name) in names.iter().enumerate() { option value={ "node-" (index) } { (name) } }
                    }
                }
            }
            @if is_drawn { (PreEscaped(Drawing::legend())) }
        }
        div #sheets {
            @for (number, sheet) in (1..).zip(&sheets) {
                figure {
                    @if sheets.len() > 1 {
                        @let shared = sheet.figures.iter().filter(|&&it| appearances[it] > 1);
                        @let shared = Vec::from_iter(shared.map(|&it| names[it].as_str()));
                        figcaption {
                            b { "Sheet " (number) " of " (sheets.len()) "." }
                            @if !shared.is_empty() { " With more arrows on other sheets: " (shared.join(", ")) }
                        }
                    }
                    (svg(sheet, &names))
                }
            }
        }
        div #chosen aria-live="polite" hidden {}
        @if !groups.is_empty() {
            h3 { "Groups" }
            p.lead { "Here and in the matrix, regions or paths that have the same labels and the same arrows are one node." }
            @for group in groups {
                details {
                    summary { span.node { (names[group]) } }
                    p.node { (printable(&crate::output::strings(outline.members(group)).join(", "))) }
                }
            }
        }
        script #data type="application/json" { (PreEscaped(data)) }
    }
}

fn svg(sheet: &Sheet, names: &[String]) -> Markup {
    let Drawing {
        width,
        height,
        arrows,
        figures,
        ..
    } = &sheet.drawing;
    html! {
        svg width=(width) viewBox={ "0 0 " (width) " " (height) } {
            @for (index, elements) in sheet.arrows.iter().zip(arrows) {
                g data-arrow=(index) { (PreEscaped(elements)) }
            }
            @for (&index, elements) in sheet.figures.iter().zip(figures) {
                g data-node=(index) data-choice={ "node-" (index) } tabindex="0" role="button" aria-label=(names[index]) {
                    (PreEscaped(elements))
                }
            }
        }
    }
}

/// The `Graph` of page.js.
fn data(
    outline: &Outline<'_>,
    picture: &Picture,
    names: &[String],
    claims: &[Traced<'_>],
) -> Value {
    let arrows = picture.arrows.iter().map(|arrow| {
        let via = Vec::from_iter(arrow.via.iter().map(|via| via.as_str()));
        json!([arrow.from, arrow.to, arrow.both_ways, via.join(", ")])
    });
    let claims = claims.iter().map(|traced| {
        let mut steps = Vec::new();
        for step in traced.paths.iter().flatten() {
            for from in outline.groups_of(&step.from) {
                steps.extend(outline.groups_of(&step.to).iter().map(|to| [from, to]));
            }
        }
        json!({ "sources": traced.reach.sources, "reached": traced.reach.reached, "steps": steps })
    });
    let mut data = json!({ "names": names, "passesOn": outline.passes_on() });
    data["arrows"] = arrows.collect();
    data["claims"] = claims.collect();
    data
}
