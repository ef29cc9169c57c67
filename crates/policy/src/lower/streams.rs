//! Where each domain's standard streams really lead.

use std::path::PathBuf;

use difc_core::labels::Peer;
use difc_core::spec::Spec;

use super::Lowering;
use crate::check::words::spill;
use crate::{Diagnostic, Diagnostics, Input, Output};

/// The decided standard streams of one domain.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Streams {
    /// Descriptor 0.
    pub stdin: Feed,
    /// Descriptor 1.
    pub stdout: Sink,
    /// Descriptor 2.
    pub stderr: Sink,
    /// Those of `fds` that only lead out, each with its number.
    pub further: Vec<(u16, Sink)>,
}

/// What a domain reads on its standard input.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feed {
    /// The launcher's own, for reading only.
    Terminal,
    /// Nothing.
    Null,
    /// What these domains write.
    Pipe(Vec<String>),
}

/// Where a domain's output goes. Each is one-way.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sink {
    /// To the launcher's own.
    Terminal,
    /// Nowhere, as the policy asks.
    Null,
    /// Into the standard input of this domain.
    Pipe(String),
    /// To the embedding program, line by line.
    Host,
    /// Into a file.
    File {
        /// Its real path.
        path: PathBuf,
        /// Whether to keep what it already holds.
        append: bool,
    },
    /// Nowhere, because the policy is silent and the terminal is ruled out for this reason.
    Discarded(String),
}

pub(super) fn decide(lowering: Lowering<'_>, spec: &Spec, found: &mut Diagnostics) -> Vec<Streams> {
    let (policy, parties) = (lowering.policy, &spec.parties);
    let secrets = parties.secrets();
    let alone = policy.domains.len() == 1 && policy.host.is_none();
    let streams = policy.domains.iter().enumerate().map(|(index, domain)| {
        let default = match parties
            .may_spill(index, &parties.terminal, &secrets)
            .denial()
        {
            Some(reason) => Sink::Discarded(spill(spec, index, Peer::Terminal, reason)),
            None => Sink::Terminal,
        };
        let sink = |stated: Option<&Output>| match stated {
            None => default.clone(),
            Some(Output::Terminal) => Sink::Terminal,
            Some(Output::Null) => Sink::Null,
            Some(Output::Host) => Sink::Host,
            Some(Output::Domain(name)) => Sink::Pipe(name.clone()),
            Some(Output::File(file)) => Sink::File {
                path: lowering
                    .layout
                    .real(&file.path)
                    .unwrap_or(&file.path)
                    .into(),
                append: file.append,
            },
        };
        let stdin = match domain.stdin.as_deref() {
            Some(Input::Terminal) => Feed::Terminal,
            None if alone => Feed::Terminal,
            Some(Input::Null) | None => Feed::Null,
        };
        let further = domain
            .fds
            .iter()
            .filter_map(|fd| Some((*fd.number, sink(Some(fd.output()?)))));
        Streams {
            stdin,
            stdout: sink(domain.stdout.as_deref()),
            stderr: sink(domain.stderr.as_deref()),
            further: further.collect(),
        }
    });
    let mut streams: Vec<Streams> = streams.collect();

    for writer in &policy.domains {
        for output in writer.outputs() {
            let Output::Domain(name) = &output.value else {
                continue;
            };
            let Some(reader) = lowering.names.domains.get(name) else {
                continue;
            };
            if let Some(stdin) = policy.domains[reader].stdin {
                let error = Diagnostic::error(format!("`{name}` has two standard inputs"))
                    .at(stdin.span, "it states this one")
                    .at(
                        output.span,
                        format!("and `{}` pipes into it", writer.name.value),
                    )
                    .help("remove `stdin`: a domain that another pipes into reads that pipe");
                found.push(error);
            }
            match &mut streams[reader].stdin {
                Feed::Pipe(writers) if writers.last() == Some(&writer.name.value) => {}
                Feed::Pipe(writers) => writers.push(writer.name.value.clone()),
                other => *other = Feed::Pipe(vec![writer.name.value.clone()]),
            }
        }
    }
    streams
}
