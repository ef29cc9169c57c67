//! The names of one kind that a policy declares.

use difc_core::labels::NameTable;
use difc_core::paths::ANY;

use crate::diagnostic::suggest;
use crate::{Diagnostic, Diagnostics, Name, Span};

const MAX_NAME_CHARS: usize = 64;

/// The declared names of one kind, in the order of their declaration.
#[derive(Debug, Clone)]
pub(crate) struct Scope {
    kind: &'static str,
    declared_in: &'static str,
    names: Vec<Name>,
    pub table: NameTable,
}

impl Scope {
    pub fn new<'a>(
        kind: &'static str,
        declared_in: &'static str,
        names: impl IntoIterator<Item = &'a Name>,
        found: &mut Diagnostics,
    ) -> Self {
        let mut scope = Self {
            kind,
            declared_in,
            names: Vec::new(),
            table: NameTable::default(),
        };
        for name in names {
            if let Some(first) = scope.table.push(name.value.clone()) {
                let error = Diagnostic::error(format!("{kind} `{}` is declared twice", name.value));
                found.push(
                    error
                        .at(name.span, "")
                        .at(scope.names[first].span, "also declared here"),
                );
            }
            scope.names.push(name.clone());
        }
        scope
    }

    pub fn check_spelling(&self, found: &mut Diagnostics) {
        for name in self.names.iter().filter(|name| !is_name(name)) {
            let help = "use up to 64 letters, digits, `_` and `-`, and do not start with `-`";
            let error = format!("`{}` is not a valid {} name", name.value, self.kind);
            found.push(Diagnostic::error(error).at(name.span, "").help(help));
        }
    }

    /// Gives each name from `first` on, which is that of a family, the name of its folded tag.
    pub fn fold_from(&mut self, first: usize) {
        for name in self.names.iter_mut().skip(first) {
            name.value = format!("{}:{ANY}", name.value);
        }
        self.table = NameTable::default();
        self.names
            .iter()
            .for_each(|name| _ = self.table.push(name.value.clone()));
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| name.as_str())
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn get(&self, name: &str) -> Option<usize> {
        self.table.position(name)
    }

    /// The position of a name that is used at `span`, or else an error in `found`.
    pub fn find_at(&self, name: &str, span: Span, found: &mut Diagnostics) -> Option<usize> {
        let position = self.get(name);
        if position.is_none() {
            let error = Diagnostic::error(format!("unknown {} `{name}`", self.kind))
                .at(span, "")
                .help(format!("declare it in {}", self.declared_in));
            suggest(found, error, name, self.all());
        }
        position
    }

    pub fn find(&self, name: &Name, found: &mut Diagnostics) -> Option<usize> {
        self.find_at(name, name.span, found)
    }

    pub fn find_all(&self, names: &[Name], found: &mut Diagnostics) -> Vec<usize> {
        names
            .iter()
            .filter_map(|name| self.find(name, found))
            .collect()
    }
}

fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_CHARS).contains(&name.chars().count())
        && !name.starts_with('-')
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || c == '_' || c == '-')
}
