//! Grades each `submissions/NAME/main.c` of a course against the cases in its `hidden/`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use difc_monitor::{Application, Command, ErrorKind, Monitor};

const POLICY: &str = include_str!("../app.toml");
const MAX_OUTPUT: usize = 1 << 20;

struct Case {
    input: Vec<u8>,
    answer: Vec<u8>,
}

fn main() -> Result<()> {
    let course = std::env::args_os().nth(1).context("usage: grader FOLDER")?;
    let course = Path::new(&course);
    let cases = cases(&course.join("hidden"))?;
    let submissions = list(&course.join("submissions"))?;
    fs::create_dir_all(course.join("build"))?;

    let monitor = Monitor::start(&Application::parse(POLICY, course, &Default::default())?)?;
    for folder in submissions.iter().filter(|path| path.is_dir()) {
        let id = folder.file_name().unwrap_or_default().to_string_lossy();
        let shown = id.escape_debug();
        match grade(&monitor, &id, &cases) {
            Ok(score) => println!("{shown} {score}/{}", cases.len()),
            // Such as a name that cannot be a parameter, which must not hold up the others.
            Err(error) if error.kind() == ErrorKind::Denied => eprintln!("{shown}: {error}"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(monitor.shutdown()?)
}

/// The number of cases passed. Not even the reason for a failure leaves: a submission could
/// choose it, and so spell out a hidden input.
fn grade(monitor: &Monitor, id: &str, cases: &[Case]) -> Result<usize, difc_monitor::Error> {
    if run(monitor.command("compiler").param("id", id))?.is_none() {
        return Ok(0);
    }
    cases.iter().try_fold(0, |score, case| {
        let solution = monitor.command("solution").param("id", id);
        let printed = run(solution.input(case.input.clone()))?;
        let passed = printed.is_some_and(|it| it.trim_ascii_end() == case.answer.trim_ascii_end());
        Ok(score + usize::from(passed))
    })
}

/// What a command printed, if it succeeded within its limits.
fn run(command: Command) -> Result<Option<Vec<u8>>, difc_monitor::Error> {
    match command.max_output(MAX_OUTPUT).output() {
        Ok(output) => Ok(output.status.success().then_some(output.stdout)),
        Err(error) if error.kind() == ErrorKind::Limit => Ok(None),
        Err(error) => Err(error),
    }
}

/// Each `NAME.in`, with its `NAME.out`.
fn cases(folder: &Path) -> Result<Vec<Case>> {
    let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {path:?}"));
    let mut cases = Vec::new();
    for path in list(folder)? {
        if path.extension().is_some_and(|it| it == "in") {
            let (input, answer) = (read(&path)?, read(&path.with_extension("out"))?);
            cases.push(Case { input, answer });
        }
    }
    ensure!(!cases.is_empty(), "{folder:?} has no NAME.in and NAME.out");
    Ok(cases)
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}"))?;
    let mut paths = entries
        .map(|it| Ok(it?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
