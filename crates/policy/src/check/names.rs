//! From the names in a policy to positions and to members of the models.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use difc_core::labels::{Member, Vocabulary};
use difc_core::paths::ANY;
use difc_core::spec::{Claim, Selection};

use super::scope::Scope;

use crate::diagnostic::suggest;
use crate::models::categories::Category;
use crate::models::levels::Level;
use crate::models::tags::{Capability, Tag};
use crate::policy::params::reference;
use crate::{Diagnostic, Diagnostics, Levels, Name, Never, Node, Policy, Selector, Span};

/// Words that mean something else wherever a domain's name may stand.
const KEYWORDS: [&str; 4] = ["host", "net", "null", "terminal"];

/// Every name that a policy declares.
#[derive(Debug, Clone)]
pub(crate) struct Names {
    pub domains: Scope,
    /// By domain.
    pub entries: Vec<Scope>,
    pub regions: Scope,
    pub levels: Scope,
    /// The secrecy categories, then the integrity ones.
    categories: Scope,

    pub tags: Scope,
    pub issuers: Scope,
    pub secrets: Scope,
    pub vocabulary: Vocabulary,
}

impl Names {
    pub fn new(policy: &Policy, found: &mut Diagnostics) -> Self {
        let domains = || policy.domains.iter().map(|domain| &domain.name);
        for name in domains().filter(|name| KEYWORDS.contains(&name.as_str())) {
            let error = Diagnostic::error(format!("a domain cannot be called `{}`", name.value));
            found.push(error.at(name.span, "this word has a meaning of its own"));
        }
        let entries = policy.domains.iter().map(|domain| {
            let names = domain.entries.iter().map(|entry| &entry.name);
            Scope::new("entry", "the domain's `entries`", names, found)
        });
        let entries = entries.collect();
        let regions = policy.regions.iter().map(|region| &region.name);
        let categories = policy
            .categories
            .secrecy
            .iter()
            .chain(&policy.categories.integrity);
        let issuers = policy.issuers.iter().map(|issuer| &issuer.name);
        let tags = policy.tags.names.iter().chain(&policy.tags.families);
        let mut names = Self {
            domains: Scope::new("domain", "`[domains]`", domains(), found),
            entries,
            regions: Scope::new("region", "`[regions]`", regions, found),
            levels: Scope::new("level", "`[levels]`", declared_levels(policy), found),
            categories: Scope::new("category", "`[categories]`", categories, found),

            tags: Scope::new("tag", "`names` under `[tags]`", tags, found),
            issuers: Scope::new("issuer", "`[issuers]`", issuers, found),
            secrets: Scope::new(
                "secret",
                "`[secrets]`",
                policy.secrets.iter().map(|it| &it.name),
                found,
            ),
            vocabulary: Vocabulary::default(),
        };
        let scopes = [
            &names.domains,
            &names.regions,
            &names.levels,
            &names.categories,
            &names.tags,
            &names.issuers,
            &names.secrets,
        ];
        for scope in scopes
            .into_iter()
            .chain(&names.entries)
            .filter(|_| !policy.is_pair)
        {
            scope.check_spelling(found);
        }
        let rules = policy.domains.iter().flat_map(|domain| &domain.http);
        for secret in rules.flat_map(crate::HttpRule::secrets) {
            names.secrets.find_at(secret.value, secret.span, found);
        }
        names.tags.fold_from(policy.tags.names.len());
        names.vocabulary = Vocabulary {
            levels: names.levels.table.clone(),
            categories: names.categories.table.clone(),
            secrecy_categories: policy.categories.secrecy.len(),
            tags: names.tags.table.clone(),
            plain_tags: policy.tags.names.len(),
        };
        names
    }

    pub fn level(&self, name: &Name, found: &mut Diagnostics) -> Option<Level> {
        u8::try_from(self.levels.find(name, found)?).ok().map(Level)
    }

    pub fn category(&self, name: &str, span: Span, found: &mut Diagnostics) -> Option<Category> {
        self.categories.find_at(name, span, found)?;
        self.vocabulary.category(name)
    }

    pub fn categories(&self, names: &[Name], found: &mut Diagnostics) -> Vec<Category> {
        names
            .iter()
            .filter_map(|name| self.category(name, name.span, found))
            .collect()
    }

    pub fn tag(&self, name: &str, span: Span, found: &mut Diagnostics) -> Option<Tag> {
        let position = match name
            .split_once(':')
            .filter(|_| self.tags.get(name).is_none())
        {
            Some((family, member)) => self.family(family, member, span, found),
            None => self.tags.find_at(name, span, found),
        };
        position.map(|position| Tag(position as u64))
    }

