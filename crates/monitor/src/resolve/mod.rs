//! Finds out what a policy's paths and programs are on this machine. Every path is opened here.

mod absent;

mod conffiles;
mod exceptions;
mod inputs;
mod ld_cache;
mod libraries;

mod problems;
mod program;
mod quota;
mod renew;
mod system;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_policy::{
    Diagnostic, Diagnostics, Domain, Exec, Layout, Machine, NamedPath, PathRole, Policy, Private,
    Resolved,
};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

pub(crate) use self::inputs::{Input, Stamp};
pub(crate) use self::problems::{explain_missing, is_own_stream};
pub(crate) use self::program::Program;
use self::program::{HOST_BINARY, Search};
pub(crate) use self::renew::Refusals;
pub(crate) use self::system::System;
use crate::attest::{Attestation, Attester};
use crate::error::{Error, ErrorKind};
use difc_sandbox::files::PathFd;
use difc_sandbox::kernel::Kernel;
use difc_sandbox::limits::make_room;

/// About how many places the `system` set has.
pub(crate) const SYSTEM_PLACES: usize = 100;

/// A policy's paths: as data for the analysis, and held open for the launch.
#[derive(Clone, Debug)]
pub(crate) struct Resolution {
    pub layout: Layout,
    pub folder: Arc<PathFd>,
    /// The way to the policy file, if there is one.
    pub policy_file: Option<Resolved>,
    /// By the path as named. What need not exist yet may be absent.
    pub places: HashMap<PathBuf, Arc<PathFd>>,
    /// Those that have been replaced, which running instances may still hold.
    retired: Vec<std::sync::Weak<PathFd>>,
    /// By the domain's name.
    pub programs: HashMap<String, Arc<Program>>,
    /// By the domain's name, the programs that were measured and found right.
    pub attested: HashMap<String, Arc<Attestation>>,
    pub system: Arc<System>,
    /// Why `private = "if-available"` gives no view here.
    pub no_view: Option<String>,
    /// What is missing. The layout is complete all the same, so that checking can go on.
    pub found: Diagnostics,
    /// The kind of each error in `found` that is about a program.
    pub program_errors: Vec<ErrorKind>,
}

impl Resolution {
    pub(crate) fn new(policy: &Policy, folder: PathFd) -> Result<Self, Error> {
        // An estimate that is too high is no reason to refuse.
        let named = policy.paths();
        let room = make_room(SYSTEM_PLACES + named.len() + policy.domains.len());

        let mut resolution = Self {
            layout: Layout::new(&folder.real),
            folder: Arc::new(folder),
            policy_file: None,
            places: HashMap::new(),
            retired: Vec::new(),
            programs: HashMap::new(),
            attested: HashMap::new(),
            system: Arc::default(),
            no_view: None,
            found: Diagnostics::new(),
            program_errors: Vec::new(),
        };
        resolution.paths(&named);
        resolution.set_system(resolution.find_system(policy, &named));
        resolution.layout.machine = machine(&resolution.system);
        if wants_view(policy) {
            resolution.for_views(policy, &named);
        }
        resolution.doubt_exceptions(policy);
        resolution.look_for_aliases(policy, &named);
        resolution.layout.scratch = resolution.scratch_base(&named);
        resolution.programs(policy);
        resolution.attest(policy);
        // With none left, what could not be opened would seem to be missing.
        make_room(0).map_err(|error| room.err().unwrap_or(error))?;
        Ok(resolution)
    }

