//! Whether a communicator is safe, and cutting one that no longer is.

use super::{Communicator, End};
use crate::labels::{Mode, Object, Party};
use crate::models::tags;
use crate::run::{Outcome, Run, Standing, prefixed};

impl Run {
    pub(in crate::run) fn labelled_ends_stay_safe(&self, id: u64, next: &Standing) -> Outcome {
        self.ends_of(id).try_for_each(|(name, it, end)| {
            let label = it.side(end).label.as_ref();
            (label.map_or(Ok(()), |label| self.end_is_safe(next, it, end, label))).map_err(
                prefixed(format!("its end of communicator `{name}` is in the way")),
            )
        })
    }

    /// An instance's communicators on which messages can pass now.
    pub(in crate::run) fn carrying(&self, id: u64) -> Vec<String> {
        let ends = self.ends_of(id).filter(|(_, it, _)| self.carries(it));
        ends.map(|(name, ..)| name.clone()).collect()
    }

    pub(in crate::run) fn cut_if_unsafe(&mut self, names: Vec<String>) {
        for name in names {
            if self
                .communicators
                .get(&name)
                .is_some_and(|it| !self.carries(it))
            {
                self.edit(&name, |it| it.cut = true);
                self.news.push((name.clone(), End::Read));
                if self.communicators[&name].two_way {
                    self.news.push((name, End::Write));
                }
            }
        }
    }

    fn carries(&self, it: &Communicator) -> bool {
        let faces = self
            .face(it.side(End::Write))
            .zip(self.face(it.side(End::Read)));
        it.open_ends().count() == 2
            && faces.is_some_and(|(writer, reader)| {
                self.may_pass(&writer, &reader).is_ok()
                    && (!it.two_way || self.may_pass(&reader, &writer).is_ok())
            })
    }

    pub(super) fn may_pass(&self, sender: &Standing, receiver: &Standing) -> Outcome {
        self.require_edge(sender.domain(), receiver.domain())?;
        self.may_exchange(sender, Mode::Send, receiver)
    }

    pub(super) fn end_is_safe(
        &self,
        holder: &Standing,
        it: &Communicator,
        end: End,
        label: &tags::Label,
    ) -> Outcome {
        let mode = match end {
            _ if it.two_way => Mode::Both,
            End::Write => Mode::Send,
            End::Read => Mode::Read,
        };
        let categories = holder.subject().map(|it| it.categories.label().clone());
        let object = Object {
            tags: label.clone(),
            categories: categories.unwrap_or_default(),
            ..Object::default()
        };
        self.may_access(holder, mode, Party::Object(&object), "the end")
    }
}
