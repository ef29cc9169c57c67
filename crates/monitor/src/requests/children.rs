//! Instances that a guest spawns: from its request to their result.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use difc_guest_sys::bell::{self, Listener, Ringer};
use difc_guest_sys::run::{Reply, SpawnOption};
use difc_guest_sys::wire::{self, Notice};
use difc_policy::Labels;
use difc_policy::run::{Standing, quota};

use super::labels::{answer, done, labels_of};
use super::table::{Granted, Refusal, legal};
use super::{Broker, Finding, Offence, Party, record};
use crate::background;
use crate::capture;
use crate::decision::Act;
use crate::error::Error;
use crate::plan::Plan;
use crate::supervise::{Demand, Exit};

const DEFAULT_MAX_OUTPUT: usize = 1 << 20;

/// A spawn that has been asked for. It is decided only when the supervisor can start it at once,
/// so that no label changes in between.
#[derive(Debug)]
pub(super) struct Wish {
    parent: u64,
    domain: usize,
    options: Vec<SpawnOption>,
}

/// A spawn that has been allowed, for the supervisor to start and hand back.
#[derive(Debug)]
pub(crate) struct Birth {
    pub domain: usize,
    pub timeout: Option<Duration>,
    /// The request, as it is recorded.
    asked: String,
    standing: Standing,
    listener: Listener,
    child: Child,
}

#[derive(Debug)]
pub(super) struct Child {
    /// Absent once nobody is left to join it.
    parent: Option<u64>,
    /// Whose quota it counts against, and with how many bytes.
    charged: (Party, usize),
    result: Arc<Printed>,
    is_awaited: bool,
    exit: Option<Exit>,
    /// Its last labels, once all its processes are gone.
    last: Option<Standing>,
}

