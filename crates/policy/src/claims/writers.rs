//! Who can read and change a file, for judging whether what a claim trusts can be replaced.

use std::path::Path;

use difc_core::flows::{Link, Target};
use difc_core::labels::Direction;
use difc_core::paths::is_in;

use crate::Via;
use crate::{Analysis, Right, Span};

/// A domain's access to a file or a folder.
#[derive(Debug, Clone, Copy)]
pub struct FileAccess<'a> {
    /// The domain's name.
    pub domain: &'a str,
    /// The real path. For a tenant's it is the folder of all tenants.
    pub path: &'a Path,
    /// Whether data can come from there.
    pub reads: bool,
    /// Whether data can go there.
    pub writes: bool,
    /// Where the policy says so.
    pub span: Span,
}

impl Analysis {
    /// Every access to files that the policy states, or with `to` those that cover that real path.
    #[doc(hidden)]
    pub fn file_accesses(&self, to: Option<&Path>) -> Vec<FileAccess<'_>> {
        let facts = &self.facts;
        let to = to.map(|real| facts.folders.fold(real));
        let covers = |path: &Path, holes| {
            to.as_ref()
                .is_none_or(|to| to.starts_with(path) && !is_in(holes, to))
        };
        let is_stated =
            |link: &&Link| !matches!(link.via, Via::Program | Via::Connect | Via::Listen);
        let mut all = Vec::from_iter(self.facts.links().iter().filter(is_stated).filter_map(
            |link| match &link.target {
                Target::Path(path) if covers(path, &link.holes) => Some(FileAccess {
                    domain: facts.domain_name(link.domain),
                    path: facts.folders.above(path),
                    reads: link.mode.moves(Direction::In),
                    writes: link.mode.moves(Direction::Out),
                    span: link.span,
                }),
                _ => None,
            },
        ));
        for (index, region) in facts.policy.regions.iter().enumerate() {
            let Some(file) = region
                .file
                .as_ref()
                .filter(|it| covers(facts.real(it), &[]))
            else {
                continue;
            };
            all.extend(
                self.facts
                    .audiences()
                    .seats(index)
                    .iter()
                    .map(|seat| FileAccess {
                        domain: facts.domain_name(seat.domain),
                        path: facts.real(file),
                        reads: true,
                        writes: seat.attainable == Right::ReadWrite,
                        span: file.span,
                    }),
            );
        }
        all
    }

    /// Whether the entries of the folder at `real` are named by tenants.
    #[doc(hidden)]
    pub fn holds_tenants(&self, real: &Path) -> bool {
        self.facts.folders.tenants(&real.join("x")).count()
            > self.facts.folders.tenants(real).count()
    }

    /// The real paths at which what a domain may do, or what a claim says, can change.
    #[doc(hidden)]
    pub fn boundaries(&self) -> impl Iterator<Item = &Path> {
        let files = &self.graph().files;
        (0..files.len()).map(|cell| files.path(cell))
    }
}
