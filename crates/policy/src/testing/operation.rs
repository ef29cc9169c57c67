//! What the domains of a policy could try at run time.

use std::collections::HashSet;
use std::fmt;

use difc_core::flows::{Hop, Place};

use crate::models::tags::{Capability, Tag};
use crate::{Analysis, Node, Span, Start, Step, Via};

/// One half of a tag label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    /// `secrecy`.
    Secrecy,
    /// `integrity`.
    Integrity,
}

/// One thing that can happen in a run. Capabilities are written as in a policy.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// All that one node holds is copied to another. A spawn also starts its child afresh.
    Move {
        /// Where the data is.
        from: Node,
        /// Where it goes.
        to: Node,
        /// By what.
        via: Via,
    },
    /// A domain changes its own label, or a controller changes that of another.
    Relabel {
        /// Who does it.
        actor: String,
        /// Whose label it is.
        domain: String,
        /// Which half of it.
        side: Side,
        /// `t+` adds `t`, and `t-` removes it.
        change: String,
    },
    /// A domain passes a capability on, or a controller confers one.
    Give {
        /// Who does it.
        actor: String,
        /// Who gets it.
        domain: String,
        /// What is given.
        capability: String,
    },
    /// A domain gives up a capability.
    Drop {
        /// Who does it.
        domain: String,
        /// What it gives up.
        capability: String,
    },
    /// A domain goes back to how it was launched, forgetting all that it has seen since.
    Restore {
        /// Which one.
        domain: String,
    },
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Move {
                from: Node::Domain(from),
                to: Node::Domain(to),
                via: via @ (Via::Proc | Via::Scratch),
            } => {
                write!(
                    f,
                    "data passes from `{from}` to `{to}` by way of {}",
                    via.as_str()
                )
            }
            Self::Move { from, to, via } => {
                // The change of label is an operation of its own here.
                let via = if *via == Via::Relabel {
                    Via::Region
                } else {
                    *via
                };
                Step {
                    from: from.clone(),
                    to: to.clone(),
                    via,
                    span: Span::NONE,
                }
                .fmt(f)
            }
            Self::Relabel {
                actor,
                domain,
                side,
                change,
            } => {
                let side = if *side == Side::Secrecy {
                    "secrecy"
                } else {
                    "integrity"
                };
                let label = if actor == domain {
                    format!("its {side}")
                } else {
                    format!("the {side} of `{domain}`")
                };
                match change.strip_suffix('+') {
                    Some(tag) => write!(f, "`{actor}` adds `{tag}` to {label}"),
                    None => write!(
                        f,
                        "`{actor}` removes `{}` from {label}",
                        change.strip_suffix('-').unwrap_or(change)
                    ),
                }
            }
            Self::Give {
                actor,
                domain,
                capability,
            } => write!(f, "`{actor}` gives `{capability}` to `{domain}`"),
            Self::Drop { domain, capability } => write!(f, "`{domain}` drops `{capability}`"),
            Self::Restore { domain } => write!(f, "`{domain}` is restored"),
        }
    }
}

/// An [`Operation`] by positions. The first is always that of whoever acts, or of the data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Attempt {
    Move(usize, usize, Via),
    Relabel(usize, usize, Side, Capability),
    Give(usize, usize, Capability),
    Drop(usize, Capability),
    Restore(usize),
}

impl Attempt {
    /// Every attempt that the grants leave room for, whether or not the labels will allow it.
    pub fn all(analysis: &Analysis) -> Vec<Self> {
        let graph = analysis.graph();
        let is_private =
            |vertex: usize| matches!(graph.places[vertex], Place::Processes | Place::Scratch);
        let hops = graph.all_hops();
        let mut all = Vec::new();
        for &Hop {
            from,
            to,
            cause: (via, _),
        } in hops.iter().filter(|hop| !is_private(hop.from))
        {
            if !is_private(to) {
                all.push(Self::Move(from, to, via));
                continue;
            }
            // These belong to single domains, whose labels they have, so the two hops are one move.
            let via = if graph.places[to] == Place::Processes {
                Via::Proc
            } else {
                Via::Scratch
            };
            let onward = hops.iter().filter(|hop| hop.from == to && hop.to != from);
            all.extend(onward.map(|hop| Self::Move(from, hop.to, via)));
        }

        let both = |tag: Tag| [Capability::Add(tag), Capability::Remove(tag)];
        let capabilities = || analysis.facts.vocabulary.all_tags().flat_map(both);
        let relabel = |actor, domain, change| {
            [Side::Secrecy, Side::Integrity].map(|it| Self::Relabel(actor, domain, it, change))
        };
        for (actor, subject) in analysis.facts.parties.domains.iter().enumerate() {
            // A parent can give its child more than the policy declares.
            let is_spawned = *analysis.policy().domains[actor].start == Start::OnDemand;
            for capability in capabilities().filter(|&it| is_spawned || subject.potential.has(it)) {
                all.extend(relabel(actor, actor, capability));
                all.push(Self::Drop(actor, capability));
                all.extend(
                    subject
                        .delegates
                        .iter()
                        .map(|to| Self::Give(actor, to.value, capability)),
                );
            }
            for domain in &subject.controls {
                all.extend(capabilities().flat_map(|it| relabel(actor, domain.value, it)));
                all.extend(capabilities().map(|it| Self::Give(actor, domain.value, it)));
            }
            all.push(Self::Restore(actor));
        }
        let mut seen = HashSet::new();
        all.retain(|&attempt| seen.insert(attempt));
        all
    }

    pub fn named(self, analysis: &Analysis) -> Operation {
        let facts = &analysis.facts;
        let name = |domain: usize| facts.domain_name(domain).to_owned();
        let node = |vertex: usize| analysis.facts.node(analysis.graph().places[vertex]);
        let text = |capability: Capability| facts.vocabulary.capability_name(capability);
        match self {
            Self::Move(from, to, via) => Operation::Move {
                from: node(from),
                to: node(to),
                via,
            },
            Self::Relabel(actor, domain, side, it) => Operation::Relabel {
                actor: name(actor),
                domain: name(domain),
                side,
                change: text(it),
            },
            Self::Give(actor, domain, it) => Operation::Give {
                actor: name(actor),
                domain: name(domain),
                capability: text(it),
            },
            Self::Drop(domain, it) => Operation::Drop {
                domain: name(domain),
                capability: text(it),
            },
            Self::Restore(domain) => Operation::Restore {
                domain: name(domain),
            },
        }
    }
}
