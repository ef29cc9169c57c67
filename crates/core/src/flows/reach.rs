//! What a path or an address can be a way to, beyond what it names.

use std::path::{Component, Path, PathBuf};

use crate::labels::{Direction, Site};
use crate::net::{Address, Endpoint};
use crate::paths::{Subtree, is_in};
use crate::spec::{Domain, Files, Grant, Resource, Spec};

/// Devices that keep nothing of what is written to them.
const INERT: [&str; 5] = [
    "/dev/full",
    "/dev/null",
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
];
const TERMINALS: [&str; 3] = ["/dev/console", "/dev/pts", "/dev/tty"];
/// How the names under /dev start that reach whole disks.
const DISKS: [&str; 12] = [
    "block", "disk", "dm-", "hd", "loop", "mapper", "md", "mmcblk", "nvme", "sd", "vd", "xvd",
];

/// The far end of a link.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// All at or beneath a real path.
    Path(PathBuf),
    System,
    Net,
    /// One of the endpoints that the policy names.
    Site(usize),
    Terminal,
    Domain(usize),
    /// Every domain's entry in /proc.
    Processes,
    /// Every domain's scratch folder.
    Scratch,
}

/// Who is at the other end of a Unix socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SocketPeer {
    Domain,
    /// A server that the policy says is fit for the socket's labels.
    Labelled,
    /// The same for the label rules, though whoever labelled the folder may not have thought of it.
    InLabelledFolder,
    /// It counts as the network.
    Unknown,
}

impl Target {
    /// What access to a real path amounts to. The path itself comes first.
    pub fn of_path(real: &Path, scratch: Option<&Path>) -> Vec<Self> {
        if INERT.iter().any(|device| real == Path::new(device)) {
            return Vec::new();
        }
        let first_in = |folder: &str| match real.strip_prefix(folder).ok()?.components().next()? {
            Component::Normal(name) => name.to_str(),
            _ => None,
        };
        let is_disk = |name: &str| DISKS.iter().any(|disk| name.starts_with(disk));
        let is_process =
            |name: &str| name.ends_with("self") || name.bytes().all(|byte| byte.is_ascii_digit());
        let is_raw = real == Path::new("/dev") || first_in("/dev").is_some_and(is_disk);
        let covered = if is_raw { Path::new("/") } else { real };
        let overlaps =
            |other: &str| covered.starts_with(other) || Path::new(other).starts_with(covered);
        let implied = [
            (Self::Terminal, TERMINALS.into_iter().any(overlaps)),
            (
                Self::Processes,
                Path::new("/proc").starts_with(covered)
                    || first_in("/proc").is_some_and(is_process),
            ),
            (
                Self::Scratch,
                scratch.is_some_and(|base| base.starts_with(covered)),
            ),
        ];
        let implied = implied
            .into_iter()
            .filter_map(|(target, holds)| holds.then_some(target));
        std::iter::once(Self::Path(covered.into()))
            .chain(implied)
            .collect()
    }

    /// Whether `holes` take away all of a target that their grant would imply.
    pub(super) fn is_left_out(&self, holes: &[PathBuf], scratch: Option<&Path>) -> bool {
        let place = match self {
            Self::Terminal => Some(Path::new("/dev")),
            Self::Processes => Some(Path::new("/proc")),
            Self::Scratch => scratch,
            _ => None,
        };
        place.is_some_and(|place| is_in(holes, place))
    }
}

impl Subtree {
    /// Its holes, unless it keeps /dev and so reaches the disks that hold them.
    pub(crate) fn sure_holes(&self) -> &[PathBuf] {
        if self.covers(Path::new("/dev")) {
            &[]
        } else {
            &self.holes
        }
    }
}

impl Domain {
    /// The grant by which it could move any socket that it may write to the path `socket`.
    pub fn replacing(&self, socket: &Path) -> Option<&Grant> {
        let can_replace = |files: &Files| {
            let is_in_folder = socket
                .parent()
                .is_some_and(|folder| folder.starts_with(&files.tree.root));
            files.mode.moves(Direction::Out) && is_in_folder && !is_in(&files.sure_holes(), socket)
        };
        self.grants
            .iter()
            .find(|grant| matches!(&grant.resource, Resource::Files(files) if can_replace(files)))
    }

