//! A picture in the space of its policy. 1,000 domains that share 10,000 regions make ten million
//! arrows, so these are kept for one figure of each [group](super::groups) only.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use difc_core::flows::{Hop, Place};

use super::{Arrow, Figure, Picture, canvas, groups, text};
use crate::{Analysis, Claim, Diagnostic, Never, Node};

/// With more arrows than this, the SVG has one box for each group.
const MAX_SEPARATE_ARROWS: usize = 2_000;
/// The most arrows and bends of arrows in an SVG. Each takes some 250 bytes while it is drawn.
const MAX_STROKES: usize = 1_000_000;

/// The flow graph, with its figures in groups that have the same labels and arrows.
#[derive(Debug)]
pub struct Outline<'a> {
    /// As in a [`Picture`].
    pub notes: Vec<String>,
    analysis: &'a Analysis,
    figures: Vec<Figure>,
    /// By group, the positions of its figures, in order.
    groups: Vec<Vec<usize>>,
    /// By group, where its first figure is in the graph.
    places: Vec<Place>,
    /// By figure.
    group_of: Vec<usize>,
    /// /proc and the scratch folders have two figures of one name: the way in, and the way out.
    by_node: HashMap<Node, Vec<usize>>,
    /// The arrows between groups.
    joins: Vec<Arrow>,
}

/// The groups that a claim's data is in, each list in order.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Reach {
    /// At the start.
    pub sources: Vec<usize>,
    /// After any number of steps, none of them out of what the claim trusts.
    pub reached: Vec<usize>,
}

impl<'a> Outline<'a> {
    /// That of a policy.
    pub fn new(analysis: &'a Analysis) -> Self {
        let (facts, graph) = (&analysis.facts, analysis.graph());
        let leaders = groups::leaders(analysis);
        let hops = analysis.drawn_hops(&groups::of_leaders(graph, &leaders));
        let mut is_shown = vec![false; leaders.len()];
        // No arrow leads to what is left out, and that is worth seeing.
        let holes = facts.links().iter().flat_map(|link| &link.holes);
        let claimed = analysis.claimed_files().map(|path| facts.real(path));
        let paths = holes.map(AsRef::as_ref).chain(claimed);
        (0..graph.cell(0))
            .chain(hops.iter().flat_map(|hop| [hop.from, hop.to]))
            .chain(paths.map(|path| graph.cell(graph.files.cell(path))))
            .for_each(|vertex| is_shown[vertex] = true);

        let trusted = analysis.trusted();
        let powers = HashMap::from_iter(trusted.iter().map(|it| (it.domain.as_str(), it.powers())));
        let mut outline = Self {
            notes: analysis.claims().iter().flat_map(Claim::notes).collect(),
            analysis,
            figures: Vec::new(),
            groups: Vec::new(),
            places: Vec::new(),
            group_of: Vec::new(),
            by_node: HashMap::new(),
            joins: Vec::new(),
        };
        let mut led_by = HashMap::new();
        for vertex in (0..leaders.len()).filter(|&vertex| is_shown[leaders[vertex]]) {
            let group = *led_by.entry(leaders[vertex]).or_insert_with(|| {
                outline.groups.push(Vec::new());
                outline.places.push(graph.places[vertex]);
                outline.groups.len() - 1
            });
            let figure = analysis.figure(graph.places[vertex], &powers);
            outline.groups[group].push(outline.figures.len());
            outline.group_of.push(group);
            outline
                .by_node
                .entry(figure.node.clone())
                .or_default()
                .push(group);
            outline.figures.push(figure);
        }
        outline.joins = outline.join(hops, &led_by);
        outline
    }

    fn join(&self, hops: Vec<Hop>, led_by: &HashMap<usize, usize>) -> Vec<Arrow> {
        let mut arrows = BTreeMap::new();
        for hop in hops {
            let (from, to) = (led_by[&hop.from], led_by[&hop.to]);
            let new = Arrow {
                from,
                to,
                both_ways: false,
                secret: false,
                via: Vec::new(),
            };
            let arrow = arrows.entry((from.min(to), from.max(to))).or_insert(new);
            arrow.both_ways |= arrow.from != from;
            arrow.secret |= !self.figures[self.groups[from][0]].secrecy.is_empty();
            if !arrow.via.contains(&hop.cause.0) {
                arrow.via.push(hop.cause.0);
            }
        }
        arrows.into_values().collect()
    }

    /// Those of the whole picture.
    pub fn figures(&self) -> &[Figure] {
        &self.figures
    }

