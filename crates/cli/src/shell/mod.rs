//! `difc shell`: a policy for the current project, made from its files and from flags. It never reads one from the project.

pub mod lists;
pub mod project;
mod referred;
pub mod scan;
pub mod tree;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use difc_monitor::{Application, presets_for};
use difc_policy::{
    Diagnostic, Domain, Never, Node, PathGrant, Policy, Private, Selector, Source, Spanned,
    printable,
};
use nix::sys::signal::{SigSet, Signal, raise};

use self::lists::{Changes, Lists};
use self::project::Project;
use self::tree::Tree;
use crate::grants::{Grants, Requests};
use crate::output;
use crate::run::{self, DIFC_FAILED, Watching};

/// How many names the first line lists of each kind.
const NAMED: usize = 4;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The project is the checkout that the current folder is in, or else that folder."
)]
pub struct Args {
    /// Work on a copy, and afterwards show the changes, to apply, discard or keep
    #[arg(long, conflicts_with = "print_policy")]
    pub review: bool,
    /// Print the policy, and run nothing
    #[arg(long)]
    print_policy: bool,
    #[command(flatten)]
    watching: Watching,
    /// A command to run in place of your shell
    #[arg(last = true, value_name = "COMMAND")]
    words: Vec<OsString>,
    #[command(flatten, next_help_heading = "In the project")]
    changes: Changes,
    #[command(flatten, next_help_heading = "Further grants")]
    pub grants: Grants,
    #[command(flatten)]
    requests: Requests,
}

pub fn say(problem: Diagnostic) {
    output::report(&problem.into(), &Source::none());
}

pub fn failure(problem: Diagnostic) -> ExitCode {
    say(problem);
    ExitCode::from(DIFC_FAILED)
}

pub fn run(mut args: Args, project: &Project) -> ExitCode {
    let lists = Lists::new(&args.changes, &project.root);
    let mut trees = Tree::scan_all(&project.roots(), &project.root, &lists);
    if let Some((root, error)) = trees
        .iter()
        .find_map(|tree| tree.found.unlisted.iter().find(|(it, _)| *it == tree.root))
    {
        return failure(Diagnostic::error(format!(
            "cannot list `{}`: {error}",
            root.display()
        )));
    }
    let is_used = |pattern: &&PathBuf| {
        trees
            .iter()
            .flat_map(|tree| &tree.found.used)
            .any(|used| pattern.ends_with(used))
    };
    for pattern in args.changes.hide.iter().filter(|it| !is_used(it)) {
        say(Diagnostic::warning(format!(
            "`--hide {}` matches nothing in the project",
            pattern.display()
        )));
    }
    if args.words.is_empty() {
        args.words.push(
            std::env::var_os("SHELL")
                .filter(|it| Path::new(it).is_file())
                .unwrap_or("/bin/sh".into()),
        );
    }
    let policy = complete(
        args.grants.into_policy(args.requests, "shell", args.words),
        project,
        &trees,
    );
    if args.print_policy {
        return match policy.to_toml() {
            Ok(text) => ExitCode::from(u8::from(!output::print(text.trim_end()))),
            Err(problem) => failure(problem),
        };
    }
    let (line, mut options) = (
        summary(&policy, project, &trees),
        args.watching.into_options(),
    );
    options.returns_when_interrupted = true;

    let outcome = Application::new(policy, &project.cwd).and_then(|application| {
        if !application.diagnostics().has_errors() {
            let _ = writeln!(std::io::stderr(), "{}", printable(&line));
            project
                .warnings(trees.iter().flat_map(Tree::hidden))
                .into_iter()
                .for_each(say);
        }
        run::to_its_end(application, &options)
    });
    for tree in &mut trees {
        tree.set_aside_new(&lists).into_iter().for_each(say);
    }
    // So that a calling script stops, as it does after `difc run`.
    if outcome
        .as_ref()
        .is_ok_and(|status| status.signal() == Some(Signal::SIGINT as i32))
    {
        let _ = raise(Signal::SIGINT).and_then(|()| SigSet::from(Signal::SIGINT).thread_unblock());
    }
    run::exit_code(outcome)
}

