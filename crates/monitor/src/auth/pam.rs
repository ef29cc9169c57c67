//! Makes sure that a PAM service is what decides. PAM does not say where it found its rules, and
//! falls back on ones that may admit every account of the machine.

use std::env;
use std::path::PathBuf;

use difc_policy::{Diagnostic, Policy, Span};

use super::program::forbid_writers;
use crate::resolve::{Resolution, walk};
use crate::sys::pam::Pam;
use crate::sys::{IS_STATIC, USE_A_DYNAMIC_BUILD};

/// The folders that `pam_start` reads.
fn folders(pam: &Pam) -> Vec<PathBuf> {
    let library = pam.library().unwrap_or_default();
    // pam_wrapper is the way to try a service without root.
    let is_wrapped = library.to_string_lossy().contains("libpam_wrapper")
        && env::var("PAM_WRAPPER").is_ok_and(|value| value.starts_with('1'));
    if is_wrapped {
        return Vec::from_iter(
            env::var_os("PAM_WRAPPER_SERVICE_DIR")
                .and_then(|folder| std::path::absolute(folder).ok()),
        );
    }
    // Which of a vendor's folders it reads is fixed when it is built.
    let code = std::fs::read(library).unwrap_or_default();
    let is_built_in = |folder: &&str| {
        code.windows(folder.len())
            .any(|window| window == folder.as_bytes())
    };
    let vendors = ["/usr/lib/pam.d", "/usr/etc/pam.d"]
        .into_iter()
        .filter(is_built_in);
    ["/etc/pam.d"]
        .into_iter()
        .chain(vendors)
        .map(PathBuf::from)
        .collect()
}

/// Refuses a service that has no rules of its own.
pub(super) fn find(service: &str) -> Result<&'static Pam, Diagnostic> {
    if IS_STATIC {
        let error = Diagnostic::error("this needs PAM, which a static build of difc cannot load");
        return Err(error.help(USE_A_DYNAMIC_BUILD));
    }
    let pam = Pam::get()
        .ok_or_else(|| Diagnostic::error("this needs PAM, and libpam.so.0 cannot be loaded"))?;
    let file = service.to_ascii_lowercase();
    folders(pam)
        .iter()
        .any(|folder| folder.join(&file).is_file())
        .then_some(pam)
        .ok_or_else(|| {
            Diagnostic::error(format!("PAM has no service `{service}`"))
                .help("write its rules in /etc/pam.d, or PAM would go by those of `other`")
        })
}

/// Refuses a policy whose domains can change PAM's rules. Any file there may be included by another.
pub(super) fn guard(
    span: Span,
    policy: &Policy,
    resolution: &Resolution,
) -> Result<(), Diagnostic> {
    let folders = Pam::get().map(folders).unwrap_or_default();
    let files = folders
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let ways = folders.iter().cloned().chain(files).map(|path| walk(&path));
    let paths = ways.flat_map(|way| way.links.into_iter().chain([way.real]));
    forbid_writers(paths.map(|path| (path, span)), policy, resolution)
}
