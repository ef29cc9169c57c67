//! What a trusted domain reads from the domains that a claim does not trust.
//!
//! difc cannot tell a program's data from its modules and settings. So the only input that costs a
//! claim nothing is what the domain is there to filter, and only where that seems not to be code.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use difc_policy::{Analysis, Claim, Diagnostic, DomainView, Exec, Feed, FileAccess, Proof, Span};

use super::shorten;
use crate::resolve::{Program, Resolution, walk};

/// Programs that run what they find in the folders around them. A version may follow the name.
const INTERPRETERS: &str = "ash awk bash bun cargo cmake dash deno env find gawk git go java jq ksh lua luajit \
    make mawk node nodejs perl php pypy python Rscript ruby sed sh tclsh timeout xargs zsh";
/// Those that run their standard input unless they are given a script.
const RUN_STDIN: &str =
    "ash bash dash ksh lua node nodejs perl php pypy python ruby sh sqlite tclsh zsh";
const EXTENSIONS: &str = "awk bash cjs class jar jq js lua mjs mk php pl pm pth py pyc R rb sed sh so sql tcl ts wasm xsl xslt";
/// What is followed by a script or by settings.
const OPTIONS: &str = ". source -f --file --from-file --config --rules -jar -cp --require";
const STDIN: [&str; 2] = ["-", "/dev/stdin"];
const SCRIPT_BYTES: u64 = 64 << 10;

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn is_one_of(programs: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    is_in(
        programs,
        name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'),
    )
}

fn is_interpreter(path: &Path) -> bool {
    is_one_of(INTERPRETERS, path)
}

/// The words of a command line or a script that could be paths.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"'`=:;,|&<>(){}[]@".contains(c))
        .filter(|word| !word.is_empty())
}

/// Whether one of the commands in a line is an interpreter that has no script but its input.
fn lacks_script(line: &str, cwd: &Path) -> bool {
    line.split(['|', ';', '&', '\n']).any(|command| {
        let mut awaits_script = false;
        for word in words(command) {
            // As in `sh -ec`, `python3 -m` and `perl -pe`.
            let is_inline = word.starts_with('-')
                && !word.starts_with("--")
                && word.ends_with(['c', 'e', 'E', 'm', 'p', 'r'])
                || word == "--eval";
            if awaits_script && matches!(word, "-" | "-s") {
                return true;
            }
            awaits_script = is_one_of(RUN_STDIN, word.as_ref())
                || awaits_script && !is_inline && !cwd.join(word).is_file();
        }
        awaits_script
    })
}

/// What a domain's command line, and its program if that is a script, say about what it runs.
#[derive(Debug, Default)]
struct Command {
    interprets: bool,
    /// The real paths that it names as scripts or settings.
    scripts: BTreeSet<PathBuf>,
    runs_stdin: bool,
}

impl Command {
    fn new(domain: DomainView<'_>, program: &Program, cwd: &Path, is_main: bool) -> Self {
        let Exec::Command(words) = &*domain.stated().exec else {
            return Self::default();
        };
        let files = program
            .resolved
            .iter()
            .flat_map(|file| file.links.iter().chain([&file.real]));
        let mut command = Self {
            interprets: files.map(AsRef::as_ref).any(is_interpreter),
            ..Self::default()
        };
        let line = Vec::from_iter(words.iter().map(|word| word.to_string_lossy())).join(" ");
        // The arguments of `main` may be still to come.
        command.runs_stdin = lacks_script(&line, cwd) && !is_main;
        command.scan(&line, cwd);
        let script = program.resolved.first().and_then(|file| head(&file.real));
        if let Some(text) = script.filter(|text| text.starts_with("#!")) {
            command.scan(&text, cwd);
        }
        command
    }

    fn scan(&mut self, text: &str, cwd: &Path) {
        let (mut previous, mut awaits_script) = ("", false);
        for word in words(text) {
            let follows_option = is_in(OPTIONS, std::mem::replace(&mut previous, word));
            if follows_option || awaits_script && !word.starts_with('-') {
                self.runs_stdin |= STDIN.contains(&word);
                self.scripts.insert(walk(&cwd.join(word)).real);
                awaits_script = false;
            }
            awaits_script |= is_interpreter(word.as_ref());
        }
    }

