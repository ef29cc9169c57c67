//! The flags that stand for the keys of one domain, for `run` and `shell`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use difc_policy::{
    Address, Diagnostic, Domain, Exec, HttpRule, Limits, Name, PRESETS, PathGrant, Policy, Secret,
    SecretSource, Spanned,
};

#[derive(Debug, Args)]
pub struct Grants {
    /// Allow reading and running a file, or all beneath a folder
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Allow reading, creating, changing, renaming and removing there
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Allow connecting to HOST:PORT, to *.NAME:PORT, to ADDRESS/BITS:PORT, to unix:PATH, or to a TCP port on any host
    #[arg(long, value_name = "ADDRESS", value_parser = parse::<Address>)]
    connect: Vec<Address>,
    /// Allow listening on HOST:PORT, on unix:PATH, or on a TCP port
    #[arg(long, value_name = "ADDRESS", value_parser = parse::<Address>)]
    listen: Vec<Address>,
    /// Allow what a toolchain needs, wherever it is installed
    #[arg(long = "use", value_name = "TOOLCHAIN", value_delimiter = ',', value_parser = PRESETS)]
    uses: Vec<String>,
    /// Pass on an environment variable
    #[arg(long, value_name = "NAME")]
    pass_env: Vec<OsString>,
    /// Set an environment variable, such as a dummy key that a program insists on
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Limit what it may use: memory, total_memory, cpu, total_cpu, wall, disk, file_size, files or processes
    #[arg(long, value_name = "KEY=VALUE", value_parser = limit)]
    limit: Vec<String>,
}

#[derive(Debug, Args)]
struct RequestFlags {
    /// Allow HTTP requests beneath a URL, through a gateway: '[GET,POST ]https://HOST/PATH/'
    #[arg(long, value_name = "RULE", value_parser = rule)]
    http: Vec<HttpRule>,
    /// Have the gateway set a header in the requests of the --http before it: 'Authorization: Bearer ${secret:NAME}'
    #[arg(long, value_name = "HEADER")]
    header: Vec<String>,
    /// Trust only the authorities in this PEM file for the server of the --http before it
    #[arg(long, value_name = "FILE")]
    ca: Vec<PathBuf>,
    /// Name a value for --header, which the command never gets: NAME=env:VARIABLE or NAME=file:PATH
    #[arg(long, value_name = "NAME=SOURCE")]
    secret: Vec<String>,
}

/// Those flags, each with the `--http` that it follows.
#[derive(Debug)]
pub struct Requests {
    rules: Vec<HttpRule>,
    secrets: Vec<Secret>,
}

fn parse<T: std::str::FromStr<Err = Diagnostic>>(text: &str) -> Result<T, String> {
    text.parse()
        .map_err(|error: Diagnostic| error.help.unwrap_or(error.message))
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn limit(text: &str) -> Result<String, String> {
    match Limits::default().with(text) {
        Ok(_) => Ok(text.into()),
        Err(error) => Err(Vec::from_iter([error.message].into_iter().chain(error.help)).join("; ")),
    }
}

fn rule(text: &str) -> Result<HttpRule, String> {
    let (methods, url) = text
        .trim()
        .rsplit_once(' ')
        .map_or((None, text.trim()), |(methods, url)| (Some(methods), url));
    let mut rule = HttpRule::new(parse(url)?);
    rule.methods = methods.map(|list| {
        list.split([',', ' '])
            .filter(|it| !it.is_empty())
            .map(Name::from)
            .collect()
    });
    Ok(rule)
}

/// No error here quotes its argument, in which a user may have put the secret itself.
fn secret(text: &str) -> Option<Secret> {
    let (name, source) = text.split_once('=')?;
    let source = match source.split_once(':')? {
        ("env", variable) => SecretSource::Env(variable.into()),
        ("file", path) => SecretSource::File(std::path::absolute(path).ok()?),
        _ => return None,
    };
    Some(Secret::new(name, source))
}

impl FromArgMatches for Requests {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let RequestFlags {
            http: mut rules,
            header,
            ca,
            secret: secrets,
        } = RequestFlags::from_arg_matches(matches)?;
        let wrong =
            |message: &str| clap::Error::raw(ErrorKind::ValueValidation, format!("{message}\n"));
        let positions = |flag: &str| matches.indices_of(flag).into_iter().flatten();
        let owner = |at: usize| {
            let earlier = positions("http").filter(|rule| *rule < at).count();
            earlier
                .checked_sub(1)
                .ok_or_else(|| wrong("--header and --ca come after the --http that they are for"))
        };
        for (text, at) in header.iter().zip(positions("header")) {
            let (name, value) = text
                .split_once(':')
                .ok_or_else(|| wrong("--header takes 'NAME: VALUE'"))?;
            rules[owner(at)?]
                .headers
                .push((name.trim().into(), value.trim().into()));
        }
        for (file, at) in ca.iter().zip(positions("ca")) {
            rules[owner(at)?].ca = Some(std::path::absolute(file)?.into());
        }
        let secrets = secrets
            .iter()
            .map(|text| secret(text))
            .collect::<Option<_>>();
        Ok(Self {
            rules,
            secrets: secrets
                .ok_or_else(|| wrong("--secret takes NAME=env:VARIABLE or NAME=file:PATH"))?,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl Args for Requests {
    fn augment_args(command: Command) -> Command {
        RequestFlags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        RequestFlags::augment_args_for_update(command)
    }
}

impl Grants {
    /// A policy of one domain, which is its `main`.
    pub fn into_policy(self, requests: Requests, name: &str, command: Vec<OsString>) -> Policy {
        let paths = |paths: Vec<PathBuf>| paths.into_iter().map(PathGrant::new).collect();
        let mut domain = Domain::new(name, Exec::command(command));
        (domain.read, domain.write) = (paths(self.read), paths(self.write));
        domain.connect = self.connect.into_iter().map(Spanned::new).collect();
        domain.listen = self.listen.into_iter().map(Spanned::new).collect();
        domain.uses = self.uses.into_iter().map(Spanned::new).collect();
        domain.pass_env = self.pass_env.into_iter().map(Spanned::new).collect();
        domain.env = self
            .env
            .into_iter()
            .map(|(name, value)| (Spanned::new(name), Spanned::new(value)))
            .collect();
        domain.http = requests.rules;
        for setting in &self.limit {
            // The parser of the flag has accepted it.
            domain.limits = domain.limits.with(setting).unwrap_or(domain.limits);
        }
        let mut policy = Policy::single(domain);
        policy.secrets = requests.secrets;
        policy
    }
}