#[derive(Debug)]
struct Printed {
    bell: Ringer,
    /// The file and the length of the standard output in it, or `None` if there was too much.
    output: OnceLock<io::Result<Option<(File, usize)>>>,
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
        });
        Ok(())
    }

    /// The next spawn to start. Those that are refused are answered on the way.
    pub(crate) fn next_birth(&mut self, plans: &[Plan]) -> Option<(Birth, Demand)> {
        while let Some(wish) = self.wishes.pop_front() {
            let (parent, plan) = (wish.parent, &plans[wish.domain]);
            let asked = record::spawn(&plan.name, &wish.options);
            match self.allow(wish, plan, &asked) {
                Ok(birth) => return Some(birth),
                Err(refusal) => {
                    self.record(parent, Act::Spawn(asked), Some(&refusal));
                    self.answer_late(parent, Err(refusal));
                }
            }
        }
        None
    }

    fn allow(&mut self, wish: Wish, plan: &Plan, asked: &str) -> Result<(Birth, Demand), Refusal> {
        let guest = self.guests.get_mut(&wish.parent).ok_or(Refusal::Illegal)?;
        let (party, staged) = (guest.party, std::mem::take(&mut guest.staged));
        let (mut labels, mut privileges, mut args) = (Labels::default(), Vec::new(), Vec::new());
        let (mut input, mut timeout, mut max_output) = (&[][..], None, DEFAULT_MAX_OUTPUT);
        let mut add = |more: Labels| {
            labels.level = more.level.or(labels.level.take());
            labels.label.extend(more.label);
            labels.secrecy.extend(more.secrecy);
            labels.integrity.extend(more.integrity);
        };
        let (mut inherits, mut given) = (false, Vec::new());
        for option in wish.options {
            match option {
                SpawnOption::Arg(arg) => args.push(OsString::from_vec(arg)),
                SpawnOption::Label(label) => add(labels_of(label)),
                SpawnOption::Privilege(name) => privileges.push(name),
                SpawnOption::Param(name, value) => given.push((name, value)),
                SpawnOption::Inherit => inherits = true,
                SpawnOption::Input => input = &staged,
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
        if !input.is_empty() && !plan.captured[0] {
            let why = format!(
                "the policy gives `{}` another standard input",
                plan.name.value
            );
            return Err(Refusal::Denied(why));
        }
        let count = self
            .children
            .values()
            .filter(|it| it.charged.0 == party)
            .count();
        (self.run).within(party, count + 1, quota::INSTANCES, "instances")?;
        let bytes = input.len().saturating_add(max_output);
        self.within_bytes(party, bytes)?;

        let ((stdio, pipes), (bell, listener)) = (capture::streams(input)?, bell::pair()?);
        let output = OnceLock::new();
        let result = Arc::new(Printed { bell, output });
        collect_aside(pipes, max_output, Arc::clone(&result))?;
        let birth = Birth {
            domain: wish.domain,
            timeout,
            asked: asked.to_owned(),
            standing: standing.with_params(&params),
            listener,
            child: Child {
                parent: Some(wish.parent),
                charged: (party, bytes),
                result,
                is_awaited: false,
                exit: None,
                last: None,
            },
        };
        Ok((
            birth,
            Demand {
                args,
                params,
                stdio,
                linked: true,
                renounced: self.renounced(wish.parent),
            },
        ))
    }

    /// Tells a parent how the start of its child went.
    pub(crate) fn born(&mut self, birth: Birth, started: Result<u64, Error>) {
        let parent = birth.child.parent;
        let outcome = started
            .as_ref()
            .map_or("not started".into(), |id| format!("instance {id}"));
        let act = Act::Spawn(format!("{} ({outcome})", birth.asked));
        let granted = match started {
            Ok(instance) => {
                self.run.enter_as(instance, birth.standing);
                parent.inspect(|parent| self.inherit(*parent, instance));
                self.children.insert(instance, birth.child);
                let reply = wire::Reply::Run(Reply::Spawned { instance });
                Ok((reply, vec![birth.listener.0]))
            }
            Err(error) => {
                let messages = error.diagnostics().iter().map(|it| it.message.as_str());
                answer(Reply::NotStarted(Vec::from_iter(messages).join("; ")))
            }
        };
        if let Some(parent) = parent {
            self.record(parent, act, None);
            self.answer_late(parent, granted);
        }
    }

    /// Notes the parameters of an instance that has just been started.
    pub(crate) fn set_params(&mut self, id: u64, params: &difc_policy::Params) {
        self.run.set_params(id, params);
    }

    pub(super) fn is_parent(&self, id: u64, instance: u64) -> bool {
        self.children
            .get(&instance)
            .is_some_and(|it| it.parent == Some(id))
    }

    pub(super) fn join(&mut self, id: u64, instance: u64) -> Granted {
        let child = self.children.get_mut(&instance);
        let child = child
            .filter(|it| it.parent == Some(id))
            .ok_or(Refusal::Illegal)?;
        let standing = child
            .last
            .as_ref()
            .map_or_else(|| self.run.standing(instance), Ok)?;
        self.run.may_join(id, standing)?;
        let name = self.rights.name(standing.domain()).unwrap_or_default();
        let exceeded = |what: &str| answer(Reply::Exceeded(format!("`{name}` {what}")));
        match (
            child.result.output.get(),
            child.exit.filter(|_| child.last.is_some()),
        ) {
            (Some(Ok(None)), _) => exceeded("printed too much"),
            (Some(Err(error)), _) => Err(Refusal::Os(error.kind().into())),
            (_, Some(exit)) if exit.offence == Some(Offence::MissedDeadline) => {
                exceeded("ran out of time")
            }
            (Some(Ok(Some((file, stdout)))), Some(exit)) => {
                let (status, stdout) = (exit.status.into_raw(), *stdout);
                let reply = wire::Reply::Run(Reply::Joined { status, stdout });
                Ok((reply, vec![file.try_clone()?.into()]))
            }
            _ => {
                child.is_awaited = true;
                self.release_if_awaited(instance);
                answer(Reply::Pending)
            }
        }
    }

    /// Lets a child stop serving once its parent waits for its end.
    pub(super) fn release_if_awaited(&mut self, id: u64) {
        if self.children.get(&id).is_some_and(|it| it.is_awaited)
            && let Some(server) = self.server(id)
        {
            server.notify(Notice::Done, Vec::new());
        }
    }

    /// Ends a child that nobody will join. It counts against the quota until it is gone.
    pub(super) fn abandon(&mut self, instance: u64) {
        self.findings.push((instance, Finding::Abandoned));
        self.children
            .entry(instance)
            .and_modify(|it| it.parent = None);
        self.children
            .retain(|_, it| it.parent.is_some() || it.last.is_none());
    }

    /// Notes how an instance's first process has ended.
    pub(crate) fn exited(&mut self, id: u64, exit: Exit) {
        self.wishes.retain(|wish| wish.parent != id);
        self.children
            .entry(id)
            .and_modify(|it| it.exit = Some(exit));
    }

    /// Ends the children of an instance that is gone, and tells its parent.
    pub(super) fn bereave(&mut self, id: u64, last: Option<Standing>) {
        let orphans = self.children.iter().filter(|(_, it)| it.parent == Some(id));
        for orphan in Vec::from_iter(orphans.map(|(orphan, _)| *orphan)) {
            self.abandon(orphan);
        }
        if let Some(child) = self.children.get_mut(&id) {
            child.last = last;
            child.result.bell.ring();
            if child.parent.is_none() {
                self.children.remove(&id);
            }
        }
    }
}

/// Collects on a thread, since a guest can make a pipe block whatever its flags.
fn collect_aside(pipes: [PipeReader; 2], limit: usize, result: Arc<Printed>) -> io::Result<()> {
    let collect = move || {
        let keep = |[stdout, stderr]: [Vec<u8>; 2]| {
            Ok((capture::file_of(&[&stdout, &stderr])?, stdout.len()))
        };
        let printed = capture::collect(&pipes, limit);
        let _ = result
            .output
            .set(printed.and_then(|it| it.map(keep).transpose()));
        result.bell.ring();
    };
    background::spawn("difc-collect", Some(128 << 10), collect).map(drop)
}
