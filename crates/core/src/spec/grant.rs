//! Everything that a domain can be given.
//!
//! The proof (`flows::links`), `explain` ([`Resource::covers`]) and the sandbox each match on
//! [`Resource`] with no wildcard, so a new kind does not compile until all three know of it.

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use super::{Domain, HttpRule, MASKED_PROC, Own, Spec, Via};
use crate::labels::{Direction, Mode};
use crate::net::{Address, DNS_PORT};
use crate::origin::Span;
use crate::paths::{ParamPath, Subtree};

/// The entries of a process's folder in /proc that describe only that process. The whole folder
/// is too much: `net` lists every socket on the machine by a name that any domain can choose.
pub const OWN_PROC: [&CStr; 17] = [
    c"auxv",
    c"cgroup",
    c"cmdline",
    c"comm",
    c"coredump_filter",
    c"environ",
    c"fdinfo",
    c"io",
    c"limits",
    c"maps",
    c"mountinfo",
    c"mounts",
    c"oom_score_adj",
    c"smaps",
    c"stat",
    c"statm",
    c"status",
];

/// The folders beside those, whose names it can list, since that right reaches all beneath a folder.
const OWN_FOLDERS: [&str; 6] = ["attr", "fd", "map_files", "net", "ns", "task"];

/// Where a domain finds its [`Resource::NotifySocket`]. No file can ever be at this path.
pub const NOTIFY_PATH: &str = "/proc/difc/notify";

