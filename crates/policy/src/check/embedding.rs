//! Mistakes in keyed pools, passed files, logs and the cap on instances.

use crate::{Diagnostic, Diagnostics, Domain, MAX_DOMAINS, Output, PathGrant, Policy, Start};

/// The most that `max_instances` can be. The kernel's default limit on process ids is of this order.
const HIGHEST_CAP: u32 = 1 << 16;

pub(super) fn validate(policy: &Policy, found: &mut Diagnostics) {
    let launched = policy
        .domains
        .iter()
        .filter(|domain| *domain.start == Start::Launch);
    let launched: usize = launched.map(|domain| *domain.instances as usize).sum();
    if let Some(most) = policy
        .max_instances
        .filter(|most| !(launched.max(1)..=HIGHEST_CAP as usize).contains(&(**most as usize)))
    {
        let error = format!(
            "`max_instances` has to be from {} to {HIGHEST_CAP}",
            launched.max(1)
        );
        found.push(
            Diagnostic::error(error)
                .at(most.span, "")
                .note("it counts the instances that start with the run"),
        );
    }
    let room = policy
        .max_instances
        .map_or(MAX_DOMAINS, |most| *most as usize)
        .saturating_sub(launched);
    for domain in &policy.domains {
        pool(domain, room, found);
        domain
            .read
            .iter()
            .chain(&domain.write)
            .for_each(|grant| passed(domain, grant, found));
        for output in domain
            .outputs()
            .filter(|output| output.value == Output::Host)
        {
            if policy.host.is_none() {
                let error = Diagnostic::error("this policy has no `[host]` to get the lines")
                    .at(output.span, "");
                found.push(error.help("under `difc run`, write \"terminal\" or `{ file = … }`"));
            } else if !domain
                .stdout
                .iter()
                .chain(&domain.stderr)
                .any(|standard| std::ptr::eq(standard, output))
            {
                found.push(
                    Diagnostic::error("only `stdout` and `stderr` can lead to the host")
                        .at(output.span, ""),
                );
            }
        }
    }
}

fn pool(domain: &Domain, room: usize, found: &mut Diagnostics) {
    let Some(pool) = domain.pool else { return };
    let error = |message: &str| Diagnostic::error(message).at(pool.span, "");
    if *domain.start != Start::OnDemand || domain.params.len() != 1 || domain.entries.is_empty() {
        let help = "give it `start = \"on-demand\"`, `entries`, and one name in `params`, which is the key";
        found.push(error(&format!("`{}` cannot be a keyed pool", domain.name.value)).help(help));
    }
    if pool.idle.is_zero() || pool.max_instances == 0 {
        found.push(error("a pool's `idle` and `max_instances` cannot be zero"));
    } else if pool.max_instances as usize > room {
        let help = "raise `max_instances` at the top of the policy";
        found.push(
            error(&format!(
                "the run has room for only {room} instances of this pool"
            ))
            .help(help),
        );
    }
}

fn passed(domain: &Domain, grant: &PathGrant, found: &mut Diagnostics) {
    let entries = || domain.entries.iter().map(|entry| entry.name.as_str());
    for name in &grant.passed_to {
        if !entries().any(|entry| entry == name.as_str()) {
            let error = Diagnostic::error(format!(
                "`{}` has no entry `{}`",
                domain.name.value, name.value
            ));
            found.push(error.at(name.span, "").suggest(name, entries()));
        } else if grant.on_request || !grant.read_only.is_empty() {
            found.push(
                Diagnostic::error("`passed_to` does not go with `on_request` or `read_only`")
                    .at(name.span, ""),
            );
        }
    }
}
