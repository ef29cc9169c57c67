//! Looks up each name that a policy uses, and reports those that it does not declare.

use std::path::Path;
use std::sync::Arc;

use difc_core::labels::{Gate, Requests, Subject};

use super::names::Names;
use super::parties::object;
use crate::models::compartments::{Compartment, Issuer};
use crate::models::levels::{Level, Order};
use crate::models::tags::Capability;
use crate::models::{Set, categories, tags};
use crate::policy::HOST;
use crate::{Diagnostic, Diagnostics, Domain, Levels, Name, Node, Output, Policy, Spanned, Start};

pub(super) fn order(policy: &Policy, names: &Names, found: &mut Diagnostics) -> Option<Order> {
    let Ok(count) = u8::try_from(names.levels.len()) else {
        found.push(Diagnostic::error("the policy has more than 255 levels"));
        return None;
    };
    let pairs: Vec<(&Name, &Name)> = match &policy.levels {
        None => Vec::new(),
        Some(Levels::Order(chain)) => chain.iter().skip(1).zip(chain).collect(),
        Some(Levels::Above(pairs)) => pairs
            .iter()
            .flat_map(|(high, lows)| lows.iter().map(move |low| (high, low)))
            .collect(),
    };
    let mut last = None;
    let above = pairs.into_iter().filter_map(|(high, low)| {
        last = Some((high, low));
        names.level(high, found).zip(names.level(low, found))
    });
    let order = Order::new(count, above).ok();
    // A chain can only have a cycle by naming a level twice, which is an error already.
    if let (None, Some((high, low)), Some(Levels::Above(_))) = (&order, last, &policy.levels) {
        let (high, span, low) = (&high.value, low.span, &low.value);
        let error = Diagnostic::error("the levels form a cycle");
        found.push(error.at(
            span,
            match high == low {
                true => format!("`{high}` cannot be above itself"),
                false => {
                    format!("`{high}` cannot be above `{low}`, because `{low}` is above `{high}`")
                }
            },
        ));
    }
    order
}

pub(super) struct Resolver<'a> {
    pub policy: &'a Policy,
    pub names: &'a Names,
    pub found: &'a mut Diagnostics,
}

impl Resolver<'_> {
    pub fn subject(&mut self, domain: &Domain, global: &Arc<Set<Capability>>) -> Subject {
        let names = self.names;
        let labels = object(&domain.labels, names, self.found);
        let tags = tags::Principal::new(labels.tags, names.capabilities(&domain.caps, self.found));
        let issuer = |position: usize| Issuer(position as u64);
        let signer = domain
            .issuer
            .as_ref()
            .and_then(|name| names.issuers.find(name, self.found));
        let mut compartment = Compartment::new(signer.map(issuer));
        if let Some(trusted) = &domain.trusts {
            compartment = compartment.trusting(
                names
                    .issuers
                    .find_all(trusted, self.found)
                    .into_iter()
                    .map(issuer),
            );
        }
        let gates = domain.entries.iter().map(|entry| Gate {
            callers: entry
                .callers
                .as_ref()
                .map(|all| all.iter().filter_map(|name| self.caller(name)).collect()),
            level: entry
                .level
                .as_ref()
                .and_then(|level| names.level(level, self.found)),
            has_auth: entry.auth.is_some(),
        });
        Subject {
            gates: gates.collect(),
            level: Level(0),
            categories: categories::Principal::new(
                labels.categories,
                names.categories(&domain.owns, self.found),
            ),
            tags: tags.with_global(Arc::clone(global)),
            potential: tags::Principal::default(),
            unbounded: false,
            params: Default::default(),
            compartment,
            requests: self.requests(&domain.calls, &domain.spawns),
            controls: self.domains(&domain.controls),
            delegates: self.domains(&domain.delegates),
        }
    }

    fn domains(&mut self, names: &[Name]) -> Vec<Spanned<usize>> {
        let find = |name: &Name| {
            Some(Spanned::at(
                self.names.domains.find(name, self.found)?,
                name.span,
            ))
        };
        names.iter().filter_map(find).collect()
    }

    fn caller(&mut self, name: &Name) -> Option<Option<usize>> {
        if name.value == HOST {
            self.names.resolve(
                self.policy,
                &Node::Host.into(),
                name.span,
                Path::to_owned,
                self.found,
            );
            return Some(None);
        }
        self.names.domains.find(name, self.found).map(Some)
    }

    pub fn requests(&mut self, calls: &[Name], spawns: &[Name]) -> Requests {
        let calls = calls
            .iter()
            .filter_map(|call| Some((self.callee(call)?, call.span)))
            .collect();
        let spawns = self.domains(spawns);
        for spawn in &spawns {
            let child = &self.policy.domains[spawn.value];
            if child.start.value != Start::OnDemand {
                let error = Diagnostic::error(format!("`{}` cannot be spawned", child.name.value))
                    .at(spawn.span, "it starts at launch")
                    .help("give it `start = \"on-demand\"`");
                self.found.push(error);
            }
        }
        Requests { calls, spawns }
    }

    fn callee(&mut self, call: &Name) -> Option<(usize, Option<usize>)> {
        let (name, entry) = call
            .split_once('.')
            .map_or((call.as_str(), None), |(d, e)| (d, Some(e)));
        let callee = self.names.domains.find_at(name, call.span, self.found)?;
        let entries = &self.names.entries[callee];
        if let Some(entry) = entry {
            return Some((callee, Some(entries.find_at(entry, call.span, self.found)?)));
        }
        if entries.len() == 0 {
            let error =
                Diagnostic::error(format!("`{name}` has no entries to call")).at(call.span, "");
            self.found
                .push(error.help(format!("declare one as `[domains.{name}.entries.NAME]`")));
        }
        Some((callee, None))
    }

    /// Checks the names that are kept as text: `main`, pipes, and the nodes of each `never`.
    pub fn mentions(&mut self) {
        let (policy, names) = (self.policy, self.names);
        if let Some(name) = &policy.main
            && let Some(main) = names.domains.find(name, self.found)
            && policy.domains[main].start.value != Start::Launch
        {
            let error = Diagnostic::error("`main` has to start at launch").at(name.span, "");
            self.found
                .push(error.at(policy.domains[main].start.span, "it starts on demand"));
        }
        for domain in &policy.domains {
            names.domains.find_all(&domain.after, self.found);
        }
        for output in policy.domains.iter().flat_map(Domain::outputs) {
            if let Output::Domain(name) = &output.value {
                names.pipe_target(name, output.span, self.found);
            }
        }
        for never in &policy.never {
            self.found.extend(
                names
                    .claim(policy, never, Path::to_owned)
                    .err()
                    .into_iter()
                    .flatten(),
            );
        }
    }
}
