//! Keeps the plans of a run up with files that are replaced, and verifies each change before anything starts from it.

use std::collections::{HashMap, HashSet};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use difc_core::flows::Flows;
use difc_core::spec::{Grant, Resource, Spec, Stream};
use difc_core::{Verified, verify};
use difc_policy::{Analysis, Claim, Diagnostic, Span, Via};
use difc_sandbox::limits::make_room;
use difc_sandbox::{Bindings, Latest};

use super::Plan;
use super::inputs::Inputs;
use crate::claims;
use crate::error::Error;
use crate::resolve::{Input, Refusals, Resolution, SYSTEM_PLACES, Stamp};

/// A change that was refused is tried again after this long at the least, in case the cause lay elsewhere.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Or after this many times as long as the attempt took.
const RETRY_FACTOR: u32 = 20;

/// The `Spec` that runs: the policy's, with the `kept` descriptors for its first domain.
pub(super) fn verified(analysis: &Analysis, kept: &[RawFd]) -> Option<Verified> {
    let verified = analysis.verified()?;
    if kept.is_empty() {
        return Some(verified.clone());
    }
    let mut spec = Spec::clone(verified);
    let grant = |fd: &RawFd| Grant {
        resource: Resource::Descriptor(*fd, Stream::Inherited),
        via: Via::Descriptor,
        origin: Span::NONE,
    };
    spec.domains
        .first_mut()?
        .grants
        .extend(kept.iter().map(grant));
    verify(&Arc::new(Flows::new(spec)), None).ok()
}

/// What a run was launched from.
#[derive(Debug)]
pub(crate) struct Origin {
    pub analysis: Arc<Analysis>,
    pub resolution: Resolution,
    pub claims: Vec<Claim>,
    /// The launcher's descriptors that the first domain gets on top of its policy.
    pub kept: Vec<RawFd>,
}

/// A change that an instance starts without.
#[derive(Clone, Debug)]
pub(crate) struct Unfollowed {
    pub message: String,
    /// Whether a domain could have made it, so that it will never be followed.
    pub is_distrusted: bool,
}

#[derive(Debug)]
pub(crate) struct Renewal(Mutex<State>);

#[derive(Debug)]
struct State {
    /// With the latest analysis and resolution.
    origin: Origin,
    bindings: Arc<Bindings>,
    /// By domain, its plan for those, once that is needed. `None` until something has changed.
    plans: Option<HashMap<usize, Arc<Plan>>>,
    spec_hash: Option<Arc<str>>,
    refused: HashMap<PathBuf, Refused>,
    /// By domain, the warnings that have been given and those that wait to be.
    warnings: HashMap<usize, (HashSet<String>, Vec<String>)>,
}

#[derive(Debug)]
struct Refused {
    stamp: Option<Stamp>,
    until: Instant,
    why: String,
}