/// Adds the project to what the flags grant.
fn complete(mut policy: Policy, project: &Project, trees: &[Tree]) -> Policy {
    let domain = &mut policy.domains[0];
    domain.private = Private::Always.into();
    domain.cwd = Some(project.cwd.clone().into());
    domain
        .write
        .splice(..0, trees.iter().map(|tree| PathGrant::new(&tree.root)));

    let secrets = policy
        .secrets
        .iter()
        .filter_map(|secret| match &*secret.source {
            difc_policy::SecretSource::File(file) => file.canonicalize().ok(),
            _ => None,
        });
    let secrets = secrets.filter(|file| trees.iter().any(|tree| file.starts_with(&tree.root)));
    let hidden = std::collections::BTreeSet::from_iter(
        trees.iter().flat_map(Tree::hidden).cloned().chain(secrets),
    );
    let authorities = domain
        .http
        .iter()
        .filter_map(|rule| rule.ca.as_ref()?.canonicalize().ok());
    let read_only = Vec::from_iter(
        trees
            .iter()
            .flat_map(Tree::read_only)
            .cloned()
            .chain(authorities),
    );
    let writes = domain.write.iter_mut().map(|grant| (grant, true));
    for (grant, is_written) in writes.chain(domain.read.iter_mut().map(|grant| (grant, false))) {
        // A wider grant must not undo what the project's leaves out.
        grant.path.value = project.cwd.join(&*grant.path);
        let real = grant
            .path
            .canonicalize()
            .unwrap_or_else(|_| grant.path.value.clone());
        let beneath = |path: &PathBuf| {
            Some(
                grant
                    .path
                    .join(path.strip_prefix(&real).ok().filter(|_| *path != real)?)
                    .into(),
            )
        };
        let except = hidden.iter().filter_map(beneath).collect();
        let protected = read_only
            .iter()
            .filter(|_| is_written)
            .filter_map(beneath)
            .collect();
        (grant.except, grant.read_only) = (except, protected);
    }

    for name in presets_for(&project.root)
        .into_iter()
        .chain(presets_for(&project.cwd))
    {
        if !domain.uses.contains(&name.into()) {
            domain.uses.push(name.into());
        }
    }
    let ignored = project.ignore_file(hidden.iter()).unwrap_or_else(|error| {
        say(Diagnostic::warning(format!(
            "`git add -A` may fail on a hidden file: {error}"
        )));
        None
    });
    environment(domain, ignored);

    for secret in &policy.secrets {
        let mut claim = Never::new(Node::Secret(secret.name.value.clone()), Selector::Outside);
        let rules = policy.domains[0]
            .http
            .iter()
            .filter(|rule| rule.secrets().any(|name| name.value == secret.name.value));
        claim.except_through = rules
            .map(|rule| Node::Endpoint(rule.url.endpoint().clone()).into())
            .collect();
        claim.except_through.dedup();
        policy.never.push(claim);
    }
    policy
}

fn environment(domain: &mut Domain, ignored: Option<PathBuf>) {
    let is_free = |domain: &Domain, name: &str| {
        !domain
            .env
            .iter()
            .map(|(name, _)| name)
            .chain(&domain.pass_env)
            .any(|it| it.value == name)
    };
    // Debian's prompt shows the second.
    let mut set = vec![
        ("DIFC_SHELL", OsString::from("1")),
        ("debian_chroot", "difc".into()),
    ];
    if let Some(file) = ignored.filter(|_| is_free(domain, "GIT_CONFIG_COUNT")) {
        domain.read.push(PathGrant::new(&file));
        set.extend([
            ("GIT_CONFIG_COUNT", "1".into()),
            ("GIT_CONFIG_KEY_0", "core.excludesFile".into()),
            ("GIT_CONFIG_VALUE_0", file.into()),
        ]);
    }
    for (name, value) in set {
        if is_free(domain, name) {
            domain.env.push((Spanned::new(name), Spanned::new(value)));
        }
    }
    for name in [
        "USER",
        "LOGNAME",
        "SHELL",
        "COLORTERM",
        "NO_COLOR",
        "EDITOR",
        "VISUAL",
        "PAGER",
    ] {
        if is_free(domain, name) {
            domain.pass_env.push(Spanned::new(name));
        }
    }
}

/// The first few, and how many more there are.
fn names(all: impl IntoIterator<Item = impl Display>) -> String {
    let all = output::strings(all);
    match all.len() {
        0 => "nothing".into(),
        count if count <= NAMED + 1 => all.join(", "),
        count => format!("{} and {} more", all[..NAMED].join(", "), count - NAMED),
    }
}

fn summary(policy: &Policy, project: &Project, trees: &[Tree]) -> String {
    let domain = &policy.domains[0];
    let short = |path: &PathBuf| {
        path.strip_prefix(&project.root)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    let paths = |grants: &[PathGrant]| {
        Vec::from_iter(grants.iter().map(|grant| grant.path.display().to_string()))
    };
    let is_own = |path: &String| {
        !domain
            .env
            .iter()
            .any(|(_, value)| value.value == path.as_str())
    };
    let read = paths(&domain.read).into_iter().filter(is_own).chain(
        domain
            .uses
            .iter()
            .map(|name| format!("the {} tools", name.value)),
    );
    let listens = domain
        .listen
        .iter()
        .map(|address| format!("listening on {}", address.value));
    let network = domain
        .connect
        .iter()
        .map(|address| address.to_string())
        .chain(domain.http.iter().map(|rule| rule.url.to_string()));
    let network = Some(Vec::from_iter(network.chain(listens))).filter(|all| !all.is_empty());
    format!(
        "difc: writes {}; reads {}; {}; hidden: {}; read-only: {}",
        names(paths(&domain.write)),
        names(std::iter::once("the system".into()).chain(read)),
        network.map_or("no network".into(), |all| format!(
            "network: {}",
            names(all)
        )),
        names(
            domain
                .write
                .iter()
                .take(trees.len())
                .flat_map(|grant| &grant.except)
                .map(|path| short(path))
        ),
        names(trees.iter().flat_map(Tree::read_only).map(short)),
    )
}