    /// The folded tag that stands for `family:member`.
    fn family(
        &self,
        family: &str,
        member: &str,
        span: Span,
        found: &mut Diagnostics,
    ) -> Option<usize> {
        let error = match self.tags.get(&format!("{family}:{ANY}")) {
            Some(position) if reference(member).is_some() => return Some(position),
            Some(_) => Diagnostic::error(format!("a policy cannot name the tenant `{member}`"))
                .help(format!(
                    "write `{family}:${{id}}` with a parameter, or `{family}:*` for all"
                )),
            None => Diagnostic::error(format!("unknown family `{family}`"))
                .help("declare it in `families` under `[tags]`"),
        };
        found.push(error.at(span, ""));
        None
    }

    pub fn tags(&self, names: &[Name], found: &mut Diagnostics) -> Vec<Tag> {
        names
            .iter()
            .filter_map(|name| self.tag(name, name.span, found))
            .collect()
    }

    pub fn capability(&self, text: &Name, found: &mut Diagnostics) -> Option<Capability> {
        if let Some(name) = text.strip_suffix('+') {
            return self.tag(name, text.span, found).map(Capability::Add);
        }
        if let Some(name) = text.strip_suffix('-') {
            return self.tag(name, text.span, found).map(Capability::Remove);
        }
        let name = &text.value;
        let error = Diagnostic::error(format!("`{name}` is not a capability"))
            .at(text.span, "")
            .help(format!(
                "\"{name}+\" may add the tag to a label, and \"{name}-\" may remove it"
            ));
        found.push(error);
        None
    }

    pub fn capabilities(&self, texts: &[Name], found: &mut Diagnostics) -> Vec<Capability> {
        texts
            .iter()
            .filter_map(|text| self.capability(text, found))
            .collect()
    }

    /// Checks the name in a `stdout` or `stderr`, which may be a keyword or a path gone wrong.
    pub fn pipe_target(&self, name: &str, span: Span, found: &mut Diagnostics) {
        if self.domains.get(name).is_none() {
            let error = Diagnostic::error(format!("unknown domain `{name}`"))
                .at(span, "")
                .help(format!(
                    "a stream goes to a domain, \"terminal\", \"null\" or `{{ file = {name:?} }}`"
                ));
            let domains = self.domains.all();
            suggest(found, error, name, domains.chain(["terminal", "null"]));
        }
    }

    /// What a selector stands for, or else an error in `found`.
    pub fn resolve(
        &self,
        policy: &Policy,
        selector: &Selector,
        span: Span,
        real: impl Fn(&Path) -> PathBuf,
        found: &mut Diagnostics,
    ) -> Option<Selection> {
        Some(match selector {
            Selector::Node(Node::Domain(name)) => {
                Selection::Domain(self.domains.find_at(name, span, found)?)
            }
            Selector::Node(Node::Region(name)) => {
                Selection::Region(self.regions.find_at(name, span, found)?)
            }
            Selector::Node(Node::Secret(name)) => {
                Selection::Secret(self.secrets.find_at(name, span, found)?)
            }
            Selector::Node(Node::File(path)) => Selection::File(real(path)),
            Selector::Node(Node::Net) => Selection::Net,
            Selector::Node(Node::Endpoint(endpoint)) => Selection::Endpoint(endpoint.core.clone()),
            Selector::Node(Node::Terminal) => Selection::Terminal,
            Selector::Node(Node::Host) if policy.host.is_some() => Selection::Host,
            Selector::Node(Node::Host) => {
                found.push(Diagnostic::error("the policy has no `[host]`").at(span, ""));
                return None;
            }
            Selector::Tag(name) => Selection::Labelled(Member::Tag(self.tag(name, span, found)?)),
            Selector::Category(name) => {
                Selection::Labelled(Member::Category(self.category(name, span, found)?))
            }
            Selector::Outside => Selection::Outside,
        })
    }

    /// A `never` with its names resolved, and with `real` giving its paths.
    pub fn claim(
        &self,
        policy: &Policy,
        never: &Never,
        real: impl Fn(&Path) -> PathBuf,
    ) -> Result<Claim, Diagnostics> {
        let mut found = Diagnostics::new();
        let gates = Vec::from_iter(
            never
                .except_through
                .iter()
                .map(|gate| gate.clone().map(Selector::Node)),
        );
        let [from, to, except_through] = [&never.from, &never.to, &gates].map(|selectors| {
            Vec::from_iter(selectors.iter().filter_map(|selector| {
                self.resolve(policy, selector, selector.span, &real, &mut found)
            }))
        });
        if found.is_empty() {
            Ok(Claim {
                from,
                to,
                except_through,
            })
        } else {
            Err(found)
        }
    }
}

/// In a partial order, to mention a level is to declare it.
fn declared_levels(policy: &Policy) -> Vec<&Name> {
    match &policy.levels {
        None => Vec::new(),
        Some(Levels::Order(chain)) => chain.iter().collect(),
        Some(Levels::Above(pairs)) => {
            let mut seen = HashSet::new();
            let mentions = pairs
                .iter()
                .flat_map(|(high, lows)| std::iter::once(high).chain(lows));
            mentions.filter(|name| seen.insert(name.as_str())).collect()
        }
    }
}
