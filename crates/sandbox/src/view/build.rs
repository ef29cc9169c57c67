//! From a domain's grants to the script that builds one instance's view.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_core::labels::Direction;
use difc_core::net::DNS_PORT;
use difc_core::spec::{self, Domain, MASKED_PROC, Own, Resource, Spec};
use libc::{MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, S_IFDIR, S_IFREG};
use nix::errno::Errno;

use nix::unistd::{AccessFlags, eaccess};

use super::follow::Followed;
use super::handles::Handles;
use super::interface;
use super::layout::{Layout, Mount, Shows};
use super::live::View;
use super::stage::{self, INERT, READ_ONLY, ROOT, SKELETON, SPARE, Skeleton, WRITABLE, within};
use super::usage::IPC_TABLES;
use crate::confine::ruleset::Access;
use crate::files::{FileTree, PathFd, current_path};
use crate::sys::script::{Op, Script, Slot};

/// Where a view has the launcher's terminal.
pub(crate) const CONSOLE: &str = "/dev/console";

/// What one instance's view is made from.
#[derive(Debug)]
pub(crate) struct Contents<'a> {
    pub spec: &'a Spec,
    pub domain: &'a Domain,
    pub system: &'a [FileTree],
    pub readable: &'a [FileTree],
    pub writable: &'a [FileTree],
    pub devices: Vec<Arc<PathFd>>,
    pub terminal: Option<PathFd>,
    /// The real paths of the Unix sockets that it is granted.
    pub sockets: Vec<&'a Path>,
    pub scratch: Option<&'a Path>,
    pub cwd: &'a Path,
    /// The most that its own folders hold.
    pub bytes: Option<u64>,
    /// Whether a meter has to count its System V objects.
    pub meters_memory: bool,
    /// Whether the monitor answers its name look-ups.
    pub resolves: bool,
    /// Whether the monitor has to make sockets in it.
    pub routes_sockets: bool,
    /// See [`Spec::forbids_fifos`].
    pub forbids_fifos: bool,
}

/// A view that has not been built yet.
#[derive(Debug)]
pub(crate) struct Draft {
    pub script: Script,
    /// Whether a rule on the skeleton lets it read all that it sees.
    pub reads_all: bool,
    followed: Followed,
    unwatchable: BTreeSet<PathBuf>,
    mounts: Slot,
    skeleton: Slot,
    root: Slot,
    network: Option<Slot>,
    name_server: Option<Slot>,
    ipc_tables: Vec<Slot>,
}

