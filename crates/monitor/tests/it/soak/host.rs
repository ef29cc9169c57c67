//! One host's life: its application, and the count of what it holds before and after the faults.

use std::fmt::Debug;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{env, fs, panic, thread};

use difc_guest::Client;
use difc_monitor::{Application, Monitor};
use fastrand::Rng;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use serde::{Deserialize, Serialize};

use super::faults::{FAULTS, Fault};
use super::guest::{HandClient, Mischief};
use super::process::{Holdings, Process, scratch_folders, seats_of};
use super::traffic::draw;
use crate::support::LONG;

/// `steady` is never struck, and so may never fail. No honest call comes near its deadline.
const POLICY: &str = "
version = 1
host.calls = ['steady', 'pool', 'porter', 'fresh', 'memo', 'child', 'rogue']
host.spawns = ['child', 'cat']
regions.heap = { size = '2MiB', domains = ['pool', 'porter'] }
regions.board = { size = 64, domains = ['rogue'] }
regions.own = { size = 4096, domains = ['fresh', 'memo'], per_instance = true }

[domains]
steady = { SERVES }
pool = { SERVES, RESTARTS, instances = 2 }
fresh = { SERVES, RESTARTS, instances = 2, checkpoint = true, recycle = 'call' }
memo = { SERVES, RESTARTS, checkpoint = true }
porter = { SERVES, RESTARTS, instances = 2, calls = ['steady.work', 'pool', 'fresh', 'child'], spawns = ['child'] }
child = { exec = 'self', start = 'on-demand', entries.work = {} }
cat = { exec = ['cat'], start = 'on-demand' }

[domains.rogue]
exec = 'self'
RESTARTS
stdout = { file = 'log' }
stderr = 'null'
calls = ['steady.work', 'pool.work']
spawns = ['cat']
read = [{ path = 'files', on_request = true }]
limits.memory = '48MiB'
entries = { work = {}, misbehave = {}, hurry.deadline = '15ms' }
";
const SERVES: &str = "exec = 'self', stdout = 'null', stderr = 'null', \
    entries = { work = {}, read = {}, pass_on = {}, misbehave = {} }";

/// With one heap, reserved ahead, a lack of address space fails mappings and threads, but no
/// allocation, on which Rust would abort. With no cache, stacks are unmapped and can be counted.
const TUNABLES: &str = "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:\
    glibc.malloc.top_pad=0x10000000:glibc.pthread.stack_cache_size=0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Steady,
    Pool,
    Porter,
    Fresh,
    Memo,
    Rogue,
    Child,
    Cat,
}

/// Those that start with the run and are replaced, with the sizes of their pools.
pub const REPLACED: [(Domain, usize); 5] = [
    (Domain::Pool, 2),
    (Domain::Porter, 2),
    (Domain::Fresh, 2),
    (Domain::Memo, 1),
    (Domain::Rogue, 1),
];

impl Domain {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Life {
    pub seed: u64,
    pub faults: usize,
    /// If so, it goes on with more faults until then.
    pub is_killed: bool,
    pub has_own_disk: bool,
}

impl Life {
    pub fn command(&self, mut host: Command, folder: &Path) -> Command {
        host.current_dir(folder)
            .env("TMPDIR", folder)
            .env("GLIBC_TUNABLES", TUNABLES)
            .env("SOAK_LIFE", serde_json::to_string(self).unwrap());
        host
    }
}

pub struct Host {
    pub monitor: Monitor,
    /// By domain. Each is odd while a fault disturbs it.
    epochs: [AtomicU64; 8],
    pub is_over: AtomicBool,
    /// Whether a fault has made part of the monitor's own work fail, which `shutdown` then says.
    pub may_end_badly: AtomicBool,
    pub has_own_disk: bool,
}

pub fn live() {
    let life: Life = serde_json::from_str(&env::var("SOAK_LIFE").unwrap()).unwrap();
    // On any thread, the monitor's included.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        // The library turns this panic of tokio's into an error. If it escaped, joining its thread would panic.
        let message = info.payload().downcast_ref::<String>();
        if !message.is_some_and(|text| text.starts_with("OS can't spawn worker thread")) {
            report(info);
            std::process::exit(101);
        }
    }));
    setrlimit(Resource::RLIMIT_NOFILE, 1024, 1024).unwrap();
    setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
    // SAFETY: no handler is installed.
    unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) }.unwrap();
    fs::create_dir_all("files").unwrap();
    fs::write("files/a", "").unwrap();
    // The first thread's stack could not grow in a shortage.
    thread::spawn(move || run(&life)).join().unwrap();
}

