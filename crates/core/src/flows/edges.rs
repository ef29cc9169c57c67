//! The edges that a policy makes between the vertices of its graph, and the hubs that they need.

use std::path::{Path, PathBuf};

use super::graph::Edge;
use super::{Cause, Flows, Graph, Link, Place, Target};
use crate::labels::Direction;
use crate::models::Right;
use crate::net::Address;
use crate::origin::Span;
use crate::paths::within;
use crate::spec::{Resource, Stream, Via};

pub(super) fn add(flows: &Flows, graph: Graph) -> Graph {
    let mut builder = Builder {
        flows,
        graph,
        subtrees: Vec::new(),
        shared: Vec::new(),
        sockets: sockets(flows),
    };
    builder.subtrees();
    flows.links.iter().for_each(|link| builder.link(link));
    builder.regions();
    builder.sites();
    builder.secrets();
    builder.host();
    builder.graph
}

/// The real paths of the Unix sockets in grants, but for any that is also named as a file.
fn sockets(flows: &Flows) -> Vec<&Path> {
    let (mut sockets, mut files) = (Vec::new(), Vec::new());
    for resource in flows.domains.iter().flat_map(|domain| domain.resources()) {
        match resource {
            Resource::Connect(Address::Unix(path)) | Resource::Listen(Address::Unix(path)) => {
                sockets.push(path.as_path())
            }
            Resource::Files(granted) if granted.mode.moves(Direction::Out) => {
                files.push(&granted.tree.root)
            }
            Resource::Descriptor(_, Stream::ToFile { path, .. }) => files.push(path),
            _ => {}
        }
    }
    files.extend(
        flows
            .regions
            .iter()
            .flat_map(|region| region.file.as_deref()),
    );
    sockets.sort_unstable();
    sockets.dedup();
    sockets.retain(|socket| !files.iter().any(|file| file.starts_with(socket)));
    sockets
}

/// The two sides of something that is written to and read from.
#[derive(Debug, Clone, Copy)]
struct InOut {
    input: usize,
    output: usize,
}

impl From<usize> for InOut {
    fn from(vertex: usize) -> Self {
        Self {
            input: vertex,
            output: vertex,
        }
    }
}

struct Builder<'a> {
    flows: &'a Flows,
    graph: Graph,
    /// By cell: its input reaches, and its output is reached by, every cell at or beneath it. So a
    /// reader of `a` joins no writer of `a/x` to a reader of `a/y`.
    subtrees: Vec<InOut>,
    /// The system set, /proc and the scratch folders, once something links to them.
    shared: Vec<(Target, InOut)>,
    sockets: Vec<&'a Path>,
}

