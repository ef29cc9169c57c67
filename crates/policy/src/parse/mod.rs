//! TOML text to a [`Policy`].

mod domain;
mod http;
mod network;
mod reader;
mod service;
mod vars;

use toml::de::{DeTable, DeValue};

use reader::{Fields, Reader, Value, span};
pub use vars::Vars;

use crate::{
    Categories, Diagnostic, Diagnostics, FileLabels, Host, Issuer, Labels, Levels,
    MAX_POLICY_BYTES, Name, Never, Node, Policy, Region, Span, Spanned, Tags,
};

/// The version of the policy format.
pub(crate) const VERSION: u32 = 1;

impl Policy {
    /// Reads a policy from TOML, expanding its variables.
    ///
    /// # Errors
    /// Every syntax error; or else every unknown key and wrong value, together with what
    /// [`check`](crate::check()) would say about the names in the rest.
    pub fn parse(text: &str, vars: &Vars) -> Result<Self, Diagnostics> {
        let root = document(text)?;
        let mut reader = Reader::default();
        reader.version(root.get_ref().get("version"))?;
        reader.find_parameters(&root);
        let policy = reader.table(&root, |reader, fields| reader.policy(fields, vars));
        let policy = policy.unwrap_or_default();
        let mut found = reader.found;
        if found.is_empty() {
            return Ok(policy);
        }
        found.extend(crate::check::misnamed(&policy));
        found.sort();
        Err(found)
    }
}

fn document(text: &str) -> Result<Value<'_>, Diagnostics> {
    if text.len() > MAX_POLICY_BYTES {
        return Err(Diagnostic::error("the policy is larger than the limit of 4 MiB").into());
    }
    let (root, errors) = DeTable::parse_recoverable(text);
    if errors.is_empty() {
        return Ok(Value::new(root.span(), DeValue::Table(root.into_inner())));
    }
    let mut errors: Vec<_> = errors
        .iter()
        .map(|error| (error.span(), error.message()))
        .collect();
    errors.sort_by_key(|(range, _)| range.as_ref().map(|range| range.start));
    // After one error, the rest of its line is usually noise.
    let mut line_end = None;
    errors.retain(|(range, _)| {
        let start = range.as_ref().map_or(0, |range| range.start);
        let is_new = line_end.is_none_or(|end| start > end);
        if is_new {
            let rest = text.as_bytes().iter().skip(start);
            line_end = Some(start + rest.take_while(|&&byte| byte != b'\n').count());
        }
        is_new
    });
    let errors = errors.into_iter().map(|(range, message)| {
        let start = range.as_ref().map_or(text.len(), |range| range.start);
        let line = text.get(start..).and_then(|rest| rest.lines().next());
        let odd = line.and_then(|it| it.chars().find(|c| c.is_whitespace() && !c.is_ascii()));
        let error = Diagnostic::error(format!("invalid TOML: {message}"))
            .at(range.map_or(Span::NONE, Span::from), "");
        // It cannot be seen in the line that is shown.
        match odd.map(u32::from) {
            Some(code) => error.help(format!(
                "this line has U+{code:04X}, which only looks like a space"
            )),
            None => error,
        }
    });
    Err(errors.collect())
}

impl Reader {
    /// Stops at a version that is not ours, because its keys would only cause misleading errors.
    fn version(&mut self, value: Option<&Value<'_>>) -> Result<(), Diagnostic> {
        let Some(value) = value else {
            let error = Diagnostic::error("the policy does not state its version");
            self.found
                .push(error.help(format!("start it with `version = {VERSION}`")));
            return Ok(());
        };
        match self.integer::<u32>(value, "a version number") {
            Some(version) if version.value != VERSION => Err(Diagnostic::error(format!(
                "unknown policy version {}",
                version.value
            ))
            .at(version.span, "")
            .help(format!("this version of difc reads `version = {VERSION}`"))),
            _ => Ok(()),
        }
    }

    fn policy(&mut self, fields: &mut Fields<'_, '_>, vars: &Vars) -> Policy {
        fields.take("version");
        self.define_vars(fields.take("vars"), vars);
        let endpoints;
        Policy {
            main: fields.take("main").and_then(|value| self.string(value)),
            max_instances: fields
                .take("max_instances")
                .and_then(|value| self.integer(value, "a number of instances")),
            pipefail: fields
                .take("pipefail")
                .and_then(|value| self.boolean(value))
                .unwrap_or_default(),
            levels: fields.take("levels").and_then(|value| self.levels(value)),
            categories: fields
                .take("categories")
                .and_then(|value| self.categories(value))
                .unwrap_or_default(),
            tags: fields
                .take("tags")
                .and_then(|value| self.tags(value))
                .unwrap_or_default(),
            issuers: self.named(fields.take("issuers"), |reader, name, key| {
                Some(Issuer {
                    name,
                    key: reader.fingerprint(key)?,
                })
            }),
            secrets: self.named(fields.take("secrets"), Self::secret),
            files: self.named(fields.take("files"), |reader, path, value| {
                let labels = reader.table(value, Self::labels);
                Some(FileLabels {
                    path: reader.expand_path(&path)?,
                    labels: labels?,
                })
            }),
            net: {
                let net = fields
                    .take("net")
                    .and_then(|value| self.table(value, Self::net));
                let labels;
                (labels, endpoints) = net.unwrap_or_default();
                labels
            },
            endpoints,
            terminal: fields
                .take("terminal")
                .and_then(|value| self.table(value, Self::labels))
                .unwrap_or_default(),
            host: fields
                .take_with_key("host")
                .and_then(|(key, value)| self.host(&key, value)),
            domains: self.named(fields.take("domains"), Self::domain),
            regions: self.named(fields.take("regions"), Self::region),
            never: self.claims(fields.take("never")),
            is_pair: false,
        }
    }

