//! The seccomp rule for every system call: what closes the gaps that Landlock leaves.

mod sockets;
mod stand_ins;
mod traced;
mod view;

use difc_core::spec::Syscalls;
use difc_keeper::child::{LAUNCH_CALLS, LaunchKey, OWN_PID};
use nix::errno::Errno::{self, EACCES, EBUSY, EINVAL, ENOSYS, ENOTTY, EOPNOTSUPP, EPERM};
use syscalls::Sysno;

pub use self::stand_ins::StandIns;
pub use self::view::InView;
use super::bpf::Action::{Allow, Fail, Route};
use super::bpf::{self, Action, Rule, Test};
use super::calls::{self, Named};
use crate::error::{Error, ErrorKind};

/// The kernel's O_LARGEFILE, which musl passes and glibc defines as 0.
pub(crate) const LARGE_FILE: i32 = if cfg!(target_arch = "x86_64") {
    0o100_000
} else {
    0o400_000
};

const NAMESPACES: i32 = libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET;

/// What a domain's filter depends on.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub compute: bool,
    pub allow: Vec<Sysno>,
    pub deny: Vec<Sysno>,
    /// Its template forks, even if its copies may not.
    pub checkpoint: bool,
    /// Its `limits` allow no second process.
    pub alone: bool,
    /// The monitor keeps account of its shared memory.
    pub meters_memory: bool,
    /// It has an RLIMIT_FSIZE.
    pub limits_file_size: bool,
    /// Its Unix datagram sockets lead to the monitor, which waits to hear that it is ready.
    pub notifies: bool,
    pub tcp: bool,
    /// Landlock limits UDP to name look-ups.
    pub udp: bool,
    /// Landlock limits Unix sockets to those that the instance serves itself.
    pub unix: bool,
    /// It has a grant on a Unix socket, which only the monitor can connect to.
    pub unix_grants: bool,
    /// The monitor judges the addresses of `bind` and `connect`.
    pub by_address: bool,
    /// Its `connect` has bare ports and nothing else, which Landlock judges alone.
    pub connects_by_port: bool,
    /// The monitor serves it /etc/hosts, and the like.
    pub hosts: bool,
    /// The monitor opens /etc/resolv.conf and the like for it, if there is a listener.
    pub name_files: bool,
    /// The monitor makes the files of C's `tmpfile`, in its scratch folder.
    pub serves_tmpfile: bool,
    /// The monitor is to see what is denied.
    pub traced: bool,
    /// The monitor makes the sockets, because it cannot borrow them when it has to act on one.
    pub monitor_makes_sockets: bool,
    /// It may set the modes of the terminals that it holds.
    pub terminal_control: bool,
    /// It is in the launcher's process group, and that may be the foreground of a terminal.
    pub shares_terminal: bool,
    /// Its files belong to root, so that a set-id program among them would hand out root.
    pub root: bool,
    pub view: Option<InView>,
    pub stand_ins: StandIns,
}

impl Filter {
    pub(crate) fn new(class: &Syscalls) -> Result<Self, Error> {
        let numbers = |names: &[String], may_be_named: fn(Sysno) -> bool| {
            let each = names.iter().filter_map(|name| match calls::lookup(name) {
                Named::Call(call) if may_be_named(call) => Some(Ok(call)),
                Named::Elsewhere => None,
                _ => Some(Err(Error::new(
                    ErrorKind::Unsupported,
                    format!("cannot enforce the rule for `{name}`"),
                ))),
            });
            each.collect::<Result<_, _>>()
        };
        Ok(Self {
            compute: class.compute,
            checkpoint: class.checkpoint,
            alone: class.single_process,
            allow: numbers(&class.allow, Self::can_allow)?,
            deny: numbers(&class.deny, |_| true)?,
            ..Self::default()
        })
    }

    /// Whether `allow` may name this call: the promises rest on the rules for all others.
    pub fn can_allow(call: Sysno) -> bool {
        [
            calls::COMPUTE,
            calls::GENERAL,
            calls::OPTIONAL,
            &[Sysno::clone, Sysno::socketpair],
        ]
        .iter()
        .any(|list| list.contains(&call))
    }

    /// With no `listener`, the calls that would go to the monitor fail.
    pub fn compile(&self, key: LaunchKey, listener: bool) -> Vec<libc::sock_filter> {
        let mut rules = self.rules(listener);
        if self.traced {
            self.trace(&mut rules);
        }
        for call in LAUNCH_CALLS {
            // Nobody answers a routed call before the launch is over.
            if self.deny.contains(&call) || self.traced && call == Sysno::execve {
                let keyed = [Test::exactly(4, key[0]), Test::exactly(5, key[1])].concat();
                rules.except(call, keyed, Allow);
            }
        }
        bpf::compile(&rules.0)
    }

