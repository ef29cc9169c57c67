//! Runs a program that the user trusts, and writes the policy that it needs.
//!
//! The program starts as a domain with no grants would, and is traced. But Landlock is left out, so
//! each denial that the trace foresees is something that it needs.

mod fold;
mod text;
mod view;

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use difc_policy::{Address, Diagnostic, Domain, Exec, Policy, Private, Spanned};
use nix::unistd::{AccessFlags, access};

use self::fold::Folder;
use self::text::Draft;
use crate::decision::{Act, Decision};
use crate::error::{Error, ErrorKind};
use crate::job;
use crate::observer::{MessageSink, Observer};
use crate::plan::Plan;
use crate::supervise::Event;
use crate::{Application, RunOptions};
use difc_core::net::DNS_PORT;
use difc_sandbox::net::look_up;

/// What [`learn`] runs, and where it writes.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LearnOptions {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Environment variables that it needs, besides `HOME` and those that every domain gets.
    pub pass_env: Vec<String>,
    /// The policy file to write.
    pub output: PathBuf,
    /// Whether that may replace a file.
    pub overwrite: bool,
}

/// Runs a command in the current folder, **unconfined**, and writes a policy under which it runs the
/// same. It is for launchers, as [`Application::run`] is, and returns the command's status.
///
/// # Errors
/// If the policy could not be written, which is checked first, or the command cannot be run.
pub fn learn(
    options: &LearnOptions,
    mut report: impl FnMut(Diagnostic),
) -> Result<ExitStatus, Error> {
    let (output, shown) = (&options.output, options.output.display());
    let refuse = |problem: Diagnostic| Error::new(ErrorKind::Policy, problem);
    if output.is_dir() {
        return Err(Error::cannot(
            format!("write `{shown}`"),
            nix::Error::EISDIR,
        ));
    }
    if !options.overwrite && output.symlink_metadata().is_ok() {
        let problem = Diagnostic::error(format!("`{shown}` already exists"));
        return Err(refuse(
            problem.help("name another file with `-o`, or replace it with `--force`"),
        ));
    }
    let folder = Path::new(".")
        .join(output)
        .with_file_name(".")
        .canonicalize();
    let folder = folder
        .and_then(|folder| Ok(access(&folder, AccessFlags::W_OK).map(|()| folder)?))
        .map_err(|error| Error::cannot(format!("write `{shown}`"), error))?;
    let word = |word: &OsString| {
        let problem = || {
            format!(
                "`{}` is not UTF-8, so a policy cannot hold it",
                word.display()
            )
        };
        word.to_str()
            .map(String::from)
            .ok_or_else(|| refuse(Diagnostic::error(problem())))
    };
    let home = std::env::var_os("HOME").map(|_| "HOME".to_owned());
    let mut learner = Learner {
        options,
        command: options.command.iter().map(word).collect::<Result<_, _>>()?,
        pass_env: Vec::from_iter(BTreeSet::from_iter(
            options.pass_env.iter().cloned().chain(home),
        )),
        cwd: std::env::current_dir()
            .map_err(|error| Error::cannot("find the current folder", error))?,
        folder,
        needs: Vec::new(),
        probes: Vec::new(),
    };

    let mut domain = Domain::new("main", Exec::command(&options.command));
    domain.pass_env = learner.pass_env.iter().map(Spanned::new).collect();
    let mut blueprint =
        Application::new(Policy::single(domain), ".")?.blueprint(false, std::iter::empty())?;
    blueprint
        .plans
        .iter_mut()
        .for_each(|plan| plan.sandbox.unconfine_to_learn());
    job::run(
        blueprint,
        &RunOptions::default(),
        &mut [&mut learner],
        &mut report,
    )
}

struct Learner<'a> {
    options: &'a LearnOptions,
    command: Vec<String>,
    pass_env: Vec<String>,
    cwd: PathBuf,
    folder: PathBuf,
    /// In the order in which they came up.
    needs: Vec<Decision>,
    /// What programs usually do without.
    probes: Vec<Act>,
}

