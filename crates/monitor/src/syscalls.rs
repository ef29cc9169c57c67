//! Mistakes in a domain's `syscalls`, which only the sandbox's table of calls can show.

use difc_policy::{Diagnostic, Domain, Name};
use difc_sandbox::confine::calls::{self, Named};
use difc_sandbox::confine::filter::Filter;
use syscalls::Sysno;

pub(crate) fn mistakes(domain: &Domain) -> impl Iterator<Item = Diagnostic> {
    let allowed = domain
        .syscalls
        .allow
        .iter()
        .filter_map(|name| mistake(name, true));
    allowed.chain(
        domain
            .syscalls
            .deny
            .iter()
            .filter_map(|name| mistake(name, false)),
    )
}

fn mistake(name: &Name, is_allowed: bool) -> Option<Diagnostic> {
    let problem = match calls::lookup(name) {
        Named::Call(call) if is_allowed && !Filter::can_allow(call) => {
            Diagnostic::error(format!("`{}` cannot be allowed", name.value)).help(
                "confinement rests on difc's own rule for this call; files and ports have grants",
            )
        }
        Named::Call(_) | Named::Elsewhere => return None,
        Named::Unknown => Diagnostic::error(format!("unknown system call `{}`", name.value))
            .help("use the kernel's name for it, as `strace` prints it")
            .suggest(name, Sysno::iter().map(|call| call.name())),
    };
    Some(problem.at(name.span, ""))
}
