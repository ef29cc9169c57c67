//! The `system` set: what programs read without saying so.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use difc_core::spec::Spec;
use difc_policy::Resolved;

use super::inputs::Input;
use super::ld_cache::{self, LOADER_CACHE};
use super::quota::Quota;
use difc_sandbox::files::{PathFd, walk};

/// Under each of [`PREFIXES`].
const SOFTWARE: &str = "bin sbin lib lib32 lib64 libx32 libexec share include go";
const PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];

/// Under /etc. Nothing that commonly holds a password, token or key, such as `ssl/private`,
/// `pip.conf` and `npmrc`. A final `*` stands for a version.
const CONFIGURATION: &str = "
    ld.so.cache ld.so.preload ld-musl-* os-release debian_version lsb-release
    localtime timezone locale.alias locale.conf terminfo inputrc fonts mime.types magic
    passwd group nsswitch.conf shells profile profile.d bash.bashrc gitconfig gitattributes
    hosts hostname host.conf resolv.conf gai.conf networks protocols services
    ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates gnutls crypto-policies
    pki/ca-trust pki/java pki/tls/certs pki/tls/openssl.cnf
    java* python* perl wgetrc vim manpath.config";

/// The same, for the programs that a script or a build is likely to run. A policy that labels one,
/// writes it or makes a claim about it takes it out of the set.
const PACKAGES: &str = "
    php/*/cli php/*/mods-available php.ini php.d R lua tcltk mono/config erlang octave.conf
    ocamlfind.conf ocamlfind.conf.d matplotlibrc maven/m2.conf maven/logging ant.conf clang gdb
    ImageMagick* ghostscript groff texmf papersize libpaper.d xml sgml asciidoc highlight libreoffice
    zsh zshenv zshrc fish csh.cshrc csh.login emacs nanorc screenrc tmux.conf DIR_COLORS
    gtk-* glvnd vulkan OpenCL drirc alsa asound.conf mailcap magic.mime xattr.conf default/locale
    ld.so.conf ld.so.conf.d login.defs rpc netconfig ethertypes iproute2 gcrypt odbcinst.ini
    ssh/ssh_config ssh/ssh_config.d ssh/ssh_known_hosts dpkg/dpkg.cfg dpkg/dpkg.cfg.d dpkg/origins
    rpm/macros* postgresql-common/user_clusters";

/// What runtimes size their threads and heaps by. No process can write to these.
const MACHINE: &str = "
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/version
    /proc/filesystems /proc/cgroups /proc/sys/vm/overcommit_memory /proc/sys/net/core/somaxconn
    /proc/sys/kernel/osrelease /proc/sys/kernel/ngroups_max /proc/sys/kernel/random/uuid
    /sys/devices/system/cpu /sys/kernel/mm/transparent_hugepage
    /sys/fs/cgroup/cpu.max /sys/fs/cgroup/memory.max /dev/random /dev/urandom";

/// Folders of symbolic links, and single links, which take no right to follow but have to exist in a view.
const WAYS: [&str; 1] = ["/etc/alternatives"];
const LINKS: [&str; 3] = ["/etc/mtab", "/var/run", "/var/lock"];

const RESOLV_CONF: &str = "/etc/resolv.conf";

/// File times come from a clock that ticks at least this often.
const TICK: Duration = Duration::from_millis(10);

/// The members of the set that this machine has.
#[derive(Debug, Default)]
pub(crate) struct System {
    pub readable: Vec<Arc<PathFd>>,
    /// What is in those, and not everyone may read. A guest of root's could read it otherwise.
    pub private: Vec<PathBuf>,
    /// The symbolic links by which programs name those, if a view is to have them.
    pub links: Vec<PathBuf>,
    /// What difc's cgroups allow.
    pub quota: Quota,
    /// The names in /etc.
    pub(super) etc: BTreeSet<String>,
    /// The libraries in the loader's cache that are in none of the usual folders.
    pub(super) cached_elsewhere: Vec<PathBuf>,
    /// The real paths for which the policy has another use.
    withheld: Vec<PathBuf>,
    /// Each member, by the path that names it. Their ways leave out the links.
    pub members: Vec<Input>,
    /// The few paths at which a replacement of any member shows.
    pub watched: Vec<Input>,
}

