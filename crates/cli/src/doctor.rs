//! `difc doctor`.

use std::process::ExitCode;

use difc_monitor::{KernelFeature, examine_kernel};
use difc_policy::{Diagnostic, Source};
use serde_json::json;

use crate::output;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the AppArmor profile that lets this program have private views
    #[arg(long, conflicts_with = "json")]
    apparmor: bool,
}

fn print_profile() -> ExitCode {
    let program = std::env::current_exe().ok();
    // AppArmor takes a path for a pattern, even in quotes.
    let is_literal =
        |path: &&str| !path.contains(|c: char| c.is_control() || "\"\\*?[]{}@^".contains(c));
    let Some(path) = program
        .as_deref()
        .and_then(|path| path.to_str())
        .filter(is_literal)
    else {
        let problem = Diagnostic::error("a profile cannot name the path of this program")
            .help("install it as /usr/local/bin/difc");
        output::report(&problem.into(), &Source::none());
        return ExitCode::FAILURE;
    };
    let profile = include_str!("apparmor.profile").replace("/usr/local/bin/difc", path);
    ExitCode::from(u8::from(!output::print(format_args!(
        "{}",
        profile.trim_end()
    ))))
}

pub fn run(args: &Args) -> ExitCode {
    if args.apparmor {
        return print_profile();
    }
    let findings = examine_kernel();
    let usable = findings
        .iter()
        .all(|finding| finding.available || !finding.required);
    let printed = if args.json {
        let features = findings.iter().map(|KernelFeature { name, available, required, detail, .. }| {
            json!({ "name": name, "available": available, "required": required, "detail": detail })
        });
        output::print(format_args!(
            "{:#}",
            json!({ "usable": usable, "features": Vec::from_iter(features) })
        ))
    } else {
        let verdict = if usable { "can" } else { "cannot" };
        let lines: String = findings.iter().map(line).collect();
        output::print(format_args!(
            "{lines}\ndifc {verdict} confine programs here."
        ))
    };
    if usable && printed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn line(finding: &KernelFeature) -> String {
    let state = match (finding.available, finding.required) {
        (true, _) => "ok",
        (false, false) => "limited",
        (false, true) => "MISSING",
    };
    format!("{state:<8} {:<18} {}\n", finding.name, finding.detail)
}
