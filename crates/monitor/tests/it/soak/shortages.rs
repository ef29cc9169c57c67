//! Running out of something, by limits on the soak's own processes and on its own tiny disk.

use std::fs::{self, File};
use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use difc_guest::Error;
use fastrand::Rng;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::faults::{pick, seat_of};
use super::guest::{HandClient, Mischief};
use super::host::Domain::{self, Cat, Child, Fresh, Memo, Pool, Porter, Rogue};
use super::host::Host;
use super::process::Process;
use super::traffic::Route;

/// The folder that takes up the disk.
pub const FILLER: &str = "filler";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    HostDescriptors,
    HostAddressSpace,
    HostFileSize,
    Disk,
    GuestDescriptors,
    GuestAddressSpace,
    GuestMemory,
}

impl Shortage {
    pub fn what(self) -> &'static str {
        match self {
            Self::HostDescriptors => "descriptors in the host",
            Self::HostAddressSpace => "address space in the host",
            Self::HostFileSize => "file size in the host",
            Self::Disk => "disk",
            Self::GuestDescriptors => "descriptors in a guest",
            Self::GuestAddressSpace => "address space in a guest",
            Self::GuestMemory => "a guest's `limits.memory`",
        }
    }
}

/// Lowers one of this process's soft limits for the time of `during`.
fn limited(resource: Resource, most: u64, during: impl FnOnce()) {
    let (soft, hard) = getrlimit(resource).unwrap();
    setrlimit(resource, most, hard).unwrap();
    during();
    setrlimit(resource, soft, hard).unwrap();
}

impl Host {
    pub fn run_short(&self, shortage: Shortage, dice: &mut Rng) {
        match shortage {
            Shortage::GuestDescriptors => {
                self.starve(Mischief::LimitDescriptors(dice.u64(..24)), dice)
            }
            Shortage::GuestAddressSpace => self.starve(Mischief::LimitAddressSpace, dice),
            Shortage::GuestMemory => self.disturb(&[Rogue], dice, |_| {
                let outcome = self.client::<HandClient>(Rogue).misbehave(Mischief::Bloat);
                assert!(matches!(outcome, Err(Error::Crashed { .. })), "{outcome:?}");
            }),
            _ => {
                let all = [Pool, Porter, Fresh, Memo, Rogue, Child, Cat];
                self.may_end_badly.store(true, SeqCst);
                self.disturb(&all, dice, |dice| self.starve_the_host(shortage, dice));
            }
        }
    }

    /// One instance of `porter` goes on for a while without.
    fn starve(&self, limit: Mischief, dice: &mut Rng) {
        self.disturb(&[Porter], dice, |dice| {
            let _ = self.client::<HandClient>(Porter).misbehave(limit);
            let routes = [
                Route::Nested(Fresh),
                Route::NestedShared(Pool),
                Route::NestedSpawned,
            ];
            self.call(pick(routes, dice), dice);
            self.get_on_without(Porter, dice);
            self.restore(Porter);
        });
    }

    /// An instance dies in the shortage, so that the monitor has one to start.
    fn starve_the_host(&self, shortage: Shortage, dice: &mut Rng) {
        let seat = seat_of(pick([Pool, Porter, Fresh, Memo, Rogue], dice), dice);
        let (amount, time) = (dice.u64(..), Duration::from_micros(dice.u64(..10_000)));
        let mut during = || {
            seat.kill(&seat.first);
            thread::sleep(time);
            // A channel that exists needs nothing more.
            assert!(self.is_answered(&self.client(Domain::Steady), Domain::Steady, dice));
        };
        match shortage {
            Shortage::HostDescriptors => {
                let mut held = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
                held.drain(..usize::try_from(amount % 64 * (amount % 61) / 61).unwrap());
                during();
            }
            Shortage::HostAddressSpace => {
                // This call may last as long as the shortage.
                let (rogue, start) = (self.client::<HandClient>(Rogue), Barrier::new(2));
                thread::scope(|scope| {
                    scope.spawn(|| (start.wait(), rogue.misbehave(Mischief::NeedThreads)));
                    let most = Process::this().address_space() + amount % (512 << 10);
                    limited(Resource::RLIMIT_AS, most, || {
                        start.wait();
                        during();
                    });
                });
            }
            Shortage::Disk if self.has_own_disk => {
                let _ = self
                    .client::<HandClient>(Rogue)
                    .misbehave(Mischief::FillDisk);
                let make = |name: u32| File::create(format!("{FILLER}/{name}")).is_err();
                fs::create_dir(FILLER).unwrap();
                (0..1000).find(|name| make(*name)).unwrap();
                during();
                fs::remove_dir_all(FILLER).unwrap();
                self.restore(Rogue);
            }
            // Shared memory counts as files too.
            _ => limited(Resource::RLIMIT_FSIZE, amount % 8192, during),
        }
    }
}
