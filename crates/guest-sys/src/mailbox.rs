//! One direction of a channel: a cache line that holds one letter, and its reader's sleep flag.
//!
//! All of a channel's memory ordering is here, generic over the atomics so that loom checks the
//! very code that ships.

use std::sync::atomic::{self, AtomicU64, Ordering};

/// The words of a letter after its sequence number.
pub(crate) type Letter = [u64; 7];

pub(crate) trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn fence();
}

macro_rules! impl_word {
    ($word:ty, $fence:path) => {
        impl Word for $word {
            #[inline]
            fn load(&self, order: Ordering) -> u64 {
                <$word>::load(self, order)
            }
            #[inline]
            fn store(&self, value: u64, order: Ordering) {
                <$word>::store(self, value, order);
            }
            #[inline]
            fn fence() {
                $fence(Ordering::SeqCst);
            }
        }
    };
}
impl_word!(AtomicU64, atomic::fence);

/// The words that a mailbox occupies: the letter's line, and the flag two lines further on, where
/// it stays in the writer's cache while the reader is awake.
pub(crate) const WORDS: usize = 32;
const SEQUENCE: usize = 0;
const ASLEEP: usize = 16;

pub(crate) struct Mailbox<'a, W>(pub(crate) &'a [W; WORDS]);

impl<W: Word> Mailbox<'_, W> {
    /// Publishes a letter, and whatever was written before it. True if the reader needs waking.
    #[inline]
    #[must_use]
    pub(crate) fn post(&self, sequence: u64, letter: &Letter) -> bool {
        for (word, value) in self.0[SEQUENCE + 1..].iter().zip(letter) {
            word.store(*value, Ordering::Relaxed);
        }
        self.0[SEQUENCE].store(sequence, Ordering::Release);
        // Pairs with the fence in `doze`: the writer sees the flag, or the reader sees the letter.
        W::fence();
        self.0[ASLEEP].load(Ordering::Relaxed) != 0
    }

    #[inline]
    pub(crate) fn sequence(&self) -> u64 {
        self.0[SEQUENCE].load(Ordering::Acquire)
    }

    /// A private copy of the letter that [`Self::sequence`] has shown.
    #[inline]
    pub(crate) fn letter(&self) -> Letter {
        std::array::from_fn(|index| self.0[SEQUENCE + 1 + index].load(Ordering::Relaxed))
    }

    /// Asks to be woken. The reader has to look at the sequence once more before it sleeps.
    #[inline]
    pub(crate) fn doze(&self) {
        self.0[ASLEEP].store(1, Ordering::Relaxed);
        W::fence();
    }

    /// Spares the writer the waking.
    #[inline]
    pub(crate) fn rise(&self) {
        self.0[ASLEEP].store(0, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use loom::sync::atomic::AtomicU64;
    use loom::sync::{Condvar, Mutex};

    use super::{Mailbox, Ordering, WORDS, Word};

    impl_word!(AtomicU64, loom::sync::atomic::fence);

    /// A mailbox with its bell, which remembers a ring as the kernel's does.
    struct Direction<W> {
        words: [W; WORDS],
        rung: Mutex<bool>,
        bell: Condvar,
    }

    impl<W: Word + Default> Direction<W> {
        fn new() -> Self {
            let words = std::array::from_fn(|_| W::default());
            Self {
                words,
                rung: Mutex::new(false),
                bell: Condvar::new(),
            }
        }

        fn send(&self, sequence: u64, value: u64) {
            if Mailbox(&self.words).post(sequence, &[value; 7]) {
                *self.rung.lock().unwrap() = true;
                self.bell.notify_one();
            }
        }

        fn receive(&self, sequence: u64) -> [u64; 7] {
            let mailbox = Mailbox(&self.words);
            while mailbox.sequence() != sequence {
                mailbox.doze();
                if mailbox.sequence() != sequence {
                    let mut rung = self.rung.lock().unwrap();
                    while !*rung {
                        rung = self.bell.wait(rung).unwrap();
                    }
                    *rung = false;
                }
                mailbox.rise();
            }
            mailbox.letter()
        }
    }

    /// Two calls, in which loom reports a lost wake-up as a deadlock, and an unordered access to
    /// the body as a race.
    fn check_two_calls<W: Word + Default + 'static>() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let body = loom::cell::Cell::new(0);
            let channel = std::rc::Rc::new((Direction::<W>::new(), Direction::<W>::new(), body));
            let callee = loom::thread::spawn({
                let channel = channel.clone();
                move || {
                    let (requests, replies, body) = &*channel;
                    for call in 1..=2 {
                        assert_eq!(requests.receive(call), [call; 7]);
                        assert_eq!(body.replace(call + 20), call + 10);
                        replies.send(call, !call);
                    }
                }
            });
            let (requests, replies, body) = &*channel;
            for call in 1..=2 {
                body.set(call + 10);
                requests.send(call, call);
                assert_eq!(replies.receive(call), [!call; 7]);
                assert_eq!(body.get(), call + 20);
            }
            callee.join().unwrap();
        });
    }

    #[test]
    fn no_letter_is_torn_and_no_wake_up_is_lost() {
        check_two_calls::<AtomicU64>();
    }

    /// The control: the model does notice when the fences are missing.
    #[test]
    #[should_panic(expected = "deadlock")]
    fn a_wake_up_is_lost_without_the_fences() {
        #[derive(Default)]
        struct Unfenced(AtomicU64);
        impl Word for Unfenced {
            fn load(&self, order: Ordering) -> u64 {
                self.0.load(order)
            }
            fn store(&self, value: u64, order: Ordering) {
                self.0.store(value, order);
            }
            fn fence() {}
        }
        check_two_calls::<Unfenced>();
    }
}
