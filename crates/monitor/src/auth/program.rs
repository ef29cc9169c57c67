//! A program that decides by its exit status. It is trusted, and runs unconfined.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use difc_policy::{Diagnostic, PathRole, Policy, Span, Spanned};
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::Pid;

use crate::children::OwnChild;
use crate::error::reason;
use crate::resolve::Resolution;
use difc_broker::AuthRequest;
use difc_sandbox::sys::process;
use difc_sandbox::sys::signals::tie_to_thread;

/// Long enough for a person to answer a prompt.
const PATIENCE_MILLIS: u16 = 60_000;

#[derive(Debug)]
pub(crate) struct Program {
    path: PathBuf,
    args: Vec<OsString>,
    folder: PathBuf,
}

impl Program {
    /// Finds the program, and makes sure that no domain could put code of its own in its place.
    pub(super) fn new(
        words: &[Spanned<OsString>],
        policy: &Policy,
        resolution: &Resolution,
    ) -> Result<Self, Diagnostic> {
        let (name, args) = words
            .split_first()
            .ok_or_else(|| Diagnostic::error("this `auth` names no program"))?;
        let found = resolution
            .find_program(name)
            .map_err(|problem| problem.at(name.span, ""))?;
        let folder = &resolution.folder;

        // Interpreters load code from their arguments, and from the folder that they run in.
        let files = found.resolved.iter().cloned();
        let own = files.chain([crate::resolve::resolved(folder, &folder.real)]);
        let named = args
            .iter()
            .filter_map(|arg| Some((resolution.existing(arg)?, arg.span)));
        let sources = own.map(|file| (file, name.span)).chain(named);
        let paths = sources.flat_map(|(file, span)| {
            let paths = file.links.into_iter().chain([file.real]);
            paths.map(move |path| (path, span))
        });
        forbid_writers(paths, policy, resolution)?;
        Ok(Self {
            path: folder.real.join(&found.path),
            args: args.iter().map(|arg| arg.value.clone()).collect(),
            folder: folder.real.clone(),
        })
    }

    pub(super) fn decide(&self, request: &AuthRequest) -> Result<(), String> {
        let shown = self.path.display();
        match self.run(request) {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("`{shown}` ended with {status}")),
            Err(error) => Err(format!("cannot run `{shown}`: {}", reason(error))),
        }
    }

    fn run(&self, request: &AuthRequest) -> io::Result<std::process::ExitStatus> {
        // Filled first, so that a program that does not read causes no wait and no SIGPIPE.
        let (input, mut secret) = io::pipe()?;
        secret.write_all(&request.secret)?;
        drop(secret);
        let mut command = Command::new(&self.path);
        tie_to_thread(&mut command)
            .args(&self.args)
            .current_dir(&self.folder)
            .env("DIFC_AUTH_CALLER", &request.caller)
            .env(
                "DIFC_AUTH_ENTRY",
                format!("{}.{}", request.domain, request.entry),
            )
            .env("DIFC_AUTH_LEVEL", &request.level)
            .env("DIFC_AUTH_USER", &request.user)
            .stdin(input)
            .stdout(Stdio::null());
        let OwnChild(child) = &mut OwnChild::spawn(&mut command)?;
        let ended = process::open(Pid::from_raw(child.id().cast_signed())).and_then(|pidfd| {
            poll(
                &mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)],
                PATIENCE_MILLIS,
            )
        });
        if ended != Ok(1) {
            child.kill()?;
        }
        child.wait()
    }
}

pub(super) fn forbid_writers(
    mut paths: impl Iterator<Item = (PathBuf, Span)>,
    policy: &Policy,
    resolution: &Resolution,
) -> Result<(), Diagnostic> {
    let mut written = policy.paths();
    written.retain(|named| {
        matches!(
            named.role,
            PathRole::Write | PathRole::Output | PathRole::Region | PathRole::Tenants
        )
    });
    paths.try_for_each(|(path, span)| {
        let real = |named| resolution.layout.real(named);
        let covering = written
            .iter()
            .find(|named| real(named.path).is_some_and(|real| path.starts_with(real)));
        covering.map_or(Ok(()), |grant| {
            Err(Diagnostic::error("a domain could change what this `auth` runs")
                .at(span, format!("this depends on `{}`", path.display()))
                .at(grant.span, "which can be written through this")
                .help("an `auth` runs unconfined, so keep its files and the policy out of write grants"))
        })
    })
}
