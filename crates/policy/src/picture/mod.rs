//! The flow graph as a drawing.

mod arrange;
mod canvas;
mod svg;
mod text;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use difc_core::flows::{Hop, Place, Target};
use difc_core::labels::Peer;

use crate::models::Crossing;
use crate::{Analysis, Claim, Node, Via};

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
        let hops = self.drawn_hops();
        let graph = self.graph();
        let mut shown: BTreeSet<usize> = hops.iter().flat_map(|hop| [hop.from, hop.to]).collect();
        shown.extend(0..graph.cell(0));
        // No arrow leads to what is left out, and that is worth seeing.
        let holes = self
            .facts
            .links()
            .iter()
            .flat_map(|link| &link.holes)
            .map(AsRef::as_ref);
        let claimed = self.claimed_files().map(|path| self.facts.real(path));
        shown.extend(
            holes
                .chain(claimed)
                .map(|path| graph.cell(graph.files.cell(path))),
        );

        let trusted = self.trusted();
        let powers: HashMap<&str, Vec<String>> = trusted
            .iter()
            .map(|it| (it.domain.as_str(), it.powers()))
            .collect();
        let figures: Vec<Figure> = shown
            .iter()
            .map(|&vertex| self.figure(graph.places[vertex], &powers))
            .collect();
        let position: HashMap<usize, usize> = shown.into_iter().zip(0..).collect();

        let mut arrows: BTreeMap<(usize, usize), Arrow> = BTreeMap::new();
        for hop in hops {
            let (from, to) = (position[&hop.from], position[&hop.to]);
            let new = Arrow {
                from,
                to,
                both_ways: false,
                secret: false,
                via: Vec::new(),
            };
            let arrow = arrows.entry((from.min(to), from.max(to))).or_insert(new);
            arrow.both_ways |= arrow.from != from;
            arrow.secret |= !figures[from].secrecy.is_empty();
            if !arrow.via.contains(&hop.cause.0) {
                arrow.via.push(hop.cause.0);
            }
        }
        Picture {
            figures,
            arrows: arrows.into_values().collect(),
            notes: self.claims().iter().flat_map(Claim::notes).collect(),
        }
    }

    /// The hops between what is drawn. Those of whoever takes the initiative come first, so that a
    /// two-way arrow starts at the caller, the writer or the client.
    fn drawn_hops(&self) -> Vec<Hop> {
        let graph = self.graph();
        let named: BTreeSet<usize> = self
            .named_files()
            .map(|path| graph.files.cell(path))
            .collect();
        // A cell that nothing names has the writers and the labels of the nearest named one above.
        let drawn = |vertex: usize| match graph.places[vertex] {
            Place::Cell(cell) => {
                let mut above = std::iter::successors(Some(cell), |&cell| graph.files.parent(cell));
                above
                    .find(|cell| named.contains(cell))
                    .map(|cell| graph.cell(cell))
            }
            _ => Some(vertex),
        };
        let all = graph.all_hops().into_iter();
        let mut hops: Vec<Hop> = all
            .filter_map(|it| {
                Some(Hop {
                    from: drawn(it.from)?,
                    to: drawn(it.to)?,
                    ..it
                })
            })
            .collect();

        let written: BTreeSet<usize> = hops.iter().map(|hop| hop.to).collect();
        let read: BTreeSet<usize> = hops.iter().map(|hop| hop.from).collect();
        let is_idle = |vertex: usize| {
            matches!(graph.places[vertex], Place::Processes | Place::Scratch)
                && !(written.contains(&vertex) && read.contains(&vertex))
        };
        hops.retain(|hop| {
            let is_inert = matches!(hop.cause.0, Via::Program | Via::System)
                && !written.contains(&hop.from)
                && self
                    .figure(graph.places[hop.from], &HashMap::new())
                    .secrecy
                    .is_empty();
            hop.from != hop.to && !is_inert && !is_idle(hop.from) && !is_idle(hop.to)
        });
        let asks: BTreeSet<(usize, usize)> = self
            .facts
            .links()
            .iter()
            .filter_map(|link| match link.target {
                Target::Domain(other) => Some((link.domain, other)),
                _ => None,
            })
            .collect();
        hops.sort_by_key(|hop| match graph.places[hop.from] {
            Place::Host => 0,
            _ if asks.contains(&(hop.from, hop.to)) => 1,
            Place::Domain(_) => 2,
            _ => 3,
        });
        hops
    }

    fn figure(&self, place: Place, powers: &HashMap<&str, Vec<String>>) -> Figure {
        let facts = &self.facts;
        let [levels, secrecy, integrity] = Default::default();
        let mut figure = Figure {
            node: self.facts.node(place),
            levels,
            secrecy,
            integrity,
            powers: Vec::new(),
        };
        let Some(peer) = self.graph().peer(&self.facts, place) else {
            return figure;
        };
        let party = facts.party(peer);
        for member in party.members() {
            let side = if matches!(member, Crossing::Secrecy(_)) {
                &mut figure.secrecy
            } else {
                &mut figure.integrity
            };
            side.push(facts.vocabulary.member_name(member.member()).to_owned());
        }
        figure.levels = party
            .levels()
            .filter_map(|level| facts.vocabulary.level_name(level))
            .map(String::from)
            .collect();
        if let Peer::Domain(domain) = peer {
            figure.powers = powers
                .get(facts.domain_name(domain))
                .cloned()
                .unwrap_or_default();
        }
        figure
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
