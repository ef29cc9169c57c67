//! `difc keygen`, `sign` and `verify`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ValueHint::FilePath;
use difc_monitor::Error;
use difc_monitor::signing::{self, IssuerKey, Report};
use difc_policy::{Diagnostic, Source};
use serde_json::json;

use crate::load::Settings;
use crate::output::{self, Text};

#[derive(Debug, clap::Args)]
pub struct Keygen {
    /// The file to create for the private key
    #[arg(value_hint = FilePath)]
    key: PathBuf,
}

#[derive(Debug, clap::Args)]
pub struct Sign {
    /// The policy that describes the program
    #[arg(value_hint = FilePath)]
    policy: PathBuf,
    /// The domain whose program, entries and limits are signed
    domain: String,
    /// The private key, from `difc keygen`
    #[arg(long, value_name = "FILE", value_hint = FilePath)]
    key: PathBuf,
    /// The program to measure, which a domain with exec = "self" needs
    #[arg(long, value_name = "FILE", value_hint = FilePath)]
    program: Option<PathBuf>,
    /// Where to write the report, or - to print it [default: the domain's `report`]
    #[arg(short, long, value_name = "FILE", value_hint = FilePath)]
    output: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Debug, clap::Args)]
pub struct Verify {
    /// The report
    #[arg(value_hint = FilePath)]
    report: PathBuf,
    /// The public key that has to have signed it
    #[arg(long, value_name = "ed25519:KEY")]
    issuer: String,
    /// The program that it has to describe
    #[arg(long, value_name = "FILE", value_hint = FilePath)]
    program: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// A failure that has been reported.
pub struct Failed;

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        output::report(error.diagnostics(), error.text());
        Self
    }
}

impl From<Diagnostic> for Failed {
    fn from(problem: Diagnostic) -> Self {
        output::report(&problem.into(), &Source::none());
        Self
    }
}

/// `Ok` says whether the result could be printed.
pub fn status(outcome: Result<bool, Failed>) -> ExitCode {
    ExitCode::from(u8::from(!matches!(outcome, Ok(true))))
}

pub fn keygen(args: &Keygen) -> Result<bool, Failed> {
    let key = IssuerKey::generate()?;
    key.save(&args.key)?;
    Ok(output::print(key.public()))
}

pub fn sign(args: &Sign) -> Result<bool, Failed> {
    let key = IssuerKey::load(&args.key)?;
    let application = args.settings.load(&args.policy)?;
    let analysis = application.analysis();
    let stated = analysis.domain(&args.domain).map(|domain| domain.stated());
    if args.program.is_none() && stated.is_some_and(|it| *it.exec == difc_policy::Exec::HostBinary)
    {
        let problem = Diagnostic::error(format!("`{}` runs its host's binary", args.domain));
        return Err(problem.help("name that binary with `--program`").into());
    }
    let text = key.sign(&application, &args.domain, args.program.as_deref())?;
    let named = stated.and_then(|domain| analysis.layout().real(domain.report.as_ref()?));
    match args.output.as_deref().or(named) {
        Some(path) if path != Path::new("-") => replace(path, &text).map(|()| true),
        _ => Ok(output::print(text.trim_end())),
    }
}

/// Writes a report, unless that would destroy a file that is not one, such as the key.
fn replace(path: &Path, text: &str) -> Result<(), Failed> {
    let shown = path.display();
    let is_taken = path.metadata().is_ok_and(|file| file.len() > 0);
    if is_taken && signing::verify_file(path).is_err() {
        let problem = Diagnostic::error(format!("`{shown}` exists, and is not a valid report"));
        return Err(problem
            .help("remove it, or name another file with `--output`")
            .into());
    }
    difc_monitor::write_file(path, text.as_bytes())
        .map_err(|error| Diagnostic::error(format!("cannot write `{shown}`: {error}")).into())
}

pub fn verify(args: &Verify) -> Result<bool, Failed> {
    let (report, shown) = (signing::verify_file(&args.report)?, args.report.display());
    if !report.issuer.eq_ignore_ascii_case(&args.issuer) {
        let problem = Diagnostic::error(format!("`{shown}` was signed by another issuer"));
        return Err(problem.note(format!("its key is {}", report.issuer)).into());
    }
    if let Some(program) = &args.program
        && signing::sha256(program)? != report.sha256
    {
        let program = program.display();
        return Err(Diagnostic::error(format!(
            "`{program}` is not the program that `{shown}` describes"
        ))
        .into());
    }
    Ok(show(&report, args.json))
}

fn show(report: &Report, as_json: bool) -> bool {
    let Report {
        name,
        sha256,
        entries,
        compute,
        limits,
        issuer,
        ..
    } = report;
    if as_json {
        return output::json(json!({
            "name": name, "sha256": sha256, "entries": entries,
            "compute": compute, "limits": limits, "issuer": issuer,
        }));
    }
    let mut text = Text::default();
    text.line(format_args!("`{name}`, signed by {issuer}"));
    text.line(format_args!("SHA-256 {sha256}"));
    text.section("Entries", entries);
    let limits = limits.iter().map(|(name, most)| format!("{name} = {most}"));
    text.section(
        "Limits",
        limits.chain(compute.then(|| "syscalls = compute".into())),
    );
    text.print()
}
