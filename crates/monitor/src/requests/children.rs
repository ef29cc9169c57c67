//! Instances that a guest spawns: from their start to their result.

use std::io::{self, PipeReader};
use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use difc_core::run::Standing;
use difc_guest_sys::bell::{self, Listener, Ringer};
use difc_guest_sys::run::Reply;
use difc_guest_sys::wire::{self, Notice};

use super::labels::answer;
use super::table::{Granted, Refusal};
use super::wishes::Terms;
use super::{Broker, Finding, Offence, Party};
use crate::capture;
use crate::decision::Act;
use crate::error::Error;
use crate::supervise::Exit;
use difc_sandbox::aside::Memory;
use difc_sandbox::background;

/// A spawn that has been allowed, for the supervisor to start and hand back.
#[derive(Debug)]
pub(crate) struct Birth {
    pub domain: usize,
    pub timeout: Option<Duration>,
    /// The request, as it is recorded.
    asked: String,
    parent: u64,
    standing: Standing,
    listener: Listener,
    child: Child,
}

#[derive(Debug)]
pub(super) struct Child {
    /// Absent once nobody is left to join it.
    parent: Option<u64>,
    /// Whose quota it counts against, and with how many bytes.
    pub charged: (Party, usize),
    /// The domain and slot of its eldest forebear that was not spawned by request.
    line: (Party, usize),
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
    output: OnceLock<io::Result<Option<(Memory, usize)>>>,
}

impl Broker {
    /// Begins to collect what a child that is about to start will print into `pipes`.
    pub(super) fn expect_child(
        &self,
        (parent, domain): (u64, usize),
        terms: Terms,
        asked: &str,
        pipes: [PipeReader; 2],
    ) -> Result<Birth, Refusal> {
        let guest = self.guests.get(&parent).ok_or(Refusal::Illegal)?;
        let inherited = self.children.get(&parent).map(|it| it.line);
        let ((bell, listener), output) = (bell::pair()?, OnceLock::new());
        let result = Arc::new(Printed { bell, output });
        collect_aside(pipes, terms.max_output, Arc::clone(&result))?;
        Ok(Birth {
            domain,
            timeout: terms.timeout,
            asked: asked.to_owned(),
            parent,
            standing: terms.standing.with_params(&terms.params),
            listener,
            child: Child {
                parent: Some(parent),
                charged: (guest.party, terms.bytes),
                line: inherited.unwrap_or((guest.party, guest.slot)),
                result,
                is_awaited: false,
                exit: None,
                last: None,
            },
        })
    }

    /// Tells a parent how the start of its child went.
    pub(crate) fn born(&mut self, birth: Birth, started: Result<u64, Error>) {
        let Birth { parent, asked, .. } = birth;
        let instance = match started {
            Ok(instance) => instance,
            Err(error) => return self.not_started(parent, &asked, &error),
        };
        self.run.enter_as(instance, birth.standing);
        self.inherit(parent, instance);
        self.children.insert(instance, birth.child);
        let act = Act::Spawn(format!("{asked} (instance {instance})"));
        self.record(parent, act, None);
        let reply = wire::Reply::Run(Reply::Spawned { instance });
        self.answer_late(parent, Ok((reply, vec![birth.listener.0])));
    }

    pub(super) fn not_started(&mut self, parent: u64, asked: &str, error: &Error) {
        self.record(parent, Act::Spawn(format!("{asked} (not started)")), None);
        let messages = error.diagnostics().iter().map(|it| it.message.as_str());
        let why = Vec::from_iter(messages).join("; ");
        self.answer_late(parent, answer(Reply::NotStarted(why)));
    }

    /// Whether anything still runs that was spawned from this seat, directly or not.
    pub(crate) fn has_descendants(&self, domain: usize, slot: usize) -> bool {
        let mut children = self.children.values();
        children.any(|it| it.line == (Some(domain), slot) && it.last.is_none())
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
            (
                _,
                Some(Exit {
                    offence: Some(offence @ Offence::Exceeded(_)),
                    ..
                }),
            ) => exceeded(&offence.to_string()),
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
            Ok((
                Memory::new(capture::file_of(&[&stdout, &stderr])?),
                stdout.len(),
            ))
        };
        let printed = capture::collect(&pipes, limit);
        let _ = result
            .output
            .set(printed.and_then(|it| it.map(keep).transpose()));
        result.bell.ring();
    };
    background::spawn("difc-collect", Some(128 << 10), collect).map(drop)
}
