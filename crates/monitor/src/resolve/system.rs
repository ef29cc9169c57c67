//! The `system` set: what programs read without saying so.

use std::path::Path;
use std::sync::Arc;

use super::Place;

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

/// What runtimes size their threads and heaps by. No process can write to these.
const MACHINE: &str = "
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/version
    /proc/filesystems /proc/cgroups /proc/sys/vm/overcommit_memory /proc/sys/net/core/somaxconn
    /proc/sys/kernel/osrelease /proc/sys/kernel/ngroups_max /proc/sys/kernel/random/uuid
    /sys/devices/system/cpu /sys/kernel/mm/transparent_hugepage
    /sys/fs/cgroup/cpu.max /sys/fs/cgroup/memory.max /dev/random /dev/urandom";

/// Devices that forget what is written to them.
const SINKS: &str = "/dev/null /dev/zero /dev/full";

/// The members of the set that this machine has.
#[derive(Debug, Default)]
pub(crate) struct System {
    pub readable: Vec<Arc<Place>>,
    pub sinks: Vec<Arc<Place>>,
}

impl System {
    pub(super) fn find() -> Self {
        let software = PREFIXES.iter().flat_map(|prefix| {
            SOFTWARE
                .split(' ')
                .map(move |name| Path::new(prefix).join(name))
        });
        let (versioned, exact): (Vec<&str>, Vec<&str>) = CONFIGURATION
            .split_whitespace()
            .partition(|name| name.ends_with('*'));
        let etc = std::fs::read_dir("/etc")
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| {
                let name = entry.file_name();
                let matches = |stem: &&str| {
                    name.as_encoded_bytes()
                        .starts_with(stem.trim_end_matches('*').as_bytes())
                };
                versioned.iter().any(matches)
            });
        let mut readable: Vec<Arc<Place>> = software
            .chain(exact.iter().map(|name| Path::new("/etc").join(name)))
            .chain(etc.map(|entry| entry.path()))
            .chain(MACHINE.split_whitespace().map(Into::into))
            .filter_map(|path| public(&path))
            .collect();
        // By bytes, which is much faster than by components. It may leave in a redundant path.
        readable.sort_by(|a, b| a.real.as_os_str().cmp(b.real.as_os_str()));
        readable.dedup_by(|inner, outer| inner.real.starts_with(&outer.real));
        Self {
            readable,
            sinks: SINKS
                .split(' ')
                .filter_map(|path| public(Path::new(path)))
                .collect(),
        }
    }

    pub(super) fn covers(&self, real: &Path) -> bool {
        self.readable
            .iter()
            .any(|place| real.starts_with(&place.real))
    }
}

/// A guest of root's could read what the administrator has made private.
fn public(path: &Path) -> Option<Arc<Place>> {
    Place::open(path)
        .ok()
        .filter(Place::is_public)
        .map(Arc::new)
}