    /// What becomes of each call, whether or not the domain is traced.
    pub(crate) fn rules(&self, listener: bool) -> Rules {
        let route = |errno: Errno| if listener { Route } else { Fail(errno) };
        let mut rules = Rules::new();
        rules.set(calls::ABSENT.iter().copied(), Fail(ENOSYS));
        rules.set(calls::ATTRIBUTES.iter().copied(), Fail(EOPNOTSUPP));
        rules.set(calls::COMPUTE.iter().chain(&self.allow).copied(), Allow);
        if !self.compute {
            rules.set(calls::GENERAL.iter().copied(), Allow);
            rules.set(calls::METADATA.iter().copied(), route(EPERM));
            rules.set(calls::ATTRIBUTES.iter().copied(), route(EOPNOTSUPP));
            rules.set([Sysno::listen], route(EPERM));
            // On ENOSYS, programs poll instead.
            rules.set([Sysno::inotify_add_watch], route(ENOSYS));
        }
        self.processes(&mut rules, route);
        self.sockets(&mut rules);
        self.descriptors(&mut rules, route(EPERM));
        self.opening(&mut rules, listener);
        self.limits(&mut rules, route);
        if let Some(view) = self.view {
            self.view(view, &mut rules, route(EPERM));
        }
        self.stand_in(&mut rules, route);
        for &call in self
            .deny
            .iter()
            .filter(|call| !calls::ABSENT.contains(call))
        {
            rules.set([call], Fail(EPERM));
        }
        rules
    }

    fn has(&self, call: Sysno) -> bool {
        !self.compute || self.allow.contains(&call)
    }

    fn processes(&self, rules: &mut Rules, route: impl Fn(Errno) -> Action) {
        let required = if self.has(Sysno::clone) && !self.alone {
            0
        } else {
            libc::CLONE_THREAD
        };
        rules.set([Sysno::clone], Fail(EPERM));
        if self.alone {
            // Only so that the monitor can name the limit.
            rules.set(calls::FORKS.iter().copied(), route(Errno::EAGAIN));
            rules.except(
                Sysno::clone,
                [Test::lacks(0, NAMESPACES)],
                route(Errno::EAGAIN),
            );
        }
        if self.checkpoint {
            // The monitor tells the template from its copies. A filter for each copy to install
            // would cost more than the fork.
            rules.except(Sysno::clone, [Test::lacks(0, NAMESPACES)], route(EPERM));
            rules.set([Sysno::wait4, Sysno::waitid], Allow);
        }
        rules.except(
            Sysno::clone,
            [Test::masked(0, NAMESPACES | required, &[required])],
            Allow,
        );
        let private = libc::CLONE_FILES | libc::CLONE_FS | libc::CLONE_SYSVSEM;
        rules.except(Sysno::unshare, [Test::lacks(0, !private)], Allow);

        // With a listener of its own, a guest could approve its calls once the monitor's is closed.
        const NEW_LISTENER: i32 = 1 << 3;
        rules.set([Sysno::seccomp], Fail(EBUSY));
        rules.except(Sysno::seccomp, [Test::lacks(1, NEW_LISTENER)], Allow);

        if !self.compute {
            // A process that joins a group and reads the terminal gets the whole group stopped.
            rules.set([Sysno::setpgid], route(EPERM));
            rules.except(Sysno::setpgid, [Test::one_of(1, &[0])], Allow);
        }
        for &call in calls::ON_A_THREAD {
            // glibc cannot describe a thread if this fails in any other way.
            let refusal = if call == Sysno::sched_getaffinity {
                ENOSYS
            } else {
                EPERM
            };
            rules.set([call], route(refusal));
            rules.except(call, [Test::one_of(0, &[0])], Allow);
        }
        // Rust programs ask this as they start, and the monitor would need a thread to answer.
        rules.except(
            Sysno::sched_getaffinity,
            [Test::one_of(0, &[OWN_PID])],
            Allow,
        );
        for &(call, thread) in calls::ON_A_TARGET {
            rules.except(call, [Test::one_of(0, &[thread])], route(EPERM));
            rules.except(
                call,
                [Test::one_of(0, &[thread]), Test::one_of(1, &[0])],
                Allow,
            );
        }
    }

    /// The ways round a limit.
    fn limits(&self, rules: &mut Rules, route: impl Fn(Errno) -> Action) {
        if self.meters_memory {
            const SHARED: i32 = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
            rules.except(
                Sysno::mmap,
                [Test::masked(3, SHARED, &[SHARED])],
                route(Errno::ENOMEM),
            );
            rules.set([Sysno::memfd_create], route(ENOSYS));
            rules.set([Sysno::memfd_secret], Fail(ENOSYS));
        }
        if self.limits_file_size {
            // Other modes allocate beyond the end of a file, or move that, with no look at the limit.
            let checked = [0, libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE];
            rules.set([Sysno::fallocate], Fail(EOPNOTSUPP));
            rules.except(Sysno::fallocate, [Test::one_of(1, &checked)], Allow);
        }
    }

