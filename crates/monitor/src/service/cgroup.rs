//! A cgroup for one instance, beneath the monitor's own, which limits its processes and memory, and counts its time.
//!
//! Outside a view nothing else limits processes: RLIMIT_NPROC counts all that the user runs, and does not bind root.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use difc_policy::{Analysis, Diagnostic, Domain, Limits, NamedPath, PathRole};

use super::alarm::Limit;

/// The child of a delegated cgroup to which its processes move.
const LEAF: &str = "difc.monitor";

/// The monitor's own cgroup, in the hierarchy that has the `pids` controller.
#[derive(Debug)]
pub(crate) struct Home {
    /// Every place where that hierarchy, or a part of it, is mounted.
    mounts: Vec<PathBuf>,
    pub folder: PathBuf,
    pub is_unified: bool,
}

impl Home {
    pub(crate) fn find() -> io::Result<Self> {
        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let found = Self::parse(&read("/proc/self/cgroup")?, &read("/proc/self/mountinfo")?);
        found.ok_or_else(|| io::Error::other("no cgroup file system is mounted"))
    }

    fn parse(cgroups: &str, mounts: &str) -> Option<Self> {
        let has_pids = |list: &str| list.split(',').any(|name| name == "pids");
        let memberships = || {
            cgroups
                .lines()
                .filter_map(|line| line.split_once(':')?.1.split_once(':'))
        };
        let (controllers, own) = memberships()
            .find(|(controllers, _)| has_pids(controllers))
            .or_else(|| memberships().find(|(controllers, _)| controllers.is_empty()))?;
        let is_unified = controllers.is_empty();
        let own = own
            .strip_suffix(LEAF)
            .filter(|above| above.ends_with('/'))
            .unwrap_or(own);
        let mounted = Vec::from_iter(mounts.lines().filter_map(|line| {
            let (place, kind) = line.split_once(" - ")?;
            let is_ours = match Vec::from_iter(kind.split(' '))[..] {
                ["cgroup2", ..] => is_unified,
                ["cgroup", _, options] => !is_unified && has_pids(options),
                _ => false,
            };
            let place = place.split(' ').skip(3).filter(|_| is_ours);
            let mut place = place.map(|path| PathBuf::from(path.replace(r"\040", " ")));
            place.next().zip(place.next())
        }));
        let within = |(root, mount): &(PathBuf, PathBuf)| {
            Some(mount.join(Path::new(own).strip_prefix(root).ok()?))
        };
        Some(Self {
            folder: mounted.iter().find_map(within)?,
            mounts: mounted.into_iter().map(|(_, mount)| mount).collect(),
            is_unified,
        })
    }

    /// Root can write to any unit's cgroup, and a user to those of its own units. But unless systemd has marked the
    /// unit as delegated, the next `daemon-reload` takes the controllers away, and with them the limits.
    fn check_delegation(&self) -> io::Result<()> {
        let is_unit = |folder: &&Path| {
            folder
                .extension()
                .is_some_and(|kind| kind == "service" || kind == "scope" || kind == "slice")
        };
        let is_marked = |unit: &Path| {
            ["user.delegate", "trusted.delegate"]
                .into_iter()
                .any(|name| {
                    let mut value = [0];
                    rustix::fs::getxattr(unit, name, &mut value[..]).is_ok() && value == *b"1"
                })
        };
        match self.folder.ancestors().find(is_unit) {
            Some(unit) if !is_marked(unit) => Err(io::Error::other("systemd has not delegated it")),
            _ => Ok(()),
        }
    }

    /// Lets its children use `controller`.
    fn enable(&self, controller: &str) -> io::Result<()> {
        let has = |file: &str| -> io::Result<bool> {
            let names = fs::read_to_string(self.folder.join(file))?;
            Ok(names.split_whitespace().any(|name| name == controller))
        };

        if !has("cgroup.controllers")? {
            return Err(io::Error::other(format!(
                "it has no `{controller}` controller"
            )));
        }
        if has("cgroup.subtree_control")? {
            return Ok(());
        }

        // The root of the hierarchy has no type, and may have both processes and controllers.
        if self.folder.join("cgroup.type").exists() {
            self.vacate()?;
        }
        set(
            &self.folder,
            "cgroup.subtree_control",
            &format!("+{controller}"),
        )
    }

