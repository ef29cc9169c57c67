//! The hash of a `Spec`, which ties a run to its proof.
//!
//! Each part is hashed in its `Debug` form, on a line of its own. The structs that hold positions in
//! the policy's text, or tables with no fixed order, are taken apart first. No pattern has a `..`, so
//! a new field does not compile until it is hashed.

use std::collections::BTreeSet;
use std::fmt::Debug;

use difc_core::labels::{Parties, Requests, Subject, Vocabulary};
use difc_core::spec::{Command, Domain, Grant, Region, Secret, Spec, Variable};
use sha2::{Digest, Sha256};

use crate::{Analysis, Spanned};

impl Analysis {
    /// The SHA-256 of its `Spec`, and of that for two tenants if it has tenants, as `sha256:HEX`.
    #[doc(hidden)]
    pub fn spec_hash(&self) -> String {
        let mut hasher = Hasher(Sha256::new());
        hasher.spec(self.spec());
        self.pair.iter().for_each(|pair| hasher.spec(pair.spec()));
        format!("sha256:{:x}", hasher.0.finalize())
    }
}

struct Hasher(Sha256);

fn values<T>(all: &[Spanned<T>]) -> Vec<&T> {
    all.iter().map(|each| &each.value).collect()
}

impl Hasher {
    fn add(&mut self, part: impl Debug) {
        self.0.update(format!("{part:?}\n"));
    }

    fn list<T>(&mut self, items: &[T], add: fn(&mut Self, &T)) {
        self.add(items.len());
        items.iter().for_each(|item| add(self, item));
    }

    fn spec(&mut self, spec: &Spec) {
        let Spec {
            domains,
            regions,
            secrets,
            host,
            claims,
            parties,
            vocabulary,
            zones,
            zone_labels,
            folders,
            system,
            scratch,
            absent,
            folder,
            max_instances,
        } = spec;
        self.list(domains, Self::domain);
        self.list(regions, Self::region);
        self.parties(parties);
        self.list(secrets, |hasher, Secret { name, source }| {
            hasher.add((&name.value, source))
        });
        self.vocabulary(vocabulary);
        self.add((host.is_some(), claims, zones, zone_labels, max_instances));
        self.add((
            BTreeSet::from_iter(&folders.0),
            system,
            scratch,
            absent,
            folder,
        ));
    }

    fn domain(&mut self, domain: &Domain) {
        let Domain {
            name,
            grants,
            view,
            syscalls,
            command,
            entries,
            instances,
            recycle,
            has_time_limit,
            params,
            tenants,
            for_all_tenants,
            keyed,
        } = domain;
        self.list(
            grants,
            |hasher,
             Grant {
                 resource,
                 via,
                 origin: _,
             }| hasher.add((resource, via)),
        );
        self.command(command);
        self.add((&name.value, view, syscalls, entries, instances, recycle));
        self.add((has_time_limit, params, tenants, for_all_tenants, keyed));
    }

    fn command(&mut self, command: &Command) {
        // Hints grant nothing, and depend on who runs difc and under which quota.
        let Command {
            args,
            env,
            hints: _,
            cwd,
            tenant_cwd,
        } = command;
        self.list(env, |hasher, variable| match variable {
            // A value may be a password, which a published hash would let anyone test guesses at.
            Variable::Set(name, _) => hasher.add(name),
            other => hasher.add(other),
        });
        self.add((args, cwd, tenant_cwd));
    }

    fn region(&mut self, region: &Region) {
        let Region {
            name,
            size,
            file,
            per_instance,
        } = region;
        self.add((&name.value, size, file.as_deref(), per_instance));
    }

    fn parties(&mut self, parties: &Parties) {
        let Parties {
            order,
            global,
            domains,
            host,
            regions,
            considered,
            files,
            net,
            sites,
            terminal,
        } = parties;
        self.list(domains, Self::subject);
        self.requests(host);
        self.add((
            order, global, regions, considered, files, net, sites, terminal,
        ));
    }

    fn subject(&mut self, subject: &Subject) {
        // `potential` follows from the rest, and may list every tag for every domain.
        let Subject {
            level,
            categories,
            tags,
            potential: _,
            unbounded,
            params,
            compartment,
            gates,
            requests,
            controls,
            delegates,
        } = subject;
        self.requests(requests);
        self.add((
            level,
            categories,
            tags,
            unbounded,
            params,
            compartment,
            gates,
        ));
        self.add((values(controls), values(delegates)));
    }

    fn requests(&mut self, Requests { calls, spawns }: &Requests) {
        self.add((Vec::from_iter(calls.keys()), values(spawns)));
    }

    fn vocabulary(&mut self, vocabulary: &Vocabulary) {
        let Vocabulary {
            levels,
            categories,
            secrecy_categories,
            tags,
            plain_tags,
        } = vocabulary;
        self.add((levels.names(), categories.names(), secrecy_categories));
        self.add((tags.names(), plain_tags));
    }
}
