//! The loader and the shared libraries that an ELF program needs.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_STRTAB, ET_DYN, PT_INTERP, PT_LOAD};
use elf::endian::AnyEndian;

use super::system::System;
use super::{Place, own_link};

const LOADER_CACHE: &str = "/etc/ld.so.cache";
const DEFAULT_FOLDERS: [&str; 5] = ["/lib", "/usr/lib", "/usr/local/lib", "/lib64", "/usr/lib64"];

/// Far more than real programs have. It bounds the work that a hostile one can ask for.
const MAX_NAMES: usize = 256;

/// What an ELF file asks the loader for. It is only a claim of a program that we do not trust.
#[derive(Debug, Default)]
struct Needs {
    is_shared: bool,
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Needs {
    fn read(place: &Place) -> Option<Self> {
        let file = File::open(own_link(place.is_file().then_some(place)?.as_fd())).ok()?;
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
        let text = |offset: u64| -> Option<PathBuf> {
            let mut buffer = [0; 4096];
            file.read_at(&mut buffer, offset).ok()?;
            Some(OsStr::from_bytes(CStr::from_bytes_until_nul(&buffer).ok()?.to_bytes()).into())
        };
        let segments = elf.segments().clone();
        let of_type = |kind: u32| {
            segments
                .iter()
                .filter(move |segment| segment.p_type == kind)
        };
        let mut needs = Self {
            is_shared: elf.ehdr.e_type == ET_DYN,
            ..Self::default()
        };
        needs.files.extend(
            of_type(PT_INTERP)
                .next()
                .and_then(|loader| text(loader.p_offset)),
        );

        let entries: Vec<_> = elf
            .dynamic()
            .ok()?
            .iter()
            .flat_map(|table| table.iter())
            .take(MAX_NAMES)
            .collect();
        let strings = entries
            .iter()
            .find(|entry| entry.d_tag == DT_STRTAB)
            .and_then(|table| {
                of_type(PT_LOAD).find_map(|segment| {
                    let inside = table
                        .d_ptr()
                        .checked_sub(segment.p_vaddr)
                        .filter(|&at| at < segment.p_filesz)?;
                    segment.p_offset.checked_add(inside)
                })
            });
        let origin = place.real.parent()?;
        for entry in entries {
            let value = || text(strings?.checked_add(entry.d_val())?);
            match entry.d_tag {
                DT_NEEDED => needs
                    .files
                    .extend(value().map(|name| expand(&name, origin))),
                DT_RPATH | DT_RUNPATH => {
                    let list = value().unwrap_or_default();
                    needs
                        .folders
                        .extend(std::env::split_paths(&list).map(|folder| expand(&folder, origin)));
                }
                _ => {}
            }
        }
        Some(needs)
    }
}

fn expand(path: &Path, origin: &Path) -> PathBuf {
    let rest = ["$ORIGIN", "${ORIGIN}"]
        .iter()
        .find_map(|token| path.strip_prefix(token).ok());
    rest.map_or_else(|| path.to_owned(), |rest| origin.join(rest))
}

/// The files that loading `program` takes, each with the path that names it, beyond what `system`
/// covers. Only shared objects count, so a program cannot get at other files by asking for them.
pub(super) fn needed(
    program: &Place,
    library_path: &[PathBuf],
    system: Option<&System>,
) -> Vec<(PathBuf, Place)> {
    let Some(needs) = Needs::read(program).filter(|needs| !needs.files.is_empty()) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    let mut folders = library_path.to_vec();
    let mut cache = Vec::new();
    if system.is_none() {
        folders.extend(DEFAULT_FOLDERS.map(PathBuf::from));
        // Where Debian's loader looks even if there is no cache, as in a minimal image.
        let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
        folders.extend(["/lib", "/usr/lib"].map(|it| Path::new(it).join(&multiarch)));
        cache = std::fs::read(LOADER_CACHE).unwrap_or_default();
        found
            .extend(Place::open(Path::new(LOADER_CACHE)).map(|place| (LOADER_CACHE.into(), place)));
    }
    // The cache's string table holds the full path of every library that it lists.
    let cached: Vec<&Path> = cache
        .split(|&byte| byte == 0)
        .filter(|text| text.starts_with(b"/"))
        .map(|text| Path::new(OsStr::from_bytes(text)))
        .collect();

    let mut seen = BTreeSet::new();
    let mut pending = vec![needs];
    while let Some(needs) = pending.pop() {
        folders.extend(needs.folders);
        folders.truncate(MAX_NAMES);
        for name in needs.files {
            if seen.len() == MAX_NAMES || !seen.insert(name.clone()) {
                continue;
            }
            let listed = cached
                .iter()
                .filter(|path| path.ends_with(&name))
                .map(|path| path.to_path_buf());
            let nearby = folders.iter().map(|folder| folder.join(&name));
            let candidates: BTreeSet<PathBuf> =
                nearby.chain(listed).chain([name.clone()]).collect();
            for path in candidates.into_iter().filter(|path| path.is_absolute()) {
                let place = Place::open(&path).ok();
                let place =
                    place.filter(|place| !system.is_some_and(|set| set.covers(&place.real)));
                let more = place
                    .as_ref()
                    .and_then(Needs::read)
                    .filter(|more| more.is_shared);
                if let (Some(place), Some(more)) = (place, more) {
                    found.push((path, place));
                    pending.push(more);
                }
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_gets_no_other_file_by_calling_it_a_library() {
        let folder = tempfile::tempdir().unwrap();
        let (library, program) = (folder.path().join("libx.so"), folder.path().join("program"));
        let build = "echo 'int x;' | gcc -shared -xc - -o libx.so &&
                     echo 'extern int x; int main() { return x; }' | gcc -xc - -xnone $PWD/libx.so -o program";
        let mut shell = std::process::Command::new("sh");
        assert!(
            shell
                .args(["-c", build])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        let is_granted = || {
            let files = needed(&Place::open(&program).unwrap(), &[], None);
            files.iter().any(|(path, _)| path.ends_with("libx.so"))
        };
        assert!(is_granted());
        std::fs::write(library, "a secret").unwrap();
        assert!(!is_granted());
    }
}