impl Renewal {
    pub(super) fn new(origin: Origin, bindings: &Arc<Bindings>) -> Self {
        Self(Mutex::new(State {
            origin,
            bindings: Arc::clone(bindings),
            plans: None,
            spec_hash: None,
            refused: HashMap::new(),
            warnings: HashMap::new(),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What an instance of a domain starts from now, unless that is still `launched`, and what it starts without.
    pub(super) fn current(
        &self,
        domain: usize,
        launched: &Plan,
    ) -> Result<(Option<Arc<Plan>>, Vec<Unfollowed>), Error> {
        let (state, mut unfollowed) = (&mut *self.state(), Vec::new());
        if launched.domain().has(&Resource::System) {
            unfollowed.extend(state.renew_system().map(|why| Unfollowed {
                message: format!("does not get the changes to the system's files: {why}"),
                is_distrusted: true,
            }));
        }
        let inputs =
            |plan: &Option<Arc<Plan>>| Arc::clone(&plan.as_deref().unwrap_or(launched).inputs);
        let mut plan = state.plan(domain, launched)?;
        let (before, spec) = (inputs(&plan), state.bindings.spec().clone());
        let changed = Vec::from_iter(before.own.iter().filter(|input| input.has_changed()));
        // No domain can make us resolve again, since what one can change is never followed.
        let trusted = changed
            .iter()
            .copied()
            .filter(|input| input.distrust(&spec).is_none());
        state.attempt(trusted, State::renew_paths);
        if !changed.is_empty() {
            plan = state.plan(domain, launched)?;
            let after = inputs(&plan);
            let left = after.own.iter().filter(|input| {
                input.stamp.is_some() && input.has_changed() && after.misses(input)
            });
            unfollowed.extend(left.filter_map(|input| {
                let distrust = input.distrust(&spec);
                let why = distrust
                    .as_ref()
                    .or(state.refused.get(&input.named).map(|refused| &refused.why))?;
                let message = format!("does not get the new `{}`: {why}", after.name(input));
                Some(Unfollowed {
                    message,
                    is_distrusted: distrust.is_some(),
                })
            }));
        }
        if unfollowed.is_empty() {
            state.warnings.remove(&domain);
        }
        for Unfollowed { message, .. } in &unfollowed {
            let (given, waiting) = state.warnings.entry(domain).or_default();
            waiting.extend(given.insert(message.clone()).then(|| message.clone()));
        }
        Ok((plan, unfollowed))
    }

    /// Has the next start try again whatever was refused.
    pub(crate) fn forget_refusals(&self) {
        self.state().refused.clear();
    }

    /// Each is given once for as long as it stays true. It follows the domain's name.
    pub(crate) fn take_warnings(&self, domain: usize) -> Vec<String> {
        let mut state = self.state();
        let waiting = state
            .warnings
            .get_mut(&domain)
            .map(|(_, waiting)| std::mem::take(waiting));
        waiting.unwrap_or_default()
    }
}

impl Latest for Renewal {
    fn bindings(&self) -> Arc<Bindings> {
        let state = &mut *self.state();
        if state
            .origin
            .resolution
            .system
            .watched
            .iter()
            .any(Input::has_changed)
        {
            // The caller answers system calls, and may have a small stack.
            std::thread::scope(|scope| {
                drop(std::thread::Builder::new().spawn_scoped(scope, || state.renew_system()))
            });
        }
        Arc::clone(&state.bindings)
    }
}

impl State {
    /// Runs `renew` for the `changed` inputs, unless each was refused as it is a moment ago.
    fn attempt<'a>(
        &mut self,
        changed: impl Iterator<Item = &'a Input>,
        renew: fn(&mut Self, &mut Refusals) -> Result<(), String>,
    ) {
        let changed = Vec::from_iter(changed.map(|input| (&input.named, input.stamp_now())));
        let is_known = |(named, stamp): &(&PathBuf, Option<Stamp>)| {
            let refused = self.refused.get(*named);
            refused.is_some_and(|refused| refused.stamp == *stamp && Instant::now() < refused.until)
        };
        if changed.iter().all(is_known) {
            return;
        }
        let (began, mut refusals) = (Instant::now(), Refusals::new());
        let renewed = make_room(SYSTEM_PLACES + self.origin.resolution.places.len())
            .map_err(|error| error.message);
        let renewed = renewed.and_then(|_| renew(self, &mut refusals));
        let until = Instant::now() + RETRY_AFTER.max(began.elapsed() * RETRY_FACTOR);
        for (named, stamp) in changed {
            match refusals.remove(named).or(renewed.clone().err()) {
                Some(why) => self
                    .refused
                    .insert(named.clone(), Refused { stamp, until, why }),
                None => self.refused.remove(named),
            };
        }
    }

    /// Says why not, if the system set has changed and stays as it was.
    fn renew_system(&mut self) -> Option<String> {
        let system = Arc::clone(&self.origin.resolution.system);
        let changed = Vec::from_iter(system.watched.iter().filter(|input| input.has_changed()));
        self.attempt(changed.iter().copied(), |this, _| {
            let Origin {
                analysis,
                resolution,
                ..
            } = &this.origin;
            let new = resolution.with_new_system(analysis.policy(), this.bindings.spec())?;
            if new.layout != resolution.layout {
                return this.verify(new);
            }
            // The same paths make the same `Spec`.
            this.adopt(new, &this.bindings.spec().clone());
            Ok(())
        });
        changed
            .iter()
            .find_map(|input| Some(self.refused.get(&input.named)?.why.clone()))
    }

    fn renew_paths(&mut self, refusals: &mut Refusals) -> Result<(), String> {
        let Origin {
            analysis,
            resolution,
            ..
        } = &self.origin;
        let new = resolution.with_new_paths(analysis.policy(), self.bindings.spec(), refusals)?;
        new.map_or(Ok(()), |new| self.verify(new))
    }

    /// Adopts a resolution if the policy is sound with it, and no claim has to assume more than at the launch.
    fn verify(&mut self, resolution: Resolution) -> Result<(), String> {
        let first_error = |all: &difc_policy::Diagnostics| {
            let error = all.iter().find(|found| found.is_error());
            error
                .map(|error| error.message.clone())
                .unwrap_or("the policy would be unsound".into())
        };
        let analysis = Analysis::new(
            self.origin.analysis.policy().clone(),
            resolution.layout.clone(),
        )
        .map_err(|found| first_error(&found))?;
        let is_sound = !analysis.diagnostics().iter().any(Diagnostic::is_error);
        let spec = verified(&analysis, &self.origin.kept)
            .filter(|_| is_sound)
            .ok_or_else(|| first_error(analysis.diagnostics()))?;
        claims::guard_mounts(&analysis).map_err(|problem| problem.message)?;
        let mut claims = analysis.claims().to_vec();
        claims::examine(&mut claims, &analysis, &resolution);
        for (claim, launched) in claims.iter().zip(&self.origin.claims) {
            let is_new = |doubt: &&String| {
                !claim.gaps.contains(doubt)
                    && launched.warnings.iter().all(|old| old.message != **doubt)
            };
            if let Some(doubt) = claim
                .warnings
                .iter()
                .map(|warning| &warning.message)
                .find(is_new)
            {
                return Err(format!("{doubt}, which undoes the claim `{}`", claim.never));
            }
        }
        self.spec_hash = Some(analysis.spec_hash().into());
        self.origin.analysis = Arc::new(analysis);
        self.adopt(resolution, &spec);
        Ok(())
    }

    fn adopt(&mut self, resolution: Resolution, spec: &Verified) {
        // Two names for one real path may hold the old file and the new one. The later one is bound.
        let mut files = Vec::from_iter(resolution.files());
        files.sort_by_cached_key(|file| file.is_in_place());
        self.bindings = Arc::new(self.bindings.renewed(spec, files));
        (self.origin.resolution, self.plans) = (resolution, Some(HashMap::new()));
    }

    fn plan(&mut self, domain: usize, launched: &Plan) -> Result<Option<Arc<Plan>>, Error> {
        let Some(plans) = &mut self.plans else {
            return Ok(None);
        };
        if let Some(plan) = plans.get(&domain) {
            return Ok(Some(Arc::clone(plan)));
        }
        let (resolution, name) = (&self.origin.resolution, launched.name.as_str());
        let stated = &self.origin.analysis.policy().domains[domain];
        let plan = Arc::new(Plan {
            sandbox: launched.sandbox.rebound(&self.bindings)?,
            program: resolution.programs[name].path.clone(),
            attestation: resolution.attested.get(name).cloned(),
            inputs: Arc::new(Inputs::new(
                self.bindings.spec(),
                domain,
                stated,
                resolution,
            )),
            spec_hash: self.spec_hash.clone(),
            ..launched.clone()
        });
        plans.insert(domain, Arc::clone(&plan));
        Ok(Some(plan))
    }
}
