//! A guest's spawn, from its input and its request until it is allowed.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use difc_core::run::{Standing, quota};
use difc_guest_sys::run::{MAX_MESSAGE, SpawnOption};
use difc_policy::{Labels, Params};

use super::children::Birth;
use super::labels::{done, labels_of};
use super::table::{Granted, Refusal, legal};
use super::{Broker, Party, record};
use crate::capture;
use crate::decision::Act;
use crate::error::{Error, ErrorKind};
use crate::plan::Plan;
use crate::supervise::Demand;
use difc_sandbox::aside::Memory;

const DEFAULT_MAX_OUTPUT: usize = 1 << 20;

/// A spawn that has been asked for. It is decided when the supervisor can start it at once, so that
/// no label changes in between.
#[derive(Debug)]
pub(super) struct Wish {
    pub parent: u64,
    domain: usize,
    options: Vec<SpawnOption>,
    /// Present once it is back from an errand.
    prepared: Option<Prepared>,
}

/// What may take long to make.
#[derive(Debug)]
struct Prepared {
    input: io::Result<Memory>,
    input_len: usize,
    bound: Result<Option<Plan>, Error>,
}

/// What an allowed wish comes to.
pub(super) struct Terms {
    pub standing: Standing,
    pub params: Params,
    pub timeout: Option<Duration>,
    pub max_output: usize,
    /// What it takes of the quota.
    pub bytes: usize,
    args: Vec<OsString>,
}

impl Broker {
    pub(super) fn stage(&mut self, id: u64, offset: usize, bytes: &[u8]) -> Granted {
        let guest = self.guests.get_mut(&id).ok_or(Refusal::Illegal)?;
        legal(offset <= guest.staged.len())?;
        if self.rights.spawns(guest.party).next().is_none() {
            let name = self.rights.name(guest.party).unwrap_or("host");
            return Err(Refusal::Denied(format!(
                "`{name}` lists nothing in `spawns`"
            )));
        }
        if offset < guest.staged.len() {
            // The quota counts only what is kept.
            guest.staged.truncate(offset);
            guest.staged.shrink_to_fit();
        }
        // Taken out, so that a refusal frees it.
        let (party, mut staged) = (guest.party, std::mem::take(&mut guest.staged));
        self.within_bytes(party, offset + bytes.len())?;
        staged.extend(bytes);
        self.guests.entry(id).and_modify(|it| it.staged = staged);
        done()
    }

    fn within_bytes(&self, party: Party, more: usize) -> Result<(), Refusal> {
        let guests = self.guests.values().filter(|it| it.party == party);
        let children = self.children.values().filter(|it| it.charged.0 == party);
        let total = (guests.map(|it| it.staged.len()))
            .chain(children.map(|it| it.charged.1))
            .chain(self.errands.bytes_of(party))
            .fold(more, usize::saturating_add);
        let what = "bytes of input and output for instances";
        Ok(self.run.within(party, total, quota::INSTANCE_BYTES, what)?)
    }

    /// Queues a spawn. [`Self::next_birth`] or [`Self::born`] answers it.
    pub(super) fn wish(
        &mut self,
        id: u64,
        domain: &str,
        options: Vec<SpawnOption>,
    ) -> Result<(), Refusal> {
        legal(self.wishes.iter().all(|wish| wish.parent != id))?;
        self.wishes.push_back(Wish {
            parent: id,
            domain: self.domain_named(domain)?,
            options,
            prepared: None,
        });
        Ok(())
    }

    /// The next spawn to start. Those that are refused are answered on the way.
    pub(crate) fn next_birth(&mut self, plans: &[Plan]) -> Option<(Birth, Demand)> {
        while let Some(wish) = self.wishes.pop_front() {
            let (parent, plan) = (wish.parent, &plans[wish.domain]);
            let asked = record::spawn(&plan.name, &wish.options);
            match self.consider(wish, plan, &asked) {
                Ok(None) => {}
                Ok(birth) => return birth,
                Err(refusal) => {
                    self.record(parent, Act::Spawn(asked), Some(&refusal));
                    self.answer_late(parent, Err(refusal));
                }
            }
        }
        None
    }

