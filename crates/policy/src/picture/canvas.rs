//! Coordinates for the boxes and arrows of a picture.

use super::arrange::{Arrangement, arrange, columns};
use super::{Arrow, Figure, Picture};
use crate::Node;

pub(super) const MARGIN: f64 = 24.0;
pub(super) const PADDING: f64 = 12.0;
/// The height of a box's kind and name, and of each caption below those.
pub(super) const HEADER: f64 = 52.0;
pub(super) const CAPTION: f64 = 23.0;
/// The room between two arrows on one side of a box, which is enough for the words on each.
const PORT_SPACING: f64 = 18.0;

const TITLE_SIZE: f64 = 14.0;
const SMALL_SIZE: f64 = 11.0;

/// Text is monospaced, so that its width is known without the font.
fn width(text: &str, size: f64) -> f64 {
    // East Asian characters take two cells.
    let cells: f64 = text
        .chars()
        .map(|c| if c >= '\u{2e80}' { 2.0 } else { 1.0 })
        .sum();
    (cells * size * 0.61).ceil()
}

pub(super) fn small_width(text: &str) -> f64 {
    width(text, SMALL_SIZE)
}

/// A box: its centre and its size.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Frame {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
    /// The height of its text. A box with many arrows is taller.
    pub content: f64,
}

impl Frame {
    fn around(figure: &Figure) -> Self {
        let captions = figure.captions();
        let widths = captions.iter().map(|(_, text)| small_width(text) + PADDING);
        let widest = widths.fold(width(&figure.title(), TITLE_SIZE).max(64.0), f64::max);
        let content = captions.iter().fold(HEADER, |height, _| height + CAPTION);
        Self {
            width: widest + 2.0 * PADDING,
            height: content,
            content,
            ..Self::default()
        }
    }
}

/// A column of boxes. Arrows leave it level, with their words on them, and bend only after that,
/// so no words lie on each other.
#[derive(Debug, Clone, Copy, Default)]
struct Column {
    left: f64,
    width: f64,
    words: f64,
    bend: f64,
}

/// An arrow's way from one column to the next: from `x[0]` level to `x[1]`, then bending to `x[2]`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Leg {
    pub x: [f64; 3],
    pub y: [f64; 2],
}

/// Everything in its place.
#[derive(Debug)]
pub(super) struct Canvas {
    pub frames: Vec<Frame>,
    /// By arrow, its legs from left to right.
    pub legs: Vec<Vec<Leg>>,
    pub right: f64,
    pub bottom: f64,
}

/// Each arrow's ends, with the one first that should stand on the left.
fn edges(picture: &Picture) -> Vec<(usize, usize)> {
    // Regions stand to the right of all who map them, whichever way the data goes.
    let ends = |arrow: &Arrow| match picture.figures[arrow.from].node {
        Node::Region(_) => (arrow.to, arrow.from),
        _ => (arrow.from, arrow.to),
    };
    picture.arrows.iter().map(ends).collect()
}

/// How many legs a canvas would have. It takes no more than a pass over the arrows to find out.
pub(super) fn count_legs(picture: &Picture) -> usize {
    let edges = edges(picture);
    let columns = columns(picture.figures.len(), &edges);
    let legs = |&(a, b): &(usize, usize)| columns[a].abs_diff(columns[b]);
    edges.iter().map(legs).sum()
}

impl Canvas {
    pub fn new(picture: &Picture) -> Self {
        let mut frames: Vec<Frame> = picture.figures.iter().map(Frame::around).collect();
        let height =
            |figure: usize, arrows: f64| frames[figure].content.max(PORT_SPACING * (arrows + 0.5));
        let arrangement = arrange(frames.len(), &edges(picture), height);
        let Arrangement { slots, routes } = &arrangement;
        let heights = heights(&arrangement, frames.len());

        let mut columns =
            vec![Column::default(); slots.iter().map(|it| it.column + 1).max().unwrap_or(0)];
        for (frame, slot) in frames.iter().zip(slots) {
            columns[slot.column].width = columns[slot.column].width.max(frame.width);
        }
        for ((arrow, route), heights) in picture.arrows.iter().zip(routes).zip(&heights) {
            let first = &mut columns[slots[route[0]].column];
            first.words = first
                .words
                .max(small_width(&arrow.title()) + 2.0 * PADDING + 8.0);
            for (&slot, pair) in route.iter().zip(heights.windows(2)) {
                let column = &mut columns[slots[slot].column];
                column.bend = column
                    .bend
                    .max((14.0 + (pair[0] - pair[1]).abs().sqrt() * 7.0).round());
            }
        }
        let mut right = MARGIN;
        for column in &mut columns {
            column.left = right;
            right += column.width + column.words + column.bend;
        }
        for (frame, slot) in frames.iter_mut().zip(slots) {
            let Column { left, width, .. } = columns[slot.column];
            *frame = Frame {
                x: left + width / 2.0,
                y: slot.y + MARGIN,
                width,
                height: slot.height,
                ..*frame
            };
        }
        let legs = routes.iter().zip(&heights).map(|(route, heights)| {
            let legs = route.iter().zip(heights.windows(2)).map(|(&slot, pair)| {
                let Column {
                    left,
                    width,
                    words,
                    bend,
                } = columns[slots[slot].column];
                Leg {
                    x: [0.0, words, words + bend].map(|x| left + width + x),
                    y: [pair[0], pair[1]],
                }
            });
            legs.collect()
        });
        let bottom = slots
            .iter()
            .map(|slot| slot.y + slot.height / 2.0)
            .fold(0.0, f64::max)
            + MARGIN;
        Self {
            legs: legs.collect(),
            frames,
            right,
            bottom,
        }
    }
}

/// By arrow, how high it is at each slot of its route. The arrows on one side of a box are spread
/// in the order of where they lead.
fn heights(Arrangement { slots, routes }: &Arrangement, boxes: usize) -> Vec<Vec<f64>> {
    let along = |route: &Vec<usize>| route.iter().map(|&slot| slots[slot].y + MARGIN).collect();
    let mut heights: Vec<Vec<f64>> = routes.iter().map(along).collect();
    let mut sides = vec![Vec::new(); 2 * boxes];
    for (arrow, route) in routes.iter().enumerate() {
        let last = route.len() - 1;
        sides[2 * route[0]].push((heights[arrow][1], arrow, 0));
        sides[2 * route[last] + 1].push((heights[arrow][last - 1], arrow, last));
    }
    for side in &mut sides {
        side.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut offset = side
            .iter()
            .skip(1)
            .fold(0.0, |offset, _| offset - PORT_SPACING / 2.0);
        for &(_, arrow, at) in side.iter() {
            heights[arrow][at] += offset;
            offset += PORT_SPACING;
        }
    }
    heights
}