impl System {
    pub(super) fn find(withheld: Vec<PathBuf>, for_views: bool) -> Self {
        let mut watched = vec![etc()];
        let cache = ld_cache::read_cache();
        let is_usual = |path: &&Path| {
            let bytes = path.as_os_str().as_encoded_bytes();
            ["/lib/", "/usr/lib/", "/lib32/", "/lib64/"]
                .iter()
                .any(|root| bytes.starts_with(root.as_bytes()))
        };
        let mut set = Self {
            quota: Quota::find(),
            etc: names_in(Path::new("/etc")),
            cached_elsewhere: ld_cache::cached(&cache)
                .filter(|library| !is_usual(library))
                .map(Into::into)
                .collect(),
            withheld,
            ..Self::default()
        };
        let software = PREFIXES.iter().flat_map(|prefix| {
            SOFTWARE
                .split(' ')
                .map(move |name| Path::new(prefix).join(name))
        });
        let always = software
            .chain(set.in_etc(CONFIGURATION))
            .chain(MACHINE.split_whitespace().map(Into::into));
        let (mut links, mut members) = (Vec::new(), Vec::new());
        let mut public = |path: &Path| {
            let place = public(path)?;
            members.push(Input::new(
                path.into(),
                Resolved::new(&place.real, Vec::new()),
                Some(&place),
                false,
            ));
            // A file that lies directly in /etc cannot be replaced without a change to /etc.
            let is_in_etc = place.real == path && path.parent() == Some(Path::new("/etc"));
            if place.is_file()
                && path.starts_with("/etc")
                && !is_in_etc
                && !place.real.starts_with("/usr")
            {
                watched.extend(members.last().cloned());
            }
            if for_views && place.real != path {
                links.extend(walk(path).1);
            }
            Some(place)
        };
        let ways = WAYS.iter().filter(|_| for_views).map(PathBuf::from);
        set.readable = always
            .chain(ways)
            .filter_map(|path| public(&path))
            .collect();
        set.cached_elsewhere.retain(|library| {
            !set.readable
                .iter()
                .any(|place| library.starts_with(&place.real))
        });
        let more = set
            .in_etc(PACKAGES)
            .into_iter()
            .chain(set.cached_elsewhere.iter().cloned())
            .chain(set.quota.files.iter().cloned());
        let more = Vec::from_iter(
            more.filter_map(|path| public(&path))
                .filter(|place| !set.withholds(&place.real)),
        );
        links.extend(LINKS.iter().filter(|_| for_views).map(PathBuf::from));
        // This link often leads to a file that appears later in the boot.
        if members
            .iter()
            .all(|member| member.named != Path::new(RESOLV_CONF))
            && !Path::new(RESOLV_CONF).exists()
        {
            watched.push(Input::new(
                RESOLV_CONF.into(),
                Resolved::new(RESOLV_CONF, Vec::new()),
                None,
                false,
            ));
        }
        (set.links, set.members, set.watched) = (links, members, watched);
        let readable = &mut set.readable;
        readable.extend(more);
        // By bytes, which is much faster than by components. It may leave in a redundant path.
        readable.sort_by(|a, b| a.real.as_os_str().cmp(b.real.as_os_str()));
        readable.dedup_by(|inner, outer| inner.real.starts_with(&outer.real));
        // The certificates are many, and public by their nature.
        let is_settings = |place: &&Arc<PathFd>| {
            place.is_folder() && place.real.starts_with("/etc") && !place.real.ends_with("certs")
        };
        for folder in readable
            .iter()
            .filter(is_settings)
            .filter(|_| nix::unistd::geteuid().is_root())
        {
            find_private(&folder.real, &mut set.private);
        }
        set
    }