    fn opening(&self, rules: &mut Rules, listener: bool) {
        const CREATES: i32 = libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY);
        const AS_TMPFILE: i32 = libc::O_TMPFILE | libc::O_EXCL | libc::O_RDWR;
        let forbidden_modes = if self.root { 0o6000 } else { 0 };
        for &(call, flags, mode) in calls::OPENING {
            if *rules.of(call) != Rule::always(Allow) {
                continue;
            }
            let harmless = || Test::lacks(mode, forbidden_modes);
            rules.set([call], Fail(EPERM));
            rules.except(call, [harmless()], Allow);
            let Some(flags) = flags else { continue };
            rules.except(call, [Test::lacks(flags, CREATES)], Allow);
            // This mode asks Landlock for no right, yet opens the file for ioctl, lseek and poll.
            rules.except(call, [Test::masked(flags, 3, &[3])], Fail(EACCES));
            if self.hosts || self.name_files && listener {
                // As resolvers open it: for reading, and with no other flags but these.
                let plain = Test::lacks(flags, !(libc::O_CLOEXEC | LARGE_FILE));
                rules.except(call, [plain], Route);
            }
            if call == Sysno::openat && listener && self.serves_tmpfile {
                let nameless = Test::masked(flags, AS_TMPFILE | 3, &[AS_TMPFILE]);
                rules.except(call, [nameless, harmless()], Route);
            }
        }
    }

    fn descriptors(&self, rules: &mut Rules, notify: Action) {
        rules.set([Sysno::fcntl], Fail(EINVAL));
        rules.except(Sysno::fcntl, [Test::one_of(1, calls::FCNTL)], Allow);
        rules.set([Sysno::ioctl], Fail(ENOTTY));
        if self.terminal_control {
            let requests = [calls::IOCTL_TERMINAL_MODES, calls::IOCTL_TERMINAL_OWN].concat();
            rules.except(Sysno::ioctl, [Test::one_of(1, &requests)], Allow);
        }
        rules.except(Sysno::ioctl, [Test::one_of(1, calls::IOCTL)], Allow);

        // On many kernels, a signal that a file sends to a process group crosses Landlock's scope.
        let group = [
            Test::one_of(1, &[libc::F_SETOWN]),
            Test::masked(2, i32::MIN, &[i32::MIN]),
        ];
        rules.except(Sysno::fcntl, group, Fail(EPERM));
        if self.shares_terminal || self.stand_ins.terminal_signals {
            // A terminal makes its foreground group the owner by itself.
            let flag = Test::masked(2, libc::O_ASYNC, &[libc::O_ASYNC]);
            rules.except(
                Sysno::fcntl,
                [Test::one_of(1, &[libc::F_SETFL]), flag],
                notify,
            );
            rules.except(Sysno::ioctl, [Test::one_of(1, &[calls::FIOASYNC])], notify);
        }
    }
}

/// A filter that takes `calls` away from whatever other filters allow.
pub fn without(calls: &[Sysno]) -> Vec<libc::sock_filter> {
    let mut rules = Rules(vec![Rule::always(Allow); Sysno::last() as usize + 1]);
    let present = calls.iter().filter(|call| !calls::ABSENT.contains(call));
    rules.set(present.copied(), Fail(EPERM));
    bpf::compile(&rules.0)
}

/// By call number.
#[derive(Debug)]
pub(crate) struct Rules(Vec<Rule>);

impl Rules {
    /// Every call is denied, and a number that no call has does not exist.
    fn new() -> Self {
        // The table for AArch64 lists these, though only 32-bit machines have them.
        const TIME64: std::ops::Range<usize> = 403..424;
        let call = |number: usize| Sysno::new(number).filter(|_| !TIME64.contains(&number));
        let errno = |number: usize| call(number).map_or(ENOSYS, |_| EPERM);
        let numbers = 0..=Sysno::last() as usize;
        Self(
            numbers
                .map(|number| Rule::always(Fail(errno(number))))
                .collect(),
        )
    }

    pub(crate) fn decide(&self, call: Sysno, args: &[u64; 6]) -> Action {
        self.0
            .get(call as usize)
            .map_or(Fail(ENOSYS), |rule| rule.decide(args))
    }

    fn of(&mut self, call: Sysno) -> &mut Rule {
        &mut self.0[call as usize]
    }

    /// Replaces the rules for `calls`.
    fn set(&mut self, calls: impl IntoIterator<Item = Sysno>, action: Action) {
        for call in calls {
            *self.of(call) = Rule::always(action);
        }
    }

    /// Adds an exception that takes precedence over what has been said of `call` so far.
    fn except(&mut self, call: Sysno, tests: impl Into<Vec<Test>>, action: Action) {
        self.of(call).except(tests.into(), action);
    }
}

#[cfg(test)]
mod tests;
