//! Queues of messages between two instances. Each message is judged as it passes, so unlike a
//! channel a communicator never stands in the way of a change of label: it is cut.

mod safety;

use std::collections::VecDeque;

use super::{Outcome, Refusal, Run, Standing, denied, prefixed, quota};
use crate::labels::{Labels, minted_name};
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
pub(super) struct Communicator {
    two_way: bool,
    creator: u64,
    /// Whose quota it counts against.
    domain: Option<usize>,
    sides: [Side; 2],
    cut: bool,
}

#[derive(Debug, Default)]
struct Side {
    /// Each end is opened once.
    holder: Option<u64>,
    /// Present if it does not follow its holder's tags.
    label: Option<tags::Label>,
    /// The labels with which it was closed.
    closed: Option<Standing>,
    inbox: VecDeque<Queued>,
}

#[derive(Debug)]
struct Queued {
    /// The labels of its sending.
    sender: Standing,
    message: Vec<u8>,
    /// What it counts for: its bytes, and those of its labels unless it shares the previous one's.
    size: usize,
}

impl Communicator {
    fn side(&self, end: End) -> &Side {
        &self.sides[end as usize]
    }

    fn open_ends(&self) -> impl Iterator<Item = (End, u64)> {
        let open =
            |end| Some((end, self.side(end).holder?)).filter(|_| self.side(end).closed.is_none());
        [End::Write, End::Read].into_iter().filter_map(open)
    }
}

impl Run {
    /// Makes a communicator, and gives its name. `random` has to be unpredictable.
    ///
    /// # Errors
    /// At the quota.
    pub fn create_communicator(&mut self, id: u64, two_way: bool, random: u64) -> Outcome<String> {
        let domain = self.standing(id)?.domain();
        let count = self
            .communicators
            .values()
            .filter(|it| it.domain == domain)
            .count();
        self.within(domain, count + 1, quota::COMMUNICATORS, "communicators")?;
        let communicator = Communicator {
            two_way,
            creator: id,
            domain,
            sides: Default::default(),
            cut: false,
        };
        self.communicators.insert(minted_name(random), communicator);
        Ok(minted_name(random))
    }

    /// Gives an instance one end.
    ///
    /// # Errors
    /// If that end was taken, or is two-way and data may not move both ways.
    pub fn open_end(&mut self, id: u64, name: &str, end: End) -> Outcome {
        let this = self.standing(id)?;
        let open = || {
            let Some(it) = self.communicators.get(name) else {
                return denied("there is none of that name");
            };
            if it.side(end).holder.is_some() {
                return denied("that end has been opened already");
            }
            let other = self.face(it.side(end.other())).filter(|_| it.two_way);
            other.map_or(Ok(()), |that| {
                self.may_pass(this, &that).and(self.may_pass(&that, this))
            })
        };
        open().map_err(prefixed(format!("cannot open communicator `{name}`")))?;
        self.edit(name, |it| it.sides[end as usize].holder = Some(id));
        Ok(())
    }

