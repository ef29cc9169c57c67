//! How the time and the memory of each analysis command grow with its input and its output, up to
//! the stated limits. It prints tables in Markdown. `DIFC=PATH` measures another build.

#![expect(clippy::unwrap_used, reason = "a benchmark")]

#[path = "../../../tests/growth.rs"]
mod policies;

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use self::policies::{dense, of_every_kind, widened};

/// The CPU time, the peak memory and the size of the output of `difc ARGS`.
fn measure(folder: &Path, args: &str) -> String {
    let difc = std::env::var_os("DIFC").unwrap_or(env!("CARGO_BIN_EXE_difc").into());
    let mut child = Command::new("time")
        .args(["--quiet", "--output=usage", "--format=%U %S %M"])
        .args(["prlimit", "--core=0", "--cpu=60", "--as=4000000000"])
        .arg(difc)
        .args(args.split(' '))
        .current_dir(folder)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let printed = io::copy(&mut child.stdout.take().unwrap(), &mut io::sink()).unwrap();
    let status = child.wait().unwrap();
    if !matches!(status.code(), Some(0 | 1)) || printed == 0 {
        return format!("failed, {status}");
    }
    let usage = fs::read_to_string(folder.join("usage")).unwrap();
    let usage = Vec::from_iter(
        usage
            .split_whitespace()
            .map(|it| it.parse::<f64>().unwrap()),
    );
    let (seconds, peak) = (usage[0] + usage[1], usage[2] / 1024.0);
    format!(
        "{seconds:.2} s, {peak:.0} MiB; {:.1} MB out",
        printed as f64 / 1e6
    )
}

/// A row for each command, and a column for each case: its title, its policy and the folders of that.
fn table(commands: &[&str], cases: &[(String, String, Vec<String>)]) {
    let mut rows = Vec::from_iter(commands.iter().map(|it| format!("| `{it}` |")));
    for (_, policy, folders) in cases {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        folders
            .iter()
            .for_each(|it| fs::create_dir_all(root.join(it)).unwrap());
        fs::write(root.join("app"), policy).unwrap();
        fs::write(root.join("wider"), widened(policy)).unwrap();
        for (row, command) in rows.iter_mut().zip(commands) {
            *row += &format!(" {} |", measure(root, command));
        }
    }
    let titles = String::from_iter(cases.iter().map(|(title, ..)| format!(" {title} |")));
    println!(
        "| |{titles}\n|---|{}\n{}\n",
        "---|".repeat(cases.len()),
        rows.join("\n")
    );
}

fn main() {
    let common = [
        "check app",
        "check --format html app",
        "matrix app",
        "graph app",
        "graph --format dot app",
    ];
    let of_size = |size| {
        let (policy, folders) = of_every_kind(size);
        (format!("n = {size}"), policy, folders)
    };
    let more = [
        "explain app idle read file:tagged",
        "flows app file:secret terminal",
        "diff app wider",
    ];
    table(
        &[&common[..], &more].concat(),
        &[250, 1_000, 4_000].map(of_size),
    );

    let shared = |domains| {
        let regions = 10 * domains;
        (
            format!("{domains} domains, {regions} regions"),
            dense(domains, regions),
            Vec::new(),
        )
    };
    let more = [
        "explain app d0 read region:r0",
        "flows app d0 d1",
        "diff app app",
    ];
    table(
        &[&common[..], &more].concat(),
        &[100, 300, 1_000].map(shared),
    );
}