impl Builder<'_> {
    fn vertex(&mut self, place: Place) -> usize {
        self.graph.places.push(place);
        self.graph.edges.push(Vec::new());
        self.graph.places.len() - 1
    }

    fn port(&mut self, place: Place) -> InOut {
        InOut {
            input: self.vertex(place),
            output: self.vertex(place),
        }
    }

    fn edge(&mut self, from: usize, to: usize, cause: Option<Cause>) {
        self.graph.edges[from].push(Edge { to, cause });
    }

    /// Lets `vertex` read `port`, and if it `writes`, write it too.
    fn attach(&mut self, vertex: usize, port: InOut, writes: bool, cause: Option<Cause>) {
        self.edge(port.output, vertex, cause);
        if writes {
            self.edge(vertex, port.input, cause);
        }
    }

    /// Makes `inner` a part of `outer`.
    fn nest(&mut self, outer: InOut, inner: InOut) {
        self.edge(outer.input, inner.input, None);
        self.edge(inner.output, outer.output, None);
    }

    fn subtrees(&mut self) {
        for cell in 0..self.graph.files.len() {
            let subtree = self.port(Place::Hub);
            self.subtrees.push(subtree);
            self.nest(subtree, self.graph.cell(cell).into());
            if let Some(parent) = self.graph.files.parent(cell) {
                self.nest(self.subtrees[parent], subtree);
            }
        }
    }

    fn target(&mut self, target: &Target) -> InOut {
        let own = match target {
            Target::Path(path) => return self.subtrees[self.graph.files.cell(path)],
            Target::Net => return self.graph.net().into(),
            Target::Site(site) => return self.graph.site(*site).into(),
            Target::Terminal => return self.graph.terminal().into(),
            Target::Domain(domain) => return (*domain).into(),
            Target::System => None,
            Target::Processes => Some((Place::Processes, Via::Proc)),
            Target::Scratch => Some((Place::Scratch, Via::Scratch)),
        };
        if let Some((_, port)) = self.shared.iter().find(|(known, _)| known == target) {
            return *port;
        }
        let port = self.port(own.map_or(Place::Hub, |(place, _)| place));
        let flows = &self.flows;
        if let Some((_, via)) = own {
            // Each domain has the far side of the port, so none reaches another by its own part.
            let far = InOut {
                input: port.output,
                output: port.input,
            };
            for (index, domain) in flows.domains.iter().enumerate() {
                if via == Via::Proc || domain.has(&Resource::Scratch) {
                    self.attach(index, far, true, Some((via, domain.name.span)));
                }
            }
        } else {
            for tree in &flows.system {
                let path = &tree.root;
                self.edge(
                    self.subtrees[self.graph.files.cell(path)].output,
                    port.output,
                    None,
                );
            }
        }
        self.shared.push((target.clone(), port));
        port
    }

    /// The cells at or beneath `path`, but for those in `holes`.
    fn remainder(&mut self, path: &Path, holes: &[PathBuf]) -> InOut {
        let (port, is_left_out) = (self.port(Place::Hub), within(holes));
        for cell in self.graph.files.cells(path) {
            if !is_left_out(self.graph.files.path(cell)) {
                self.nest(port, self.graph.cell(cell).into());
            }
        }
        port
    }

    fn link(&mut self, link: &Link) {
        let port = match &link.target {
            Target::Path(path) => {
                let mut holes = link.holes.clone();
                // Only a writer of the folder can come between a socket's two ends.
                if !link.mode.moves(Direction::Out) {
                    let beneath = self
                        .sockets
                        .iter()
                        .filter(|socket| *socket != path && socket.starts_with(path));
                    holes.extend(beneath.map(|socket| socket.to_path_buf()));
                }
                if holes.is_empty() {
                    self.target(&link.target)
                } else {
                    self.remainder(path, &holes)
                }
            }
            target => self.target(target),
        };
        let cause = Some((link.via, link.span));
        if link.mode.moves(Direction::In) {
            self.edge(port.output, link.domain, cause);
        }
        if link.mode.moves(Direction::Out) {
            self.edge(link.domain, port.input, cause);
        }
    }

    fn regions(&mut self) {
        let (flows, audiences) = (self.flows, &self.flows.audiences);
        let mut ports = Vec::new();
        for (_, seats) in &audiences.lists {
            let port = self.port(Place::Hub);
            for seat in seats {
                let cause = |needed| {
                    Some((
                        if seat.right >= needed {
                            Via::Region
                        } else {
                            Via::Relabel
                        },
                        Span::NONE,
                    ))
                };
                self.edge(port.output, seat.domain, cause(Right::Read));
                if seat.attainable == Right::ReadWrite {
                    self.edge(seat.domain, port.input, cause(Right::ReadWrite));
                }
            }
            ports.push(port);
        }
        for (index, region) in flows.regions.iter().enumerate() {
            let vertex = self.graph.region(index);
            self.nest(ports[audiences.of[index]], vertex.into());
            let Some(file) = &region.file else { continue };
            let port = self.subtrees[self.graph.files.cell(file)];
            // Only a region that some domain may write is saved to its file.
            let written = audiences.is_written(index);
            self.attach(vertex, port, written, Some((Via::Mapping, file.span)));
        }
    }

    /// Nothing says that an unlabelled endpoint keeps its data from the rest of the network.
    fn sites(&mut self) {
        for (index, site) in self.flows.parties.sites.iter().enumerate() {
            if site.own.is_none() {
                let (vertex, net) = (self.graph.site(index), self.graph.net());
                self.attach(vertex, net.into(), true, Some((Via::Net, Span::NONE)));
            }
        }
    }

    fn secrets(&mut self) {
        let flows = self.flows;
        for (index, secret) in flows.secrets.iter().enumerate() {
            if let Some(file) = secret.file() {
                let cell = self.graph.cell(self.graph.files.cell(file));
                self.edge(
                    cell,
                    self.graph.secret(index),
                    Some((Via::Secret, secret.name.span)),
                );
            }
        }
        for (secret, site, rule) in flows.deliveries() {
            self.edge(
                self.graph.secret(secret),
                self.graph.site(site),
                Some((rule.via, rule.origin)),
            );
        }
    }

    fn host(&mut self) {
        let flows = self.flows;
        let Some(declared) = flows.host else {
            return;
        };
        let (graph, parties) = (&self.graph, &flows.parties);
        let shared = (0..flows.regions.len()).filter(|region| !flows.regions[*region].per_instance);
        let regions = shared.map(|region| graph.region(region));
        let sites = (0..parties.sites.len()).map(|site| graph.site(site));
        let assumed = regions.chain([graph.net(), graph.terminal()]).chain(sites);
        let peers: Vec<(usize, Cause)> = assumed
            .map(|vertex| (vertex, (Via::Host, declared)))
            .chain(
                parties
                    .callees(None)
                    .into_iter()
                    .map(|callee| (callee.value, (Via::Call, callee.span))),
            )
            .chain(
                parties
                    .host
                    .spawns
                    .iter()
                    .map(|child| (child.value, (Via::Spawn, child.span))),
            )
            .collect();
        for (peer, cause) in peers {
            self.attach(self.graph.host(), peer.into(), true, Some(cause));
        }
        for (index, domain) in flows.domains.iter().enumerate() {
            let logs = domain
                .grants
                .iter()
                .filter(|grant| matches!(grant.resource, Resource::Descriptor(_, Stream::ToHost)));
            for grant in logs {
                self.edge(index, self.graph.host(), Some((grant.via, grant.origin)));
            }
        }
    }
}
