//! A review's changes as a diff that is safe for a terminal.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use difc_policy::printable;
use similar::TextDiff;

use super::entry::{Entry, Root};
use super::store::{Change, Pair};
use crate::output::count;

/// A larger file is only named.
const TEXT_BYTES: u64 = 1 << 20;

/// What a commit changes in git's own folder, which is only counted.
const HISTORY: [&str; 9] = [
    "objects",
    "refs",
    "packed-refs",
    "logs",
    "index",
    "HEAD",
    "ORIG_HEAD",
    "FETCH_HEAD",
    "COMMIT_EDITMSG",
];

/// `None` if it is not text.
fn text(root: &Root, path: &Path, entry: &Option<Entry>) -> Option<String> {
    let mut text = String::new();
    if let Some(Entry::File { .. }) = entry {
        root.read(path)
            .ok()?
            .take(TEXT_BYTES + 1)
            .read_to_string(&mut text)
            .ok()?;
    }
    (text.len() as u64 <= TEXT_BYTES && !text.contains('\0')).then_some(text)
}

fn describe(entry: &Option<Entry>) -> String {
    match entry {
        None => "nothing".into(),
        Some(Entry::Folder) => "a folder".into(),
        Some(Entry::File { mode, .. }) => format!("a file of mode {mode:o}"),
        Some(Entry::Link(target)) => format!("a link to {}", String::from_utf8_lossy(target)),
    }
}

pub fn diff(pair: &Pair<'_>, changes: &[Change], out: &mut dyn Write) -> io::Result<()> {
    let (project, copy) = (Root::new(&pair.real)?, Root::new(&pair.copy)?);
    let mut say = |line: &str| {
        writeln!(
            out,
            "{}",
            Vec::from_iter(line.split('\t').map(printable)).join("\t")
        )
    };
    let is_history = |change: &&Change| {
        let is_in_git = !pair.is_checkout || change.path.starts_with(".git");
        is_in_git
            && change
                .path
                .iter()
                .any(|name| HISTORY.iter().any(|known| name == *known))
    };
    let (of_git, others): (Vec<_>, Vec<_>) = changes.iter().partition(is_history);
    for Change {
        path,
        before,
        after,
    } in others
    {
        let (name, was, is) = (path.display(), describe(before), describe(after));
        if was != is {
            say(&format!("{name}: was {was}, is {is}"))?;
        }
        let now = project.entry(path)?;
        if now != *before && now != *after {
            say(&format!(
                "{name}: has ALSO CHANGED in the project, which this compares with"
            ))?;
        }
        let Some((old, new)) = text(&project, path, &now).zip(text(&copy, path, after)) else {
            say(&format!("{name}: is binary or large, and differs"))?;
            continue;
        };
        let diff = TextDiff::configure()
            .timeout(Duration::from_secs(1))
            .diff_lines(&old, &new);
        if old != new {
            say(&format!("--- a/{name}"))?;
            say(&format!("+++ b/{name}"))?;
            diff.unified_diff()
                .to_string()
                .split_terminator('\n')
                .try_for_each(&mut say)?;
        }
    }
    if !of_git.is_empty() {
        say(&format!(
            "git's own folder has {}, such as commits and its index",
            count(of_git.len(), "change")
        ))?;
    }
    Ok(())
}
