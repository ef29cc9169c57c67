//! `difc shell --review`, and `difc review` for those that were kept.

mod apply;
mod entry;
pub mod session;
mod show;
mod store;

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use difc_policy::{Diagnostic, printable};
use nix::sys::termios::{FlushArg, tcflush};

use self::store::{Change, Review};
use crate::output::{self, count};
use crate::shell::lists::{Changes, Lists};
use crate::shell::project::Project;
use crate::shell::scan::{Folder, Found, Scan};
use crate::shell::{self, say, tree};
use crate::{run, state};

/// Is in a review's folder once its shell has set aside what it had to.
const FINISHED: &str = "finished";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to do; with none, list the reviews that are kept
    #[arg(value_enum)]
    action: Option<Action>,
    /// Which review; by default the latest of this project
    id: Option<String>,
    /// Apply nothing at or beneath this path, and drop those changes with the review
    #[arg(long, value_name = "PATH", requires = "action")]
    except: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Action {
    /// Print its changes as a diff
    Show,
    /// Bring them into the project
    Apply,
    /// Drop them
    Discard,
}

fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// By tree.
fn changes(review: &Review) -> io::Result<Vec<Vec<Change>>> {
    if !review.folder.join(FINISHED).exists() {
        for pair in review.pairs() {
            let lists = Lists::new(&Changes::default(), &pair.copy);
            let mut scan = Scan {
                root: &pair.copy,
                lists: &lists,
                is_after_a_run: true,
                found: Found::default(),
            };
            scan.folder(&pair.copy, &mut Folder::default());
            let was_there = |path: &Path| {
                let Ok(relative) = path.strip_prefix(&pair.copy) else {
                    return false;
                };
                let was_git = || relative.ends_with(".git") || pair.had(&relative.join("HEAD"));
                (relative.as_os_str().is_empty() || pair.had(relative))
                    && (!path.join("HEAD").exists() || was_git())
            };
            tree::set_aside(&pair.copy, scan.found, &lists, &was_there, &[])
                .into_iter()
                .for_each(say);
        }
    }
    review.pairs().map(|pair| pair.changes()).collect()
}

fn print(review: &Review, changes: &[Vec<Change>], out: &mut dyn Write) -> io::Result<()> {
    review
        .pairs()
        .zip(changes)
        .try_for_each(|(pair, changes)| show::diff(&pair, changes, out))
}

/// Changes nothing if there is a conflict.
fn apply(review: Review, changes: &[Vec<Change>]) -> Result<(), Diagnostic> {
    let (id, mut conflicts) = (review.id.clone(), Vec::new());
    let failed = |error: io::Error| {
        Diagnostic::error(error.to_string()).help(format!(
            "the review is kept: `difc review apply {id}` goes on"
        ))
    };
    for (pair, changes) in review.pairs().zip(changes) {
        conflicts.extend(apply::conflicts(&pair, changes).map_err(failed)?);
    }
    if !conflicts.is_empty() {
        let error = Diagnostic::error(format!(
            "nothing is applied, since {} also changed outside the review",
            count(conflicts.len(), "path")
        ));
        let error = conflicts
            .iter()
            .take(50)
            .fold(error, |error, path| error.note(path.display().to_string()));
        let copy = review.folder.join("0");
        return Err(error.help(format!(
            "merge each by hand from `{}`, then `difc review apply {id} --except PATH`",
            copy.display()
        )));
    }
    review
        .pairs()
        .zip(changes)
        .try_for_each(|(pair, changes)| apply::apply(&pair, changes))
        .map_err(failed)?;
    tell(&format!(
        "difc: applied {}",
        count(changes.iter().map(Vec::len).sum(), "change")
    ));
    review.remove().map_err(failed)
}

