//! Instances that are copies of a checkpoint.
//!
//! Each seat has a template of its own, which is the first process under the keeper and has one copy
//! at a time. The [`Instance`](super::Instance) lasts as long as the template, and takes a new id
//! with each copy. Whenever that will not do, the template is killed, and the seat is dealt with as
//! if the copy had been the first process.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use difc_guest_sys::sys::socket;
use difc_guest_sys::template::{Order, Report};
use difc_guest_sys::wire;

use super::poller::Token;
use super::workers::Job;
use super::{Event, Supervisor, inspect};
use crate::error::{Error, reason};
use crate::requests::{Control, Incoming, Offence};
use crate::resolve::own_link;
use difc_core::spec::Stream;
use difc_sandbox::aside;

#[derive(Debug)]
pub(super) struct Template {
    line: Control,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Initialising,
    Accepted,
    /// Its next copy waits until what the last one has spawned is gone.
    Waiting,
    Copied,
    /// It has been told to kill its copy.
    Killing,
    /// Its last copy ended in this way.
    Over(ExitStatus),
}

impl Template {
    /// With the socket for the process.
    pub(super) fn new() -> io::Result<(Self, OwnedFd)> {
        let stage = Stage::Initialising;
        Control::pair().map(|(line, theirs)| (Self { line, stage }, theirs))
    }

    fn send(&self, order: &Order, fds: &[OwnedFd]) -> io::Result<()> {
        let frame = wire::encode(order).ok_or(io::ErrorKind::ArgumentListTooLong)?;
        socket::send(self.line.as_fd(), &frame, fds)
    }

    /// False if there is no copy, or the template cannot be told.
    pub(super) fn kill_copy(&mut self) -> bool {
        if self.stage == Stage::Copied && self.send(&Order::Kill, &[]).is_ok() {
            self.stage = Stage::Killing;
        }
        self.stage == Stage::Killing
    }

    /// What stands for the template's own exit status.
    pub(super) fn last_status(&self) -> Option<ExitStatus> {
        match self.stage {
            Stage::Over(status) => Some(status),
            _ => None,
        }
    }
}

/// Readable when the template has a report.
impl AsFd for Template {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.line.as_fd()
    }
}

impl Supervisor {
    pub(super) fn hear_template(&mut self, id: u64) {
        let Some(index) = self.index(id) else { return };
        let is_running = self.instances[index].is_running();
        let Some(template) = &mut self.instances[index].template else {
            return;
        };
        let result = match (template.stage, template.line.receive(&mut self.packet)) {
            (_, Incoming::Nothing) => return,
            (_, Incoming::Closed) => return self.poller.remove(template.as_fd()),
            _ if !is_running => return self.poller.remove(template.as_fd()),
            (
                Stage::Initialising,
                Incoming::Frame(Report::Checkpoint {
                    version,
                    pid,
                    socket,
                }),
            ) => self.consider_checkpoint(index, version, pid, socket),
            (Stage::Accepted, Incoming::Frame(Report::Ready)) => self.start_copy(index),
            (Stage::Copied | Stage::Killing, Incoming::Frame(Report::Ended { status, clean })) => {
                let status = ExitStatus::from_raw(status);
                template.stage = Stage::Over(status);
                self.copy_ended(index, status, clean)
            }
            _ => {
                self.poller.remove(template.as_fd());
                return self.instances[index].abort(Some(Offence::MalformedRequest));
            }
        };
        self.see_to(result);
    }

    /// Starts the copies that have waited, and need no longer.
    pub(super) fn resume_copies(&mut self) {
        for index in 0..self.instances.len() {
            let instance = &self.instances[index];
            let stage = instance.template.as_ref().map(|it| it.stage);
            if stage == Some(Stage::Waiting) && instance.is_running() {
                let result = self.start_copy(index);
                self.see_to(result);
            }
        }
    }

    fn see_to(&mut self, result: Done) {
        if let Err((index, error)) = result {
            let instance = &mut self.instances[index];
            let name = &self.blueprint.plans[instance.who().domain].name.value;
            let error = Error::cannot(format!("copy the checkpoint of `{name}`"), error);
            self.events.push(Event::NotReplaced(instance.who(), error));
            // Executing it afresh is retried until it works.
            instance.restore();
            instance.abort(None);
        }
    }

