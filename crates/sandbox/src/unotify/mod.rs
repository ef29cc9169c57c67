//! The system calls that need a decision for each object, which the filter routes to the monitor.
//!
//! Each instance that makes one gets a thread, so a call that stalls delays no other instance, and a
//! call that has to wait gets a thread of its own. None has capabilities, so a guest of root's
//! borrows none.

mod address;
mod attributes;
mod caller;
mod connecting;
mod copies;
mod gateway;
mod hosts;
mod loopback;
mod metadata;
mod ports;
mod rights;
mod service;
mod shared_memory;
mod sigio;
mod sockets;
mod stand_ins;
mod threads;
mod tmpfile;
mod trace;
mod unix;
mod watch;

use std::borrow::Cow;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use nix::unistd::Pid;
use syscalls::Sysno;

pub(crate) use self::address::Where;
pub(crate) use self::caller::Caller;
use self::caller::MUST_WAIT;
use self::copies::Copies;
pub(crate) use self::copies::{inode_at, remember};
use self::ports::Ports;
pub use self::service::{ForkAlarm, Hooks};
pub use self::shared_memory::SharedMemory;
pub(crate) use self::trace::Tracer;
use self::unix::Sockets;
use crate::confine::calls;
use crate::confine::filter::StandIns;
use crate::files::{ClosedTree, FileTree, PathFd};
use crate::limits;
use crate::net::{Gateway, Network};
use crate::observe::{Attempt, Observer, Watch};
use crate::sandbox::Latest;
use crate::sys::notify::{Answer, Listener};
use crate::sys::process;
use crate::view::View;

/// How many of one instance's calls may be waiting at once.
const WAITING_LIMIT: usize = 256;
/// Descriptors: the socket, its file, and one for a look into /proc.
const PER_WAITING_CALL: usize = 3;
const STACK_BYTES: usize = 256 << 10;

/// What an instance's routed calls are checked against.
#[derive(Debug)]
pub struct Grants {
    pub(crate) readable: Vec<FileTree>,
    pub(crate) system: Option<Arc<[FileTree]>>,
    pub(crate) latest: Arc<dyn Latest>,
    pub(crate) writable: Vec<FileTree>,
    pub(crate) watch: Watch,
    pub scratch: Option<Arc<PathFd>>,
    /// What a keyed pool's instance has in place of its own among those: to read, to write, and as scratch.
    pub(crate) closed: [Vec<ClosedTree>; 3],

    pub(crate) network: Arc<Network>,
    pub(crate) gateway: Option<Arc<Gateway>>,
    /// Whether the monitor judges the addresses of `bind` and `connect`.
    pub(crate) by_address: bool,
    /// False if the instance can have sockets for which this kernel has no rules.
    pub(crate) landlock_sees_connect: bool,
    pub(crate) stand_ins: StandIns,

    pub view: Option<Arc<View>>,
    pub(crate) own_loopback: bool,

    pub(crate) sockets: Sockets,
    pub(crate) ports: Ports,
    pub(crate) tracer: Option<Tracer>,
    pub(crate) service: Hooks,
    /// Every process of the instance descends from this one.
    pub(crate) keeper: Pid,
    /// Whether it began in the launcher's process group.
    pub(crate) shares_group: bool,
    /// The first process, once it has taken a checkpoint.
    pub template: OnceLock<Pid>,
}

impl Drop for Grants {
    fn drop(&mut self) {
        self.gateway.iter().for_each(|gateway| gateway.close());
    }
}

impl Grants {
    /// A handle on its scratch folder that it may be given. From ours, `..` would lead round its view.
    pub fn scratch_to_lend(&self) -> Option<std::io::Result<std::os::fd::OwnedFd>> {
        let scratch = self.scratch.as_ref()?;
        Some(match &self.view {
            Some(view) => view
                .open(None, &scratch.real, nix::fcntl::OFlag::O_NOFOLLOW)
                .map_err(Into::into),
            None => std::os::fd::AsFd::as_fd(scratch).try_clone_to_owned(),
        })
    }

    /// Lets go of the descriptors of `own` and of its scratch folder, as a pool of thousands cannot afford them.
    pub(crate) fn close(&mut self, own: &[Arc<PathFd>]) {
        let is_own = |tree: &FileTree| {
            own.iter()
                .chain(&self.scratch)
                .any(|root| Arc::ptr_eq(root, &tree.root))
        };
        for (trees, closed) in [&mut self.readable, &mut self.writable]
            .into_iter()
            .zip(&mut self.closed)
        {
            closed.extend(
                trees
                    .extract_if(.., |tree| is_own(tree))
                    .map(|tree| ClosedTree::new(&tree.root)),
            );
        }
        self.closed[2].extend(self.scratch.take().map(|folder| ClosedTree::new(&folder)));
    }

    /// The real paths of the folders and files that it may write, scratch included.
    pub fn writable_roots(&self) -> Vec<std::path::PathBuf> {
        self.writable()
            .iter()
            .map(|tree| tree.root.real.clone())
            .collect()
    }

    fn writable(&self) -> Cow<'_, [FileTree]> {
        let mut trees = Cow::from(&self.writable);
        self.closed[1]
            .iter()
            .filter_map(ClosedTree::open)
            .for_each(|tree| trees.to_mut().push(tree));
        trees
    }

    /// All that it may read, which includes what it may write.
    fn with_all<T>(&self, act: impl FnOnce(&mut dyn Iterator<Item = &FileTree>) -> T) -> T {
        let (writable, reopened) = (
            self.writable(),
            Vec::from_iter(self.closed[0].iter().filter_map(ClosedTree::open)),
        );
        act(&mut writable
            .iter()
            .chain(&reopened)
            .chain(&self.readable)
            .chain(self.system.as_deref().unwrap_or_default()))
    }
}

