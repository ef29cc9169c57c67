//! Single changes to a policy.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::PathBuf;

use toml_writer::{ToTomlKey, ToTomlValue};

use crate::{
    Address, Domain, FileLabels, Input, Labels, Name, Output, PathGrant, Policy, Spanned, Start,
};

/// One change to a policy, as it would be written.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edit {
    /// `add`, `remove` or `set`.
    pub verb: &'static str,
    /// The dotted key, such as `domains.report.read`.
    pub key: String,
    /// The value or values, in TOML.
    pub value: String,
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, key, value } = self;
        match *verb {
            "set" => write!(f, "set {key} = {value}"),
            "remove" => write!(f, "remove {value} from {key}"),
            _ => write!(f, "add {value} to {key}"),
        }
    }
}

/// A table of a policy.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Table {
    Domain(usize),
    Entry(usize, usize),
    Region(usize),
    /// The path as it would be named.
    File(PathBuf),
    Host,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Change {
    /// Names to add to the list under a key.
    Add(Table, &'static str, Vec<String>),
    Remove(Table, &'static str, String),
    /// A word for one of a domain's keys.
    Set(usize, &'static str, String),
    /// A path for a domain's `read` or `write`.
    Grant(usize, &'static str, PathBuf),
    /// An address for a domain's `connect` or `listen`.
    Open(usize, &'static str, Address),
}

/// The names in each list that has been added to. One fix may add thousands to one list.
type Listed = HashMap<(Table, &'static str), HashSet<String>>;

/// Makes the changes, and says what each was.
pub(super) fn apply(changes: &[Change], policy: &mut Policy) -> Vec<Edit> {
    let mut listed = Listed::new();
    Vec::from_iter(changes.iter().map(|it| it.apply(policy, &mut listed)))
}

impl Change {
    fn apply(&self, policy: &mut Policy, listed: &mut Listed) -> Edit {
        let (verb, table, key, value) = match self {
            Self::Add(table, key, names) => {
                let mut added = names.clone();
                if let Some(list) = list(policy, table, key) {
                    let listed = listed
                        .entry((table.clone(), *key))
                        .or_insert_with(|| list.iter().map(|name| name.value.clone()).collect());
                    added.retain(|name| listed.insert(name.clone()));
                    list.extend(added.iter().map(Name::new));
                }
                let values: Vec<String> = added.iter().map(ToTomlValue::to_toml_value).collect();
                ("add", table.clone(), key, values.join(", "))
            }
            Self::Remove(table, key, name) => {
                listed.remove(&(table.clone(), *key));
                list(policy, table, key)
                    .into_iter()
                    .for_each(|list| list.retain(|it| it.value != *name));
                ("remove", table.clone(), key, name.to_toml_value())
            }
            Self::Set(domain, key, word) => {
                set(&mut policy.domains[*domain], key, word);
                ("set", Table::Domain(*domain), key, word.to_toml_value())
            }
            Self::Grant(domain, key, path) => {
                let Domain { read, write, .. } = &mut policy.domains[*domain];
                if *key == "read" { read } else { write }.push(PathGrant::new(path));
                (
                    "add",
                    Table::Domain(*domain),
                    key,
                    written(path).to_toml_value(),
                )
            }
            Self::Open(domain, key, address) => {
                let Domain {
                    connect, listen, ..
                } = &mut policy.domains[*domain];
                if *key == "connect" { connect } else { listen }.push(address.clone().into());
                ("add", Table::Domain(*domain), key, address.to_toml())
            }
        };
        Edit {
            verb,
            key: format!("{}.{key}", heading(policy, &table)),
            // Finding the parameters takes a pass over the policy.
            value: match value.contains('$') {
                true => policy.unescape_parameters(value),
                false => value,
            },
        }
    }
}

fn written(path: &std::path::Path) -> String {
    crate::print::escape(&path.to_string_lossy())
}

fn heading(policy: &Policy, table: &Table) -> String {
    let domain = |at: usize| format!("domains.{}", policy.domains[at].name.to_toml_key());
    match table {
        Table::Domain(at) => domain(*at),
        Table::Entry(at, entry) => {
            format!(
                "{}.entries.{}",
                domain(*at),
                policy.domains[*at].entries[*entry].name.to_toml_key()
            )
        }
        Table::Region(at) => format!("regions.{}", policy.regions[*at].name.to_toml_key()),
        Table::File(path) => format!("files.{}", written(path).to_toml_key()),
        Table::Host => "host".to_owned(),
    }
}

fn set(domain: &mut Domain, key: &str, word: &str) {
    match (key, word) {
        ("level", _) => domain.labels.level = Some(word.into()),
        ("stdin", _) => domain.stdin = Some(Input::Terminal.into()),
        ("start", _) => domain.start = Start::OnDemand.into(),
        (_, "terminal") => domain.stdout = Some(Output::Terminal.into()),
        _ => domain.stdout = Some(Spanned::new(Output::Domain(word.into()))),
    }
}

fn list<'a>(policy: &'a mut Policy, table: &Table, key: &str) -> Option<&'a mut Vec<Name>> {
    let labels: &mut Labels = match (table, key) {
        (Table::Host, "calls") => return Some(&mut policy.host.as_mut()?.calls),
        (Table::Host, _) => return Some(&mut policy.host.as_mut()?.spawns),
        (Table::Entry(at, entry), _) => {
            return policy.domains[*at].entries[*entry].callers.as_mut();
        }
        (Table::Region(at), "domains") => return policy.regions[*at].domains.as_mut(),
        (Table::Domain(at), "calls") => return Some(&mut policy.domains[*at].calls),
        (Table::Domain(at), "spawns") => return Some(&mut policy.domains[*at].spawns),
        (Table::Domain(at), "owns") => return Some(&mut policy.domains[*at].owns),
        (Table::Domain(at), "caps") => return Some(&mut policy.domains[*at].caps),
        (Table::Domain(at), "trusts") => return policy.domains[*at].trusts.as_mut(),
        (Table::Domain(at), _) => &mut policy.domains[*at].labels,
        (Table::Region(at), _) => &mut policy.regions[*at].labels,
        (Table::File(path), _) => {
            if !policy.files.iter().any(|file| file.path.value == *path) {
                policy.files.push(FileLabels::new(path));
            }
            &mut policy
                .files
                .iter_mut()
                .find(|file| file.path.value == *path)?
                .labels
        }
    };
    Some(match key {
        "secrecy" => &mut labels.secrecy,
        "integrity" => &mut labels.integrity,
        _ => &mut labels.label,
    })
}
