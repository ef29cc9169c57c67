//! The flow graph as a drawing.

mod arrange;
mod canvas;
mod groups;
mod hops;
mod outline;
mod svg;
mod text;

pub use outline::{Outline, Reach};
pub use svg::Drawing;

use crate::{Analysis, Node, Via};

/// The flow graph, for people. It has every edge by which data can pass between two domains. Files
/// that are neither granted nor labelled, such as system libraries, are left out.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Picture {
    /// The nodes.
    pub figures: Vec<Figure>,
    /// The edges, at most one for each pair of nodes.
    pub arrows: Vec<Arrow>,
    /// Lines of text that go beneath it: each claim, with what that rests on.
    pub notes: Vec<String>,
}

/// One node of a [`Picture`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figure {
    /// What it stands for.
    pub node: Node,
    /// Its level.
    pub levels: Vec<String>,
    /// Its secrecy categories and tags.
    pub secrecy: Vec<String>,
    /// Its integrity categories and tags.
    pub integrity: Vec<String>,
    /// What it is trusted with, as [`Trust::powers`](crate::Trust::powers) has it.
    pub powers: Vec<String>,
}

/// One edge of a [`Picture`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arrow {
    /// The position of the figure that data comes from.
    pub from: usize,
    /// The position of the figure that it goes to.
    pub to: usize,
    /// Whether data also goes the other way.
    pub both_ways: bool,
    /// Whether data on it can come from something that has a secrecy.
    pub secret: bool,
    /// What makes it.
    pub via: Vec<Via>,
}

impl Analysis {
    /// The flow graph, ready to be drawn.
    pub fn picture(&self) -> Picture {
        Outline::new(self).picture()
    }
}

/// A caption is cut after this many characters, or one long list would make the picture useless.
const MAX_CAPTION_CHARS: usize = 44;

/// What a line under a figure's name is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Caption {
    Level,
    Secrecy,
    Integrity,
    Power,
}

impl Figure {
    fn kind(&self) -> &'static str {
        match self.node {
            Node::File(_) => "file",
            Node::Secret(_) => "secret",
            Node::Domain(_) => "domain",
            Node::Region(_) => "region",
            Node::Host | Node::Net | Node::Endpoint(_) | Node::Terminal => "outside",
        }
    }

    /// Its name, free of control characters.
    fn title(&self) -> String {
        let name = self.node.to_string();
        crate::printable(name.split_once(':').map_or(&name, |(_, rest)| rest)).into_owned()
    }

    fn captions(&self) -> Vec<(Caption, String)> {
        let labels = [
            (Caption::Level, "level", &self.levels),
            (Caption::Secrecy, "secrecy", &self.secrecy),
            (Caption::Integrity, "integrity", &self.integrity),
        ];
        let labels = labels.into_iter().filter(|(_, _, names)| !names.is_empty());
        let labels =
            labels.map(|(caption, key, names)| (caption, format!("{key} {}", names.join(", "))));
        let all = labels.chain(
            self.powers
                .iter()
                .map(|power| (Caption::Power, power.clone())),
        );
        let cut = |text: String| match text.char_indices().nth(MAX_CAPTION_CHARS) {
            Some((at, _)) => format!("{}…", &text[..at]),
            None => text,
        };
        all.map(|(caption, text)| (caption, cut(text))).collect()
    }
}

impl Arrow {
    fn title(&self) -> String {
        let word = |via: &Via| match (via, self.both_ways) {
            (Via::Region, true) => "rw",
            (Via::Region, false) => "r",
            _ => via.as_str(),
        };
        Vec::from_iter(self.via.iter().map(word)).join(", ")
    }
}
