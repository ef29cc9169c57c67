//! Queues of messages between two instances. Each message is judged as it passes, so unlike a
//! channel a communicator never stands in the way of a change of label: it is cut.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::context::{InstanceId, SecurityContext};
use super::instances::Instances;
use super::names::Names;
use super::refusal::{Outcome, Refusal, denied, prefixed, quota};
use super::rules::Rules;
use crate::labels::{Labels, Mode, Object, Party, minted_name};
use crate::models::tags;

/// One of a communicator's two ends. On a two-way communicator each does both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum End {
    /// The one that sends.
    Write,
    /// The one that receives.
    Read,
}

impl End {
    fn other(self) -> Self {
        match self {
            Self::Write => Self::Read,
            Self::Read => Self::Write,
        }
    }
}

/// What an end has to tell its holder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivery {
    /// The oldest message.
    Message(Vec<u8>),
    /// Nothing, for now.
    Empty,
    /// Nothing more: the other end was closed, or the communicator was cut.
    Closed,
}

#[derive(Debug)]
struct Communicator {
    two_way: bool,
    creator: InstanceId,
    /// Whose quota it counts against.
    domain: Option<usize>,
    sides: [Side; 2],
    cut: bool,
    /// Whether its creator waits no longer for its ends to be opened.
    destroyed: bool,
}

#[derive(Debug, Default)]
struct Side {
    /// Each end is opened once.
    holder: Option<InstanceId>,
    /// Present if it does not follow its holder's tags.
    label: Option<tags::Label>,
    /// The labels with which it was closed.
    closed: Option<SecurityContext>,
    inbox: VecDeque<Queued>,
}

#[derive(Debug)]
struct Queued {
    /// The labels of its sending.
    sender: SecurityContext,
    message: Vec<u8>,
    /// What it counts for: its bytes, and those of its labels unless it shares the previous one's.
    size: usize,
}

impl Communicator {
    fn side(&self, end: End) -> &Side {
        &self.sides[end as usize]
    }

    /// Whether an end may yet be opened.
    fn is_awaited(&self, instances: &Instances) -> bool {
        !self.destroyed
            && instances.runs(self.creator)
            && self.sides.iter().any(|side| side.holder.is_none())
    }

    fn open_ends(&self) -> impl Iterator<Item = (End, InstanceId)> {
        let open =
            |end| Some((end, self.side(end).holder?)).filter(|_| self.side(end).closed.is_none());
        [End::Write, End::Read].into_iter().filter_map(open)
    }
}

#[derive(Debug)]
pub struct Communicators {
    rules: Arc<Rules>,
    open: BTreeMap<String, Communicator>,
    /// The ends that have something new to tell.
    news: Vec<(String, End)>,
    /// See [`quota::UNCLAIMED`]. The oldest comes first, and each has the size of its messages.
    unclaimed: VecDeque<(String, usize)>,
}

impl Communicators {
    pub(super) fn new(rules: &Arc<Rules>) -> Self {
        Self {
            rules: Arc::clone(rules),
            open: BTreeMap::new(),
            news: Vec::new(),
            unclaimed: VecDeque::new(),
        }
    }

    /// Makes a communicator, and gives its name. `random` has to be unpredictable.
    ///
    /// # Errors
    /// At the quota.
    pub fn create(
        &mut self,
        instances: &Instances,
        id: InstanceId,
        two_way: bool,
        random: u64,
    ) -> Outcome<String> {
        let domain = instances.context(id)?.domain();
        let count = domain.map_or(0, |_| {
            self.open
                .values()
                .filter(|queue| queue.domain == domain)
                .count()
        });
        self.rules
            .within(domain, count + 1, quota::COMMUNICATORS, "communicators")?;
        let communicator = Communicator {
            two_way,
            creator: id,
            domain,
            sides: Default::default(),
            cut: false,
            destroyed: false,
        };
        self.open.insert(minted_name(random), communicator);
        Ok(minted_name(random))
    }