#[derive(Debug, Clone)]
pub struct Grant {
    pub resource: Resource,
    /// The key of the policy that it comes from.
    pub via: Via,
    pub origin: Span,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resource {
    Files(Files),
    /// Reading and running [`Spec::system`].
    System,
    /// Reading and writing the device at this path.
    Device(PathBuf),
    /// For its first process, reading [`OWN_PROC`] in /proc/self.
    OwnProc,
    /// A new folder beneath [`Spec::scratch`], in which C's `tmpfile` also makes its files.
    Scratch,
    Own(Own),
    /// What the signed report at this path says is told to the domain and to its peers.
    Report(PathBuf),
    /// An open descriptor, which it may also open again as /dev/fd/N in the same directions.
    Descriptor(i32, Stream),
    /// The launcher's own standard streams rather than relays, and setting the terminal's modes.
    Terminal,
    /// A wildcard name is reached through its gateway.
    Connect(Address),
    /// Such requests, through its gateway.
    Http(HttpRule),
    /// Reading the certificates by which its programs trust that gateway, in the gateway's scratch folder.
    Certificates,
    Listen(Address),
    /// Connections to this port, which its callers may pass to it.
    Accept(u16),
    /// Port 53 of every host, over TCP and perhaps UDP.
    NameServers {
        udp: bool,
    },
    /// Binding port 0, as a client does that chooses its address. It cannot listen there.
    EphemeralPort,
    /// An /etc/hosts that the monitor makes from the names in its grants.
    Hosts,
    /// A /proc/net/if_inet6 that the monitor makes, with only the loopback interface in it.
    Interfaces,
    /// Unix sockets that it serves to itself.
    OwnSockets,
    /// A socket on which it tells the monitor that it is ready.
    NotifySocket,
    /// A socket on which it asks the broker for calls, regions and spawns. An on-demand domain
    /// that has nothing to ask gets one too, unless the host runs it as a `Command`.
    ControlSocket {
        always: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Files {
    /// With `*` for each tenant's name.
    pub tree: Subtree,
    /// Reading includes listing and running. Writing includes reading, creating and removing.
    pub mode: Mode,
    pub opened: Opened,
    /// The positions of the entries to which such a file may be passed. With any, that is the domain's only way to it.
    pub passed_to: Vec<usize>,
    /// Whether it may be missing, and then grants nothing.
    pub optional: bool,
    /// The holes that a domain could undo, which the proof therefore ignores. `Flows::new` finds them.
    pub exposed: Vec<PathBuf>,
}

/// When a grant on files takes effect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Opened {
    AtLaunch,
    /// When an instance starts, for the one tenant that its parameters name.
    ForTenant(ParamPath),
    /// File by file, when it asks the broker and its labels at that moment allow it.
    OnRequest,
}

/// What a descriptor leads to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stream {
    /// /dev/null.
    Null,
    /// The launcher's standard stream of the same number, one way.
    Terminal,
    /// Whoever spawned the instance, one way.
    Spawner,
    /// A pipe whose lines become the host's events.
    ToHost,
    /// The pipe that other domains write into.
    FromPipe,
    /// The pipe into the domain at this position.
    ToPipe(usize),
    /// A pipe that the monitor copies into the file at this real path.
    ToFile { path: PathBuf, append: bool },
    /// The launcher's descriptor of the same number, both ways.
    Inherited,
    /// The socket that systemd passed under this name.
    Systemd(String),
}

/// Something that a domain might try. Paths are real, but for those that name its own process.
#[derive(Debug, Clone, Copy)]
pub enum Access<'a> {
    File(&'a Path, Direction),
    Connect(&'a Address),
    Listen(&'a Address),
}

impl Stream {
    /// How data moves over the descriptor `number`, as the domain sees it.
    pub fn mode(&self, number: i32) -> Mode {
        match self {
            Self::Inherited | Self::Systemd(_) => Mode::Both,
            _ if number == 0 => Mode::Read,
            _ => Mode::Send,
        }
    }
}

impl Resource {
    /// Whether it gives an access, labels aside.
    pub fn covers(&self, access: Access<'_>, domain: &Domain, spec: &Spec) -> bool {
        let reads = |is_covered: &dyn Fn(&Path) -> bool| matches!(access, Access::File(path, Direction::In) if is_covered(path));
        match self {
            Self::Files(files) => {
                // Without a view, no name can be changed in a folder on the way to a hole.
                let is_frozen = |path, way| {
                    way == Direction::Out && domain.view.is_none() && files.tree.leads_to_hole(path)
                };
                matches!(access, Access::File(path, way) if files.covers(path, way, spec) && !is_frozen(path, way))
            }
            Self::System => reads(&|path| spec.is_in_system(path)),
            Self::Device(device) => matches!(access, Access::File(path, _) if path == device),
            Self::OwnProc => reads(&|path| {
                path.strip_prefix("/proc/self").is_ok_and(|rest| {
                    is_own_entry(rest) || OWN_FOLDERS.map(Path::new).contains(&rest)
                })
            }),
            Self::Own(Own::Proc) => reads(&|path| {
                let first = path
                    .strip_prefix("/proc")
                    .map(|rest| rest.iter().next().unwrap_or_default().to_string_lossy());
                first.is_ok_and(|name| {
                    name.parse::<u32>().is_err() && !MASKED_PROC.contains(&&*name)
                })
            }),
            Self::Hosts => reads(&|path| path == Path::new("/etc/hosts")),
            Self::Interfaces => reads(&|path| path == Path::new("/proc/net/if_inet6")),
            Self::Descriptor(number, stream) => {
                let leads_to = |path: &Path| match stream {
                    _ if descriptor_at(path) == Some(*number) => true,
                    Stream::Null => path == Path::new("/dev/null"),
                    Stream::ToFile { path: file, .. } => path == file,
                    _ => false,
                };
                matches!(access, Access::File(path, way) if stream.mode(*number).moves(way) && leads_to(path))
            }
            Self::Connect(granted) => {
                matches!(access, Access::Connect(address) if granted.covers(address))
            }
            Self::Http(rule) => {
                matches!(access, Access::Connect(address) if rule.address().covers(address))
            }
            Self::Listen(granted) => {
                matches!(access, Access::Listen(address) if granted.covers(address))
            }
            Self::NameServers { .. } => {
                matches!(access, Access::Connect(address) if address.port() == Some(DNS_PORT))
            }
            // No question can name these.
            Self::Scratch
            | Self::Certificates
            | Self::Own(_)
            | Self::Report(_)
            | Self::Terminal
            | Self::Accept(_)
            | Self::EphemeralPort
            | Self::OwnSockets
            | Self::NotifySocket
            | Self::ControlSocket { .. } => false,
        }
    }
}

impl Files {
    pub fn covers(&self, path: &Path, way: Direction, spec: &Spec) -> bool {
        // A tenant's labels are those of all tenants folded into one, so no request can go by them.
        let is_withheld = self.opened == Opened::OnRequest && spec.folders.holds(path);

        self.mode.moves(way) && self.tree.covers(path) && !is_withheld
    }
}

/// Whether [`Resource::OwnProc`] includes this path beneath a process's folder.
pub fn is_own_entry(path: &Path) -> bool {
    let first = path.iter().next().unwrap_or_default().as_encoded_bytes();
    first.is_empty() || OWN_PROC.iter().any(|entry| entry.to_bytes() == first)
}

/// The number of the descriptor that a process opens again by this path.
fn descriptor_at(path: &Path) -> Option<i32> {
    let standard = (0..)
        .zip(["/dev/stdin", "/dev/stdout", "/dev/stderr"])
        .find(|(_, name)| path == Path::new(name));
    let numbered = ["/dev/fd", "/proc/self/fd"]
        .iter()
        .find_map(|folder| path.strip_prefix(folder).ok());
    standard
        .map(|(number, _)| number)
        .or_else(|| numbered?.to_str()?.parse().ok())
}
