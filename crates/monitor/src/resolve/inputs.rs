//! Whether a path still leads to the file that was found there, and who could have changed that.

use std::path::{Path, PathBuf};

use difc_core::labels::Direction;
use difc_core::spec::{Access, Spec};
use difc_policy::{Domain, Resolved};
use difc_sandbox::files::PathFd;
use nix::sys::stat::{FileStat, stat};

use super::{Resolution, walk};

/// What tells one state of a file from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    identity: (u64, u64),
    /// Its `ctime`, where its contents matter.
    changed: Option<(i64, i64)>,
}

impl Stamp {
    fn of(file: &FileStat, by_contents: bool) -> Self {
        Self {
            identity: (file.st_dev, file.st_ino),
            changed: by_contents.then_some((file.st_ctime, file.st_ctime_nsec)),
        }
    }
}

/// A path that a start depends on, as it was resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Input {
    /// Absolute.
    pub named: PathBuf,
    pub way: Resolved,
    /// Whether difc has read it, as it does a program, so that a change in place counts too.
    pub by_contents: bool,
    /// `None` if nothing was there.
    pub stamp: Option<Stamp>,
}

impl Input {
    pub(super) fn new(
        named: PathBuf,
        way: Resolved,
        found: Option<&PathFd>,
        by_contents: bool,
    ) -> Self {
        let stamp = found.map(|file| Stamp::of(file.stat(), by_contents));
        Self {
            named,
            way,
            by_contents,
            stamp,
        }
    }

    pub(crate) fn stamp_now(&self) -> Option<Stamp> {
        stat(&self.named)
            .ok()
            .map(|file| Stamp::of(&file, self.by_contents))
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.stamp_now() != self.stamp
    }

    /// Whether its path leads to another file now.
    pub(crate) fn is_replaced(&self) -> bool {
        self.stamp_now()
            .is_some_and(|now| self.stamp.is_none_or(|old| old.identity != now.identity))
    }

    /// For a file that was opened by following links: checks that no domain could have led us to it.
    pub(super) fn may_follow(&self, spec: &Spec) -> Result<(), String> {
        let now = Self {
            way: walk(&self.named),
            ..self.clone()
        };
        match now.distrust(spec) {
            Some(why) => Err(why),
            None if now.way.real != self.way.real => {
                Err("it changed again while difc looked".into())
            }
            None => Ok(()),
        }
    }

    /// Why a change to it is not followed, if a domain could have made that change.
    pub(crate) fn distrust(&self, spec: &Spec) -> Option<String> {
        // The grants of tenants have `*` for each name.
        let both = |path: &Path| [path.to_owned(), spec.folders.fold(path)];
        let mut names = self
            .way
            .links
            .iter()
            .chain([&self.way.real])
            .flat_map(|path| both(path));
        let replacer =
            names.find_map(|path| Some(spec.replacers(&path).next()?.name.value.clone()));
        let writer = || {
            let written = Access::File(&self.way.real, Direction::Out);
            let mut domains = (0..spec.domains.len()).filter(|_| self.by_contents);
            let domain =
                domains.find(|domain| spec.grants_for(*domain, written).next().is_some())?;
            Some(spec.domain_name(domain).to_owned())
        };
        replacer
            .or_else(writer)
            .map(|name| format!("domain `{name}` could have made that change"))
    }
}

impl Resolution {
    /// A path of the policy, as it names that.
    pub(super) fn input(&self, named: &Path, by_contents: bool) -> Option<Input> {
        let (way, absolute) = (self.layout.paths.get(named)?, self.folder.real.join(named));
        // What a descriptor or a process is called says nothing about a replacement.
        let is_of_a_process = way
            .links
            .iter()
            .chain([&way.real])
            .any(|path| path.starts_with("/proc"));
        let found = self.places.get(named).map(|place| &**place);
        (!is_of_a_process).then(|| Input::new(absolute, way.clone(), found, by_contents))
    }

    pub(super) fn folder_input(&self) -> Input {
        let real = &self.folder.real;
        Input::new(
            real.clone(),
            Resolved::new(real, Vec::new()),
            Some(&self.folder),
            false,
        )
    }

    /// All that a domain starts from, but for the system set.
    pub(crate) fn inputs(&self, domain: &Domain) -> Vec<Input> {
        let grants = domain
            .read
            .iter()
            .chain(&domain.write)
            .map(|grant| &grant.path);
        let paths = grants.chain(&domain.cwd).map(|path| (path, false));
        let paths = paths.chain(domain.report.iter().map(|path| (path, true)));
        let paths = paths.filter_map(|(path, by_contents)| match domain.split_at_param(path) {
            Some((folder, _)) => self.input(folder, false),
            None => self.input(path, by_contents),
        });
        let program = self.programs.get(domain.name.as_str());
        paths
            .chain(domain.cwd.is_none().then(|| self.folder_input()))
            .chain(program.into_iter().flat_map(|program| program.inputs()))
            .collect()
    }
}
