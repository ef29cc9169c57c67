//! Resolves again what has been replaced. What a domain could have changed keeps its old resolution.
//!
//! Instances of the old `Spec` go on running beside those of the new one, and each `Spec` is verified alone.
//! That is enough because all that can be written stays where it is, and the paths that move go on
//! containing each other as they did. So data moves between instances by the same edges in both.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use difc_core::spec::Spec;
use difc_policy::{Diagnostics, Domain, NamedPath, PathRole, Policy};
use difc_sandbox::files::{PathFd, own_link};
use nix::errno::Errno;

use super::program::Search;
use super::{Input, Program, Resolution, walk};
use crate::attest::Attester;
use crate::error::reason;

/// Why a change was not followed, by the [absolute path](Input::named).
pub(crate) type Refusals = HashMap<PathBuf, String>;

/// The roles of what is written, or is bound to its real path for the whole run.
const FIXED: [PathRole; 5] = [
    PathRole::Write,
    PathRole::Tenants,
    PathRole::Output,
    PathRole::Socket,
    PathRole::Region,
];

impl Resolution {
    /// This, with the system set as it is now.
    pub(crate) fn with_new_system(&self, policy: &Policy, spec: &Spec) -> Result<Self, String> {
        let mut system = self.find_system(policy, &policy.paths());
        system.may_follow(&self.system, spec)?;
        system.share_with(&self.system);
        let mut new = self.clone();
        new.set_system(system);
        Ok(new)
    }

    /// This, with the policy's paths and programs as they are now. `None` if nothing can be followed.
    ///
    /// # Errors
    /// Why the changes cannot be followed together. `refusals` gets those that are only left out.
    pub(crate) fn with_new_paths(
        &self,
        policy: &Policy,
        spec: &Spec,
        refusals: &mut Refusals,
    ) -> Result<Option<Self>, String> {
        let (mut new, named) = (self.clone(), policy.paths());
        new.found = Diagnostics::new();
        new.retired.retain(|place| place.strong_count() > 0);
        let mut mentions = BTreeMap::<&Path, Vec<&NamedPath<'_>>>::new();
        named
            .iter()
            .for_each(|named| mentions.entry(named.path).or_default().push(named));
        let written = self.real_paths(&named, &[PathRole::Write, PathRole::Tenants]);
        let folder = self.folder_input();
        if folder.has_changed() && folder.distrust(spec).is_none() {
            let opened = PathFd::at_real_path(&folder.named, false);
            new.folder = Arc::new(opened.map_err(|errno| {
                format!("the policy's folder cannot be opened: {}", reason(errno))
            })?);
        }
        for (path, mentions) in &mentions {
            if let Err(why) = new.follow(path, mentions, &written, spec) {
                refusals.insert(self.folder.real.join(path), why);
            }
        }
        let (mut attester, mut searched) = (Attester::new(&policy.issuers), HashMap::new());
        for domain in &policy.domains {
            if let Err(why) = new.follow_program(self, domain, spec, &mut attester, &mut searched) {
                let read = self
                    .inputs(domain)
                    .into_iter()
                    .filter(|input| input.by_contents);
                refusals.extend(read.map(|input| (input.named, why.clone())));
                // A report goes with its program.
                domain
                    .report
                    .iter()
                    .for_each(|report| new.restore(report, self));
            }
        }
        if policy
            .domains
            .iter()
            .all(|domain| new.inputs(domain) == self.inputs(domain))
        {
            return Ok(None);
        }
        new.nests_like(self)?;
        new.look_for_aliases(policy, &named);
        let unsuitable = named.iter().filter_map(|named| new.unsuitable(named));
        match unsuitable
            .chain(new.found.iter().cloned())
            .find(|found| found.is_error())
        {
            Some(error) => Err(error.message),
            None => Ok(Some(new)),
        }
    }

