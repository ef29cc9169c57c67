//! Cuts a graph into sheets that can be read on a screen or on paper. Each arrow is on one sheet,
//! and a figure on every sheet that has an arrow of it.

use std::collections::BTreeSet;

use difc_policy::{Drawing, Node, Picture};

/// The width and height of a sheet, and of a graph or a part that is better left whole.
const SHEET: [f64; 2] = [1500.0, 950.0];
const WHOLE: [f64; 2] = [1900.0, 1250.0];
const MAX_ARROWS: usize = 32;
const MAX_LOOSE_FIGURES: usize = 8;
/// A figure with more arrows than this, such as a shared log, does not make its neighbours one part.
const MAX_OWN_ARROWS: usize = 8;
/// A part with fewer arrows than this shares a sheet with others.
const MIN_ARROWS: usize = 4;

/// Some of a picture's figures and arrows, by their positions in it.
#[derive(Debug)]
pub struct Sheet {
    pub figures: Vec<usize>,
    pub arrows: Vec<usize>,
    /// With the figures and arrows in the same order.
    pub drawing: Drawing,
}

impl Sheet {
    fn fits(&self, [width, height]: [f64; 2]) -> bool {
        self.drawing.width <= width && self.drawing.height <= height
    }
}

pub fn cut(picture: &Picture) -> Vec<Sheet> {
    let mut cutter = Cutter::new(picture);
    if picture.arrows.len() <= 2 * MAX_ARROWS {
        let arrows = Vec::from_iter(0..picture.arrows.len());
        let whole = cutter.draw(0..picture.figures.len(), arrows);
        if whole.fits(WHOLE) {
            return vec![whole];
        }
    }
    let mut arrows_at = vec![Vec::new(); picture.figures.len()];
    for (index, arrow) in picture.arrows.iter().enumerate() {
        arrows_at[arrow.from].push((index, arrow.to));
        arrows_at[arrow.to].push((index, arrow.from));
    }
    let mut was_small = false;
    for part in parts(picture, &arrows_at) {
        let arrows = part.concat();
        let is_small = arrows.len() < MIN_ARROWS;
        cutter.is_open &= is_small && was_small;
        was_small = is_small;
        if !cutter.place(&arrows, if is_small { SHEET } else { WHOLE }) {
            for arrows in part {
                if !cutter.place(&arrows, SHEET) {
                    arrows
                        .iter()
                        .for_each(|&arrow| _ = cutter.place(&[arrow], SHEET));
                }
            }
        }
    }
    let loose = Vec::from_iter((0..arrows_at.len()).filter(|&it| arrows_at[it].is_empty()));
    for figures in loose.chunks(MAX_LOOSE_FIGURES) {
        let sheet = cutter.draw(figures.iter().copied(), Vec::new());
        cutter.sheets.push(sheet);
    }
    cutter.sheets
}

/// The parts that only shared figures join. Each lists, along its paths, the arrows that belong to
/// each of its figures. An arrow belongs to the end that has fewer.
fn parts(picture: &Picture, arrows_at: &[Vec<(usize, usize)>]) -> Vec<Vec<Vec<usize>>> {
    let is_shared = |figure: usize| {
        let node = &picture.figures[figure].node;
        matches!(node, Node::Net | Node::Terminal | Node::Host)
            || arrows_at[figure].len() > MAX_OWN_ARROWS
    };
    let rank = |figure: usize| (is_shared(figure), arrows_at[figure].len(), figure);
    let (mut parts, mut seen) = (Vec::new(), vec![false; arrows_at.len()]);
    for first in 0..arrows_at.len() {
        let (mut part, mut pending) = (Vec::new(), vec![first]);
        while let Some(figure) = pending.pop() {
            if std::mem::replace(&mut seen[figure], true) {
                continue;
            }
            let own = arrows_at[figure]
                .iter()
                .filter(|(_, other)| rank(figure) < rank(*other));
            part.push(Vec::from_iter(own.map(|(arrow, _)| *arrow)));
            // Files and regions come after domains, so they are taken before the path goes on.
            let mut next = Vec::from_iter(arrows_at[figure].iter().map(|(_, other)| *other));
            next.retain(|&other| !is_shared(figure) && !is_shared(other));
            pending.append(&mut next);
        }
        part.retain(|arrows| !arrows.is_empty());
        parts.extend((!part.is_empty()).then_some(part));
    }
    parts
}

struct Cutter<'a> {
    picture: &'a Picture,
    /// A picture of nothing, since only `difc-policy` can make one.
    blank: Picture,
    sheets: Vec<Sheet>,
    /// Whether the last sheet may take more.
    is_open: bool,
}

impl<'a> Cutter<'a> {
    fn new(picture: &'a Picture) -> Self {
        let mut blank = picture.clone();
        (blank.figures, blank.arrows, blank.notes) = Default::default();
        Self {
            picture,
            blank,
            sheets: Vec::new(),
            is_open: false,
        }
    }

    /// Puts `arrows` on the last sheet or on a new one, and says whether they fit in `size`.
    /// A single one always does.
    fn place(&mut self, arrows: &[usize], size: [f64; 2]) -> bool {
        let fitting = |arrows: Vec<usize>| {
            let sheet = (arrows.len() <= MAX_ARROWS).then(|| self.draw([], arrows))?;
            (sheet.fits(size) || sheet.arrows.len() == 1).then_some(sheet)
        };
        let last = self.sheets.last().filter(|_| self.is_open);
        if let Some(fuller) = last.and_then(|last| fitting([&last.arrows, arrows].concat())) {
            self.sheets.pop();
            self.sheets.push(fuller);
        } else if let Some(new) = fitting(arrows.to_vec()) {
            self.sheets.push(new);
            self.is_open = true;
        } else {
            return false;
        }
        true
    }

    /// A sheet with `figures`, `arrows` and the ends of those.
    fn draw(&self, figures: impl IntoIterator<Item = usize>, arrows: Vec<usize>) -> Sheet {
        let mut part = self.blank.clone();
        part.arrows = Vec::from_iter(arrows.iter().map(|&it| self.picture.arrows[it].clone()));
        let ends = part.arrows.iter().flat_map(|it| [it.from, it.to]);
        let figures = Vec::from_iter(BTreeSet::from_iter(ends.chain(figures)));
        part.figures = Vec::from_iter(figures.iter().map(|&it| self.picture.figures[it].clone()));
        for arrow in &mut part.arrows {
            for end in [&mut arrow.from, &mut arrow.to] {
                *end = figures.partition_point(|figure| figure < end);
            }
        }
        Sheet {
            drawing: part.drawing(),
            figures,
            arrows,
        }
    }
}