    /// Checks that no domain could have had a hand in what this has and `old` has not.
    pub(super) fn may_follow(&self, old: &Self, spec: &Spec) -> Result<(), String> {
        let mut new = self
            .members
            .iter()
            .filter(|member| !old.members.contains(member));
        new.try_for_each(|member| member.may_follow(spec))?;
        // Whoever writes the loader's cache chooses the libraries.
        let cache = Input::new(
            LOADER_CACHE.into(),
            super::walk(Path::new(LOADER_CACHE)),
            None,
            true,
        );
        cache
            .distrust(spec)
            .filter(|_| self.cached_elsewhere != old.cached_elsewhere)
            .map_or(Ok(()), Err)
    }

    /// Takes the descriptors of `old` for what has not changed, so that each is held once.
    pub(super) fn share_with(&mut self, old: &Self) {
        for place in &mut self.readable {
            let is_same = |other: &&Arc<PathFd>| {
                other.identity() == place.identity() && other.real == place.real
            };
            if let Some(same) = old.readable.iter().find(is_same) {
                *place = Arc::clone(same);
            }
        }
    }

    /// The paths in /etc that a list names, as far as their first part exists.
    fn in_etc(&self, list: &str) -> Vec<PathBuf> {
        let matching = |names: &BTreeSet<String>, part: &str| match part.strip_suffix('*') {
            Some(stem) => {
                Vec::from_iter(names.iter().filter(|name| name.starts_with(stem)).cloned())
            }
            None => Vec::from_iter(names.get(part).cloned()),
        };
        let mut all = Vec::new();
        for mut parts in list.split_whitespace().map(|entry| entry.split('/')) {
            let first = matching(&self.etc, parts.next().unwrap_or_default());
            let first = Vec::from_iter(first.iter().map(|name| Path::new("/etc").join(name)));
            all.extend(parts.fold(first, |folders, part| {
                let beneath = |folder: &PathBuf| match part.ends_with('*') {
                    true => matching(&names_in(folder), part)
                        .iter()
                        .map(|name| folder.join(name))
                        .collect(),
                    false => vec![folder.join(part)],
                };
                folders.iter().flat_map(beneath).collect()
            }));
        }
        all
    }

    pub(super) fn withholds(&self, real: &Path) -> bool {
        self.withheld
            .iter()
            .any(|withheld| real.starts_with(withheld) || withheld.starts_with(real))
    }

    pub(crate) fn covers(&self, real: &Path) -> bool {
        self.readable
            .iter()
            .any(|place| real.starts_with(&place.real))
    }
}

/// /etc as it is now. If it has only just changed, a second change might leave its time as it is, so it counts as changed.
fn etc() -> Input {
    let is_settled = |etc: &PathFd| {
        let changed = Duration::new(
            etc.stat().st_ctime.unsigned_abs(),
            etc.stat().st_ctime_nsec.try_into().unwrap_or(0),
        );
        UNIX_EPOCH
            .elapsed()
            .is_ok_and(|now| now.abs_diff(changed) > TICK)
    };
    let found = PathFd::open(Path::new("/etc")).ok().filter(is_settled);
    Input::new(
        "/etc".into(),
        Resolved::new("/etc", Vec::new()),
        found.as_ref(),
        true,
    )
}

fn names_in(folder: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

fn public(path: &Path) -> Option<Arc<PathFd>> {
    PathFd::open(path)
        .ok()
        .filter(PathFd::is_public)
        .map(Arc::new)
}

fn find_private(folder: &Path, found: &mut Vec<PathBuf>) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
        match entry.metadata() {
            Ok(file) if file.mode() & libc::S_IROTH == 0 => found.push(entry.path()),
            Ok(file) if file.is_dir() => find_private(&entry.path(), found),
            _ => {}
        }
    }
}
