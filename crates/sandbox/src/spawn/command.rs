//! An instance's arguments and environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use difc_core::spec::{CERTIFICATES, Hint, SCRATCH, Variable};

use super::launch::Launch;
use crate::sandbox::Sandbox;

/// The arguments, and each variable as `NAME=VALUE`.
pub(super) fn build(
    sandbox: &Sandbox,
    launch: &Launch<'_>,
    scratch: Option<&Path>,
) -> (Vec<OsString>, Vec<OsString>) {
    let (command, params, launchers) = (
        &sandbox.domain().command,
        &sandbox.params,
        sandbox.launchers_env(),
    );
    let mut args = Vec::from_iter(
        command
            .args
            .iter()
            .map(|arg| params.apply(arg))
            .chain(launch.args.iter().cloned()),
    );
    let mut env = BTreeMap::<OsString, OsString>::new();
    for variable in &command.env {
        match variable {
            Variable::Set(name, value) => env.extend([(name.clone(), params.apply(value))]),
            Variable::Pass(name) => env.extend(
                launchers
                    .get(name)
                    .map(|value| (name.clone(), value.clone())),
            ),
            Variable::PassAll(prefix) => {
                let matching = launchers
                    .iter()
                    .filter(|(name, _)| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
                env.extend(matching.map(|(name, value)| (name.clone(), value.clone())));
            }
            Variable::Scratch(name) => env.extend(scratch.map(|path| (name.into(), path.into()))),
        }
    }

    let certificates = launch
        .certificates
        .map(|folder| folder.real.to_string_lossy())
        .unwrap_or_default();
    let filled = |text: &str| text.replace(CERTIFICATES, &certificates);
    // `env` runs its first argument, and with none it runs nothing that could need a hint.
    let program = usize::from(
        args.first()
            .is_some_and(|first| Path::new(first).ends_with("env")),
    );
    for hint in command
        .hints
        .iter()
        .rev()
        .take(if program < args.len() { usize::MAX } else { 0 })
    {
        let (name, words) = match hint {
            Hint::Default(name, value) => {
                env.entry(name.into())
                    .or_insert_with(|| filled(value).into());
                continue;
            }
            Hint::Arguments {
                program: name,
                words,
                ..
            } if Path::new(&args[program]).ends_with(name) => {
                let expand = |word: &String| match word.split_once(SCRATCH).zip(scratch) {
                    Some(((before, after), scratch)) => {
                        OsString::from_iter([before.as_ref(), scratch.as_os_str(), after.as_ref()])
                    }
                    None => word.into(),
                };
                args.splice(program + 1..program + 1, words.iter().map(expand));
                continue;
            }
            Hint::Arguments {
                variable: Some(name),
                words,
                ..
            } if !words.is_empty() => (name, words.join(" ")),
            Hint::Arguments { .. } => continue,
            Hint::Options(name, words) => (name, filled(words)),
        };
        let all = Vec::from_iter(
            [words.into()]
                .into_iter()
                .chain(env.remove(OsStr::new(name))),
        );
        env.insert(name.into(), all.join(OsStr::new(" ")));
    }
    env.extend(
        launch
            .env
            .iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    let env = env
        .into_iter()
        .map(|(name, value)| [name, value].join(OsStr::new("=")));
    (args, env.collect())
}
