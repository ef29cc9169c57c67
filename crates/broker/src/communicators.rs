//! The requests about communicators, and the bells that wake their holders.

use std::collections::HashMap;

use difc_core::run::{self, Delivery, InstanceId, Run};
use difc_guest_sys::bell::{self, Ringer};
use difc_guest_sys::run::{Action, End, MAX_MESSAGE, Reply};
use difc_guest_sys::wire;

use crate::answer::{Granted, done, legal, make_room, plain_run};
use crate::convert::{labels_of, labels_reply};

/// By the end of a communicator, its holder and what wakes that.
#[derive(Debug, Default)]
pub(crate) struct Bells(HashMap<(String, run::End), (InstanceId, Ringer)>);

impl Bells {
    pub(crate) fn communicate(
        &mut self,
        run: &mut Run,
        id: InstanceId,
        name: String,
        end: End,
        action: Action,
    ) -> Granted {
        let Run {
            communicators,
            instances,
            names,
            ..
        } = run;
        let end = match end {
            End::Write => run::End::Write,
            End::Read => run::End::Read,
        };
        match action {
            Action::Open => {
                make_room(2)?;
                let (bell, listener) = bell::pair()?;
                communicators.open_end(instances, id, &name, end)?;
                self.0.insert((name, end), (id, bell));
                return Ok((wire::Reply::Run(Reply::Done), vec![listener.0]));
            }
            Action::Send(message) => {
                legal(message.len() <= MAX_MESSAGE)?;
                communicators.send(instances, id, &name, end, message)?;
            }
            Action::Receive => match communicators.receive(instances, id, &name, end)? {
                Delivery::Message(message) => return plain_run(Reply::Message(message)),
                Delivery::Empty => return plain_run(Reply::Pending),
                Delivery::Closed => {}
            },
            Action::Label => {
                return labels_reply(
                    &communicators.end_labels(instances, id, &name, end)?,
                    Vec::new(),
                );
            }
            Action::SetLabel(label) => {
                communicators.label_end(instances, names, id, &name, end, &labels_of(label))?
            }
            Action::Close => {
                communicators.close_end(instances, id, &name, end)?;
                self.0.remove(&(name, end));
            }
        }
        done()
    }

    /// Wakes whoever waits at an end that has news.
    pub(crate) fn ring(&self, run: &mut Run) {
        run.communicators
            .take_news()
            .iter()
            .filter_map(|end| self.0.get(end))
            .for_each(|(_, bell)| bell.ring());
    }

    pub(crate) fn forget(&mut self, id: InstanceId) {
        self.0.retain(|_, (holder, _)| *holder != id);
    }
}
