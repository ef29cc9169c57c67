//! What one instance needs so that its limits hold and its readiness is heard.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use difc_policy::{Diagnostic, Limits, Ready};
use nix::sys::eventfd::EventFd;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::fstat;
use nix::unistd::{Pid, getuid};

use super::event::Usage;
use crate::error::{Error, ErrorKind, reason};
use crate::plan::Plan;
use crate::service::{Alarm, Cgroup, Home, Limit, Meter, Meters, Notices, Peaks, meter};
use difc_sandbox::streams::{Relay, SizeBound};
use difc_sandbox::unotify::{Hooks, SharedMemory};
use difc_sandbox::view::View;
use difc_sandbox::{Spawned, procfs};

#[derive(Debug, Default)]
pub(crate) struct LimitResources {
    limits: Limits,
    alarm: Option<Arc<Alarm>>,
    pub notices: Option<Notices>,
    cgroup: Option<Arc<Cgroup>>,
    /// The limit on processes, if no cgroup has it and the user namespace of its view is to count them.
    in_namespace: Option<u32>,
    /// Present under a `total_memory` that no cgroup has.
    shared_memory: Option<Arc<SharedMemory>>,
    peaks: Option<Arc<Peaks>>,
    view: Weak<View>,
    start: Option<SystemTime>,
}

impl LimitResources {
    /// Refuses a plan whose limits cannot be enforced here.
    pub(crate) fn probe(plan: &Plan) -> Result<(), Error> {
        let Limits {
            memory,
            total_memory,
            disk,
            cpu,
            total_cpu,
            ..
        } = plan.service.limits;
        let sizes = [
            ("memory", memory),
            ("total_memory", total_memory),
            ("disk", disk),
        ];
        let hideable = sizes
            .into_iter()
            .find_map(|(key, most)| Some((key, most?.span)));
        let hideable = hideable.or(total_cpu.map(|most| ("total_cpu", most.span)));
        let metered = hideable.or(cpu.map(|most| ("cpu", most.span)));
        if let Some((key, span)) = metered.filter(|_| !meter::is_possible()) {
            let problem = Diagnostic::error("this kernel does not list the children of a process")
                .help(format!(
                    "the `{key}` limit needs a kernel with CONFIG_PROC_CHILDREN"
                ));
            return Err(Error::new(ErrorKind::Unsupported, problem.at(span, "")));
        }
        if let Some((key, span)) = hideable.filter(|_| meter::can_be_hidden_from()) {
            let problem =
                Diagnostic::error("a process could hide its memory in this /proc").help(format!(
                    "the `{key}` limit needs /proc without `hidepid`, which `ProtectProc=` sets"
                ));
            return Err(Error::new(ErrorKind::Unsupported, problem.at(span, "")));
        }
        Self::choose_means(plan).map(drop)
    }

    /// Gives a cgroup what it can enforce here, and the rest to the view or the meter.
    fn choose_means(plan: &Plan) -> Result<Self, Error> {
        let limits = plan.service.limits;
        let mut this = Self {
            limits,
            ..Self::default()
        };
        let processes = limits.processes.filter(|most| **most > 1);
        let has_totals = limits.total_memory.is_some() || limits.total_cpu.is_some();
        if processes.is_none() && !has_totals {
            return Ok(this);
        }
        let cannot = |home: &Home, error: std::io::Error| {
            format!(
                "difc cannot make one with the `pids` controller in `{}`: {}",
                home.folder.display(),
                reason(error)
            )
        };
        let made = Home::find().map_err(reason).and_then(|home| {
            let made = Cgroup::new(&home).map_err(|error| cannot(&home, error));
            made.map(|cgroup| (home, cgroup))
        });
        if let Some(most) = processes {
            let limited = made
                .as_ref()
                .map_err(String::clone)
                .and_then(|(home, cgroup)| {
                    cgroup
                        .limit_processes(home, *most)
                        .map_err(|error| cannot(home, error))
                });
            match limited {
                Ok(()) => {}
                Err(_) if plan.domain().view.is_some() && !is_exempt_from_nproc() => {
                    this.in_namespace = Some(*most)
                }
                Err(why) => {
                    let other = if is_exempt_from_nproc() {
                        "as an ordinary user with a private view"
                    } else {
                        "with a private view"
                    };
                    let problem = Diagnostic::error("`processes` above 1 needs a delegated cgroup")
                        .at(most.span, "")
                        .note(why)
                        .help(format!("run difc in a unit with `Delegate=pids`, or {other}; `processes = 1` needs neither"));
                    return Err(Error::new(ErrorKind::Unsupported, problem));
                }
            }
        }
        let mut metered_memory = limits.total_memory;
        if let Ok((home, mut cgroup)) = made {
            metered_memory.take_if(|most| cgroup.limit_memory(&home, **most));
            let is_of_use = home.is_unified || processes.is_some() && this.in_namespace.is_none();
            this.cgroup = is_of_use.then(|| Arc::new(cgroup));
        }
        this.shared_memory = metered_memory.map(|_| Arc::default());
        Ok(this)
    }

