//! Writes the steps that put a view's mounts together. That happens on a tmpfs over /proc, which no grant needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY, S_IFDIR, S_IFREG};

use crate::sys::script::{Op, Script, Slot};

pub(super) const SKELETON: &str = "/proc/skeleton";
/// Where the view is, until it becomes the root.
pub(super) const ROOT: &str = "/proc/root";
/// An empty folder of the stage.
pub(super) const SPARE: &str = "/proc/spare";

pub(super) const WRITABLE: u64 = MOUNT_ATTR_NOSUID;
pub(super) const READ_ONLY: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY;
pub(super) const INERT: u64 = READ_ONLY | MOUNT_ATTR_NODEV;

/// The mode of what stands for a hidden file of this type. A folder can be passed, to a grant beneath it.
pub(super) fn hidden(kind: u32) -> u32 {
    if kind == S_IFDIR {
        S_IFDIR | 0o111
    } else {
        S_IFREG
    }
}

/// An absolute `path` beneath `base`.
pub(super) fn within(base: impl AsRef<Path>, path: &Path) -> PathBuf {
    base.as_ref()
        .components()
        .chain(path.components().skip(1))
        .collect()
}

#[derive(Debug)]
enum Node {
    Plain(u32),
    Link(PathBuf),
}

/// What the skeleton holds. Of two things at one path, the first counts.
#[derive(Debug, Default)]
pub(super) struct Skeleton(BTreeMap<PathBuf, Node>);

impl Skeleton {
    pub(super) fn add(&mut self, path: impl AsRef<Path>, mode: u32) {
        self.insert(path.as_ref(), Node::Plain(mode));
    }

    pub(super) fn add_folder(&mut self, path: impl AsRef<Path>) {
        self.add(path, S_IFDIR | 0o755);
    }

    pub(super) fn add_link(&mut self, path: impl AsRef<Path>, target: impl Into<PathBuf>) {
        self.insert(path.as_ref(), Node::Link(target.into()));
    }

    pub(super) fn make_read_only(&mut self, path: &Path) {
        if let Some(Node::Plain(mode)) = self.0.get_mut(path) {
            *mode &= !0o222;
        }
    }

    fn insert(&mut self, path: &Path, node: Node) {
        if !self.0.contains_key(path) {
            path.parent()
                .into_iter()
                .for_each(|folder| self.add_folder(folder));
            self.0.insert(path.into(), node);
        }
    }
}

impl Script {
    /// Mounts the stage, which holds at most `bytes`, and makes the skeleton on it.
    pub(super) fn stage(&mut self, skeleton: &Skeleton, bytes: Option<u64>) {
        self.mount("", "/", libc::MS_REC | libc::MS_PRIVATE, "");
        let options = bytes.map(|bytes| {
            format!(
                "size={bytes},nr_inodes={}",
                skeleton.0.len() as u64 + super::usage::files_in(bytes)
            )
        });
        self.mount(
            "tmpfs",
            "/proc",
            libc::MS_NOSUID | libc::MS_NODEV,
            &options.unwrap_or_default(),
        );
        for folder in [ROOT, SPARE] {
            let path = self.text(folder);
            self.push(Op::Make {
                path,
                mode: S_IFDIR,
            });
        }
        // Nothing is made through a link, which would lead off the stage.
        let mut last_link = None::<&Path>;
        for (real, node) in &skeleton.0 {
            if last_link.is_some_and(|link| real.starts_with(link)) {
                continue;
            }
            let path = self.text(within(SKELETON, real));
            let op = match node {
                Node::Plain(mode) => Op::Make { path, mode: *mode },
                Node::Link(target) => {
                    last_link = Some(real);
                    Op::Link {
                        path,
                        target: self.text(target),
                    }
                }
            };
            self.push(op);
        }
    }

    pub(super) fn mount(&mut self, kind: &str, path: impl AsRef<Path>, flags: u64, options: &str) {
        let op = Op::Mount {
            kind: self.text(kind),
            path: self.text(path.as_ref()),
            flags,
            options: self.text(options),
        };
        self.push(op);
    }

