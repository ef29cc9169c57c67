//! The loader and the shared libraries that an ELF program needs, found as ld.so(8) finds them.
//!
//! Which of several candidates the loader takes depends on the processor, so all are granted.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_STRTAB, ET_DYN, PT_INTERP, PT_LOAD};
use elf::endian::AnyEndian;

use super::ld_cache::{LOADER_CACHE, cached, read_cache};
use super::system::System;
use difc_sandbox::files::{PathFd, own_link};

const PRELOAD_LIST: &str = "/etc/ld.so.preload";
/// The libraries that supply the symbols of a filter library.
const DT_AUXILIARY: i64 = 0x7fff_fffd;
const DT_FILTER: i64 = 0x7fff_ffff;
const DEFAULT_FOLDERS: [&str; 5] = ["/lib", "/usr/lib", "/usr/local/lib", "/lib64", "/usr/lib64"];

/// Far more than real programs have. It bounds the work that a hostile one can ask for.
const MAX_NAMES: usize = 1024;
/// What `$PLATFORM` can stand for.
const PLATFORMS: [&str; 3] = [std::env::consts::ARCH, "haswell", "xeon_phi"];

/// What an ELF file asks the loader for. It is only a claim of a program that we do not trust.
#[derive(Debug, Default)]
struct Needs {
    is_shared: bool,
    files: Vec<OsString>,
    /// Its `RPATH` and `RUNPATH`.
    folder_lists: Vec<OsString>,
}

impl Needs {
    fn read(place: &PathFd) -> Option<Self> {
        let file = File::open(own_link(place.is_file().then_some(place)?.as_fd())).ok()?;
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
        let text = |offset: u64| -> Option<OsString> {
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

        for entry in entries {
            let value = || text(strings?.checked_add(entry.d_val())?);
            match entry.d_tag {
                DT_NEEDED | DT_AUXILIARY | DT_FILTER => needs.files.extend(value()),
                DT_RPATH | DT_RUNPATH => needs.folder_lists.extend(value()),
                _ => {}
            }
        }
        Some(needs)
    }
}

/// Where Debian has its libraries, beneath /lib and /usr/lib.
fn multiarch() -> String {
    format!("{}-linux-gnu", std::env::consts::ARCH)
}

/// Every path that `text` can stand for, in an object that was found in the folder `origin`.
fn expand(text: &[u8], origin: &Path) -> Vec<PathBuf> {
    let libs = [
        "lib".to_owned(),
        "lib64".to_owned(),
        format!("lib/{}", multiarch()),
    ];
    let tokens: [(&str, Vec<&OsStr>); 3] = [
        ("ORIGIN", vec![origin.as_os_str()]),
        ("LIB", libs.iter().map(AsRef::as_ref).collect()),
        ("PLATFORM", PLATFORMS.iter().map(AsRef::as_ref).collect()),
    ];
    let mut parts = text.split(|byte| *byte == b'$');
    let mut paths = vec![parts.next().unwrap_or_default().to_vec()];
    for part in parts {
        let token = tokens.iter().find_map(|(name, values)| {
            let rest = part.strip_prefix(format!("{{{name}}}").as_bytes());
            Some((values.clone(), rest.or(part.strip_prefix(name.as_bytes()))?))
        });
        let (values, rest) = token.unwrap_or((vec!["$".as_ref()], part));
        let longer = paths.iter().flat_map(|path| {
            values
                .iter()
                .map(move |value| [path, value.as_bytes(), rest].concat())
        });
        paths = longer.take(MAX_NAMES).collect();
    }
    paths
        .iter()
        .map(|path| OsStr::from_bytes(path).into())
        .collect()
}

/// What the loader goes by, besides the program.
#[derive(Debug)]
pub(super) struct Loader<'a> {
    pub cwd: &'a Path,
    pub library_path: Option<&'a OsStr>,
    /// `LD_PRELOAD` and `LD_AUDIT`.
    pub preload: &'a [OsString],
    pub system: Option<&'a System>,
}

/// What loading a program takes, beyond the system set.
#[derive(Debug, Default)]
pub(super) struct Libraries {
    /// Each with the path that names it.
    pub files: Vec<(PathBuf, PathFd)>,
    /// The folders that the program, its libraries or its variables add to the search.
    pub folders: Vec<PathBuf>,
}

