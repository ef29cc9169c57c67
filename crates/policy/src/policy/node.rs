//! The names of places in the flow graph.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::{Diagnostic, Endpoint};

/// A place where data can be.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Node {
    /// `file:PATH`: a file, or a folder with all beneath it.
    File(PathBuf),
    /// `domain:NAME`, or just `NAME`.
    Domain(String),
    /// `region:NAME`.
    Region(String),
    /// `host`: the program that embeds the monitor.
    Host,
    /// `net`.
    Net,
    /// `net:HOST:PORT`.
    Endpoint(Endpoint),
    /// `terminal`: the launcher's standard streams.
    Terminal,
    /// `secret:NAME`.
    Secret(String),
}

/// One end of a flow: a node, or a set of them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selector {
    /// One node.
    Node(Node),
    /// `tag:NAME`: everything that has this secrecy tag at launch.
    Tag(String),
    /// `category:NAME`: everything that has this category in its label.
    Category(String),
    /// `*`: the network, the terminal, the host, and every file that is not a source of the flow.
    Outside,
}

impl Node {
    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            _ => None,
        }
    }
}

impl Selector {
    /// The path, if this is a `file:` node.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Node(node) => node.path(),
            _ => None,
        }
    }
}

impl From<Node> for Selector {
    fn from(node: Node) -> Self {
        Self::Node(node)
    }
}

impl FromStr for Selector {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let node = match text.split_once(':') {
            None if text == "*" => return Ok(Self::Outside),
            None if text == "net" => Node::Net,
            None if text == "terminal" => Node::Terminal,
            None if text == "host" => Node::Host,
            None if !text.contains(['/', '.']) => Node::Domain(text.into()),
            Some(("domain", name)) => Node::Domain(name.into()),
            Some(("region", name)) => Node::Region(name.into()),
            Some(("secret", name)) => Node::Secret(name.into()),
            Some(("file", path)) => Node::File(path.into()),
            Some(("tag", name)) => return Ok(Self::Tag(name.into())),
            Some(("category", name)) => return Ok(Self::Category(name.into())),
            Some(("net", endpoint)) => Node::Endpoint(endpoint.parse()?),
            None => return Err(not_a_node(text).help(format!("a path is written `file:{text}`"))),
            Some((kind, _)) => {
                let kinds = [
                    "domain", "region", "file", "net", "secret", "tag", "category",
                ];
                return Err(not_a_node(text).suggest(kind, kinds));
            }
        };
        Ok(Self::Node(node))
    }
}

impl FromStr for Node {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        match text.parse()? {
            Selector::Node(node) => Ok(node),
            _ => Err(not_a_node(text)),
        }
    }
}

fn not_a_node(text: &str) -> Diagnostic {
    Diagnostic::error(format!("`{text}` is not a node of the flow graph"))
        .help("write `domain:NAME`, `file:PATH`, `region:NAME`, `net`, `terminal` or `host`")
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "file:{}", path.display()),
            Self::Domain(name) => write!(f, "domain:{name}"),
            Self::Region(name) => write!(f, "region:{name}"),
            Self::Secret(name) => write!(f, "secret:{name}"),
            Self::Host => f.write_str("host"),
            Self::Net => f.write_str("net"),
            Self::Endpoint(endpoint) => write!(f, "net:{endpoint}"),
            Self::Terminal => f.write_str("terminal"),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => node.fmt(f),
            Self::Tag(name) => write!(f, "tag:{name}"),
            Self::Category(name) => write!(f, "category:{name}"),
            Self::Outside => f.write_str("*"),
        }
    }
}
