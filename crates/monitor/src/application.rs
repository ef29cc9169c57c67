//! A policy on this machine: read, resolved and analysed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use difc_broker::AuthRequest;
use difc_core::spec::{Files, Opened};
use difc_policy::{
    Action, Analysis, Claim, Diagnostic, Diagnostics, MAX_POLICY_BYTES, Never, Policy, Question,
    Resolved, Source, Vars, claim_warnings, look_alikes,
};
use serde_json::Value;

use crate::auth::{self, Callback};
use crate::claims;
use crate::error::{Error, ErrorKind, reason};
use crate::job::{self, RunOptions};
use crate::plan::{Blueprint, Origin};
use crate::resolve::{Resolution, is_own_stream, walk};
use crate::support::{self, unenforced};
use difc_sandbox::files::{FileTree, PathFd};

/// A policy, with its paths held open and everything about it decided.
///
/// It may be unsound, so that it can be asked why. Only a sound one runs.
#[derive(Debug)]
pub struct Application {
    analysis: Arc<Analysis>,
    resolution: Resolution,
    diagnostics: Diagnostics,
    claims: Vec<Claim>,
    other_names: claims::OtherNames,
    /// The variables that were given values, as they may be shown.
    settings: Vec<(String, String)>,
    text: Source,
    auth: Option<Callback>,
    gateway: Option<PathBuf>,
}

impl Application {
    /// Reads a policy file. `HOME` and `PWD` come from this process unless `vars` has them.
    ///
    /// # Errors
    /// If the file cannot be read, or is too broken to analyse.
    pub fn load(path: impl AsRef<Path>, vars: &Vars) -> Result<Self, Error> {
        let path = path.as_ref();
        let text = read(path).map_err(|problem| Error::new(ErrorKind::Policy, problem))?;
        let source = Source::new(&path.to_string_lossy(), &text);
        let file = std::path::absolute(path)
            .ok()
            .map(|path| walk(&path))
            .filter(|way| way.real.is_file());
        // A policy that comes through a pipe has no folder of its own.
        let folder = path.parent().filter(|_| {
            file.is_some() && !path.starts_with("/dev/fd") && path != Path::new("/dev/stdin")
        });
        let folder = Path::new(".").join(folder.unwrap_or(Path::new("")));
        Self::from_text(&text, source, &folder, file, vars)
    }

    /// Takes the text of a policy, whose relative paths start from `folder`.
    ///
    /// # Errors
    /// If the folder cannot be opened, or the policy is too broken to analyse.
    pub fn parse(text: &str, folder: impl AsRef<Path>, vars: &Vars) -> Result<Self, Error> {
        Self::from_text(
            text,
            Source::new("policy", text),
            folder.as_ref(),
            None,
            vars,
        )
    }

    fn from_text(
        text: &str,
        source: Source,
        folder: &Path,
        file: Option<Resolved>,
        vars: &Vars,
    ) -> Result<Self, Error> {
        let parsed = Policy::parse(text, &with_built_ins(vars))
            .map_err(|found| Error::new(ErrorKind::Policy, found));
        match parsed.and_then(|policy| Self::analyse(policy, &source, folder, file)) {
            Ok(application) => Ok(Self {
                settings: settings(application.analysis.policy(), vars),
                text: source,
                ..application
            }),
            Err(error) => Err(error.in_text(source)),
        }
    }

    /// Takes a policy that was built in code, whose relative paths start from `folder`.
    ///
    /// # Errors
    /// If the folder cannot be opened, or the policy is too broken to analyse.
    pub fn new(policy: Policy, folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::analyse(policy, &Source::none(), folder.as_ref(), None)
    }