    /// `None` if it has been answered, or has gone on an errand.
    fn consider(
        &mut self,
        mut wish: Wish,
        plan: &Plan,
        asked: &str,
    ) -> Result<Option<(Birth, Demand)>, Refusal> {
        let (parent, domain) = (wish.parent, wish.domain);
        let guest = self.guests.get_mut(&parent).ok_or(Refusal::Illegal)?;
        let (party, mut input) = (guest.party, std::mem::take(&mut guest.staged));
        if !wish.options.contains(&SpawnOption::Input) {
            input = Vec::new();
        }
        let prepared = wish.prepared.take();
        let input_len = prepared.as_ref().map_or(input.len(), |it| it.input_len);
        let mut terms = self.judge(&wish, party, plan, input_len)?;

        let prepared = match prepared {
            Some(prepared) => prepared,
            None if plan.domain().params.is_empty() && input_len <= MAX_MESSAGE => {
                Prepared::new(&input, Ok(None))
            }
            None => {
                let room = party.map(|it| Arc::clone(self.rooms.entry(it).or_default()));
                let (plan, params) = (plan.clone(), terms.params);
                let prepare = move || Prepared::new(&input, plan.for_params(&params, room));
                let again = move |broker: &mut Self, prepared| {
                    wish.prepared = Some(prepared);
                    broker.wishes.push_back(wish);
                };
                self.run_errand((parent, input_len), prepare, again)?;
                return Ok(None);
            }
        };
        let bound = match prepared.bound {
            Ok(bound) => bound,
            Err(error) if error.kind() == ErrorKind::Limit => {
                let name = self.rights.name(party).unwrap_or_default();
                let most = quota::PROGRAM_BYTES;
                return Err(Refusal::Quota(format!(
                    "`{name}` would pass its quota of {most} bytes of plug-ins"
                )));
            }
            Err(error) => {
                self.not_started(parent, asked, &error);
                return Ok(None);
            }
        };
        let (stdio, pipes) = capture::streams(prepared.input?.try_clone()?)?;
        let demand = Demand {
            args: std::mem::take(&mut terms.args),
            params: terms.params.clone(),
            bound,
            stdio,
            linked: true,
            renounced: self.renounced(parent),
        };
        let birth = self.expect_child((parent, domain), terms, asked, pipes)?;
        Ok(Some((birth, demand)))
    }

    fn judge(
        &mut self,
        wish: &Wish,
        party: Party,
        plan: &Plan,
        input_len: usize,
    ) -> Result<Terms, Refusal> {
        let (mut labels, mut privileges, mut args) = (Labels::default(), Vec::new(), Vec::new());
        let (mut timeout, mut max_output) = (None, DEFAULT_MAX_OUTPUT);
        let mut add = |more: Labels| {
            labels.level = more.level.or(labels.level.take());
            labels.label.extend(more.label);
            labels.secrecy.extend(more.secrecy);
            labels.integrity.extend(more.integrity);
        };
        let (mut inherits, mut given) = (false, Vec::new());
        for option in wish.options.iter().cloned() {
            match option {
                SpawnOption::Arg(arg) => args.push(OsString::from_vec(arg)),
                SpawnOption::Label(label) => add(labels_of(label)),
                SpawnOption::Privilege(name) => privileges.push(name),
                SpawnOption::Param(name, value) => given.push((name, value)),
                SpawnOption::Inherit => inherits = true,
                SpawnOption::Input => {}
                SpawnOption::Timeout(limit) => timeout = Some(limit),
                SpawnOption::MaxOutput(limit) => max_output = limit,
            }
        }
        if inherits {
            let (mut own, held) = self.run.describe(self.run.standing(wish.parent)?);
            own.level = None;
            // A child has its tenant by its parameters.
            own.secrecy.retain(|tag| !tag.contains(':'));
            own.integrity.retain(|tag| !tag.contains(':'));
            add(own);
            privileges.extend(held.into_iter().filter(|it| !it.contains(':')));
        }
        let standing = (self.run).may_spawn(wish.parent, wish.domain, &labels, &privileges)?;
        let params = self.run.bind(wish.parent, wish.domain, &given)?;
        if input_len > 0 && !plan.takes_input() {
            let why = format!(
                "the policy gives `{}` another standard input",
                plan.name.value
            );
            return Err(Refusal::Denied(why));
        }
        let children = self.children.values().filter(|it| it.charged.0 == party);
        (self.run).within(party, children.count() + 1, quota::INSTANCES, "instances")?;
        let bytes = input_len.saturating_add(max_output);
        self.within_bytes(party, bytes)?;
        Ok(Terms {
            standing,
            params,
            timeout,
            max_output,
            bytes,
            args,
        })
    }
}

impl Prepared {
    fn new(input: &[u8], bound: Result<Option<Plan>, Error>) -> Self {
        Self {
            input: capture::file_of(&[input]).map(Memory::new),
            input_len: input.len(),
            bound,
        }
    }
}
