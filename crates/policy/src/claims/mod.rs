//! What each `[[never]]` comes to. "Proved" is only for a claim that has content, and that nothing
//! which difc can see would undo.

mod aliases;
mod empty;
mod gateways;
mod hidden;
mod proof;

mod tenants;
mod writers;

use std::collections::HashSet;
use std::fmt;

pub use aliases::Alias;
pub use proof::Proof;

pub use writers::FileAccess;

use crate::{Analysis, Diagnostic, Diagnostics, Domain, Exec, Never, Node};

/// A `never`, with its outcome and all that this rests on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// As it was stated.
    pub never: Never,
    /// Whether the flow graph has a path that breaks it.
    pub is_broken: bool,
    /// Why it says less than it seems to.
    pub gaps: Vec<String>,
    /// What it takes for granted, and difc has reason to doubt or could not check.
    pub assumptions: Vec<String>,
    /// Why it needs no proof, if it is about files that are out of every domain's reach.
    pub unreachable: Option<&'static str>,
    /// What it trusts, and what else its reader should know.
    pub basis: Vec<String>,
    /// The warnings about its gaps and assumptions.
    pub warnings: Vec<Diagnostic>,
}

impl Claim {
    /// `broken`, `empty`, `assumed`, `holds` or `proved`.
    pub fn outcome(&self) -> &'static str {
        match self {
            _ if self.is_broken => "broken",
            _ if !self.gaps.is_empty() => "empty",
            _ if !self.assumptions.is_empty() => "assumed",
            _ if self.unreachable.is_some() => "holds",
            _ => "proved",
        }
    }

    /// The outcome in words, and then the basis.
    pub fn lines(&self) -> Vec<String> {
        let gaps = self.gaps.iter().map(|gap| format!("empty: {gap}"));
        let assumptions = self.assumptions.iter().map(|it| format!("assumes {it}"));
        let mut lines = Vec::from_iter(gaps.chain(assumptions));
        if self.is_broken || lines.is_empty() {
            let why = self.unreachable.map(|why| format!(": {why}"));
            lines.insert(0, format!("{}{}", self.outcome(), why.unwrap_or_default()));
        }
        lines.extend(self.basis.iter().cloned());
        lines
    }

    /// What it says, and beneath that its [lines](Self::lines).
    pub fn notes(&self) -> Vec<String> {
        let lines = self.lines().into_iter().map(|line| format!("  {line}"));
        std::iter::once(self.never.to_string())
            .chain(lines)
            .collect()
    }

    /// Notes that it says less than it seems to, as the message of `warning` explains.
    pub fn add_gap(&mut self, warning: Diagnostic) {
        self.gaps.push(warning.message.clone());
        self.warnings.push(warning.urgent());
    }

    /// Notes what would have to be so for it to hold.
    pub fn assume(&mut self, assumption: String, warning: Option<Diagnostic>) {
        if !self.assumptions.contains(&assumption) {
            self.assumptions.push(assumption);
            self.warnings.extend(warning.map(Diagnostic::urgent));
        }
    }

    /// The domains in its `except_through`.
    pub fn trusted_domains(&self) -> impl Iterator<Item = &str> {
        self.never
            .except_through
            .iter()
            .filter_map(|gate| match &gate.value {
                Node::Domain(name) => Some(name.as_str()),
                _ => None,
            })
    }
}

/// What it says, in the policy's words.
impl fmt::Display for Never {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list<T: fmt::Display>(all: &[crate::Spanned<T>]) -> String {
            Vec::from_iter(all.iter().map(|it| it.value.to_string())).join(" or ")
        }
        match &self.between {
            Some(family) => write!(f, "never between {}", family.value)?,
            None => write!(f, "never from {} to {}", list(&self.from), list(&self.to))?,
        }
        match &self.except_through[..] {
            [] => Ok(()),
            gates => write!(f, ", except through {}", list(gates)),
        }
    }
}