    fn may_run(&self, path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        is_in(EXTENSIONS, &extension)
            || self.scripts.iter().any(|script| script.starts_with(path))
            || self.interprets && !path.is_file()
    }
}

/// The start of a regular file, if that is text.
fn head(real: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    let file = File::open(real.is_file().then_some(real)?).ok()?;
    file.take(SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn check(
    claim: &mut Claim,
    analysis: &Analysis,
    resolution: &Resolution,
    proof: &Proof<'_>,
) {
    let trusted = Vec::from_iter(
        claim
            .trusted_domains()
            .filter_map(|name| analysis.domain(name)),
    );
    let is_trusted = |name: &str| trusted.iter().any(|domain| domain.name() == name);
    let accesses = analysis.file_accesses(None);
    for &domain in &trusted {
        let (name, Some(program)) = (domain.name(), resolution.programs.get(domain.name())) else {
            continue;
        };
        let is_main = analysis
            .policy()
            .main
            .as_ref()
            .is_some_and(|main| main.value == name);
        let command = Command::new(domain, program, resolution.cwd(domain.stated()), is_main);
        for write in accesses
            .iter()
            .filter(|access| access.writes && !is_trusted(access.domain))
        {
            let writer = write.domain;
            let Some(shared) = overlap(analysis, domain, &accesses, write) else {
                continue;
            };
            let shown = shorten(analysis, shared);
            if proof.reaches(writer) && !command.may_run(shared) {
                claim.basis.push(format!(
                    "trusts `{name}` to take only data from `{shown}`, which `{writer}` writes"
                ));
            } else {
                let deed =
                    format!("put code or settings in `{shown}`, which the trusted `{name}` reads");
                let help = "give the trusted domain its input through a pipe, or as single files from where the data comes";
                doubt(claim, writer, &deed, write.span, help);
            }
        }
        if let (true, Feed::Pipe(writers)) = (command.runs_stdin, &domain.streams().stdin) {
            for writer in writers.iter().filter(|writer| !is_trusted(writer)) {
                let deed = format!("pipe code to the trusted `{name}`");
                doubt(
                    claim,
                    writer,
                    &deed,
                    domain.stated().exec.span,
                    "give it a script of its own",
                );
            }
        }
    }
}

/// A path that `write` covers and that `reader` can read, by a grant or as part of the system set.
fn overlap<'a>(
    analysis: &'a Analysis,
    reader: DomainView<'a>,
    accesses: &[FileAccess<'a>],
    write: &FileAccess<'a>,
) -> Option<&'a Path> {
    let inner = |read: &'a Path| match read.starts_with(write.path) {
        true => Some(read),
        false => write.path.starts_with(read).then_some(write.path),
    };
    let is_read = |access: &FileAccess<'_>| access.reads && access.domain == reader.name();
    // `except` may take the path out of either grant.
    let is_in_both = |path: &&Path| {
        let covering = analysis.file_accesses(Some(path));
        covering.iter().any(is_read)
            && covering
                .iter()
                .any(|access| access.writes && access.domain == write.domain)
    };
    let granted = accesses
        .iter()
        .filter(|access| is_read(access))
        .filter_map(|read| inner(read.path));
    let system = analysis
        .layout()
        .system
        .iter()
        .filter(|_| reader.stated().has_system());
    let stored = system.filter(|path| {
        !["/proc", "/sys", "/dev"]
            .iter()
            .any(|top| path.starts_with(top))
    });
    let all = granted
        .filter(is_in_both)
        .chain(stored.filter_map(|path| inner(path)));
    // A folder says more than a file.
    all.min_by_key(|path| path.is_file())
}

/// Has the claim assume that `writer` does not do what the policy at `span` lets it.
pub(super) fn doubt(claim: &mut Claim, writer: &str, deed: &str, span: Span, help: &str) {
    let warning = Diagnostic::warning(format!("`{writer}` can {deed}"))
        .at(span, "this lets it")
        .at(claim.never.declared.span, "which would undo this claim")
        .help(help);
    claim.assume(format!("that `{writer}` does not {deed}"), Some(warning));
}