    fn analyse(
        mut policy: Policy,
        source: &Source,
        folder: &Path,
        file: Option<Resolved>,
    ) -> Result<Self, Error> {
        let opened = PathFd::open(folder)
            .map_err(|errno| Error::cannot(format!("open `{}`", folder.display()), errno))?;
        crate::presets::expand(&mut policy, &opened.real);
        let mut resolution = Resolution::new(&policy, opened)?;
        resolution.layout.policy_file = file.as_ref().map(|way| way.real.clone());
        resolution.policy_file = file;
        let mut diagnostics = std::mem::take(&mut resolution.found);
        diagnostics.extend(look_alikes(&policy, source));
        diagnostics.extend(policy.domains.iter().flat_map(crate::syscalls::mistakes));
        diagnostics.extend(unenforced(&policy));
        match Analysis::new(policy, resolution.layout.clone()) {
            Ok(analysis) => {
                diagnostics.extend(analysis.diagnostics().iter().cloned());
                let mut claims = analysis.claims().to_vec();
                let other_names = claims::examine(&mut claims, &analysis, &resolution);
                let mut diagnostics = with_warnings_of(&claims, diagnostics);
                diagnostics.extend(auth::problems(&analysis, &resolution));
                diagnostics.extend(crate::service::guard_cgroups(&analysis).err());
                diagnostics.extend(resolution.tearable_regions(&analysis));
                diagnostics.extend(crate::mirror::problems(analysis.policy(), &resolution));
                diagnostics.sort();
                Ok(Self {
                    analysis: Arc::new(analysis),
                    resolution,
                    diagnostics,
                    claims,
                    other_names,
                    settings: Vec::new(),
                    text: Source::none(),
                    auth: None,
                    gateway: None,
                })
            }
            Err(found) => {
                diagnostics.extend(found);
                diagnostics.sort();
                Err(Error::new(ErrorKind::Policy, diagnostics))
            }
        }
    }

    /// Gives the function that decides for entries with `auth = "host"`. It runs on a thread of its
    /// own for each call, and may take its time. A panic refuses the call.
    #[must_use]
    pub fn with_auth(self, decide: impl Fn(&AuthRequest) -> bool + Send + Sync + 'static) -> Self {
        let auth = Some(Callback(Arc::new(decide)));
        Self { auth, ..self }
    }

    /// Names the `difc` program that runs the policy's gateways. Otherwise it is looked for in PATH.
    #[must_use]
    pub fn with_gateway(self, program: impl Into<PathBuf>) -> Self {
        Self {
            gateway: Some(program.into()),
            ..self
        }
    }

    /// The file that a domain executes.
    pub(crate) fn executable(&self, domain: &str) -> Result<&PathFd, Error> {
        let program = self.resolution.programs.get(domain);
        let file = program.and_then(|program| program.files.first());
        let missing =
            || Error::new(ErrorKind::NotFound, self.diagnostics.clone()).in_text(self.text.clone());
        file.map(|file| &**file).ok_or_else(missing)
    }