    /// Queues a message. On a one-way communicator, one that may not flow or does not fit is
    /// dropped, and the outcome is the same.
    ///
    /// # Errors
    /// If this end does not send, or is two-way and is full, closed or cut.
    pub fn send(&mut self, id: u64, name: &str, end: End, message: Vec<u8>) -> Outcome {
        let (it, this) = self.own_end(id, name, end)?;
        if !it.two_way && end == End::Read {
            return denied("this end only receives");
        }
        let far = it.side(end.other());
        let previous = far.inbox.back().map(|it| &it.sender);
        let size = message.len() + this.size_beyond(previous);
        let bytes = size + far.inbox.iter().map(|it| it.size).sum::<usize>();
        let outcome = if it.cut {
            denied("the communicator was cut by a change of label")
        } else if far.closed.is_some() {
            denied("the other end is closed")
        } else if far.inbox.len() >= quota::MESSAGES || bytes > quota::MESSAGE_BYTES {
            Err(Refusal::Quota("the other end's queue is full".into()))
        } else {
            self.face(far)
                .map_or(Ok(()), |that| self.may_pass(&this, &that))
        };
        if outcome.is_err() {
            return if it.two_way { outcome } else { Ok(()) };
        }
        self.edit(name, |it| {
            it.sides[end.other() as usize].inbox.push_back(Queued {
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
    pub fn receive(&mut self, id: u64, name: &str, end: End) -> Outcome<Delivery> {
        let (it, this) = self.own_end(id, name, end)?;
        if !it.two_way && end == End::Write {
            return denied("this end only sends");
        }
        let flows = |sender: &Standing| self.may_pass(sender, &this).is_ok();
        let (inbox, far) = (&it.side(end).inbox, it.side(end.other()));
        let first = inbox.iter().position(|it| flows(&it.sender));
        // That the sender has closed is a message like any other.
        let is_over = it.cut || far.closed.as_ref().is_some_and(flows);
        let mut delivery = if is_over {
            Delivery::Closed
        } else {
            Delivery::Empty
        };
        self.edit(name, |it| {
            let inbox = &mut it.sides[end as usize].inbox;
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
    pub fn end_labels(&self, id: u64, name: &str, end: End) -> Outcome<Labels> {
        Ok(self.describe(&self.own_end(id, name, end)?.1).0)
    }

    /// Gives an end tags of its own. No capability then applies to what passes through it.
    ///
    /// # Errors
    /// If its holder could not safely have an endpoint with those tags.
    pub fn label_end(&mut self, id: u64, name: &str, end: End, labels: &Labels) -> Outcome {
        let label = self.new_tags(id, labels)?;
        self.end_is_safe(
            self.standing(id)?,
            self.own_end(id, name, end)?.0,
            end,
            &label,
        )
        .map_err(prefixed("cannot label the communicator"))?;
        let carrying = self.carrying(id);
        self.edit(name, |it| it.sides[end as usize].label = Some(label));
        self.cut_if_unsafe(carrying);
        Ok(())
    }

    /// Closes an end for good.
    ///
    /// # Errors
    /// If the instance does not hold it.
    pub fn close_end(&mut self, id: u64, name: &str, end: End) -> Outcome {
        let (it, this) = self.own_end(id, name, end)?;
        let far = it.side(end.other());
        let hears = (it.two_way || end == End::Write) && far.closed.is_none();
        if hears
            && self
                .face(far)
                .is_some_and(|that| self.may_pass(&this, &that).is_ok())
        {
            self.news.push((name.into(), end.other()));
        }
        self.edit(name, |it| {
            it.sides[end as usize].closed = Some(this);
            it.sides[end as usize].inbox.clear();
        });
        self.release_communicators(None);
        Ok(())
    }

    /// The ends that have had something new to tell since this was last asked.
    pub fn take_news(&mut self) -> Vec<(String, End)> {
        std::mem::take(&mut self.news)
    }

    pub(super) fn close_all(&mut self, id: u64) {
        for (name, end) in
            Vec::from_iter(self.ends_of(id).map(|(name, _, end)| (name.clone(), end)))
        {
            let _ = self.close_end(id, &name, end);
        }
        self.release_communicators(Some(id));
    }

    /// Forgets those with no open end, once both were used or their creator has ended.
    fn release_communicators(&mut self, leaving: Option<u64>) {
        self.communicators.retain(|_, it| {
            let has_creator =
                Some(it.creator) != leaving && self.instances.contains_key(&it.creator);
            let is_awaited = has_creator && it.sides.iter().any(|side| side.holder.is_none());
            is_awaited || it.open_ends().next().is_some()
        });
    }

    /// The labels by which an end is judged, once it has been opened.
    fn face(&self, side: &Side) -> Option<Standing> {
        if side.closed.is_some() {
            return side.closed.clone();
        }
        let holder = self.standing(side.holder?).ok()?;
        Some(side.label.clone().map_or(holder.clone(), |label| {
            holder.with(|it| it.tags = tags::Principal::new(label, []))
        }))
    }

    fn own_end(&self, id: u64, name: &str, end: End) -> Outcome<(&Communicator, Standing)> {
        let it = self.communicators.get(name);
        let it = it.filter(|it| it.open_ends().any(|open| open == (end, id)));
        let found = it.and_then(|it| Some((it, self.face(it.side(end))?)));
        found.map_or_else(
            || denied(format!("it does not hold that end of `{name}`")),
            Ok,
        )
    }

    fn ends_of(&self, id: u64) -> impl Iterator<Item = (&String, &Communicator, End)> {
        self.communicators.iter().flat_map(move |(name, it)| {
            let own = it.open_ends().filter(move |(_, holder)| *holder == id);
            own.map(move |(end, _)| (name, it, end))
        })
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Communicator)) {
        if let Some(communicator) = self.communicators.get_mut(name) {
            change(communicator);
        }
    }
}