fn run(life: &Life) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let (runtime, this) = (runtime.enable_all().build().unwrap(), Process::this());
    let (unlaunched, mut dice) = (this.holdings(), Rng::with_seed(life.seed));
    let host = Host::launch(life);
    // A few descriptors come and go even at rest.
    let at_rest = (!life.is_killed).then(|| host.come_to_rest(&mut dice));

    thread::scope(|scope| {
        let (host, [one, two, three, four]) = (&host, [(); 4].map(|()| dice.fork()));
        let tasks = async { tokio::join!(host.keep_awaiting(one), host.keep_awaiting(two)) };
        scope.spawn(|| runtime.block_on(tasks));
        scope.spawn(|| host.keep_calling(three));
        scope.spawn(|| host.keep_calling(four));
        for count in (0..).take_while(|count| life.is_killed || *count < life.faults) {
            let fault = draw(&FAULTS, &mut dice);
            // If both a keeper and the monitor are killed, nobody is left to end its processes.
            let is_doomed = life.is_killed && count >= life.faults;
            let mut own_dice = dice.fork();
            if !(is_doomed && matches!(fault, Fault::KillKeeper | Fault::KillSeveral)) {
                thread::sleep(Duration::from_micros(own_dice.u64(..1000)));
                host.inject(fault, &mut own_dice);
                println!("{fault}");
            }
        }
        host.is_over.store(true, SeqCst);
    });

    let (ours, steadys) = at_rest.unwrap();
    host.come_to_rest(&mut dice);
    let steady = seats_of("steady").remove(0).first;
    until(
        "`steady` holds no more than before",
        || steady.holdings(),
        |it| it.is_within(steadys, 0),
    );
    until(
        "the host holds no more than before",
        || this.holdings(),
        |it| it.is_within(ours, 16),
    );
    drop(steady);

    let may_end_badly = host.may_end_badly.load(SeqCst);
    let ended = host.monitor.shutdown();
    assert!(ended.is_ok() || may_end_badly, "{}", ended.unwrap_err());
    assert!(this.children().is_empty() && scratch_folders(Path::new(".")).is_empty());
    until(
        "the monitor has left nothing",
        || this.holdings(),
        |it| it.is_within(unlaunched, 0),
    );
}

impl Holdings {
    /// libc keeps a few stacks and pieces of heap mapped.
    pub fn is_within(&self, before: Self, slack: usize) -> bool {
        self.descriptors <= before.descriptors + slack
            && self.threads <= before.threads + slack / 4
            && self.shared_mappings <= before.shared_mappings + slack / 4
            && self.mappings <= before.mappings + slack + 8
    }
}

#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        let seen = look();
        if holds(&seen) {
            return seen;
        }
        assert!(
            start.elapsed() < LONG,
            "still waiting until {what}: {seen:?}"
        );
        thread::sleep(Duration::from_micros(300));
    }
}

impl Host {
    fn launch(life: &Life) -> Self {
        let policy = POLICY.replace("SERVES", SERVES);
        let policy = policy.replace("RESTARTS", "restart = 'on-failure'");
        let application = Application::parse(&policy, ".", &Default::default());
        let monitor = application.and_then(|it| Monitor::start(&it));
        let host = Self {
            monitor: monitor.unwrap_or_else(|error| panic!("{error}")),
            epochs: Default::default(),
            is_over: false.into(),
            may_end_badly: false.into(),
            has_own_disk: life.has_own_disk,
        };
        // What is made on first use has to exist before a shortage.
        host.monitor.region("heap").unwrap();
        host.client::<HandClient>(Domain::Steady)
            .misbehave(Mischief::NeedThreads)
            .unwrap()
            .unwrap();
        for (domain, _) in [(Domain::Steady, 1)].iter().chain(&REPLACED) {
            host.heal(*domain, &mut Rng::new());
        }
        host
    }

    pub fn client<C: From<Client>>(&self, domain: Domain) -> C {
        self.monitor.client(&domain.name()).unwrap()
    }

    pub fn epoch(&self, domain: Domain) -> u64 {
        self.epochs[domain as usize].load(SeqCst)
    }

    /// Excuses errors from `domains` during `fault`, and until they have recovered from it.
    pub fn disturb(&self, domains: &[Domain], dice: &mut Rng, fault: impl FnOnce(&mut Rng)) {
        let turn = |it: &Domain| _ = self.epochs[*it as usize].fetch_add(1, SeqCst);
        domains.iter().for_each(turn);
        fault(dice);
        domains.iter().for_each(|it| self.heal(*it, dice));
        domains.iter().for_each(turn);
    }

    /// Waits until every seat of a domain answers.
    fn heal(&self, domain: Domain, dice: &mut Rng) {
        let seats = match domain {
            Domain::Child | Domain::Cat => return,
            Domain::Pool | Domain::Porter => 2,
            // One of `fresh` is kept back for its other caller.
            _ => 1,
        };
        let mut held = Vec::new();
        let take_one = || {
            let session = self.client::<Client>(domain).session()?.into();
            held.extend(self.is_answered(&session, domain, dice).then_some(session));
            Ok::<_, difc_guest::Error>(held.len())
        };
        let what = format!("every seat of {domain:?} answers");
        let _ = until(&what, take_one, |it| {
            it.as_ref().is_ok_and(|it| *it == seats)
        });
    }

    /// Has clean instances take every seat but that of `steady`, and sees that nothing else is left.
    /// Gives what the host and `steady` then hold.
    fn come_to_rest(&self, dice: &mut Rng) -> (Holdings, Holdings) {
        for (domain, _) in REPLACED {
            self.disturb(&[domain], dice, |_| self.restore(domain));
        }
        let seats = 1 + REPLACED.iter().map(|it| it.1).sum::<usize>();
        let count = || {
            let keepers = Process::this().children();
            let firsts = Vec::from_iter(keepers.iter().flat_map(Process::children));
            let copies = firsts.iter().flat_map(Process::children).count();
            [
                keepers.len(),
                firsts.len(),
                copies,
                scratch_folders(Path::new(".")).len(),
            ]
        };
        until("each seat has its own and no more", count, |it| {
            *it == [seats, seats, 3, seats]
        });
        let steady = seats_of("steady").remove(0).first;
        (Process::this().holdings(), steady.holdings())
    }

    pub fn restore(&self, domain: Domain) {
        self.monitor.restore(&domain.name()).unwrap();
    }
}
