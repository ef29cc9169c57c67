//! What a policy needs from a monitor, beyond running programs that are joined by pipes and files.

use std::collections::BTreeMap;
use std::fmt;

use super::{Exec, Name, Policy, Recycle, Restart, Start};
use crate::{Span, Spanned};

/// Something that the analysis understands and that a monitor has to enforce or refuse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// `[regions]`.
    Regions,
    /// `file` on a region.
    FileRegions,
    /// `per_instance` on a region.
    PerInstanceRegions,
    /// `[host]`.
    Host,
    /// `exec = "self"`.
    HostBinary,
    /// `calls` and `entries`.
    Calls,
    /// `auth` on an entry.
    Auth,
    /// `instances` above 1.
    Pools,
    /// `recycle` and `checkpoint`.
    Restore,
    /// `accept`.
    Accept,
    /// `restart = "on-failure"`.
    Restart,
    /// `[issuers]`, `issuer` and `trusts`.
    Issuers,
    /// `start = "on-demand"`, which is all that `spawns` can name.
    OnDemand,
    /// `controls`.
    Controls,
    /// `delegates`.
    Delegates,
    /// `params`, and `families` of tags.
    Tenants,
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Regions => "regions",
            Self::FileRegions => "regions that map a file",
            Self::PerInstanceRegions => "per-instance regions",
            Self::Host => "an embedding host",
            Self::HostBinary => "`exec = \"self\"`",
            Self::Calls => "calls between domains",
            Self::Auth => "authentication on entries",
            Self::Pools => "pools of instances",
            Self::Restore => "`recycle` and `checkpoint`",
            Self::Accept => "`accept`",
            Self::Restart => "restarting",
            Self::Issuers => "trust in issuers",
            Self::OnDemand => "on-demand domains",
            Self::Controls => "`controls`",
            Self::Tenants => "tenants",
            Self::Delegates => "`delegates`",
        })
    }
}

impl Policy {
    /// Each feature that this policy uses, once, with a place that uses it.
    pub fn features(&self) -> Vec<Spanned<Feature>> {
        let mut used = BTreeMap::new();
        let mut note = |feature: Feature, span: Option<Span>| {
            if let Some(span) = span {
                used.entry(feature).or_insert(span);
            }
        };
        let first = |names: &[Name]| names.first().map(|name| name.span);

        note(
            Feature::Issuers,
            self.issuers.first().map(|issuer| issuer.name.span),
        );
        note(Feature::Tenants, first(&self.tags.families));
        if let Some(host) = &self.host {
            note(Feature::Host, Some(host.declared.span));
        }
        for region in &self.regions {
            note(Feature::Regions, Some(region.name.span));
            note(
                Feature::FileRegions,
                region.file.as_ref().map(|file| file.span),
            );
            note(
                Feature::PerInstanceRegions,
                unless(&region.per_instance, &false),
            );
        }
        for domain in &self.domains {
            note(
                Feature::HostBinary,
                (*domain.exec == Exec::HostBinary).then_some(domain.exec.span),
            );
            note(Feature::Calls, first(&domain.calls));
            note(Feature::Pools, unless(&domain.instances, &1));
            note(Feature::Restore, unless(&domain.recycle, &Recycle::Never));
            note(Feature::Restore, unless(&domain.checkpoint, &false));
            note(Feature::Accept, domain.accept.first().map(|it| it.span));
            note(Feature::Restart, unless(&domain.restart, &Restart::Never));
            note(
                Feature::Issuers,
                domain.trusts.as_ref().map(|_| domain.name.span),
            );
            note(Feature::OnDemand, unless(&domain.start, &Start::Launch));
            note(Feature::Tenants, first(&domain.params));
            note(Feature::Controls, first(&domain.controls));
            note(Feature::Delegates, first(&domain.delegates));
            for entry in &domain.entries {
                note(Feature::Calls, Some(entry.name.span));
                note(Feature::Auth, entry.auth.as_ref().map(|auth| auth.span));
            }
        }
        used.into_iter()
            .map(|(feature, span)| Spanned::at(feature, span))
            .collect()
    }
}

/// Where `setting` was written, unless it has its `default` value.
fn unless<T: PartialEq>(setting: &Spanned<T>, default: &T) -> Option<Span> {
    (setting.value != *default).then_some(setting.span)
}
