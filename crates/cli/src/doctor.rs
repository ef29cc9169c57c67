//! `difc doctor`.

use std::process::ExitCode;

use difc_monitor::{KernelFeature, examine_kernel};
use serde_json::json;

use crate::output;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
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
