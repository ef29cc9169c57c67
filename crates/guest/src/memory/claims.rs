//! The claims that one allocation makes on its region. They wait for the monitor, so they are made between two
//! attempts, and the next attempt is given the answers in order.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use difc_guest_sys::wire::{Reply, Request};

use super::arena::Supply;
use crate::control::unexpected;
use crate::{Error, Region, Result};

/// The units that are needed, and those that are wanted.
type Question = (usize, usize);

pub(super) struct Claims<'a> {
    region: &'a Region,
    answers: RefCell<Vec<(Question, Option<Range<usize>>)>>,
    /// How many the current attempt has had.
    replayed: Cell<usize>,
    unanswered: Cell<Option<Question>>,
}

impl<'a> Claims<'a> {
    pub(super) fn new(region: &'a Region) -> Self {
        Self {
            region,
            answers: RefCell::default(),
            replayed: Cell::new(0),
            unanswered: Cell::new(None),
        }
    }

    /// Makes the claim that the last attempt failed for want of, or else gives its `error`.
    pub(super) fn make_next(&mut self, error: Error) -> Result<()> {
        let (need, want) = self.unanswered.take().ok_or(error)?;
        self.release_from(self.replayed.take());
        let Reply::Claimed(units) = self
            .region
            .control()
            .ask(&Request::Claim {
                region: self.region.info().index,
                need,
                want,
            })?
            .0
        else {
            return Err(unexpected());
        };
        self.answers.get_mut().push(((need, want), units));
        Ok(())
    }

    /// Another thread may have made a claim needless.
    fn release_from(&mut self, first: usize) {
        self.answers
            .get_mut()
            .drain(first..)
            .filter_map(|(_, units)| units)
            .for_each(|units| self.region.release(units));
    }
}

impl Supply for Claims<'_> {
    fn claim(&self, need: usize, want: usize) -> Result<Option<Range<usize>>> {
        match self
            .answers
            .borrow_mut()
            .get_mut(self.replayed.get())
            .filter(|(question, _)| *question == (need, want))
        {
            Some((_, units)) => {
                self.replayed.set(self.replayed.get() + 1);
                Ok(units.take())
            }
            None => {
                self.unanswered.set(Some((need, want)));
                Err(Error::BadAddress)
            }
        }
    }

    fn release(&self, units: Range<usize>) {
        self.region.release(units);
    }
}

impl Drop for Claims<'_> {
    fn drop(&mut self) {
        self.release_from(0);
    }
}
