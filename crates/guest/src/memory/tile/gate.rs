//! Unlocking a tile and locking it again: by its key if it can have one, else by its pages.

use std::sync::{Arc, Mutex};

use difc_guest_sys::sys::pages::{Key, Pages};

use super::keys::{self, Keyed};
use crate::{Error, Result, Right, lock};

/// How many unlockings are in force, for reading and for writing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Counts([usize; 2]);

impl Counts {
    pub(super) const NONE: Self = Self([0; 2]);

    #[inline]
    fn of(&mut self, right: Right) -> &mut usize {
        &mut self.0[usize::from(right == Right::ReadWrite)]
    }

    #[inline]
    pub(super) fn right(self) -> Right {
        match self.0 {
            [0, 0] => Right::None,
            [_, 0] => Right::Read,
            _ => Right::ReadWrite,
        }
    }
}

#[derive(Debug)]
pub(super) struct Gate {
    keyed: Arc<Keyed>,
    /// The unlockings by page protection. While there are any, the tile has no key.
    paged: Mutex<Counts>,
    needs_key: bool,
}

/// One unlocking, which the same thread has to give to [`Gate::close`], once.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub(super) key: Option<Key>,
    right: Right,
}

impl Gate {
    pub(super) fn new(size: usize, needs_key: bool) -> Result<Self> {
        if needs_key && !keys::exist() {
            return Err(Error::NoKey);
        }
        let (keyed, paged) = (Keyed::new(Pages::new(size)?), Mutex::new(Counts::NONE));
        Ok(Self {
            keyed,
            paged,
            needs_key,
        })
    }

    #[inline]
    pub(super) fn pages(&self) -> &Pages {
        &self.keyed.pages
    }

    pub(super) fn right(&self) -> Right {
        lock(&self.paged).right().max(self.keyed.right())
    }

    #[inline]
    pub(super) fn open(&self, right: Right) -> Result<Ticket> {
        let key = match self.keyed.pin() {
            None => self.open_slowly(right)?,
            key => key,
        };
        key.inspect(|key| keys::change(*key, |counts| *counts.of(right) += 1));
        Ok(Ticket { key, right })
    }

    /// Gives a pinned key, or else opens the pages.
    #[cold]
    fn open_slowly(&self, right: Right) -> Result<Option<Key>> {
        let mut paged = lock(&self.paged);
        if paged.right() == Right::None {
            let key = self
                .keyed
                .pin()
                .map_or_else(|| self.keyed.assign(), |key| Ok(Some(key)))?;
            if key.is_some() {
                return Ok(key);
            } else if self.needs_key {
                return Err(Error::NoKey);
            }
        }
        if right > paged.right() {
            self.pages().protect(right, None)?;
        }
        *paged.of(right) += 1;
        Ok(None)
    }

    #[inline]
    pub(super) fn close(&self, Ticket { key, right }: Ticket) {
        let Some(key) = key else {
            return self.close_pages(right);
        };
        keys::change(key, |counts| *counts.of(right) -= 1);
        self.keyed.unpin();
    }

    #[cold]
    fn close_pages(&self, right: Right) {
        let mut paged = lock(&self.paged);
        let before = paged.right();
        *paged.of(right) -= 1;
        if paged.right() < before
            && let Err(error) = self.pages().protect(paged.right(), None)
        {
            // The program would go on in the belief that it is locked.
            eprintln!("difc: cannot lock a tile: {error}");
            std::process::abort();
        }
    }

    /// Runs `act` with the tile unlocked, and locks it again even if that panics.
    #[inline]
    pub(super) fn with<T>(&self, right: Right, act: impl FnOnce() -> T) -> Result<T> {
        struct Close<'a>(&'a Gate, Ticket);
        impl Drop for Close<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.close(self.1);
            }
        }
        let _close = Close(self, self.open(right)?);
        Ok(act())
    }
}