impl Contents<'_> {
    fn has(&self, own: Own) -> bool {
        self.domain.has(&Resource::Own(own))
    }

    fn layout(&self) -> Layout {
        let mut layout = Layout::default();
        for (trees, is_system) in [(self.system, true), (self.readable, false)] {
            let current = trees
                .iter()
                .filter_map(|tree| self.current(tree, is_system));
            current.for_each(|tree| layout.add_grant(&tree, Shows::Readable));
        }
        self.writable
            .iter()
            .for_each(|tree| layout.add_grant(tree, Shows::Writable));
        for device in &self.devices {
            layout.add_grant(&FileTree::new(device, &Default::default()), Shows::Readable);
        }
        self.domain
            .own_folders()
            .for_each(|folder| layout.add_own(folder));
        layout
    }

    /// A grant for reading, on the file that has taken its place since the launch if that may be followed.
    fn current(&self, tree: &FileTree, is_system: bool) -> Option<FileTree> {
        let mut tree = tree.clone();
        if !tree.root.is_in_place() && !tree.root.real.starts_with("/proc") {
            let new = Followed::successor(&tree.root).filter(|_| self.may_follow(&tree.root));
            // A member of the system set goes with its package.
            tree.root = new
                .map(Arc::new)
                .or_else(|| (!is_system).then_some(tree.root))?;
        }
        Some(tree)
    }

    fn may_follow(&self, file: &PathFd) -> bool {
        file.is_file() && self.spec.replacers(&file.real).next().is_none()
    }

    /// What the skeleton has besides the places of mounts.
    fn furnish(&self, skeleton: &mut Skeleton) {
        for link in self.domain.view.iter().flat_map(|view| &view.links) {
            if let (Ok(target), false) = (link.read_link(), link.starts_with("/proc")) {
                skeleton.add_link(link, target);
            }
        }
        let streams = [
            ("stdin", "/0"),
            ("stdout", "/1"),
            ("stderr", "/2"),
            ("fd", ""),
        ];
        for (name, number) in streams {
            skeleton.add_link(
                Path::new("/dev").join(name),
                format!("/proc/self/fd{number}"),
            );
        }
        if self.has(Own::Terminals) {
            skeleton.add_folder("/dev/pts");
            skeleton.add_link("/dev/ptmx", "pts/ptmx");
        }
        let sockets = self.sockets.iter().filter_map(|socket| socket.parent());
        sockets
            .chain(self.scratch)
            .chain([self.cwd, Path::new("/proc")])
            .for_each(|folder| skeleton.add_folder(folder));
        self.domain
            .own_folders()
            .for_each(|folder| skeleton.add_folder(folder));
        // Or a result that is written there would vanish with the view, and no error would say so.
        let is_meant = |folder: &Path| {
            self.domain.own_folders().any(|own| own == folder)
                || self
                    .sockets
                    .iter()
                    .any(|socket| socket.parent() == Some(folder))
        };
        let is_in_own =
            |folder: &Path| self.domain.own_folders().any(|own| folder.starts_with(own));
        self.cwd
            .ancestors()
            .filter(|folder| is_in_own(folder) && !is_meant(folder))
            .for_each(|folder| skeleton.make_read_only(folder));
        skeleton.add(CONSOLE, S_IFREG);
        skeleton.add("/proc/masked", S_IFREG);
    }

    /// # Errors
    /// If it needs a folder of the skeleton, and real folders cover all of that.
    pub(crate) fn draft(&self) -> Result<Draft, &'static str> {
        let mounts = self.layout().mounts();
        let is_skeleton = |path: &Path| {
            mounts
                .iter()
                .rfind(|mount| path.starts_with(&mount.path))
                .is_some_and(|mount| !mount.is_real())
        };
        let annex = ["/dev/.difc", "/.difc"]
            .map(Path::new)
            .into_iter()
            .find(|path| is_skeleton(path));
        let annex = || {
            annex.ok_or("a view with both / and /dev cannot have `except`, `read_only`, or a pipe that is only read")
        };
        let vault = || annex().map(|annex| annex.join("vault"));
        let moved = |index: usize| annex().map(|annex| annex.join(index.to_string()));

        let mut skeleton = Skeleton::default();
        ["/", "/dev"]
            .iter()
            .for_each(|folder| skeleton.add_folder(folder));
        for (index, mount) in mounts.iter().enumerate() {
            if !mount.pins.is_empty() {
                skeleton.add(vault()?, S_IFDIR);
                ["copy", "empty"].iter().try_for_each(|name| {
                    vault().map(|vault| skeleton.add_folder(vault.join(name)))
                })?;
            }
            if mount.must_move() {
                skeleton.add(moved(index)?, S_IFREG);
                skeleton.add_link(&mount.path, moved(index)?);
            } else if mount.shows == Shows::Own {
                skeleton.add(&mount.path, S_IFDIR | 0o700);
            } else if mount.shows == Shows::Nothing
                || mount.parent.is_some_and(|parent| !mounts[parent].is_real())
            {
                skeleton.add(&mount.path, stage::hidden(mount.kind));
            }
        }
        self.furnish(&mut skeleton);

        let mut script = Script::default();
        script.map_ids();
        let namespace = script.open("/proc/self/ns/mnt", libc::O_RDONLY);
        let network = self
            .routes_sockets
            .then(|| script.open("/proc/self/ns/net", libc::O_RDONLY));
        let name_server = self.loopback(&mut script);
        let tables = IPC_TABLES
            .iter()
            .filter(|(path, _)| self.meters_memory && Path::new(path).exists());
        let ipc_tables = tables
            .map(|(path, _)| script.open(path, libc::O_RDONLY))
            .collect();
        script.stage(&skeleton, self.bytes);
        for (index, mount) in mounts.iter().enumerate() {
            let here = within(ROOT, &mount.path);
            clone_source(&mut script, mount);
            if !mount.must_move() {
                script.attach(&here);
            } else {
                script.attach(within(ROOT, &moved(index)?));
                if mount.parent.is_some_and(|parent| mounts[parent].is_real()) {
                    script.bind(within(SKELETON, &mount.path), &here, INERT);
                }
            }
            if mount.shows == Shows::Own {
                // The grants beneath it inherit this rule.
                let is_above_a_grant = mounts.iter().any(|other| {
                    other.shows == Shows::Writable && other.path.starts_with(&mount.path)
                });
                let access = if self.forbids_fifos && is_above_a_grant {
                    Access::WriteButFifos
                } else {
                    Access::Write
                };
                script.allow(&here, access.rights());
            }
            if !mount.pins.is_empty() {
                script.pin(ROOT, &mount.path, &mount.pins, &vault()?);
            }
        }
        if let Some(scratch) = self.scratch {
            script.bind(scratch, within(ROOT, scratch), WRITABLE);
        }
        if let Some(terminal) = &self.terminal {
            script.clone_mounts(&terminal.real, Some(terminal.identity()), READ_ONLY);
            script.attach(within(ROOT, Path::new(CONSOLE)));
        }
        self.file_systems(&mut script);
        let reads_all = self.has(Own::Proc) && !mounts[0].is_real();
        if reads_all {
            script.allow(SKELETON, Access::Read.rights());
        }
        let (skeleton, root) = (
            script.open(SKELETON, libc::O_PATH),
            script.open(ROOT, libc::O_PATH),
        );
        script.enter(ROOT);
        script.push(Op::Pivot);
        script.enter(self.cwd);

        let sockets = self
            .sockets
            .iter()
            .filter(|socket| is_skeleton(socket))
            .map(PathBuf::from);
        let is_written = |path: &Path| {
            let folded = self.spec.folders.fold(path);
            (0..self.spec.domains.len()).any(|writer| {
                self.spec
                    .grants_for(writer, spec::Access::File(&folded, Direction::Out))
                    .next()
                    .is_some()
            })
        };
        let hidden = mounts
            .iter()
            .filter(|mount| mount.is_cover && !mount.is_real() && is_written(&mount.path));
        let unwatchable = hidden
            .filter_map(|mount| mount.path.parent())
            .map(PathBuf::from)
            .collect();
        let followed = Followed::new(
            &mounts,
            |file| self.may_follow(file),
            BTreeSet::from_iter(sockets),
            vault().ok(),
        );
        Ok(Draft {
            script,
            reads_all,
            unwatchable,
            followed,
            mounts: namespace,
            skeleton,
            root,
            network,
            name_server,
            ipc_tables,
        })
    }

    /// Gives the socket on which look-ups arrive, if they do.
    fn loopback(&self, script: &mut Script) -> Option<Slot> {
        (self.has(Own::Loopback) || self.resolves).then_some(())?;
        script.open_low_ports();
        let requests = script.bytes(&interface::requests(self.resolves));
        script.push(Op::Netlink(requests));
        let socket = |slot| Op::Socket {
            family: libc::AF_INET,
            kind: libc::SOCK_DGRAM,
            port: Some(DNS_PORT),
            slot,
        };
        self.resolves.then(|| script.push_opening(socket))
    }

    fn file_systems(&self, script: &mut Script) {
        let (proc, terminals) = (
            Path::new(ROOT).join("proc"),
            Path::new(ROOT).join("dev/pts"),
        );
        // Read-only, since root could change the mode of an entry for the whole machine. Process 1 has
        // the host's memory, and so its command line, and is hidden since Landlock keeps tracers from it.
        script.mount(
            "proc",
            &proc,
            MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC,
            "hidepid=ptraceable",
        );
        if self.has(Own::Proc) {
            script.allow(&proc, Access::Read.rights());
            let is_readable =
                |name: &&&str| eaccess(&Path::new("/proc").join(name), AccessFlags::R_OK).is_ok();
            for name in MASKED_PROC.iter().filter(is_readable) {
                script.bind(
                    Path::new(SKELETON).join("proc/masked"),
                    proc.join(name),
                    INERT,
                );
            }
        }
        if self.has(Own::Terminals) {
            script.mount(
                "devpts",
                &terminals,
                MS_NOSUID | MS_NOEXEC,
                "ptmxmode=0666,mode=0620",
            );
            script.allow(&terminals, Access::Write.rights());
        }
        // `mq_open` needs a rule on this file system, wherever that is mounted.
        if self.has(Own::Ipc) && Path::new("/proc/sys/fs/mqueue").exists() {
            script.mount("mqueue", SPARE, 0, "");
            script.allow(SPARE, Access::Write.rights());
        }
    }
}

