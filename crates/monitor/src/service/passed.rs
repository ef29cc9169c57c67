//! The descriptors that the launcher was started with, for the domains whose `fds` name them.

use std::collections::HashMap;
use std::env;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use difc_core::spec::{Domain, Resource, Spec, Stream};
use difc_policy::Diagnostic;

use crate::error::{Error, ErrorKind};
use difc_sandbox::deferred_close;
use difc_sandbox::kernel::{Kernel, steerable_unix_socket};

use difc_sandbox::sys::process;

/// Where systemd's sockets begin.
const FIRST_SOCKET: RawFd = 3;

#[derive(Debug, Default)]
pub(crate) struct Passed {
    /// By the domain's position, each with its number there.
    held: HashMap<usize, Vec<(RawFd, OwnedFd)>>,
    /// The launcher's numbers for them.
    pub originals: Vec<RawFd>,
}

/// The names of the sockets that systemd gave this very process, in their order.
fn activated() -> Vec<String> {
    let number = |name: &str| env::var(name).ok()?.parse::<u32>().ok();
    let count = number("LISTEN_FDS").filter(|_| number("LISTEN_PID") == Some(std::process::id()));
    let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
    let names = names
        .split_terminator(':')
        .chain(std::iter::repeat("unknown"));
    let count = count.unwrap_or(0).min(u16::MAX.into());
    names.take(count as usize).map(Into::into).collect()
}

impl Passed {
    /// Those that were `kept` for a policy that proves nothing may be anything, systemd's sockets included.
    pub(crate) fn take(spec: &Spec, kept: &[RawFd], kernel: Kernel) -> Result<Self, Error> {
        let mut this = Self::default();
        for (position, domain) in spec.domains.iter().enumerate() {
            for grant in &domain.grants {
                let (number, name) = match &grant.resource {
                    Resource::Descriptor(number, Stream::Inherited) => (*number, None),
                    Resource::Descriptor(number, Stream::Systemd(name)) => {
                        (*number, Some(name.as_str()))
                    }
                    _ => continue,
                };
                let refuse = |problem: Diagnostic| {
                    Error::new(ErrorKind::System, problem.at(grant.origin, ""))
                };
                let original = if kept.contains(&number) {
                    number
                } else {
                    original(domain, number, name, &activated()).map_err(refuse)?
                };
                let copy = copy(original, kernel).map_err(refuse)?;
                this.held.entry(position).or_default().push((number, copy));
                this.originals.push(original);
            }
        }
        Ok(this)
    }

    pub(crate) fn of(&self, domain: usize) -> impl Iterator<Item = (RawFd, BorrowedFd<'_>)> {
        let held = self.held.get(&domain).into_iter().flatten();
        held.map(|(number, fd)| (*number, fd.as_fd()))
    }

    /// Closes those of the other domains, so that their peers can see the end.
    pub(crate) fn keep_for(&mut self, is_kept: impl Fn(usize) -> bool) {
        let others = self.held.extract_if(|domain, _| !is_kept(*domain));
        others.for_each(deferred_close::close);
    }
}

/// The launcher's number for what a domain gets as `number`.
fn original(
    domain: &Domain,
    number: RawFd,
    name: Option<&str>,
    sockets: &[String],
) -> Result<RawFd, Diagnostic> {
    let mut numbered = (FIRST_SOCKET..).zip(sockets);
    let Some(name) = name else {
        // The analysis would not know that it is the network.
        return numbered
            .find(|(other, _)| *other == number)
            .map_or(Ok(number), |(_, name)| {
                Err(
                    Diagnostic::error(format!("descriptor {number} is a socket from systemd"))
                        .help(format!("write \"systemd:{name}\"")),
                )
            });
    };
    // A unit with several addresses passes a socket for each, all under one name.
    let given = Vec::from_iter(
        numbered
            .filter(|(_, other)| *other == name)
            .map(|(fd, _)| fd),
    );
    let wanted = Vec::from_iter(
        domain
            .streams()
            .filter(|(_, stream)| matches!(stream, Stream::Systemd(other) if other == name)),
    );
    if given.len() == wanted.len() {
        return Ok(given[wanted.iter().filter(|(other, _)| *other < number).count()]);
    }
    let missing = Diagnostic::error(format!("systemd passed no socket named `{name}`"));
    Err(if sockets.is_empty() {
        missing.help("start difc from a socket unit, which sets LISTEN_FDS and LISTEN_PID")
    } else if given.is_empty() {
        missing.help(format!(
            "it passed `{}`; a socket unit's `FileDescriptorName` sets the name",
            sockets.join("`, `")
        ))
    } else {
        Diagnostic::error(format!(
            "the number of sockets named `{name}` is {}",
            given.len()
        ))
        .help("list the name once for each, under a descriptor of its own")
    })
}

fn copy(original: RawFd, kernel: Kernel) -> Result<OwnedFd, Diagnostic> {
    let copy = process::inherited_descriptor(original).map_err(|_| {
        Diagnostic::error(format!("difc did not inherit descriptor {original}")).help(format!(
            "open it without close-on-exec, as `{original}<file` does in a shell"
        ))
    })?;
    if let Some(what) =
        steerable_unix_socket(copy.as_fd()).filter(|_| !kernel.limits_unix_sockets())
    {
        return Err(
            Diagnostic::error(format!("descriptor {original} is {what}"))
                .note("before Landlock ABI 9, it could send to any socket of the user's"),
        );
    }
    Ok(copy)
}