impl Analysis {
    /// The policy's claims, as far as they can be judged without a file system.
    #[doc(hidden)]
    pub fn claims(&self) -> &[Claim] {
        &self.claims
    }

    /// The same for any claim.
    ///
    /// # Errors
    /// If it names something that the policy does not declare.
    #[doc(hidden)]
    pub fn assess(&self, never: &Never) -> Result<Claim, Diagnostics> {
        let proof = self.proof(never)?;
        let mut claim = Claim::unjudged(never);
        claim.is_broken = proof.is_broken;
        let gates = never.except_through.iter().map(|gate| self.trust(gate));
        claim.basis.extend(gates);
        if self.policy().host.is_some() && !never.except_through.contains(&Node::Host.into()) {
            claim
                .basis
                .push("trusts the host not to read or write files for a domain".into());
        }
        match &never.between {
            Some(family) => tenants::check(self, &proof, family, &mut claim),
            None => empty::check(self, &proof, &mut claim),
        }
        if !claim.is_broken {
            proof.add_servers(&mut claim);
            proof.add_gateways(&mut claim);
            proof.add_scratch(&mut claim);
            proof.add_hidden_files(&mut claim);
        }
        Ok(claim)
    }

    fn trust(&self, gate: &Node) -> String {
        let domain = match gate {
            Node::Domain(name) => self.domain(name),
            _ => None,
        };
        let runs = domain.map(|it| format!(", which runs {}", self.program_of(it.stated())));
        format!(
            "trusts {}{}",
            crate::query::noun(gate),
            runs.unwrap_or_default()
        )
    }

    /// Its command line, where that program is, and its pin.
    pub(crate) fn program_of(&self, domain: &Domain) -> String {
        let Exec::Command(words) = &*domain.exec else {
            return "the host's binary".into();
        };
        let word = |word: &crate::Spanned<std::ffi::OsString>| match word.to_string_lossy() {
            text if text.is_empty() || text.contains([' ', '"']) => format!("{text:?}"),
            text => text.into_owned(),
        };
        let file = self
            .facts
            .program(domain)
            .first()
            .map(|it| self.layout().shorten(&it.real));
        let details = [
            file.map(|it| it.display().to_string()),
            domain
                .sha256
                .as_ref()
                .map(|pin| format!("SHA-256 {}", pin.to_ascii_lowercase())),
            domain
                .report
                .as_ref()
                .map(|it| format!("report {}", it.display())),
            domain
                .issuer
                .as_ref()
                .map(|it| format!("issuer {}", it.value)),
        ];
        let details = Vec::from_iter(details.into_iter().flatten()).join(", ");
        let command = Vec::from_iter(words.iter().map(word)).join(" ");
        if details.is_empty() {
            format!("`{command}`")
        } else {
            format!("`{command}` ({details})")
        }
    }
}

impl Claim {
    fn unjudged(never: &Never) -> Self {
        Self {
            never: never.clone(),
            is_broken: true,
            gaps: Vec::new(),
            assumptions: Vec::new(),
            unreachable: None,
            basis: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

/// The warnings of `claims`, each once.
pub fn claim_warnings(claims: &[Claim]) -> impl Iterator<Item = Diagnostic> {
    let mut seen = HashSet::new();
    let all = claims.iter().flat_map(|claim| &claim.warnings);
    all.filter(move |it| seen.insert((&it.message, it.span())))
        .cloned()
}

pub(crate) fn assess_all(analysis: &Analysis, found: &mut Diagnostics) -> Vec<Claim> {
    // What keeps a claim from being judged is among the errors already.
    let assess = |never| {
        analysis
            .assess(never)
            .unwrap_or_else(|_| Claim::unjudged(never))
    };
    let claims = Vec::from_iter(analysis.policy().never.iter().map(assess));
    found.extend(claim_warnings(&claims));
    claims
}