impl Observer for Learner<'_> {
    fn see(&mut self, event: &Event, _: &[Plan], _: MessageSink<'_>) -> Result<(), Error> {
        if let Event::Decided(_, decision) = event {
            match (decision.allowed, decision.probe) {
                (true, _) => {}
                (false, true) => self.probes.push(decision.act.clone()),
                (false, false) => self.needs.push(decision.clone()),
            }
        }
        Ok(())
    }

    fn end(&mut self, status: ExitStatus, report: MessageSink<'_>) -> Result<(), Error> {
        let (output, shown) = (&self.options.output, self.options.output.display());
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let home = home.as_deref();
        let mut private = match difc_sandbox::view::probe() {
            Ok(()) => Some(view::take_own(&mut self.needs, &self.probes, home)),
            Err(_) => None,
        };
        let acts = Vec::from_iter(self.needs.iter().map(|need| need.act.clone()));
        let grants = Folder { home }.fold(&acts);
        // On another machine, a file that it made in the home folder can be made only in one of its own.
        if private == Some(Private::Never)
            && grants
                .write
                .iter()
                .any(|path| !path.is_dir() && acts.contains(&Act::CreateOrRemove(path.clone())))
        {
            private = Some(Private::IfAvailable);
        }
        let mut draft = Draft {
            private: private.unwrap_or(Private::Never),
            command: &self.command,
            pass_env: &self.pass_env,
            status,
            cwd: &self.cwd,
            folder: &self.folder,
            home,
            grants,
            connect: connections(&acts),
            listen: BTreeSet::new(),
            calls: BTreeSet::new(),
            refused: Vec::new(),
        };
        for need in &self.needs {
            match (&need.act, &need.remedy) {
                (Act::Listen(address), _) => drop(draft.listen.insert(address.clone())),
                (Act::Syscall(call), Some(_)) => drop(draft.calls.insert(call.clone())),
                (act, None) => draft.refused.push(act.clone()),
                _ => {}
            }
        }
        let text = draft.to_toml();
        let create = || File::create_new(output)?.write_all(text.as_bytes());
        match self.options.overwrite {
            true => crate::write_file(output, text.as_bytes()),
            false => create(),
        }
        .map_err(|error| Error::cannot(format!("write `{shown}`"), error))?;

        let mut said = Diagnostic::warning(format!(
            "the program ran unconfined; `{shown}` grants what it used"
        ));
        if !draft.grants.left_out.is_empty() || !draft.refused.is_empty() {
            said = said.note("some of what it did is not granted, as the end of the file says");
        }
        report(said.help(format!("read it, then `difc run {shown}`")));
        Ok(())
    }
}

/// Where it connected, by name where it looked one up.
fn connections(acts: &[Act]) -> BTreeSet<Address> {
    let asked = acts.iter().filter_map(|act| match act {
        Act::LookUp(name) => Some(name.clone()),
        _ => None,
    });
    let answers: HashMap<_, _> = look_up(&Vec::from_iter(asked)).into_iter().collect();
    let (mut all, mut earlier, mut unused) = (BTreeSet::new(), Vec::new(), None);
    for act in acts {
        match act {
            Act::LookUp(name) => {
                earlier.push(name);
                unused = Some(name).filter(|name| !answers[*name].is_empty());
            }
            Act::Connect(Address::Endpoint(to)) if to.port() == DNS_PORT => {}
            Act::Connect(Address::Endpoint(to)) => {
                let is_at = |name: &&String| to.ip().is_some_and(|ip| answers[*name].contains(&ip));
                let mut names = Vec::from_iter(earlier.iter().copied().filter(is_at));
                // A name that gives other addresses each time most likely gave this one.
                let guess = unused.take().filter(|_| names.is_empty());
                names.extend(guess.filter(|_| to.ip().is_some_and(|ip| !ip.is_loopback())));
                all.extend(names.is_empty().then(|| match to.ip() {
                    // The kernel takes this for the machine itself.
                    Some(ip) if ip.is_unspecified() => Address::Port(to.port()),
                    _ => Address::Endpoint(to.clone()),
                }));
                let by_name = |name: &String| format!("{name}:{}", to.port()).parse().ok();
                all.extend(names.into_iter().filter_map(by_name).map(Address::Endpoint));
            }
            Act::Connect(address) => drop(all.insert(address.clone())),
            _ => {}
        }
    }
    all
}
