//! A policy as plain data: what was written, with nothing decided yet.

mod address;
mod domain;
pub(crate) mod http;
mod node;
pub(crate) mod params;
mod service;

use std::path::PathBuf;

pub use address::{Address, Endpoint, EndpointLabels};
pub use domain::{
    Auth, Domain, Entry, Exec, Input, Output, OutputFile, PathGrant, Pool, Private, Recycle,
    Restart, Start, SyscallBase, Syscalls,
};
pub use http::{HttpRule, Secret, SecretSource, Url};
pub use node::{Node, Selector};

pub use service::{Descriptor, DescriptorKind, Limits, Ready, Signal, Stop};

use crate::{Labels, Name, Span, Spanned};

/// The largest policy text that is read.
pub const MAX_POLICY_BYTES: usize = 4 << 20;
/// The most domains in a policy, counting every instance of a pool.
pub const MAX_DOMAINS: usize = difc_core::spec::MAX_INSTANCES;
/// The most regions in a policy.
pub const MAX_REGIONS: usize = 10_000;

/// The toolchains that `use` can name.
#[doc(hidden)]
pub const PRESETS: [&str; 6] = ["git", "python", "node", "rust", "go", "java"];

/// The name by which `callers` and `except_through` refer to the embedding program.
pub(crate) const HOST: &str = "host";

/// A policy, from [`Policy::parse`] or built in code. Only [`check`](crate::check()) can tell
/// whether it is valid and sound.
///
/// Variables are expanded while parsing, so every value here is literal, but for the `${name}` of
/// a [parameter](Domain::params). Relative paths are relative to [`Layout::folder`](crate::Layout::folder).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// The domain that gets the run's arguments, and whose exit ends the run.
    pub main: Option<Name>,
    /// The most instances that run at once. `None` is [`MAX_DOMAINS`].
    pub max_instances: Option<Spanned<u32>>,
    /// Whether a run fails with a stage of `main`'s pipeline.
    pub pipefail: Spanned<bool>,
    /// `[levels]`.
    pub levels: Option<Levels>,
    /// `[categories]`.
    pub categories: Categories,
    /// `[tags]`.
    pub tags: Tags,
    /// `[issuers]`.
    pub issuers: Vec<Issuer>,
    /// `[secrets]`.
    pub secrets: Vec<Secret>,
    /// `[files]`: labels on files and trees. They grant nothing.
    pub files: Vec<FileLabels>,
    /// `[net]`.
    pub net: Labels,
    /// `[net."HOST:PORT"]`.
    pub endpoints: Vec<EndpointLabels>,
    /// `[terminal]`.
    pub terminal: Labels,
    /// `[host]`: the program that embeds the monitor.
    pub host: Option<Host>,
    /// `[domains]`, in the order written.
    pub domains: Vec<Domain>,
    /// `[regions]`, in the order written.
    pub regions: Vec<Region>,
    /// `[[never]]`.
    pub never: Vec<Never>,
    /// Whether this is another policy, written out for two tenants under names that none could state.
    pub(crate) is_pair: bool,
}

impl Policy {
    /// An empty policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// A policy of one domain, which is its `main`.
    pub fn single(domain: Domain) -> Self {
        Self {
            main: Some(domain.name.clone()),
            domains: vec![domain],
            ..Self::default()
        }
    }
}

/// How the levels are ordered.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Levels {
    /// A chain, lowest first.
    Order(Vec<Name>),
    /// A partial order: each level with those directly below it.
    Above(Vec<(Name, Vec<Name>)>),
}

/// The declared categories.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Categories {
    /// Those that limit who may read.
    pub secrecy: Vec<Name>,
    /// Those that limit who may write.
    pub integrity: Vec<Name>,
}

/// The declared tags.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tags {
    /// Their names.
    pub names: Vec<Name>,
    /// Names that have a tag for every tenant: `NAME:${id}` for one, and `NAME:*` for all.
    pub families: Vec<Name>,
    /// Capabilities that every domain has, each a tag followed by `+` or `-`.
    pub global: Vec<Name>,
}

/// Someone who signs compartment reports.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Issuer {
    /// The name that `issuer` and `trusts` use.
    pub name: Name,
    /// The public key, as `ed25519:…`.
    pub key: Spanned<String>,
}

impl Issuer {
    /// An issuer with this public key.
    pub fn new(name: &str, key: &str) -> Self {
        Self {
            name: name.into(),
            key: key.into(),
        }
    }
}

/// Labels on a file, or on a folder and all beneath it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileLabels {
    /// The file or folder.
    pub path: Spanned<PathBuf>,
    /// What it carries, on top of the labels of the folders above it.
    pub labels: Labels,
}

impl FileLabels {
    /// An entry for `path` with no labels yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: Spanned::new(path),
            labels: Labels::default(),
        }
    }
}

/// The program that embeds the monitor. It is trusted, so it has no labels.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Host {
    /// What it may call, each `domain.entry` or `domain`.
    pub calls: Vec<Name>,
    /// The on-demand domains that it may start.
    pub spawns: Vec<Name>,
    /// Where `[host]` was written.
    pub declared: Spanned<()>,
}

/// Labelled shared memory.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Region {
    /// Its name.
    pub name: Name,
    /// Its size in bytes. Only a region with a `file` may leave it out.
    pub size: Option<Spanned<u64>>,
    /// Its labels, from which each domain's right follows.
    pub labels: Labels,
    /// The only domains that are considered. `None` considers all.
    pub domains: Option<Vec<Name>>,
    /// The file that it maps.
    pub file: Option<Spanned<PathBuf>>,
    /// Whether each instance gets a copy of its own.
    pub per_instance: Spanned<bool>,
}

impl Region {
    /// An unlabelled region of `size` bytes.
    pub fn new(name: &str, size: u64) -> Self {
        Self {
            name: name.into(),
            size: Some(size.into()),
            labels: Labels::default(),
            domains: None,
            file: None,
            per_instance: false.into(),
        }
    }
}

/// A claim that data cannot travel from one place to another.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Never {
    /// Where the data starts.
    pub from: Vec<Spanned<Selector>>,
    /// Where it must not arrive.
    pub to: Vec<Spanned<Selector>>,
    /// In place of those two, `FAMILY:*`: no data of one tenant reaches another.
    pub between: Option<Name>,
    /// Nodes that are trusted to pass it on.
    pub except_through: Vec<Spanned<Node>>,
    /// Where `[[never]]` was written.
    pub declared: Spanned<()>,
}

impl Never {
    /// The claim that nothing travels from `from` to `to`.
    pub fn new(from: impl Into<Selector>, to: impl Into<Selector>) -> Self {
        Self {
            from: vec![Spanned::new(from)],
            to: vec![Spanned::new(to)],
            ..Self::default()
        }
    }

    pub(crate) fn span(&self) -> Span {
        self.declared.span
    }

    /// The endpoints that it names.
    pub(crate) fn endpoints(&self) -> impl Iterator<Item = Spanned<&Endpoint>> {
        let ends = self
            .from
            .iter()
            .chain(&self.to)
            .filter_map(|end| match &end.value {
                Selector::Node(node) => Some((node, end.span)),
                _ => None,
            });
        let gates = self
            .except_through
            .iter()
            .map(|gate| (&gate.value, gate.span));
        ends.chain(gates).filter_map(|(node, span)| match node {
            Node::Endpoint(endpoint) => Some(Spanned::at(endpoint, span)),
            _ => None,
        })
    }
}
