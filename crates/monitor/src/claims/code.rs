//! The code that a claim trusts, and the domains outside that trust which can replace it.
//!
//! A program's own files are known. What an interpreter will load is not, so that goes by the names
//! in its arguments and scripts, and by the scripts that lie in its grants.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use difc_policy::{Analysis, Claim, Diagnostic, Domain, Exec, FileAccess, Node, Proof, Resolved};

use super::links::Links;
use super::shorten;
use crate::resolve::{Program, Resolution, path_of, stated, walk};

/// With any version after the name.
const INTERPRETERS: &str = "ash awk bash bun dash deno env find gawk java jq ksh lua luajit make mawk \
    node nodejs perl php pypy python Rscript ruby sed sh tclsh timeout xargs zsh";
const EXTENSIONS: &str = "awk bash cjs class jar jq js lua mjs mk php pl pm pth py pyc R rb sed sh so sql tcl ts wasm xsl xslt";
/// The options that are followed by a script or by settings.
const OPTIONS: &str = "-f --file --from-file --config --rules -jar -cp --require";
/// Those that name the folders in which code is looked for, or else a file of code.
const VARIABLES: &str = "BASH_ENV CLASSPATH ENV GEM_HOME GEM_PATH LD_AUDIT LD_LIBRARY_PATH LD_PRELOAD \
    NODE_PATH PERL5LIB PYTHONHOME PYTHONPATH PYTHONSTARTUP PYTHONUSERBASE RUBYLIB";
const SCRIPT_BYTES: u64 = 64 << 10;
/// How many scripts are read for one domain, and how many files are looked at in one folder.
const MOST_SCRIPTS: usize = 16;
const MOST_FILES: usize = 20_000;

/// A file, a link or a folder that decides what a claim comes to.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Code {
    pub path: PathBuf,
    role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Policy,
    /// The program that enforces the policy.
    Launcher,
    /// A symbolic link on the way to a path of the claim.
    Link,
    /// This domain may run it, or look in it for what to run.
    RunBy(String),
    /// This domain is told of it. It may be the very data that the domain is there to filter.
    NamedTo(String),
}

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|it| it == word)
}

fn is_interpreter(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    is_in(
        INTERPRETERS,
        name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'),
    )
}

fn has_code_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| is_in(EXTENSIONS, &it.to_string_lossy()))
}

fn steps(resolved: &Resolved) -> impl Iterator<Item = &PathBuf> {
    resolved.links.iter().chain([&resolved.real])
}

/// All that has to stay as it is for `claim` to hold in this run and the next.
pub(super) fn trusted_by(
    claim: &Claim,
    analysis: &Analysis,
    resolution: &Resolution,
) -> BTreeSet<Code> {
    let mut all = BTreeSet::new();
    let mut add = |path: &PathBuf, role: Role| {
        _ = all.insert(Code {
            path: path.clone(),
            role,
        })
    };
    resolution
        .policy_file
        .iter()
        .flat_map(steps)
        .for_each(|it| add(it, Role::Policy));
    std::env::current_exe()
        .iter()
        .for_each(|it| add(it, Role::Launcher));
    let ends = claim
        .never
        .from
        .iter()
        .chain(&claim.never.to)
        .filter_map(|it| it.path());
    for resolved in ends.filter_map(|path| analysis.layout().paths.get(path)) {
        resolved.links.iter().for_each(|it| add(it, Role::Link));
    }
    for view in claim
        .trusted_domains()
        .filter_map(|name| analysis.domain(name))
    {
        let (domain, Some(program)) = (view.stated(), resolution.programs.get(view.name())) else {
            continue;
        };
        let cwd = domain
            .cwd
            .as_ref()
            .and_then(|cwd| analysis.layout().real(cwd));
        let cwd = cwd.unwrap_or(&resolution.folder.real);
        let mut finder = Finder {
            analysis,
            domain,
            cwd,
            found: &mut all,
        };
        finder.program(program);
        finder.words(program, claim);
    }
    all
}

struct Finder<'a> {
    analysis: &'a Analysis,
    domain: &'a Domain,
    cwd: &'a Path,
    found: &'a mut BTreeSet<Code>,
}

