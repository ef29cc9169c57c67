//! A domain's arguments, environment and working folder.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::paths::ParamPath;

/// Stands for the instance's scratch folder in a [`Hint`].
pub const SCRATCH: &str = "${scratch}";
/// The same for the folder of [`Resource::Certificates`](super::Resource::Certificates).
pub const CERTIFICATES: &str = "${certificates}";

/// `${name}` in an argument, or in the value of a [`Variable::Set`], is a parameter.
#[derive(Debug, Clone, Default)]
pub struct Command {
    /// With the program's name first.
    pub args: Vec<OsString>,
    /// Of two for one name, the later counts.
    pub env: Vec<Variable>,
    pub hints: Vec<Hint>,
    /// A real path. It grants nothing.
    pub cwd: PathBuf,
    /// In place of that, if it has a parameter.
    pub tenant_cwd: Option<ParamPath>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Variable {
    Set(OsString, OsString),
    /// The launcher's variable of this name.
    Pass(OsString),
    /// The launcher's variables whose names start so.
    PassAll(&'static str),
    /// Set to the path of the instance's scratch folder.
    Scratch(&'static str),
}

/// What a particular program has to be told in order to work in a domain. It grants nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hint {
    /// A variable, unless the domain has one of that name.
    Default(&'static str, String),
    /// Words that go before those that the domain has in a variable.
    Options(&'static str, String),
    /// The first arguments of a program, if that is the command. If not, they go to the `variable`.
    Arguments {
        program: &'static str,
        words: Vec<String>,
        variable: Option<&'static str>,
    },
}