    /// Gives an instance one end.
    ///
    /// # Errors
    /// If that end was taken, or is two-way and data may not move both ways.
    pub fn open_end(
        &mut self,
        instances: &Instances,
        id: InstanceId,
        name: &str,
        end: End,
    ) -> Outcome {
        let this = instances.context(id)?;
        let open = || {
            let Some(queue) = self.open.get(name).filter(|queue| !queue.destroyed) else {
                return denied("there is none of that name");
            };
            if queue.side(end).holder.is_some() {
                return denied("that end has been opened already");
            }
            let other =
                effective_labels(instances, queue.side(end.other())).filter(|_| queue.two_way);
            other.map_or(Ok(()), |that| {
                self.rules
                    .may_pass(this, &that)
                    .and(self.rules.may_pass(&that, this))
            })
        };
        open().map_err(prefixed(format!("cannot open communicator `{name}`")))?;
        self.edit(name, |queue| queue.sides[end as usize].holder = Some(id));
        self.unclaimed.retain(|(other, _)| other != name);
        Ok(())
    }

    /// Queues a message. On a one-way communicator, one that may not flow or does not fit is
    /// dropped, and the outcome is the same.
    ///
    /// # Errors
    /// If this end does not send, or is two-way and is full, closed or cut.
    pub fn send(
        &mut self,
        instances: &Instances,
        id: InstanceId,
        name: &str,
        end: End,
        message: Vec<u8>,
    ) -> Outcome {
        let (queue, this) = self.own_end(instances, id, name, end)?;
        if !queue.two_way && end == End::Read {
            return denied("this end only receives");
        }
        let far = queue.side(end.other());
        let previous = far.inbox.back().map(|queued| &queued.sender);
        let size = message.len() + this.size_beyond(previous);
        let bytes = size + far.inbox.iter().map(|queued| queued.size).sum::<usize>();
        let outcome = if queue.cut {
            denied("the communicator was cut by a change of label")
        } else if far.closed.is_some() {
            denied("the other end is closed")
        } else if far.inbox.len() >= quota::MESSAGES || bytes > quota::MESSAGE_BYTES {
            Err(Refusal::Quota("the other end's queue is full".into()))
        } else {
            effective_labels(instances, far)
                .map_or(Ok(()), |that| self.rules.may_pass(&this, &that))
        };
        if outcome.is_err() {
            return if queue.two_way { outcome } else { Ok(()) };
        }
        self.edit(name, |queue| {
            queue.sides[end.other() as usize].inbox.push_back(Queued {
                sender: this,
                message,
                size,
            })
        });
        self.news.push((name.into(), end.other()));
        Ok(())
    }

    /// Takes the oldest message that may flow to this end now, and drops those before it.
    ///
    /// # Errors
    /// If this end does not receive.
    pub fn receive(
        &mut self,
        instances: &Instances,
        id: InstanceId,
        name: &str,
        end: End,
    ) -> Outcome<Delivery> {
        let (queue, this) = self.own_end(instances, id, name, end)?;
        if !queue.two_way && end == End::Write {
            return denied("this end only sends");
        }
        let flows = |sender: &SecurityContext| self.rules.may_pass(sender, &this).is_ok();
        let (inbox, far) = (&queue.side(end).inbox, queue.side(end.other()));
        let first = inbox.iter().position(|queued| flows(&queued.sender));
        // That the sender has closed is a message like any other.
        let is_over = queue.cut || far.closed.as_ref().is_some_and(flows);
        let mut delivery = if is_over {
            Delivery::Closed
        } else {
            Delivery::Empty
        };
        self.edit(name, |queue| {
            let inbox = &mut queue.sides[end as usize].inbox;
            inbox.drain(..first.unwrap_or(inbox.len()));
            if let Some(queued) = inbox.pop_front() {
                delivery = Delivery::Message(queued.message);
            }
        });
        Ok(delivery)
    }