    /// The decisions that a run enforces.
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    /// The errors, then the warnings: those of the analysis, and what is missing on this machine.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.diagnostics
    }

    /// Each claim, with its outcome on this machine.
    #[doc(hidden)]
    pub fn claims(&self) -> &[Claim] {
        &self.claims
    }

    /// The same for a claim that the policy does not make.
    ///
    /// # Errors
    /// If it names something that the policy does not declare.
    #[doc(hidden)]
    pub fn assess(&self, never: &Never) -> Result<Claim, Diagnostics> {
        // The graph tells apart only the paths that the policy names. It cannot name one tenant's.
        let mut policy = self.analysis.policy().clone();
        policy.never = vec![never.clone()];
        let (folder, file) = (
            &self.resolution.folder.real,
            self.resolution.policy_file.clone(),
        );
        if let Ok(mut asked) = Self::analyse(policy, &self.text, folder, file) {
            return Ok(asked.claims.swap_remove(0));
        }
        let mut claims = vec![self.analysis.assess(never)?];
        claims::examine(&mut claims, &self.analysis, &self.resolution);
        Ok(claims.swap_remove(0))
    }

    /// The variables that were given values, with those values.
    #[doc(hidden)]
    pub fn settings(&self) -> &[(String, String)] {
        &self.settings
    }

    /// Adds `claims` and `set` to a JSON object.
    #[doc(hidden)]
    pub fn add_claims(&self, document: &mut Value) {
        self.add_these_claims(&self.claims, document);
    }

    fn add_these_claims(&self, claims: &[Claim], document: &mut Value) {
        document["claims"] = claims::to_json(claims);
        document["set"] = self.settings.iter().cloned().collect();
    }

    /// That some domains run without the view that they would have elsewhere. The policy allows for that,
    /// so `--deny-warnings` does not count it.
    #[doc(hidden)]
    pub fn lacking_view(&self) -> Option<Diagnostic> {
        let why = self.resolution.no_view.as_ref()?;
        let domains = self
            .analysis
            .policy()
            .domains
            .iter()
            .filter(|domain| *domain.private == difc_policy::Private::IfAvailable);
        let names =
            Vec::from_iter(domains.map(|domain| format!("`{}`", domain.name.value))).join(", ");
        Some(
            Diagnostic::warning(format!("there is no private view for {names}: {why}"))
                .help("`difc doctor` names the cure"),
        )
    }

    /// The claims as this process's streams leave them, and the warnings that then apply.
    pub(crate) fn at_launch(&self) -> (Vec<Claim>, Diagnostics) {
        let mut claims = self.claims.clone();
        claims::add_streams(&mut claims, &self.analysis, &self.other_names);
        let warnings = with_warnings_of(&claims, self.diagnostics.clone());
        (claims, warnings)
    }

    /// The warnings that `difc run` would print, for the C library.
    #[doc(hidden)]
    pub fn warnings_at_launch(&self) -> String {
        let urgent = self.at_launch().1.into_iter().filter(|found| found.urgent);
        Diagnostics::from_iter(urgent.chain(self.lacking_view())).render(&self.text)
    }

    /// Where a path leads if the policy names it, for questions to the analysis. It need not exist.
    pub fn real_path(&self, named: &Path) -> PathBuf {
        if is_own_stream(named) {
            named.into()
        } else {
            self.resolution.real_path(named)
        }
    }

    /// A question about a file as it is now, whose answer also follows symbolic links and `except`.
    ///
    /// # Errors
    /// If the action does not apply to files.
    pub fn about_file(
        &self,
        actor: &str,
        action: Action,
        named: &Path,
    ) -> Result<Question, Diagnostic> {
        let real = self.real_path(named);
        let granted = self
            .analysis
            .spec()
            .domains
            .iter()
            .filter(|domain| {
                domain.name.value == actor.trim_start_matches("domain:") && domain.view.is_none()
            })
            .flat_map(|domain| domain.files());
        let is_withheld = |files: &&Files| {
            let root = PathFd::open(&files.tree.root)
                .ok()
                .filter(|_| files.opened == Opened::AtLaunch && files.tree.covers(&real));
            root.is_some_and(|root| {
                !FileTree::new(&Arc::new(root), &files.tree)
                    .would_give(&real, action == Action::Write)
            })
        };
        let carved = granted
            .filter(is_withheld)
            .map(|files| files.tree.clone())
            .collect();
        let existing = real
            .ancestors()
            .find(|above| above.symlink_metadata().is_ok())
            .map(Into::into);
        Ok(Question::about_file(actor, action, real)?.on_this_machine(carved, existing))
    }

    /// The text that diagnostics point into.
    pub fn text(&self) -> &Source {
        &self.text
    }

    /// Runs the application to its end as this process's foreground job, and returns its status.
    /// `report` hears of urgent warnings, and of each failure that the status would not explain.
    ///
    /// This is for launchers, which call it once, before they start any thread. It blocks signals
    /// and passes them on, hands over standard input and output, stops this process when
    /// the job stops, and lets it die of Ctrl-C if the job did. `report` may wait, as the domains are
    /// then supervised on another thread. But once a signal has ended the run, this process exits if
    /// `report` is still waiting after two seconds.
    ///
    /// # Errors
    /// If the policy is unsound or cannot be enforced here, nothing is started. If a domain cannot
    /// be started, or difc fails later, what had started is ended.
    pub fn run(
        &self,
        options: &RunOptions,
        mut report: impl FnMut(Diagnostic),
    ) -> Result<ExitStatus, Error> {
        let mut run = || {
            options
                .suit(self.analysis.policy())
                .map_err(|problem| Error::new(ErrorKind::Policy, problem))?;
            let blueprint = self.blueprint(false, options.kept())?;
            let (claims, mut warnings) = self.at_launch();
            if options.deny_warnings && !warnings.is_empty() {
                warnings.push(Diagnostic::error(
                    "nothing is started, because warnings are denied",
                ));
                return Err(Error::new(ErrorKind::Policy, warnings));
            }
            warnings
                .into_iter()
                .filter(|found| found.urgent)
                .for_each(&mut report);
            self.lacking_view().into_iter().for_each(&mut report);
            let describe = |record: &mut Value| {
                self.add_these_claims(&claims, record);
                let views = self
                    .analysis
                    .spec()
                    .domains
                    .iter()
                    .filter(|domain| domain.view.is_some());
                record["spec_hash"] = self.analysis.spec_hash().into();
                record["views"] = views.map(|domain| domain.name.as_str()).collect();
                record["spec"] = if self.resolution.no_view.is_some() {
                    "without-view"
                } else {
                    "as-written"
                }
                .into();
            };
            let status =
                job::run_observed(blueprint, &self.analysis, &describe, options, &mut report)?;
            claims::links_made(&claims, &self.analysis, &self.resolution)
                .into_iter()
                .for_each(&mut report);
            Ok(status)
        };
        run().map_err(|error| error.in_text(self.text.clone()))
    }

    /// The one way to a plan, so that nothing unsound or unenforceable is ever launched.
    pub(crate) fn blueprint(
        &self,
        embedded: bool,
        kept: impl Iterator<Item = RawFd>,
    ) -> Result<Blueprint, Error> {
        let errors: Diagnostics = self
            .diagnostics
            .iter()
            .filter(|found| found.is_error())
            .cloned()
            .collect();
        if !errors.is_empty() {
            let kind = match self.resolution.program_errors.as_slice() {
                kinds @ [first, ..] if kinds.len() == errors.len() => *first,
                _ if unenforced(self.analysis.policy()).len() == errors.len() => {
                    ErrorKind::Unsupported
                }
                _ => ErrorKind::Policy,
            };
            return Err(Error::new(kind, errors));
        }
        support::suits(self.analysis.policy(), embedded)
            .map_err(|problem| Error::new(ErrorKind::Policy, problem))?;
        claims::guard_mounts(&self.analysis)
            .map_err(|problem| Error::new(ErrorKind::Unsupported, problem))?;
        let resolution = self.resolution.for_launch(self.analysis.policy());
        let resolution = resolution.map_err(|problem| Error::new(ErrorKind::System, problem))?;
        let origin = Origin {
            analysis: Arc::clone(&self.analysis),
            resolution,
            claims: self.claims.clone(),
            kept: kept.collect(),
        };
        let mut blueprint = Blueprint::new(origin, self.auth.as_ref())?;
        blueprint.gateway.clone_from(&self.gateway);
        Ok(blueprint)
    }
}