impl Loader<'_> {
    /// Only shared objects count, so a program cannot get at other files by asking for them.
    pub(super) fn needed(&self, program: &PathFd) -> Libraries {
        let mut found = Libraries::default();
        let Some(mut needs) = Needs::read(program).filter(|needs| !needs.files.is_empty()) else {
            return found;
        };
        let mut preload = self.preload.to_vec();
        let (mut defaults, mut listed) = (Vec::new(), Vec::new());
        if let Some(system) = self.system {
            listed.clone_from(&system.cached_elsewhere);
        } else {
            defaults.extend(DEFAULT_FOLDERS.map(PathBuf::from));
            defaults.extend(["/lib", "/usr/lib"].map(|root| Path::new(root).join(multiarch())));
            listed.extend(cached(&read_cache()).map(PathBuf::from));
            let files = [LOADER_CACHE, PRELOAD_LIST].map(PathBuf::from).into_iter();
            found
                .files
                .extend(files.filter_map(|path| Some((path.clone(), PathFd::open(&path).ok()?))));
            preload.extend(std::fs::read_to_string(PRELOAD_LIST).map(OsString::from));
        }
        let names = preload
            .iter()
            .flat_map(|list| list.as_bytes().split(|byte| b": \t\n".contains(byte)));
        needs.files.extend(
            names
                .filter(|name| !name.is_empty())
                .map(|name| OsStr::from_bytes(name).into()),
        );
        let origin = program.real.parent().unwrap_or(self.cwd).to_owned();
        found.folders = self.folders(
            self.library_path.filter(|list| !list.is_empty()),
            b":;",
            &origin,
        );

        let (mut tried, mut pending) = (BTreeSet::new(), VecDeque::from([(needs, origin)]));
        while let Some((needs, origin)) = pending.pop_front() {
            for folder in self.folders(needs.folder_lists.iter().map(AsRef::as_ref), b":", &origin)
            {
                if found.folders.len() < MAX_NAMES && !found.folders.contains(&folder) {
                    found.folders.push(folder);
                }
            }
            // The system's own libraries can need one that is elsewhere, or be overridden there.
            let is_unusual = !(found.folders.is_empty() && listed.is_empty());
            if is_unusual && defaults.is_empty() {
                defaults.extend(DEFAULT_FOLDERS.map(PathBuf::from));
                defaults.push(Path::new("/usr/lib").join(multiarch()));
            }
            for name in needs
                .files
                .iter()
                .flat_map(|name| expand(name.as_bytes(), &origin))
            {
                let candidates: Vec<PathBuf> = if name.as_os_str().as_bytes().contains(&b'/') {
                    vec![self.cwd.join(name)]
                } else {
                    let nearby = found
                        .folders
                        .iter()
                        .chain(&defaults)
                        .map(|folder| folder.join(&name));
                    nearby
                        .chain(listed.iter().filter(|path| path.ends_with(&name)).cloned())
                        .collect()
                };
                for path in candidates {
                    if tried.len() >= MAX_NAMES * 64 || !tried.insert(path.clone()) {
                        continue;
                    }
                    let Ok(place) = PathFd::open(&path) else {
                        continue;
                    };
                    let is_covered = self.system.is_some_and(|set| set.covers(&place.real));
                    let more = (is_unusual || !is_covered)
                        .then(|| Needs::read(&place))
                        .flatten();
                    if let Some(more) = more.filter(|more| more.is_shared) {
                        // Unlike the program's, a library's origin is where it was found, links and all.
                        pending.push_back((more, path.parent().unwrap_or(&path).to_owned()));
                        let is_new = !is_covered && found.files.len() < MAX_NAMES;
                        found.files.extend(is_new.then_some((path, place)));
                    }
                }
            }
        }
        found
    }

    /// The folders in `lists`, each after its variants for newer processors. An empty one is the working folder.
    fn folders<'b>(
        &self,
        lists: impl IntoIterator<Item = &'b OsStr>,
        separators: &[u8],
        origin: &Path,
    ) -> Vec<PathBuf> {
        let items = lists
            .into_iter()
            .flat_map(|list| list.as_bytes().split(|byte| separators.contains(byte)));
        let folders = items
            .flat_map(|item| expand(item, origin))
            .take(MAX_NAMES)
            .map(|folder| self.cwd.join(folder));
        let with_variants = |folder: PathBuf| {
            let variants = std::fs::read_dir(folder.join("glibc-hwcaps"))
                .into_iter()
                .flatten()
                .flatten();
            variants.take(8).map(|entry| entry.path()).chain([folder])
        };
        folders.flat_map(with_variants).collect()
    }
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
            let loader = Loader {
                cwd: folder.path(),
                library_path: None,
                preload: &[],
                system: None,
            };
            let files = loader.needed(&PathFd::open(&program).unwrap()).files;
            files.iter().any(|(path, _)| path.ends_with("libx.so"))
        };
        assert!(is_granted());
        std::fs::write(library, "a secret").unwrap();
        assert!(!is_granted());
    }
}
