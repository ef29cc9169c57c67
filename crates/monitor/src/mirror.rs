//! The file behind a region.
//!
//! Mapping the file itself would let any writer truncate it, and so kill every other holder with
//! SIGBUS. The region is a sealed copy instead, and at the end a new file with what has changed
//! takes the place of the old one.

use std::fs::{File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use difc_core::spec::Region;
use difc_policy::{Diagnostic, Name, Policy};
use difc_sandbox::Bindings;
use difc_sandbox::files::{PathFd, own_link};

use crate::error::{Error, ErrorKind, reason};
use crate::replace;
use crate::resolve::Resolution;

const EMPTY: &str = "it is empty";
const CHUNK: usize = 64 << 10;

/// Those of a run, each with its region's position and, once it is loaded, its memory.
#[derive(Debug)]
pub(crate) struct Mirrors(Vec<(usize, Mirror, Option<File>)>);

impl Mirrors {
    /// Also gives the size of every region.
    pub(crate) fn open(bindings: &Bindings) -> Result<(Self, Vec<usize>), Error> {
        let (spec, mut mirrors, mut sizes) = (bindings.spec(), Vec::new(), Vec::new());
        for (index, region) in spec.regions.iter().enumerate() {
            let file = region.file.as_ref().and_then(|file| bindings.file(file));
            let mirror = file
                .map(|file| Mirror::open(region, file, spec.audiences().is_written(index)))
                .transpose()?;
            sizes.push(
                mirror
                    .as_ref()
                    .map(|mirror| mirror.len)
                    .or(region.size.map(in_memory))
                    .unwrap_or(0),
            );
            mirrors.extend(mirror.map(|mirror| (index, mirror, None)));
        }
        Ok((Self(mirrors), sizes))
    }

    pub(crate) fn load(
        &mut self,
        mut memory_of: impl FnMut(usize) -> io::Result<File>,
    ) -> Result<(), Error> {
        self.0.iter_mut().try_for_each(|(index, mirror, memory)| {
            let loaded = memory_of(*index).and_then(|memory| mirror.load(&memory).map(|()| memory));
            *memory = Some(loaded.map_err(|error| {
                Error::cannot(format!("load region `{}`", mirror.region), error)
            })?);
            Ok(())
        })
    }

    /// Saves each, once, and gives the first failure.
    pub(crate) fn save(&mut self) -> Result<(), Error> {
        let save = |(_, mirror, memory): (_, Mirror, Option<File>)| {
            let saved = memory.map_or(Ok(()), |memory| mirror.save(&memory));
            saved.map_err(|error| Error::cannot(format!("save region `{}`", mirror.region), error))
        };
        self.0.drain(..).map(save).fold(Ok(()), Result::and)
    }
}

/// The files that no run could fill their regions from.
pub(crate) fn problems(policy: &Policy, resolution: &Resolution) -> Vec<Diagnostic> {
    let problem = |region: &difc_policy::Region| {
        let file = resolution.places.get(&region.file.as_ref()?.value)?;
        if !file.is_file() {
            return Some(unusable(
                &region.name,
                file,
                "it is not a regular file",
                None,
            ));
        }
        (region.size.is_none() && file.size() == 0)
            .then(|| unusable(&region.name, file, EMPTY, Some("give the region a `size`")))
    };
    policy.regions.iter().filter_map(problem).collect()
}

fn unusable(region: &Name, file: &PathFd, why: &str, help: Option<&str>) -> Diagnostic {
    let mut problem = Diagnostic::error(format!(
        "region `{}` cannot use `{}`: {why}",
        region.value,
        file.real.display()
    ));
    problem.help = help.map(Into::into);
    problem.at(region.span, "")
}

fn in_memory(size: u64) -> usize {
    usize::try_from(size).unwrap_or(usize::MAX)
}

#[derive(Debug)]
struct Mirror {
    region: String,
    file: Arc<PathFd>,
    len: usize,
    hasher: RandomState,
    /// Of each chunk, as the file last had it.
    hashes: Vec<u64>,
}

impl Mirror {
    fn open(region: &Region, file: &Arc<PathFd>, written: bool) -> Result<Self, Error> {
        let refuse = |why: &str, help| {
            Error::new(ErrorKind::Policy, unusable(&region.name, file, why, help))
        };
        if written {
            // It has the region's data, and not the file's labels.
            let _ = std::fs::remove_file(replace::staging_path(&file.real));
        }
        // Opened for writing now, or the domains' work would be found unsavable only at the end.
        let opened = OpenOptions::new()
            .read(true)
            .write(written)
            .open(own_link(file.as_fd()));
        let metadata = opened.and_then(|file| file.metadata()).map_err(|error| {
            let help = "a domain may write the region; an integrity label would make it read-only";
            refuse(&reason(error), written.then_some(help))
        })?;
        match in_memory(region.size.unwrap_or(metadata.len())) {
            0 => Err(refuse(EMPTY, None)),
            len => Ok(Self {
                region: region.name.value.clone(),
                file: Arc::clone(file),
                len,
                hasher: RandomState::new(),
                hashes: Vec::new(),
            }),
        }
    }

    fn load(&mut self, mut memory: &File) -> io::Result<()> {
        io::copy(
            &mut File::open(own_link(self.file.as_fd()))?.take(self.len as u64),
            &mut memory,
        )?;
        let mut hashes = Vec::new();
        self.each_chunk(memory, |_, chunk| {
            hashes.push(self.hasher.hash_one(chunk));
            Ok(())
        })?;
        self.hashes = hashes;
        Ok(())
    }

    fn save(&self, memory: &File) -> io::Result<()> {
        let mut changed = Vec::new();
        self.each_chunk(memory, |offset, chunk| {
            let is_new = self.hashes[offset / CHUNK] != self.hasher.hash_one(chunk);
            changed.extend(is_new.then_some(offset..offset + chunk.len()));
            Ok(())
        })?;
        if changed.is_empty() {
            return Ok(());
        }
        let write_changes = |file: &File| {
            let mut buffer = vec![0; CHUNK];
            changed.iter().try_for_each(|range| {
                let (chunk, offset) = (&mut buffer[..range.len()], range.start as u64);
                memory.read_exact_at(chunk, offset)?;
                file.write_all_at(chunk, offset)
            })
        };

        let link = own_link(self.file.as_fd());
        let old = OpenOptions::new().read(true).write(true).open(&link)?;
        if old.metadata()?.nlink() == 0 {
            return Err(io::Error::other(
                "its file was removed or replaced during the run",
            ));
        }
        let path = link.read_link()?;
        if replace::obstacle(&path).is_some() {
            return write_changes(&old).and_then(|()| old.sync_all());
        }
        replace::replace(&path, &old, |mut new| {
            io::copy(&mut &old, &mut new)?;
            write_changes(new)
        })
    }

    fn each_chunk(
        &self,
        memory: &File,
        mut visit: impl FnMut(usize, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        (0..self.len).step_by(CHUNK).try_for_each(|offset| {
            let chunk = &mut buffer[..CHUNK.min(self.len - offset)];
            memory.read_exact_at(chunk, offset as u64)?;
            visit(offset, chunk)
        })
    }
}