/// What lasts from one call of an instance to the next.
#[derive(Debug, Default)]
pub struct State {
    copies: Copies,
    waiting: AtomicUsize,
}

/// Answers an instance's calls until it has no process left. If this returns early, the listener
/// closes, and the kernel fails the calls. It also returns, with `true`, once it has been `idle` for that long.
pub fn serve(
    listener: &Listener,
    grants: &Weak<Grants>,
    state: &State,
    observer: &dyn Observer,
    idle: Option<Duration>,
) -> nix::Result<bool> {
    process::drop_capabilities()?;
    let waiting = &state.waiting;
    let attempt = move |call: &libc::seccomp_notif, grants: &Grants, may_wait: bool| {
        let caller = Caller::new(
            listener,
            call,
            (observer, grants.watch),
            grants.view.as_deref(),
            may_wait,
        )?;
        // The trace comes first, as it stands in for the filter.
        let traced = grants.tracer.as_ref();
        traced
            .and_then(|tracer| tracer.observe(&caller, &grants.network.names))
            .or_else(|| grants.service.answer(&caller, grants.template.get()))
            .unwrap_or_else(|| dispatch(&caller, grants, state))
    };
    thread::scope(|scope| {
        loop {
            // Before Linux 6.11, `receive` would go on waiting after the last process has ended.
            let patience = idle.filter(|_| waiting.load(Ordering::Relaxed) == 0);
            let patience = patience.map_or(PollTimeout::NONE, |idle| {
                idle.try_into().unwrap_or(PollTimeout::MAX)
            });
            let mut ready = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
            if poll(&mut ready, patience) == Ok(0) {
                return Ok(true);
            }
            match ready[0].revents().unwrap_or(PollFlags::empty()) {
                events if events.contains(PollFlags::POLLHUP) => return Ok(false),
                events if !events.contains(PollFlags::POLLIN) => continue,
                _ => {}
            }
            let call = match listener.receive() {
                Ok(call) => call,
                Err(Errno::ENOENT | Errno::EINTR) => continue,
                Err(errno) => return Err(errno),
            };
            // The grants end with the instance, which a process outlives if its keeper is killed.
            let Some(grants) = grants.upgrade() else {
                return Ok(false);
            };
            let answer = attempt(&call, &grants, false);
            if !matches!(answer, Err(MUST_WAIT)) {
                listener.answer(call.id, answer);
                continue;
            }
            let again = move || {
                listener.answer(call.id, attempt(&call, &grants, true));
                waiting.fetch_sub(1, Ordering::Relaxed);
            };
            let thread = thread::Builder::new().stack_size(STACK_BYTES);
            let others = waiting.fetch_add(1, Ordering::Relaxed);
            // The others' threads may not have opened theirs yet.
            let has_room =
                others < WAITING_LIMIT && limits::can_spare((others + 1) * PER_WAITING_CALL);
            if !(has_room && thread.spawn_scoped(scope, again).is_ok()) {
                waiting.fetch_sub(1, Ordering::Relaxed);
                listener.answer(call.id, Err(Errno::EAGAIN));
            }
        }
    })
}

fn dispatch(caller: &Caller<'_>, grants: &Grants, state: &State) -> nix::Result<Answer> {
    if let Some(index) = hosts::path_index(caller) {
        return hosts::open(caller, grants, index);
    }
    let on_another = |answer: nix::Result<Answer>| match answer {
        Err(Errno::EPERM) => {
            let act = Attempt::Syscall(format!("{}, on another's process", caller.call.name()));
            caller.refuse(act, Errno::EPERM)
        }
        answer => answer,
    };
    match caller.call {
        Sysno::clone if grants.template.get() == Some(&caller.thread) => Ok(Answer::Continue),
        Sysno::clone => caller.refuse(Attempt::Syscall("clone".into()), Errno::EPERM),
        Sysno::socket => state.copies.create(caller, grants.view.is_none()),
        Sysno::bind => sockets::bind(caller, grants, state),
        Sysno::connect => sockets::connect(caller, grants, state),
        Sysno::listen => sockets::listen(caller, grants, state),

        Sysno::openat => {
            let reopened = || Some(grants.closed[2].first()?.open()?.root);
            tmpfile::open(caller, grants.scratch.clone().or_else(reopened).as_deref())
        }
        Sysno::setpgid => on_another(threads::admit_group(caller, caller.int(1), grants)),
        Sysno::truncate => stand_ins::truncate(caller, grants),
        Sysno::fcntl if caller.int(1) == libc::F_SETOWN => stand_ins::set_owner(caller),
        Sysno::ioctl if caller.int(1) != calls::FIOASYNC => stand_ins::set_terminal(caller, grants),
        call if calls::SIGNALLING.contains(&call) => stand_ins::signal(caller, grants),
        Sysno::fcntl | Sysno::ioctl => sigio::set(caller),
        call if calls::ATTRIBUTES.contains(&call) => attributes::perform(caller, grants),
        Sysno::inotify_add_watch => watch::add(caller, grants),
        call if calls::METADATA.contains(&call) => metadata::change(caller, grants),
        call if calls::ON_A_THREAD.contains(&call) => {
            on_another(threads::admit(caller, caller.int(0), grants))
        }
        call if calls::ON_A_TARGET.iter().any(|(other, _)| *other == call) => {
            on_another(threads::admit(caller, caller.int(1), grants))
        }
        _ => Err(Errno::ENOSYS),
    }
}
