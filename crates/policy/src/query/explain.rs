//! Whether one domain may do one thing, and why.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use difc_core::paths::Subtree;

use super::Fix;
use super::inquiry::Inquiry;
use crate::{Address, Analysis, Annotation, Diagnostic, Diagnostics, Node};

/// What a domain might do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Take data from a node.
    Read,
    /// Put data into a node.
    Write,
    /// Call `domain.entry`.
    Call,
    /// Connect to `net`, or to an address.
    Connect,
    /// Listen on `net`, or on an address.
    Listen,
    /// Start an on-demand domain.
    Spawn,
}

impl Action {
    /// Every action.
    pub const ALL: &[Self] = &[
        Self::Read,
        Self::Write,
        Self::Call,
        Self::Connect,
        Self::Listen,
        Self::Spawn,
    ];

    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Call => "call",
            Self::Connect => "connect",
            Self::Listen => "listen",
            Self::Spawn => "spawn",
        }
    }
}

impl FromStr for Action {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let action = Self::ALL
            .iter()
            .copied()
            .find(|action| action.as_str() == text);
        action.ok_or_else(|| Diagnostic::error(format!("unknown action `{text}`")))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Object {
    Node(Node),
    Address(Address),
    Entry(String, String),
}

/// "May this domain do that to this?"
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Question {
    pub(super) actor: Node,
    pub(super) action: Action,
    pub(super) object: Object,
    /// The grants that cover the file, and would not give it as their folders are now.
    pub(super) carved: Vec<Subtree>,
    /// The file if it exists, or else the nearest folder above it that does.
    pub(super) existing: Option<PathBuf>,
}

impl Question {
    /// A question about a domain, or about `host`. The target is a node of the graph; for
    /// [`Action::Call`] it is `domain.entry`, and for the network it may be an address.
    ///
    /// # Errors
    /// If the target is not of a kind that the action applies to.
    pub fn new(actor: &str, action: Action, target: &str) -> Result<Self, Diagnostic> {
        let wrong = |example: &str| {
            let error = Diagnostic::error(format!("cannot {} `{target}`", action.as_str()));
            error.help(format!("the target of `{}` is {example}", action.as_str()))
        };
        let object = match action {
            Action::Read | Action::Write | Action::Spawn => Object::Node(target.parse()?),
            Action::Call => {
                let name = target.strip_prefix("domain:").unwrap_or(target);
                let (domain, entry) = name
                    .split_once('.')
                    .ok_or_else(|| wrong("`domain.entry`"))?;
                Object::Entry(domain.into(), entry.into())
            }
            Action::Connect | Action::Listen if target == "net" => Object::Node(Node::Net),
            Action::Connect | Action::Listen => {
                let address = target.strip_prefix("net:").unwrap_or(target).parse();
                let forms = "`net`, a port, `HOST:PORT` or `unix:PATH`";
                Object::Address(address.map_err(|_| wrong(forms))?)
            }
        };
        if action == Action::Spawn && !matches!(object, Object::Node(Node::Domain(_))) {
            return Err(wrong("a domain"));
        }
        Ok(Self {
            actor: actor.parse()?,
            action,
            object,
            carved: Vec::new(),
            existing: None,
        })
    }

    /// A question about a file, whose path need not be UTF-8. No symbolic link in it is followed,
    /// unless the policy names the same path.
    ///
    /// # Errors
    /// If the action does not apply to files.
    pub fn about_file(
        actor: &str,
        action: Action,
        path: impl Into<PathBuf>,
    ) -> Result<Self, Diagnostic> {
        if !matches!(action, Action::Read | Action::Write) {
            return Err(Diagnostic::error(format!(
                "cannot {} a file",
                action.as_str()
            )));
        }
        Ok(Self {
            actor: actor.parse()?,
            action,
            object: Object::Node(Node::File(path.into())),
            carved: Vec::new(),
            existing: None,
        })
    }

    #[doc(hidden)]
    #[must_use]
    pub fn on_this_machine(self, carved: Vec<Subtree>, existing: Option<PathBuf>) -> Self {
        Self {
            carved,
            existing,
            ..self
        }
    }

    fn sentence(&self, modal: &str, file: Option<&Path>) -> String {
        let object = match &self.object {
            Object::Node(Node::File(path)) => format!("`{}`", file.unwrap_or(path).display()),
            Object::Node(node) => crate::query::noun(node),
            Object::Address(address @ Address::Port(_)) => address.to_string(),
            Object::Address(address) => format!("`{address}`"),
            Object::Entry(domain, entry) => format!("`{domain}.{entry}`"),
        };
        let verb = match self.action {
            Action::Write => "write to",
            Action::Connect => "connect to",
            Action::Listen => "listen on",
            other => other.as_str(),
        };
        format!(
            "{} {modal} {verb} {object}",
            crate::query::noun(&self.actor)
        )
    }
}

/// The answer to a [`Question`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Explanation {
    /// The verdict. A call that depends on an entry's `auth` counts as allowed.
    pub allowed: bool,
    /// The verdict as a sentence.
    pub summary: String,
    /// If it is allowed, the grant and each privilege that it rests on; else all that is in its way.
    pub reasons: Vec<Annotation>,
    /// If it is denied, the smallest change that would allow it, where there is one.
    pub fix: Option<Fix>,
}

impl Analysis {
    /// Answers a question about the state at launch. A file on request also counts as allowed if
    /// the domain may change its label to one that allows it.
    ///
    /// # Errors
    /// If the question names something that the policy does not declare.
    pub fn explain(&self, question: &Question) -> Result<Explanation, Diagnostics> {
        let inquiry = Inquiry::new(self, question)?;
        let allowed = inquiry.is_allowed();
        let file = inquiry
            .path
            .as_deref()
            .map(|path| self.layout().shorten(path));
        Ok(Explanation {
            allowed,
            summary: question.sentence(if allowed { "may" } else { "may not" }, file),
            reasons: inquiry.reasons(),
            fix: if allowed {
                None
            } else {
                Fix::smallest(self, question)
            },
        })
    }
}
