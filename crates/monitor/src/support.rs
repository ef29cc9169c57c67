//! The combinations of keys that this monitor cannot enforce, or not in this kind of launch.

use difc_guest::__private::was_dispatched;
use difc_guest_sys::channel::MAX_CAPACITY;
use difc_policy::{Address, Diagnostic, Exec, Policy, Recycle, Restart, Span, Start};

/// An error for each thing that a policy uses and this monitor lacks.
pub(crate) fn unenforced(policy: &Policy) -> Vec<Diagnostic> {
    let mut lacking = Vec::new();
    let mut note = |what: &str, span: Span| {
        lacking.push(
            Diagnostic::error(format!("this version of difc cannot enforce {what}")).at(span, ""),
        )
    };
    for domain in &policy.domains {
        let is_pooled = *domain.instances != 1 || *domain.restart != Restart::Never;
        if *domain.start != Start::Launch && is_pooled {
            note(
                "`instances` or `restart` on an on-demand domain",
                domain.start.span,
            );
        }
        let on_demand = *domain.start != Start::Launch;
        if on_demand && *domain.recycle != Recycle::Never {
            note("`recycle` in an on-demand domain", domain.recycle.span);
        }
        // Every copy would share these descriptors.
        let shares = !domain.fds.is_empty() || *domain.ready == difc_policy::Ready::Notify;
        if *domain.checkpoint && (on_demand || shares) {
            let what = "a checkpoint with `fds`, `ready = \"notify\"` or `start = \"on-demand\"`";
            note(what, domain.checkpoint.span);
        }
        // The time of every copy so far would count against the next.
        if let Some(most) = domain.limits.total_cpu.filter(|_| *domain.checkpoint) {
            note("`total_cpu` with a checkpoint", most.span);
        }
        for address in domain
            .accept
            .iter()
            .filter(|address| !matches!(address.value, Address::Port(_)))
        {
            note("anything but a port in `accept`", address.span);
        }
        if let (Some(issuer), None) = (&domain.issuer, &domain.report) {
            note("an `issuer` that no `report` proves", issuer.span);
        }
        let sizes = domain.entries.iter().filter_map(|entry| entry.max_message);
        for size in sizes.filter(|size| size.value > MAX_CAPACITY as u64) {
            note("a `max_message` of 4 GiB or more", size.span);
        }
    }
    let sizes = Vec::from_iter(policy.regions.iter().filter_map(|region| region.size));
    let in_memory = Vec::from_iter(
        sizes
            .iter()
            .map(|size| usize::try_from(size.value).unwrap_or(usize::MAX)),
    );
    if let Some(largest) = sizes.iter().max_by_key(|size| size.value)
        && !difc_broker::regions_fit(&in_memory)
    {
        note("regions that do not fit the address space", largest.span);
    }
    lacking
}

/// Checks that a policy suits the way in which it is launched: by a host that embeds the monitor,
/// or as a job.
pub(crate) fn suits(policy: &Policy, embedded: bool) -> Result<(), Diagnostic> {
    let own = || {
        policy
            .domains
            .iter()
            .filter(|domain| *domain.exec == Exec::HostBinary)
    };
    if !embedded {
        let host = policy.host.iter().map(|host| host.declared.span);
        return host
            .chain(own().map(|domain| domain.exec.span))
            .next()
            .map_or(Ok(()), |span| {
                let problem =
                    Diagnostic::error("this policy is for a program that embeds the monitor");
                Err(problem
                    .at(span, "")
                    .help("run that program, which launches the policy itself"))
            });
    }
    // Without it, the flow graph would not count what the host can reach.
    if policy.host.is_none() {
        let problem = Diagnostic::error("a policy that a program embeds needs a `[host]` table");
        return Err(problem.help("add `[host]`, with what the program `calls` and `spawns`"));
    }
    own().find(|domain| !was_dispatched(&domain.name)).map_or(Ok(()), |domain| {
        let name = &domain.name.value;
        let problem = Diagnostic::error(format!("this program has no function for domain `{name}`"));
        Err(problem.at(domain.exec.span, "").help(format!(
            "begin `main` with `difc_guest::dispatch([(\"{name}\", function)])`; in a test, use `dispatch!`"
        )))
    })
}
