//! The picture as SVG that needs no script, font file or other program.

use super::canvas::{CAPTION, Canvas, Frame, HEADER, Leg, MARGIN, PADDING, small_width};
use super::{Arrow, Caption, Figure, Picture};
use crate::Node;

const LEGEND_HEIGHT: f64 = 30.0;
const LEGEND_WIDTH: f64 = 490.0;
/// An arrow's line stops this short of a box, and its head covers the rest.
const HEAD: f64 = 8.0;

const STYLE: &str = "\
text{font-family:ui-monospace,SFMono-Regular,Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:11px;text-anchor:middle;fill:#59636e}
.title{font-size:14px;font-weight:bold;fill:#1f2328}
.kind{font-size:9px;letter-spacing:1px}
.key{text-anchor:start}
.box{fill:#f6f8fa;stroke:#8c959f;stroke-width:1.2}
.domain{fill:#eef5ff;stroke:#0969da}
.region{fill:#f7f2ff;stroke:#8250df}
.outside{fill:#fff;stroke-dasharray:5 3}
.trusted{fill:#fff8c5;stroke:#bf8700;stroke-width:2.5}
.flow{fill:none;stroke:#6e7781;stroke-width:1.5}
.secret{stroke:#cf222e;stroke-width:2}";

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// The lines of a note, broken between words to about `width`.
fn wrap(note: &str, width: f64) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in crate::printable(note).split_inclusive(' ') {
        match lines.last_mut() {
            Some(line) if small_width(line) + small_width(word) <= width.max(LEGEND_WIDTH) => {
                *line += word
            }
            _ => lines.push(format!("    {word}")),
        }
    }
    lines
}

/// A picture as SVG elements, for a page that has several and makes them respond.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Drawing {
    /// With its margins.
    pub width: f64,
    /// With its margins.
    pub height: f64,
    /// The elements of each arrow.
    pub arrows: Vec<String>,
    /// The elements of each figure, which go above the arrows.
    pub figures: Vec<String>,
}

impl Drawing {
    /// An `svg` element with the legend, and with the styles and arrowheads that every drawing needs.
    pub fn legend() -> String {
        let (w, h) = (LEGEND_WIDTH + MARGIN, LEGEND_HEIGHT);
        format!(
            "<svg width=\"{w}\" viewBox=\"0 0 {w} {h}\">{}{}</svg>",
            definitions(),
            legend(h / 2.0)
        )
    }
}

fn definitions() -> String {
    let mut out = format!("<style>\n{STYLE}\n</style>\n");
    for (id, color) in [("plain", "#6e7781"), ("secret", "#cf222e")] {
        out += &format!(
            "<marker id=\"{id}\" markerUnits=\"userSpaceOnUse\" markerWidth=\"9\" markerHeight=\"9\" refX=\"1\" \
             refY=\"4.5\" orient=\"auto-start-reverse\"><path d=\"M0 0L9 4.5L0 9z\" fill=\"{color}\"/></marker>\n"
        );
    }
    out
}

impl Picture {
    /// Its figures and arrows in their places, without its notes.
    #[doc(hidden)]
    pub fn drawing(&self) -> Drawing {
        let canvas = Canvas::new(self);
        let arrows = self.arrows.iter().zip(&canvas.legs).map(|(arrow, legs)| {
            let rightward = canvas.frames[arrow.from].x < canvas.frames[arrow.to].x;
            self.line(arrow, legs, rightward) + &words(arrow, legs[0])
        });
        let figures = self.figures.iter().zip(&canvas.frames);
        Drawing {
            width: canvas.right + MARGIN,
            height: canvas.bottom + MARGIN,
            arrows: arrows.collect(),
            figures: figures
                .map(|(figure, &frame)| draw(figure, frame))
                .collect(),
        }
    }

    /// The picture as an SVG document.
    pub fn to_svg(&self) -> String {
        let Drawing {
            width,
            height,
            arrows,
            figures,
        } = self.drawing();
        let has_legend = self.arrows.iter().any(|it| it.secret)
            || self.figures.iter().any(|it| !it.powers.is_empty());
        let (w, h) = match has_legend {
            true => (width.max(LEGEND_WIDTH + MARGIN), height + LEGEND_HEIGHT),
            false => (width, height),
        };

        let notes = Vec::from_iter(
            self.notes
                .iter()
                .flat_map(|note| wrap(note, w - 2.0 * MARGIN)),
        );
        let widest = notes.iter().map(|it| small_width(it)).fold(0.0, f64::max);
        let drawing = h;
        let (w, h) = (
            w.max(widest + 2.0 * MARGIN),
            notes.iter().fold(h, |h, _| h + CAPTION),
        );

        let mut out = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{w}\" height=\"{h}\" viewBox=\"0 0 {w} {h}\" role=\"img\">\n\
             <title>Where data can flow</title>\n{}",
            definitions()
        );
        out += &format!("<rect width=\"{w}\" height=\"{h}\" rx=\"10\" fill=\"#fff\"/>\n");
        out.extend(arrows.into_iter().chain(figures));
        if has_legend {
            out += &legend(drawing - MARGIN);
        }
        let mut y = drawing - MARGIN / 2.0;
        for note in &notes {
            y += CAPTION;
            out += &format!(
                "<text class=\"key\" x=\"{MARGIN}\" y=\"{y}\" xml:space=\"preserve\">{}</text>\n",
                escape(note)
            );
        }
        out + "</svg>\n"
    }

    fn line(&self, arrow: &Arrow, legs: &[Leg], rightward: bool) -> String {
        let (start_head, end_head) = (arrow.both_ways || !rightward, arrow.both_ways || rightward);
        let mut path = String::new();
        for (
            at,
            &Leg {
                x: [start, bend, end],
                y: [from, to],
            },
        ) in legs.iter().enumerate()
        {
            if at == 0 {
                path += &format!("M{} {from}", if start_head { start + HEAD } else { start });
            }
            let end = if end_head && at == legs.len() - 1 {
                end - HEAD
            } else {
                end
            };
            let middle = (bend + end) / 2.0;
            path += &format!("H{bend}C{middle} {from} {middle} {to} {end} {to}");
        }
        let (class, marker) = if arrow.secret {
            ("flow secret", "secret")
        } else {
            ("flow", "plain")
        };
        let heads = [("start", start_head), ("end", end_head)]
            .into_iter()
            .filter(|&(_, shown)| shown);
        let heads: String = heads
            .map(|(end, _)| format!(" marker-{end}=\"url(#{marker})\""))
            .collect();
        let ends = [arrow.from, arrow.to].map(|it| escape(&self.figures[it].title()));
        let title = ends.join(if arrow.both_ways { " ↔ " } else { " → " });
        format!("<path class=\"{class}\" d=\"{path}\"{heads}><title>{title}</title></path>\n")
    }
}

/// The words on an arrow's first leg.
fn words(
    arrow: &Arrow,
    Leg {
        x: [start, bend, _],
        y: [y, _],
    }: Leg,
) -> String {
    let title = arrow.title();
    let (x, w) = ((start + bend) / 2.0 + 2.0, small_width(&title) + 6.0);
    format!(
        "<rect x=\"{}\" y=\"{}\" width=\"{w}\" height=\"10\" fill=\"#fff\"/><text x=\"{x}\" y=\"{}\">{title}</text>\n",
        x - w / 2.0,
        y - 5.0,
        y + 3.5,
    )
}

fn draw(
    figure: &Figure,
    Frame {
        x,
        y,
        width: w,
        height: h,
        content,
    }: Frame,
) -> String {
    let (left, top, kind) = (x - w / 2.0, y - h / 2.0, figure.kind());
    let rect = |class: &str, radius: u8| {
        format!(
            "<rect class=\"box {class}\" x=\"{left}\" y=\"{top}\" width=\"{w}\" height=\"{h}\" rx=\"{radius}\"/>"
        )
    };
    let (shape, kind) = match figure.node {
        Node::File(_) => (
            format!(
                "<path class=\"box\" d=\"M{left} {top}h{}l12 12v{}h-{w}z\"/>",
                w - 12.0,
                h - 12.0
            ),
            kind,
        ),
        Node::Domain(_) if !figure.powers.is_empty() => (rect("trusted", 10), "trusted domain"),
        Node::Domain(_) => (rect(kind, 10), kind),
        Node::Region(_) => (rect(kind, 0), kind),
        Node::Secret(_) => (rect("file", 0), kind),
        Node::Host | Node::Net | Node::Endpoint(_) | Node::Terminal => (rect(kind, 20), kind),
    };
    let top = y - content / 2.0;
    let mut out = format!(
        "<g>{shape}\n<text class=\"kind\" x=\"{x}\" y=\"{}\">{}</text>\n<text class=\"title\" x=\"{x}\" y=\"{}\">{}</text>\n",
        top + 18.0,
        kind.to_uppercase(),
        top + 37.0,
        escape(&figure.title()),
    );
    let mut line = top + HEADER - 5.0;
    for (caption, text) in figure.captions() {
        let (fill, ink) = match caption {
            Caption::Level => ("#dde3ea", "#1f2328"),
            Caption::Secrecy => ("#ffdcd9", "#a40e26"),
            Caption::Integrity => ("#c9f2d2", "#116329"),
            Caption::Power => ("#9a6700", "#fff"),
        };
        let w = small_width(&text) + PADDING;
        out += &format!(
            "<rect x=\"{}\" y=\"{line}\" width=\"{w}\" height=\"18\" rx=\"9\" fill=\"{fill}\"/>\
             <text x=\"{x}\" y=\"{}\" style=\"fill:{ink}\">{}</text>\n",
            x - w / 2.0,
            line + 13.0,
            escape(&text),
        );
        line += CAPTION;
    }
    out + "</g>\n"
}

fn legend(y: f64) -> String {
    let key = |x: f64, text: &str| {
        format!(
            "<text class=\"key\" x=\"{}\" y=\"{}\">{text}</text>\n",
            MARGIN + x,
            y + 4.0
        )
    };
    let line = |x: f64, class: &str, marker: &str| {
        format!(
            "<path class=\"{class}\" d=\"M{} {y}h18\" marker-end=\"url(#{marker})\"/>",
            MARGIN + x
        )
    };
    let trusted = format!(
        "<rect class=\"box trusted\" x=\"{}\" y=\"{}\" width=\"22\" height=\"13\" rx=\"4\"/>",
        MARGIN + 260.0,
        y - 6.5
    );
    [
        line(0.0, "flow secret", "secret"),
        key(33.0, "secret data"),
        line(132.0, "flow", "plain"),
        key(165.0, "other data"),
        trusted,
        key(290.0, "may declassify or endorse"),
    ]
    .concat()
}
