//! A policy with parameters, written out for two tenants.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::ANY;
use crate::policy::params::{references, split, tenant};
use crate::{
    Domain, FileLabels, Labels, Layout, Name, Never, Node, Params, Policy, Selector, Spanned,
};

const TENANTS: [&str; 2] = ["A", "B"];

/// Every way to give the parameters to the two tenants, those that favour `A` first.
fn assignments<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<Params> {
    let names = Vec::from_iter(names.into_iter().map(String::from));
    let assignment = |choice: usize| {
        let tenants = (0..names.len()).rev().map(|bit| TENANTS[choice >> bit & 1]);
        Params::bind(
            &names,
            names.iter().map(String::as_str).zip(tenants),
            &Params::default(),
        )
        .ok()
    };
    (0..1 << names.len()).filter_map(assignment).collect()
}

struct Expander<'a> {
    policy: &'a Policy,
    parameters: BTreeSet<&'a str>,
    /// By domain, each copy of it with its name.
    copies: HashMap<&'a str, Vec<(String, Params)>>,
}

/// The pair and its layout. Of the claims it has only those `between` tenants.
pub(super) fn expand(policy: &Policy, layout: &Layout) -> (Policy, Layout) {
    let expander = Expander::new(policy);
    let (mut pair, mut layout) = (policy.clone(), layout.clone());
    let none = Params::default();
    pair.is_pair = true;

    for family in std::mem::take(&mut pair.tags.families) {
        let tags = TENANTS.map(|it| Name::at(format!("{}:{it}", family.value), family.span));
        pair.tags.names.extend(tags);
    }
    pair.tags.global = tags(&policy.tags.global, &none);
    pair.net = labels(&policy.net, &none);
    pair.terminal = labels(&policy.terminal, &none);
    for endpoint in &mut pair.endpoints {
        endpoint.labels = labels(&endpoint.labels, &none);
    }
    pair.files.clear();
    for file in &policy.files {
        for params in expander.assignments_in(&file.path) {
            pair.files.push(FileLabels {
                path: expander.path(&file.path, &params, &mut layout),
                labels: labels(&file.labels, &params),
            });
        }
    }
    pair.domains.clear();
    for domain in &policy.domains {
        for (name, params) in &expander.copies[domain.name.as_str()] {
            let program = layout.programs.get(domain.name.as_str()).cloned();
            layout.programs.extend(program.map(|it| (name.clone(), it)));
            pair.domains
                .push(expander.domain(domain, name, params, &mut layout));
        }
    }
    if let Some(host) = &mut pair.host {
        host.calls = expander.domains(&host.calls, &none);
        host.spawns = expander.domains(&host.spawns, &none);
    }
    for domains in pair.regions.iter_mut().flat_map(|it| &mut it.domains) {
        *domains = expander.domains(domains, &none);
    }
    pair.never.clear();
    for never in policy.never.iter().filter(|it| it.between.is_some()) {
        for gate in &never.except_through {
            let Some(path) = gate.path() else { continue };
            for params in expander.assignments_in(path) {
                expander.path(&Spanned::new(path), &params, &mut layout);
            }
        }
        pair.never.push(expander.claim(never));
    }
    (pair, layout)
}

/// A claim `between` tenants, as one about the pair: nothing of `A`'s reaches anything of `B`'s.
pub(super) fn claim(policy: &Policy, never: &Never) -> Never {
    Expander::new(policy).claim(never)
}

/// A claim from one place to another, as one about the pair. `rename` gives a file's name there.
pub(super) fn question(policy: &Policy, never: &Never, rename: impl Fn(&Path) -> PathBuf) -> Never {
    let expander = Expander::new(policy);
    let nodes = |node: &Node| match node {
        Node::File(path) if expander.assignments_in(path).len() == 1 => {
            vec![Node::File(rename(path))]
        }
        other => expander.nodes(other),
    };
    let ends = |ends: &[Spanned<Selector>]| {
        let each = ends.iter().flat_map(|end| match &end.value {
            Selector::Node(node) => Vec::from_iter(nodes(node).into_iter().map(Selector::Node)),
            other => vec![other.clone()],
        });
        Vec::from_iter(each.map(Spanned::from))
    };
    let gates = never.except_through.iter().flat_map(|gate| nodes(gate));
    Never {
        from: ends(&never.from),
        to: ends(&never.to),
        except_through: gates.map(Spanned::from).collect(),
        ..Never::default()
    }
}

/// Tags or capabilities, with the parameters filled in and `family:*` written out.
fn tags(stated: &[Name], params: &Params) -> Vec<Name> {
    let any = format!(":{ANY}");
    let written = stated.iter().flat_map(|tag| {
        let mut both = Vec::from(TENANTS.map(|it| {
            let text = params.apply_to_str(tag).replace(&any, &format!(":{it}"));
            Name::at(text, tag.span)
        }));
        both.dedup();
        both
    });
    written.collect()
}

fn labels(stated: &Labels, params: &Params) -> Labels {
    let mut labels = stated.clone();
    labels.secrecy = tags(&stated.secrecy, params);
    labels.integrity = tags(&stated.integrity, params);
    labels
}

