//! A learned policy, as text for people to read and keep.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use difc_policy::{Address, Private, printable};
use toml_writer::{ToTomlValue, TomlStringBuilder};

use super::fold::Grants;
use crate::decision::{Act, literal};

/// How many of the things that were left out are named.
const NAMED: usize = 8;

const PREAMBLE: &str = "\
# Written by `difc learn`. The program ran unconfined, and this grants what that one run used.
# Read it before you rely on it. If another run needs more, `difc run --trace` says what.
";

#[derive(Debug)]
pub(super) struct Draft<'a> {
    pub command: &'a [String],
    pub pass_env: &'a [String],
    pub status: ExitStatus,
    /// Real paths.
    pub cwd: &'a Path,
    pub folder: &'a Path,
    pub home: Option<&'a Path>,
    pub private: Private,
    pub grants: Grants,
    pub connect: BTreeSet<Address>,
    pub listen: BTreeSet<Address>,
    pub calls: BTreeSet<String>,
    /// What no policy can allow.
    pub refused: Vec<Act>,
}

fn string(text: &str) -> String {
    TomlStringBuilder::new(text).as_basic().to_toml_value()
}

fn inline(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

/// A key with its list, on one line if that is short, or nothing for an empty list.
fn list(key: &str, items: impl IntoIterator<Item = String>, comment: &str) -> String {
    let items = Vec::from_iter(items);
    let line = format!("{key} = {}\n", inline(items.clone()));
    let comment = if comment.is_empty() {
        String::new()
    } else {
        format!("# {comment}\n")
    };
    match items.len() {
        0 => String::new(),
        _ if line.len() <= 100 => comment + &line,
        _ => format!("{comment}{key} = [\n    {},\n]\n", items.join(",\n    ")),
    }
}

fn omitted(why: &str, acts: &[Act]) -> String {
    let mut lines = Vec::from_iter(acts.iter().take(NAMED).map(Act::to_string));
    lines.extend((acts.len() > NAMED).then(|| format!("and {} more", acts.len() - NAMED)));
    match lines.is_empty() {
        true => String::new(),
        false => format!("\n# {why}\n#   {}\n", lines.join("\n#   ")),
    }
}

impl Draft<'_> {
    /// Relative to the policy or to the home folder where it can be, so that the policy can move.
    fn path(&self, path: &Path) -> String {
        let text = |path: &Path| literal(&path.to_string_lossy());
        let beneath = |top: &Path| {
            path.strip_prefix(top)
                .ok()
                .filter(|_| top.parent().is_some())
        };
        match (beneath(self.folder), self.home.and_then(beneath)) {
            (Some(rest), _) if rest.as_os_str().is_empty() => ".".to_owned(),
            (Some(rest), _) if rest.starts_with("~") => format!("./{}", text(rest)),
            (Some(rest), _) => text(rest),
            (_, Some(rest)) => format!("${{HOME}}/{}", text(rest)),
            _ => text(path),
        }
    }

    fn grant(&self, path: &Path, keys: impl IntoIterator<Item = String>) -> String {
        let (path, keys) = (string(&self.path(path)), Vec::from_iter(keys));
        if keys.is_empty() {
            path
        } else {
            format!("{{ path = {path}, {} }}", keys.join(", "))
        }
    }

    /// Another machine may lack the settings and caches that this one has in the home folder.
    fn if_missing(&self, path: &Path, is_written: bool) -> Option<String> {
        let is_hidden = |rest: &Path| rest.as_os_str().as_encoded_bytes().starts_with(b".");
        let is_settings = self
            .home
            .and_then(|home| path.strip_prefix(home).ok())
            .is_some_and(is_hidden);
        let key = if is_written && path.is_dir() {
            "create"
        } else {
            "optional"
        };
        (is_settings && !self.cwd.starts_with(path)).then(|| format!("{key} = true"))
    }

    fn addresses(&self, all: &BTreeSet<Address>) -> Vec<String> {
        let address = |address: &Address| match address {
            Address::Unix(path) => string(&format!("unix:{}", self.path(path))),
            other => other.to_toml(),
        };
        all.iter().map(address).collect()
    }

    pub(super) fn to_toml(&self) -> String {
        let mut text = PREAMBLE.to_owned();
        if !self.status.success() {
            let status = printable(&self.status.to_string()).into_owned();
            text +=
                &format!("# That run did not succeed ({status}), so it may have stopped short.\n");
        }
        text += "version = 1\nmain = \"main\"\n\n[domains.main]\n";

        let mut words = Vec::from_iter(self.command.iter().map(|word| literal(word)));
        let is_elsewhere = self.cwd != self.folder;
        // A program's path starts from the policy's folder, whatever `cwd` is.
        if is_elsewhere && self.command[0].contains('/') {
            let program = PathBuf::from_iter(self.cwd.join(&self.command[0]).components());
            words[0] = self.path(&program);
            if !words[0].contains('/') {
                words[0].insert_str(0, "./");
            }
        }
        text += &list("exec", words.iter().map(|word| string(word)), "");
        if is_elsewhere {
            text += &format!("cwd = {}\n", string(&self.path(self.cwd)));
        }
        let variables = self.pass_env.iter().map(|name| string(name));
        text += &list(
            "pass_env",
            variables,
            "HOME only names the folder. It grants nothing there.",
        );

        text += match self.private {
            Private::Always => {
                "# It needs temporary files, terminals, IPC or ports of its own.\nprivate = true\n"
            }
            Private::IfAvailable => {
                "# It may need a /proc, a loopback or a home folder of its own.\nprivate = \"if-available\"\n"
            }
            _ => "",
        };

        let read = self.grants.read.iter().map(|(path, secrets)| {
            let except = inline(secrets.iter().map(|name| string(&literal(name))));
            let except = (!secrets.is_empty()).then(|| format!("except = {except}"));
            self.grant(path, except.into_iter().chain(self.if_missing(path, false)))
        });
        text += &list(
            "read",
            read,
            "What it read, ran or listed, besides the system's files.",
        );
        let write = self
            .grants
            .write
            .iter()
            .map(|path| self.grant(path, self.if_missing(path, true)));
        text += &list(
            "write",
            write,
            "What it changed. To create or remove a file takes its folder.",
        );
        text += &list(
            "connect",
            self.addresses(&self.connect),
            "Only these names will resolve.",
        );
        text += &list("listen", self.addresses(&self.listen), "");
        text += &list(
            "syscalls.allow",
            self.calls.iter().map(|call| string(call)),
            "",
        );
        let why =
            "Left out, since it would take a whole home folder. Run it in a folder of its own.";
        text += &omitted(why, &self.grants.left_out);
        text + &omitted(
            "No policy can allow these on this machine, so a run will refuse them.",
            &self.refused,
        )
    }
}
