//! Mistakes that show without labels or a file system. They apply to a policy built in code too.

use std::collections::HashSet;
use std::ffi::OsStr;

use crate::diagnostic::quoted;
use crate::{
    Auth, Diagnostic, Diagnostics, Domain, Entry, Exec, MAX_DOMAINS, MAX_REGIONS, Never, Output,
    PRESETS, Policy, Recycle, Region, Selector, Span, Spanned, SyscallBase,
};

/// Sizes become file offsets, which are signed.
const MAX_SIZE: u64 = i64::MAX.unsigned_abs();

/// The stated limits. Past them nothing else is looked at.
pub(super) fn limits(policy: &Policy) -> Result<(), Diagnostic> {
    let (mut instances, most) = (
        0,
        policy
            .max_instances
            .map_or(0, |most| u64::from(*most))
            .max(MAX_DOMAINS as u64),
    );
    for (index, domain) in policy.domains.iter().enumerate() {
        instances += u64::from(domain.instances.value.max(1));
        if instances > most || index >= MAX_DOMAINS {
            let most = if instances > most {
                most
            } else {
                MAX_DOMAINS as u64
            };
            let error = Diagnostic::error(format!("the policy has more than {most} domains"));
            let error = error.at(domain.name.span, "the limit is passed here");
            return Err(error.note("every instance of a pool counts"));
        }
    }
    policy.regions.get(MAX_REGIONS).map_or(Ok(()), |region| {
        let error = Diagnostic::error(format!("the policy has more than {MAX_REGIONS} regions"));
        Err(error.at(region.name.span, "the limit is passed here"))
    })
}

pub(super) fn values(policy: &Policy, found: &mut Diagnostics) {
    if policy.domains.is_empty() {
        let error = Diagnostic::error("the policy has no domains");
        found.push(error.help("add `[domains.NAME]` with `exec = [\"program\"]`"));
    }
    for named in policy.mentions() {
        text("a path", named.path.as_os_str(), named.span, found);
        if named.path.as_os_str().is_empty() {
            let error = Diagnostic::error("a path cannot be empty").at(named.span, "");
            found.push(error.help("the policy's own folder is \".\""));
        }
    }
    for issuer in &policy.issuers {
        if issuer
            .key
            .strip_prefix("ed25519:")
            .is_none_or(str::is_empty)
        {
            let error = Diagnostic::error("an issuer's key has the form `ed25519:KEY`");
            found.push(error.at(issuer.key.span, ""));
        }
    }
    policy.domains.iter().for_each(|each| domain(each, found));
    if !policy.is_pair {
        super::embedding::validate(policy, found);
        super::http::validate(policy, found);
    }
    policy.regions.iter().for_each(|each| region(each, found));
    policy.never.iter().for_each(|each| never(each, found));
}

fn text(what: &str, text: &OsStr, span: Span, found: &mut Diagnostics) {
    if text.as_encoded_bytes().contains(&0) {
        found.push(Diagnostic::error(format!("{what} cannot contain a NUL byte")).at(span, ""));
    }
}

fn command(words: &[Spanned<std::ffi::OsString>], span: Span, found: &mut Diagnostics) {
    if words.first().is_none_or(|program| program.is_empty()) {
        found.push(Diagnostic::error("`exec` names no program").at(span, ""));
    }
    words
        .iter()
        .for_each(|word| text("an argument", word, word.span, found));
}

fn domain(domain: &Domain, found: &mut Diagnostics) {
    if let Exec::Command(words) = &domain.exec.value {
        command(words, domain.exec.span, found);
    }
    super::network::validate(domain, found);
    for name in domain
        .uses
        .iter()
        .filter(|name| !PRESETS.contains(&name.as_str()))
    {
        let error =
            Diagnostic::error(format!("unknown toolchain `{}`", name.value)).at(name.span, "");
        found.push(
            error
                .help(format!("the choices are {}", quoted(PRESETS)))
                .suggest(name, PRESETS),
        );
    }
    if domain.instances.value == 0 {
        found.push(
            Diagnostic::error("a pool needs at least one instance").at(domain.instances.span, ""),
        );
    }
    for output in domain.outputs() {
        if matches!(&output.value, Output::Domain(name) if *name == domain.name.value) {
            let error = Diagnostic::error(format!("`{}` pipes into itself", domain.name.value));
            found.push(error.at(output.span, ""));
        }
    }
    serving(domain, found);
    if let Some(pin) = &domain.sha256
        && (pin.len() != 64 || !pin.bytes().all(|digit| digit.is_ascii_hexdigit()))
    {
        let error = Diagnostic::error("a SHA-256 is 64 hexadecimal digits").at(pin.span, "");
        found.push(error.help("`sha256sum PROGRAM` prints it"));
    }
    environment(domain, found);
    syscalls(domain, found);
    domain.entries.iter().for_each(|each| entry(each, found));
}

/// Keys that mean nothing in a domain that nobody can call.
fn serving(domain: &Domain, found: &mut Diagnostics) {
    let recycle = (*domain.recycle != Recycle::Never).then_some(domain.recycle.span);
    let accept = domain.accept.first().map(|address| address.span);
    for (key, span) in [("recycle", recycle), ("accept", accept)] {
        if let Some(span) = span.filter(|_| domain.entries.is_empty()) {
            let error = format!("`{}` has `{key}` but no `entries`", domain.name.value);
            let help = "add the entries that its callers use, or remove this key";
            found.push(Diagnostic::error(error).at(span, "").help(help));
        }
    }
}

