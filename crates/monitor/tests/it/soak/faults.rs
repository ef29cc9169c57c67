//! The faults that a host injects. Each returns once all is well again.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use difc_guest::Error;
use fastrand::Rng;

use super::guest::{HandClient, Mischief};
use super::host::Domain::{self, Child, Fresh, Memo, Pool, Porter, Rogue, Steady};
use super::host::{Host, until};
use super::process::{Process, Seat, seats_of};
use super::shortages::Shortage;
use crate::acts::Act;
use crate::support::LONG;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    KillCaller,
    KillCallee,
    KillTemplate,
    KillKeeper,
    KillSeveral,
    Restore,
    Stop,
    MissDeadline,
    CallersNoise,
    CalleesNoise,
    Flood,
    Garbage,
    Lack(Shortage),
}

/// Each with its weight.
pub const FAULTS: [(Fault, usize); 19] = [
    (Fault::KillCaller, 10),
    (Fault::KillCallee, 16),
    (Fault::KillTemplate, 5),
    (Fault::KillKeeper, 10),
    (Fault::KillSeveral, 5),
    (Fault::Restore, 5),
    (Fault::Stop, 14),
    (Fault::MissDeadline, 2),
    (Fault::CallersNoise, 4),
    (Fault::CalleesNoise, 4),
    (Fault::Flood, 5),
    (Fault::Garbage, 4),
    (Fault::Lack(Shortage::HostDescriptors), 5),
    (Fault::Lack(Shortage::HostAddressSpace), 2),
    (Fault::Lack(Shortage::HostFileSize), 2),
    (Fault::Lack(Shortage::Disk), 3),
    (Fault::Lack(Shortage::GuestDescriptors), 2),
    (Fault::Lack(Shortage::GuestAddressSpace), 2),
    (Fault::Lack(Shortage::GuestMemory), 1),
];

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::KillCaller => "kill a caller",
            Self::KillCallee => "kill a callee",
            Self::KillTemplate => "kill a checkpoint's template",
            Self::KillKeeper => "kill a keeper",
            Self::KillSeveral => "kill several, with no time to recover",
            Self::Restore => "restore a busy domain",
            Self::Stop => "stop a guest",
            Self::MissDeadline => "miss a deadline",
            Self::CallersNoise => "noise in a channel, from the caller",
            Self::CalleesNoise => "noise in a channel, from the callee",
            Self::Flood => "flood the monitor with requests",
            Self::Garbage => "send the monitor a malformed request",
            Self::Lack(shortage) => return write!(f, "run out of {}", shortage.what()),
        })
    }
}

pub fn pick<T, const N: usize>(items: [T; N], dice: &mut Rng) -> T {
    dice.choice(items).unwrap()
}

/// An on-demand domain has a seat only now and then.
pub fn seat_of(domain: Domain, dice: &mut Rng) -> Seat {
    let look = || dice.choice(seats_of(&domain.name()));
    until("the domain runs", look, Option::is_some).unwrap()
}

fn await_end(process: &Process) {
    until(
        "a killed process has ended",
        || process.has_ended(),
        |it| *it,
    );
}

impl Seat {
    fn worker(&self) -> &Process {
        self.copy.as_ref().unwrap_or(&self.first)
    }

    /// Kills one of its processes, and waits for those that cannot outlive that.
    pub fn kill(&self, process: &Process) {
        process.signal(libc::SIGKILL);
        await_end(process);
        await_end(self.worker());
    }
}

impl Host {
    pub fn inject(&self, fault: Fault, dice: &mut Rng) {
        let domain = match fault {
            Fault::Lack(shortage) => return self.run_short(shortage, dice),
            Fault::KillSeveral => return self.kill_several(dice),
            Fault::KillCaller => Porter,
            Fault::KillCallee => pick([Pool, Pool, Pool, Fresh, Fresh, Memo, Memo, Child], dice),
            Fault::KillTemplate => pick([Fresh, Memo], dice),
            Fault::Restore => pick([Pool, Porter, Fresh, Memo], dice),
            Fault::KillKeeper | Fault::Stop => pick(
                [Pool, Pool, Porter, Porter, Fresh, Fresh, Memo, Rogue, Child],
                dice,
            ),
            _ => Rogue,
        };
        self.disturb(&[domain], dice, |dice| match fault {
            Fault::KillCaller | Fault::KillCallee => {
                let seat = seat_of(domain, dice);
                seat.kill(seat.worker());
            }
            Fault::KillTemplate => {
                let seat = seat_of(domain, dice);
                seat.kill(&seat.first);
            }
            Fault::KillKeeper => self.kill_keeper(&seat_of(domain, dice)),
            Fault::Restore => self.restore(domain),
            Fault::Stop => self.stop(domain, dice),
            _ => self.misbehave(fault, dice),
        });
    }

