//! A cgroup for one instance, beneath the monitor's own, which limits its processes.
//!
//! Nothing else can: RLIMIT_NPROC counts all that the user runs, and does not bind root.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use difc_policy::{Analysis, Diagnostic, Domain, NamedPath, PathRole};

/// The child of a delegated cgroup to which its processes move.
const LEAF: &str = "difc.monitor";

/// The monitor's own cgroup, in the hierarchy that has the `pids` controller.
#[derive(Debug)]
pub(crate) struct Home {
    /// Every place where that hierarchy, or a part of it, is mounted.
    mounts: Vec<PathBuf>,
    pub folder: PathBuf,
    is_unified: bool,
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
        self.check_delegation()?;
        if !has("cgroup.controllers")? {
            return Err(io::Error::other(format!(
                "it has no `{controller}` controller"
            )));
        }
        if has("cgroup.subtree_control")? {
            return Ok(());
        }
        // First, so that nothing is moved in vain.
        let mut switch = control(&self.folder, "cgroup.subtree_control")?;
        // The root of the hierarchy has no type, and may have both processes and controllers.
        if self.folder.join("cgroup.type").exists() {
            self.vacate()?;
        }
        switch.write_all(format!("+{controller}").as_bytes())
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

/// Refuses a policy that limits processes by a cgroup, and lets any of its domains write to one.
pub(crate) fn guard(analysis: &Analysis) -> Result<(), Diagnostic> {
    let limit = |domain: &Domain| domain.limits.processes.filter(|most| **most > 1);
    let Some(most) = analysis.policy().domains.iter().find_map(limit) else {
        return Ok(());
    };
    // With none, the launch is refused for that.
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
            .at(most.span, "")
            .at(named.span, "this reaches the cgroups")),
    }
}

/// Dropping it removes it, which works once its processes are gone.
#[derive(Debug)]
pub(crate) struct Cgroup {
    folder: Folder,
    procs: File,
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
    pub(crate) fn new(home: &Home, processes: u32) -> io::Result<Self> {
        /// The kernel refuses a number above its ceiling on process ids.
        const MOST: u32 = 1 << 22;
        if home.is_unified {
            home.enable("pids")?;
        }
        let folder = Folder(nix::unistd::mkdtemp(&home.folder.join("difc.XXXXXX"))?);
        set(&folder.0, "pids.max", &processes.min(MOST).to_string())?;
        Ok(Self {
            procs: control(&folder.0, "cgroup.procs")?,
            folder,
        })
    }

    pub(crate) fn has_refused(&self) -> bool {
        let events = fs::read_to_string(self.folder.0.join("pids.events")).unwrap_or_default();
        events
            .lines()
            .any(|line| line.strip_prefix("max ").is_some_and(|count| count != "0"))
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
