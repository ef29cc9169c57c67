//! Memory that is lent to a call stays reserved until the call has ended, or its callee is dead.
//!
//! A caller can give up at any moment, and free its block. If that block were allocated again, the
//! callee would read the next request's data, and write over it.

use std::cell::RefCell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use difc_guest_sys::channel::Receipt;
use difc_guest_sys::wait::now;
use scoped_tls::scoped_thread_local;

use crate::{Buffer, Error, Result, lock};

/// How often the monitor is asked about callees that have not answered.
const REVIEW_EVERY: Duration = Duration::from_millis(5);

/// What the arguments of one call point into.
#[derive(Debug, Default)]
pub(crate) struct Loan {
    /// Each keeps one of this instance's blocks allocated.
    pub(super) blocks: Vec<Buffer>,
    /// Whether it may include memory that this instance's own caller has lent.
    pub(super) is_passed_on: bool,
}

scoped_thread_local! {
    /// The loan of the call whose arguments this thread is encoding.
    static ENCODING: RefCell<Loan>
}

impl Loan {
    /// Runs `encode`, and gives the loan of each [`Buffer`] that it serialised.
    #[inline]
    pub(crate) fn collect<T>(encode: impl FnOnce() -> T) -> (T, Self) {
        let loan = RefCell::default();
        (ENCODING.set(&loan, encode), loan.into_inner())
    }

    /// Changes the loan that is being collected, if one is.
    pub(super) fn amend(change: impl FnOnce(&mut Self)) {
        if ENCODING.is_set() {
            ENCODING.with(|loan| change(&mut loan.borrow_mut()));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.blocks.is_empty() && !self.is_passed_on
    }
}

/// Whether an instance, or a call that it made, may still be at work. The monitor knows.
pub(crate) type IsAtWork<'a> = &'a dyn Fn(u64) -> Result<bool>;

/// The loans of this process's calls that nobody waits for any more.
#[derive(Debug, Default)]
pub(crate) struct Abandoned {
    exist: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    calls: Vec<AbandonedCall>,
    next_review: Duration,
}

#[derive(Debug)]
struct AbandonedCall {
    loan: Loan,
    callee: u64,
    receipt: Receipt,
}

impl Abandoned {
    #[inline]
    pub(crate) fn exist(&self) -> bool {
        self.exist.load(Ordering::Relaxed)
    }

    /// Says whether a review is due. A process that never allocates again would otherwise keep those of dead callees for good.
    #[must_use]
    pub(crate) fn add(&self, loan: Loan, callee: u64, receipt: Receipt) -> bool {
        let mut state = lock(&self.state);
        state.calls.retain(|call| !call.receipt.is_answered());
        state.calls.push(AbandonedCall {
            loan,
            callee,
            receipt,
        });
        self.exist.store(true, Ordering::Relaxed);
        state.calls.len() >= 16 && state.calls.len().is_power_of_two()
    }

    /// Releases the loans of the calls that have ended.
    pub(crate) fn review(&self, is_at_work: IsAtWork<'_>) {
        let mut state = lock(&self.state);
        state.next_review = now() + REVIEW_EVERY;
        state.calls.retain(|call| !call.receipt.is_answered());
        let mut ended = Vec::from_iter(state.calls.iter().map(|call| call.callee));
        drop(state);
        ended.sort_unstable();
        ended.dedup();
        ended.retain(|callee| matches!(is_at_work(*callee), Ok(false) | Err(Error::Ended)));
        let mut state = lock(&self.state);
        state
            .calls
            .retain(|call| ended.binary_search(&call.callee).is_err());
        self.exist.store(!state.calls.is_empty(), Ordering::Relaxed);
    }

    /// The same, unless that was done a moment ago.
    #[cold]
    pub(crate) fn review_if_due(&self, is_at_work: IsAtWork<'_>) {
        let is_due = now() >= lock(&self.state).next_review;
        if is_due {
            self.review(is_at_work);
        }
    }

    /// Waits until no other instance works on memory that `lender` may have lent to this one. The
    /// lender takes an answer to mean that it has its memory back.
    #[cold]
    pub(crate) fn await_return(&self, lender: u64, is_at_work: IsAtWork<'_>) {
        // A call back into the lender cannot end before the lender has its answer.
        let holds = |call: &AbandonedCall| call.loan.is_passed_on && call.callee != lender;
        self.review_if_due(is_at_work);
        while lock(&self.state).calls.iter().any(holds) {
            std::thread::sleep(REVIEW_EVERY);
            self.review(is_at_work);
        }
    }

    pub(crate) fn clear(&self) {
        lock(&self.state).calls.clear();
    }
}
