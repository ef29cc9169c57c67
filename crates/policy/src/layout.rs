//! What the file system says about the paths in a policy. The monitor finds that out, so that
//! this crate does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use difc_core::paths::{Subtree, shorten};

use crate::policy::params::split;
use crate::{
    Address, Domain, Exec, Glob, Match, Output, PathGrant, Policy, Private, SecretSource, Span,
    Spanned,
};

/// Why a policy names a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PathRole {
    /// A `read` grant.
    Read,
    /// A `write` grant.
    Write,
    /// What a grant leaves out, which need not exist.
    Except,
    /// A working folder.
    Cwd,
    /// A domain's `report`.
    Report,
    /// The file of a `stdout` or `stderr`, which need not exist yet.
    Output,
    /// A key of `[files]`.
    Label,
    /// The `file` of a region.
    Region,
    /// A `file:` node in a `[[never]]`.
    Never,
    /// A Unix socket in `connect` or `listen`, which need not exist yet.
    Socket,
    /// The folder before a parameter, which stands for the path that has the parameter.
    Tenants,
    /// The `file` of a secret, which need not exist until a run.
    Secret,
    /// The `ca` of an `http` rule.
    Authority,
}

/// One mention of a path in a policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedPath<'a> {
    /// The path as named, which is its key in [`Layout::paths`].
    pub path: &'a Path,
    /// Where it is named.
    pub span: Span,
    /// Why it is named.
    pub role: PathRole,
    /// Whether this is a grant that says `optional`.
    pub optional: bool,
    /// Whether this is a grant that says `create`.
    pub create: bool,
}

impl Policy {
    /// Every mention of a path that a [`Layout`] has to resolve, programs aside.
    #[doc(hidden)]
    pub fn paths(&self) -> Vec<NamedPath<'_>> {
        let (parameters, mut all) = (self.parameters(), self.mentions());
        for named in all.iter_mut().filter(|_| !parameters.is_empty()) {
            if let Some((folder, _)) = split(named.path, |name| parameters.contains(name)) {
                (named.path, named.role, named.optional) = (folder, PathRole::Tenants, false);
            }
        }
        all
    }

    /// The same, with the parameters left in.
    #[doc(hidden)]
    pub fn mentions(&self) -> Vec<NamedPath<'_>> {
        fn named(path: &Spanned<PathBuf>, role: PathRole) -> NamedPath<'_> {
            NamedPath {
                path,
                span: path.span,
                role,
                optional: false,
                create: false,
            }
        }
        let mut all = Vec::new();
        all.extend(
            self.files
                .iter()
                .map(|file| named(&file.path, PathRole::Label)),
        );
        all.extend(
            self.secrets
                .iter()
                .filter_map(|secret| match &*secret.source {
                    SecretSource::File(path) => Some(NamedPath {
                        path,
                        span: secret.source.span,
                        role: PathRole::Secret,
                        optional: false,
                        create: false,
                    }),
                    SecretSource::Env(_) => None,
                }),
        );
        for domain in &self.domains {
            for (grants, role) in [
                (&domain.read, PathRole::Read),
                (&domain.write, PathRole::Write),
            ] {
                for grant in grants {
                    all.push(NamedPath {
                        optional: grant.optional,
                        create: grant.create,
                        ..named(&grant.path, role)
                    });
                    all.extend(
                        grant
                            .exceptions()
                            .map(|entry| named(entry, PathRole::Except)),
                    );
                }
            }
            let addresses = domain.connect.iter().chain(&domain.listen);
            all.extend(addresses.filter_map(|address| match &address.value {
                Address::Unix(path) => Some(NamedPath {
                    path,
                    span: address.span,
                    role: PathRole::Socket,
                    optional: false,
                    create: false,
                }),
                _ => None,
            }));
            let authorities = domain.http.iter().filter_map(|rule| rule.ca.as_ref());
            all.extend(authorities.map(|ca| named(ca, PathRole::Authority)));
            all.extend(domain.cwd.iter().map(|cwd| named(cwd, PathRole::Cwd)));
            all.extend(domain.report.iter().map(|it| named(it, PathRole::Report)));
            all.extend(domain.outputs().filter_map(|output| match &output.value {
                Output::File(file) => Some(named(&file.path, PathRole::Output)),
                _ => None,
            }));
        }
        let mapped = self.regions.iter().flat_map(|region| &region.file);
        all.extend(mapped.map(|file| named(file, PathRole::Region)));
        for never in &self.never {
            let ends = never
                .from
                .iter()
                .chain(&never.to)
                .map(|end| (end.path(), end.span));
            let gates = never
                .except_through
                .iter()
                .map(|gate| (gate.path(), gate.span));
            all.extend(ends.chain(gates).filter_map(|(path, span)| {
                Some(NamedPath {
                    path: path?,
                    span,
                    role: PathRole::Never,
                    optional: false,
                    create: false,
                })
            }));
        }
        all
    }
}