    fn levels(&mut self, value: &Value<'_>) -> Option<Levels> {
        self.table(value, |reader, fields| match (fields.take("order"), fields.take("above")) {
            (order @ Some(_), None) => Some(Levels::Order(reader.names(order))),
            (None, above @ Some(_)) => Some(Levels::Above(
                reader.named(above, |reader, name, below| Some((name, reader.names(Some(below))))),
            )),
            _ => {
                let error = Diagnostic::error("`[levels]` needs either `order` or `above`")
                    .at(span(value), "")
                    .help("`order` lists a chain from its lowest level; `above` gives a partial order");
                reader.found.push(error);
                None
            }
        })?
    }

    fn categories(&mut self, value: &Value<'_>) -> Option<Categories> {
        self.table(value, |reader, fields| Categories {
            secrecy: reader.names(fields.take("secrecy")),
            integrity: reader.names(fields.take("integrity")),
        })
    }

    fn tags(&mut self, value: &Value<'_>) -> Option<Tags> {
        self.table(value, |reader, fields| Tags {
            names: reader.names(fields.take("names")),
            families: reader.names(fields.take("families")),
            global: reader.names(fields.take("global")),
        })
    }

    fn labels(&mut self, fields: &mut Fields<'_, '_>) -> Labels {
        let mut labels = Labels::default();
        labels.level = fields.take("level").and_then(|value| self.string(value));
        labels.label = self.names(fields.take("label"));
        labels.secrecy = self.names(fields.take("secrecy"));
        labels.integrity = self.names(fields.take("integrity"));
        labels
    }

    fn host(&mut self, key: &Name, value: &Value<'_>) -> Option<Host> {
        self.table(value, |reader, fields| Host {
            calls: reader.names(fields.take("calls")),
            spawns: reader.names(fields.take("spawns")),
            declared: Spanned::at((), key.span),
        })
    }

    fn region(&mut self, name: Name, value: &Value<'_>) -> Option<Region> {
        self.table(value, |reader, fields| Region {
            name,
            size: fields.take("size").and_then(|value| reader.size(value)),
            labels: reader.labels(fields),
            domains: fields
                .take("domains")
                .map(|value| reader.names(Some(value))),
            file: fields.take("file").and_then(|value| reader.path(value)),
            per_instance: fields
                .take("per_instance")
                .and_then(|value| reader.boolean(value))
                .unwrap_or_default(),
        })
    }

    fn claims(&mut self, value: Option<&Value<'_>>) -> Vec<Never> {
        if let Some(value) = value.filter(|value| value.get_ref().is_table()) {
            let error = Diagnostic::error("`never` is a list of tables").at(span(value), "");
            self.found
                .push(error.help("write `[[never]]`, with two pairs of brackets"));
            return Vec::new();
        }
        self.list(value, |reader, value| {
            reader.table(value, |reader, fields| Never {
                from: reader.one_or_list(fields.take("from"), Self::place),
                to: reader.one_or_list(fields.take("to"), Self::place),
                between: fields
                    .take("between")
                    .and_then(|value| reader.string(value)),
                except_through: reader.one_or_list(fields.take("except_through"), Self::place),
                declared: Spanned::at((), span(value)),
            })
        })
    }

    fn one_or_list<T>(
        &mut self,
        value: Option<&Value<'_>>,
        item: fn(&mut Self, &Value<'_>) -> Option<T>,
    ) -> Vec<T> {
        match value {
            Some(value) if !value.get_ref().is_array() => Vec::from_iter(item(self, value)),
            _ => self.list(value, item),
        }
    }

    /// A node or a selector. Variables are expanded only after `file:` and `net:`, so that no
    /// value can change what kind of place a claim is about.
    fn place<T>(&mut self, value: &Value<'_>) -> Option<Spanned<T>>
    where
        T: From<Node> + std::str::FromStr<Err = Diagnostic>,
    {
        let text = self.string(value)?;
        if let Some(path) = text.strip_prefix("file:") {
            let path = self.expand_path(&Spanned::at(path.to_owned(), text.span))?;
            return Some(path.map(|path| Node::File(path).into()));
        }
        if let Some(endpoint) = text.strip_prefix("net:") {
            let endpoint = self.endpoint(&Spanned::at(endpoint.to_owned(), text.span))?;
            return Some(endpoint.map(|endpoint| Node::Endpoint(endpoint).into()));
        }
        match text.parse() {
            Ok(place) => Some(Spanned::at(place, text.span)),
            Err(error) => {
                self.found.push(error.at(text.span, ""));
                None
            }
        }
    }
}