impl<'a> Expander<'a> {
    fn new(policy: &'a Policy) -> Self {
        let copies = policy.domains.iter().map(|domain| {
            let names = || domain.params.iter().map(|it| it.as_str());
            let copies = assignments(names()).into_iter().map(|params| {
                let values = Vec::from_iter(names().filter_map(|it| params.get(it)));
                match values.as_slice() {
                    [] => (domain.name.value.clone(), params),
                    _ => (
                        format!("{}[{}]", domain.name.value, values.join(",")),
                        params,
                    ),
                }
            });
            (domain.name.as_str(), copies.collect())
        });
        Self {
            policy,
            parameters: policy.parameters(),
            copies: copies.collect(),
        }
    }

    fn assignments_in(&self, path: &Path) -> Vec<Params> {
        let names = references(path.to_str().unwrap_or_default());
        assignments(BTreeSet::from_iter(
            names.filter(|it| self.parameters.contains(it)),
        ))
    }

    /// `path` with its parameters filled in, which `layout` then knows.
    fn path(
        &self,
        path: &Spanned<PathBuf>,
        params: &Params,
        layout: &mut Layout,
    ) -> Spanned<PathBuf> {
        let filled = PathBuf::from(params.apply(&path.value));
        if let Some((base, rest)) = split(path, |name| self.parameters.contains(name))
            && let Some(mut resolved) = layout.paths.get(base).cloned()
        {
            resolved.real.push(params.apply(rest));
            layout.paths.insert(filled.clone(), resolved);
        }
        Spanned::at(filled, path.span)
    }

    /// Each `domain` or `domain.entry`, for every copy of that domain that agrees with `inherited`.
    fn domains(&self, stated: &[Name], inherited: &Params) -> Vec<Name> {
        let mut all = Vec::new();
        for name in stated {
            let (domain, entry) = name.split_at(name.find('.').unwrap_or(name.len()));
            let Some(copies) = self.copies.get(domain) else {
                all.push(name.clone());
                continue;
            };
            let agrees = |params: &Params| {
                let differs = |name: &&str| {
                    inherited
                        .get(name)
                        .zip(params.get(name))
                        .is_some_and(|(one, other)| one != other)
                };
                !self.parameters.iter().any(differs)
            };
            let copies = copies.iter().filter(|(_, params)| agrees(params));
            all.extend(copies.map(|(copy, _)| Name::at(format!("{copy}{entry}"), name.span)));
        }
        all
    }

    fn domain(&self, stated: &Domain, name: &str, params: &Params, layout: &mut Layout) -> Domain {
        let (mut copy, none) = (stated.clone(), Params::default());
        copy.name.value = name.into();
        copy.params.clear();
        let grants = copy.read.iter_mut().chain(&mut copy.write);
        for path in grants.map(|it| &mut it.path).chain(&mut copy.cwd) {
            *path = self.path(path, params, layout);
        }
        copy.labels = labels(&stated.labels, params);
        copy.caps = tags(&stated.caps, params);
        // Only a spawn keeps to one tenant. The other relations are with every instance of a type.
        copy.spawns = self.domains(&stated.spawns, params);
        let callers = copy.entries.iter_mut().flat_map(|it| &mut it.callers);
        for list in callers.chain([&mut copy.calls, &mut copy.controls, &mut copy.delegates]) {
            *list = self.domains(list, &none);
        }
        copy
    }

    /// Each copy of a node.
    fn nodes(&self, node: &Node) -> Vec<Node> {
        match node {
            Node::Domain(name) => {
                let copies = self.domains(&[name.as_str().into()], &Params::default());
                Vec::from_iter(copies.into_iter().map(|it| Node::Domain(it.value)))
            }
            Node::File(path) => {
                let all = self.assignments_in(path).into_iter();
                all.map(|it| Node::File(it.apply(path).into())).collect()
            }
            other => vec![other.clone()],
        }
    }

    fn claim(&self, never: &Never) -> Never {
        let gates = never.except_through.iter().flat_map(|gate| {
            self.nodes(gate)
                .into_iter()
                .map(|node| Spanned::at(node, gate.span))
        });
        let [from, to] = TENANTS.map(|owner| {
            let ends = never.between.iter().flat_map(|between| {
                let family = between.split(':').next().unwrap_or_default();
                let nodes = self.belongings(family, owner).into_iter();
                nodes.map(|node| Spanned::at(Selector::Node(node), between.span))
            });
            ends.collect()
        });
        Never {
            from,
            to,
            between: None,
            except_through: gates.collect(),
            declared: never.declared,
        }
    }

    /// The files and the domains whose labels or capabilities name the one tenant `owner`.
    fn belongings(&self, family: &str, owner: &str) -> Vec<Node> {
        let belongs = |labels: &Labels, caps: &[Name], params: &Params| {
            let tags = labels.secrecy.iter().chain(&labels.integrity).chain(caps);
            tags.filter_map(|tag| tenant(tag.trim_end_matches(['+', '-'])))
                .any(|(of, param)| of == family && params.get(param) == Some(owner))
        };
        let files = self.policy.files.iter().flat_map(|file| {
            let all = self.assignments_in(&file.path).into_iter();
            all.filter(|params| belongs(&file.labels, &[], params))
                .map(|params| Node::File(params.apply(&file.path.value).into()))
        });
        let domains = self.policy.domains.iter().flat_map(|domain| {
            let all = self.copies[domain.name.as_str()].iter();
            all.filter(|(_, params)| belongs(&domain.labels, &domain.caps, params))
                .map(|(name, _)| Node::Domain(name.clone()))
        });
        files.chain(domains).collect()
    }
}