/// Where a path really leads.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resolved {
    /// The absolute path, free of symbolic links and of `..`.
    pub real: PathBuf,
    /// Where each symbolic link that was followed lies: its folder's real path and its own name.
    pub links: Vec<PathBuf>,
}

impl Resolved {
    /// A path that leads to `real` by way of `links`.
    pub fn new(real: impl Into<PathBuf>, links: Vec<PathBuf>) -> Self {
        Self {
            real: real.into(),
            links,
        }
    }

    /// `path` from `folder`, supposing that there are no symbolic links.
    pub fn lexical(folder: &Path, path: &Path) -> Self {
        let mut real = PathBuf::from("/");
        for component in folder.join(path).components() {
            match component {
                Component::Normal(name) => real.push(name),
                Component::ParentDir => drop(real.pop()),
                _ => {}
            }
        }
        Self::new(real, Vec::new())
    }
}

/// The facts about the file system that checking a policy depends on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The real path of the policy's folder. Paths beneath it are shown relative to it.
    pub folder: PathBuf,
    /// Each of [`Policy::paths`], by the path as named. One that is left out is an error.
    #[doc(hidden)]
    pub paths: BTreeMap<PathBuf, Resolved>,
    /// By domain, the files that make up its program: the program, its interpreters and its
    /// libraries. A domain that is left out is an error.
    #[doc(hidden)]
    pub programs: BTreeMap<String, Vec<Resolved>>,
    /// The real paths that every domain with `system = true` may read.
    #[doc(hidden)]
    pub system: Vec<PathBuf>,
    /// The real path of the policy file, if there is one.
    #[doc(hidden)]
    pub policy_file: Option<PathBuf>,
    /// The real path of the folder in which scratch folders are made, if any are.
    #[doc(hidden)]
    pub scratch: Option<PathBuf>,
    /// The real paths that are left out of the system set.
    #[doc(hidden)]
    pub system_holes: Vec<PathBuf>,
    /// The symbolic links by which programs name the members of the system set.
    #[doc(hidden)]
    pub system_links: Vec<PathBuf>,
    /// The launcher's home folder.
    #[doc(hidden)]
    pub home: Option<Resolved>,
    /// The real paths among `paths` at which nothing is when the run starts.
    #[doc(hidden)]
    pub absent: BTreeSet<PathBuf>,
    #[doc(hidden)]
    pub machine: Machine,
}

/// What else about a machine decides what a domain gets there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Machine {
    /// Whether the kernel can limit UDP to some ports.
    pub limits_udp: bool,
    /// Whether it can keep a domain to the Unix sockets that it serves itself.
    pub limits_unix_sockets: bool,
    /// Whether it allows the namespaces of a private view.
    pub allows_views: bool,
    /// Whether domains run as user 0.
    pub is_root: bool,
    /// In bytes.
    pub memory: u64,
    /// What difc's cgroups allow of that.
    pub memory_quota: Option<u64>,
    /// How many processors they allow.
    pub cpu_quota: Option<u64>,
}

