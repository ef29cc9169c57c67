//! The endpoints that a policy names, and what a grant on an address can reach.

use std::collections::BTreeMap;
use std::path::Path;

use super::Facts;
use super::exceptions::is_in;
use super::links::{Target, targets};
use super::names::Names;
use super::parties::Object;
use crate::{Address, Diagnostic, Diagnostics, Domain, Endpoint, Never, PathGrant, Policy};

/// Opened by every bare port in `connect`, for look-ups.
const DNS_PORT: u16 = 53;

/// An endpoint that the policy names.
#[derive(Debug, Clone)]
pub(crate) struct Site {
    pub endpoint: Endpoint,
    /// Without labels of its own it has those of the network, and passes data to and from it.
    pub own: Option<Object>,
}

impl Site {
    /// Whether `net` stands for it too. Only a label on a loopback port takes it out.
    pub fn is_in_net(&self) -> bool {
        self.own.is_none() || !self.endpoint.is_loopback()
    }
}

/// Who is at the other end of a Unix socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SocketPeer {
    Domain,
    /// A server that the policy says is fit for the socket's labels.
    Labelled,
    /// The same for the label rules, though whoever labelled the folder may not have thought of it.
    InLabelledFolder,
    /// It counts as the network.
    Unknown,
}

/// Every endpoint of a policy, sorted.
pub(super) fn sites(policy: &Policy, names: &Names, found: &mut Diagnostics) -> Vec<Site> {
    let granted = policy.domains.iter().flat_map(addresses);
    let granted = granted.filter_map(|address| match address {
        Address::Endpoint(endpoint) => Some(endpoint),
        _ => None,
    });
    let claimed = policy
        .never
        .iter()
        .flat_map(Never::endpoints)
        .map(|it| it.value);
    let mut all: BTreeMap<_, _> = granted.chain(claimed).map(|it| (it, None)).collect();
    for entry in &policy.endpoints {
        let (endpoint, own) = (&entry.endpoint, Object::new(&entry.labels, names, found));
        if all.insert(endpoint, Some(own)).flatten().is_some() {
            let error = Diagnostic::error(format!("`{}` is labelled twice", endpoint.value));
            found.push(error.at(endpoint.span, ""));
        }
    }
    let site = |(endpoint, own): (&Endpoint, _)| Site {
        endpoint: endpoint.clone(),
        own,
    };
    all.into_iter().map(site).collect()
}

fn addresses(domain: &Domain) -> impl Iterator<Item = &Address> {
    let all = domain.connect.iter().chain(&domain.listen);
    all.map(|address| &address.value)
}

pub(super) fn validate(domain: &Domain, found: &mut Diagnostics) {
    for address in domain
        .connect
        .iter()
        .chain(&domain.listen)
        .chain(&domain.accept)
    {
        if matches!(&address.value, Address::Endpoint(it) if it.port() == 0)
            || address.value == Address::Port(0)
        {
            found.push(Diagnostic::error("`0` is not a port from 1 to 65535").at(address.span, ""));
        }
    }
    for address in &domain.accept {
        if !matches!(address.value, Address::Port(_)) {
            found.push(Diagnostic::error("`accept` takes bare ports only").at(address.span, ""));
        }
    }
    for address in &domain.connect {
        if matches!(&address.value, Address::Endpoint(it) if it.is_wildcard()) {
            let error = Diagnostic::error(format!("`{}` is no host to connect to", address.value));
            let help = "name the host, or give a bare port for every host";
            found.push(error.at(address.span, "").help(help));
        }
    }
}

impl Facts {
    pub fn site(&self, endpoint: &Endpoint) -> Option<usize> {
        let sites = &self.parties.sites;
        sites.binary_search_by(|it| it.endpoint.cmp(endpoint)).ok()
    }

    /// The grant by which a domain could move any socket in its `write` grants to `socket`.
    pub(super) fn replacing<'a>(&self, domain: &'a Domain, socket: &Path) -> Option<&'a PathGrant> {
        let folder = socket.parent()?;
        domain.write.iter().find(|grant| {
            folder.starts_with(self.real(&grant.path)) && !is_in(&self.holes(grant), socket)
        })
    }

    /// What is known of the other end of the Unix socket at `real`, for the end that `connects` or not.
    pub fn socket_peer(&self, real: &Path, connects: bool) -> SocketPeer {
        let is_it = |it: &crate::Spanned<Address>| matches!(&it.value, Address::Unix(other) if self.real(other) == real);
        let other_end = |domain: &Domain| match connects {
            true => domain.listen.iter().any(is_it),
            false => domain.connect.iter().any(is_it),
        };
        let can_replace = |domain| self.replacing(domain, real).is_some();
        let labelled = || self.policy.files.iter().map(|file| self.real(&file.path));
        if self.policy.domains.iter().any(other_end) && !self.policy.domains.iter().any(can_replace)
        {
            SocketPeer::Domain
        } else if labelled().any(|path| real == path) {
            SocketPeer::Labelled
        } else if labelled().any(|path| real.starts_with(path)) {
            SocketPeer::InLabelledFolder
        } else {
            SocketPeer::Unknown
        }
    }

    /// What a grant on `address` reaches: the address itself first, then each labelled endpoint
    /// that it may be another way to.
    pub fn reached(&self, address: &Address, connects: bool) -> Vec<Target> {
        let with_aliases = |first: Target, is_alias: &dyn Fn(&Endpoint) -> bool| {
            let sites = self.parties.sites.iter().enumerate();
            let aliases = sites
                .filter(|(_, site)| site.own.is_some() && is_alias(&site.endpoint))
                .map(|(site, _)| Target::Site(site))
                .filter(|target| *target != first);
            [first.clone()].into_iter().chain(aliases).collect()
        };
        match address {
            Address::Port(port) => with_aliases(Target::Net, &|it| {
                it.port() == *port || connects && it.port() == DNS_PORT
            }),
            Address::Endpoint(endpoint) => with_aliases(
                self.site(endpoint).map_or(Target::Net, Target::Site),
                &|it| it.may_be(endpoint),
            ),
            Address::Unix(path) => {
                let real = self.locate(path);
                // Nothing says what the process at the other end does with the data.
                let is_known = self.socket_peer(&real, connects) != SocketPeer::Unknown;
                let mut all = targets(&real, self.layout.scratch.as_deref());
                all.extend((!is_known).then_some(Target::Net));
                all
            }
        }
    }
}

impl crate::Analysis {
    /// The labelled endpoints that the analysis takes a domain not to reach, though it has a grant
    /// with the same port. A name may turn out to lead to one, so a monitor has to refuse their
    /// addresses.
    #[doc(hidden)]
    pub fn fenced_endpoints(&self, domain: &Domain) -> Vec<Endpoint> {
        let facts = &self.facts;
        let lists = [(&domain.connect, true), (&domain.listen, false)];
        let reached: Vec<Target> = lists
            .into_iter()
            .flat_map(|(list, connects)| {
                list.iter().flat_map(move |it| facts.reached(it, connects))
            })
            .collect();
        let shares_port = |site: &Site| {
            addresses(domain)
                .any(|it| matches!(it, Address::Endpoint(it) if it.port() == site.endpoint.port()))
        };
        let sites = facts.parties.sites.iter().enumerate();
        sites
            .filter(|(at, site)| {
                site.own.is_some() && shares_port(site) && !reached.contains(&Target::Site(*at))
            })
            .map(|(_, site)| site.endpoint.clone())
            .collect()
    }
}