    pub(super) fn clone_mounts(
        &mut self,
        path: impl AsRef<Path>,
        identity: Option<(u64, u64)>,
        attributes: u64,
    ) {
        let path = self.text(path.as_ref());
        self.push(Op::Clone {
            path,
            identity,
            attributes,
        });
    }

    pub(super) fn attach(&mut self, path: impl AsRef<Path>) {
        let path = self.text(path.as_ref());
        self.push(Op::Attach { path });
    }

    pub(super) fn bind(
        &mut self,
        source: impl AsRef<Path>,
        target: impl AsRef<Path>,
        attributes: u64,
    ) {
        self.clone_mounts(source, None, attributes);
        self.attach(target);
    }

    /// Keeps `folders`, which lie in the mount `base` of the view at `root`, from being renamed.
    ///
    /// The kernel refuses to rename a folder on which anything in the namespace is mounted, even by way of
    /// another mount of it. So these mounts go on a copy of `base` in the `vault`, which the instance cannot
    /// enter. In the view itself they would make every rename into or out of such a folder fail.
    pub(super) fn pin(
        &mut self,
        root: &str,
        base: &Path,
        folders: &BTreeSet<PathBuf>,
        vault: &Path,
    ) {
        let (copy, empty) = (
            within(root, vault).join("copy"),
            within(root, vault).join("empty"),
        );
        self.bind(within(root, base), &copy, INERT);
        for folder in folders
            .iter()
            .rev()
            .flat_map(|folder| folder.strip_prefix(base))
        {
            self.bind(&empty, copy.join(folder), INERT);
        }
        self.bind(&empty, &copy, INERT);
    }

    pub(super) fn allow(&mut self, path: impl AsRef<Path>, rights: u64) {
        let path = self.text(path.as_ref());
        self.push(Op::Allow { path, rights });
    }

    /// The user and the group keep their ids, and all others have none.
    pub(super) fn map_ids(&mut self) {
        let (user, group) = (nix::unistd::geteuid(), nix::unistd::getegid());
        self.write("/proc/self/setgroups", "deny");
        self.write("/proc/self/uid_map", &format!("{user} {user} 1"));
        self.write("/proc/self/gid_map", &format!("{group} {group} 1"));
    }

    pub(super) fn open_low_ports(&mut self) {
        self.write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    }

    fn write(&mut self, path: &str, content: &str) {
        let op = Op::Write {
            path: self.text(path),
            content: self.text(content),
        };
        self.push(op);
    }

    pub(super) fn open(&mut self, path: impl AsRef<Path>, flags: i32) -> Slot {
        let path = self.text(path.as_ref());
        self.push_opening(|slot| Op::Open { path, flags, slot })
    }

    pub(super) fn enter(&mut self, folder: impl AsRef<Path>) {
        let folder = self.text(folder.as_ref());
        self.push(Op::Enter(folder));
    }

    /// What the step that failed was to do, to follow "cannot".
    pub(crate) fn failed_to(&self) -> Option<String> {
        let shown = |text| {
            let path = self.read(text);
            let rest = [SKELETON, ROOT]
                .iter()
                .find_map(|base| path.strip_prefix(base));
            format!(
                "`{}`",
                rest.map_or(&*path, |rest| if rest.is_empty() { "/" } else { rest })
            )
        };
        Some(match self.failed()?.0 {
            Op::Write { path, .. } => format!("write {}", shown(path)),
            Op::Mount { kind, .. } if kind.length > 1 => {
                format!("mount a {} file system", self.read(kind))
            }
            Op::Make { path, .. } | Op::Link { path, .. } => format!("make {}", shown(path)),
            Op::Clone { path, .. } | Op::Attach { path } | Op::Replace { name: path, .. } => {
                format!("mount {}", shown(path))
            }
            Op::Allow { path, .. } | Op::Open { path, .. } => format!("open {}", shown(path)),
            Op::Enter(path) => format!("enter {}", shown(path)),
            Op::Netlink(_) | Op::Socket { .. } | Op::Bind { .. } => {
                "set up a loopback interface".into()
            }
            Op::Join(_) | Op::UnshareMounts | Op::Mount { .. } | Op::Pivot => {
                "change its mounts".into()
            }
        })
    }
}