    /// Moves its processes to a child. If they stayed, the kernel would refuse `memory`, and for `pids` would make
    /// the cgroup threaded, after which systemd cannot run `ExecReload`.
    fn vacate(&self) -> io::Result<()> {
        const ROUNDS: usize = 16;
        let leaf = self.folder.join(LEAF);
        fs::create_dir_all(&leaf)?;
        for _ in 0..ROUNDS {
            let members = fs::read_to_string(self.folder.join("cgroup.procs"))?;
            if members.is_empty() {
                return Ok(());
            }
            for pid in members.lines() {
                match set(&leaf, "cgroup.procs", pid) {
                    Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(error),
                    _ => {}
                }
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }
}

/// Refuses a policy with a limit that a cgroup may enforce, which lets any of its domains write to one.
pub(crate) fn guard(analysis: &Analysis) -> Result<(), Diagnostic> {
    let limit = |domain: &Domain| {
        let Limits {
            processes,
            total_memory,
            total_cpu,
            ..
        } = domain.limits;
        let processes = processes.filter(|most| **most > 1).map(|most| most.span);
        processes
            .or(total_memory.map(|most| most.span))
            .or(total_cpu.map(|most| most.span))
    };
    let Some(span) = analysis.policy().domains.iter().find_map(limit) else {
        return Ok(());
    };

    let mounts = Home::find().map(|home| home.mounts).unwrap_or_default();
    let reaches = |named: &NamedPath<'_>| {
        use PathRole::{Output, Region, Tenants, Write};
        let overlaps = |real: &Path| {
            mounts
                .iter()
                .any(|mount| real.starts_with(mount) || mount.starts_with(real))
        };
        matches!(named.role, Write | Output | Region | Tenants)
            && analysis.layout().real(named.path).is_some_and(overlaps)
    };
    match analysis.policy().paths().into_iter().find(reaches) {
        None => Ok(()),
        Some(named) => Err(Diagnostic::error("a domain could lift this limit")
            .at(span, "")
            .at(named.span, "this reaches the cgroups")),
    }
}

/// Dropping it removes it, which works once its processes are gone.
#[derive(Debug)]
pub(crate) struct Cgroup {
    folder: Folder,
    procs: File,
    is_unified: bool,
    limits_memory: bool,
}

#[derive(Debug)]
struct Folder(PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn control(folder: &Path, name: &str) -> io::Result<File> {
    OpenOptions::new().write(true).open(folder.join(name))
}

fn set(folder: &Path, name: &str, value: &str) -> io::Result<()> {
    control(folder, name)?.write_all(value.as_bytes())
}

impl Cgroup {
    /// One that limits nothing yet.
    pub(crate) fn new(home: &Home) -> io::Result<Self> {
        if home.is_unified {
            home.check_delegation()?;
            // A process can move only within a cgroup whose own list it may write.
            control(&home.folder, "cgroup.procs")?;
            // It becomes threaded if a process is put there after an earlier run has enabled `pids`.
            if fs::read_to_string(home.folder.join("cgroup.type"))
                .is_ok_and(|kind| kind == "domain threaded\n")
            {
                set(&home.folder, "cgroup.subtree_control", "-pids")?;
                home.vacate()?;
            }
        }
        let folder = Folder(nix::unistd::mkdtemp(&home.folder.join("difc.XXXXXX"))?);
        Ok(Self {
            procs: control(&folder.0, "cgroup.procs")?,
            folder,
            is_unified: home.is_unified,
            limits_memory: false,
        })
    }

    pub(crate) fn limit_processes(&self, home: &Home, most: u32) -> io::Result<()> {
        /// The kernel refuses a number above its ceiling on process ids.
        const CEILING: u32 = 1 << 22;
        if self.is_unified {
            home.enable("pids")?;
        }
        set(&self.folder.0, "pids.max", &most.min(CEILING).to_string())
    }

    /// False if this cgroup cannot, which leaves the limit to the meter.
    pub(crate) fn limit_memory(&mut self, home: &Home, bytes: u64) -> bool {
        let folder = &self.folder.0;
        let has_swap =
            || fs::read_to_string("/proc/swaps").is_ok_and(|table| table.lines().count() > 1);
        self.limits_memory = self.is_unified
            && home.enable("memory").is_ok()
            && (set(folder, "memory.swap.max", "0").is_ok() || !has_swap())
            && set(folder, "memory.oom.group", "1").is_ok()
            && set(folder, "memory.max", &bytes.to_string()).is_ok();
        self.limits_memory
    }

    fn number(&self, file: &str, key: &str) -> Option<u64> {
        let text = fs::read_to_string(self.folder.0.join(file)).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.parse().ok())
    }

    /// The limits that the kernel has had to enforce.
    pub(crate) fn reached(&self) -> impl Iterator<Item = Limit> {
        let events = [
            (Limit::Processes, "pids.events", "max "),
            (Limit::TotalMemory, "memory.events", "oom "),
        ];
        let has_happened = |(_, file, key): &(Limit, &str, &str)| {
            self.number(file, key).is_some_and(|count| count > 0)
        };
        events
            .into_iter()
            .filter(has_happened)
            .map(|(limit, ..)| limit)
    }

    /// The processor time of all that has run in it.
    pub(crate) fn cpu(&self) -> Option<Duration> {
        self.number("cpu.stat", "usage_usec ")
            .map(Duration::from_micros)
    }

    /// Its bytes in use, without the cache of files on a disk, which the kernel drops when it must.
    pub(crate) fn memory(&self) -> Option<u64> {
        self.limits_memory.then_some(())?;
        let part = |key: &str| self.number("memory.stat", key);
        Some(part("anon ")? + part("shmem ")? + part("kernel ").unwrap_or(0))
    }
}

/// A process joins by writing `0` to this.
impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.procs.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_own_cgroup_is_found_in_either_hierarchy() {
        let mounts = "30 25 0:26 / /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw\n\
                      31 25 0:27 /pod /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids\n";
        let found =
            |cgroups| Home::parse(cgroups, mounts).map(|home| (home.folder, home.is_unified));
        assert_eq!(
            found("0::/a.service\n"),
            Some(("/sys/fs/cgroup/unified/a.service".into(), true))
        );
        assert_eq!(
            found("0::/\n8:pids:/pod/a\n"),
            Some(("/sys/fs/cgroup/pids/a".into(), false))
        );
        assert_eq!(found("8:pids:/elsewhere\n"), None);
        assert_eq!(
            found("0::/a.service/difc.monitor\n"),
            found("0::/a.service\n")
        );

        let twice =
            format!("{mounts}32 25 0:27 /other /host\\040pids rw - cgroup cgroup rw,pids\n");
        let home = Home::parse("8:pids:/pod\n", &twice).unwrap();
        assert_eq!(
            home.mounts,
            ["/sys/fs/cgroup/pids", "/host pids"].map(Path::new)
        );
    }

    #[test]
    fn only_a_unit_that_systemd_has_marked_is_delegated() {
        let root = tempfile::tempdir().unwrap();
        let is_delegated = |path: &str| {
            let folder = root.path().join(path);
            fs::create_dir_all(&folder).unwrap();
            Home {
                mounts: Vec::new(),
                folder,
                is_unified: true,
            }
            .check_delegation()
            .is_ok()
        };
        assert!(is_delegated("made-by-hand"));
        assert!(!is_delegated("user@1.service"));
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(
            root.path().join("user@1.service"),
            "user.delegate",
            b"1",
            flags,
        )
        .unwrap();
        assert!(is_delegated("user@1.service"));
        assert!(is_delegated("user@1.service/part"));
        assert!(!is_delegated("user@1.service/app.slice/terminal.scope"));
    }
}