    /// Those of the whole picture, in the order of their ends.
    pub fn arrows(&self) -> impl Iterator<Item = Arrow> {
        let mut joins_of = vec![Vec::new(); self.groups.len()];
        for join in &self.joins {
            joins_of[join.from].push((join.to, join));
            joins_of[join.to].push((join.from, join));
        }
        (0..self.figures.len()).flat_map(move |this| {
            let mut later = Vec::new();
            for &(group, join) in &joins_of[self.group_of[this]] {
                let others = self.groups[group].iter().filter(|&&other| other > this);
                later.extend(others.map(|&other| (other, join)));
            }
            later.sort_by_key(|&(other, _)| other);
            later.into_iter().map(move |(other, join)| {
                let is_outward = join.from == self.group_of[this];
                let (from, to) = if is_outward {
                    (this, other)
                } else {
                    (other, this)
                };
                Arrow {
                    from,
                    to,
                    ..join.clone()
                }
            })
        })
    }

    pub(super) fn picture(&self) -> Picture {
        Picture {
            figures: self.figures.clone(),
            arrows: self.arrows().collect(),
            notes: self.notes.clone(),
        }
    }

    /// The picture with one figure for each group, which is called "r1 and 9 more".
    pub fn grouped(&self) -> Picture {
        let figure = |members: &Vec<usize>| {
            let mut figure = self.figures[members[0]].clone();
            let more = format!(" and {} more", members.len() - 1);
            match &mut figure.node {
                Node::Region(name) if members.len() > 1 => name.push_str(&more),
                Node::File(path) if members.len() > 1 => path.as_mut_os_string().push(more),
                _ => {}
            }
            figure
        };
        Picture {
            figures: self.groups.iter().map(figure).collect(),
            arrows: self.joins.clone(),
            notes: self.notes.clone(),
        }
    }

    /// The whole picture in DOT, in pieces.
    pub fn dot(&self) -> impl Iterator<Item = String> {
        text::dot(&self.figures, self.arrows(), &self.notes)
    }

    /// The whole picture in Mermaid, in pieces.
    pub fn mermaid(&self) -> impl Iterator<Item = String> {
        text::mermaid(&self.figures, self.arrows(), &self.notes)
    }

    /// The whole picture as SVG, or the grouped one if that would have thousands of arrows.
    ///
    /// # Errors
    /// If even that is too large to draw.
    pub fn svg(&self) -> Result<String, Diagnostic> {
        let picture = match self.arrows().nth(MAX_SEPARATE_ARROWS) {
            None => self.picture(),
            Some(_) => self.grouped(),
        };
        let arrows = picture.arrows.len();
        if arrows + canvas::count_legs(&picture) > MAX_STROKES {
            let error = format!("the graph is too large to draw, with {arrows} arrows");
            let help = "`--format dot` and `--format json` have no limit";
            return Err(Diagnostic::error(error).help(help));
        }
        Ok(picture.to_svg())
    }

    /// The nodes of a group.
    pub fn members(&self, group: usize) -> impl ExactSizeIterator<Item = &Node> {
        self.groups[group].iter().map(|&it| &self.figures[it].node)
    }

    /// By group, whether data that arrives can go on. It cannot from a domain that never starts, or
    /// from a region of which each instance has its own.
    pub fn passes_on(&self) -> Vec<bool> {
        let facts = &self.analysis.facts;
        let starts = facts.startable();
        let passes_on = |place: &Place| match *place {
            Place::Domain(domain) => starts[domain],
            Place::Region(region) => !facts.regions[region].per_instance,
            _ => true,
        };
        self.places.iter().map(passes_on).collect()
    }

    /// The groups that stand for a node, which may be one tenant's, or lie in a folder that is drawn.
    pub fn groups_of(&self, node: &Node) -> &[usize] {
        let (facts, layout) = (&self.analysis.facts, self.analysis.layout());
        let find = |node: Node| self.by_node.get(&node);
        let found = self.by_node.get(node).or_else(|| match node {
            Node::Domain(name) => find(Node::Domain(name.split('[').next()?.into())),
            Node::File(path) => {
                let real = facts.folders.fold(&layout.folder.join(path));
                let mut above = real.ancestors();
                above.find_map(|folder| find(Node::File(layout.shorten(folder).into())))
            }
            _ => None,
        });
        found.map_or(&[], Vec::as_slice)
    }

    /// Where a claim's data can be. That of a claim which cannot be judged is nowhere.
    pub fn reach(&self, never: &Never) -> Reach {
        let Ok(proof) = self.analysis.proof(never) else {
            return Reach::default();
        };
        let [sources, reached] = proof.nodes().map(|nodes| {
            let groups = nodes.iter().flat_map(|node| self.groups_of(node));
            Vec::from_iter(BTreeSet::from_iter(groups.copied()))
        });
        Reach { sources, reached }
    }
}