    /// `bell` is rung when it reaches a limit. If it `is_measured`, the meter reads it even with no limit.
    pub(crate) fn new(plan: &Plan, bell: &Arc<EventFd>, is_measured: bool) -> Result<Self, Error> {
        let failed = |errno| Error::cannot(format!("watch domain `{}`", plan.name.value), errno);
        let has_alarm = is_measured || has_more_than_wall(plan.service.limits);
        let notices = (plan.service.ready == Ready::Notify).then(Notices::new);
        Ok(Self {
            alarm: has_alarm.then(|| Arc::new(Alarm::new(bell))),
            notices: notices.transpose().map_err(failed)?,
            peaks: is_measured.then(Arc::default),
            start: Some(SystemTime::now()),
            ..Self::choose_means(plan)?
        })
    }

    /// What the first process writes `0` to, to join its cgroup.
    pub(crate) fn cgroup(&self) -> Option<BorrowedFd<'_>> {
        self.cgroup.as_ref().map(AsFd::as_fd)
    }

    /// The kernel's own limits, which are never above those that difc has.
    pub(crate) fn rlimits(&self) -> Vec<(i32, libc::rlimit64)> {
        let Limits {
            cpu,
            total_cpu,
            file_size,
            ..
        } = self.limits;
        // Later than the meter, which can say why.
        let seconds = cpu
            .into_iter()
            .chain(total_cpu)
            .map(|most| most.as_secs().saturating_add(2))
            .min();
        let wanted = [
            (Resource::RLIMIT_CPU, seconds),
            (Resource::RLIMIT_FSIZE, file_size.map(|most| *most)),
            // The keeper and process 1 are in the namespace too.
            (
                Resource::RLIMIT_NPROC,
                self.in_namespace.map(|most| u64::from(most) + 2),
            ),
        ];
        let lowered = |(resource, most): (Resource, Option<u64>)| {
            let most = most?;
            let (soft, hard) = getrlimit(resource).unwrap_or((most, most));
            Some((
                resource as i32,
                libc::rlimit64 {
                    rlim_cur: most.min(soft),
                    rlim_max: most.min(hard),
                },
            ))
        };
        wanted.into_iter().filter_map(lowered).collect()
    }

    /// The size of a view's own folders. One byte past a limit gives them the page by which it is seen to be passed.
    pub(crate) fn own_folder_bytes(&self) -> Option<u64> {
        let Limits {
            memory,
            total_memory,
            disk,
            ..
        } = self.limits;
        let past = disk
            .into_iter()
            .chain(total_memory)
            .map(|most| most.min(1 << 62) + 1);
        past.chain(memory.map(|most| *most)).min()
    }

    /// Keeps a relay to `file_size`. It calls `on_cut` if it has had to drop output.
    pub(crate) fn bound(
        &self,
        plan: &Plan,
        mut relay: Relay,
        on_cut: impl Fn() + Send + 'static,
    ) -> Relay {
        let is_to_a_file = || relay.to.metadata().is_ok_and(|file| file.is_file());
        if let Some((most, alarm)) = self
            .limits
            .file_size
            .filter(|_| is_to_a_file())
            .zip(self.alarm.clone())
        {
            let on_cut = Box::new(move || {
                alarm.raise(Limit::FileSize);
                on_cut();
            });
            relay.bound = Some(SizeBound {
                bytes: *most,
                on_cut,
            });
            relay
                .turn
                .get_or_insert_with(|| Arc::clone(&plan.service.file_turn));
        }
        relay
    }

    /// For the routed calls of an instance that has these further `descriptors`.
    pub(crate) fn hooks(&self, plan: &Plan, descriptors: &[(RawFd, BorrowedFd<'_>)]) -> Hooks {
        let sockets = descriptors.iter().map(|(_, fd)| fd);
        let listening = sockets.filter(|fd| getsockopt(fd, sockopt::AcceptConn) == Ok(true));
        Hooks {
            notices: self
                .notices
                .as_ref()
                .map(|notices| Arc::clone(&notices.theirs)),
            alone: self
                .alarm
                .clone()
                .filter(|_| plan.domain().syscalls.single_process)
                .map(|alarm| alarm as _),
            listening: listening.flat_map(fstat).map(|stat| stat.st_ino).collect(),
            shared_memory: self.shared_memory.clone(),
        }
    }

    /// Begins to watch the instance, until this is dropped.
    pub(crate) fn watch(
        &mut self,
        plan: &Plan,
        spawned: &Spawned,
        meters: &mut Meters,
    ) -> Result<(), Error> {
        let Spawned { keeper, grants, .. } = spawned;
        let mut limits = self.limits;
        limits.processes = limits.processes.filter(|_| self.in_namespace.is_some());
        limits.file_size = None;
        let is_metered =
            has_more_than_wall(limits) || self.cgroup.is_some() || self.peaks.is_some();
        let Some(alarm) = self.alarm.as_ref().filter(|_| is_metered) else {
            return Ok(());
        };
        self.view = grants.view.as_ref().map_or_else(Weak::new, Arc::downgrade);
        let syscalls = &plan.domain().syscalls;
        let meter = Meter {
            limits,
            keeper: keeper.pid(),
            first: keeper.first(),
            init: keeper.init(),
            is_alone: (syscalls.single_process || syscalls.compute && syscalls.allow.is_empty())
                && !syscalls.checkpoint,
            alarm: Arc::downgrade(alarm),
            cgroup: self.cgroup.as_ref().map_or_else(Weak::new, Arc::downgrade),
            view: self.view.clone(),
            shared_memory: self.shared_memory.clone(),
            scratch: limits.disk.and(keeper.scratch()).map(Into::into),
            writable: self
                .shared_memory
                .as_ref()
                .map(|_| grants.writable_roots())
                .unwrap_or_default(),
            start: self.start.unwrap_or(SystemTime::UNIX_EPOCH),
            peaks: self.peaks.clone(),
        };
        meters
            .add(meter)
            .map_err(|error| Error::cannot("start a thread", error))
    }

    /// Each is readable when there is news of readiness.
    pub(crate) fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.notices.iter().flat_map(Notices::watched)
    }

    pub(crate) fn has_reached_a_limit(&self) -> bool {
        self.alarm.as_ref().is_some_and(|alarm| alarm.has_news())
    }

    /// The limits that it has reached since the last call. Those that the kernel enforces are looked at afresh,
    /// since it may just have died of one.
    pub(crate) fn reached(&self) -> Vec<Limit> {
        let Some(alarm) = &self.alarm else {
            return Vec::new();
        };
        self.cgroup
            .iter()
            .flat_map(|cgroup| cgroup.reached())
            .for_each(|limit| alarm.raise(limit));
        for (limit, most) in [
            (Limit::Disk, self.limits.disk),
            (Limit::TotalMemory, self.limits.total_memory),
        ] {
            if most
                .zip(self.view.upgrade())
                .is_some_and(|(most, view)| view.folder_bytes() > *most)
            {
                alarm.raise(limit);
            }
        }
        alarm.take().collect()
    }

    /// What it has used, given what the kernel says of its keeper once that has exited.
    pub(crate) fn usage(&self, kernel: libc::rusage) -> Usage {
        let time = |time: libc::timeval| {
            Duration::from_secs(time.tv_sec.unsigned_abs())
                + Duration::from_micros(time.tv_usec.unsigned_abs())
        };
        let (metered_cpu, metered_bytes) = self.peaks.as_ref().map_or((0, 0), |peaks| {
            (
                peaks.cpu_micros.load(Ordering::Relaxed),
                peaks.memory_bytes.load(Ordering::Relaxed),
            )
        });
        // The keeper shares our memory, so a figure that is not above ours may be ours. The kernel's counts are rough.
        let ours = procfs::status(Pid::this(), "VmHWM")
            .and_then(|size| size.strip_suffix(" kB")?.parse::<i64>().ok());
        let resident = ours
            .filter(|ours| kernel.ru_maxrss > ours + 1024)
            .map_or(0, |_| kernel.ru_maxrss.unsigned_abs() << 10);
        let waited_for = time(kernel.ru_utime) + time(kernel.ru_stime);
        let by_cgroup = self.cgroup.as_ref().and_then(|cgroup| cgroup.cpu());
        Usage {
            kernel,
            cpu: by_cgroup.unwrap_or(waited_for.max(Duration::from_micros(metered_cpu))),
            peak_bytes: Some(resident.max(metered_bytes)).filter(|bytes| *bytes > 0),
        }
    }
}

/// The supervisor keeps the time itself.
fn has_more_than_wall(mut limits: Limits) -> bool {
    limits.wall = None;
    limits != Limits::default()
}

/// The machine's root is, by whatever id it has here, and it owns this file.
fn is_exempt_from_nproc() -> bool {
    !std::fs::metadata("/proc/version").is_ok_and(|file| file.uid() != getuid().as_raw())
}