impl Finder<'_> {
    fn add(&mut self, resolved: &Resolved, role: fn(String) -> Role) {
        let role = role(self.domain.name.value.clone());
        self.found.extend(steps(resolved).map(|path| Code {
            path: path.clone(),
            role: role.clone(),
        }));
    }

    fn add_code(&mut self, named: &Path) {
        self.add(&walk(&self.cwd.join(named)), Role::RunBy);
    }

    fn accesses(&self, real: &Path) -> impl Iterator<Item = FileAccess<'_>> {
        let all = self.analysis.file_accesses(Some(real)).into_iter();
        all.filter(|it| it.domain == self.domain.name.value)
    }

    fn command(&self) -> Vec<&OsString> {
        match &*self.domain.exec {
            Exec::Command(words) => words.iter().map(|word| &word.value).collect(),
            _ => Vec::new(),
        }
    }

    /// Its files, and the places where difc or the loader would find others first.
    fn program(&mut self, program: &Program) {
        let is_pinned = self.domain.is_measured();
        for file in program.resolved.iter().skip(is_pinned.into()) {
            self.add(file, Role::RunBy);
        }
        if let Some(plug_in) = self.domain.chosen_program().filter(|_| !is_pinned) {
            let (folder, rest) = self
                .domain
                .split_at_param(plug_in.as_ref())
                .unwrap_or((".".as_ref(), "".as_ref()));
            let folder = self.analysis.layout().real(folder).unwrap_or(folder);
            self.add_code(&folder.join(rest));
        }
        program
            .library_folders
            .iter()
            .for_each(|folder| self.add_code(folder));
        let folders = Vec::from_iter(std::env::split_paths(&path_of(self.domain)));
        let name = self
            .command()
            .first()
            .map(PathBuf::from)
            .filter(|it| it.iter().count() == 1 && !is_pinned);
        let earlier = name
            .iter()
            .flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
        for shadow in Vec::from_iter(earlier.take_while(|it| self.cwd.join(it) != program.path)) {
            self.add_code(&shadow);
        }
        if program
            .resolved
            .iter()
            .flat_map(steps)
            .any(|it| is_interpreter(it))
        {
            folders.iter().for_each(|folder| self.add_code(folder));
        }
        for list in VARIABLES
            .split_whitespace()
            .filter_map(|name| stated(self.domain, name))
        {
            std::env::split_paths(&list).for_each(|path| self.add_code(&path));
        }
    }

    /// The files that its arguments, its variables and its scripts name.
    fn words(&mut self, program: &Program, claim: &Claim) {
        let values = self
            .domain
            .env
            .iter()
            .map(|(_, value)| value.to_string_lossy());
        let command = self
            .command()
            .into_iter()
            .map(|word| word.to_string_lossy());
        let mut texts = vec![Vec::from_iter(command.chain(values)).join(" ")];
        texts.extend(program.resolved.first().and_then(|file| script(&file.real)));
        let (mut read, mut runs_scripts) = (BTreeSet::new(), texts.len() > 1);
        while let Some(text) = texts.pop() {
            let words =
                text.split(|c: char| c.is_whitespace() || "\"'`=:;,|&<>(){}[]@".contains(c));
            // The interpreter whose script is still to come.
            let (mut previous, mut interpreter) = ("", None::<&str>);
            for word in words.filter(|it| !it.is_empty()) {
                let (option, file) = (
                    std::mem::replace(&mut previous, word),
                    walk(&self.cwd.join(word)),
                );
                if interpreter.is_some_and(|it| it.contains("python"))
                    && matches!(word, "-c" | "-m")
                {
                    self.add_code(".".as_ref());
                }
                let is_script = !word.starts_with('-') && interpreter.take().is_some();
                if is_interpreter(word.as_ref()) {
                    (interpreter, runs_scripts) = (Some(word), true);
                }
                let metadata = file.real.metadata().ok();
                if metadata.as_ref().is_some_and(|it| it.is_dir()) && is_in(OPTIONS, option) {
                    self.add(&file, Role::RunBy);
                }
                let exists = metadata.as_ref().is_some_and(|it| it.is_file());
                let looks_named = exists || metadata.is_none() && word.contains('/');
                if !(looks_named || has_code_extension(word.as_ref()))
                    || !self.accesses(&file.real).any(|it| it.reads)
                {
                    continue;
                }
                let is_code = has_code_extension(word.as_ref())
                    || is_in(OPTIONS, option)
                    || exists
                        && (is_script
                            || matches!(option, "." | "source")
                            || metadata.is_some_and(|it| it.mode() & 0o100 != 0));
                if is_code {
                    self.add(&file, Role::RunBy);
                    let is_new = read.len() < MOST_SCRIPTS && read.insert(file.real.clone());
                    texts.extend(is_new.then(|| head(&file.real)).flatten());
                } else if !self.accesses(&file.real).any(|it| it.writes) {
                    self.add(&file, Role::NamedTo);
                }
            }
        }
        self.scripts_in_grants(claim, runs_scripts);
    }

    /// The first file of code in each place that it can read, and another can write. A program that
    /// runs no scripts loads only libraries.
    fn scripts_in_grants(&mut self, claim: &Claim, runs_scripts: bool) {
        let all = self.analysis.file_accesses(None);
        let own = all
            .iter()
            .filter(|it| it.reads && it.domain == self.domain.name.value);
        let system = self
            .analysis
            .layout()
            .system
            .iter()
            .filter(|_| self.domain.has_system());
        let readable = Vec::from_iter(own.map(|it| it.path));
        let written = all
            .iter()
            .filter(|it| it.writes && !claim.trusted_domains().any(|name| name == it.domain));
        for written in written.map(|it| it.path) {
            let shared = |other: &Path| {
                let [outer, inner] = if other.starts_with(written) {
                    [written, other]
                } else {
                    [other, written]
                };
                inner.starts_with(outer).then(|| inner.to_owned())
            };
            let software = system.clone().filter(|it| {
                !["/proc", "/sys", "/dev"]
                    .iter()
                    .any(|top| it.starts_with(top))
            });
            software
                .filter_map(|it| shared(it))
                .take(1)
                .for_each(|it| self.add_code(&it));
            for folder in readable.iter().filter_map(|it| shared(it)) {
                let is_loaded = |file: &PathBuf| {
                    (runs_scripts && has_code_extension(file)
                        || file.extension().is_some_and(|it| it == "so"))
                        && self.accesses(file).any(|it| it.reads)
                };
                if let Some(file) = files_in(folder).find(is_loaded) {
                    self.add_code(&file);
                }
            }
        }
    }
}