    fn kill_keeper(&self, seat: &Seat) {
        self.may_end_badly.store(true, SeqCst);
        seat.kill(&seat.keeper);
        await_end(&seat.first);
        until("the keeper is reaped", || seat.keeper.is_reaped(), |it| *it);
    }

    /// This finds instances that are still starting, and templates that have no copy yet.
    fn kill_several(&self, dice: &mut Rng) {
        let mut domains = vec![Porter, pick([Pool, Fresh, Fresh, Memo], dice)];
        domains.extend(dice.bool().then_some(Child));
        self.disturb(&domains, dice, |dice| {
            for _ in 0..dice.u8(3..7) {
                let domain = *dice.choice(&domains).unwrap();
                match (dice.choice(seats_of(&domain.name())), dice.u8(..4)) {
                    (None, _) => {}
                    (Some(seat), 0) => self.kill_keeper(&seat),
                    (Some(_), 1) if domain != Child => self.restore(domain),
                    (Some(seat), _) => seat.kill(pick([&seat.first, seat.worker()], dice)),
                }
            }
        });
    }

    fn stop(&self, domain: Domain, dice: &mut Rng) {
        let seat = seat_of(domain, dice);
        let victim = pick([seat.worker(), seat.worker(), &seat.first], dice);
        victim.signal(libc::SIGSTOP);
        let has_stopped = || victim.is_stopped() || victim.has_ended();
        until("it has stopped", has_stopped, |it| *it);
        self.get_on_without(domain, dice);
        if dice.bool() {
            victim.signal(libc::SIGCONT);
        } else {
            seat.kill(victim);
        }
    }

    fn misbehave(&self, fault: Fault, dice: &mut Rng) {
        let rogue: HandClient = self.client(Rogue);
        match fault {
            Fault::MissDeadline => {
                let outcome = rogue.hurry(Mischief::Act(Act::Sleep(LONG)));
                assert!(
                    matches!(outcome, Err(Error::Deadline { .. })),
                    "{outcome:?}"
                );
            }
            Fault::CallersNoise => {
                let callee = pick([Steady, Pool], dice);
                let jam = Mischief::Act(Act::Jam(callee.name()));
                rogue.misbehave(jam).unwrap().unwrap();
                self.get_on_without(Rogue, dice);
                self.call(super::traffic::Route::Direct(callee), dice);
                self.restore(Rogue);
            }
            Fault::CalleesNoise => {
                // Whatever comes back is that domain's answer. It only has to come, or be given up.
                let _ =
                    (0..8).try_for_each(|_| rogue.hurry(Mischief::Noise(dice.u64(..))).map(drop));
                self.get_on_without(Rogue, dice);
                self.restore(Rogue);
            }
            Fault::Flood => thread::scope(|scope| {
                let board = self.monitor.region("board").unwrap().buffer();
                let (before, seed) = (board.load(0).unwrap(), dice.u64(..));
                let flood = scope.spawn(move || rogue.misbehave(Mischief::Flood(seed)));
                let answered = || board.load(0).unwrap() - before;
                until("the flood is answered", answered, |it| {
                    *it >= 20 || flood.is_finished()
                });
                self.get_on_without(Rogue, dice);
                self.restore(Rogue);
                let outcome = flood.join().unwrap();
                assert!(matches!(outcome, Err(Error::Crashed { .. })), "{outcome:?}");
            }),
            _ => {
                // No request begins so.
                let noise = [0x7f]
                    .into_iter()
                    .chain((0..dice.u8(..)).map(|_| dice.u8(..)));
                let noise = Act::SendBytes(noise.collect());
                let act = pick([noise, Act::SendDescriptor, Act::AskWithoutReading], dice);
                let outcome = rogue.misbehave(Mischief::Act(act));
                assert!(matches!(outcome, Err(Error::Crashed { .. })), "{outcome:?}");
            }
        }
    }
}