    /// Its `connect` and `listen` grants, each with whether it connects.
    pub fn addresses(&self) -> impl Iterator<Item = (&Address, bool)> {
        self.resources().filter_map(|resource| match resource {
            Resource::Connect(address) => Some((address, true)),
            Resource::Listen(address) => Some((address, false)),
            _ => None,
        })
    }
}

impl Spec {
    pub fn site(&self, endpoint: &Endpoint) -> Option<usize> {
        self.parties
            .sites
            .binary_search_by(|site| site.endpoint.cmp(endpoint))
            .ok()
    }

    /// What is known of the other end of the Unix socket at `real`, for the end that `connects` or not.
    pub fn socket_peer(&self, real: &Path, connects: bool) -> SocketPeer {
        let socket = Address::Unix(real.into());
        let is_other_end = |domain: &Domain| {
            domain
                .addresses()
                .any(|granted| granted == (&socket, !connects))
        };
        let can_replace = |domain: &Domain| domain.replacing(real).is_some();
        let zone = self.zones.cell(real);
        if self.domains.iter().any(is_other_end) && !self.domains.iter().any(can_replace) {
            SocketPeer::Domain
        } else if self.zones.path(zone) == real {
            SocketPeer::Labelled
        } else if zone != 0 || self.zone_labels[0] != Default::default() {
            SocketPeer::InLabelledFolder
        } else {
            SocketPeer::Unknown
        }
    }

    /// What a grant on `address` reaches: the address itself first, then each labelled endpoint
    /// that it may be another way to.
    pub fn reached(&self, address: &Address, connects: bool) -> Vec<Target> {
        let with_aliases = |first: Target, is_alias: &dyn Fn(&Endpoint) -> bool| {
            let sites = self.parties.sites.iter().enumerate();
            let aliases = sites.filter(|(_, site)| site.own.is_some() && is_alias(&site.endpoint));
            let aliases = aliases
                .map(|(site, _)| Target::Site(site))
                .filter(|target| *target != first);
            [first.clone()].into_iter().chain(aliases).collect()
        };
        match address {
            Address::Port(port) => with_aliases(Target::Net, &|other| other.ports().contains(port)),
            Address::Endpoint(endpoint) => with_aliases(
                self.site(endpoint).map_or(Target::Net, Target::Site),
                // Names that are not known yet could lead to any server that is not local.
                &|other| {
                    other.may_be(endpoint)
                        || endpoint.is_wildcard_name()
                            && other.shares_a_port(endpoint)
                            && !other.is_loopback()
                },
            ),
            Address::Unix(real) => {
                // Nothing says what the process at the other end does with the data.
                let is_known = self.socket_peer(real, connects) != SocketPeer::Unknown;
                let mut all = Target::of_path(real, self.scratch.as_deref());
                all.extend((!is_known).then_some(Target::Net));
                all
            }
        }
    }
}

impl super::Flows {
    /// The labelled endpoints that the proof takes a domain not to reach, though it has a grant
    /// with the same port. A name may turn out to lead to one, so the sandbox refuses their addresses.
    pub fn fenced_endpoints(&self, domain: usize) -> Vec<Endpoint> {
        let shares_port = |site: &Site| {
            let mut granted = self.domains[domain].addresses();
            let mut rules = self.domains[domain].http_rules();
            granted.any(|(address, _)| matches!(address, Address::Endpoint(own) if own.shares_a_port(&site.endpoint) || own.is_any_free_port()))
 || rules.any(|(_, rule)| rule.endpoint.shares_a_port(&site.endpoint))
        };
        let is_reached = |site: usize| {
            self.links
                .iter()
                .any(|link| link.domain == domain && link.target == Target::Site(site))
        };
        let sites = self.parties.sites.iter().enumerate();
        let fenced = sites
            .filter(|(index, site)| site.own.is_some() && shares_port(site) && !is_reached(*index));
        fenced.map(|(_, site)| site.endpoint.clone()).collect()
    }
}
