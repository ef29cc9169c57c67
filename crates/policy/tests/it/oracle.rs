//! A second analysis of whole policies: plain sets of names, every pair tried, no hubs and no
//! index. It takes only inferred levels, streams and admissions from the real one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use difc_policy::{
    Admission, Analysis, Caller, Domain, DomainView, Feed, Labels, Levels, Name, Never, Node,
    Region, Right, Selector, Sink, Start,
};

type Names = BTreeSet<String>;

fn set(names: &[Name]) -> Names {
    names.iter().map(|name| name.value.clone()).collect()
}

/// Categories and tags in one, since the generated policies keep their names apart.
#[derive(Debug, Clone, Default)]
struct Party {
    secrecy: Names,
    integrity: Names,
    waives: Names,
    levels: Names,
}

impl Party {
    fn sends(&self, to: &Self) -> bool {
        (&(&self.secrecy - &to.secrecy) | &(&to.integrity - &self.integrity))
            .is_subset(&(&self.waives | &to.waives))
    }
}

pub struct Oracle<'a>(pub &'a Analysis);

impl Oracle<'_> {
    fn party<'l>(&self, labels: impl IntoIterator<Item = &'l Labels>) -> Party {
        let (categories, mut party) = (&self.0.policy().categories, Party::default());
        for labels in labels {
            party
                .secrecy
                .extend(&set(&labels.secrecy) | &(&set(&labels.label) & &set(&categories.secrecy)));
            party.integrity.extend(
                &set(&labels.integrity) | &(&set(&labels.label) & &set(&categories.integrity)),
            );
            party.levels.extend(set(labels.level.as_slice()));
        }
        party
    }

    fn with_caps(&self, domain: &Domain, caps: &Names) -> Party {
        let tags = set(&self.0.policy().tags.names).into_iter();
        let dual = tags
            .filter(|tag| caps.contains(&format!("{tag}+")) && caps.contains(&format!("{tag}-")));
        Party {
            waives: dual.chain(set(&domain.owns)).collect(),
            ..self.party([&domain.labels])
        }
    }

    fn subject(&self, domain: &Domain) -> Party {
        self.with_caps(
            domain,
            &(&set(&domain.caps) | &set(&self.0.policy().tags.global)),
        )
    }

    fn eventual_caps(&self, domain: &Domain, depth: usize) -> Names {
        let policy = self.0.policy();
        let mut caps = &set(&domain.caps) | &set(&policy.tags.global);
        for other in &policy.domains {
            if other.controls.contains(&domain.name) {
                caps.extend(
                    policy
                        .tags
                        .names
                        .iter()
                        .flat_map(|tag| ["+", "-"].map(|sign| tag.value.clone() + sign)),
                );
            }
            if other.delegates.contains(&domain.name) && depth < policy.domains.len() {
                caps.extend(self.eventual_caps(other, depth + 1));
            }
        }
        caps
    }

    fn at_or_below(&self, low: &str, high: &str) -> bool {
        match self.0.policy().levels.as_ref().unwrap() {
            Levels::Order(chain) => {
                chain.iter().position(|it| it.value == low)
                    <= chain.iter().position(|it| it.value == high)
            }
            Levels::Above(pairs) => {
                low == high
                    || pairs
                        .iter()
                        .filter(|it| it.0.value == high)
                        .flat_map(|it| &it.1)
                        .any(|it| self.at_or_below(low, it))
            }
            _ => unreachable!(),
        }
    }

    fn access(&self, domain: DomainView<'_>, this: &Party, object: &Party) -> (bool, bool) {
        let reaches = object
            .levels
            .iter()
            .all(|level| self.at_or_below(level, domain.level().unwrap()));
        (reaches && object.sends(this), reaches && this.sends(object))
    }

    fn right_as(&self, domain: DomainView<'_>, this: &Party, region: &Region) -> Right {
        let considered = region
            .domains
            .as_ref()
            .is_none_or(|names| names.contains(&domain.stated().name));
        let (read, write) = self.access(domain, this, &self.party([&region.labels]));
        Right::new(considered && read, write)
    }

    pub fn right(&self, domain: DomainView<'_>, region: &Region) -> Right {
        self.right_as(domain, &self.subject(domain.stated()), region)
    }

    /// The best right under any label that can be reached, by trying them all.
    fn attainable(&self, domain: DomainView<'_>, region: &Region) -> Right {
        let caps = self.eventual_caps(domain.stated(), 0);
        let mut all = vec![self.with_caps(domain.stated(), &caps)];
        for (cap, secrecy) in caps.iter().flat_map(|cap| [(cap, true), (cap, false)]) {
            for mut next in all.clone() {
                let side = if secrecy {
                    &mut next.secrecy
                } else {
                    &mut next.integrity
                };
                match cap.split_at(cap.len() - 1) {
                    (tag, "+") if side.insert(tag.into()) => all.push(next),
                    (tag, "-") if side.remove(tag) => all.push(next),
                    _ => {}
                }
            }
        }
        all.iter()
            .map(|party| self.right_as(domain, party, region))
            .max()
            .unwrap()
    }

    /// A file for each way in which one can lie among the paths of the policy.
    fn files_under(&self, named: &Path) -> Vec<PathBuf> {
        let layout = self.0.layout();
        let known = layout
            .paths
            .values()
            .chain(layout.programs.values().flatten())
            .map(|it| it.real.clone());
        known
            .chain(layout.system.clone())
            .filter(|file| file.starts_with(layout.folder.join(named)))
            .collect()
    }

    fn file(&self, file: &Path) -> Party {
        let above = self
            .0
            .policy()
            .files
            .iter()
            .filter(|it| file.starts_with(self.0.layout().folder.join(&*it.path)));
        self.party(above.map(|it| &it.labels))
    }

    /// Whether a `read` or a `write` on the path would be accepted.
    pub fn may_be_granted(&self, domain: DomainView<'_>, path: &Path, write: bool) -> bool {
        self.files_under(path).iter().all(|file| {
            let (reads, writes) =
                self.access(domain, &self.subject(domain.stated()), &self.file(file));
            reads && (writes || !write)
        })
    }

    fn edges(&self) -> BTreeSet<(Node, Node)> {
        let (policy, layout) = (self.0.policy(), self.0.layout());
        let files = |path: &Path| self.files_under(path).into_iter().map(Node::File);
        let domain_node = |name: &Name| Node::Domain(name.value.clone());
        let region_node = |region: &Region| Node::Region(region.name.value.clone());
        let mut edges = BTreeSet::new();
        let mut join = |this: &Node, other: Node, reads: bool, writes: bool| {
            edges.extend(
                reads
                    .then(|| (other.clone(), this.clone()))
                    .into_iter()
                    .chain(writes.then(|| (this.clone(), other))),
            );
        };
        // A call that only the labels refuse is still granted.
        let callees = |caller| {
            let is_granted = move |callee: &&Domain| match self.0.call(caller, &callee.name, "run")
            {
                Admission::Denied(why) => why.contains(" has the "),
                _ => true,
            };
            policy
                .domains
                .iter()
                .filter(is_granted)
                .map(|callee| &callee.name)
        };
        for view in self.0.domains() {
            let (domain, streams) = (view.stated(), view.streams());
            let this = &domain_node(&domain.name);
            let system = layout.system.iter().filter(|_| domain.has_system());
            let programs = layout.programs[view.name()].iter().map(|it| &it.real);
            for path in domain
                .read
                .iter()
                .map(|it| &*it.path)
                .chain(system)
                .chain(programs)
            {
                files(path).for_each(|file| join(this, file, true, false));
            }
            domain
                .write
                .iter()
                .flat_map(|it| files(&it.path))
                .for_each(|file| join(this, file, true, true));
            domain
                .connect
                .iter()
                .chain(&domain.listen)
                .for_each(|_| join(this, Node::Net, true, true));
            join(this, Node::Terminal, streams.stdin == Feed::Terminal, false);
            for (sink, stated) in [
                (&streams.stdout, &domain.stdout),
                (&streams.stderr, &domain.stderr),
            ] {
                match sink {
                    // It goes to whoever spawns the domain.
                    _ if stated.is_none() && *domain.start == Start::OnDemand => {}
                    Sink::Terminal => join(this, Node::Terminal, false, true),
                    Sink::Pipe(name) => join(this, Node::Domain(name.clone()), false, true),
                    Sink::File { path, .. } => {
                        files(path).for_each(|file| join(this, file, false, true))
                    }
                    _ => {}
                }
            }
            for other in callees(Caller::Domain(view.name()))
                .chain(&domain.spawns)
                .chain(&domain.controls)
            {
                join(this, domain_node(other), true, true);
            }
            domain
                .delegates
                .iter()
                .for_each(|other| join(this, domain_node(other), false, true));
            for region in &policy.regions {
                let right = self.attainable(view, region);
                join(
                    this,
                    region_node(region),
                    right >= Right::Read,
                    right == Right::ReadWrite,
                );
            }
        }
        for region in &policy.regions {
            let written = self
                .0
                .domains()
                .any(|it| self.attainable(it, region) == Right::ReadWrite);
            region
                .file
                .iter()
                .flat_map(|it| files(it))
                .for_each(|file| join(&region_node(region), file, true, written));
        }
        if let Some(host) = &policy.host {
            let domains = callees(Caller::Host).chain(&host.spawns).map(domain_node);
            for other in domains
                .chain(
                    policy
                        .regions
                        .iter()
                        .filter(|it| !*it.per_instance)
                        .map(region_node),
                )
                .chain([Node::Net, Node::Terminal])
            {
                join(&Node::Host, other, true, true);
            }
        }
        edges
    }

    fn select(&self, selector: &Selector) -> BTreeSet<Node> {
        let policy = self.0.policy();
        let files = self.files_under(Path::new("/")).into_iter();
        match selector {
            Selector::Node(Node::File(path)) => {
                self.files_under(path).into_iter().map(Node::File).collect()
            }
            Selector::Node(node) => [node.clone()].into(),
            Selector::Tag(tag) => {
                let domains = policy
                    .domains
                    .iter()
                    .map(|it| (Node::Domain(it.name.value.clone()), &it.labels));
                let regions = policy
                    .regions
                    .iter()
                    .map(|it| (Node::Region(it.name.value.clone()), &it.labels));
                let others = domains
                    .chain(regions)
                    .chain([(Node::Net, &policy.net), (Node::Terminal, &policy.terminal)]);
                let all = others
                    .map(|(node, labels)| (node, self.party([labels])))
                    .chain(files.map(|it| (Node::File(it.clone()), self.file(&it))));
                all.filter(|(_, party)| party.secrecy.contains(tag))
                    .map(|(node, _)| node)
                    .collect()
            }
            _ => files
                .map(Node::File)
                .chain([Node::Net, Node::Terminal, Node::Host])
                .collect(),
        }
    }

    fn never_started(&self) -> BTreeSet<Node> {
        let policy = self.0.policy();
        let mut waiting = Vec::from_iter(
            policy
                .domains
                .iter()
                .filter(|it| *it.start == Start::OnDemand),
        );
        for _ in 0..policy.domains.len() {
            let started = policy.domains.iter().filter(|it| !waiting.contains(it));
            let spawned = Vec::from_iter(
                started
                    .flat_map(|it| &it.spawns)
                    .chain(policy.host.iter().flat_map(|it| &it.spawns)),
            );
            waiting.retain(|it| !spawned.iter().any(|name| name.value == it.name.value));
        }
        waiting
            .iter()
            .map(|it| Node::Domain(it.name.value.clone()))
            .collect()
    }

    /// The length of each path of up to `most` steps that breaks a claim, in ascending order.
    pub fn path_lengths(&self, claim: &Never, most: usize) -> Vec<usize> {
        let mut sources: BTreeSet<Node> =
            claim.from.iter().flat_map(|it| self.select(it)).collect();
        for region in &self.0.policy().regions {
            let node = Selector::Node(Node::Region(region.name.value.clone()));
            if let Some(file) = region
                .file
                .as_ref()
                .filter(|_| claim.from.iter().any(|it| it.value == node))
            {
                sources.insert(Node::File(self.0.layout().folder.join(&**file)));
            }
        }
        let closed: BTreeSet<Node> = claim
            .except_through
            .iter()
            .flat_map(|it| self.select(&it.value.clone().into()))
            .collect();
        let ends = claim.to.iter().map(|it| match it.value {
            Selector::Outside => {
                let is_own = |node: &Node| matches!(node, Node::File(_)) && sources.contains(node);
                let others = self.select(it).into_iter().filter(|node| !is_own(node));
                &others.collect() - &closed
            }
            _ => self.select(it),
        });
        let (targets, edges): (BTreeSet<Node>, _) = (ends.flatten().collect(), self.edges());
        let regions = self.0.policy().regions.iter().filter(|it| *it.per_instance);
        let unshared = regions
            .map(|it| Node::Region(it.name.value.clone()))
            .filter(|it| !sources.contains(it));
        let closed = &(&closed | &self.never_started()) | &unshared.collect();
        let mut open: Vec<Vec<&Node>> = sources.iter().map(|source| vec![source]).collect();
        let mut lengths = Vec::new();
        for length in 1..=most {
            for path in std::mem::take(&mut open) {
                let last = path[length - 1];
                for (_, next) in edges
                    .iter()
                    .filter(|(from, _)| from == last && !closed.contains(last))
                {
                    if targets.contains(next) {
                        lengths.push(length);
                    } else if !path.contains(&next) && !sources.contains(next) {
                        open.push([path.as_slice(), &[next]].concat());
                    }
                }
            }
        }
        lengths
    }
}