/// The warnings of `claims` take the place of any that say the same, or less.
fn with_warnings_of(claims: &[Claim], others: Diagnostics) -> Diagnostics {
    let own = Vec::from_iter(claim_warnings(claims));
    let said = HashSet::<_>::from_iter(
        own.iter()
            .map(|found| (found.message.clone(), found.span())),
    );
    let is_new = |found: &Diagnostic| {
        found.is_error() || !said.contains(&(found.message.clone(), found.span()))
    };
    others.into_iter().filter(is_new).chain(own).collect()
}

/// A value that ends up only in the environment may be a token, so it stays out of outputs and logs.
fn settings(policy: &Policy, given: &Vars) -> Vec<(String, String)> {
    let shown = |(name, value): (&str, &OsStr)| {
        let value = value.to_string_lossy();
        let holds = |text: &OsStr| text.to_string_lossy().contains(&*value);
        let mut variables = policy.domains.iter().flat_map(|domain| &domain.env);
        let is_private = variables.any(|(_, text)| holds(text))
            && !policy
                .mentions()
                .iter()
                .any(|named| holds(named.path.as_os_str()));
        (
            name.to_owned(),
            if is_private {
                "(in `env`, so not shown)".into()
            } else {
                value.to_string()
            },
        )
    };
    given.iter().map(shown).collect()
}

fn with_built_ins(given: &Vars) -> Vars {
    let mut vars = given.clone();
    let ours = [
        ("HOME", std::env::home_dir()),
        ("PWD", std::env::current_dir().ok()),
    ];
    for (name, value) in ours {
        if let (None, Some(value)) = (given.get(name), value) {
            vars.set(name, value);
        }
    }
    vars
}

fn read(path: &Path) -> Result<String, Diagnostic> {
    let shown = path.display();
    let mut bytes = Vec::new();
    let limit = MAX_POLICY_BYTES as u64 + 1;
    if let Err(error) = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
        let problem = Diagnostic::error(format!(
            "cannot read the policy `{shown}`: {}",
            reason(error)
        ));
        let may_be_a_command = path.extension().is_none() && !path.exists();
        return Err(if may_be_a_command {
            problem.help(format!("to confine a command, write `difc run -- {shown}`"))
        } else {
            problem
        });
    }
    if bytes.len() > MAX_POLICY_BYTES {
        return Err(Diagnostic::error(format!(
            "the policy `{shown}` is larger than the limit of 4 MiB"
        )));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        Diagnostic::error(format!("line {line} of the policy `{shown}` is not UTF-8"))
            .help("save the file as UTF-8, which TOML requires")
    })
}