    fn consider_checkpoint(&mut self, index: usize, version: u32, pid: i32, socket: RawFd) -> Done {
        let instance = &mut self.instances[index];
        let (first, grants) = (instance.first(), instance.grants());
        let scratch = grants.scratch.as_ref();
        let files = if let Err(why) = wire::check_version(version) {
            Err(why)
        } else if pid != first.as_raw() {
            Err("it is not the domain's first process; have its parent `exec` it".into())
        } else {
            inspect::template(first, socket, scratch.map(|it| it.real.as_path()))
        };
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(libc::O_NOATIME);
        let folder = scratch
            .map(|it| options.open(own_link(it.as_fd())))
            .transpose();
        let (order, fds, stage) = match (files, folder) {
            (Ok(files), Ok(folder)) => {
                let _ = grants.template.set(first);
                let fds = Vec::from_iter(folder.map(OwnedFd::from));
                (Order::Accepted { files }, fds, Stage::Accepted)
            }
            (Err(why), _) => (Order::Refused(why), Vec::new(), Stage::Initialising),
            (_, Err(error)) => (
                Order::Refused(reason(error)),
                Vec::new(),
                Stage::Initialising,
            ),
        };
        let Some(template) = &mut instance.template else {
            return Ok(());
        };
        template.stage = stage;
        if template.send(&order, &fds).is_err() {
            instance.abort(None);
        }
        Ok(())
    }

    fn copy_ended(&mut self, index: usize, status: ExitStatus, clean: bool) -> Done {
        let who = self.instances[index].who();
        self.broker.drain(who.instance);
        self.take_findings();
        self.hear_service(who.instance);
        self.hear_decisions();
        let exit = self.judge(index, status);
        // A failure with no caller to blame is left to the back-off of a restart.
        let at_once = exit.restored || self.broker.had_callers(who.instance);
        // The SIGKILL that follows a stop signal would hit a later copy.
        let is_doomed = self.instances[index].was_told_to_end();
        if !(clean && at_once && self.is_replaced(index, exit)) || is_doomed {
            self.instances[index].abort(None);
            return Ok(());
        }
        self.events
            .extend([Event::Exited(who, exit), Event::Gone(who)]);
        self.broker.exited(who.instance, exit);
        self.broker.dismiss(who.instance);
        self.broker.free_arenas(who.instance);

        let mut instance = self.instances.remove(index);
        self.last_id += 1;
        instance.renew(self.last_id);
        self.poller
            .rename(instance.as_fd(), Token::Keeper(self.last_id));
        if let Some(template) = &instance.template {
            self.poller
                .rename(template.as_fd(), Token::Template(self.last_id));
        }
        let next = instance.who();
        self.instances.push(instance);
        self.events.push(Event::Started(next));
        self.tend_next(who.instance, next);
        self.start_copy(self.instances.len() - 1)
    }

    fn start_copy(&mut self, index: usize) -> Done {
        let (id, seat) = (
            self.instances[index].who().instance,
            self.instances[index].seat(),
        );
        if !self.renewable[seat.domain] {
            self.instances[index].dismiss();
            return Ok(());
        }
        if let Some(template) = &mut self.instances[index].template
            && self.broker.has_descendants(seat.domain, seat.slot)
        {
            template.stage = Stage::Waiting;
            return Ok(());
        }
        let failed = |error: io::Error| (index, error);
        let blueprint = Arc::clone(&self.blueprint);
        let plan = &blueprint.plans[seat.domain];
        let streams = self.wiring.connect(seat.domain).map_err(failed)?;
        let control = self
            .broker
            .admit(id, Some(seat.domain), seat.slot)
            .map_err(failed)?;
        self.broker.vouch(id, plan.attestation.as_ref());
        self.broker.welcome(id, seat.domain);
        for relay in streams.outputs {
            let added = self
                .workers
                .add(&plan.name, Job::Output(relay), &mut self.poller);
            added.map_err(|error| failed(io::Error::other(error)))?;
        }
        let [stdin, stdout, stderr] = streams.stdio.map(OwnedFd::from);
        let mut fds = vec![control, stderr, stdout];
        // A second relay of the launcher's input would take data from the first.
        fds.extend(streams.input.is_none().then_some(stdin));
        let Some(template) = &mut self.instances[index].template else {
            return Ok(());
        };
        template.stage = Stage::Copied;
        let sent = template.send(&Order::Copy, &fds);
        if (0..3).any(|number| *plan.domain().stream(number) != Stream::Null) {
            aside::close(fds);
        }
        sent.map_err(failed)
    }
}

/// A failure comes with the index of its instance, which moves when it takes a new id.
type Done = Result<(), (usize, io::Error)>;