    /// The labels of an end: those of its holder, unless it was given tags of its own.
    ///
    /// # Errors
    /// If the instance does not hold that end.
    pub fn end_labels(
        &self,
        instances: &Instances,
        id: InstanceId,
        name: &str,
        end: End,
    ) -> Outcome<Labels> {
        Ok(self
            .rules
            .describe(&self.own_end(instances, id, name, end)?.1)
            .0)
    }

    /// Gives an end tags of its own. No capability then applies to what passes through it.
    ///
    /// # Errors
    /// If its holder could not safely have an endpoint with those tags.
    pub fn label_end(
        &mut self,
        instances: &Instances,
        names: &Names,
        id: InstanceId,
        name: &str,
        end: End,
        labels: &Labels,
    ) -> Outcome {
        let label = names.new_tags(instances, id, labels)?;
        self.end_is_safe(
            instances.context(id)?,
            self.own_end(instances, id, name, end)?.0,
            end,
            &label,
        )
        .map_err(prefixed("cannot label the communicator"))?;
        let carrying = self.carrying(instances, id);
        self.edit(name, |queue| queue.sides[end as usize].label = Some(label));
        self.cut_if_unsafe(instances, carrying);
        Ok(())
    }

    /// Closes an end for good.
    ///
    /// # Errors
    /// If the instance does not hold it.
    pub fn close_end(
        &mut self,
        instances: &Instances,
        id: InstanceId,
        name: &str,
        end: End,
    ) -> Outcome {
        let (queue, this) = self.own_end(instances, id, name, end)?;
        let far = queue.side(end.other());
        let hears = (queue.two_way || end == End::Write) && far.closed.is_none();
        if hears
            && effective_labels(instances, far)
                .is_some_and(|that| self.rules.may_pass(&this, &that).is_ok())
        {
            self.news.push((name.into(), end.other()));
        }
        self.edit(name, |queue| {
            queue.sides[end as usize].closed = Some(this);
            queue.sides[end as usize].inbox.clear();
        });
        self.release_one(instances, name);
        Ok(())
    }

    /// Lets no further end be opened, so that the communicator goes once none is open.
    ///
    /// # Errors
    /// Unless the instance made it.
    pub fn destroy(&mut self, instances: &Instances, id: InstanceId, name: &str) -> Outcome {
        if self.open.get(name).is_none_or(|queue| queue.creator != id) {
            return denied(format!(
                "it has made no communicator `{name}` that still exists"
            ));
        }
        self.edit(name, |queue| queue.destroyed = true);
        self.unclaimed.retain(|(other, _)| other != name);
        self.release_one(instances, name);
        Ok(())
    }

    fn release_one(&mut self, instances: &Instances, name: &str) {
        let Some(queue) = self
            .open
            .get(name)
            .filter(|queue| queue.open_ends().next().is_none())
        else {
            return;
        };
        if !queue.is_awaited(instances) {
            self.open.remove(name);
        } else if queue.domain.is_none() {
            let waiting = queue.sides.iter().flat_map(|side| &side.inbox);
            self.unclaimed
                .push_back((name.into(), waiting.map(|queued| queued.size).sum()));
        }
        let (most, most_bytes) = quota::UNCLAIMED;
        while self.unclaimed.len() > most
            || self.unclaimed.iter().map(|(_, bytes)| bytes).sum::<usize>() > most_bytes
        {
            self.unclaimed
                .pop_front()
                .and_then(|(oldest, _)| self.open.remove(&oldest));
        }
    }

    /// The ends that have had something new to tell since this was last asked.
    pub fn take_news(&mut self) -> Vec<(String, End)> {
        std::mem::take(&mut self.news)
    }

    pub(super) fn close_all(&mut self, instances: &Instances, id: InstanceId) {
        for (name, end) in
            Vec::from_iter(self.ends_of(id).map(|(name, _, end)| (name.clone(), end)))
        {
            let _ = self.close_end(instances, id, &name, end);
        }
        self.open
            .retain(|_, queue| queue.creator != id || queue.open_ends().next().is_some());
    }

