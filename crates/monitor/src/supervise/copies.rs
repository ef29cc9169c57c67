//! One copy of a checkpoint after another, in place of a restart.

use std::os::fd::AsFd;
use std::process::ExitStatus;

use super::Supervisor;
use super::event::{Event, Offence};
use super::launch::Services;
use super::template::{News, Template};
use crate::error::Error;

impl Supervisor {
    pub(super) fn on_template(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        let news = instance.read_template(&mut self.packet);
        if let (News::Closed | News::Malformed, Some(template)) = (&news, &instance.template) {
            self.poller.remove(template.as_fd());
        }
        match news {
            News::Nothing | News::Closed => {}
            News::SendFailed => instance.abort(None),
            News::Malformed => instance.abort(Some(Offence::MalformedRequest)),
            News::Ready => self.start_copy(index),
            News::Ended { status, clean } => self.on_copy_ended(index, status, clean),
        }
    }

    /// Starts the copies that have waited, and need no longer.
    pub(super) fn resume_copies(&mut self) {
        for index in 0..self.instances.len() {
            let instance = &self.instances[index];
            if instance.is_running() && instance.template.as_ref().is_some_and(Template::is_waiting)
            {
                self.start_copy(index);
            }
        }
    }

    fn on_copy_ended(&mut self, index: usize, status: ExitStatus, clean: bool) {
        let who = self.instances[index].who();
        self.collect_last_news(index);
        let exit = self.judge(index, status);
        // A failure with no caller to blame is left to the back-off of a restart.
        let at_once = exit.restored || self.broker.had_callers(who.instance);
        // The SIGKILL that follows a stop signal would hit a later copy.
        let is_doomed = self.instances[index].was_told_to_end();
        if !(clean && at_once && self.is_replaced(index, exit)) || is_doomed {
            return self.instances[index].abort(None);
        }
        self.events
            .extend([Event::Exited(who, exit), Event::Gone(who)]);
        self.broker
            .on_exit(who.instance, exit.ending(), exit.cause(who), exit.failed);
        self.broker.on_gone(who.instance);
        self.broker.free_arenas(who.instance);

        let mut instance = self.instances.remove(index);
        instance.renew(self.next_id());
        instance
            .watched()
            .for_each(|(fd, token)| self.poller.rename(fd, token));
        let next = instance.who();
        self.instances.push(instance);
        self.on_started(next);
        self.start_copy(self.instances.len() - 1);
    }

    fn start_copy(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        let (who, slot) = (instance.who(), instance.slot());
        if !self.slots.is_renewable(slot.domain) {
            return instance.dismiss();
        }
        let (Some(template), plan) = (&mut instance.template, &self.blueprint.plans[slot.domain])
        else {
            return;
        };
        if self.broker.has_descendants(slot.domain, slot.index) {
            return template.wait();
        }
        self.broker.enter(
            who.instance,
            (Some(slot.domain), slot.index),
            &Default::default(),
            plan.provenance(),
        );
        let services = Services {
            broker: &mut self.broker,
            workers: &mut self.workers,
            poller: &mut self.poller,
        };
        if let Err(error) = self
            .launcher
            .copy(who, (template, &instance.resources), services)
        {
            self.events.push(Event::NotReplaced(
                who,
                Error::cannot(
                    format!("copy the checkpoint of `{}`", plan.name.value),
                    error,
                ),
            ));
            // Executing it afresh is retried until it works.
            instance.restore();
            instance.abort(None);
        }
    }
}