/// Runs the shell on a copy of the project, and asks what is to become of its changes.
pub fn shell(args: &shell::Args, project: &Project) -> ExitCode {
    let session = || {
        let (kept, roots) = (state::folder("reviews")?, project.roots());
        let mut written = args
            .grants
            .write
            .iter()
            .filter_map(|path| path.canonicalize().ok())
            .chain(roots.iter().cloned());
        if written.any(|path| kept.starts_with(&path) || path.starts_with(&kept)) {
            return Err(io::Error::other(format!(
                "the shell could write `{}`, where reviews are kept; set XDG_STATE_HOME to another folder",
                kept.display()
            )));
        }
        let review = Review::begin(&roots)?;
        let status = session::run(&review)?;
        if status.code().is_some() {
            fs::write(review.folder.join(FINISHED), "")?;
        }
        let changes = changes(&review)?;
        Ok((decide(review, &changes)?, status))
    };
    match session() {
        Ok((Ok(()), status)) => run::exit_code(Ok(status)),
        Ok((Err(problem), _)) => shell::failure(problem),
        Err(error) => shell::failure(Diagnostic::error(error.to_string())),
    }
}

fn decide(review: Review, changes: &[Vec<Change>]) -> io::Result<Result<(), Diagnostic>> {
    let total = changes.iter().map(Vec::len).sum();
    if total == 0 {
        tell("difc: nothing has changed");
        return review.remove().map(Ok);
    }
    if io::stdin().is_terminal() && io::stderr().is_terminal() {
        print(&review, changes, &mut io::stderr().lock())?;
        // The program could have had the terminal answer for the user.
        tcflush(io::stdin(), FlushArg::TCIFLUSH)?;
        let mut answer = String::new();
        write!(
            io::stderr(),
            "{}. Apply, discard, or keep for later? [a/d/K] ",
            count(total, "change")
        )?;
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "a" | "apply" => return Ok(apply(review, changes)),
            "d" | "discard" => return review.remove().map(Ok),
            _ => {}
        }
    }
    let id = &review.id;
    tell(&format!(
        "difc: kept {} apart from the project: `difc review show {id}`, then `difc review apply {id}` or `difc review discard {id}`",
        count(total, "change")
    ));
    Ok(Ok(()))
}

pub fn run(args: &Args) -> ExitCode {
    let outcome = act(args).unwrap_or_else(|error| Err(Diagnostic::error(error.to_string())));
    ExitCode::from(u8::from(outcome.map_err(say).is_err()))
}

fn project_of(id: &str) -> io::Result<PathBuf> {
    Ok(Review::open(id)?
        .pairs()
        .next()
        .map(|pair| pair.real)
        .unwrap_or_default())
}

fn act(args: &Args) -> io::Result<Result<(), Diagnostic>> {
    let ids = store::ids()?;
    let Some(action) = args.action else {
        let mut text = output::Text::default();
        for id in &ids {
            text.line(format!(
                "{id}  {}",
                project_of(id)
                    .map_or_else(|error| format!("({error})"), |it| it.display().to_string())
            ));
        }
        if ids.is_empty() {
            text.line("No review is kept.");
        }
        return text
            .print()
            .then_some(Ok(()))
            .ok_or_else(|| io::Error::other("cannot list the reviews"));
    };
    let cwd = std::env::current_dir()?;
    let is_wanted = |id: &&String| match &args.id {
        Some(wanted) => wanted == *id,
        None => project_of(id).is_ok_and(|project| cwd.starts_with(project)),
    };
    let Some(id) = ids.iter().rfind(is_wanted) else {
        return Ok(Err(
            Diagnostic::error("there is no such review").help("`difc review` lists them")
        ));
    };
    let named = |error: io::Error| io::Error::other(format!("review {id}: {error}"));
    if let Action::Discard = action {
        return store::discard(id).map(Ok).map_err(named);
    }
    let review = Review::open(id).map_err(named)?;
    let mut all = changes(&review)?;
    for (pair, changes) in review.pairs().zip(&mut all) {
        let left_out = Vec::from_iter(
            args.except
                .iter()
                .map(|path| difc_policy::Resolved::lexical(&cwd, path).real),
        );
        // The folders on the way to such a path have to stay.
        let is_left_out = |change: &Change| {
            let path = pair.real.join(&change.path);
            left_out
                .iter()
                .any(|it| path.starts_with(it) || it.starts_with(&path) && change.before.is_some())
        };
        changes.retain(|change| !is_left_out(change));
    }
    match action {
        Action::Apply => Ok(apply(review, &all)),
        _ => output::stream(|out| print(&review, &all, out))
            .then_some(Ok(()))
            .ok_or_else(|| io::Error::other("cannot show the changes")),
    }
}
