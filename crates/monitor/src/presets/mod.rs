//! `use`: finds each toolchain on this machine, and adds what it needs to the policy as ordinary grants.

mod git;
mod table;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use difc_core::paths::is_in;
use difc_policy::{Address, Domain, PathGrant, Policy, Private, Span, Spanned};

pub use self::git::git_settings;
use self::table::{Home, PRESETS, Preset};
use crate::resolve::{path_of, walk};

/// The system set has these.
const SYSTEM: [&str; 4] = ["/usr/bin", "/usr/lib", "/usr/share", "/usr/local/bin"];

/// The toolchains that a project's files suggest.
pub fn presets_for(project: &Path) -> Vec<&'static str> {
    let is_used = |preset: &&Preset| {
        preset
            .signs
            .split(' ')
            .any(|sign| project.join(sign).symlink_metadata().is_ok())
    };
    PRESETS
        .iter()
        .filter(is_used)
        .map(|preset| preset.name)
        .collect()
}

/// A second call adds nothing.
pub(crate) fn expand(policy: &mut Policy, folder: &Path) {
    if policy.domains.iter().all(|domain| domain.uses.is_empty()) {
        return;
    }
    let grants = policy.domains.iter().flat_map(|domain| &domain.write);
    let written = Vec::from_iter(grants.map(|grant| walk(&folder.join(&*grant.path)).real));
    for domain in &mut policy.domains {
        for name in domain.uses.clone() {
            if let Some(preset) = PRESETS.iter().find(|preset| preset.name == name.value) {
                Expansion {
                    domain,
                    span: name.span,
                    written: &written,
                }
                .add(preset, folder);
            }
        }
    }
}

struct Expansion<'a> {
    domain: &'a mut Domain,
    span: Span,
    /// The real paths that domains write. A link there could lead to anything.
    written: &'a [PathBuf],
}

impl Expansion<'_> {
    fn add(&mut self, preset: &Preset, folder: &Path) {
        let mut folders = Vec::from_iter(
            std::env::split_paths(&path_of(self.domain)).filter(|it| it.is_absolute()),
        );
        let find = |folders: &[PathBuf], name: &str| {
            folders
                .iter()
                .map(|it| it.join(name))
                .find(|it| it.is_file())
        };
        let mut programs = Vec::from_iter(
            preset
                .programs
                .split(' ')
                .filter_map(|name| find(&folders, name)),
        );
        // Installations that are used without being in PATH.
        folders = match preset.name {
            "python" => vec![folder.join(".venv/bin"), folder.join("venv/bin")],
            "java" => Vec::from_iter(
                std::env::var_os("JAVA_HOME").map(|home| Path::new(&home).join("bin")),
            ),
            _ => Vec::new(),
        };
        programs.extend(
            preset
                .programs
                .split(' ')
                .filter_map(|name| find(&folders, name)),
        );

        let mut roots = BTreeSet::new();
        let named = Vec::from_iter(
            programs
                .iter()
                .filter_map(|it| Some(it.parent()?.parent()?.to_owned())),
        );
        for program in programs {
            let way = walk(&program);
            let names = way.links.iter().chain([&program, &way.real]);
            roots.extend(names.filter_map(|name| Some(name.parent()?.parent()?.to_owned())));
            self.grant(&program);
        }
        // A virtual environment with a copy of its interpreter still has the library of the original.
        let settings = roots
            .iter()
            .filter_map(|root| git::read_small(&root.join("pyvenv.cfg")));
        let base = |text: String| {
            Some(
                Path::new(text.lines().find_map(|line| line.strip_prefix("home = "))?)
                    .parent()?
                    .to_owned(),
            )
        };
        roots.extend(Vec::from_iter(settings.filter_map(base)));
        for root in roots.iter().filter(|root| {
            root.is_absolute()
                && !["/", "/usr", "/usr/local"]
                    .map(Path::new)
                    .contains(&root.as_path())
        }) {
            let layouts = preset
                .layouts
                .iter()
                .filter(|(sign, _)| root.join(sign).exists());
            // A link or a setting that a domain wrote may lead to an interpreter, but not to another project's packages.
            let layouts =
                layouts.filter(|_| named.contains(root) || !root.join("pyvenv.cfg").exists());
            layouts
                .flat_map(|(_, paths)| paths.split(' '))
                .for_each(|path| self.grant(&root.join(path)));
        }

        preset.homes.iter().for_each(|home| self.home(home));
        for name in preset.variables.split_whitespace() {
            std::env::var_os(name)
                .into_iter()
                .for_each(|value| self.set(name, value));
        }
        if preset.name == "git" {
            git::identity()
                .into_iter()
                .for_each(|(name, value)| self.set(name, value.into()));
        }
    }

    fn home(&mut self, home: &Home) {
        let stated = std::env::var_os(home.variable).filter(|path| Path::new(path).is_absolute());
        let Some(folder) = stated
            .clone()
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(home.usual)))
        else {
            return;
        };
        // Without a view, a tool could neither find a cache nor keep its locks beside it.
        if home
            .registry
            .is_some_and(|name| *self.domain.private == Private::Never || self.reaches(name))
        {
            return;
        }
        let before = self.domain.read.len();
        for path in home.paths.split(' ') {
            match path.strip_suffix("/*") {
                Some(each) => {
                    let entries = folder.join(each).read_dir().into_iter().flatten().flatten();
                    BTreeSet::from_iter(entries.map(|entry| entry.path()))
                        .iter()
                        .for_each(|it| self.grant(it));
                }
                None => self.grant(&folder.join(path)),
            }
        }
        if self.domain.read.len() > before && (stated.is_some() || home.variable == "RUSTUP_HOME") {
            self.set(home.variable, folder.into());
        }
    }

    fn reaches(&self, registry: &str) -> bool {
        let mut rules = self.domain.http.iter();
        rules.any(|rule| rule.url.endpoint().name() == Some(registry))
            || self
                .domain
                .connect
                .iter()
                .any(|address| match &address.value {
                    Address::Endpoint(endpoint) => endpoint.core.has_name(registry),
                    other => *other == Address::Port(443),
                })
    }

    fn grant(&mut self, path: &Path) {
        let way = walk(path);
        let is_planted = way
            .links
            .iter()
            .chain([&way.real])
            .any(|step| is_in(self.written, step));
        let is_needless = way.links.iter().all(|link| {
            link.starts_with("/etc/alternatives")
                || link.starts_with("/usr")
                || link.parent() == Some("/".as_ref())
        }) && SYSTEM.iter().any(|system| way.real.starts_with(system))
            || self.domain.read.iter().any(|grant| *grant.path == path);
        if way.real.exists() && !is_planted && !is_needless {
            let mut grant = PathGrant::new(path);
            grant.path.span = self.span;
            self.domain.read.push(grant);
        }
    }

    /// Unless the policy has that variable.
    fn set(&mut self, name: &str, value: OsString) {
        let mut stated = self
            .domain
            .env
            .iter()
            .map(|(name, _)| name)
            .chain(&self.domain.pass_env);
        if !stated.any(|stated| stated.value == name) {
            self.domain.env.push((
                Spanned::at(name.into(), self.span),
                Spanned::at(value, self.span),
            ));
        }
    }
}