impl Layout {
    /// A layout that knows only the policy's `folder`.
    #[doc(hidden)]
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            paths: BTreeMap::new(),
            programs: BTreeMap::new(),
            system: Vec::new(),
            policy_file: None,
            scratch: None,
            system_holes: Vec::new(),
            system_links: Vec::new(),
            home: None,
            absent: BTreeSet::new(),
            machine: Machine {
                limits_udp: true,
                limits_unix_sockets: true,
                allows_views: true,
                is_root: false,
                memory: u64::MAX,
                memory_quota: None,
                cpu_quota: None,
            },
        }
    }

    /// The layout of an imagined machine with no symbolic links, on which the policy lies in
    /// `folder`, the system set is `/usr` and `/etc`, and bare program names are in `/usr/bin`.
    ///
    /// It serves tests and simulations. It proves nothing about a real file system.
    pub fn lexical(policy: &Policy, folder: impl AsRef<Path>) -> Self {
        let mut layout = Self::new(Resolved::lexical(Path::new("/"), folder.as_ref()).real);
        layout.system = vec!["/etc".into(), "/usr".into()];
        for named in policy.paths() {
            layout.paths.insert(
                named.path.into(),
                Resolved::lexical(&layout.folder, named.path),
            );
        }
        for domain in &policy.domains {
            let program = match &domain.exec.value {
                Exec::Command(words) => words.first(),
                Exec::HostBinary => None,
            };
            let files = program.map(|program| {
                let is_bare = !program.as_encoded_bytes().contains(&b'/');
                let folder = if is_bare {
                    Path::new("/usr/bin")
                } else {
                    &layout.folder
                };
                Resolved::lexical(folder, Path::new(&program.value))
            });
            layout
                .programs
                .insert(domain.name.value.clone(), Vec::from_iter(files));
        }
        layout
    }

    /// The real path behind a path as the policy names it.
    pub fn real(&self, named: &Path) -> Option<&Path> {
        self.paths
            .get(named)
            .map(|resolved| resolved.real.as_path())
    }

    /// Whether a domain has a private view on this machine.
    #[doc(hidden)]
    pub fn has_view(&self, domain: &Domain) -> bool {
        match *domain.private {
            Private::Never => false,
            Private::Always => true,
            Private::IfAvailable => self.machine.allows_views,
        }
    }

    /// What a grant covers in full.
    #[doc(hidden)]
    pub fn subtree(&self, grant: &PathGrant) -> Subtree {
        self.subtree_without(grant, grant.exceptions())
    }

    /// Its holes are where each of `entries` leads, the symbolic links on the way there, and the
    /// policy's other paths that one of their patterns matches.
    pub(crate) fn subtree_without<'a>(
        &self,
        grant: &PathGrant,
        entries: impl Iterator<Item = &'a Spanned<PathBuf>> + Clone,
    ) -> Subtree {
        let root = self.real(&grant.path).unwrap_or(&grant.path);
        let resolved = || entries.clone().filter_map(|named| self.paths.get(&**named));
        let named = resolved().flat_map(|way| way.links.iter().chain([&way.real]));
        let mut holes = Vec::from_iter(named.filter(|hole| hole.starts_with(root)).cloned());
        let globs = Vec::from_iter(
            resolved().filter_map(|way| Glob::new(way.real.strip_prefix(root).ok()?)),
        );
        for glob in &globs {
            for path in self.paths.values().map(|way| &way.real) {
                let is_matched =
                    |rest: &Path| glob.test(rest) == Match::Yes && Glob::new(rest).is_none();
                if path.strip_prefix(root).is_ok_and(is_matched) && !holes.contains(path) {
                    holes.push(path.clone());
                }
            }
        }
        Subtree {
            root: root.into(),
            holes,
            globs,
        }
    }

    /// A real path as people know it: relative to the policy's folder, if it lies there.
    #[doc(hidden)]
    pub fn shorten<'a>(&self, real: &'a Path) -> &'a Path {
        shorten(real, &self.folder)
    }
}
