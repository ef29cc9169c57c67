//! Says why an instance could not be started.

use std::path::Path;

use difc_keeper::child::{Failure, Step};
use nix::errno::Errno;

use crate::error::{Error, ErrorKind, reason};
use crate::sandbox::Sandbox;
use crate::sys::script::Script;
use crate::view;

pub(super) fn explain(
    Failure { step, errno }: Failure,
    sandbox: &Sandbox,
    program: &Path,
    view: Option<&Script>,
) -> Error {
    let (domain, errno) = (sandbox.domain(), Errno::from_raw(errno.into_raw()));
    let run = format!("run `{}`", program.display());
    let cwd = sandbox
        .cwd
        .as_ref()
        .map_or(&domain.command.cwd, |folder| &folder.real);
    let could_not = view.and_then(Script::failed_to);
    let (kind, what, help) = match (step, errno) {
        // Process 1 and the first process are each made in new namespaces.
        (Step::Namespaces | Step::View | Step::Process, _)
            if view.is_some()
                && let Err(refusal) = view::probe() =>
        {
            let message = format!(
                "domain `{}` cannot have a private view: {}",
                domain.name.value, refusal.message
            );
            return Error {
                message,
                origin: domain.name.span,
                ..refusal
            };
        }
        (Step::View, _) => (
            ErrorKind::System,
            format!("{} for its view", could_not.unwrap_or_default()),
            match errno {
                Errno::ESTALE | Errno::ENOENT => {
                    Some("it was replaced or removed after the run had started")
                }
                Errno::EACCES => Some(
                    "a view is built without root's powers, so this user has to be able to search every folder above that",
                ),
                _ => None,
            },
        ),
        (Step::Namespaces, _) => (ErrorKind::System, "get its namespaces".into(), None),
        (_, Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM) | (Step::Process, _) => {
            (ErrorKind::System, "be started".into(), None)
        }
        (Step::Scratch, _) => (
            ErrorKind::System,
            "get its scratch folder".into(),
            Some("set TMPDIR to a folder that can be written"),
        ),
        (Step::Folder, _) => (
            ErrorKind::System,
            format!("enter `{}`", cwd.display()),
            None,
        ),
        (Step::Limits, _) => (ErrorKind::Unsupported, "be given its limits".into(), None),
        (Step::Descriptors, _) => (ErrorKind::System, "get its descriptors".into(), None),
        (Step::Capabilities, _) => (
            ErrorKind::Unsupported,
            "give up its capabilities".into(),
            None,
        ),
        (Step::Landlock, _) => (
            ErrorKind::Unsupported,
            "be confined by Landlock".into(),
            None,
        ),
        (Step::Scope, _) => (
            ErrorKind::Unsupported,
            "be kept from signalling other processes".into(),
            Some("this kernel's Landlock reports the scope for signals, and does not enforce it"),
        ),
        (Step::Seccomp, Errno::EBUSY) => (
            ErrorKind::Unsupported,
            "get the seccomp listener that `listen`, addresses and tracing need".into(),
            Some("a process can have only one, and whatever confines difc has taken it"),
        ),
        (Step::Seccomp, _) => (
            ErrorKind::Unsupported,
            "be confined by seccomp".into(),
            None,
        ),
        (Step::Exec, Errno::ENOENT) => (
            ErrorKind::NotFound,
            run,
            Some("its loader or interpreter is missing"),
        ),
        (Step::Exec, Errno::ENOEXEC) => (
            ErrorKind::NotExecutable,
            run,
            Some("a script has to start with a line such as `#!/bin/sh`"),
        ),
        (Step::Exec, Errno::EACCES) => (
            ErrorKind::NotExecutable,
            run,
            Some(
                "a domain has no capabilities, so even root's must be allowed by each file's mode",
            ),
        ),
        (Step::Exec, _) => (ErrorKind::NotExecutable, run, None),
    };
    let message = format!(
        "domain `{}` cannot {what}: {}",
        domain.name.value,
        reason(errno)
    );
    Error {
        kind,
        message,
        help,
        origin: domain.name.span,
    }
}