    fn follow(
        &mut self,
        path: &Path,
        mentions: &[&NamedPath<'_>],
        written: &[PathBuf],
        spec: &Spec,
    ) -> Result<(), String> {
        let has = |roles: &[PathRole]| mentions.iter().any(|named| roles.contains(&named.role));
        let Some(old) = self.input(path, has(&[PathRole::Report])) else {
            return Ok(());
        };
        old.distrust(spec).map_or(Ok(()), Err)?;
        // The way is judged first, and then opened through no link, so that nothing can be slipped into it.
        let new = Input {
            way: walk(&old.named),
            ..old.clone()
        };
        if new.way == old.way && !old.has_changed() {
            return Ok(());
        }
        new.distrust(spec).map_or(Ok(()), Err)?;
        let is_written = |input: &Input| {
            written
                .iter()
                .any(|grant| input.way.real.starts_with(grant))
        };
        if new.way.real != old.way.real && (has(&FIXED) || is_written(&old) || is_written(&new)) {
            return Err(
                "it leads elsewhere now, and what is written has to stay where it is".into(),
            );
        }
        let may_be_absent = old.stamp.is_none()
            || mentions
                .iter()
                .all(|named| named.optional || named.role == PathRole::Except);
        match PathFd::at_real_path(&new.way.real, mentions.iter().any(|named| named.create)) {
            Ok(place) => {
                self.refuse_moved(&place, written)?;
                let old = self.places.insert(path.into(), Arc::new(place));
                self.retired.extend(old.as_ref().map(Arc::downgrade));
            }
            Err(Errno::ENOENT) if may_be_absent => {
                let old = self.places.remove(path);
                self.retired.extend(old.as_ref().map(Arc::downgrade));
                // None is ever taken out, as a view that runs may have started without it.
                if spec.domains.iter().any(|domain| domain.view.is_some()) {
                    self.layout.absent.insert(new.way.real.clone());
                }
            }
            Err(errno) => return Err(format!("it cannot be opened: {}", reason(errno))),
        }
        self.layout.paths.insert(path.into(), new.way);
        Ok(())
    }

    /// A grant moves with its file. So `new` must not meet a place that was moved there, if either is written.
    fn refuse_moved(&self, new: &PathFd, written: &[PathBuf]) -> Result<(), String> {
        let is_written = |place: &PathFd| written.iter().any(|grant| place.real.starts_with(grant));
        let meets = |old: &Arc<PathFd>| {
            let now = own_link(old.as_fd()).read_link().unwrap_or_default();
            let is_moved = now != old.real && now.exists();
            is_moved && (now.starts_with(&new.real) || new.real.starts_with(&now))
        };
        let held = self
            .places
            .values()
            .cloned()
            .chain(self.retired.iter().filter_map(Weak::upgrade));
        let mut exposed = held.filter(|old| is_written(old) || is_written(new));
        exposed.find(meets).map_or(Ok(()), |old| {
            Err(format!(
                "`{}` was moved there, and a domain may still hold it",
                old.real.display()
            ))
        })
    }

    fn restore(&mut self, path: &Path, old: &Self) {
        if let (Some(place), Some(way)) = (old.places.get(path), old.layout.paths.get(path)) {
            self.places.insert(path.into(), Arc::clone(place));
            self.layout.paths.insert(path.into(), way.clone());
        }
    }

    fn follow_program(
        &mut self,
        old: &Self,
        domain: &Domain,
        spec: &Spec,
        attester: &mut Attester<'_>,
        searched: &mut HashMap<Search, Result<Arc<Program>, String>>,
    ) -> Result<(), String> {
        let name = &domain.name.value;
        let Some((program, search)) = old
            .programs
            .get(name)
            .and_then(|program| Some((program, program.search.as_ref()?)))
        else {
            return Ok(());
        };
        let search = Search {
            cwd: self.cwd(domain).into(),
            ..search.clone()
        };
        let report = |of: &Self| of.input(domain.report.as_ref()?, true);
        let is_same = Some(&search) == program.search.as_ref()
            && !program.inputs().any(|input| input.has_changed());
        if is_same && report(self) == report(old) {
            return Ok(());
        }
        let found = searched
            .entry(search)
            .or_insert_with_key(|search| {
                program.successor(search, &self.system, spec).map(Arc::new)
            })
            .clone()?;
        if domain.is_measured() {
            let report = match &domain.report {
                Some(path) => Some(&**self.places.get(&path.value).ok_or("its report is gone")?),
                None => None,
            };
            let checked = attester.check(domain, &found.files[0], report);
            self.attested.insert(
                name.clone(),
                Arc::new(checked.map_err(|problem| problem.message)?),
            );
        }
        self.layout
            .programs
            .insert(name.clone(), found.resolved.clone());
        self.programs.insert(name.clone(), found);
        Ok(())
    }

    /// Checks that each path that has moved lies above and beneath the same others as it did.
    fn nests_like(&self, old: &Self) -> Result<(), String> {
        let both = old.layout.paths.iter().zip(self.layout.paths.values());
        let mut all = Vec::from_iter(both.map(|((named, was), is)| (named, &was.real, &is.real)));
        all.extend(old.layout.scratch.iter().map(|base| (base, base, base)));
        let nesting = |one: &Path, other: &Path| (one.starts_with(other), other.starts_with(one));
        for (named, was, is) in all.iter().filter(|(_, was, is)| was != is) {
            let differs = |(_, other_was, other_is): &&(&PathBuf, &PathBuf, &PathBuf)| {
                nesting(was, other_was) != nesting(is, other_is)
            };
            if let Some((other, ..)) = all.iter().find(differs) {
                return Err(format!(
                    "`{}` and `{}` no longer overlap as they did",
                    named.display(),
                    other.display()
                ));
            }
        }
        Ok(())
    }
}
