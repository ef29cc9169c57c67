//! The arguments of every command that takes a policy.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use difc_monitor::{Application, Error};
use difc_policy::Vars;

#[derive(Debug, clap::Args)]
pub struct Settings {
    /// Give a variable of [vars] another value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(assignment))]
    set: Vec<(String, OsString)>,
}

fn assignment(text: OsString) -> Result<(String, OsString), &'static str> {
    let mut halves = text
        .as_bytes()
        .splitn(2, |&byte| byte == b'=')
        .map(OsStr::from_bytes);
    let (name, value) = halves
        .next()
        .zip(halves.next())
        .ok_or("expected NAME=VALUE")?;
    Ok((name.to_string_lossy().into_owned(), value.to_owned()))
}

impl Settings {
    /// Reads, resolves and checks a policy.
    pub fn load(&self, policy: &Path) -> Result<Application, Error> {
        let mut vars = Vars::new();
        for (name, value) in &self.set {
            vars.set(name, value);
        }
        Application::load(policy, &vars)
    }
}

/// A policy file and its settings.
#[derive(Debug, clap::Args)]
pub struct PolicyArgs {
    /// The policy file
    #[arg(value_name = "POLICY", value_hint = clap::ValueHint::FilePath)]
    pub path: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
}

impl PolicyArgs {
    pub fn load(&self) -> Result<Application, Error> {
        self.settings.load(&self.path)
    }
}
