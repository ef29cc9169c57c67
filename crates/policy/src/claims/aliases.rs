//! Ways for data that the flow graph lacks, because one thing has two names.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use difc_core::flows::SocketPeer;

use super::{Claim, Proof};
use crate::{Address, Diagnostic, Node};

/// How many are named for one claim.
const MOST_REPORTED: usize = 3;

/// Two names for the same data. Paths are real.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Alias {
    /// A hard link, or a bind mount.
    Same(PathBuf, PathBuf),
    /// A file that has a further hard link, where difc has not looked.
    Elsewhere(PathBuf),
    /// A symbolic link, and where it leads.
    Symlink(PathBuf, PathBuf),
    /// What the launcher reads is this file, or the network.
    Input(Node),
    /// What it writes is.
    Output(Node),
    /// The server behind the Unix socket at this path may be a way to the network.
    Server(PathBuf),
}

/// An edge that an alias adds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Bridge {
    from: usize,
    to: usize,
    kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    /// All that `from` holds is in `to`.
    Shares,
    /// What is written to `from` is written to `to`.
    Forwards,
    /// Reading `to` gives what `from` holds, but that is no arrival at `to`.
    Feeds,
    /// What is written to `from` arrives at `to`, and goes no further.
    Shows,
}

impl Proof<'_> {
    /// The first few of `aliases` that break the claim, alone or with others.
    pub fn undone_by<'b>(&self, aliases: &'b [Alias]) -> Vec<&'b Alias> {
        let mut seen = HashSet::new();
        let each = aliases
            .iter()
            .flat_map(|it| self.bridges(it).into_iter().map(move |bridge| (bridge, it)));
        let mut idle = Vec::from_iter(each.filter(|(it, _)| it.from != it.to && seen.insert(*it)));
        let (query, mut taint, mut culprits) = (&self.query, self.taint.clone(), Vec::new());
        while culprits.len() < MOST_REPORTED {
            let is_live = |(bridge, _): &(Bridge, _)| match bridge.kind {
                Kind::Shares | Kind::Feeds => taint.holds[bridge.from],
                Kind::Forwards | Kind::Shows => {
                    taint.holds[bridge.from] && taint.written[bridge.from]
                }
            };
            let Some(position) = idle.iter().position(is_live) else {
                break;
            };
            let (Bridge { from, to, kind }, alias) = idle.swap_remove(position);
            // That a source has another name somewhere is nothing that a run has done.
            let is_written = taint.written[from] && kind != Kind::Feeds;
            let arrives = query.is_named_target[to] && kind != Kind::Feeds
                || query.is_target[to] && is_written;
            let mut further = taint.clone();
            further.written[to] |= is_written && kind != Kind::Shows;
            if arrives || kind != Kind::Shows && further.spread(query, vec![to]) {
                culprits.extend((!culprits.contains(&alias)).then_some(alias));
            } else {
                taint = further;
            }
        }
        culprits
    }

    fn bridges(&self, alias: &Alias) -> Vec<Bridge> {
        let (graph, query) = (self.analysis.graph(), &self.query);
        let cell = |path: &Path| graph.cell(graph.files.cell(path));
        let vertices = |node: &Node| match node.path() {
            Some(path) => Vec::from_iter(self.views(path, path).iter().map(|(path, _)| cell(path))),
            None => vec![graph.net()],
        };
        let mut all = Vec::new();
        let mut add = |from, to, kind| all.push(Bridge { from, to, kind });
        match alias {
            Alias::Same(one, other) => {
                for (one, other) in self.views(one, other) {
                    add(cell(&one), cell(&other), Kind::Shares);
                    add(cell(&other), cell(&one), Kind::Shares);
                }
            }
            Alias::Elsewhere(file) => {
                for (file, _) in self.views(file, file) {
                    add(cell(&file), graph.cell(0), Kind::Shows);
                }
            }
            // The kernel goes by where a link leads, but whoever wrote the claim may not have.
            Alias::Symlink(link, target) => {
                for (link, target) in self.views(link, target) {
                    let link = cell(&link);
                    for target in graph.files.cells(&target).map(|it| graph.cell(it)) {
                        if query.sources.binary_search(&link).is_ok() {
                            add(link, target, Kind::Shares);
                        }
                        if query.is_named_target[link] {
                            add(target, link, Kind::Shares);
                        }
                    }
                }
            }
            Alias::Input(node) => {
                vertices(node)
                    .into_iter()
                    .for_each(|it| add(it, graph.terminal(), Kind::Feeds));
            }
            Alias::Output(node) => {
                for vertex in vertices(node) {
                    add(graph.terminal(), vertex, Kind::Forwards);
                    add(vertex, graph.terminal(), Kind::Shows);
                }
            }
            Alias::Server(socket) => {
                add(cell(socket), graph.net(), Kind::Forwards);
                add(graph.net(), cell(socket), Kind::Feeds);
            }
        }
        all
    }

    /// Two real paths as the graph names them. In a pair, either tenant can be the first one named.
    fn views(&self, one: &Path, other: &Path) -> Vec<(PathBuf, PathBuf)> {
        let folders = &self.asked.facts.folders;
        if !self.analysis.policy().is_pair {
            return vec![(folders.fold(one), folders.fold(other))];
        }
        let first = [one, other]
            .into_iter()
            .find_map(|it| folders.tenants(it).next());
        let view = |[own, others]: [&str; 2]| {
            let rename = |name: &OsStr| if Some(name) == first { own } else { others }.into();
            (folders.rename(one, rename), folders.rename(other, rename))
        };
        vec![view(["A", "B"]), view(["B", "A"])]
    }

    /// A label takes a server out of `net`. That is the policy's word only if it is on the server.
    pub(super) fn add_servers(&self, claim: &mut Claim) {
        self.add_endpoints(claim);
        let (facts, graph) = (&self.asked.facts, self.analysis.graph());
        let mut seen = BTreeSet::new();
        for domain in &facts.policy.domains {
            let connects = domain.connect.iter().map(|it| (it, true));
            for (address, connects) in connects.chain(domain.listen.iter().map(|it| (it, false))) {
                let Address::Unix(named) = &address.value else {
                    continue;
                };
                let (real, socket) = (facts.real(named), &address.value);
                let vertex = graph.cell(graph.files.cell(real));
                let is_undone = || !self.undone_by(&[Alias::Server(real.into())]).is_empty();
                match facts.socket_peer(real, connects) {
                    _ if !seen.insert((real, connects)) => {}
                    SocketPeer::InLabelledFolder if is_undone() => {
                        let message =
                            format!("the label on its folder takes `{socket}` out of `net`");
                        let warning = Diagnostic::warning(message)
                            .at(address.span, "whoever is at the other end may be on the network")
                            .at(claim.never.span(), "which would undo this claim")
                            .help(format!("if that process is fit for the labels, say so with an empty `[files.{named:?}]`"));
                        claim.assume(
                            format!(
                                "that the other end of {socket} is no way to or from the network"
                            ),
                            Some(warning),
                        );
                    }
                    SocketPeer::Labelled
                        if self.taint.written[vertex] && !self.query.is_closed[vertex] =>
                    {
                        let line = format!("trusts the other end of {socket} to pass nothing on");
                        if !claim.basis.contains(&line) {
                            claim.basis.push(line);
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    /// The graph takes a domain's scratch folder for a part of that domain, wherever it lies.
    pub(super) fn add_scratch(&self, claim: &mut Claim) {
        let (graph, layout) = (self.analysis.graph(), self.analysis.layout());
        let Some(base) = &layout.scratch else { return };
        let mut domains = self.analysis.facts.domains.iter().zip(&self.taint.holds);
        if self.query.is_named_target[graph.cell(graph.files.cell(base))]
            && let Some((domain, _)) = domains
                .find(|(domain, holds)| **holds && domain.has(&difc_core::spec::Resource::Scratch))
        {
            let (name, base) = (&domain.name.value, base.display());
            let warning =
                Diagnostic::warning(format!("the scratch folder of `{name}` lies in `{base}`"))
                    .at(
                        claim.never.span(),
                        "which this claim says its data never reaches",
                    )
                    .help("set TMPDIR to another folder");
            claim.assume(
                format!("that `{name}` writes nothing in its scratch folder"),
                Some(warning),
            );
        }
    }
}
