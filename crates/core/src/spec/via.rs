//! The kinds of step that data can take.

/// What makes a step of a flow possible.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Via {
    /// A `read` grant.
    Read,
    /// A `write` grant.
    Write,
    /// The files of a domain's own program.
    Program,
    /// The system set.
    System,
    /// Standard input.
    Stdin,
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
    /// A descriptor in `fds`.
    Descriptor,
    /// A `connect` grant.
    Connect,
    /// A `listen` grant.
    Listen,
    /// An `accept` grant.
    Accept,
    /// A call, or its reply.
    Call,
    /// The argument of a spawn, or its result.
    Spawn,
    /// `controls`.
    Control,
    /// `delegates`.
    Delegate,
    /// A right to a region.
    Region,
    /// A right to a region that a change of label would bring.
    Relabel,
    /// The `file` of a region.
    Mapping,
    /// A process's own entry in /proc, such as its command line.
    Proc,
    /// A domain's own scratch folder.
    Scratch,
    /// What the host is assumed to reach.
    Host,
    /// An endpoint with no labels of its own is part of the network.
    Net,
    /// A file that a caller passes, under a grant with `passed_to`.
    Passed,
    /// An `http` rule.
    Http,
    /// The `file` of a secret.
    Secret,
}

impl Via {
    /// One word for it, which for a grant is the policy's key.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Program => "exec",
            Self::System => "system",
            Self::Stdin => "stdin",
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
            Self::Descriptor => "fds",
            Self::Connect => "connect",
            Self::Listen => "listen",
            Self::Accept => "accept",
            Self::Call => "calls",
            Self::Spawn => "spawns",
            Self::Control => "controls",
            Self::Delegate => "delegates",
            Self::Region => "region",
            Self::Relabel => "relabel",
            Self::Mapping => "file",
            Self::Proc => "proc",
            Self::Scratch => "scratch",
            Self::Host => "host",
            Self::Net => "net",
            Self::Passed => "passed_to",
            Self::Http => "http",
            Self::Secret => "secret",
        }
    }
}