/// The start of a regular file, if that is text.
fn head(real: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(real.is_file().then_some(real)?)
        .ok()?
        .take(SCRIPT_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

fn script(real: &Path) -> Option<String> {
    head(real).filter(|text| text.starts_with("#!"))
}

fn files_in(root: PathBuf) -> impl Iterator<Item = PathBuf> {
    let mut pending = vec![root];
    let next = move || {
        let path = pending.pop()?;
        let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
        pending.extend(
            entries
                .take(if path.is_symlink() { 0 } else { MOST_FILES })
                .map(|it| it.path()),
        );
        Some(path)
    };
    std::iter::from_fn(next).take(MOST_FILES)
}

/// Adds an assumption for each domain that can change `code`, and that the claim does not trust.
pub(super) fn check(
    claim: &mut Claim,
    code: &BTreeSet<Code>,
    analysis: &Analysis,
    proof: &Proof<'_>,
    links: &Links<'_>,
) {
    let mut reported = BTreeSet::new();
    for Code { path, role } in code {
        let names = std::iter::once(path).chain(links.names_of(path));
        for access in names.flat_map(|name| analysis.file_accesses(Some(name))) {
            let writer = access.domain;
            let is_trusted = claim
                .never
                .except_through
                .contains(&Node::Domain(writer.into()).into());
            let is_upstream = matches!(role, Role::NamedTo(_)) && proof.reaches(writer);
            if !access.writes || is_trusted || is_upstream || !reported.insert((writer, role)) {
                continue;
            }
            let path = shorten(analysis, path);
            let (deed, help) = match role {
                Role::Policy => (
                    "rewrite this policy".into(),
                    "move the policy out of that grant",
                ),
                Role::Launcher => (
                    format!("replace `{path}`, which enforces this policy"),
                    "move it out of that grant",
                ),
                Role::Link => (
                    format!("re-point `{path}`, on the way to a path of the claim"),
                    "name where it leads",
                ),
                Role::RunBy(trusted) => (
                    format!(
                        "put code of its own at `{path}`, which the trusted `{trusted}` may run"
                    ),
                    "keep trusted code, and the folders where it is looked for, out of others' write grants",
                ),
                Role::NamedTo(trusted) => (
                    format!("change `{path}`, which steers the trusted `{trusted}`"),
                    "keep that file out of the grant, or name this domain in `except_through` too",
                ),
            };
            let warning = Diagnostic::warning(format!("`{writer}` can {deed}"))
                .at(access.span, "this lets it")
                .at(claim.never.declared.span, "which would undo this claim")
                .help(help);
            claim.assume(format!("that `{writer}` does not {deed}"), Some(warning));
        }
    }
}