    fn find_system(&self, policy: &Policy, named: &[NamedPath<'_>]) -> System {
        use PathRole::{Except, Label, Never, Output, Region, Tenants, Write};
        if !policy.domains.iter().any(Domain::has_system) {
            return System::default();
        }
        let withheld = self.real_paths(
            named,
            &[Except, Label, Never, Output, Region, Tenants, Write],
        );
        System::find(withheld, wants_view(policy))
    }

    fn set_system(&mut self, system: System) {
        self.layout.system = system
            .readable
            .iter()
            .map(|place| place.real.clone())
            .collect();
        self.layout.system_holes.clone_from(&system.private);
        self.layout.system_links.clone_from(&system.links);
        self.system = Arc::new(system);
    }

    fn look_for_aliases(&mut self, policy: &Policy, named: &[NamedPath<'_>]) {
        if !(policy.files.is_empty() && policy.never.is_empty() && policy.secrets.is_empty()) {
            self.aliases(named);
        }
    }

    /// Adds what only private views depend on.
    fn for_views(&mut self, policy: &Policy, named: &[NamedPath<'_>]) {
        let made = self.real_paths(named, &[PathRole::Output]);
        let unopened = named
            .iter()
            .filter(|path| !self.places.contains_key(path.path))
            .filter_map(|path| self.layout.real(path.path));
        let absent = unopened.filter(|real| {
            !self.will_create(named, real)
                && !made.iter().any(|file| file == real)
                && real.symlink_metadata().is_err()
        });
        self.layout.absent = absent.map(Into::into).collect();

        let home = std::env::var_os("HOME")
            .map(PathBuf::from)
            .filter(|home| home.is_absolute() && (home.is_dir() || !home.exists()));
        self.layout.home = home.as_deref().map(walk);
        // A view that is required is tried by the launch itself.
        if policy
            .domains
            .iter()
            .any(|domain| *domain.private == Private::IfAvailable)
        {
            self.no_view = difc_sandbox::view::probe()
                .err()
                .map(|refusal| refusal.message);
            self.layout.machine.allows_views = self.no_view.is_none();
        }
    }

    /// Where `named` leads, whether or not anything is there.
    pub(crate) fn real_path(&self, named: &Path) -> PathBuf {
        walk(&self.folder.real.join(named)).real
    }

    /// Every file that is held open.
    pub(crate) fn files(&self) -> impl Iterator<Item = Arc<PathFd>> {
        let programs = self.programs.values().flat_map(|program| &program.files);
        let shared = self.system.readable.iter().chain([&self.folder]);
        shared.chain(programs).chain(self.places.values()).cloned()
    }

    /// The real path of a domain's working folder.
    pub(crate) fn cwd(&self, domain: &Domain) -> &Path {
        let stated = domain.cwd.as_ref().and_then(|cwd| self.layout.real(cwd));
        stated.unwrap_or(&self.folder.real)
    }

    /// Finds a program that runs unconfined in the policy's folder.
    pub(crate) fn find_program(&self, name: &OsStr) -> Result<Program, Diagnostic> {
        let search = Search {
            name: name.into(),
            folder: self.folder.real.clone(),
            cwd: self.folder.real.clone(),
            path: launchers_path(),
            library_path: None,
            preload: Vec::new(),
            system: false,
        };
        search.run(&self.system).map_err(|missing| missing.problem)
    }

    /// Where a word leads, if it is the path of something.
    pub(crate) fn existing(&self, word: &OsStr) -> Option<Resolved> {
        let path = self.folder.real.join(word);
        Some(resolved(&PathFd::open(&path).ok()?, &path))
    }

    fn attest(&mut self, policy: &Policy) {
        let mut attester = Attester::new(&policy.issuers);
        for domain in policy.domains.iter().filter(|domain| domain.is_measured()) {
            // What is missing has been reported already.
            let mut check = || {
                let program = self.programs.get(domain.name.as_str())?.files.first()?;
                let report = match &domain.report {
                    Some(path) => Some(&**self.places.get(&path.value)?),
                    None => None,
                };
                Some(attester.check(domain, program, report))
            };
            match check() {
                None => {}
                Some(Ok(found)) => drop(
                    self.attested
                        .insert(domain.name.value.clone(), Arc::new(found)),
                ),
                Some(Err(problem)) => self.found.push(problem),
            }
        }
    }

    fn paths(&mut self, named: &[NamedPath<'_>]) {
        let mut failed = HashMap::new();
        for path in named.iter().map(|named| named.path) {
            if self.layout.paths.contains_key(path) {
                continue;
            }
            let absolute = self.folder.real.join(path);
            let resolved = match PathFd::open(&absolute) {
                Ok(place) => {
                    let resolved = resolved(&place, &absolute);
                    self.places.insert(path.into(), Arc::new(place));
                    resolved
                }
                Err(errno) => {
                    failed.insert(path, errno);
                    walk(&absolute)
                }
            };
            self.layout.paths.insert(path.into(), resolved);
        }
        let creatable = self.real_paths(
            named,
            &[PathRole::Write, PathRole::Output, PathRole::Socket],
        );
        let may_be_absent = |path: &NamedPath<'_>| {
            let real = self.layout.real(path.path);
            real.is_some_and(|real| self.may_be_absent(named, path, real))
        };
        let problems = named
            .iter()
            .filter_map(|named| match failed.get(named.path) {
                Some(Errno::ENOENT) if may_be_absent(named) => problems::unexpanded(named),
                // What we cannot search, a domain cannot either.
                Some(Errno::EACCES) if named.role == PathRole::Except => None,
                Some(&errno) => self.unopened(named, errno, &creatable),
                None => self.unsuitable(named),
            });
        self.found.extend(Vec::from_iter(problems));
    }

    fn real_paths(&self, named: &[NamedPath<'_>], roles: &[PathRole]) -> Vec<PathBuf> {
        let with_role = named.iter().filter(|named| roles.contains(&named.role));
        with_role
            .filter_map(|named| self.layout.real(named.path))
            .map(Into::into)
            .collect()
    }

    /// Where scratch folders go: if possible, where no grant reaches them, and no claim is about them.
    fn scratch_base(&self, named: &[NamedPath<'_>]) -> Option<PathBuf> {
        let granted = self.real_paths(
            named,
            &[
                PathRole::Read,
                PathRole::Write,
                PathRole::Tenants,
                PathRole::Never,
            ],
        );
        let from_env = |name: &str| std::env::var_os(name).map(PathBuf::from);
        let fixed = |path: &str| Some(PathBuf::from(path));
        let mut usable = [
            from_env("TMPDIR"),
            fixed("/tmp"),
            fixed("/var/tmp"),
            from_env("XDG_RUNTIME_DIR"),
            fixed("/dev/shm"),
        ]
        .into_iter()
        .filter_map(|path| PathFd::open(&path?).ok())
        .filter(|place| place.is_folder() && !self.system.covers(&place.real))
        .map(|place| place.real)
        .filter(|path| access(path, AccessFlags::W_OK | AccessFlags::X_OK).is_ok())
        .peekable();
        let first = usable.peek().cloned();
        usable
            .find(|base| !granted.iter().any(|grant| base.starts_with(grant)))
            .or(first)
    }

    fn programs(&mut self, policy: &Policy) {
        let mut searched = HashMap::new();
        for domain in &policy.domains {
            if domain.chosen_program().is_some() {
                self.layout
                    .programs
                    .insert(domain.name.value.clone(), Vec::new());
                self.programs
                    .insert(domain.name.value.clone(), Arc::default());
                continue;
            }
            let (name, span) = match &*domain.exec {
                Exec::Command(words) => match words.first() {
                    Some(word) => (word.value.clone(), word.span),
                    None => continue,
                },
                _ => (HOST_BINARY.into(), domain.exec.span),
            };
            let search = Search {
                name,
                folder: self.folder.real.clone(),
                cwd: self.cwd(domain).into(),
                path: path_of(domain),
                library_path: stated(domain, "LD_LIBRARY_PATH"),
                preload: ["LD_PRELOAD", "LD_AUDIT"]
                    .iter()
                    .filter_map(|name| stated(domain, name))
                    .collect(),
                system: domain.has_system(),
            };
            let result = searched
                .entry(search)
                .or_insert_with_key(|search| search.run(&self.system).map(Arc::new));
            let files = self
                .layout
                .programs
                .entry(domain.name.value.clone())
                .or_default();
            match result {
                Ok(program) => {
                    files.clone_from(&program.resolved);
                    let granted = domain.read.iter().chain(&domain.write);
                    let granted = Vec::from_iter(
                        granted
                            .filter_map(|grant| Some(&self.layout.paths.get(&*grant.path)?.real)),
                    );
                    let mut lost = program.changed_settings.iter();
                    let lost =
                        lost.find(|file| !granted.iter().any(|grant| file.starts_with(grant)));
                    self.found
                        .extend(lost.map(|file| conffiles::warning(file).at(span, "")));
                    if domain.is_measured()
                        && domain
                            .env
                            .iter()
                            .all(|(name, _)| name.value != "LD_LIBRARY_PATH")
                    {
                        self.found.extend(
                            problems::origin_of_pinned(program).map(|warning| warning.at(span, "")),
                        );
                    }
                    self.programs
                        .insert(domain.name.value.clone(), Arc::clone(program));
                }
                Err(missing) => {
                    self.found.push(missing.problem.clone().at(span, ""));
                    self.program_errors.push(missing.kind);
                }
            }
        }
    }
}

fn wants_view(policy: &Policy) -> bool {
    policy
        .domains
        .iter()
        .any(|domain| *domain.private != Private::Never)
}

/// Follows an absolute path step by step. What is missing is taken as written.
pub fn walk(path: &Path) -> Resolved {
    let (real, links) = difc_sandbox::files::walk(path);
    Resolved::new(real, links)
}

/// How `named`, from which `place` was opened, leads there.
pub(crate) fn resolved(place: &PathFd, named: &Path) -> Resolved {
    let links = if place.real == named {
        Vec::new()
    } else {
        walk(named).links
    };
    Resolved::new(&place.real, links)
}

fn machine(system: &System) -> Machine {
    // Whether the kernel will do at all is for a launch to say.
    let kernel = Kernel::with_abi(difc_sandbox::sys::landlock::abi().unwrap_or(0));
    let cores =
        || std::thread::available_parallelism().map_or(u64::MAX, |cores| cores.get() as u64);
    Machine {
        limits_udp: kernel.limits_udp(),
        limits_unix_sockets: kernel.limits_unix_sockets(),
        allows_views: true,
        is_root: nix::unistd::geteuid().is_root(),
        memory: nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |info| info.ram_total()),
        memory_quota: system.quota.memory,
        cpu_quota: system.quota.cpus.map(|cpus| cpus.min(cores())),
    }
}

fn launchers_path() -> OsString {
    std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

/// The folders in which a domain's program is looked for.
pub(crate) fn path_of(domain: &Domain) -> OsString {
    stated(domain, "PATH").unwrap_or_else(launchers_path)
}

/// The value that `env` or `pass_env` gives a variable.
fn stated(domain: &Domain, name: &str) -> Option<OsString> {
    let set = domain
        .env
        .iter()
        .find(|(key, _)| key.value == name)
        .map(|(_, value)| value.value.clone());
    set.or_else(|| {
        domain
            .pass_env
            .iter()
            .find(|key| key.value == name)
            .and_then(|_| std::env::var_os(name))
    })
}