fn clone_source(script: &mut Script, mount: &Mount) {
    let attributes = match mount.shows {
        // A device can be written on a read-only mount, and its mode cannot be changed there.
        _ if matches!(mount.kind, libc::S_IFCHR | libc::S_IFBLK) => READ_ONLY,
        Shows::Own | Shows::Writable => WRITABLE,
        Shows::Readable if !mount.is_beneath_writable => READ_ONLY,
        Shows::Readable | Shows::Nothing => INERT,
    };
    match &mount.source {
        // A descriptor belongs to the old mounts, so the file is found again by where it is now.
        Some(file) => {
            let may_move = mount.shows == Shows::Writable || file.is_folder();
            let moved = (may_move && !file.is_in_place()).then(|| current_path(file.as_fd()).ok());
            script.clone_mounts(
                moved.flatten().as_ref().unwrap_or(&file.real),
                Some(file.identity()),
                attributes,
            );
        }
        None => script.clone_mounts(
            within(if mount.is_real() { ROOT } else { SKELETON }, &mount.path),
            None,
            attributes,
        ),
    }
}

impl Draft {
    /// Once the script has run, for the instance whose first process is `first`.
    pub(crate) fn built(self, first: OwnedFd) -> nix::Result<(View, Option<OwnedFd>)> {
        let take = |slot| self.script.take(slot).ok_or(Errno::EBADF);
        let skeleton = PathFd::of(take(self.skeleton)?, "/".into())?;
        let (network, name_server) = (
            self.network.map(take).transpose()?,
            self.name_server.map(take).transpose()?,
        );
        let handles = Handles {
            mounts: take(self.mounts)?,
            root: take(self.root)?,
            skeleton,
            network,
            first,
            ipc_tables: self
                .ipc_tables
                .iter()
                .copied()
                .map(take)
                .collect::<Result<_, _>>()?,
        };
        Ok((
            View::new(handles, self.followed, self.unwatchable),
            name_server,
        ))
    }
}
