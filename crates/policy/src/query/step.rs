//! One step of a path, in the policy's own words.

use std::fmt;
use std::path::Path;

use difc_core::flows::{Hop, Place};

use crate::check::Facts;
use crate::{Endpoint, Node, Span, Via};

/// One move of data from a node to the next.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// Where the data is.
    pub from: Node,
    /// Where it can go.
    pub to: Node,
    /// What lets it.
    pub via: Via,
    /// Where the policy says so. For a default, that is the name of the domain.
    pub span: Span,
}

impl Step {
    pub(crate) fn new(facts: &Facts, hop: Hop) -> Self {
        let [from, to] = [hop.from, hop.to].map(|vertex| facts.graph().places[vertex]);
        let (via, span) = hop.cause;
        // Regions share their edges, so those cannot know which region's name to point at.
        let span = match (from, to) {
            (Place::Region(it), _) | (_, Place::Region(it)) => span.or(facts.regions[it].name.span),
            _ => span,
        };
        Self {
            from: facts.node(from),
            to: facts.node(to),
            via,
            span,
        }
    }
}

impl Facts {
    /// The public name of a place. Paths beneath the policy's folder are relative to it.
    pub(crate) fn node(&self, place: Place) -> Node {
        let layout = &self.layout;
        match place {
            Place::Domain(domain) => Node::Domain(self.domain_name(domain).into()),
            Place::Region(region) => Node::Region(self.regions[region].name.value.clone()),
            Place::Cell(cell) => Node::File(layout.shorten(self.graph().files.path(cell)).into()),
            Place::Processes => Node::File("/proc/PID".into()),
            Place::Scratch => Node::File(
                layout
                    .scratch
                    .as_deref()
                    .unwrap_or(Path::new("/"))
                    .join("SCRATCH"),
            ),
            Place::Net => Node::Net,
            Place::Site(site) => Node::Endpoint(Endpoint {
                core: self.parties.sites[site].endpoint.clone(),
            }),
            Place::Terminal => Node::Terminal,
            Place::Secret(secret) => Node::Secret(self.secrets[secret].name.value.clone()),
            Place::Host | Place::Hub => Node::Host,
        }
    }
}

pub(crate) fn noun(node: &Node) -> String {
    match node {
        Node::File(path) => format!("`{}`", path.display()),
        Node::Domain(name) => format!("`{name}`"),
        Node::Region(name) => format!("region `{name}`"),
        Node::Secret(name) => format!("the secret `{name}`"),
        Node::Host => "the host".to_owned(),
        Node::Net => "the network".to_owned(),
        Node::Endpoint(endpoint) => format!("`{endpoint}`"),
        Node::Terminal => "the terminal".to_owned(),
    }
}

/// The step as a sentence.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (from, to) = (noun(&self.from), noun(&self.to));
        let outward = matches!(self.from, Node::Domain(_) | Node::Host);
        match self.via {
            Via::Program => write!(f, "{to} runs {from}"),
            Via::System => write!(f, "{to} reads {from}, as part of the system set"),
            Via::Stdin => write!(f, "{to} reads {from} on its stdin"),
            Via::Stdout => write!(f, "the stdout of {from} goes to {to}"),
            Via::Stderr => write!(f, "the stderr of {from} goes to {to}"),
            Via::Descriptor => write!(f, "a descriptor carries data from {from} to {to}"),
            Via::Http if matches!(self.from, Node::Secret(_)) => {
                write!(f, "a gateway sends {from} to {to}")
            }
            Via::Secret => write!(f, "{to} comes from {from}"),
            Via::Http | Via::Connect | Via::Listen | Via::Accept if outward => {
                write!(f, "{from} sends to {to}")
            }
            Via::Http | Via::Connect | Via::Listen | Via::Accept => {
                write!(f, "{to} receives from {from}")
            }
            Via::Net if self.to == Node::Net => write!(f, "{from} is part of the network"),
            Via::Net => write!(f, "{to} is part of the network"),
            Via::Call => write!(f, "a call carries data from {from} to {to}"),
            Via::Spawn => write!(f, "a spawn carries data from {from} to {to}"),
            Via::Control => write!(f, "control carries data from {from} to {to}"),
            Via::Delegate => write!(f, "{from} passes capabilities to {to}"),
            Via::Relabel if outward => write!(f, "{from} can write {to} after a change of label"),
            Via::Relabel => write!(f, "{to} can read {from} after a change of label"),
            Via::Mapping if matches!(self.from, Node::Region(_)) => {
                write!(f, "{from} is kept in {to}")
            }
            Via::Mapping => write!(f, "{to} maps {from}"),
            Via::Proc if outward => write!(f, "{from} can put data in its command line"),
            Via::Proc => write!(f, "{to} reads its own entry in /proc"),
            Via::Scratch if outward => write!(f, "{from} writes its scratch folder"),
            Via::Scratch => write!(f, "{to} reads its scratch folder"),
            Via::Host if outward => write!(f, "the host is assumed to write to {to}"),
            Via::Host => write!(f, "the host is assumed to read {from}"),
            _ if outward => write!(f, "{from} writes {to}"),
            _ => write!(f, "{to} reads {from}"),
        }
    }
}