    pub(super) fn labelled_ends_stay_safe(
        &self,
        id: InstanceId,
        next: &SecurityContext,
    ) -> Outcome {
        self.ends_of(id).try_for_each(|(name, queue, end)| {
            let label = queue.side(end).label.as_ref();
            (label.map_or(Ok(()), |label| self.end_is_safe(next, queue, end, label))).map_err(
                prefixed(format!("its end of communicator `{name}` is in the way")),
            )
        })
    }

    /// An instance's communicators on which messages can pass now.
    pub(super) fn carrying(&self, instances: &Instances, id: InstanceId) -> Vec<String> {
        let ends = self
            .ends_of(id)
            .filter(|(_, queue, _)| self.carries(instances, queue));
        ends.map(|(name, ..)| name.clone()).collect()
    }

    pub(super) fn cut_if_unsafe(&mut self, instances: &Instances, names: Vec<String>) {
        for name in names {
            if self
                .open
                .get(&name)
                .is_some_and(|queue| !self.carries(instances, queue))
            {
                self.edit(&name, |queue| queue.cut = true);
                self.news.push((name.clone(), End::Read));
                if self.open[&name].two_way {
                    self.news.push((name, End::Write));
                }
            }
        }
    }

    fn carries(&self, instances: &Instances, queue: &Communicator) -> bool {
        let ends = effective_labels(instances, queue.side(End::Write))
            .zip(effective_labels(instances, queue.side(End::Read)));
        queue.open_ends().count() == 2
            && ends.is_some_and(|(writer, reader)| {
                self.rules.may_pass(&writer, &reader).is_ok()
                    && (!queue.two_way || self.rules.may_pass(&reader, &writer).is_ok())
            })
    }

    fn end_is_safe(
        &self,
        holder: &SecurityContext,
        queue: &Communicator,
        end: End,
        label: &tags::Label,
    ) -> Outcome {
        let mode = match end {
            _ if queue.two_way => Mode::Both,
            End::Write => Mode::Send,
            End::Read => Mode::Read,
        };
        let categories = holder
            .subject()
            .map(|subject| subject.categories.label().clone());
        let object = Object {
            tags: label.clone(),
            categories: categories.unwrap_or_default(),
            ..Object::default()
        };
        self.rules
            .may_access(holder, mode, Party::Object(&object), "the end")
    }

    fn own_end(
        &self,
        instances: &Instances,
        id: InstanceId,
        name: &str,
        end: End,
    ) -> Outcome<(&Communicator, SecurityContext)> {
        let queue = self.open.get(name);
        let queue = queue.filter(|queue| queue.open_ends().any(|open| open == (end, id)));
        let found =
            queue.and_then(|queue| Some((queue, effective_labels(instances, queue.side(end))?)));
        found.map_or_else(
            || denied(format!("it does not hold that end of `{name}`")),
            Ok,
        )
    }

    fn ends_of(&self, id: InstanceId) -> impl Iterator<Item = (&String, &Communicator, End)> {
        self.open.iter().flat_map(move |(name, queue)| {
            let own = queue.open_ends().filter(move |(_, holder)| *holder == id);
            own.map(move |(end, _)| (name, queue, end))
        })
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Communicator)) {
        if let Some(communicator) = self.open.get_mut(name) {
            change(communicator);
        }
    }
}

/// The labels by which an end is judged, once it has been opened.
fn effective_labels(instances: &Instances, side: &Side) -> Option<SecurityContext> {
    if side.closed.is_some() {
        return side.closed.clone();
    }
    let holder = instances.context(side.holder?).ok()?;
    Some(side.label.clone().map_or(holder.clone(), |label| {
        holder.with(|subject| subject.tags = tags::Principal::new(label, []))
    }))
}