fn environment(domain: &Domain, found: &mut Diagnostics) {
    let mut set = HashSet::new();
    for (name, value) in &domain.env {
        text("an environment value", value, value.span, found);
        if !set.insert(&name.value) {
            let error = Diagnostic::error(format!("`{}` is set twice", name.display()));
            found.push(error.at(name.span, ""));
        }
    }
    for name in domain
        .pass_env
        .iter()
        .filter(|name| set.contains(&name.value))
    {
        let error = Diagnostic::error(format!("`{}` is both set and passed", name.display()));
        found.push(
            error
                .at(name.span, "")
                .help("remove it from `env` or from `pass_env`"),
        );
    }
    for name in domain
        .env
        .iter()
        .map(|(name, _)| name)
        .chain(&domain.pass_env)
    {
        let bytes = name.as_encoded_bytes();
        if bytes.is_empty() || bytes.contains(&0) || bytes.contains(&b'=') {
            let error = format!("`{}` cannot name an environment variable", name.display());
            let help = "a name is not empty, and has no `=` and no NUL byte";
            found.push(Diagnostic::error(error).at(name.span, "").help(help));
        }
    }
}

fn syscalls(domain: &Domain, found: &mut Diagnostics) {
    let syscalls = &domain.syscalls;
    let denied: HashSet<&str> = syscalls.deny.iter().map(|name| name.as_str()).collect();
    for name in syscalls
        .allow
        .iter()
        .filter(|name| denied.contains(name.as_str()))
    {
        let error = Diagnostic::error(format!("`{}` is both allowed and denied", name.value));
        found.push(error.at(name.span, ""));
    }
    if syscalls.base.value != SyscallBase::Compute {
        return;
    }
    let opened = |grants: &[crate::PathGrant]| {
        grants
            .iter()
            .find(|grant| grant.passed_to.is_empty())
            .map(|grant| grant.path.span)
    };
    let grants = [
        ("read", opened(&domain.read)),
        ("write", opened(&domain.write)),
        (
            "connect",
            domain.connect.first().map(|address| address.span),
        ),
        ("listen", domain.listen.first().map(|address| address.span)),
        ("http", domain.http.first().map(|rule| rule.url.span)),
        ("use", domain.uses.first().map(|name| name.span)),
    ];
    for (key, span) in grants
        .into_iter()
        .filter_map(|(key, span)| Some((key, span?)))
    {
        let error = Diagnostic::error(format!("`{}` cannot use `{key}`", domain.name.value))
            .at(span, "")
            .at(
                syscalls.base.span,
                "a `compute` domain opens no files and no sockets",
            )
            .help("remove the grant, or use the \"default\" system calls");
        found.push(error);
    }
}

fn entry(entry: &Entry, found: &mut Diagnostics) {
    if let Some(deadline) = entry.deadline.filter(|deadline| deadline.is_zero()) {
        found.push(Diagnostic::error("a deadline cannot be zero").at(deadline.span, ""));
    }
    size(entry.max_message, found);
    let Some(auth) = &entry.auth else { return };
    match &auth.value {
        Auth::Program(words) => command(words, auth.span, found),
        Auth::Pam(service) if service.is_empty() || service.contains(['/', '\0']) => {
            let error = Diagnostic::error(format!("`{service}` cannot name a PAM service"));
            found.push(error.at(auth.span, ""));
        }
        Auth::Pam(_) | Auth::Host => {}
    }
}

fn size(size: Option<Spanned<u64>>, found: &mut Diagnostics) {
    if let Some(size) = size.filter(|size| !(1..=MAX_SIZE).contains(size)) {
        let error = if size.value == 0 {
            "a size cannot be zero"
        } else {
            "this size is too large"
        };
        found.push(Diagnostic::error(error).at(size.span, ""));
    }
}

fn region(region: &Region, found: &mut Diagnostics) {
    size(region.size, found);
    if region.size.is_none() && region.file.is_none() {
        let error = Diagnostic::error(format!("region `{}` has no `size`", region.name.value));
        found.push(
            error
                .at(region.name.span, "")
                .help("add one, such as `size = \"4KiB\"`"),
        );
    }
    if let Some(file) = region.file.as_ref().filter(|_| region.per_instance.value) {
        let error = Diagnostic::error("a region that maps a file cannot be per instance");
        found.push(
            error
                .at(region.per_instance.span, "")
                .at(file.span, "all would share this file"),
        );
    }
}

fn never(never: &Never, found: &mut Diagnostics) {
    if let Some(between) = &never.between {
        if let Some(end) = never.from.iter().chain(&never.to).next() {
            let error = Diagnostic::error("a `never` has either `between`, or `from` and `to`");
            found.push(error.at(between.span, "").at(end.span, ""));
        }
        return;
    }
    for (key, _) in [("from", &never.from), ("to", &never.to)]
        .iter()
        .filter(|(_, ends)| ends.is_empty())
    {
        let error = Diagnostic::error(format!("this `never` has nothing in `{key}`"));
        found.push(error.at(never.span(), ""));
    }
    for end in never
        .from
        .iter()
        .filter(|end| end.value == Selector::Outside)
    {
        found
            .push(Diagnostic::error("`*` can only be where data must not arrive").at(end.span, ""));
    }
}
